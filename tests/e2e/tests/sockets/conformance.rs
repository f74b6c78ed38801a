//! What a program may expect of `net`, whichever that is.

use std::{
    io::{ErrorKind::*, IoSlice, Read, Write},
    net as kernel, thread,
    time::{Duration, Instant},
};

use pinnace_e2e::{eventually, random_bytes};

use super::{
    IS_OURS,
    net::{Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpListener, TcpStream, UdpSocket},
};
use crate::{ENDS, World, at, kind, spawn_until_blocked};

const MOMENT: Duration = Duration::from_millis(50);
const HERE: &str = ENDS[0][0];
const THERE: &str = ENDS[0][1];

fn connected(world: &World) -> (TcpStream, kernel::TcpStream) {
    let listener = world.remote(|| kernel::TcpListener::bind(at(THERE, 0)));
    (TcpStream::connect(listener.local_addr().unwrap()).unwrap(), listener.accept().unwrap().0)
}

fn rest(mut stream: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).unwrap();
    bytes
}

fn reset(stream: kernel::TcpStream) {
    rustix::net::sockopt::set_socket_linger(&stream, Some(Duration::ZERO)).unwrap();
}

#[test]
fn streams_go_both_ways_on_both_ip_versions_and_know_their_ends() {
    let world = World::new(IS_OURS);
    for [here, there] in ENDS {
        let listener = TcpListener::bind(at(here, 7000)).unwrap();
        let mut client = world.remote(|| kernel::TcpStream::connect(at(here, 7000)));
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
        assert_eq!(rest(&mut client), b"one two");

        let remote = world.remote(|| kernel::TcpListener::bind(at(there, 7000)));
        let stream = TcpStream::connect(at(there, 7000)).unwrap();
        let (mut server, peer) = remote.accept().unwrap();
        assert_eq!(peer, stream.local_addr().unwrap());
        server.write_all(b"three").map(|()| drop(server)).unwrap();
        assert_eq!(rest(stream), b"three");
    }
}

#[test]
fn a_wildcard_takes_its_versions_and_the_loopback() {
    let world = World::new(IS_OURS);
    let (only_v4, both) =
        (TcpListener::bind("0.0.0.0:0").unwrap(), TcpListener::bind("[::]:0").unwrap());
    let [only_v4_port, port] = [&only_v4, &both].map(|it| it.local_addr().unwrap().port());
    let refusal =
        world.remote(|| Ok(kind(kernel::TcpStream::connect(at(ENDS[1][0], only_v4_port)))));
    assert_eq!(refusal, ConnectionRefused);
    let _client = world.remote(|| kernel::TcpStream::connect(at(HERE, port)));
    assert_eq!(both.accept().unwrap().1.ip().to_string(), "::ffff:192.0.2.1");
    for local in ["127.0.0.1", "[::1]", HERE] {
        TcpStream::connect(at(local, port)).unwrap().write_all(b"local").unwrap();
        assert_eq!(rest(both.incoming().next().unwrap().unwrap()), b"local");
    }
    let _client = kernel::TcpStream::connect(at("127.0.0.1", only_v4_port)).unwrap();
    assert!(only_v4.accept().unwrap().1.ip().is_loopback());
}

#[test]
fn binding_fails_for_the_same_reasons_and_a_drop_frees_the_port() {
    let _world = World::new(IS_OURS);
    let taken = (TcpListener::bind(at(HERE, 80)).unwrap(), UdpSocket::bind(at(HERE, 80)).unwrap());
    for host in [HERE, "0.0.0.0", "[::]"] {
        assert_eq!(
            [kind(TcpListener::bind(at(host, 80))), kind(UdpSocket::bind(at(host, 80)))],
            [AddrInUse; 2]
        );
    }
    assert_eq!(
        [kind(TcpListener::bind(at(THERE, 80))), kind(UdpSocket::bind(at(THERE, 80)))],
        [AddrNotAvailable; 2]
    );
    assert_eq!(
        [kind(TcpListener::bind(&[][..] as &[SocketAddr])), kind(TcpListener::bind("80"))],
        [InvalidInput; 2]
    );
    let _other_version = TcpListener::bind(at(ENDS[1][0], 80)).unwrap();
    let second = TcpListener::bind(&[at(HERE, 80), at(HERE, 81)][..]).unwrap();
    assert_eq!(second.local_addr().unwrap().port(), 81);
    drop(taken);
    assert!(TcpListener::bind("0.0.0.0:80").is_ok() && UdpSocket::bind("0.0.0.0:80").is_ok());
}

