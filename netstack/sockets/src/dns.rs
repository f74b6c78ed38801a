//! Resolves names on the stack's own sockets, so that no C code parses a response.

use std::{
    fs,
    io::{self, ErrorKind, Write},
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::{Condvar, Mutex, PoisonError},
    time::{Duration, Instant},
};

use pinnace_dns::{Error, Servers, Transport, find_in_hosts};
use pinnace_linux::random;
use resolv_conf::Config;

use crate::{stack::Stack, tcp::TcpStream, udp::UdpSocket, wait::lock};

const MAX_CONCURRENT_QUERIES: usize = 32;

/// Returns the addresses of a host, IPv4 first. Pass them to `connect` or `bind` in place of the
/// name, which those would resolve through the C library and the kernel's stack.
///
/// It reads `/etc/hosts`, and then asks the servers of `dns=` in `PINNACE_NET`, or else those
/// of `/etc/resolv.conf`, with that file's search list. It blocks, and keeps no cache.
pub fn lookup_host(host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    let mut found = match host.parse() {
        Ok(address) => vec![address],
        Err(_) => find_in_hosts(
            &String::from_utf8_lossy(&fs::read("/etc/hosts").unwrap_or_default()),
            host,
        ),
    };
    if found.is_empty() {
        let (config, _) =
            Config::parse_with_errors(&fs::read("/etc/resolv.conf").unwrap_or_default());
        found = search(host, &config)?;
    }
    found.sort_by_key(IpAddr::is_ipv6);
    Ok(found.into_iter().map(|address| SocketAddr::new(address, port)).collect())
}

fn search(host: &str, config: &Config) -> io::Result<Vec<IpAddr>> {
    let mut servers = Stack::current()?.name_servers().to_vec();
    if servers.is_empty() {
        servers.extend(
            config.get_nameservers_or_local().into_iter().map(|it| SocketAddr::new(it.into(), 53)),
        );
    }
    let domains = config.get_last_search_or_domain().filter(|_| !host.ends_with('.'));
    let mut names: Vec<_> = domains.map(|domain| format!("{host}.{domain}")).collect();
    let has_enough_dots = host.matches('.').count() >= config.ndots as usize;
    names.insert(if has_enough_dots { 0 } else { names.len() }, host.trim_end_matches('.').into());
    let servers = Servers {
        addresses: servers,
        timeout: Duration::from_secs(config.timeout.clamp(1, 30).into()),
        attempts: config.attempts.clamp(1, 5) as usize,
    };
    for name in names {
        match pinnace_dns::lookup_blocking(&StackSockets, &servers, &name) {
            Ok(answer) if answer.addresses.is_empty() => {}
            Ok(answer) => return Ok(answer.addresses),
            Err(Error::Unanswered(_, error)) => {
                let kind = Some(error.kind()).filter(|&it| it != ErrorKind::WouldBlock);
                let servers = servers.addresses;
                return Err(io::Error::new(
                    kind.unwrap_or(ErrorKind::TimedOut),
                    format!("no name server of {servers:?} has answered for {host:?}: {error}"),
                ));
            }
            Err(_) => {
                let message = format!("{host:?} is not a valid host name");
                return Err(io::Error::new(ErrorKind::InvalidInput, message));
            }
        }
    }
    Err(io::Error::new(ErrorKind::NotFound, format!("no host is called {host:?}")))
}

/// Permission to send a query. Queries are limited because each takes one of a stack's few UDP
/// sockets.
struct QueryPermit;

static QUERIES: (Mutex<usize>, Condvar) = (Mutex::new(0), Condvar::new());

impl QueryPermit {
    fn acquire() -> Self {
        let count =
            QUERIES.1.wait_while(lock(&QUERIES.0), |count| *count == MAX_CONCURRENT_QUERIES);
        *count.unwrap_or_else(PoisonError::into_inner) += 1;
        Self
    }
}

impl Drop for QueryPermit {
    fn drop(&mut self) {
        *lock(&QUERIES.0) -= 1;
        QUERIES.1.notify_one();
    }
}

/// The stack's blocking sockets.
struct StackSockets;

impl Transport for StackSockets {
    fn random_id(&self) -> io::Result<u16> {
        random().map(u16::from_ne_bytes)
    }

    async fn over_udp(
        &self,
        server: SocketAddr,
        query: &[u8],
        timeout: Duration,
        is_reply: &dyn Fn(&[u8]) -> bool,
    ) -> io::Result<Vec<u8>> {
        let any: IpAddr = if server.is_ipv4() {
            Ipv4Addr::UNSPECIFIED.into()
        } else {
            Ipv6Addr::UNSPECIFIED.into()
        };
        let (_permit, socket, mut buffer) =
            (QueryPermit::acquire(), UdpSocket::bind((any, 0))?, vec![0; 1 << 16]);
        let deadline = Instant::now() + timeout;
        socket.connect(server).and_then(|()| socket.send(query))?;
        loop {
            socket.set_read_timeout(Some(deadline.saturating_duration_since(Instant::now())))?;
            let len = socket.recv(&mut buffer)?;
            if is_reply(&buffer[..len]) {
                return Ok(buffer[..len].into());
            }
        }
    }

    async fn over_tcp(
        &self,
        server: SocketAddr,
        bytes: &[u8],
        timeout: Duration,
    ) -> io::Result<Vec<u8>> {
        let mut stream = TcpStream::connect_timeout(&server, timeout)?;
        stream.set_read_timeout(Some(timeout))?;
        stream.write_all(bytes)?;
        pinnace_dns::read_message(stream)
    }
}
