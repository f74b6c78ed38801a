//! What the library has beyond std.

use std::{
    io::{ErrorKind::*, Read, Write},
    net as kernel, thread,
};

use pinnace_e2e::{Testbed, eventually, status_field};
use pinnace_sockets::{Stack, TcpListener, TcpStream, UdpSocket, lookup_host};

use crate::{Topology, at, error_kind, spawn_until_blocked, thread_id};

fn rules(topology: &Topology) -> String {
    let status = topology.pair.status();
    status["endpoints"].as_array().unwrap().iter().map(|it| it["rules"].to_string()).collect()
}

#[test]
fn the_switch_assigns_ports_and_remote_clients_never_reach_the_kernel() {
    let topology = Topology::new(true);
    let bound =
        (TcpListener::bind("0.0.0.0:8001").unwrap(), UdpSocket::bind("0.0.0.0:8002").unwrap());
    assert!(rules(&topology).contains("8001") && rules(&topology).contains("8002"));
    let _client = topology.on_remote(|| kernel::TcpStream::connect("192.0.2.2:8001"));
    let accepted = bound.0.accept().unwrap();
    let sockets = topology.pair.host.run_ok("ss -Htuan");
    assert!(sockets.lines().all(|line| line.contains("127.0.0.1:800")), "{sockets}");

    // In a namespace of its own, only the switch can refuse the port.
    let (other, elsewhere) = (topology.join(), Testbed::new());
    let _entered = other.enter();
    assert_eq!(
        [
            error_kind(TcpListener::bind("0.0.0.0:8001")),
            error_kind(UdpSocket::bind("0.0.0.0:8002"))
        ],
        [AddrInUse; 2]
    );
    drop(bound.1);
    assert!(!rules(&topology).contains("8002"));
    elsewhere.enter();
    UdpSocket::bind("0.0.0.0:8002").unwrap();
    drop(accepted);
}

#[test]
fn the_members_of_a_group_share_a_port() {
    let topology = Topology::new(true);
    let listen = |group: &str| {
        // Each listener also binds the loopback, so it needs a namespace of its own.
        let _elsewhere = Testbed::new();
        let _entered = Stack::open(&format!("{},group={group}", topology.link())).unwrap().enter();
        TcpListener::bind("0.0.0.0:80")
    };
    let members = [listen("web").unwrap(), listen("web").unwrap()];
    assert_eq!(error_kind(listen("other")), AddrInUse);

    // The odds that the hash gives one member all of them are 1 in 2^63.
    let clients =
        [(); 64].map(|()| topology.on_remote(|| kernel::TcpStream::connect("192.0.2.2:80")));
    let mut shares = [0; 2];
    members.iter().for_each(|member| member.set_nonblocking(true).unwrap());
    eventually("every client", || {
        for (member, share) in members.iter().zip(&mut shares) {
            *share += std::iter::from_fn(|| member.accept().ok()).count();
        }
        (shares[0] + shares[1] == clients.len()).then_some(())
    });
    assert!(!shares.contains(&0), "{shares:?}");
}

#[test]
fn sockets_come_back_after_the_switch_has_restarted() {
    let mut topology = Topology::new(true);
    let listener = TcpListener::bind("0.0.0.0:80").unwrap();
    let (_entered, switch) = topology.library.take().unwrap();
    switch.stop().assert(0, &[]);
    let error = TcpListener::bind("0.0.0.0:81").unwrap_err();
    assert!(error.to_string().contains("pinnace switch"), "{error}");
    let switch = topology.pair.start_switch("--uplink xdp:eth0");
    eventually("its port", || rules(&topology).contains("80").then_some(()));
    let mut client = topology.on_remote(|| kernel::TcpStream::connect("192.0.2.2:80"));
    listener.accept().unwrap().0.write_all(b"!").unwrap();
    assert_eq!(client.read(&mut [0; 2]).unwrap(), 1);

    switch.stop().assert(0, &[]);
    let _switch = topology.pair.start_switch("--uplink xdp:eth0 --allow tcp:80");
    assert!(listener.accept().unwrap_err().to_string().contains("tcp:80 is taken"));
}

