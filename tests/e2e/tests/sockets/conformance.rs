//! The behaviour that `std::net` and the library share. `net` is one or the other.

use std::{
    io::{ErrorKind::*, IoSlice, Read, Write},
    net as kernel, thread,
    time::{Duration, Instant},
};

use pinnace_e2e::{eventually, random_bytes};

use super::{
    IS_LIBRARY,
    net::{Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpListener, TcpStream, UdpSocket},
};
use crate::{ADDRESSES, Topology, at, error_kind, spawn_until_blocked};

const SHORT_TIMEOUT: Duration = Duration::from_millis(50);
const LOCAL: &str = ADDRESSES[0][0];
const REMOTE: &str = ADDRESSES[0][1];

fn connected(topology: &Topology) -> (TcpStream, kernel::TcpStream) {
    let listener = topology.on_remote(|| kernel::TcpListener::bind(at(REMOTE, 0)));
    (TcpStream::connect(listener.local_addr().unwrap()).unwrap(), listener.accept().unwrap().0)
}

fn read_to_end(mut stream: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).unwrap();
    bytes
}

fn reset(stream: kernel::TcpStream) {
    rustix::net::sockopt::set_socket_linger(&stream, Some(Duration::ZERO)).unwrap();
}

#[test]
fn streams_go_both_ways_on_both_ip_versions_and_know_their_addresses() {
    let topology = Topology::new(IS_LIBRARY);
    for [here, there] in ADDRESSES {
        let listener = TcpListener::bind(at(here, 7000)).unwrap();
        let mut client = topology.on_remote(|| kernel::TcpStream::connect(at(here, 7000)));
        let (mut accepted, peer) = listener.accept().unwrap();
        assert_eq!([peer, accepted.peer_addr().unwrap()], [client.local_addr().unwrap(); 2]);
        assert_eq!(
            [listener.local_addr().unwrap(), accepted.local_addr().unwrap()],
            [at(here, 7000); 2]
        );
        assert_eq!(
            accepted.write_vectored(&[b"one ", &b""[..], b"two"].map(IoSlice::new)).unwrap(),
            7
        );
        drop(accepted);
        assert_eq!(read_to_end(&mut client), b"one two");

        let remote = topology.on_remote(|| kernel::TcpListener::bind(at(there, 7000)));
        let stream = TcpStream::connect(at(there, 7000)).unwrap();
        let (mut server, peer) = remote.accept().unwrap();
        assert_eq!(peer, stream.local_addr().unwrap());
        server.write_all(b"three").map(|()| drop(server)).unwrap();
        assert_eq!(read_to_end(stream), b"three");
    }
}

#[test]
fn a_wildcard_listener_accepts_its_ip_versions_and_the_loopback() {
    let topology = Topology::new(IS_LIBRARY);
    let (only_v4, both) =
        (TcpListener::bind("0.0.0.0:0").unwrap(), TcpListener::bind("[::]:0").unwrap());
    let [only_v4_port, port] = [&only_v4, &both].map(|it| it.local_addr().unwrap().port());
    let refusal = topology.on_remote(|| {
        Ok(error_kind(kernel::TcpStream::connect(at(ADDRESSES[1][0], only_v4_port))))
    });
    assert_eq!(refusal, ConnectionRefused);
    let _client = topology.on_remote(|| kernel::TcpStream::connect(at(LOCAL, port)));
    assert_eq!(both.accept().unwrap().1.ip().to_string(), "::ffff:192.0.2.1");
    for local in ["127.0.0.1", "[::1]", LOCAL] {
        TcpStream::connect(at(local, port)).unwrap().write_all(b"local").unwrap();
        assert_eq!(read_to_end(both.incoming().next().unwrap().unwrap()), b"local");
    }
    let _client = kernel::TcpStream::connect(at("127.0.0.1", only_v4_port)).unwrap();
    assert!(only_v4.accept().unwrap().1.ip().is_loopback());
}

