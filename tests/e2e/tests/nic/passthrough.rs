//! Our images on the model, through Linux's vfio-pci and an emulated IOMMU.
//!
//! Booting the VM is slow, so one test goes through a NIC's whole life on it.

use std::{
    fs,
    io::{self, Write},
    net::{Shutdown, TcpListener},
    thread,
};

use pinnace_e2e::{
    Client, GUEST, Process, Testbed, eventually, lab::Shell, random_bytes, solo5, target_path,
};

use crate::{
    assert_only_violations, download, flap_link, pack_site,
    third_party_drivers::THIRD_PARTY_VIOLATIONS,
};

const FIRST: &str = "0000:01:00.0";
const SECOND: &str = "0000:02:00.0";
/// The virtio device in the second NIC's group.
const NEIGHBOUR: &str = "0000:02:00.1";
const AS_USER: &str = "setpriv --reuid nobody --regid nogroup --clear-groups";
const ADDRESSES: &str = "--ip 10.0.0.2/24 --ip fd00::2/64";

struct Lab {
    shell: Shell,
    bed: Testbed,
    model: Process,
}

#[test]
fn a_nic_is_bound_used_in_every_way_and_unbound() {
    // The far end of the second NIC's wire is a machine that echoes.
    let remote = Testbed::new();
    remote.run_ok("ip address add 10.0.0.9/24 dev tap0");
    remote.run_ok("ip address delete fd00::1/64 dev tap0");
    remote.run_ok("sysctl -w net.ipv4.conf.tap0.promote_secondaries=1");
    remote.run_ok("ip address delete 10.0.0.1/24 dev tap0");
    let (remote_model, echo) =
        (remote.start_nic_model("backplane"), TcpListener::bind("10.0.0.9:7").unwrap());

    let bed = Testbed::new();
    pack_site(&bed);
    // The VM has a /tmp of its own.
    let shared = tempfile::tempdir_in(target_path("")).unwrap();
    bed.write("small/index.html", "small");
    bed.run_ok("pinnace build small -o small.img");
    ["forward", "stray-dma"].into_iter().for_each(|name| bed.build_guest(name));
    bed.build_misbehaving_guest("panic");
    for name in ["forward", "stray-dma", "site", "small", "panic"] {
        fs::copy(bed.path(format!("{name}.img")), shared.path().join(format!("{name}.img")))
            .unwrap();
    }
    solo5::write(&bed, "app.spt", &[("service", solo5::NET)]);
    fs::copy(bed.path("app.spt"), shared.path().join("app.spt")).unwrap();
    let model = bed.start_nic_model("backplane");
    let lab = Lab { shell: Shell::boot(&[&bed, &remote], &[]), bed, model };
    let pinnace = target_path("release/pinnace");
    lab.shell.run_ok(
        &format!(
            "cp {:?}/* {pinnace:?} /tmp && cd /tmp && chmod a+r *.img && PATH=/tmp:$PATH",
            shared.path()
        ),
        &[],
    );

    lab.binding();
    lab.refusals();
    lab.shell.run_ok(
        &format!("{AS_USER} pinnace nic check {FIRST}"),
        &["link: up at 10000", "The driver works"],
    );
    lab.serving_as_a_process();
    lab.reloading();
    lab.serving_under_kvm();
    lab.switching();
    lab.serving_from_the_library();
    lab.forwarding(&echo);
    assert_only_violations(&lab.model.text(), &THIRD_PARTY_VIOLATIONS);
    lab.stray_dma();
    lab.unbinding();
    assert_only_violations(&remote_model.text(), &THIRD_PARTY_VIOLATIONS);
}

#[test]
fn a_machine_that_does_not_remap_interrupts_is_refused() {
    let bed = Testbed::new();
    let _model = bed.start_nic_model("backplane");
    let (shell, pinnace) = (
        Shell::boot(&[&bed], &[("NESTED_ARGUMENTS", "intremap=off")]),
        target_path("release/pinnace"),
    );
    shell.run_ok(&format!("{pinnace:?} nic bind {FIRST}"), &[]);
    let run = format!("{pinnace:?} run --net vfio:{FIRST}");
    shell.run(&run).assert(1, &["does not remap interrupts"]);
    shell.run_ok("echo Y >/sys/module/vfio_iommu_type1/parameters/allow_unsafe_interrupts", &[]);
    shell.run(&run).assert(1, &["write N to", "allow_unsafe_interrupts"]);
}

