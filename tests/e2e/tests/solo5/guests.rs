//! What a guest is given, and what comes back from it.

use std::time::SystemTime;

use pinnace_e2e::{
    random_bytes,
    solo5::{self, BLOCK, NET},
};

use crate::bed;

pub fn arguments_text_clocks_and_the_status_pass_through(target: &str) {
    let (bed, run) = (bed(), format!("pinnace run app.{target}"));
    solo5::write(&bed, &format!("app.{target}"), &[]);
    assert_eq!(bed.run_ok(&run), "memory 512 MiB, arguments []\n");
    let printed = bed.run_ok(&format!("{run} --mem=4096 a -- --ipv4=é --net:x=y"));
    assert_eq!(printed, "memory 4096 MiB, arguments [a --ipv4=é --net:x=y]\n");
    bed.run(&format!("{run} exit 40")).assert(64, &[]);
    assert_eq!(bed.run_ok(&format!("{run} text")), "\\u{1b}[1mbold\\r\n\u{fffd} no end\n");
    assert!(bed.run_ok(&format!("{run} flood")) == "0123456789abcde\n".repeat(1 << 14));

    let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos();
    let (before, printed, after) = (now(), bed.run_ok(&format!("{run} clocks")), now());
    let numbers: Vec<u128> =
        printed.split_whitespace().skip(1).map(|it| it.parse().unwrap()).collect();
    assert!((before..after).contains(&numbers[0]), "{printed}");
    // An emulator's counter is a little off the rate that it states.
    assert!(
        numbers[1..].iter().all(|slept| (290_000_000..after - before).contains(slept)),
        "{printed}"
    );
}

pub fn disks_are_read_and_written_in_their_own_sectors(target: &str) {
    let (bed, data) = (bed(), random_bytes(64 << 10));
    solo5::write(&bed, &format!("app.{target}"), &[("from", BLOCK), ("to", BLOCK)]);
    bed.write("a", &data);
    bed.write("b", vec![0; data.len()]);
    let run =
        format!("pinnace run app.{target} --block:to=b --block:from=a --block-sector-size:to=4096");
    bed.run(&run).assert(
        0,
        &[
            "device from 1 1 [00, 00, 01, 00, 00, 00, 00, 00, 00, 02]",
            "device to 1 1 [00, 00, 01, 00, 00, 00, 00, 00, 00, 10]",
        ],
    );
    bed.run_ok(&format!("{run} copy"));
    assert!(bed.read("b") == data);

    let names: Vec<_> = (1..64).map(|number| format!("disk{number}")).collect();
    solo5::write(
        &bed,
        &format!("most.{target}"),
        &Vec::from_iter(names.iter().map(|it| (&**it, BLOCK))),
    );
    let flags: Vec<_> = names.iter().map(|name| format!("--block:{name}=a")).collect();
    bed.run(&format!("pinnace run most.{target} {}", flags.join(" ")))
        .assert(0, &["device disk63 1 1"]);
}

pub fn a_link_named_solo5_takes_solo5s_command_line(target: &str) {
    let (bed, app) = (bed(), format!("app.{target}"));
    let tender = bed.path(format!("solo5-{target}")).display().to_string();
    solo5::write(&bed, &app, &[]);
    let printed = bed.run_ok(&format!("{tender} --mem=16 -- {app} --mem=1 -- --net:a=b --help"));
    assert_eq!(printed, "memory 16 MiB, arguments [--mem=1 -- --net:a=b --help]\n");
    assert_eq!(bed.run_ok(&format!("{tender} {app} text")), "\x1b[1mbold\r\n\u{fffd} no end");
    bed.run(&format!("{tender} {app} exit ff")).assert(255, &[]);
    bed.run(&format!("{tender} --help")).assert(1, &["--block:NAME=FILE"]);
    bed.run(&format!("{tender} --version")).assert(0, &["0.1"]);
    bed.run(&format!("{tender} --gdb {app}")).assert(1, &["--gdb"]);
    bed.assert_fails(&format!("{tender} site/index.html"), 1, &["not a Solo5 image"]);

    solo5::write(&bed, &app, &[("service", NET)]);
    let flags = "--net:service=tap0 --net-mac:service=02:00:00:00:00:07";
    bed.run(&format!("{tender} {flags} {app}"))
        .assert(0, &["service 2 1 [02, 00, 00, 00, 00, 07, dc, 05"]);
    let server = bed.start(&format!("{tender} {flags} {app} serve 10.0.0.2/24"));
    server.wait_for("echoing");
    server.stop().assert(if target == "spt" { 143 } else { 1 }, &[]);
}