#[test]
fn binding_fails_for_the_same_reasons_and_a_drop_frees_the_port() {
    let _world = Topology::new(IS_LIBRARY);
    let taken =
        (TcpListener::bind(at(LOCAL, 80)).unwrap(), UdpSocket::bind(at(LOCAL, 80)).unwrap());
    for host in [LOCAL, "0.0.0.0", "[::]"] {
        assert_eq!(
            [
                error_kind(TcpListener::bind(at(host, 80))),
                error_kind(UdpSocket::bind(at(host, 80)))
            ],
            [AddrInUse; 2]
        );
    }
    assert_eq!(
        [
            error_kind(TcpListener::bind(at(REMOTE, 80))),
            error_kind(UdpSocket::bind(at(REMOTE, 80)))
        ],
        [AddrNotAvailable; 2]
    );
    assert_eq!(
        [
            error_kind(TcpListener::bind(&[][..] as &[SocketAddr])),
            error_kind(TcpListener::bind("80"))
        ],
        [InvalidInput; 2]
    );
    let _other_version = TcpListener::bind(at(ADDRESSES[1][0], 80)).unwrap();
    let second = TcpListener::bind(&[at(LOCAL, 80), at(LOCAL, 81)][..]).unwrap();
    assert_eq!(second.local_addr().unwrap().port(), 81);
    drop(taken);
    assert!(TcpListener::bind("0.0.0.0:80").is_ok() && UdpSocket::bind("0.0.0.0:80").is_ok());
}

#[test]
fn connecting_tries_each_address_and_fails_for_the_same_reasons() {
    let topology = Topology::new(IS_LIBRARY);
    let _listener = topology.on_remote(|| kernel::TcpListener::bind(at(REMOTE, 81)));
    let stream = TcpStream::connect(&[at(REMOTE, 80), at(REMOTE, 81)][..]).unwrap();
    assert_eq!(stream.peer_addr().unwrap().port(), 81);
    assert_eq!(
        [at(REMOTE, 80), at("127.0.0.1", 80), at(LOCAL, 80)]
            .map(|it| error_kind(TcpStream::connect(it))),
        [ConnectionRefused; 3]
    );
    // The remote machine is the router, and forwards nothing.
    let silent = at("198.51.100.1", 80);
    assert_eq!(
        [SHORT_TIMEOUT, Duration::ZERO]
            .map(|it| error_kind(TcpStream::connect_timeout(&silent, it))),
        [TimedOut, InvalidInput]
    );
}

#[test]
fn clones_read_and_write_in_many_threads_and_the_last_one_closes() {
    let topology = Topology::new(IS_LIBRARY);
    let ((stream, remote), data) = (connected(&topology), random_bytes(8 << 20));
    let mut writer = stream.try_clone().unwrap();
    thread::scope(|scope| {
        scope.spawn(|| {
            std::io::copy(&mut &remote, &mut &remote)
                .and_then(|_| remote.shutdown(Shutdown::Write))
                .unwrap()
        });
        scope.spawn(|| {
            writer.write_all(&data).and_then(|()| writer.shutdown(Shutdown::Write)).unwrap()
        });
        assert!(read_to_end(&stream) == data);
    });

    let (stream, remote) = connected(&topology);
    let writers = [b"a", b"b", b"c", b"d"].map(|byte| {
        let mut clone = stream.try_clone().unwrap();
        thread::spawn(move || (0..1000).for_each(|_| clone.write_all(byte).unwrap()))
    });
    drop(stream);
    assert_eq!(read_to_end(remote).len(), 4000);
    writers.into_iter().for_each(|it| it.join().unwrap());
}

#[test]
fn many_threads_accept_from_one_listener() {
    let topology = Topology::new(IS_LIBRARY);
    let listener = TcpListener::bind(at(LOCAL, 80)).unwrap();
    let servers = [(); 8].map(|()| {
        let clone = listener.try_clone().unwrap();
        thread::spawn(move || {
            clone.incoming().take(10).for_each(|it| it.unwrap().write_all(b"!").unwrap())
        })
    });
    let clients: Vec<_> =
        (0..80).map(|_| topology.on_remote(|| kernel::TcpStream::connect(at(LOCAL, 80)))).collect();
    assert!(clients.into_iter().all(|client| read_to_end(client) == b"!"));
    servers.into_iter().for_each(|it| it.join().unwrap());
}

#[test]
fn a_connection_outlives_its_listener() {
    let topology = Topology::new(IS_LIBRARY);
    let listener = TcpListener::bind(at(LOCAL, 80)).unwrap();
    let mut client = topology.on_remote(|| kernel::TcpStream::connect(at(LOCAL, 80)));
    let (stream, _) = listener.accept().unwrap();
    drop(listener);
    client.write_all(b"still here").map(|()| drop(client)).unwrap();
    assert_eq!(read_to_end(stream), b"still here");
}

