//! One image, and one set of checks, on every back end.

#![cfg(test)]

use std::{
    fs,
    net::UdpSocket,
    time::{Duration, Instant, SystemTime, UNIX_EPOCH},
};

use pinnace_e2e::{Backend, Client, GUEST, Process, TIMEOUT, Testbed, assert_idle, random_bytes};

macro_rules! on_every_back_end {
    ($($module:ident: $backend:ident,)+) => {$(
        mod $module {
            #[test]
            fn the_same_image_serves_its_site() {
                super::serves_its_site(super::Backend::$backend);
            }

            #[test]
            fn the_runtime_has_clocks_entropy_tasks_and_sockets() {
                super::runtime_facilities_work(super::Backend::$backend);
            }

            #[test]
            fn std_works_or_says_why_not() {
                super::std_works(super::Backend::$backend);
            }

            #[test]
            fn each_isolation_guest_is_stopped_and_reported() {
                super::stops_misbehaving_guests(super::Backend::$backend);
            }
        }
    )+};
}

on_every_back_end! {
    process: Process,
    kvm: Kvm,
    q35: Q35,
    microvm: Microvm,
    bios_cd: BiosCd,
    bios_disk: BiosDisk,
    uefi_cd: UefiCd,
    uefi_disk: UefiDisk,
}

fn boot_guest(bed: &Testbed, backend: Backend, name: &str) -> Process {
    bed.build_guest(name);
    bed.boot(backend, name, &format!("site --unikernel {name}"))
}

/// Waits for the guest to exit, and returns its status and output. With no tender, the status is
/// read from the output.
fn wait_for_exit(backend: Backend, guest: Process) -> (i32, String) {
    if backend.has_tender() {
        let output = guest.wait();
        return (output.status.unwrap(), output.text);
    }
    let rest = guest.wait_for("ended with status ");
    (rest.split(',').next().unwrap().parse().unwrap(), guest.text())
}

fn serves_its_site(backend: Backend) {
    let (bed, large, text) = (Testbed::new(), random_bytes(16 << 20), "words ".repeat(10_000));
    bed.write("site/large", &large);
    bed.write("site/docs/index.html", &text);
    bed.write("site/pinnace.toml", "[http]\nkeep_alive_timeout = 1\n");
    bed.run_ok("pinnace build site -o site.img");
    let image = bed.read("site.img");
    let guest = bed.boot(backend, "site", "site");
    backend.wait_until_serving(&guest);

    assert!(bed.curl(&format!("{GUEST}/large")).body == large);
    assert!(bed.curl("-r 9000000- [fd00::2]/large").body == large[9_000_000..]);
    let page = bed.curl(&format!("--location --compressed {GUEST}/docs"));
    assert_eq!((page.status_and_text(), page.header("content-encoding")), ((200, &*text), "br"));
    assert_eq!(bed.curl(&format!("{GUEST}/missing")).status, 404);
    bed.run_ok(&format!("ping -c 1 -w 30 {GUEST}"));
    let report = bed.run_ok(&format!("ab -q -s 60 -n 500 -c 20 http://{GUEST}/")).replace(' ', "");
    assert!(report.contains("Completerequests:500\nFailedrequests:0\n"), "{report}");

    // Only a timer can wake the guest to close this connection.
    let mut idle = Client::connect((GUEST, 80));
    assert_eq!(idle.get("/").status_and_text(), (200, "home\n"));
    assert_eq!(idle.read_to_end().unwrap(), b"");
    // An emulator has timers of its own.
    assert_idle(&guest.process_tree(), if backend.has_tender() { 0.002 } else { 0.02 });
    if backend.has_tender() {
        assert_eq!(has_vcpu(guest.child("pinnace-guest")), backend == Backend::Kvm);
    }

    // Process mode is the reference: every back end has run the very bytes that it runs.
    drop(guest);
    let _reference = bed.serve("site.img --mode process");
    assert!(bed.curl("127.0.0.1:8080/large").body == large);
    assert!(bed.read("site.img") == image, "booting changed the image");
}

/// Whether a process holds one of KVM's virtual CPUs.
fn has_vcpu(id: u32) -> bool {
    let mut descriptors = fs::read_dir(format!("/proc/{id}/fd")).unwrap();
    descriptors
        .any(|it| it.unwrap().path().read_link().unwrap().to_string_lossy().contains("kvm-vcpu"))
}