#[test]
fn closures_read_and_write_in_place_on_either_kind_of_stream() {
    let topology = Topology::new(true);
    let listener = TcpListener::bind("0.0.0.0:80").unwrap();
    for is_local in [false, true] {
        let mut client = match is_local {
            true => kernel::TcpStream::connect("127.0.0.1:80").unwrap(),
            false => topology.on_remote(|| kernel::TcpStream::connect("192.0.2.2:80")),
        };
        let (stream, mut seen) = (listener.accept().unwrap().0, Vec::new());
        client.write_all(b"abc").and(client.shutdown(kernel::Shutdown::Write)).unwrap();
        let mut take = |bytes: &[u8]| seen.push_mut(bytes.to_vec()).len().min(2);
        assert_eq!([(); 3].map(|()| stream.read_with(&mut take).unwrap()), [2, 1, 0]);
        assert_eq!(seen, [&b"abc"[..], b"c", b""]);
        assert_eq!(stream.write_with(|mut room| room.write(b"xyz").unwrap()).unwrap(), 3);
        assert_eq!(client.read(&mut [0; 9]).unwrap(), 3);
    }
}

#[test]
fn only_the_thread_whose_socket_is_ready_is_woken() {
    let topology = Topology::new(true);
    let listener = topology.on_remote(|| kernel::TcpListener::bind("192.0.2.1:7"));
    let pair = || (TcpStream::connect("192.0.2.1:7").unwrap(), listener.accept().unwrap().0);
    let ((mut quiet, quiet_remote), (mut busy, mut busy_remote)) = (pair(), pair());
    let wakes =
        || status_field(thread_id(), "voluntary_ctxt_switches").unwrap().parse::<u32>().unwrap();
    thread::scope(|scope| {
        let sleeper = spawn_until_blocked(scope, move || (quiet.read(&mut [0]).unwrap(), wakes()));
        for _ in 0..200 {
            busy_remote.write_all(b"x").and(busy.read_exact(&mut [0])).unwrap();
        }
        drop(quiet_remote);
        let (len, wakes) = sleeper.join().unwrap();
        assert!(len == 0 && wakes < 20, "{len} bytes after {wakes} wakes");
    });
}

#[test]
fn names_are_looked_up_over_the_stack() {
    let topology = Topology::new(true);
    let many: String = (1..=60).map(|host| format!("10.1.0.{host} many.test\n")).collect();
    topology.pair.remote.write("hosts", many + "2001:db8::9 one.test\n192.0.2.9 one.test\n");
    let server = topology.pair.remote.start(
        "dnsmasq -d -C /dev/null -u root -R -h -H hosts --local=/#/ --cname=alias.test,one.test",
    );
    server.wait_for("read hosts");
    topology.pair.host.enter();
    let _entered = Stack::open(&format!("{},dns=192.0.2.1", topology.link())).unwrap().enter();
    for name in ["one.test", "ALIAS.test."] {
        assert_eq!(lookup_host(name, 80).unwrap(), [at("192.0.2.9", 80), at("[2001:db8::9]", 80)]);
    }
    let stack = Stack::current().unwrap();
    let look_up = || (stack.enter(), lookup_host("one.test", 80)).1.unwrap();
    thread::scope(|scope| (0..100).for_each(|_| drop(scope.spawn(look_up))));
    // This answer is too long for a datagram, so it comes over TCP.
    assert_eq!(lookup_host("many.test", 80).unwrap().len(), 60);
    assert_eq!(
        [error_kind(lookup_host("none.test.", 80)), error_kind(lookup_host(&"a".repeat(64), 80))],
        [NotFound, InvalidInput]
    );
    assert!(lookup_host("localhost", 80).unwrap()[0].ip().is_loopback());
    assert!(topology.pair.host.run_ok("nstat -asz UdpOutDatagrams").contains(" 0 "));
}
