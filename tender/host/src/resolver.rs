//! The helper process that resolves the names in a guest's grants, for the connector. It is a process of
//! its own because it blocks. It uses no resolver of the C library's.

use std::{
    io,
    net::{IpAddr, SocketAddr, TcpStream},
    os::fd::{AsFd, OwnedFd},
    time::{Duration, Instant},
};

use pinnace_abi::connector::Grant;
use pinnace_dns::{Cache, Servers, Transport};
use pinnace_linux::Waiter;
use rustix::net::{
    self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType,
    sockopt::{self, Timeout},
};

use crate::{
    helper::{Helper, HelperResult, HelperSocket, MAX_HELPER_MESSAGE, Role},
    options::NameServers,
    policy,
};

/// The most addresses of a name that the connector tries.
const MAX_ADDRESSES: usize = 16;

/// The resolver's answer to the index of a grant: that index, and the addresses of its name.
pub type Resolved = (u16, Vec<IpAddr>);

/// Starts the resolver, and returns it with the socket on which it takes questions.
pub fn start(grants: &[String], settings: &NameServers) -> io::Result<(Helper, HelperSocket)> {
    let (ours, theirs) = HelperSocket::pair()?;
    let helper = Helper::start(|supervisor| serve(grants, settings, &theirs, supervisor))?;
    Ok((Helper { role: Role::Resolver, ..helper }, ours))
}

/// The helper's main function. The supervisor kills it at the end, since a lookup may take long.
fn serve(
    grants: &[String],
    settings: &NameServers,
    connector: &HelperSocket,
    supervisor: &HelperSocket,
) -> HelperResult {
    let waiter = Waiter::new()?;
    let allowed = supervisor.enter_sandbox(&waiter, &[connector.as_fd()])?;
    rustix::thread::set_name(c"pinnace-resolve")?;
    pinnace_sandbox::confine([allowed, policy::resolver()])?;
    let servers = Servers::new(
        if settings.given.is_empty() { &settings.of_host } else { &settings.given }.clone(),
    );
    let (mut cache, started) = (Cache::default(), Instant::now());
    while let Some(index) = connector.receive_blocking::<u16>(&mut [0; MAX_HELPER_MESSAGE]) {
        let Some(Ok(Grant::Name(name, _))) =
            grants.get(usize::from(index)).map(|it| Grant::parse(it))
        else {
            continue;
        };
        let mut addresses = pinnace_dns::find_in_hosts(&settings.hosts, name);
        if let Some(known) = cache.get(name, started.elapsed()) {
            addresses = known.into();
        } else if addresses.is_empty()
            && let Ok(answer) = pinnace_dns::lookup_blocking(&HostSockets, &servers, name)
        {
            cache.insert(name, &answer, started.elapsed());
            addresses = answer.addresses;
        }
        addresses.truncate(MAX_ADDRESSES);
        let answer: Resolved = (index, addresses);
        connector.send_blocking(&answer);
    }
    Err("the resolver has lost the connector".into())
}

/// The kernel's sockets, which block.
struct HostSockets;

/// Connects from a port that the kernel picks at random, and sends `bytes`.
fn send(
    server: SocketAddr,
    kind: SocketType,
    bytes: &[u8],
    timeout: Duration,
) -> io::Result<OwnedFd> {
    let family = if server.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let socket = net::socket_with(family, kind, SocketFlags::CLOEXEC, None)?;
    for direction in [Timeout::Send, Timeout::Recv] {
        sockopt::set_socket_timeout(&socket, direction, Some(timeout))?;
    }
    net::connect(&socket, &server)?;
    net::send(&socket, bytes, SendFlags::NOSIGNAL)?;
    Ok(socket)
}

impl Transport for HostSockets {
    fn random_id(&self) -> io::Result<u16> {
        pinnace_sandbox::random().map(u16::from_ne_bytes)
    }

    async fn over_udp(
        &self,
        server: SocketAddr,
        query: &[u8],
        timeout: Duration,
        is_reply: &dyn Fn(&[u8]) -> bool,
    ) -> io::Result<Vec<u8>> {
        let (socket, started, mut buffer) =
            (send(server, SocketType::DGRAM, query, timeout)?, Instant::now(), [0; 4096]);
        while started.elapsed() < timeout {
            let (len, _) = net::recv(&socket, &mut buffer, RecvFlags::empty())?;
            if is_reply(&buffer[..len]) {
                return Ok(buffer[..len].into());
            }
        }
        Err(io::ErrorKind::TimedOut.into())
    }

    async fn over_tcp(
        &self,
        server: SocketAddr,
        bytes: &[u8],
        timeout: Duration,
    ) -> io::Result<Vec<u8>> {
        pinnace_dns::read_message(TcpStream::from(send(
            server,
            SocketType::STREAM,
            bytes,
            timeout,
        )?))
    }
}