fn runtime_facilities_work(backend: Backend) {
    let bed = Testbed::new();
    let [first, second] = [(); 2].map(|()| {
        let (status, text) = wait_for_exit(backend, boot_guest(&bed, backend, "facilities"));
        assert!(status == 7 && text.contains("order [10, 20, 30], timeout None"), "{text}");
        let number = |name| {
            text.lines()
                .find_map(|line| line.strip_prefix(name))
                .unwrap()
                .trim()
                .parse::<u128>()
                .unwrap()
        };
        assert!(number("waited ") >= 300);
        assert!(
            number("unix ")
                .abs_diff(SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs().into())
                < 100
        );
        number("random ")
    });
    assert_ne!(first, second);

    let (guest, upload) = (boot_guest(&bed, backend, "echo"), random_bytes(1_000_000));
    backend.wait_until_serving(&guest);
    bed.write("upload", &upload);
    assert!(bed.curl(&format!("--data-binary @upload {GUEST}/echo")).body == upload);
    let (socket, start) = (UdpSocket::bind("10.0.0.1:0").unwrap(), Instant::now());
    assert_eq!(bed.curl(&format!("{GUEST}/ticks")).status_and_text(), (200, "tick\ntick\ntick\n"));
    assert!(start.elapsed() >= Duration::from_millis(290), "the guest's clock runs fast");
    socket.set_read_timeout(Some(TIMEOUT)).unwrap();
    socket.send_to(b"hello", (GUEST, 7)).unwrap();
    assert_eq!(socket.recv(&mut [0; 9]).unwrap(), 5);
}

fn std_works(backend: Backend) {
    const FLOATS: &str = "[0.479, 0.878, 0.546, 0.524, 1.047, 0.464, 0.197, 0.878, 0.521, 1.128, \
        0.462, 0.481, 1.567, 0.549, 2.550, 1.357, 1.649, 1.414, 0.649, 0.916, 1.322, 0.398, 0.405, \
        -1.322, 1.581, 15.625, 1.581, 0.000, 1.750, 2.000, 3.000, 3.000, 2.000, 2.000, 2.500, \
        0.500, 3.162, 8.000, 0.500, 0.500]";
    let bed = Testbed::new();
    let (status, text) = wait_for_exit(backend, boot_guest(&bed, backend, "use-std"));
    assert_eq!(status, 9, "{text}");
    let value = |name| text.lines().find_map(|it| it.strip_prefix(name)).expect(name).trim();
    for (name, expected) in [
        ("collections ", "Some((999, 998001))"),
        ("thread-locals ", r#"42 0 (0, 7) ["first", "second"]"#),
        ("one thread ", "true"),
        ("slept ", "true Err(Timeout)"),
        ("f32 ", FLOATS),
        ("f64 ", FLOATS),
        ("empty ", "0 0 0"),
        ("constructed ", "true"),
        ("standard error ", "1200"),
        ("no newline", ""),
    ] {
        assert_eq!(value(name), expected, "{name}");
    }
    for name in ["thread:", "read:", "write:", "list:", "metadata:", "folder:", "command:"] {
        let expected = "Unsupported, a Pinnace guest has no threads, files or processes";
        assert!(value(name).contains(expected), "{text}");
    }
    for name in ["listen:", "resolve:"] {
        assert!(value(name).contains("Unsupported, a Pinnace guest has no std::net"), "{text}");
    }
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
    assert!(value("unix ").parse::<u64>().unwrap().abs_diff(now) < 100, "{text}");
    let (_, again) = wait_for_exit(backend, boot_guest(&bed, backend, "use-std"));
    assert!(again.contains("random ") && !again.contains(value("random ")), "{again}");
}

fn stops_misbehaving_guests(backend: Backend) {
    let bed = Testbed::new();
    let everywhere = [
        ("forbidden-call", 1, "made a forbidden system call, socket (41), at 0x2"),
        ("wrong-descriptor", 1, "made a forbidden system call, write (1), at 0x2"),
        ("foreign-call", 1, "error: the guest "),
        (
            "privileged-instruction",
            1,
            "caused a general-protection fault (vector 13, code 0x0) at 0x2",
        ),
        ("write-text", 1, "tried to write to its code (address 0x2"),
        ("write-site", 1, "tried to write to its site (address 0x2"),
        ("execute-heap", 1, "tried to execute its heap (address "),
        ("read-null", 1, "tried to read memory that it does not have (address 0x0) at 0x2"),
        ("overflow-stack", 1, "overflowed its stack at 0x2"),
        ("panic", 101, "the answer was 41\\u{1b}[2J"),
    ];
    // With no tender there are no rings, and the guest may use any I/O port.
    let with_tender = [
        ("corrupt-network", 1, "corrupted its network ring"),
        ("corrupt-console", 1, "corrupted its console ring"),
        ("stray-port", 1, " at 0x2"),
    ];
    for (name, expected, words) in
        everywhere.into_iter().chain(with_tender.into_iter().filter(|_| backend.has_tender()))
    {
        bed.build_misbehaving_guest(name);
        let guest = bed.boot(backend, name, &format!("site --unikernel {name}"));
        let (status, text) = wait_for_exit(backend, guest);
        assert!(
            status == expected && text.contains(words) && !text.contains("escaped"),
            "{name} gave {status}:\n{text}"
        );
    }
}
