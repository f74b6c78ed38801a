//! A guest's echo service, on each kind of network.

use std::os::unix::net::UnixDatagram;

use pinnace_e2e::{
    Client, Process, TIMEOUT,
    solo5::{self, NET},
    status_field,
    switch::{HostPair, SHARED, SWITCH_FLAGS},
};

use crate::bed;

/// Checks every process but the manager.
fn assert_confined(server: &Process) {
    for id in server.process_tree().into_iter().skip(1) {
        let field = |name| status_field(id, name).unwrap();
        assert_eq!(
            [field("Seccomp"), field("CapEff")],
            ["2", "0000000000000000"],
            "{}",
            field("Name")
        );
    }
}

pub fn each_net_device_has_its_own_tap_or_descriptor(target: &str) {
    let bed = bed();
    solo5::write(&bed, &format!("app.{target}"), &[("a", NET), ("b", NET), ("c", NET)]);
    for line in [
        "tuntap add tap1 mode tap",
        "address add 10.1.0.1/24 dev tap1",
        "link set tap1 mtu 9000 up",
    ] {
        bed.run_ok(&format!("ip {line}"));
    }
    // A Pinnace guest that is killed leaves the TAP set up for virtio headers.
    bed.serve("site --net tap:tap0 --ip 10.0.0.2/24").signal(rustix::process::Signal::KILL);
    pinnace_e2e::eventually("a free TAP", || {
        bed.run_ok("ip link show tap0").contains("NO-CARRIER").then_some(())
    });
    let (ours, theirs) = UnixDatagram::pair().unwrap();
    let flags = "--net:a=tap0 --net tap:tap1 --net:c=@0 --net-mac:c=02:00:00:00:00:0c";
    let line =
        format!("pinnace run app.{target} {flags} serve 10.0.0.2/24 10.1.0.2/24 10.2.0.2/24");
    let server =
        Process::with_input(&mut bed.command(&line), std::os::fd::OwnedFd::from(theirs).into());
    server.wait_for("echoing");
    Client::connect("10.0.0.2:7").assert_echoes();
    Client::connect("10.1.0.2:7").assert_echoes();
    bed.run_ok("ping -c 1 -w 60 -M do -s 8900 10.1.0.2");

    let (requester, kind) = ([2, 0, 0, 0, 0, 1], [8, 6, 0, 1, 8, 0, 6, 4, 0]);
    ours.send(
        &[
            &[255; 6][..],
            &requester,
            &kind,
            &[1],
            &requester,
            &[10, 2, 0, 1],
            &[0; 6],
            &[10, 2, 0, 2],
        ]
        .concat(),
    )
    .unwrap();
    ours.set_read_timeout(Some(TIMEOUT)).unwrap();
    let (reply, mut frame) =
        ([&requester[..], &[2, 0, 0, 0, 0, 12], &kind, &[2]].concat(), [0; 1514]);
    while !frame.starts_with(&reply) {
        ours.recv(&mut frame).unwrap();
    }

    bed.run_ok("ip link set tap1 down");
    server.wait_for("tap1 is down");
    assert_confined(&server);
    server.stop().assert(0, &[]);
}

pub fn published_ports_forward_to_the_guest(target: &str) {
    let bed = bed();
    solo5::write(&bed, &format!("app.{target}"), &[("service", NET)]);
    bed.run_ok("ip link delete tap0");
    for (flags, address, taken) in
        [("", "10.0.0.2/24", "10.0.0.2/24"), ("--ip 172.16.0.1/16", "172.16.0.1/16", "dhcp")]
    {
        let server =
            bed.start(&format!("pinnace run app.{target} --publish 0:7 {flags} serve {taken}"));
        server.wait_for(&format!("must take {address} on service"));
        Client::connect(server.wait_for("Forwarding tcp://").split(' ').next().unwrap())
            .assert_echoes();
        assert_confined(&server);
        server.stop().assert(0, &[]);
    }
}

pub fn the_guest_shares_an_address_with_a_rust_image_behind_the_switch(target: &str) {
    let pair = HostPair::new();
    solo5::write(&pair.host, &format!("app.{target}"), &[("service", NET)]);
    pair.build_site("rust", 80);
    // With a macvtap, the switch is handed frames of 64 KiB with unfinished checksums.
    pair.remote.run_ok("ethtool -K eth0 tx on");
    let switch = pair.start_switch("--uplink macvtap:eth0");
    let _rust = pair.host.serve(&format!("rust.img {SWITCH_FLAGS}"));
    let run = format!("pinnace run app.{target} {SWITCH_FLAGS} --port tcp:7");
    let server = pair.host.start(&format!("{run} serve {SHARED}/24"));
    server.wait_for(
        "must take 192.0.2.2/24 or 2001:db8::2/64 on service, and route through 192.0.2.1",
    );
    server.wait_for("echoing");
    pair.remote.enter();
    Client::connect("192.0.2.2:7").assert_echoes();
    assert_eq!(pair.get_page(SHARED), "rust");
    assert_confined(&server);
    pair.host.assert_fails(&run, 1, &["tcp:7 is taken"]);

    switch.stop().assert(0, &[]);
    let _switch = pair.start_switch("--uplink macvtap:eth0");
    server.wait_for("The switch is back");
    pair.remote.enter();
    Client::connect("192.0.2.2:7").assert_echoes();
    server.stop().assert(0, &[]);
}
