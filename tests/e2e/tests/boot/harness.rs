//! What the tests share, besides [`Testbed::qemu`].

use std::io::{BufRead, BufReader, Write};

use pinnace_e2e::{GUEST, Process, Testbed, random_bytes};

/// The command line that gives a guest its address on the TAP.
pub const STATIC_IP: Option<&str> = Some("ip=10.0.0.2/24");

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

/// Runs a command in the monitor of a QEMU that has `-monitor unix:monitor,server,nowait`.
pub fn query_qemu_monitor(bed: &Testbed, query: &str) -> String {
    let mut monitor = std::os::unix::net::UnixStream::connect(bed.path("monitor")).unwrap();
    monitor.write_all(format!("{query}\ninfo status\n").as_bytes()).unwrap();
    let lines = BufReader::new(monitor).lines().map(Result::unwrap);
    lines.take_while(|line| !line.contains("VM status")).collect::<Vec<_>>().join("\n")
}
