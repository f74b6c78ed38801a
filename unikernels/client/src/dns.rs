//! Resolves names on the guest's sockets, and connects to them.

use std::{
    cell::RefCell,
    io,
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use pinnace_abi::connector::Grant;
use pinnace_dns::{Cache, Servers, Transport};
use pinnace_runtime::{
    arguments,
    net::{self, TcpStream, UdpSocket},
    time::{self, Instant},
};

use crate::error::Error;

/// How long each of a name's addresses but the last is tried.
const ADDRESS_TIMEOUT: Duration = Duration::from_secs(5);
/// The most that a server sends over UDP, since queries have no EDNS.
const MAX_DATAGRAM: usize = 512;

thread_local! {
    static CACHE: RefCell<Cache> = RefCell::default();
}

/// Returns the addresses of a host, IPv4 first. Answers are kept for their TTL, and at most for an hour.
///
/// It asks the servers of `--dns`, or else those of the lease and the routers, or else the host's.
pub async fn lookup_host(host: &str) -> Result<Vec<IpAddr>, Error> {
    if let Some(Grant::Tcp(address)) = Grant::for_host(host, 0) {
        return Ok(vec![address.ip()]);
    }
    let (now, failed) = (time::now().since(Instant::default()), |why| Error::Dns(host.into(), why));
    let addresses = match CACHE.with_borrow(|it| it.get(host, now).map(Vec::from)) {
        Some(addresses) => addresses,
        None => {
            let answer = pinnace_dns::lookup(&GuestSockets, &Servers::new(servers()), host).await;
            let answer = answer.map_err(|error| match error {
                pinnace_dns::Error::BadName => failed(error.to_string()),
                _ => failed(format!(
                    "{error}; name one that the guest can reach with --dns, or with dns= on the kernel command line"
                )),
            })?;
            CACHE.with_borrow_mut(|it| it.insert(host, &answer, now));
            answer.addresses
        }
    };
    Some(addresses).filter(|it| !it.is_empty()).ok_or_else(|| failed("it has no address".into()))
}

fn servers() -> Vec<SocketAddr> {
    let given = |name| arguments(name).filter_map(|it| it.parse().ok()).collect();
    let of_network = net::name_servers().into_iter().map(|it| (it, 53).into()).collect();
    let choices: [Vec<_>; 3] = [given("resolver"), of_network, given("host_resolver")];
    choices.into_iter().find(|it| !it.is_empty()).unwrap_or_default()
}

/// Connects to a port of a host, which is a name or an IP address. It tries each of a name's addresses.
pub async fn connect(host: &str, port: u16) -> Result<TcpStream, Error> {
    let host = host.to_ascii_lowercase();
    let grant = Grant::for_host(host.trim_end_matches('.'), port);
    let grant =
        grant.ok_or_else(|| Error::Dns(host.clone(), "it is not a valid host name".into()))?;
    let failed = |error| Error::Connect(format!("{host}:{port}"), error);
    if TcpStream::is_granted(grant) {
        return TcpStream::connect_by_grant(grant).await.map_err(|error| match error {
            net::Error::NotFound => {
                Error::Dns(host.clone(), "the host's name servers gave no address".into())
            }
            error => failed(error),
        });
    } else if grant.is_local() || arguments("published").next().is_some() {
        return Err(Error::NotGranted(grant.to_string()));
    }
    let (addresses, mut error) = (lookup_host(&host).await?, net::Error::Unreachable);
    for (index, &address) in addresses.iter().enumerate() {
        let attempt = TcpStream::connect((address, port).into());
        let outcome = match index + 1 < addresses.len() {
            true => {
                time::timeout(ADDRESS_TIMEOUT, attempt).await.unwrap_or(Err(net::Error::TimedOut))
            }
            false => attempt.await,
        };
        match outcome {
            Ok(stream) => return Ok(stream),
            // The guest lacks that IP version, which says less than the failure of the other.
            Err(net::Error::Unreachable) => {}
            Err(cause) => error = cause,
        }
    }
    Err(failed(error))
}

struct GuestSockets;

async fn within<T>(timeout: Duration, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    time::timeout(timeout, work).await.unwrap_or(Err(io::ErrorKind::TimedOut.into()))
}

impl Transport for GuestSockets {
    fn random_id(&self) -> io::Result<u16> {
        let mut bytes = [0; 2];
        pinnace_runtime::random(&mut bytes);
        Ok(u16::from_ne_bytes(bytes))
    }

    async fn over_udp(
        &self,
        server: SocketAddr,
        query: &[u8],
        timeout: Duration,
        is_reply: &dyn Fn(&[u8]) -> bool,
    ) -> io::Result<Vec<u8>> {
        // The host carries only TCP, and a UDP socket receives nothing during a drain.
        if TcpStream::is_granted(Grant::Tcp(server)) || pinnace_runtime::is_draining() {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let (mut socket, mut buffer) =
            (UdpSocket::bind(0).map_err(io::Error::other)?, [0; MAX_DATAGRAM]);
        socket.send_to(query, server).map_err(io::Error::other)?;
        within(timeout, async {
            loop {
                let (len, from) =
                    socket.recv_from(&mut buffer).await.ok_or(io::ErrorKind::Unsupported)?;
                if from == server && is_reply(&buffer[..len]) {
                    return Ok(buffer[..len].into());
                }
            }
        })
        .await
    }

    async fn over_tcp(
        &self,
        server: SocketAddr,
        bytes: &[u8],
        timeout: Duration,
    ) -> io::Result<Vec<u8>> {
        within(timeout, async {
            let mut stream = TcpStream::connect(server).await.map_err(io::Error::other)?;
            stream.write_all(bytes).await.map_err(io::Error::other)?;
            let (mut received, mut buffer) = (Vec::new(), [0; MAX_DATAGRAM]);
            loop {
                let len = stream.read(&mut buffer).await.map_err(io::Error::other)?;
                received.extend_from_slice(&buffer[..len]);
                match pinnace_dns::read_message(&received[..]) {
                    Err(_) if len > 0 => {}
                    message => return message,
                }
            }
        })
        .await
    }
}
