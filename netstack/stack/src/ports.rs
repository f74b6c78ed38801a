//! Port allocation, for TCP and UDP alike.

use core::net::{IpAddr, SocketAddr};

/// The upper half of the ports, from any on and round.
pub fn ephemeral_ports(start: u64) -> impl Iterator<Item = u16> {
    const FIRST: u16 = 1 << 15;
    let [low, high, ..] = start.to_le_bytes();
    let start = u16::from_le_bytes([low, high]) | FIRST;
    (start..=u16::MAX).chain(FIRST..start)
}

/// Whether sockets that are bound to these could want the same packet. `::` takes IPv4 too.
pub fn bindings_overlap(one: SocketAddr, other: SocketAddr) -> bool {
    let covers = |wide: IpAddr, it: IpAddr| {
        wide == it || wide.is_unspecified() && (wide.is_ipv6() || it.is_ipv4())
    };
    one.port() == other.port() && (covers(one.ip(), other.ip()) || covers(other.ip(), one.ip()))
}
