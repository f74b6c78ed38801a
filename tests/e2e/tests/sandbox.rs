//! What a guest can and cannot do, and how a run ends.

#![cfg(test)]

#[path = "sandbox/image_file.rs"]
mod image_file;

use std::{collections::BTreeSet, fs, io::Read, os::unix::process::CommandExt};

use pinnace_e2e::{
    Client, GUEST, Process, TAP_FLAGS, Testbed, eventually, random_bytes, status_field,
};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};

fn pid(id: u32) -> Pid {
    Pid::from_raw(id.cast_signed()).unwrap()
}

#[track_caller]
fn assert_guest_exits(name: &str, status: i32, words: &[&str]) {
    let bed = Testbed::new();
    bed.build_misbehaving_guest(name);
    // A debug build makes calls that a release build does not.
    for (program, flags) in [
        ("pinnace", ""),
        ("pinnace", TAP_FLAGS),
        ("pinnace-debug", ""),
        ("pinnace-debug", TAP_FLAGS),
    ] {
        let output = bed.run(&format!("{program} run {name}.img {flags}"));
        output.assert(status, words);
        assert!(
            !output.text.contains(['\x1b']) && !output.text.contains("escaped"),
            "{}",
            output.text
        );
    }
}

/// The `backends` suite has every isolation guest. This checks how the tender itself exits.
#[test]
fn a_fault_a_corrupt_ring_and_a_panic_are_reported_by_every_build_on_every_network() {
    assert_guest_exits(
        "forbidden-call",
        1,
        &["error: the guest made a forbidden system call, socket (41)"],
    );
    assert_guest_exits("corrupt-network", 1, &["error: the guest corrupted its network ring"]);
    assert_guest_exits(
        "corrupt-console",
        1,
        &["error: the guest corrupted its console ring", "0x7ffffff0"],
    );
    assert_guest_exits("deadlock", 101, &["the guest is deadlocked"]);
    assert_guest_exits("spawn-thread", 101, &["a Pinnace guest has no threads"]);
    assert_guest_exits(
        "panic",
        101,
        &["the guest panicked at tests/guests/src/bin/violations.rs", "the answer was 41"],
    );
}

#[test]
fn the_guest_has_only_the_memory_and_descriptors_that_it_was_granted() {
    let bed = Testbed::new();
    bed.run_ok("pinnace build site -o site.img");
    // A descriptor that the tender inherits must not reach the guest.
    let mut command = bed.command("sh -c");
    let line = format!(
        "exec 9<site/index.html \"$0\" run site.img --mem 32 {TAP_FLAGS} --mode {}",
        pinnace_e2e::mode()
    );
    let server = Process::start(command.arg(line).arg(pinnace_e2e::target_path("release/pinnace")));
    server.wait_for("Serving on ");
    let guest = server.child("pinnace-guest");

    let descriptors = |id| {
        let links = fs::read_dir(format!("/proc/{id}/fd"))
            .unwrap()
            .map(|entry| entry.unwrap().path().read_link().unwrap());
        let mut names: Vec<_> = links.map(|link| link.display().to_string()).collect();
        // Placeholders keep the numbers of closed files taken.
        names.retain(|name| !name.contains("pinnace-closed"));
        names.sort();
        names
    };
    if pinnace_e2e::mode() == "kvm" {
        // What the guest itself can reach is shown by the isolation guests.
        return assert_eq!(descriptors(guest), ["anon_inode:[eventpoll]", "anon_inode:kvm-vcpu:0"]);
    }
    assert_eq!(
        descriptors(guest),
        ["anon_inode:[eventfd]", "anon_inode:[eventfd]", "anon_inode:[eventpoll]"]
    );
    assert!(!descriptors(server.child("pinnace-carrier")).iter().any(|name| name.contains("site")));
    assert_eq!(fs::read(format!("/proc/{guest}/environ")).unwrap(), b"");

    let (mut found, mut anonymous) = (BTreeSet::new(), 0);
    for line in fs::read_to_string(format!("/proc/{guest}/maps")).unwrap().lines() {
        let fields: Vec<_> = line.split_whitespace().collect();
        let name = fields.get(5).map_or("", |path| path.rsplit('/').next().unwrap());
        if name.is_empty() {
            let (start, end) = fields[0].split_once('-').unwrap();
            anonymous +=
                u64::from_str_radix(end, 16).unwrap() - u64::from_str_radix(start, 16).unwrap();
        }
        found.insert(format!("{} {name}", fields[1]));
    }
    // Every process has the vsyscall page. The other mapping exists if the program has data.
    for optional in ["--xp [vsyscall]", "rw-p memfd:pinnace-guest"] {
        found.remove(optional);
    }
    let granted = [
        "r--p memfd:pinnace-guest",
        "r--p memfd:pinnace-site",
        "r-xp memfd:pinnace-guest",
        "rw-p ",
        "rw-s memfd:pinnace-console",
        "rw-s memfd:pinnace-control",
        "rw-s memfd:pinnace-network",
        "rw-s memfd:pinnace-report",
    ];
    assert_eq!(Vec::from_iter(found), granted);
    assert!(anonymous <= 32 << 20);
}

#[test]
fn the_pump_maps_the_files_of_the_site_and_not_its_settings() {
    // This site is too large to be copied, so it is mapped from the image file.
    let (bed, file) = (Testbed::new(), random_bytes(4 << 20));
    bed.write("site/file", &file);
    bed.run_ok("pinnace build site -o site.img");
    let server = bed.serve(&format!("site.img {TAP_FLAGS}"));
    assert!(Client::connect((GUEST, 80)).get("/file").body == file);

    let maps = fs::read_to_string(format!("/proc/{}/maps", server.child("pinnace-carrier")));
    let maps = maps.unwrap();
    let mapped = Vec::from_iter(maps.lines().filter(|line| line.ends_with("site.img")));
    let [line] = mapped[..] else { panic!("{maps}") };
    let fields = Vec::from_iter(line.split_whitespace());
    let image = bed.read("site.img");
    let contents = image.windows(64).position(|bytes| bytes == &file[..64]).unwrap();
    assert!(fields[1] == "r--p" && usize::from_str_radix(fields[2], 16).unwrap() >= contents);
}

