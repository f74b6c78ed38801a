//! The host's TCP connections, as `/proc` lists them.

use std::{
    collections::BTreeSet,
    fs,
    net::{IpAddr, SocketAddr},
};

const ESTABLISHED: u8 = 1;
const LISTENING: u8 = 10;

/// A TCP socket of the host.
pub struct Socket {
    pub local: SocketAddr,
    pub remote: SocketAddr,
    pub inode: u64,
    state: u8,
}

/// The established connections.
pub fn established() -> Vec<Socket> {
    all().into_iter().filter(|it| it.state == ESTABLISHED).collect()
}

/// The established connections that the host has opened itself.
pub fn outgoing() -> Vec<Socket> {
    let mut sockets = all();
    let listeners = sockets.iter().filter(|it| it.state == LISTENING);
    let ports = BTreeSet::from_iter(listeners.map(|it| it.local.port()));
    sockets.retain(|it| it.state == ESTABLISHED && !ports.contains(&it.local.port()));
    sockets
}

fn all() -> Vec<Socket> {
    let parse = |line: &str| {
        let &[_, local, remote, state, _, _, _, _, _, inode, ..] =
            &Vec::from_iter(line.split_whitespace())[..]
        else {
            return None;
        };
        let (local, remote) = (parse_address(local)?, parse_address(remote)?);
        let state = u8::from_str_radix(state, 16).ok()?;
        Some(Socket { local, remote, inode: inode.parse().ok()?, state })
    };
    let tables = ["tcp", "tcp6"]
        .map(|name| fs::read_to_string(format!("/proc/self/net/{name}")).unwrap_or_default());
    tables.iter().flat_map(|table| table.lines().filter_map(parse)).collect()
}

/// Parses an address in `/proc/net/tcp`, where it is written as 32-bit words in native byte order.
fn parse_address(text: &str) -> Option<SocketAddr> {
    let (digits, port) = text.split_once(':')?;
    let words = digits
        .as_bytes()
        .chunks(8)
        .map(|word| u32::from_str_radix(str::from_utf8(word).ok()?, 16).ok().map(u32::to_ne_bytes));
    let bytes = words.collect::<Option<Vec<_>>>()?.concat();
    let ip = <[u8; 4]>::try_from(&bytes[..])
        .map(IpAddr::from)
        .or_else(|_| <[u8; 16]>::try_from(&bytes[..]).map(IpAddr::from));
    Some(SocketAddr::new(ip.ok()?.to_canonical(), u16::from_str_radix(port, 16).ok()?))
}