#[test]
fn shutdown_of_either_half_wakes_blocked_threads() {
    let topology = Topology::new(IS_LIBRARY);
    let (mut stream, mut remote) = connected(&topology);
    stream.shutdown(Shutdown::Write).unwrap();
    assert_eq!((error_kind(stream.write(b"x")), read_to_end(&remote)), (BrokenPipe, vec![]));
    remote.write_all(b"ab").unwrap();
    assert_eq!(stream.read(&mut [0; 9]).unwrap(), 2);

    let (stream, remote) = connected(&topology);
    thread::scope(|scope| {
        let reader = spawn_until_blocked(scope, || read_to_end(&stream));
        let fill = || error_kind(std::io::copy(&mut std::io::repeat(0), &mut &stream));
        let writer = spawn_until_blocked(scope, fill);
        remote.peek(&mut [0]).unwrap();
        stream.shutdown(Shutdown::Read).unwrap();
        assert_eq!(reader.join().unwrap(), b"");
        stream.shutdown(Shutdown::Both).unwrap();
        assert_eq!(writer.join().unwrap(), BrokenPipe);
    });
}

#[test]
fn timeouts_and_nonblocking_mode_would_block_and_clones_share_them() {
    let topology = Topology::new(IS_LIBRARY);
    let (mut stream, remote) = connected(&topology);
    assert_eq!([stream.read_timeout().unwrap(), stream.write_timeout().unwrap()], [None; 2]);
    assert_eq!(error_kind(stream.set_read_timeout(Some(Duration::ZERO))), InvalidInput);
    let (clone, limit) = (stream.try_clone().unwrap(), Some(Duration::from_millis(100)));
    clone.set_read_timeout(limit).and(clone.set_write_timeout(limit)).unwrap();
    let start = Instant::now();
    assert_eq!(
        (stream.read_timeout().unwrap(), error_kind(stream.read(&mut [0]))),
        (limit, WouldBlock)
    );
    assert!(start.elapsed() > SHORT_TIMEOUT);
    let mut written = 0;
    while let Ok(len) =
        stream.write(&[0; 1 << 20]).map_err(|error| assert_eq!(error.kind(), WouldBlock))
    {
        written += len;
    }
    clone.set_read_timeout(None).and(clone.set_nonblocking(true)).unwrap();
    assert_eq!(
        [error_kind(stream.read(&mut [0])), error_kind(stream.peek(&mut [0]))],
        [WouldBlock; 2]
    );
    drop((stream, clone));
    assert_eq!(read_to_end(remote).len(), written);

    let listener = TcpListener::bind("0.0.0.0:80").unwrap();
    listener.set_nonblocking(true).unwrap();
    assert_eq!(error_kind(listener.accept()), WouldBlock);
    let _client = topology.on_remote(|| kernel::TcpStream::connect(at(LOCAL, 80)));
    eventually("the client", || listener.accept().ok());
}

#[test]
fn a_peek_leaves_the_bytes() {
    let topology = Topology::new(IS_LIBRARY);
    let ((mut stream, mut remote), mut buffer) = (connected(&topology), [0; 4]);
    remote.write_all(b"abcdef").map(|()| drop(remote)).unwrap();
    assert_eq!(
        (stream.peek(&mut buffer).unwrap(), stream.peek(&mut buffer).unwrap(), &buffer),
        (4, 4, b"abcd")
    );
    assert_eq!(
        (stream.read(&mut []).unwrap(), read_to_end(&stream), stream.peek(&mut buffer).unwrap()),
        (0, b"abcdef".into(), 0)
    );
}

#[test]
fn a_reset_is_reported_once() {
    let topology = Topology::new(IS_LIBRARY);
    let (mut stream, remote) = connected(&topology);
    reset(remote);
    assert_eq!(
        (error_kind(stream.read(&mut [0])), stream.read(&mut [0]).unwrap()),
        (ConnectionReset, 0)
    );
    assert_eq!(
        [
            error_kind(stream.write(b"x")),
            error_kind(stream.peer_addr()),
            error_kind(stream.shutdown(Shutdown::Both))
        ],
        [BrokenPipe, NotConnected, NotConnected]
    );

    let (stream, remote) = connected(&topology);
    assert!(stream.take_error().unwrap().is_none());
    reset(remote);
    assert_eq!(eventually("the reset", || stream.take_error().unwrap()).kind(), ConnectionReset);
    assert!(stream.take_error().unwrap().is_none());

    let (mut stream, _) = connected(&topology);
    assert_eq!(read_to_end(&stream), b"");
    assert_eq!(eventually("the reset", || stream.write(b"x").err()).kind(), BrokenPipe);
}

