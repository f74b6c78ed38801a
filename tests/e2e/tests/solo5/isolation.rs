//! Guests that try to use memory and devices that they were not given. Numbers in their
//! arguments are hexadecimal.

use std::fs;

use pinnace_e2e::solo5::{self, BLOCK, NET};

use crate::bed;

const DEVICES: [(&str, u32); 2] = [("disk", BLOCK), ("wire", NET)];
const FLAGS: &str = "--mem=16 --block:disk=disk --net:wire=tap0";

#[test]
fn an_spt_guest_has_solo5s_calls_with_solo5s_arguments_and_no_others() {
    let bed = bed();
    solo5::write(&bed, "app.spt", &DEVICES);
    bed.write("disk", [0; 1024]);
    let run = |words: &str| bed.run(&format!("pinnace run app.spt {FLAGS} {words}"));
    run("call 12 disk heap 200 200").assert(0, &["result 512"]);
    for (words, call) in [
        ("12 disk heap 200 201", "pwrite64"),
        ("12 disk heap 400 0", "pwrite64"),
        ("11 disk heap 200 8000000000000000", "pread64"),
        ("11 wire heap 200 0", "pread64"),
        ("1 disk heap 200 0", "write"),
        ("1 2 heap 1 0", "write"),
        ("0 1 heap 1 0", "read"),
        ("e4 2 heap 0 0", "clock_gettime"),
        ("9e 1001 0 0 0", "arch_prctl"),
        ("119 wire heap 1 0", "epoll_pwait"),
        ("11e wire 0 heap 0", "timerfd_settime"),
        ("1b9 wire heap 1 0", "epoll_pwait2"),
        ("a heap 1000 7 0", "mprotect"),
        ("2 heap 0 0 0", "open"),
    ] {
        run(&format!("call {words}")).assert(1, &[&format!("forbidden system call, {call} (")]);
    }
    assert_eq!(bed.read("disk").len(), 1024);
    for (words, fault) in [
        ("write 100000", "write to its code"),
        ("write 11000", "write to its boot info"),
        ("write 0", "memory that it does not have"),
        ("write 1000000", "memory that it does not have"),
        ("jump heap", "execute its data"),
    ] {
        run(words).assert(1, &[fault]);
    }
    let tender = format!("{} {FLAGS} app.spt", bed.path("solo5-spt").display());
    bed.assert_fails(&format!("{tender} call 2 0 0 0 0"), 159, &["solo5-spt: ", "open"]);
    bed.assert_fails(&format!("{tender} write 0"), 139, &["solo5-spt: ", "write to"]);
}

#[test]
fn an_spt_guest_holds_only_its_memory_and_its_devices() {
    let bed = bed();
    solo5::write(&bed, "app.spt", &DEVICES);
    bed.write("disk", [0; 1024]);
    let server = bed.start(&format!("pinnace run app.spt {FLAGS} serve 10.0.0.2/24"));
    server.wait_for("echoing");
    let id = server.child("pinnace-guest");
    let links = fs::read_dir(format!("/proc/{id}/fd"))
        .unwrap()
        .map(|it| fs::read_link(it.unwrap().path()).unwrap());
    let mut held: Vec<_> = links.map(|it| it.display().to_string()).collect();
    held.iter_mut().filter(|it| it.starts_with("pipe:")).for_each(|it| it.truncate(4));
    held.sort();
    let disk = bed.path("disk").display().to_string();
    let mut granted =
        ["/dev/net/tun", &disk, "anon_inode:[eventpoll]", "anon_inode:[timerfd]", "pipe"];
    granted.sort_unstable();
    assert_eq!(held, granted);
    for line in fs::read_to_string(format!("/proc/{id}/maps")).unwrap().lines() {
        let is_ours = !line.contains('/') || line.contains("/memfd:pinnace-");
        assert!(is_ours && !line.contains("wx") && !line.contains("[stack]"), "{line}");
    }
}

/// Checks hvt's hypercalls. This runs on the nested testbed, whose ring 0 is real.
pub fn hypercalls() {
    let bed = bed();
    solo5::write(&bed, "app.hvt", &DEVICES);
    bed.write("disk", [0; 1024]);
    let run = |words: &str| bed.run(&format!("pinnace run app.hvt {FLAGS} {words}"));
    for (words, call) in [
        ("1 1000000", "wall-time"),
        ("1 100000", "wall-time"),
        ("2 0", "console"),
        ("8 fffffc", "halt"),
        ("2 ffffff 2 0 0", "console"),
        ("2 heap ffffffffffffffff 0 0", "console"),
        ("4 1 0 ffffffffffffff00 200", "block-write"),
        ("5 1 0 100000 200", "block-read"),
        ("6 2 100000000 40 0", "net-write"),
        ("7 2 10000 40 0", "net-read"),
    ] {
        run(&format!("hypercall {words}"))
            .assert(1, &[&format!("{call} hypercall points outside")]);
    }
    // Another device, past the end, a sum that wraps, and part of a sector.
    for words in [
        "2 0 heap 200",
        "40 0 heap 200",
        "1 201 heap 200",
        "1 ffffffffffffff00 heap 200",
        "1 0 heap 1",
    ] {
        run(&format!("hypercall 4 {words}")).assert(0, &[", 2]"]);
    }
    run("hypercall 6 1 heap 40 0").assert(0, &[", 2, 9]"]);
    assert_eq!(bed.read("disk"), [0; 1024]);
    run("hypercall 9 heap").assert(1, &["used a port"]);
    for words in ["write 0", "write 100000", "write 10000", "jump heap"] {
        run(words).assert(1, &["triple fault"]);
    }
}

/// The outcome depends on this machine's KVM.
#[test]
fn an_hvt_guest_with_sse_runs_or_is_told_to_become_spt() {
    let bed = bed();
    solo5::write(&bed, "app.hvt", &[]);
    let output = bed.run("pinnace run app.hvt");
    match output.status {
        Some(0) => output.assert(0, &["memory 512 MiB"]),
        _ if output.text.contains("/dev/kvm") => output.assert(1, &["needs KVM", "for spt"]),
        _ => output.assert(1, &["SSE", "for spt"]),
    }
}
