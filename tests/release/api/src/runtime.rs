//! `pinnace-runtime`. The `main!` macro needs a guest, so `../project` covers it.

use std::{
    fmt::Debug,
    net::SocketAddr,
    ops::Add,
    rc::Rc,
    task::{Context, Poll},
    time::Duration,
};

use pinnace_runtime::{
    net::{self, Error, KeepAlive, TcpListener, TcpStream, TooLittleMemory, UdpSocket},
    time::{self, Instant, Sleep},
};

implements! {
    Error: [Copy + Debug + Eq + std::error::Error + Send + Sync];
    Instant: [Copy + Debug + Default + Ord + Add<Duration, Output = Instant> + Send + Sync];
    KeepAlive: [Copy + Debug + Default + Eq];
    Sleep: [Debug + Future<Output = ()> + Unpin];
    TcpListener: [Debug + Unpin];
    TcpStream: [Debug + Unpin];
    TooLittleMemory: [Copy + Debug + Eq + std::error::Error + Send + Sync];
    UdpSocket: [Debug + Unpin];
}

type Transferred = Poll<Result<usize, Error>>;

signatures! {
    pinnace_runtime::archive => fn() -> &'static [u8];
    pinnace_runtime::exit => fn(u8) -> !;
    pinnace_runtime::is_draining => fn() -> bool;
    pinnace_runtime::is_leaving => fn() -> bool;
    pinnace_runtime::random => fn(&mut [u8]);

    time::now => fn() -> Instant;
    time::sleep => fn(Duration) -> Sleep;
    time::unix_time => fn() -> Duration;
    Sleep::reset => fn(&mut Sleep, Instant);

    net::limit_connections => fn(Option<usize>, usize) -> Result<usize, TooLittleMemory>;
    TcpListener::bind => fn(u16, usize) -> Result<TcpListener, Error>;
    TcpListener::port => fn(&TcpListener) -> u16;
    TcpStream::abort => fn(TcpStream);
    TcpStream::local_addr => fn(&TcpStream) -> SocketAddr;
    TcpStream::peer_addr => fn(&TcpStream) -> SocketAddr;
    TcpStream::poll_peek => fn(&mut TcpStream, &mut Context<'_>, &mut [u8]) -> Transferred;
    TcpStream::poll_read => fn(&mut TcpStream, &mut Context<'_>, &mut [u8]) -> Transferred;
    TcpStream::poll_write => fn(&mut TcpStream, &mut Context<'_>, &[u8]) -> Transferred;
    TcpStream::poll_write_static => fn(&mut TcpStream, &mut Context<'_>, &'static [u8]) -> Transferred;
    TcpStream::set_expendable => fn(&mut TcpStream, bool);
    TcpStream::set_keep_alive => fn(&mut TcpStream, Option<KeepAlive>);
    TcpStream::set_nodelay => fn(&mut TcpStream, bool);
    TcpStream::set_user_timeout => fn(&mut TcpStream, Option<Duration>);
    TcpStream::shutdown => fn(&mut TcpStream);
    TcpStream::unacknowledged => fn(&TcpStream) -> usize;
    UdpSocket::bind => fn(u16) -> Result<UdpSocket, Error>;
    UdpSocket::port => fn(&UdpSocket) -> u16;
    UdpSocket::send_to => fn(&UdpSocket, &[u8], SocketAddr) -> Result<(), Error>;
}

const MICROS: u64 = Instant::from_micros(1u64).micros();
const SINCE: Duration = Instant::NEVER.since(Instant::from_micros(0));
const KEEP_ALIVE: KeepAlive = KeepAlive { idle: 1u32, interval: 1u32, probes: 1u8 };

fn errors() -> [Error; 8] {
    [
        Error::PortInUse(80u16),
        Error::Refused,
        Error::Reset,
        Error::TimedOut,
        Error::ShutDown,
        Error::Unreachable,
        Error::Exhausted,
        Error::TooLarge { len: 2usize, limit: 1usize },
    ]
}

/// A task need not be `Send`.
async fn tasks(shared: Rc<u8>) -> Option<u8> {
    let () = pinnace_runtime::spawn(async move { pinnace_runtime::println!("{shared} {}", 1) });
    time::timeout(Duration::ZERO, async { 1 }).await
}

async fn sockets(listener: &mut TcpListener, udp: &mut UdpSocket) -> Result<(), Error> {
    let _: Option<TcpStream> = listener.accept().await;
    let _: Option<(usize, SocketAddr)> = udp.recv_from(&mut [0; 8]).await;
    let mut stream: TcpStream = TcpStream::connect(SocketAddr::from(([10, 0, 0, 1], 80))).await?;
    let _: usize = stream.read(&mut [0; 8]).await?;
    stream.write_all(&[0; 8]).await
}
