//! The walk-through under systemd, on Debian's kernel in QEMU. It is part of the `systemd` suite.

use pinnace_e2e::{Testbed, acme::SETTINGS, lab::Shell};
use serde_json::json;

use crate::on_tap;

#[test]
fn the_commands_of_the_walk_through_give_an_https_site_behind_the_switch() {
    let bed = Testbed::new();
    let mut authority = on_tap(&bed);
    authority.start(json!({}), &[]);
    let nic = "-netdev tap,id=n,ifname=tap0,script=no,downscript=no -device virtio-net-pci,romfile=,netdev=n";
    let shell = Shell::boot(&[], &[("NESTED_FLAGS", nic)]);
    shell.run_ok("tests/lab/systemd", &[]);
    let run = |line: &str| {
        let line = line.replace('\'', "\"");
        shell.run(&format!("nsenter -a -t $(cat /tmp/systemd.pid) sh -c '{line}'"))
    };
    let root = String::from_utf8(bed.read("root.pem")).unwrap();
    for (path, text) in [
        ("/srv/www/index.html", "home"),
        ("/srv/www/.root.pem", &root),
        ("/srv/www/pinnace.toml", SETTINGS),
        ("/etc/resolv.conf", "nameserver 10.0.0.1"),
    ] {
        run(&format!("rm -f {path}")).assert(0, &[]);
        for line in text.lines() {
            run(&format!("echo '{}' >>{path}", line.replace('\'', "\\\""))).assert(0, &[]);
        }
    }

    let manual = include_str!("../../../../docs/walk-through.md");
    let commands = Vec::from_iter(manual.split("```").nth(1).unwrap().lines().skip(1));
    assert!(commands.len() <= 5 && commands[0].starts_with("apt install"), "{commands:?}");
    for command in &commands[1..] {
        run(&command.replace("example.com", "www.site.test")).assert(0, &[]);
    }
    authority.wait_for_https("www.site.test", "10.0.0.2:443");
    run("systemctl restart pinnace@www && ls /var/lib/pinnace/state/www/*/v1")
        .assert(0, &["www.site.test-"]);
    authority.wait_for_https("www.site.test", "10.0.0.2:443");
    assert_eq!(authority.orders(), 1);
}
