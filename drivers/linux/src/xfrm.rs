//! A block on a TCP port that the kernel lifts by itself. It is an IPsec policy, since no other
//! kind of filter rule can both name a port and expire.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::netlink::{self, Message};

const UPDATE_POLICY: u16 = 0x19;
const TCP: u8 = 6;
const INBOUND: u8 = 0;
const BLOCK: u8 = 1;

/// `xfrm_userpolicy_info`.
#[derive(FromBytes, Immutable, IntoBytes)]
#[repr(C)]
struct Policy {
    destination: [u8; 16],
    source: [u8; 16],
    /// The port and its mask, in network byte order.
    destination_port: [[u8; 2]; 2],
    source_port: [[u8; 2]; 2],
    family: u16,
    destination_prefix_len: u8,
    source_prefix_len: u8,
    protocol: u8,
    padding: [u8; 3],
    interface: u32,
    user: u32,
    /// The soft and hard limits on bytes, and those on packets.
    traffic_limits: [u64; 4],
    soft_lifetime: u64,
    /// The seconds after which the policy is deleted.
    hard_lifetime: u64,
    lifetimes_after_use: [u64; 2],
    usage: [u64; 4],
    priority: u32,
    index: u32,
    direction: u8,
    action: u8,
    flags: [u8; 6],
}

/// Makes the kernel drop the TCP segments that arrive for `local`, with no reset, for `duration`.
pub fn block_tcp_port(local: SocketAddr, duration: Duration) -> io::Result<()> {
    let mut policy = Policy {
        destination_port: [local.port().to_be_bytes(), [0xff; 2]],
        family: netlink::family(local.ip()).into(),
        destination_prefix_len: if local.is_ipv4() { 32 } else { 128 },
        protocol: TCP,
        traffic_limits: [u64::MAX; 4],
        hard_lifetime: duration.as_secs().max(1),
        direction: INBOUND,
        action: BLOCK,
        ..Policy::new_zeroed()
    };
    match local.ip() {
        IpAddr::V4(ip) => policy.destination[..4].copy_from_slice(&ip.octets()),
        IpAddr::V6(ip) => policy.destination = ip.octets(),
    }
    let message = Message::new(UPDATE_POLICY, policy, &[]);
    netlink::request_of(Some(rustix::net::netlink::XFRM), message, 0).map(drop)
}
