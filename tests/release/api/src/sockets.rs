//! The blocking types of `pinnace-sockets`.

use std::{
    fmt::Debug,
    io::{Error, Read, Result, Write},
    iter::FusedIterator,
    time::Duration,
};

use pinnace_sockets::{
    AddrParseError, Entered, Incoming, IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr,
    SocketAddrV4, SocketAddrV6, Stack, TcpListener, TcpStream, ToSocketAddrs, UdpSocket,
};

implements! {
    AddrParseError: [Into<std::net::AddrParseError>];
    Incoming<'_>: [Debug + FusedIterator<Item = Result<TcpStream>> + Send];
    SocketAddrV4: [Into<std::net::SocketAddrV4>];
    SocketAddrV6: [Into<std::net::SocketAddrV6>];
    Stack: [Clone + Debug + Send + Sync];
    TcpListener: [Debug + Send + Sync + Unpin];
    TcpStream: [Debug + Read + Write + Send + Sync + Unpin];
    &TcpStream: [Read + Write];
    UdpSocket: [Debug + Send + Sync + Unpin];
}

signatures! {
    pinnace_sockets::lookup_host => fn(&str, u16) -> Result<Vec<SocketAddr>>;
    Stack::addresses => fn(&Stack) -> Vec<IpAddr>;
    Stack::current => fn() -> Result<Stack>;
    Stack::enter => fn(&Stack) -> Entered;
    Stack::open => fn(&str) -> Result<Stack>;

    TcpListener::accept => fn(&TcpListener) -> Result<(TcpStream, SocketAddr)>;
    TcpListener::incoming => fn(&TcpListener) -> Incoming<'_>;
    TcpListener::set_nonblocking => fn(&TcpListener, bool) -> Result<()>;
    TcpListener::take_error => fn(&TcpListener) -> Result<Option<Error>>;
    TcpListener::try_clone => fn(&TcpListener) -> Result<TcpListener>;
    TcpListener::local_addr => fn(&TcpListener) -> Result<SocketAddr>;
    TcpListener::set_ttl => fn(&TcpListener, u32) -> Result<()>;
    TcpListener::ttl => fn(&TcpListener) -> Result<u32>;

    TcpStream::local_addr => fn(&TcpStream) -> Result<SocketAddr>;
    TcpStream::nodelay => fn(&TcpStream) -> Result<bool>;
    TcpStream::peer_addr => fn(&TcpStream) -> Result<SocketAddr>;
    TcpStream::set_nodelay => fn(&TcpStream, bool) -> Result<()>;
    TcpStream::set_ttl => fn(&TcpStream, u32) -> Result<()>;
    TcpStream::take_error => fn(&TcpStream) -> Result<Option<Error>>;
    TcpStream::ttl => fn(&TcpStream) -> Result<u32>;
    TcpStream::connect_timeout => fn(&SocketAddr, Duration) -> Result<TcpStream>;
    TcpStream::shutdown => fn(&TcpStream, Shutdown) -> Result<()>;
    TcpStream::read_timeout => fn(&TcpStream) -> Result<Option<Duration>>;
    TcpStream::set_read_timeout => fn(&TcpStream, Option<Duration>) -> Result<()>;
    TcpStream::write_timeout => fn(&TcpStream) -> Result<Option<Duration>>;
    TcpStream::set_write_timeout => fn(&TcpStream, Option<Duration>) -> Result<()>;
    TcpStream::set_nonblocking => fn(&TcpStream, bool) -> Result<()>;
    TcpStream::try_clone => fn(&TcpStream) -> Result<TcpStream>;
    TcpStream::peek => fn(&TcpStream, &mut [u8]) -> Result<usize>;

    UdpSocket::broadcast => fn(&UdpSocket) -> Result<bool>;
    UdpSocket::join_multicast_v6 => fn(&UdpSocket, &Ipv6Addr, u32) -> Result<()>;
    UdpSocket::leave_multicast_v6 => fn(&UdpSocket, &Ipv6Addr, u32) -> Result<()>;
    UdpSocket::local_addr => fn(&UdpSocket) -> Result<SocketAddr>;
    UdpSocket::multicast_loop_v4 => fn(&UdpSocket) -> Result<bool>;
    UdpSocket::multicast_loop_v6 => fn(&UdpSocket) -> Result<bool>;
    UdpSocket::multicast_ttl_v4 => fn(&UdpSocket) -> Result<u32>;
    UdpSocket::peer_addr => fn(&UdpSocket) -> Result<SocketAddr>;
    UdpSocket::set_broadcast => fn(&UdpSocket, bool) -> Result<()>;
    UdpSocket::set_multicast_loop_v4 => fn(&UdpSocket, bool) -> Result<()>;
    UdpSocket::set_multicast_loop_v6 => fn(&UdpSocket, bool) -> Result<()>;
    UdpSocket::set_multicast_ttl_v4 => fn(&UdpSocket, u32) -> Result<()>;
    UdpSocket::set_ttl => fn(&UdpSocket, u32) -> Result<()>;
    UdpSocket::take_error => fn(&UdpSocket) -> Result<Option<Error>>;
    UdpSocket::ttl => fn(&UdpSocket) -> Result<u32>;
    UdpSocket::join_multicast_v4 => fn(&UdpSocket, &Ipv4Addr, &Ipv4Addr) -> Result<()>;
    UdpSocket::leave_multicast_v4 => fn(&UdpSocket, &Ipv4Addr, &Ipv4Addr) -> Result<()>;
    UdpSocket::peek_from => fn(&UdpSocket, &mut [u8]) -> Result<(usize, SocketAddr)>;
    UdpSocket::recv => fn(&UdpSocket, &mut [u8]) -> Result<usize>;
    UdpSocket::recv_from => fn(&UdpSocket, &mut [u8]) -> Result<(usize, SocketAddr)>;
    UdpSocket::send => fn(&UdpSocket, &[u8]) -> Result<usize>;
    UdpSocket::read_timeout => fn(&UdpSocket) -> Result<Option<Duration>>;
    UdpSocket::set_read_timeout => fn(&UdpSocket, Option<Duration>) -> Result<()>;
    UdpSocket::write_timeout => fn(&UdpSocket) -> Result<Option<Duration>>;
    UdpSocket::set_write_timeout => fn(&UdpSocket, Option<Duration>) -> Result<()>;
    UdpSocket::set_nonblocking => fn(&UdpSocket, bool) -> Result<()>;
    UdpSocket::try_clone => fn(&UdpSocket) -> Result<UdpSocket>;
    UdpSocket::peek => fn(&UdpSocket, &mut [u8]) -> Result<usize>;
}

fn by_address<A: ToSocketAddrs + Copy>(address: A) -> Result<usize> {
    let _: TcpListener = TcpListener::bind::<A>(address)?;
    let _: TcpStream = TcpStream::connect::<A>(address)?;
    let socket: UdpSocket = UdpSocket::bind::<A>(address)?;
    let () = socket.connect::<A>(address)?;
    socket.send_to::<A>(b"datagram", address)
}

fn in_place(
    stream: &TcpStream,
    read: impl FnOnce(&[u8]) -> usize,
    write: impl FnOnce(&mut [u8]) -> usize,
) -> [Result<usize>; 2] {
    [stream.read_with(read), stream.write_with(write)]
}
