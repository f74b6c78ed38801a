//! The `systemd` suite: the package's units under systemd, on Debian's kernel in QEMU.

use std::io::ErrorKind;

use pinnace_e2e::{Client, GUEST, Testbed, eventually, lab::Shell};

#[test]
fn the_units_start_reload_refuse_a_bad_image_roll_back_restart_and_stop() {
    let bed = Testbed::new();
    let nic = "-netdev tap,id=n,ifname=tap0,script=no,downscript=no -device virtio-net-pci,romfile=,netdev=n";
    let shell = Shell::boot(&[], &[("NESTED_FLAGS", nic)]);
    shell.run_ok("tests/lab/systemd", &[]);
    let run =
        |line: &str| shell.run(&format!("nsenter -a -t $(cat /tmp/systemd.pid) sh -c '{line}'"));
    let build = |page: &str| {
        run(&format!(
            "echo {page} >/srv/www/index.html && pinnace build /srv/www -o /var/lib/pinnace/www.img"
        ))
        .assert(0, &[]);
    };
    let wait_for_page = |page: &str| {
        eventually(page, || {
            (bed.run(&format!("curl -s -m 5 {GUEST}")).text.trim() == page).then_some(())
        })
    };
    build("one");
    run("echo FLAGS=--uplink auto >/etc/pinnace/switch.env").assert(0, &[]);
    run("systemctl start pinnace-switch pinnace@www || ! journalctl -n 50").assert(0, &[]);
    // If the test fails, it prints what the machine has printed.
    run("journalctl -u pinnace-switch -u pinnace@www; pinnace status; ip address");
    assert_eq!(bed.curl(GUEST).status_and_text(), (200, "one\n"));
    let main = || run("systemctl show --property MainPID --property NRestarts pinnace@www").text;
    let first = main();

    let load = bed.start(&format!("ab -q -t 600 -n 100000000 -c 2 -s 100 http://{GUEST}/"));
    build("two");
    run("systemctl reload pinnace@www").assert(0, &[]);
    wait_for_page("two");
    run("cd /var/lib/pinnace && head -c 5000 www.img >cut && mv cut www.img").assert(0, &[]);
    run("systemctl reload pinnace@www").assert(1, &["failed"]);
    run("journalctl -u pinnace@www").assert(0, &["the old image stays", "cut short"]);
    for page in ["two", "one"] {
        run("pinnace rollback").assert(0, &["Restored"]);
        wait_for_page(page);
    }
    load.signal(rustix::process::Signal::INT);
    load.wait().assert(1, &["Failed requests:        0"]);
    eventually("the drain", || run("pinnace status").text.contains("0 draining").then_some(()));

    let mut idle = Client::connect((GUEST, 80));
    assert_eq!(idle.get("/").status, 200);
    run("kill -KILL $(/tmp/busybox pidof pinnace-guest)").assert(0, &[]);
    assert_eq!(idle.read_to_end().unwrap_err().kind(), ErrorKind::ConnectionReset);
    wait_for_page("one");
    run("pinnace status").assert(0, &["Uplink eth0", "Image site", "1 restarts"]);
    assert_eq!(main(), first);
    run("systemctl stop pinnace@www pinnace-switch && systemctl show -p Result pinnace@www")
        .assert(0, &["Result=success"]);
}