#[test]
fn connecting_tries_each_address_and_fails_for_the_same_reasons() {
    let world = World::new(IS_OURS);
    let _listener = world.remote(|| kernel::TcpListener::bind(at(THERE, 81)));
    let stream = TcpStream::connect(&[at(THERE, 80), at(THERE, 81)][..]).unwrap();
    assert_eq!(stream.peer_addr().unwrap().port(), 81);
    assert_eq!(
        [at(THERE, 80), at("127.0.0.1", 80), at(HERE, 80)].map(|it| kind(TcpStream::connect(it))),
        [ConnectionRefused; 3]
    );
    // The other machine is the router, and forwards nothing.
    let silent = at("198.51.100.1", 80);
    assert_eq!(
        [MOMENT, Duration::ZERO].map(|it| kind(TcpStream::connect_timeout(&silent, it))),
        [TimedOut, InvalidInput]
    );
}

#[test]
fn clones_read_and_write_in_many_threads_and_the_last_one_closes() {
    let world = World::new(IS_OURS);
    let ((stream, remote), data) = (connected(&world), random_bytes(8 << 20));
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
        assert!(rest(&stream) == data);
    });

    let (stream, remote) = connected(&world);
    let writers = [b"a", b"b", b"c", b"d"].map(|byte| {
        let mut clone = stream.try_clone().unwrap();
        thread::spawn(move || (0..1000).for_each(|_| clone.write_all(byte).unwrap()))
    });
    drop(stream);
    assert_eq!(rest(remote).len(), 4000);
    writers.into_iter().for_each(|it| it.join().unwrap());
}

#[test]
fn many_threads_accept_from_one_listener() {
    let world = World::new(IS_OURS);
    let listener = TcpListener::bind(at(HERE, 80)).unwrap();
    let servers = [(); 8].map(|()| {
        let clone = listener.try_clone().unwrap();
        thread::spawn(move || {
            clone.incoming().take(10).for_each(|it| it.unwrap().write_all(b"!").unwrap())
        })
    });
    let clients: Vec<_> =
        (0..80).map(|_| world.remote(|| kernel::TcpStream::connect(at(HERE, 80)))).collect();
    assert!(clients.into_iter().all(|client| rest(client) == b"!"));
    servers.into_iter().for_each(|it| it.join().unwrap());
}

#[test]
fn a_connection_outlives_its_listener() {
    let world = World::new(IS_OURS);
    let listener = TcpListener::bind(at(HERE, 80)).unwrap();
    let mut client = world.remote(|| kernel::TcpStream::connect(at(HERE, 80)));
    let (stream, _) = listener.accept().unwrap();
    drop(listener);
    client.write_all(b"still here").map(|()| drop(client)).unwrap();
    assert_eq!(rest(stream), b"still here");
}

