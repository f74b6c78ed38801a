//! Guests and VMs with addresses and grants of their own, and endpoints that misbehave.

use std::{fs, os::fd::AsFd};

use pinnace_attach::{Attach, Connection, Order, VERSION};
use pinnace_e2e::{
    Client, TIMEOUT,
    lab::Shell,
    switch::{HostPair, REMOTE, SHARED, SWITCH_FLAGS},
    target_path,
};
use pinnace_linux::{Bell, SharedRing};
use pinnace_ring::Capacity;

use crate::{assert_echoes, assert_unsolicited, start_echo_server};

#[test]
fn a_linux_vm_shares_the_address_by_a_tap_and_has_its_own_by_a_socket() {
    let pair = HostPair::new();
    let HostPair { host, remote } = &pair;
    host.run_ok("ip address flush tap0");
    pair.build_site("one", 80);
    let _switch = pair.start_switch("--uplink xdp:eth0 --vm tap:tap0,tcp:7001,grant=tcp:3000 --vm socket:vm.socket,ip=192.0.2.50,tcp:80");
    let _guest = host.serve(&format!("one.img {SWITCH_FLAGS}"));
    ["127.0.0.1:3000", "127.0.0.1:3001"]
        .iter()
        .for_each(|address| start_echo_server(host, address));
    start_echo_server(remote, "[::]:7");
    let nics = format!(
        "-netdev tap,id=a,ifname=tap0,script=no,downscript=no -device virtio-net-pci,netdev=a \
         -netdev stream,id=b,server=off,addr.type=unix,addr.path={} -device virtio-net-pci,netdev=b",
        host.path("vm.socket").display()
    );
    host.enter();
    let vm = Shell::boot(&[], &[("NESTED_FLAGS", &nics)]);
    let serve = |port| {
        vm.run_ok(&format!("/tmp/busybox nc -l -p {port} -e /tmp/busybox cat & until ss -ltn | grep -q :{port}; do sleep 0.1; done"), &[])
    };
    let call = |to: &str| vm.run(&format!("echo hello | /tmp/busybox nc -w 2 {to}")).text;

    vm.run_ok(&format!("ip address add {SHARED}/24 dev eth0 && ip link set eth0 up && ip route add default via {REMOTE}"), &[]);
    serve(7001);
    assert_echoes(remote, &format!("{SHARED}:7001"));
    assert_eq!((&*pair.get_page(SHARED), &*call(&format!("{REMOTE} 7"))), ("one", "hello\n"));
    assert_eq!(call("169.254.77.1 3000"), "hello\n");
    assert!(!call("169.254.77.1 3001").contains("hello") && pair.drop_count("not_granted") > 0);
    // The VM does not get the guest's port by listening on it, nor by sending from it.
    serve(80);
    vm.run_ok(&format!("kill $! && wait $!; echo | /tmp/busybox nc -p 80 {REMOTE} 7"), &[]);
    assert_eq!(pair.get_page(SHARED), "one");

    vm.run_ok(
        "ip address flush eth0 && ip address add 192.0.2.50/24 dev eth1 && ip link set eth1 up",
        &[],
    );
    for bed in [remote, host] {
        serve(80);
        assert_echoes(bed, "192.0.2.50:80");
    }
    vm.run_ok(&format!("curl -qs --noproxy '*' --max-time 50 {SHARED}"), &["one"]);
}

#[test]
fn a_guest_reaches_the_ports_of_the_host_that_it_is_granted_and_no_others() {
    let pair = HostPair::new();
    let host = &pair.host;
    host.build_guest("echo");
    pair.build_site("one", 80);
    let _switch = pair.start_switch("--uplink xdp:eth0");
    let _guests = [
        host.serve(&format!("one.img {SWITCH_FLAGS} --ip 192.0.2.60/24")),
        host.serve(&format!("echo.img {SWITCH_FLAGS} --port tcp:80 --port udp:7 --grant tcp:3000")),
    ];
    for port in [3000, 3001] {
        let service = std::net::TcpListener::bind(("127.0.0.1", port)).unwrap();
        std::thread::spawn(move || {
            let (mut stream, from) = service.accept().unwrap();
            std::io::Write::write_all(&mut stream, from.ip().to_string().as_bytes())
        });
    }
    let ask = |port| pair.remote.curl(&format!("http://{SHARED}/daytime?169.254.77.1:{port}"));
    assert_eq!((ask(3000).status_and_text(), ask(3001).status), ((200, "169.254.77.1"), 504));
    assert!(pair.drop_count("not_granted") > 0);
    let elsewhere = format!(
        "pinnace run --net switch:{} --grant tcp:3001",
        host.path("switch.socket").display()
    );
    pair.remote.assert_fails(&elsewhere, 1, &["own network namespace"]);
    assert_eq!(
        (&*pair.get_page("192.0.2.60"), host.curl("192.0.2.60").status_and_text().1),
        ("one", "one")
    );

    pair.remote.enter();
    let (socket, mut received) = (std::net::UdpSocket::bind("0.0.0.0:0").unwrap(), [0; 8]);
    socket.set_read_timeout(Some(TIMEOUT)).and_then(|()| socket.set_broadcast(true)).unwrap();
    for address in [SHARED, "192.0.2.255"] {
        socket.send_to(b"datagram", (address, 7)).unwrap();
        assert_eq!((socket.recv(&mut received).unwrap(), &received), (8, b"datagram"));
    }
    host.run("pinnace status --socket switch.socket")
        .assert(0, &["Endpoint one (ring, user 0", "tcp:80, udp:7", "tcp:3000 at 169.254.77.1"]);
}

