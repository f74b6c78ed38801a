//! A DNS stub resolver (RFC 1035) on the stack's own sockets, so that no C code parses a response.

use std::{
    fs,
    io::{self, ErrorKind, Read, Write},
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::{Condvar, Mutex, PoisonError},
    time::{Duration, Instant},
};

use resolv_conf::Config;
use simple_dns::{CLASS, Name, Packet, PacketFlag, Question, RCODE, TYPE, rdata::RData};

use crate::{random::random, stack::Stack, tcp::TcpStream, udp::UdpSocket, wait::lock};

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

fn find_in_hosts(file: &str, host: &str) -> Vec<IpAddr> {
    let address = |line: &str| {
        let mut words = line.split('#').next()?.split_whitespace();
        words
            .next()?
            .parse()
            .ok()
            .filter(|_| words.any(|name| name.eq_ignore_ascii_case(host.trim_end_matches('.'))))
    };
    file.lines().filter_map(address).collect()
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
    let timeout = Duration::from_secs(config.timeout.clamp(1, 30).into());
    for name in names {
        let name = Name::new(&name).map_err(|_| {
            io::Error::new(ErrorKind::InvalidInput, format!("{host:?} is not a valid host name"))
        })?;
        let mut found = Vec::new();
        for kind in [TYPE::A, TYPE::AAAA] {
            let mut tries =
                servers.iter().cycle().take(servers.len() * config.attempts.clamp(1, 5) as usize);
            let mut result = Err(ErrorKind::NotFound.into());
            while let Some(&server) = tries.next().filter(|_| result.is_err()) {
                result = query_server(server, &name, kind, timeout);
            }
            match result {
                Ok(addresses) => found.extend(addresses),
                Err(_) if !found.is_empty() => {}
                Err(error) => {
                    let kind = Some(error.kind())
                        .filter(|&it| it != ErrorKind::WouldBlock)
                        .unwrap_or(ErrorKind::TimedOut);
                    return Err(io::Error::new(
                        kind,
                        format!("no name server of {servers:?} has answered for {host:?}: {error}"),
                    ));
                }
            }
        }
        if !found.is_empty() {
            return Ok(found);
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

/// Asks one server over UDP, and again over TCP if the response is truncated. A name without
/// addresses gives an empty list, not an error.
fn query_server(
    server: SocketAddr,
    name: &Name<'_>,
    kind: TYPE,
    timeout: Duration,
) -> io::Result<Vec<IpAddr>> {
    let mut query = Packet::new_query(u16::from_ne_bytes(random()?));
    query.set_flags(PacketFlag::RECURSION_DESIRED);
    query.questions.push(Question::new(name.clone(), kind.into(), CLASS::IN.into(), false));
    let bytes = query.build_bytes_vec().map_err(io::Error::other)?;
    let matches_query = |reply: &Packet<'_>| {
        let is_our_question = |it: &Question<'_>| {
            it.qtype == kind.into() && it.qname.to_string().eq_ignore_ascii_case(&name.to_string())
        };
        reply.id() == query.id()
            && reply.has_flags(PacketFlag::RESPONSE)
            && reply.questions.first().is_some_and(is_our_question)
    };
    let any: IpAddr =
        if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let (_permit, socket, mut buffer) =
        (QueryPermit::acquire(), UdpSocket::bind((any, 0))?, vec![0; 1 << 16]);
    let deadline = Instant::now() + timeout;
    socket.connect(server).and_then(|()| socket.send(&bytes))?;
    loop {
        socket.set_read_timeout(Some(deadline.saturating_duration_since(Instant::now())))?;
        let len = socket.recv(&mut buffer)?;
        match Packet::parse(&buffer[..len]) {
            Ok(reply) if matches_query(&reply) && reply.has_flags(PacketFlag::TRUNCATION) => break,
            Ok(reply) if matches_query(&reply) => return addresses(&reply),
            _ => {}
        }
    }
    let (mut stream, mut len) = (TcpStream::connect_timeout(&server, timeout)?, [0; 2]);
    stream.set_read_timeout(Some(timeout))?;
    stream.write_all(
        &[&u16::try_from(bytes.len()).map_err(io::Error::other)?.to_be_bytes()[..], &bytes]
            .concat(),
    )?;
    stream.read_exact(&mut len)?;
    let message = &mut buffer[..u16::from_be_bytes(len).into()];
    stream.read_exact(message)?;
    addresses(&Packet::parse(message).ok().filter(matches_query).ok_or(ErrorKind::InvalidData)?)
}

/// Extracts the addresses from a response. The recursive server has already followed any CNAMEs.
fn addresses(reply: &Packet<'_>) -> io::Result<Vec<IpAddr>> {
    if !matches!(reply.rcode(), RCODE::NoError | RCODE::NameError) {
        return Err(ErrorKind::InvalidData.into());
    }
    let address = |data: &RData<'_>| match data {
        RData::A(it) => Some(Ipv4Addr::from(it.address).into()),
        RData::AAAA(it) => Some(Ipv6Addr::from(it.address).into()),
        _ => None,
    };
    Ok(reply.answers.iter().filter_map(|record| address(&record.rdata)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hosts_file_may_have_comments_tabs_and_any_case() {
        let file = "# 10.0.0.9 db\r\n10.0.0.1\tone DB # db2\r\nfd00::1 db\nnonsense db\n";
        assert_eq!(
            find_in_hosts(file, "db."),
            ["10.0.0.1", "fd00::1"].map(|it| it.parse::<IpAddr>().unwrap())
        );
        assert!(find_in_hosts(file, "db2").is_empty());
    }
}