impl Lab {
    #[track_caller]
    fn assert_refused(&self, line: &str, words: &[&str]) {
        self.shell.run(line).assert(1, words);
    }

    /// Starts `pinnace run` as an ordinary user, and waits until it prints `words`.
    fn start(&self, arguments: &str, words: &str) {
        self.shell.run_ok(
            &format!("rm -f log; {AS_USER} pinnace run {arguments} >log 2>&1 & tender=$!"),
            &[],
        );
        self.shell.wait_for("log", words);
    }

    /// Runs `kill` to end the tender, and checks that the NIC stops. Returns the tender's output.
    fn end(&self, kill: &str) -> pinnace_e2e::Output {
        let stops = self.model.text().matches("stopped").count();
        let output =
            self.shell.run(&format!("{kill}; wait $tender; status=$?; cat log; (exit $status)"));
        self.model.wait_for_count("stopped", stops + 1);
        output
    }

    /// The old guest ends before the new one starts, and comes back if that fails.
    fn reloading(&self) {
        self.shell.run_ok("cp site.img served.img", &[]);
        self.start(&format!("served.img --net vfio:{FIRST} {ADDRESSES}"), "Serving on");
        self.bed.enter();
        let mut stalled = Client::connect((GUEST, 80));
        stalled.send_get("/large.bin");
        stalled.read_head();
        let reload = |name| {
            self.shell.run(&format!(
                "cp {name}.img next.img && mv next.img served.img && pinnace reload $tender"
            ))
        };
        reload("panic").assert(1, &["did not start"]);
        assert_eq!(stalled.read_to_end().unwrap_err().kind(), io::ErrorKind::ConnectionReset);
        let page = || self.bed.run(&format!("curl -s -m 5 -o /dev/null {GUEST}")).status == Some(0);
        eventually("the old image", || page().then_some(()));
        reload("small").assert(0, &["Now serving"]);
        assert_eq!(self.bed.curl(GUEST).status_and_text(), (200, "small"));
        self.end("kill $tender").assert(0, &[]);
    }

    fn binding(&self) {
        let shell = &self.shell;
        let listed = shell.run_ok("pinnace nic list", &[]);
        let row = |address| {
            Vec::from_iter(
                listed.lines().find(|it| it.starts_with(address)).unwrap().split_whitespace(),
            )
        };
        assert_eq!(
            [&row(FIRST)[1..3], &row(FIRST)[4..]].concat(),
            ["8086:10f8", "ixgbe", "eth0", "can", "be", "bound"]
        );
        assert!(
            row(SECOND)
                .join(" ")
                .ends_with(&format!("shares its group with {NEIGHBOUR} (driver virtio-pci)"))
        );

        self.assert_refused(
            &format!("pinnace run --net vfio:{FIRST}"),
            &["not bound", "pinnace nic bind"],
        );
        self.assert_refused(&format!("{AS_USER} pinnace nic bind {FIRST}"), &["sudo"]);
        self.assert_refused(&format!("pinnace nic bind {FIRST} --user no-such-user"), &["no user"]);
        self.assert_refused(
            &format!("pinnace nic bind {NEIGHBOUR}"),
            &["1af4:", "not an Intel 82599"],
        );
        self.assert_refused("pinnace nic bind 7f:00.0", &["no PCI device 0000:7f:00.0"]);
        // The model cannot insert VLAN tags.
        shell.run_ok("ethtool -K eth0 txvlan off", &[]);
        shell
            .run_ok("ip link set eth0 up && ip link add link eth0 name lan up type vlan id 7", &[]);
        shell.run_ok("ip route add 192.0.2.0/24 dev lan", &[]);
        self.assert_refused(
            &format!("pinnace nic bind {FIRST}"),
            &["192.0.2.0/24", "\"lan\"", "--force"],
        );
        shell.run_ok(&format!("pinnace nic bind {FIRST} --force"), &["for root"]);
        self.assert_refused(
            &format!("{AS_USER} pinnace run --net vfio:{FIRST}"),
            &["may not open", "--user"],
        );
        shell.run_ok(
            &format!("SUDO_USER=nobody pinnace nic bind {FIRST} && pinnace nic list"),
            &["for nobody", "ready"],
        );
    }