#[test]
fn a_guest_leases_an_address_of_its_own_and_keeps_it_over_a_restart() {
    let pair = HostPair::new();
    pair.build_site("one", 80);
    let server = pair.remote.start("dnsmasq -d -C /dev/null -p 0 -i eth0 -u root -5 -l leases --dhcp-range=192.0.2.77,192.0.2.77");
    server.wait_for("IP range");
    let switch = pair.start_switch("--uplink xdp:eth0");
    let guest = pair.host.serve(&format!("one.img {SWITCH_FLAGS} --ip dhcp"));
    assert_eq!(pair.get_page("192.0.2.77"), "one");
    assert_unsolicited(&pair, &format!("{SHARED}:80"));
    switch.stop().assert(0, &[]);
    let _switch = pair.start_switch("--uplink xdp:eth0");
    guest.wait_for("The switch is back");
    assert_eq!(pair.get_page("192.0.2.77"), "one");
}

#[test]
fn a_user_needs_the_group_and_gets_only_what_is_free() {
    let pair = HostPair::new();
    let host = &pair.host;
    pair.build_site("one", 80);
    fs::copy(target_path("release/pinnace"), host.path("tool")).unwrap();
    host.run_ok("chmod a+r one.img");
    let as_user = |uid, flags: &str| {
        format!(
            "setpriv --reuid {uid} --regid 4000 --clear-groups ./tool run one.img {SWITCH_FLAGS} {flags}"
        )
    };
    let switch = pair.start_switch("--uplink xdp:eth0");
    host.assert_fails(&as_user(1000, ""), 1, &["may not use the switch", "--allow-group"]);
    switch.stop().assert(0, &[]);

    let _switch = pair
        .start_switch("--uplink xdp:eth0 --allow-group 4000 --pool 192.0.2.0/25 --allow tcp:22");
    let guests =
        ["--group web", "--ip 192.0.2.60/24"].map(|flags| host.start(&as_user(1000, flags)));
    guests.iter().for_each(|guest| drop(guest.wait_for("Serving on")));
    assert_eq!([SHARED, "192.0.2.60"].map(|it| pair.get_page(it)), ["one", "one"]);
    assert_eq!(pair.status()["endpoints"][1]["uid"], 1000);
    for (flags, words) in [
        ("--group web", "tcp:80 is taken"),
        ("--port tcp:80:192.0.2.1", "is taken"),
        ("--ip 192.0.2.60/24", "another user"),
        ("--ip 192.0.2.1/24", "a router"),
        ("--ip 192.0.2.200/24", "--pool"),
    ] {
        host.assert_fails(&as_user(1001, flags), 1, &[words]);
    }
}

#[test]
fn an_endpoint_that_corrupts_its_ring_or_never_reads_harms_only_itself() {
    let pair = HostPair::new();
    let host = &pair.host;
    pair.build_site("one", 80);
    host.build_misbehaving_guest("corrupt-network");
    let switch = pair.start_switch("--uplink xdp:eth0");
    let _guest = host.serve(&format!("one.img {SWITCH_FLAGS}"));
    host.run(&format!("pinnace run corrupt-network.img {SWITCH_FLAGS}"))
        .assert(1, &["evicted this endpoint", "impossible index"]);
    switch.wait_for("evicted");

    let (ring, bell) =
        (SharedRing::new("test", Capacity::new(4096).unwrap()).unwrap(), Bell::new().unwrap());
    let request =
        Attach { version: VERSION, rules: vec!["udp:9".parse().unwrap()], ..Attach::default() };
    let attach = |request: &Attach, ring, bell| {
        Connection::attach(&host.path("switch.socket"), request, ring, bell)
    };
    let unsealed = tempfile::tempfile().unwrap();
    unsealed.set_len(3 * 4096).unwrap();
    for (version, ring, bell, words) in [
        (VERSION, unsealed.as_fd(), bell.as_fd(), "sealed memfd"),
        (VERSION, ring.as_fd(), unsealed.as_fd(), "eventfd"),
        (99, ring.as_fd(), bell.as_fd(), "version 99"),
    ] {
        assert!(
            attach(&Attach { version, ..request.clone() }, ring, bell)
                .unwrap_err()
                .to_string()
                .contains(words)
        );
    }
    let stalled = attach(&request, ring.as_fd(), bell.as_fd()).unwrap();
    // The endpoint cannot fill the eventfd that the switch writes to, which would block the switch.
    assert!(rustix::io::write(&stalled.doorbell, &(u64::MAX - 1).to_ne_bytes()).is_err());
    assert!(stalled.order(&Order::Claim("tcp:80".parse().unwrap())).is_err());
    stalled.order(&Order::Release("tcp:80".parse().unwrap())).unwrap();

    pair.remote.enter();
    let (flood, mut client) =
        (std::net::UdpSocket::bind("0.0.0.0:0").unwrap(), Client::connect((SHARED, 80)));
    for _ in 0..200 {
        (0..10).for_each(|_| drop(flood.send_to(&[0; 1000], (SHARED, 9))));
        assert_eq!(client.get("/").status_and_text(), (200, "one"));
    }
    assert!(pair.drop_count("queue_full") > 1000);
    drop(stalled);
    attach(&request, ring.as_fd(), bell.as_fd()).unwrap();
}