#[test]
fn every_process_but_the_manager_is_confined_and_has_no_privileges() {
    let bed = Testbed::new();
    let has_other_users =
        fs::read_to_string("/proc/self/uid_map").unwrap().split_whitespace().last() != Some("1");
    let filters = |id| status_field(id, "Seccomp_filters").unwrap().parse::<u32>().unwrap();
    for flags in ["", TAP_FLAGS] {
        let server = bed.serve(flags);
        server.counters();
        assert_eq!(server.process_tree().len(), 4);
        for id in server.process_tree().into_iter().skip(1) {
            let field = |name| status_field(id, name).unwrap();
            assert_eq!(filters(id), filters(std::process::id()) + 1);
            assert_eq!(
                [field("NoNewPrivs"), field("CapPrm"), field("CapEff")],
                ["1", "0000000000000000", "0000000000000000"]
            );
            assert!(field("Uid").split('\t').all(|uid| uid == "65534") || !has_other_users);
        }
    }
}

#[test]
fn no_process_outlives_another() {
    let bed = Testbed::new();
    for (victim, words) in [
        ("", ""),
        ("pinnace-guest", "the guest was killed by signal 9"),
        ("pinnace-carrier", "killed by signal 9"),
    ] {
        let server = bed.serve(TAP_FLAGS);
        let pids = server.process_tree();
        kill_process(
            pid(if victim.is_empty() { server.id() } else { server.child(victim) }),
            Signal::KILL,
        )
        .unwrap();
        let output = server.wait();
        assert!(
            output.text.contains(words) && output.status == (!victim.is_empty()).then_some(1),
            "{output:?}"
        );
        let gone = |&id| status_field(id, "State").is_none_or(|state| state.starts_with('Z'));
        eventually("the others to end", || pids.iter().all(gone).then_some(()));
    }
}

/// Waits until the server's FIN has reached the client, whatever it has left to read.
fn wait_until_server_closes(bed: &Testbed, client: &Client) {
    let port = client.0.get_ref().local_addr().unwrap().port();
    let query = format!("ss -Htn state close-wait sport = :{port}");
    eventually("the server to close", || (!bed.run_ok(&query).is_empty()).then_some(()));
}

#[test]
fn a_download_under_way_survives_sigterm_and_ctrl_c() {
    let (bed, large) = (Testbed::new(), random_bytes(30 << 20));
    bed.write("site/large", &large);
    bed.run_ok("pinnace build site -o site.img");
    for (program, flags, address, signal) in [
        ("pinnace", TAP_FLAGS, (GUEST, 80), Signal::TERM),
        ("pinnace", "", ("127.0.0.1", 8080), Signal::INT),
        ("pinnace-debug", TAP_FLAGS, (GUEST, 80), Signal::INT),
        ("pinnace-debug", "", ("127.0.0.1", 8080), Signal::TERM),
    ] {
        let server = Process::start(
            bed.command(&format!("{program} run site.img --grace 9 {flags}")).process_group(0),
        );
        server.wait_for("Serving on ");
        let (mut idle, mut download) = (Client::connect(address), Client::connect(address));
        // Neither an extra CRLF nor the unread rest of a body may hold up the drain.
        idle.send("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\n\r\nx\r\n");
        let mut unwanted = Client::connect(address);
        unwanted.send("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\nx");
        assert_eq!([idle.read_response().status, unwanted.read_response().status], [405; 2]);
        download.send_get("/large");
        assert_eq!(download.read_head().status, 200);
        // A terminal and systemd both signal all three processes.
        kill_process_group(pid(server.id()), signal).unwrap();
        assert_eq!(idle.read_to_end().unwrap(), b"");
        eventually("the port to close", || std::net::TcpStream::connect(address).err());
        let mut received = vec![0; large.len() - 100_000];
        download.0.read_exact(&mut received).unwrap();
        // Linux may keep its window shut until what it holds is read, so read all but the last part.
        eventually("the end of the file to arrive", || {
            let in_socket = rustix::io::ioctl_fionread(download.0.get_ref()).unwrap();
            let queued = download.0.buffer().len() + usize::try_from(in_socket).unwrap();
            let start = received.len();
            if start + queued == large.len() {
                return Some(());
            }
            received.resize(start + queued, 0);
            download.0.read_exact(&mut received[start..]).unwrap();
            None
        });
        // That part is in the host's buffers, which a late request must not reset.
        wait_until_server_closes(&bed, &download);
        download.send_get("/");
        received.extend(
            download
                .0
                .by_ref()
                .take((large.len() - received.len()) as u64)
                .bytes()
                .map(Result::unwrap),
        );
        assert!(received == large);
        drop(download);
        server.wait().assert(0, &[]);
    }
}

#[test]
fn a_guest_that_will_not_finish_is_ended_by_the_grace_or_a_second_signal() {
    let bed = Testbed::new();
    bed.build_guest("ignore-drain");
    let server = bed.start("pinnace run ignore-drain.img --grace 1");
    server.wait_for("spinning");
    server.stop().assert(1, &["after 1 s", "--grace"]);
    let server = bed.start("pinnace run ignore-drain.img --grace 600");
    server.wait_for("spinning");
    server.signal(Signal::TERM);
    server.wait_for("Finishing");
    server.stop().assert(1, &["second signal"]);
}
