//! The `hosts` suite: the switch on Debian's kernel in QEMU, with the network set up as on servers.

use std::{thread::sleep, time::Duration};

use pinnace_e2e::{Client, GUEST, Testbed, eventually, lab::Shell};

use crate::{assert_echoes, assert_still_echoes, start_dnsmasq};

const TAP: &str = "-netdev tap,id=n,ifname=tap0,script=no,downscript=no";
const NIC: &str = "-device virtio-net-pci,romfile=,netdev";

macro_rules! with_both_clients {
    ($($layout:ident),+) => {
        mod networkd {
            $(#[test] fn $layout() { super::logins_survive(stringify!($layout), "networkd") })+
        }
        mod dhclient {
            $(#[test] fn $layout() { super::logins_survive(stringify!($layout), "dhclient") })+
        }
    };
}

with_both_clients!(plain, bond, bridge, vlan, lone, queues);

/// QEMU's flags for the NICs of a layout in `tests/lab/host`.
fn nics(bed: &Testbed, layout: &str) -> String {
    let hub = |id| format!("-netdev hubport,id={id},hubid=0 {NIC}={id}");
    match layout {
        "bond" => format!("{TAP} {NIC}=n {}", hub("backup")),
        "vlan" => format!("{} {} {TAP} {NIC}=n", hub("host"), hub("trunk")),
        "queues" => {
            bed.run_ok("ip link delete tap0");
            for line in [
                "tuntap add tap0 mode tap multi_queue",
                "address add 10.0.0.1/24 dev tap0",
                "link set tap0 up",
            ] {
                bed.run_ok(&format!("ip {line}"));
            }
            format!("-smp 2 {TAP},queues=4 {NIC}=n,mq=on,vectors=10")
        }
        _ => format!("{TAP} {NIC}=n"),
    }
}

fn start_switch(shell: &Shell, uplink: &str) -> String {
    shell.run_ok(&format!("rm -f switch.log; pinnace switch --uplink {uplink} --allow tcp:22 >switch.log 2>&1 & switch=$!"), &[]);
    shell.wait_for("switch.log", "Listening at");
    shell.run_ok("cat switch.log", &[])
}

/// Starts the login service and a guest's site in the machine's temporary folder.
fn prepare(shell: &Shell) {
    shell.run_ok(
        "PATH=$PINNACE_TARGET/release:$PATH; cd /tmp; mkdir site; echo guest >site/index.html",
        &[],
    );
    shell.run_ok("/tmp/busybox nc -ll -p 22 -e /tmp/busybox cat >/dev/null 2>&1 & until ss -tln | grep -q :22; do sleep 0.2; done", &[]);
}

fn logins_survive(layout: &str, client: &str) {
    let bed = Testbed::new();
    let flags = nics(&bed, layout);
    let mask = if layout == "lone" { "255.255.255.255" } else { "255.255.255.0" };
    let _server = start_dnsmasq(
        &bed,
        &format!(
            "--interface=tap0 --dhcp-range={GUEST},{GUEST},2m --dhcp-option=option:T1,6 --dhcp-option=1,{mask} --address=/example.test/192.0.2.55"
        ),
    );
    let shell = Shell::boot(&[], &[("NESTED_FLAGS", &flags)]);
    shell.run_ok(&format!("tests/lab/host {layout} {client}"), &[GUEST]);
    prepare(&shell);
    let mut login = Client::connect((GUEST, 22));
    assert_still_echoes(&mut login);

    let stacked = [("bond", "bond0"), ("bridge", "br0"), ("vlan", "eth0.7")];
    let interface = stacked.iter().find(|it| it.0 == layout).map_or("eth0", |it| it.1);
    let mut uplinks = vec!["auto"];
    if interface == "eth0" {
        uplinks.push("xdp:eth0");
    } else {
        let refusal = shell.run(&format!("pinnace switch --uplink xdp:{interface} --allow tcp:22"));
        refusal.assert(1, &["merges frames", &format!("macvtap:{interface}")]);
    }
    for (round, uplink) in uplinks.into_iter().enumerate() {
        let log = start_switch(&shell, uplink);
        assert!(log.contains(&format!(" on {interface};")) && !log.contains("no replies"), "{log}");
        assert_still_echoes(&mut login);
        assert_echoes(&bed, &format!("{GUEST}:22"));
        shell.run_ok("rm -f log; pinnace run site --net switch >log 2>&1 & guest=$!", &[]);
        shell.wait_for("log", "Serving on");
        shell.run_ok(&format!("curl -sS --noproxy '*' http://{GUEST}/"), &["guest"]);
        assert_lease_is_renewed(&shell);
        if client == "networkd" {
            shell.run_ok(
                &format!("/tmp/busybox nslookup -type=a n{round}.example.test 127.0.0.53"),
                &["192.0.2.55"],
            );
        }

        let mut visitor = Client::connect((GUEST, 80));
        assert_eq!(visitor.get("/").status_and_text(), (200, "guest\n"));
        shell.run_ok("kill $switch && wait $switch", &[]);
        visitor.send_get("/");
        assert_still_echoes(&mut login);
        start_switch(&shell, uplink);
        assert_still_echoes(&mut login);
        assert_eq!(visitor.read_response().status_and_text(), (200, "guest\n"));
        drop(visitor);
        shell.run_ok("kill $guest && wait $guest; kill -KILL $switch; wait $switch; sleep 1", &[]);
        assert_still_echoes(&mut login);
    }
    start_switch(&shell, "auto");
    assert_still_echoes(&mut login);
    if layout == "bond" {
        shell.run_ok("kill $switch && wait $switch && ethtool -K eth0 gro off rx-gro-hw off && ethtool -K eth1 gro off", &[]);
        start_switch(&shell, "xdp:bond0");
        assert_echoes(&bed, &format!("{GUEST}:22"));
    }
}

/// Waits until the lease's remaining time rises.
fn assert_lease_is_renewed(shell: &Shell) {
    let mut last = u32::MAX;
    eventually("the lease to be renewed", || {
        sleep(Duration::from_secs(1));
        let text =
            shell.run_ok("ip -4 address | grep -o 'valid_lft [0-9]*sec' | tr -dc 0-9; echo", &[]);
        let left = text.trim().parse().unwrap();
        (left > std::mem::replace(&mut last, left)).then_some(())
    });
}

#[test]
fn af_xdp_is_refused_on_a_virtio_nic_that_cannot_stop_merging_frames() {
    let bed = Testbed::new();
    let shell =
        Shell::boot(&[], &[("NESTED_FLAGS", &format!("{TAP} {NIC}=n,ctrl_guest_offloads=off"))]);
    shell.run_ok(&format!("ip address add {GUEST}/24 dev eth0 && ip link set eth0 up"), &[]);
    prepare(&shell);
    shell.run("pinnace switch --uplink xdp:eth0").assert(1, &["rx-gro-hw", "macvtap:eth0"]);
    assert!(start_switch(&shell, "auto:eth0").contains("Using macvtap:eth0"));
    assert_echoes(&bed, &format!("{GUEST}:22"));
}

#[test]
fn auto_takes_af_xdp_over_linuxs_ixgbe_driver() {
    let bed = Testbed::new();
    let _model = bed.start_nic_model("backplane");
    let shell = Shell::boot(&[&bed], &[("NESTED_FLAGS", "-smp 2")]);
    shell.run_ok(&format!("ip address add {GUEST}/24 dev eth0 && ip link set eth0 up"), &[]);
    shell.run_ok("ip route add default via 10.0.0.1 && ping -c 1 -w 60 10.0.0.1", &[]);
    prepare(&shell);
    let mut login = Client::connect((GUEST, 22));
    assert_still_echoes(&mut login);
    assert!(start_switch(&shell, "auto").contains("its driver, ixgbe, runs XDP itself"));
    assert_still_echoes(&mut login);
    assert_echoes(&bed, &format!("{GUEST}:22"));
    shell.run_ok("pinnace status", &["native mode", "copies each frame"]);
    shell.run_ok("kill -KILL $switch; wait $switch; sleep 1", &[]);
    assert_still_echoes(&mut login);
}