    fn refusals(&self) {
        let shell = &self.shell;
        shell.run_ok(&format!("pinnace nic bind {SECOND} --user nobody"), &["warning", NEIGHBOUR]);
        let output = shell.run(&format!("{AS_USER} pinnace run --net vfio:{SECOND}"));
        output.assert(1, &[&format!("with {NEIGHBOUR} (driver virtio-pci);")]);
        // Its bridge stays in the group, with its driver.
        shell.run_ok(&format!("echo {NEIGHBOUR} >/sys/bus/pci/drivers/virtio-pci/unbind"), &[]);
        shell.run_ok(
            &format!("readlink /sys/bus/pci/devices/{SECOND}/iommu_group/devices/*/driver"),
            &["pcieport"],
        );

        let limited = format!("prlimit --memlock=65536 {AS_USER} pinnace run --net vfio:{FIRST}");
        self.assert_refused(&limited, &["needs 4194304 bytes", "allowed 65536", "ulimit -l 4096"]);
    }

    fn serving_as_a_process(&self) {
        let (shell, bed) = (&self.shell, &self.bed);
        self.start(&format!("site.img --net vfio:{FIRST} {ADDRESSES}"), "Serving on");
        assert!(
            self.model.text().ends_with("receiving, with 4096 KiB in reach\n"),
            "{}",
            self.model.text()
        );
        download(bed, GUEST);
        flap_link(bed, |words| shell.wait_for("log", words));
        download(bed, "[fd00::2]");

        // One guest, with the NIC's registers and no descriptor that leads to it.
        shell.run_ok("guest=$(/tmp/busybox pidof pinnace-guest)", &[]);
        let held = shell.run_ok(
            "ls -l /proc/$guest/fd | grep -o 'anon_inode.*' | sort; ls /proc/$guest/fd | wc -l",
            &[],
        );
        assert_eq!(held, "anon_inode:[eventfd]\nanon_inode:[eventpoll]\n2\n");
        shell.run_ok(
            "cat /proc/$guest/maps /proc/$guest/status",
            &["vfio-device", "pinnace-dma", "Seccomp:\t2"],
        );
        self.assert_refused(
            &format!("{AS_USER} pinnace run --net vfio:{FIRST}"),
            &["in use by another program"],
        );
        self.assert_refused(&format!("pinnace nic unbind {FIRST}"), &["in use by another program"]);
        shell.run_ok("kill -USR1 $tender", &[]);
        shell.wait_for("log", "counter card_dropped_bad_frame 0");
        let warning = "warning: there are too few huge pages";
        self.end("kill $tender")
            .assert(0, &[warning, "Intel 82599 00:1b:21:12:34:56", "The link is up at 10000"]);

        // However the guest ends, the NIC is reset.
        self.start(
            &format!("site.img --net vfio:{FIRST} {ADDRESSES} --mac 02:00:00:00:00:02"),
            "Serving on",
        );
        assert_eq!(bed.curl(GUEST).status_and_text(), (200, "home\n"));
        assert!(bed.run_ok("ip -4 neighbour").contains("02:00:00:00:00:02"));
        self.end("kill -KILL $(/tmp/busybox pidof pinnace-guest)")
            .assert(1, &["killed by signal 9"]);
    }

    fn serving_under_kvm(&self) {
        self.shell.run_ok("chmod a+rw /dev/kvm && echo 4 >/proc/sys/vm/nr_hugepages", &[]);
        self.start(&format!("site.img --net vfio:{FIRST} {ADDRESSES} --mode kvm"), "Serving on");
        self.shell.run_ok("grep HugePages_Free /proc/meminfo", &[" 2\n"]);
        download(&self.bed, GUEST);
        let output = self.end("kill -KILL $tender");
        assert!(!output.text.contains("warning"), "{}", output.text);
    }

