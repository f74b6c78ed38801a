//! The async types of `pinnace-sockets`.

use std::{
    fmt::Debug,
    io::{Error, Result},
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs},
    task::{Context, Poll},
};

use pinnace_sockets::tokio::{
    OwnedReadHalf, OwnedWriteHalf, TcpListener, TcpStream, UdpSocket, lookup_host,
};
use tokio::io::{AsyncRead, AsyncWrite};

implements! {
    OwnedReadHalf: [AsyncRead + Debug + Send + Sync + Unpin];
    OwnedWriteHalf: [AsyncWrite + Debug + Send + Sync + Unpin];
    TcpListener: [axum::serve::Listener<Io = TcpStream, Addr = SocketAddr> + Debug + Sync];
    TcpStream: [AsyncRead + AsyncWrite + Debug + Send + Sync + Unpin];
    UdpSocket: [Debug + Send + Sync];
}

signatures! {
    TcpListener::poll_accept => fn(&TcpListener, &mut Context<'_>) -> Poll<Result<(TcpStream, SocketAddr)>>;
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
    TcpStream::into_split => fn(TcpStream) -> (OwnedReadHalf, OwnedWriteHalf);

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
    UdpSocket::join_multicast_v4 => fn(&UdpSocket, Ipv4Addr, Ipv4Addr) -> Result<()>;
    UdpSocket::leave_multicast_v4 => fn(&UdpSocket, Ipv4Addr, Ipv4Addr) -> Result<()>;
}

async fn by_address<A: ToSocketAddrs + Copy>(address: A, buffer: &mut [u8]) -> Result<()> {
    let _: Vec<SocketAddr> = lookup_host("localhost", 80).await?;
    let listener: TcpListener = TcpListener::bind::<A>(address).await?;
    let _: (TcpStream, SocketAddr) = listener.accept().await?;
    let stream: TcpStream = TcpStream::connect::<A>(address).await?;
    let _: usize = stream.peek(buffer).await?;

    let socket: UdpSocket = UdpSocket::bind::<A>(address).await?;
    let _: usize = socket.send_to::<A>(buffer, address).await?;
    let _: usize = socket.send(buffer).await?;
    let _: usize = socket.recv(buffer).await?;
    let _: (usize, SocketAddr) = socket.recv_from(buffer).await?;
    let _: (usize, SocketAddr) = socket.peek_from(buffer).await?;
    socket.connect::<A>(address).await
}

/// Each of those futures can be given to `tokio::spawn`.
fn is_send(buffer: &mut [u8]) -> impl Send {
    by_address("0.0.0.0:80", buffer)
}