#[test]
fn either_half_can_be_shut_and_that_wakes_those_who_wait() {
    let world = World::new(IS_OURS);
    let (mut stream, mut remote) = connected(&world);
    stream.shutdown(Shutdown::Write).unwrap();
    assert_eq!((kind(stream.write(b"x")), rest(&remote)), (BrokenPipe, vec![]));
    remote.write_all(b"ab").unwrap();
    assert_eq!(stream.read(&mut [0; 9]).unwrap(), 2);

    let (stream, remote) = connected(&world);
    thread::scope(|scope| {
        let reader = spawn_until_blocked(scope, || rest(&stream));
        let fill = || kind(std::io::copy(&mut std::io::repeat(0), &mut &stream));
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
    let world = World::new(IS_OURS);
    let (mut stream, remote) = connected(&world);
    assert_eq!([stream.read_timeout().unwrap(), stream.write_timeout().unwrap()], [None; 2]);
    assert_eq!(kind(stream.set_read_timeout(Some(Duration::ZERO))), InvalidInput);
    let (clone, limit) = (stream.try_clone().unwrap(), Some(Duration::from_millis(100)));
    clone.set_read_timeout(limit).and(clone.set_write_timeout(limit)).unwrap();
    let start = Instant::now();
    assert_eq!((stream.read_timeout().unwrap(), kind(stream.read(&mut [0]))), (limit, WouldBlock));
    assert!(start.elapsed() > MOMENT);
    let mut written = 0;
    while let Ok(len) =
        stream.write(&[0; 1 << 20]).map_err(|error| assert_eq!(error.kind(), WouldBlock))
    {
        written += len;
    }
    clone.set_read_timeout(None).and(clone.set_nonblocking(true)).unwrap();
    assert_eq!([kind(stream.read(&mut [0])), kind(stream.peek(&mut [0]))], [WouldBlock; 2]);
    drop((stream, clone));
    assert_eq!(rest(remote).len(), written);

    let listener = TcpListener::bind("0.0.0.0:80").unwrap();
    listener.set_nonblocking(true).unwrap();
    assert_eq!(kind(listener.accept()), WouldBlock);
    let _client = world.remote(|| kernel::TcpStream::connect(at(HERE, 80)));
    eventually("the client", || listener.accept().ok());
}

#[test]
fn a_peek_leaves_the_bytes() {
    let world = World::new(IS_OURS);
    let ((mut stream, mut remote), mut buffer) = (connected(&world), [0; 4]);
    remote.write_all(b"abcdef").map(|()| drop(remote)).unwrap();
    assert_eq!(
        (stream.peek(&mut buffer).unwrap(), stream.peek(&mut buffer).unwrap(), &buffer),
        (4, 4, b"abcd")
    );
    assert_eq!(
        (stream.read(&mut []).unwrap(), rest(&stream), stream.peek(&mut buffer).unwrap()),
        (0, b"abcdef".into(), 0)
    );
}

#[test]
fn a_reset_is_reported_once() {
    let world = World::new(IS_OURS);
    let (mut stream, remote) = connected(&world);
    reset(remote);
    assert_eq!((kind(stream.read(&mut [0])), stream.read(&mut [0]).unwrap()), (ConnectionReset, 0));
    assert_eq!(
        [kind(stream.write(b"x")), kind(stream.peer_addr()), kind(stream.shutdown(Shutdown::Both))],
        [BrokenPipe, NotConnected, NotConnected]
    );

    let (stream, remote) = connected(&world);
    assert!(stream.take_error().unwrap().is_none());
    reset(remote);
    assert_eq!(eventually("the reset", || stream.take_error().unwrap()).kind(), ConnectionReset);
    assert!(stream.take_error().unwrap().is_none());

    let (mut stream, _) = connected(&world);
    assert_eq!(rest(&stream), b"");
    assert_eq!(eventually("the reset", || stream.write(b"x").err()).kind(), BrokenPipe);
}

#[test]
fn nodelay_and_the_ttl_are_kept_and_the_ttl_is_on_the_wire() {
    let world = World::new(IS_OURS);
    let (mut stream, remote) = connected(&world);
    assert_eq!((stream.nodelay().unwrap(), stream.ttl().unwrap()), (false, 64));
    stream.set_nodelay(true).and(stream.set_ttl(9)).unwrap();
    assert_eq!((stream.nodelay().unwrap(), stream.ttl().unwrap()), (true, 9));
    assert_eq!([0, 256].map(|ttl| kind(stream.set_ttl(ttl))), [InvalidInput; 2]);

    let least = 10i32;
    // SAFETY: it reads one int.
    let set = unsafe {
        libc::setsockopt(
            std::os::fd::AsRawFd::as_raw_fd(&remote),
            libc::IPPROTO_IP,
            libc::IP_MINTTL,
            (&raw const least).cast(),
            4,
        )
    };
    assert_eq!(set, 0);
    stream.write_all(b"x").and(remote.set_nonblocking(true)).unwrap();
    eventually("a segment with too small a TTL", || {
        (world.pair.remote.kernel_counter("TcpExtTCPMinTTLDrop") > 0).then_some(())
    });
    world.pair.host.enter();
    assert_eq!(kind(remote.peek(&mut [0])), WouldBlock);
    stream.set_ttl(10).and(remote.set_nonblocking(false)).unwrap();
    assert_eq!(remote.peek(&mut [0]).unwrap(), 1);

    let listener = TcpListener::bind(at(HERE, 80)).unwrap();
    listener.set_ttl(33).unwrap();
    let _client = world.remote(|| kernel::TcpStream::connect(at(HERE, 80)));
    assert_eq!([listener.ttl().unwrap(), listener.accept().unwrap().0.ttl().unwrap()], [33; 2]);
}

#[test]
fn datagrams_keep_their_edges_and_their_senders() {
    let world = World::new(IS_OURS);
    for [here, there] in ENDS {
        let (socket, remote) = (
            UdpSocket::bind(at(here, 0)).unwrap(),
            world.remote(|| kernel::UdpSocket::bind(at(there, 7))),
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
        socket.set_read_timeout(Some(MOMENT)).unwrap();
        assert_eq!(
            [kind(socket.recv(&mut buffer)), kind(socket.peer_addr())],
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
fn a_connected_datagram_socket_hears_only_its_peer_and_its_refusals() {
    let world = World::new(IS_OURS);
    for ([here, there], any) in ENDS.into_iter().zip(["0.0.0.0", "[::]"]) {
        let socket = UdpSocket::bind(at(any, 53)).unwrap();
        let [peer, stranger] =
            [7, 8].map(|port| world.remote(|| kernel::UdpSocket::bind(at(there, port))));
        socket.connect(at(there, 7)).unwrap();
        assert_eq!(
            [socket.local_addr().unwrap(), socket.peer_addr().unwrap()],
            [at(here, 53), at(there, 7)]
        );
        stranger.send_to(b"no", at(here, 53)).and(peer.send_to(b"yes", at(here, 53))).unwrap();
        assert_eq!(socket.recv(&mut [0; 9]).unwrap(), 3);
        drop(peer);
        socket.send(b"anyone?").unwrap();
        assert_eq!(kind(socket.recv(&mut [0])), ConnectionRefused);
    }
}

#[test]
fn local_datagrams_arrive_too() {
    let _world = World::new(IS_OURS);
    let (socket, local) =
        (UdpSocket::bind("0.0.0.0:53").unwrap(), kernel::UdpSocket::bind("127.0.0.1:0").unwrap());
    local.send_to(b"one", "127.0.0.1:53").unwrap();
    let (len, from) = socket.recv_from(&mut [0; 9]).unwrap();
    socket.send_to(b"four", from).and(socket.send_to(b"seven", at(HERE, 53))).unwrap();
    assert_eq!(
        [len, local.recv(&mut [0; 9]).unwrap(), socket.recv(&mut [0; 9]).unwrap()],
        [3, 4, 5]
    );
}

#[test]
fn a_broadcast_must_be_allowed_and_a_group_joined() {
    let world = World::new(IS_OURS);
    let (socket, remote) = (
        UdpSocket::bind("0.0.0.0:7").unwrap(),
        world.remote(|| kernel::UdpSocket::bind("0.0.0.0:7")),
    );
    let heard = || [socket.recv(&mut [0; 9]).unwrap(), remote.recv(&mut [0; 9]).unwrap()];
    assert_eq!(
        (socket.broadcast().unwrap(), kind(socket.send_to(b"x", "192.0.2.255:7"))),
        (false, PermissionDenied)
    );
    socket.set_broadcast(true).and(socket.send_to(b"x", "192.0.2.255:7")).unwrap();
    assert_eq!(heard(), [1; 2]);

    let (group, any) = (Ipv4Addr::new(239, 1, 2, 3), Ipv4Addr::UNSPECIFIED);
    world.pair.remote.run_ok("ip route add 224.0.0.0/4 dev eth0");
    world
        .remote(|| remote.join_multicast_v4(&group, &any).and(remote.set_multicast_loop_v4(false)));
    socket.join_multicast_v4(&group, &any).unwrap();
    assert_eq!(kind(socket.join_multicast_v4(&group, &any)), AddrInUse);
    assert_eq!(
        (socket.multicast_ttl_v4().unwrap(), socket.multicast_loop_v4().unwrap()),
        (1, true)
    );
    socket.send_to(b"xx", (group, 7)).unwrap();
    assert_eq!(heard(), [2; 2]);
    socket.set_multicast_loop_v4(false).and(socket.send_to(b"xxx", (group, 7))).unwrap();
    remote.send_to(b"xxxx", (group, 7)).unwrap();
    assert_eq!(heard(), [4, 3]);
    socket.leave_multicast_v4(&group, &any).unwrap();
    assert_eq!(kind(socket.leave_multicast_v4(&group, &any)), AddrNotAvailable);

    let (socket, group) =
        (UdpSocket::bind("[::]:8").unwrap(), Ipv6Addr::new(0xff05, 0, 0, 0, 0, 0, 0, 0x123));
    socket.join_multicast_v6(&group, 0).unwrap();
    world.remote(|| kernel::UdpSocket::bind("[::]:0")?.send_to(b"xxxxx", (group, 8)));
    assert_eq!(socket.recv(&mut [0; 9]).unwrap(), 5);
}

#[test]
fn a_reset_in_the_middle_of_a_write_is_left_for_the_next_call() {
    let world = World::new(IS_OURS);
    let (mut stream, remote) = connected(&world);
    thread::spawn(move || remote.peek(&mut [0]).map(|_| reset(remote)));
    assert!(stream.write(&vec![0; 64 << 20]).unwrap() < 64 << 20);
    assert_eq!(kind(stream.read(&mut [0])), ConnectionReset);
}

#[test]
fn a_socket_can_be_bound_to_a_group() {
    let world = World::new(IS_OURS);
    let (socket, group) = (UdpSocket::bind("239.1.2.3:7").unwrap(), Ipv4Addr::new(239, 1, 2, 3));
    socket.join_multicast_v4(&group, &Ipv4Addr::UNSPECIFIED).unwrap();
    world.remote(|| kernel::UdpSocket::bind(at(THERE, 0))?.send_to(b"xx", (group, 7)));
    assert_eq!(socket.recv(&mut [0; 9]).unwrap(), 2);
}

#[test]
fn waiting_leaves_the_threads_own_unpark_alone() {
    let _world = World::new(IS_OURS);
    let socket = UdpSocket::bind("0.0.0.0:0").unwrap();
    socket.set_read_timeout(Some(MOMENT)).unwrap();
    thread::current().unpark();
    assert_eq!(kind(socket.recv(&mut [0])), WouldBlock);
    let start = Instant::now();
    thread::park_timeout(pinnace_e2e::TIMEOUT);
    assert!(start.elapsed() < pinnace_e2e::TIMEOUT);
}
