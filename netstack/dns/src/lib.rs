//! A DNS stub resolver (RFC 1035) that does no I/O of its own. Guests, the socket library and the
//! tender all use it, so that no C code parses a response.
//!
//! Implement [`Transport`] on some sockets, and call [`lookup`]. It asks each server in turn, follows
//! CNAMEs, and asks again over TCP if an answer is truncated. A [`Cache`] keeps answers for their TTL.

#![forbid(unsafe_code)]

mod cache;
mod message;

use std::{
    io,
    net::{IpAddr, SocketAddr},
    pin::pin,
    task::{Context, Poll, Waker},
    time::Duration,
};

use simple_dns::TYPE;

pub use crate::cache::Cache;
use crate::message::{Query, Reply};

/// The most queries that one lookup makes for each address family, in order to follow CNAMEs.
const MAX_QUERIES: usize = 8;

/// The sockets that a lookup uses.
#[expect(async_fn_in_trait, reason = "its users have one thread, or block")]
pub trait Transport {
    /// A query's ID, which nobody must be able to predict.
    fn random_id(&self) -> io::Result<u16>;

    /// Sends a datagram from a new, random port, and returns the first from `server` that `is_reply`
    /// accepts. The error `Unsupported` means that the server can be reached only over TCP.
    async fn over_udp(
        &self,
        server: SocketAddr,
        query: &[u8],
        timeout: Duration,
        is_reply: &dyn Fn(&[u8]) -> bool,
    ) -> io::Result<Vec<u8>>;

    /// Sends these bytes on a new connection, and returns the message that follows the first two that come back.
    async fn over_tcp(
        &self,
        server: SocketAddr,
        bytes: &[u8],
        timeout: Duration,
    ) -> io::Result<Vec<u8>>;
}

/// The name servers to ask, and how patiently.
#[derive(Clone, Debug)]
pub struct Servers {
    /// The servers, in the order in which they are asked.
    pub addresses: Vec<SocketAddr>,
    /// How long to wait for each.
    pub timeout: Duration,
    /// How many times to go through them.
    pub attempts: usize,
}

impl Servers {
    /// These servers, each of which gets three tries of two seconds.
    pub fn new(addresses: Vec<SocketAddr>) -> Self {
        Self { addresses, timeout: Duration::from_secs(2), attempts: 3 }
    }
}

/// The addresses of a name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Answer {
    /// The addresses, IPv4 first. There are none if the name does not exist.
    pub addresses: Vec<IpAddr>,
    /// The shortest TTL of the records that led to them.
    pub ttl: Duration,
}

/// Why a lookup has no answer.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The text is not a host name.
    #[error("it is not a valid host name")]
    BadName,
    /// There is no server to ask.
    #[error("there is no name server")]
    NoServer,
    /// No server has answered. This is the last one that was asked, and what went wrong.
    #[error("the name server {0} has not answered: {1}")]
    Unanswered(SocketAddr, #[source] io::Error),
}

/// Asks for the IPv4 and the IPv6 addresses of `name`.
pub async fn lookup(
    transport: &impl Transport,
    servers: &Servers,
    name: &str,
) -> Result<Answer, Error> {
    let mut answer = Answer { addresses: Vec::new(), ttl: Duration::MAX };
    let mut first = 0;
    for kind in [TYPE::A, TYPE::AAAA] {
        let mut name = name.trim_end_matches('.').to_owned();
        for _ in 0..MAX_QUERIES {
            let reply = match ask(transport, servers, &mut first, &name, kind).await {
                // Some servers ignore questions about IPv6.
                Err(_) if !answer.addresses.is_empty() => break,
                reply => reply?,
            };
            answer.addresses.extend(reply.addresses);
            answer.ttl = answer.ttl.min(reply.ttl);
            let Some(target) = reply.unresolved_target else { break };
            name = target;
        }
    }
    Ok(answer)
}

/// [`lookup`], for a transport that blocks and so never makes its caller wait.
pub fn lookup_blocking(
    transport: &impl Transport,
    servers: &Servers,
    name: &str,
) -> Result<Answer, Error> {
    match pin!(lookup(transport, servers, name)).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(answer) => answer,
        Poll::Pending => unreachable!("the transport blocks"),
    }
}

/// Asks each server until one answers, starting with the one at `first`, which is set to that one.
async fn ask(
    transport: &impl Transport,
    Servers { addresses, timeout, attempts }: &Servers,
    first: &mut usize,
    name: &str,
    kind: TYPE,
) -> Result<Reply, Error> {
    let (mut error, query) = (Error::NoServer, Query::new(name, kind).ok_or(Error::BadName)?);
    let tries = addresses.iter().enumerate().cycle().skip(*first).take(addresses.len() * attempts);
    for (index, &server) in tries {
        match ask_server(transport, server, *timeout, &query).await {
            Ok(reply) => {
                *first = index;
                return Ok(reply);
            }
            Err(cause) => error = Error::Unanswered(server, cause),
        }
    }
    Err(error)
}

async fn ask_server(
    transport: &impl Transport,
    server: SocketAddr,
    timeout: Duration,
    query: &Query<'_>,
) -> io::Result<Reply> {
    let id = transport.random_id()?;
    let bytes = query.encode(id)?;
    match transport.over_udp(server, &bytes, timeout, &|reply| query.is_reply(id, reply)).await {
        Ok(reply) if !message::is_truncated(&reply) => return query.read(id, &reply),
        Err(error) if error.kind() != io::ErrorKind::Unsupported => return Err(error),
        _ => {}
    }
    let len = u16::try_from(bytes.len()).map_err(io::Error::other)?.to_be_bytes();
    query.read(id, &transport.over_tcp(server, &[&len[..], &bytes].concat(), timeout).await?)
}

/// Reads one message from a blocking TCP connection, for [`Transport::over_tcp`].
pub fn read_message(mut stream: impl io::Read) -> io::Result<Vec<u8>> {
    let mut len = [0; 2];
    stream.read_exact(&mut len)?;
    let mut message = vec![0; u16::from_be_bytes(len).into()];
    stream.read_exact(&mut message).map(|()| message)
}

/// The addresses that the text of `/etc/hosts` has for `host`.
pub fn find_in_hosts(file: &str, host: &str) -> Vec<IpAddr> {
    let address = |line: &str| {
        let mut words = line.split('#').next()?.split_whitespace();
        let address = words.next()?.parse().ok();
        address.filter(|_| words.any(|name| name.eq_ignore_ascii_case(host.trim_end_matches('.'))))
    };
    file.lines().filter_map(address).collect()
}

#[cfg(test)]
mod tests;
