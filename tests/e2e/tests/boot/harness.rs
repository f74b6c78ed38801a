//! What the tests share, besides [`Testbed::qemu`].

use std::io::{BufRead, BufReader, Write};

use pinnace_e2e::{GUEST, Process, Testbed, eventually, random_bytes};

/// The command line that gives a guest its address on the TAP.
pub const STATIC_IP: Option<&str> = Some("ip=10.0.0.2/24");

/// The same with an IPv6 address too.
pub const BOTH_VERSIONS: Option<&str> = Some("ip=10.0.0.2/24 ip=fd00::2/64");

/// The flags that give QEMU the monitor that [`query_qemu_monitor`] uses.
pub const MONITOR: &str = "-monitor unix:monitor,server,nowait";

/// A testbed with `site.img`, whose site has a large file.
pub fn bed() -> Testbed {
    let bed = Testbed::new();
    bed.write("site/large", random_bytes(4 << 20));
    bed.run_ok("pinnace build site -o site.img");
    bed
}

/// Waits until the guest listens, and downloads the large file.
#[track_caller]
pub fn assert_serves(bed: &Testbed, guest: &Process) {
    guest.wait_for("Listening on TCP port 80");
    assert!(bed.curl(&format!("{GUEST}/large")).body == bed.read("site/large"));
}

/// Waits until the guest has ended, and checks that it printed each of `words`.
#[track_caller]
pub fn assert_refuses(guest: &Process, words: &[&str]) {
    guest.wait_for("ended with status 1");
    assert!(words.iter().all(|word| guest.text().contains(word)), "{}", guest.text());
}

/// Runs a command in the monitor of a QEMU that has [`MONITOR`].
pub fn query_qemu_monitor(bed: &Testbed, query: &str) -> String {
    let mut monitor = std::os::unix::net::UnixStream::connect(bed.path("monitor")).unwrap();
    monitor.write_all(format!("{query}\ninfo kvm\n").as_bytes()).unwrap();
    let lines = BufReader::new(monitor).lines().map_while(Result::ok);
    lines.take_while(|line| !line.contains("kvm support")).collect::<Vec<_>>().join("\n")
}

/// Checks a booted NIC in both directions and IP versions, that its interrupt wakes the guest, and that
/// the guest follows its link. The guest has [`BOTH_VERSIONS`] and [`MONITOR`].
#[track_caller]
pub fn assert_nic_works(bed: &Testbed, guest: &Process) {
    assert_serves(bed, guest);
    assert!(bed.curl("[fd00::2]/large").body == bed.read("site/large"));
    // The guest also wakes four times a second, so without interrupts few of these would come back.
    let pings = bed.run_ok(&format!("ping -q -c 200 -A -W 5 {GUEST}"));
    let milliseconds: u32 =
        pings.split("time ").nth(1).unwrap().split("ms").next().unwrap().parse().unwrap();
    assert!(pings.contains(" 0% packet loss") && milliseconds < 200 * 125, "{pings}");
    bed.run_ok("ping -c 1 -w 20 -s 20000 fd00::2");
    query_qemu_monitor(bed, "set_link n off");
    guest.wait_for("The link is down");
    let ups = guest.text().matches("The link is up").count();
    query_qemu_monitor(bed, "set_link n on");
    guest.wait_for_count("The link is up", ups + 1);
    assert_serves(bed, guest);
    assert!(!guest.text().contains("warning"), "{}", guest.text());
}

/// Waits until a QEMU that has [`MONITOR`] and `-no-shutdown` says that its machine is off.
#[track_caller]
pub fn wait_until_off(bed: &Testbed) {
    eventually("the machine to be off", || {
        query_qemu_monitor(bed, "info status").contains("(shutdown)").then_some(())
    });
}