#[test]
fn nodelay_and_the_ttl_are_kept_and_the_ttl_is_on_the_wire() {
    let topology = Topology::new(IS_LIBRARY);
    let (mut stream, remote) = connected(&topology);
    assert_eq!((stream.nodelay().unwrap(), stream.ttl().unwrap()), (false, 64));
    stream.set_nodelay(true).and(stream.set_ttl(9)).unwrap();
    assert_eq!((stream.nodelay().unwrap(), stream.ttl().unwrap()), (true, 9));
    assert_eq!([0, 256].map(|ttl| error_kind(stream.set_ttl(ttl))), [InvalidInput; 2]);

    let min_ttl = 10i32;
    // SAFETY: `setsockopt` reads only the four bytes of `min_ttl`.
    let set = unsafe {
        libc::setsockopt(
            std::os::fd::AsRawFd::as_raw_fd(&remote),
            libc::IPPROTO_IP,
            libc::IP_MINTTL,
            (&raw const min_ttl).cast(),
            4,
        )
    };
    assert_eq!(set, 0);
    stream.write_all(b"x").and(remote.set_nonblocking(true)).unwrap();
    eventually("a segment with too small a TTL", || {
        (topology.pair.remote.kernel_counter("TcpExtTCPMinTTLDrop") > 0).then_some(())
    });
    topology.pair.host.enter();
    assert_eq!(error_kind(remote.peek(&mut [0])), WouldBlock);
    stream.set_ttl(10).and(remote.set_nonblocking(false)).unwrap();
    assert_eq!(remote.peek(&mut [0]).unwrap(), 1);

    let listener = TcpListener::bind(at(LOCAL, 80)).unwrap();
    listener.set_ttl(33).unwrap();
    let _client = topology.on_remote(|| kernel::TcpStream::connect(at(LOCAL, 80)));
    assert_eq!([listener.ttl().unwrap(), listener.accept().unwrap().0.ttl().unwrap()], [33; 2]);
}

#[test]
fn datagrams_keep_their_boundaries_and_their_senders() {
    let topology = Topology::new(IS_LIBRARY);
    for [here, there] in ADDRESSES {
        let (socket, remote) = (
            UdpSocket::bind(at(here, 0)).unwrap(),
            topology.on_remote(|| kernel::UdpSocket::bind(at(there, 7))),
        );
        let mut buffer = [0; 4];
        assert_eq!(socket.send_to(b"ping", at(there, 7)).unwrap(), 4);
        let (_, local) = remote.recv_from(&mut buffer).unwrap();
        assert_eq!(local, socket.local_addr().unwrap());
        for datagram in [&b"too long"[..], b"", b"ok"] {
            remote.send_to(datagram, local).unwrap();
        }
        assert_eq!((socket.peek_from(&mut buffer).unwrap(), &buffer), ((4, at(there, 7)), b"too "));
        assert_eq!([(); 3].map(|()| socket.recv(&mut buffer).unwrap()), [4, 0, 2]);
        socket.set_read_timeout(Some(SHORT_TIMEOUT)).unwrap();
        assert_eq!(
            [error_kind(socket.recv(&mut buffer)), error_kind(socket.peer_addr())],
            [WouldBlock, NotConnected]
        );
        let errno = |outcome: std::io::Result<usize>| outcome.unwrap_err().raw_os_error().unwrap();
        assert_eq!(
            [socket.send(b"x"), socket.send_to(&[0; 70_000], at(there, 7))].map(errno),
            [libc::EDESTADDRREQ, libc::EMSGSIZE]
        );
    }
}

#[test]
fn a_connected_datagram_socket_receives_only_from_its_peer_and_reports_refusals() {
    let topology = Topology::new(IS_LIBRARY);
    for ([here, there], any) in ADDRESSES.into_iter().zip(["0.0.0.0", "[::]"]) {
        let socket = UdpSocket::bind(at(any, 53)).unwrap();
        let [peer, stranger] =
            [7, 8].map(|port| topology.on_remote(|| kernel::UdpSocket::bind(at(there, port))));
        socket.connect(at(there, 7)).unwrap();
        assert_eq!(
            [socket.local_addr().unwrap(), socket.peer_addr().unwrap()],
            [at(here, 53), at(there, 7)]
        );
        stranger.send_to(b"no", at(here, 53)).and(peer.send_to(b"yes", at(here, 53))).unwrap();
        assert_eq!(socket.recv(&mut [0; 9]).unwrap(), 3);
        drop(peer);
        socket.send(b"anyone?").unwrap();
        assert_eq!(error_kind(socket.recv(&mut [0])), ConnectionRefused);
    }
}