    fn switching(&self) {
        let (shell, bed) = (&self.shell, &self.bed);
        let flags = "--ip 10.0.0.2/24 --allow tcp:2222 --allow-group nogroup --workers 2";
        shell.run_ok(
            &format!("pinnace switch --uplink vfio:{FIRST} {flags} >switch.log 2>&1 & switch=$!"),
            &[],
        );
        shell.wait_for("switch.log", "the link is up");
        shell.run_ok(
            "for port in 2222 2223; do ./busybox nc -l -p $port -e echo host & done; unreached=$!",
            &[],
        );
        self.start("site.img --net switch", "Serving on http://10.0.0.2:80");
        download(bed, GUEST);
        shell.run_ok(
            "pinnace run app.spt --net switch --port tcp:7 serve 10.0.0.2/24 >solo5.log 2>&1 & solo5=$!",
            &[],
        );
        shell.wait_for("solo5.log", "echoing");
        let mut client = Client::connect((GUEST, 7));
        client.send("beside it");
        client.0.get_ref().shutdown(Shutdown::Write).unwrap();
        assert_eq!(client.read_to_end().unwrap(), b"beside it");
        assert_eq!(Client::connect((GUEST, 2222)).read_to_end().unwrap(), b"host\n");
        assert_ne!(
            bed.run(&format!("curl -qs --max-time 0.5 telnet://{GUEST}:2223")).status,
            Some(0)
        );
        shell.run_ok(
            "ping -c 1 -w 60 10.0.0.1 && pinnace status",
            &["card_received", "unsolicited", "tcp:80"],
        );
        self.end(
            "kill $tender $solo5; wait $tender $solo5; kill $switch $unreached; tender=$switch",
        )
        .assert(0, &[]);
    }

    fn serving_from_the_library(&self) {
        let (program, link) =
            (target_path("debug/examples/threads"), format!("vfio:{FIRST},ip=10.0.0.2/24"));
        self.shell.run_ok(
            &format!("rm -f log; PINNACE_NET={link} {program:?} 0.0.0.0:80 >log 2>&1 & tender=$!"),
            &[],
        );
        self.shell.wait_for("log", "Listening on");
        assert_eq!(self.bed.curl(GUEST).status_and_text(), (200, "hello\n"));
        self.end("kill $tender");
    }

    fn forwarding(&self, echo: &TcpListener) {
        self.start(
            &format!("forward.img --net vfio:{FIRST} --net vfio:{SECOND}"),
            "NIC 1: the link is up",
        );
        self.shell.wait_for("log", "NIC 0: the link is up");
        let (data, mut client) = (random_bytes(1 << 20), Client::connect("10.0.0.9:7"));
        let (mut sender, (server, _)) =
            (client.0.get_ref().try_clone().unwrap(), echo.accept().unwrap());
        thread::scope(|scope| {
            scope.spawn(move || io::copy(&mut &server, &mut &server).unwrap());
            scope.spawn(|| {
                sender.write_all(&data).and_then(|()| sender.shutdown(Shutdown::Write)).unwrap()
            });
            assert!(client.read_to_end().unwrap() == data);
        });
        self.shell.wait_for("log", "NIC 1: in .* frames/s .* Mbit/s");
        self.end("kill $tender").assert(0, &["frames in"]);
    }

    fn stray_dma(&self) {
        self.start(&format!("stray-dma.img --net vfio:{FIRST}"), "aimed at 0x100400000");
        pinnace_e2e::eventually("the IOMMU to refuse", || {
            self.bed.run("ping -b -c 1 -W 0.1 10.0.0.255");
            self.model.text().contains("violation Iommu: a read at 0x1005").then_some(())
        });
        self.end("kill $tender").assert(0, &["0 frames arrived"]);
        assert_only_violations(
            &self.model.text(),
            &[THIRD_PARTY_VIOLATIONS[0], "Iommu: a read at 0x1005"],
        );
    }

    fn unbinding(&self) {
        self.shell.run_ok(
            &format!("pinnace nic unbind {FIRST} && pinnace nic list"),
            &["back to ixgbe", "eth0"],
        );
        self.shell
            .run_ok(&format!("cat /sys/bus/pci/devices/{FIRST}/driver_override"), &["(null)"]);
        self.assert_refused(&format!("pinnace nic unbind {FIRST}"), &["nothing to undo"]);
    }
}
