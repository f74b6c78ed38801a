//! The Debian package with its units, and `pinnace doctor`.

use std::{
    fs,
    os::{
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixDatagram},
    },
};

use pinnace_e2e::{
    Process, TIMEOUT, Testbed,
    switch::{HostPair, SHARED, SWITCH_FLAGS},
    target_path,
};

#[test]
fn the_package_has_a_program_that_needs_no_toolchain_and_its_pages_and_units() {
    let bed = Testbed::new();
    let mut build = bed.command(crate::source("deploy/debian/build").to_str().unwrap());
    let output = Process::start(build.arg(".")).wait_without_timeout();
    output.assert(0, &[]);
    let package = output.text.lines().last().unwrap();
    assert!(bed.run_ok(&format!("dpkg-deb --field {package} Depends")).starts_with("libc6 (>= "));
    bed.run_ok(&format!("dpkg-deb --extract {package} root"));

    let bare = "env -i PATH=/nowhere root/usr/bin/pinnace";
    bed.run_ok(&format!("{bare} build site -o site.tar --format oci"));
    bed.run_ok(&format!("{bare} build site -o site.img"));
    let server = bed.start(&format!("{bare} run site.img"));
    server.wait_for("Serving on ");
    assert_eq!(bed.curl("127.0.0.1:8080").status_and_text(), (200, "home\n"));

    for (page, words) in
        [("pinnace", "doctor"), ("pinnace-run", "--await-certs"), ("pinnace-nic-bind", "--force")]
    {
        assert!(
            bed.run_ok(&format!("env MANWIDTH=200 LC_ALL=C man -M root/usr/share/man {page}"))
                .contains(words),
            "{page}"
        );
    }
    let script = ". root/usr/share/bash-completion/completions/pinnace; COMP_WORDS=(pinnace run --aw); COMP_CWORD=2; \
                  _pinnace pinnace --aw run; echo \"${COMPREPLY[@]}\"";
    assert_eq!(Process::start(bed.command("bash -c").arg(script)).wait().text, "--await-certs\n");
    for name in ["zsh/vendor-completions/_pinnace", "fish/vendor_completions.d/pinnace.fish"] {
        assert!(
            String::from_utf8(bed.read(&format!("root/usr/share/{name}")))
                .unwrap()
                .contains("await-certs")
        );
    }

    for (unit, most) in [("pinnace-switch", 45), ("pinnace@", 30)] {
        let path = format!("root/lib/systemd/system/{unit}.service");
        bed.run_ok(&format!("systemd-analyze security --offline=true --threshold={most} {path}"));
        // `systemd-analyze verify` checks that the unit's program exists.
        let text = String::from_utf8(bed.read(&path)).unwrap();
        bed.write(
            &path,
            text.replace("/usr/bin/pinnace", bed.path("root/usr/bin/pinnace").to_str().unwrap()),
        );
        assert_eq!(
            bed.run_ok(&format!("systemd-analyze verify --man=no --recursive-errors=no {path}")),
            ""
        );
    }
}

#[test]
fn the_service_manager_is_notified_only_when_clients_can_connect() {
    let pair = HostPair::new();
    let by_name =
        UnixDatagram::bind_addr(&SocketAddr::from_abstract_name("notify").unwrap()).unwrap();
    let by_path = UnixDatagram::bind(pair.host.path("notify")).unwrap();
    // systemd's notification socket is writable by every user.
    pair.host.run_ok("chmod 777 notify");
    let start = |line: &str, name: &str, socket: &UnixDatagram| {
        let process = Process::start(pair.host.command(line).env("NOTIFY_SOCKET", name));
        let mut message = [0; 64];
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        let len = socket.recv(&mut message).unwrap();
        assert_eq!(&message[..len], b"READY=1");
        process
    };
    let _switch =
        start("pinnace switch --socket switch.socket --uplink xdp:eth0", "@notify", &by_name);
    let server = start(
        &format!("pinnace run site {SWITCH_FLAGS}"),
        pair.host.path("notify").to_str().unwrap(),
        &by_path,
    );
    assert!(server.text().contains("Serving on "));
    assert_eq!(pair.get_page(SHARED), "home\n");

    let failed = Process::start(
        pair.host
            .command(&format!("pinnace run site {SWITCH_FLAGS}"))
            .env("NOTIFY_SOCKET", "@notify"),
    );
    failed.wait().assert(1, &["error: "]);
    by_name.set_nonblocking(true).unwrap();
    assert!(by_name.recv(&mut [0; 64]).is_err());
}

#[test]
fn the_doctor_names_what_a_host_lacks_with_its_fix() {
    let bed = Testbed::new();
    fs::copy(target_path("release/pinnace"), bed.path("pinnace")).unwrap();
    let examine = |host: &str| {
        let script = format!(
            "mount -t tmpfs none /sys && mount -t tmpfs none /dev && {host} ./pinnace doctor"
        );
        let output = Process::start(bed.command("unshare --mount sh -c").arg(script)).wait();
        output.assert(0, &[]);
        output.text
    };
    let names = ["KVM", "TAP", "AF_XDP", "IOMMU", "VFIO", "memlock", "huge pages"];
    let lacking = examine("ulimit -l 64 && setpriv --bounding-set -net_raw");
    assert!(names.iter().all(|name| lacking.contains(&format!("missing  {name} "))), "{lacking}");
    assert_eq!(lacking.matches("fix: ").count(), names.len());
    for fix in [
        "modprobe tun",
        "with sudo",
        "intel_iommu=on",
        "modprobe vfio-pci",
        "64 KiB may be locked",
        "LimitMEMLOCK",
    ] {
        assert!(lacking.contains(fix), "{fix} is not in:\n{lacking}");
    }

    // These stand in for the kernel's files.
    let pages = "/sys/kernel/mm/hugepages/hugepages-2048kB";
    let equipped = |free| {
        examine(&format!(
            "mkdir -p /dev/net /dev/vfio /sys/kernel/iommu_groups/0 /sys/bus/pci/drivers/vfio-pci {pages} \
             && touch /dev/kvm /dev/net/tun /dev/vfio/vfio && echo 5 >{pages}/nr_hugepages \
             && echo {free} >{pages}/free_hugepages && ulimit -l 4096 &&"
        ))
    };
    assert_eq!(
        equipped(2).lines().filter(|line| line.starts_with("ok ")).count(),
        names.len() + 1,
        "{}",
        equipped(2)
    );
    assert!(equipped(1).contains("sysctl vm.nr_hugepages=6"));
}