#[test]
fn local_datagrams_arrive_too() {
    let _world = Topology::new(IS_LIBRARY);
    let (socket, local) =
        (UdpSocket::bind("0.0.0.0:53").unwrap(), kernel::UdpSocket::bind("127.0.0.1:0").unwrap());
    local.send_to(b"one", "127.0.0.1:53").unwrap();
    let (len, from) = socket.recv_from(&mut [0; 9]).unwrap();
    socket.send_to(b"four", from).and(socket.send_to(b"seven", at(LOCAL, 53))).unwrap();
    assert_eq!(
        [len, local.recv(&mut [0; 9]).unwrap(), socket.recv(&mut [0; 9]).unwrap()],
        [3, 4, 5]
    );
}

#[test]
fn a_broadcast_must_be_allowed_and_a_group_joined() {
    let topology = Topology::new(IS_LIBRARY);
    let (socket, remote) = (
        UdpSocket::bind("0.0.0.0:7").unwrap(),
        topology.on_remote(|| kernel::UdpSocket::bind("0.0.0.0:7")),
    );
    let received = || [socket.recv(&mut [0; 9]).unwrap(), remote.recv(&mut [0; 9]).unwrap()];
    assert_eq!(
        (socket.broadcast().unwrap(), error_kind(socket.send_to(b"x", "192.0.2.255:7"))),
        (false, PermissionDenied)
    );
    socket.set_broadcast(true).and(socket.send_to(b"x", "192.0.2.255:7")).unwrap();
    assert_eq!(received(), [1; 2]);

    let (group, any) = (Ipv4Addr::new(239, 1, 2, 3), Ipv4Addr::UNSPECIFIED);
    topology.pair.remote.run_ok("ip route add 224.0.0.0/4 dev eth0");
    topology.on_remote(|| {
        remote.join_multicast_v4(&group, &any).and(remote.set_multicast_loop_v4(false))
    });
    socket.join_multicast_v4(&group, &any).unwrap();
    assert_eq!(error_kind(socket.join_multicast_v4(&group, &any)), AddrInUse);
    assert_eq!(
        (socket.multicast_ttl_v4().unwrap(), socket.multicast_loop_v4().unwrap()),
        (1, true)
    );
    socket.send_to(b"xx", (group, 7)).unwrap();
    assert_eq!(received(), [2; 2]);
    socket.set_multicast_loop_v4(false).and(socket.send_to(b"xxx", (group, 7))).unwrap();
    remote.send_to(b"xxxx", (group, 7)).unwrap();
    assert_eq!(received(), [4, 3]);
    socket.leave_multicast_v4(&group, &any).unwrap();
    assert_eq!(error_kind(socket.leave_multicast_v4(&group, &any)), AddrNotAvailable);

    let (socket, group) =
        (UdpSocket::bind("[::]:8").unwrap(), Ipv6Addr::new(0xff05, 0, 0, 0, 0, 0, 0, 0x123));
    socket.join_multicast_v6(&group, 0).unwrap();
    topology.on_remote(|| kernel::UdpSocket::bind("[::]:0")?.send_to(b"xxxxx", (group, 8)));
    assert_eq!(socket.recv(&mut [0; 9]).unwrap(), 5);
}

#[test]
fn a_reset_in_the_middle_of_a_write_is_left_for_the_next_call() {
    let topology = Topology::new(IS_LIBRARY);
    let (mut stream, remote) = connected(&topology);
    thread::spawn(move || remote.peek(&mut [0]).map(|_| reset(remote)));
    assert!(stream.write(&vec![0; 64 << 20]).unwrap() < 64 << 20);
    assert_eq!(error_kind(stream.read(&mut [0])), ConnectionReset);
}

#[test]
fn a_socket_can_be_bound_to_a_multicast_group() {
    let topology = Topology::new(IS_LIBRARY);
    let (socket, group) = (UdpSocket::bind("239.1.2.3:7").unwrap(), Ipv4Addr::new(239, 1, 2, 3));
    socket.join_multicast_v4(&group, &Ipv4Addr::UNSPECIFIED).unwrap();
    topology.on_remote(|| kernel::UdpSocket::bind(at(REMOTE, 0))?.send_to(b"xx", (group, 7)));
    assert_eq!(socket.recv(&mut [0; 9]).unwrap(), 2);
}

#[test]
fn waiting_leaves_the_threads_own_unpark_alone() {
    let _world = Topology::new(IS_LIBRARY);
    let socket = UdpSocket::bind("0.0.0.0:0").unwrap();
    socket.set_read_timeout(Some(SHORT_TIMEOUT)).unwrap();
    thread::current().unpark();
    assert_eq!(error_kind(socket.recv(&mut [0])), WouldBlock);
    let start = Instant::now();
    thread::park_timeout(pinnace_e2e::TIMEOUT);
    assert!(start.elapsed() < pinnace_e2e::TIMEOUT);
}
