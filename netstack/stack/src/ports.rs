//! Port allocation, for TCP and UDP alike.

use core::net::{IpAddr, SocketAddr};

/// Every port from 32768 up, once, beginning at one that `start` picks and wrapping around.
pub fn ephemeral_ports(start: u64) -> impl Iterator<Item = u16> {
    const FIRST: u16 = 1 << 15;
    let [low, high, ..] = start.to_le_bytes();
    let start = u16::from_le_bytes([low, high]) | FIRST;
    (start..=u16::MAX).chain(FIRST..start)
}

/// Whether sockets bound to these two addresses could match the same packet. `::` covers IPv4 too.
pub fn bindings_overlap(one: SocketAddr, other: SocketAddr) -> bool {
    let covers = |wide: IpAddr, it: IpAddr| {
        wide == it || wide.is_unspecified() && (wide.is_ipv6() || it.is_ipv4())
    };
    one.port() == other.port() && (covers(one.ip(), other.ip()) || covers(other.ip(), one.ip()))
}
