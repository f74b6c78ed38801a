//! Routing rules, which choose a routing table.

use std::{
    io,
    net::{Ipv4Addr, SocketAddrV4},
};

use libc::{RT_TABLE_LOCAL, RTM_DELRULE, RTM_GETRULE, RTM_NEWRULE, RTPROT_KERNEL};
use netlink_packet_core::{NLM_F_CREATE, NLM_F_DUMP};

use crate::netlink::{self, Attribute, Attributes, Message, RouteHeader};

/// The attributes of a rule (`FRA_*`).
const DESTINATION: u16 = 1;
const INPUT_INTERFACE: u16 = 3;
const PRIORITY: u16 = 6;
const SUPPRESS_PREFIX_LEN: u16 = 14;
const TABLE: u16 = 15;
const ORIGIN: u16 = 21;
const IP_PROTOCOL: u16 = 22;
const DESTINATION_PORTS: u16 = 24;

const LOOK_UP_TABLE: u8 = 1;
const TCP: u8 = 6;

/// A rule that routes the host's own TCP connections to one address and port by `table`, even if
/// the address is local.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PortRule {
    /// Where the connections go.
    pub destination: SocketAddrV4,
    /// The routing table. If it has no route, the rule has no effect.
    pub table: u32,
}

impl PortRule {
    /// The rules of this kind for one table.
    pub fn all(table: u32) -> io::Result<Vec<Self>> {
        collect(|header, attributes| {
            let address = attributes.get::<[u8; 4]>(DESTINATION)?.map(Ipv4Addr::from);
            let port = attributes.get::<u16>(DESTINATION_PORTS)?;
            let is_ours = header.family == ipv4() && attributes.get(TABLE)? == Some(table);
            let destination = address.zip(port).filter(|_| is_ours);
            Ok(destination
                .map(|(ip, port)| Self { destination: SocketAddrV4::new(ip, port), table }))
        })
    }

    /// Adds the rule, ahead of the one for local addresses.
    pub fn add(&self) -> io::Result<()> {
        netlink::request(self.to_message(RTM_NEWRULE), NLM_F_CREATE)?;
        // The local rule has the first priority too, and equal rules apply in the order of their
        // creation. So it is created again, and then its first copy is deleted.
        let local = u32::from(RT_TABLE_LOCAL);
        let first_local_rules = collect(|header, attributes| {
            let is_first = attributes.get::<u32>(PRIORITY)?.is_none_or(|it| it == 0);
            let is_local = header.family == ipv4() && attributes.get(TABLE)? == Some(local);
            Ok((is_first && is_local).then_some(()))
        })?;
        if !first_local_rules.is_empty() {
            netlink::request(message(RTM_NEWRULE, local, 0, Vec::new()), NLM_F_CREATE)?;
        }
        first_local_rules.iter().try_for_each(|()| {
            netlink::request(message(RTM_DELRULE, local, 0, Vec::new()), 0).map(drop)
        })
    }

    /// Removes the rule.
    pub fn remove(&self) -> io::Result<()> {
        netlink::request(self.to_message(RTM_DELRULE), 0).map(drop)
    }

    fn to_message(self, kind: u16) -> Message {
        let selectors = vec![
            Attribute::new(DESTINATION, &self.destination.ip().octets()),
            Attribute::string(INPUT_INTERFACE, "lo"),
            Attribute::new(IP_PROTOCOL, &TCP),
            Attribute::new(DESTINATION_PORTS, &[self.destination.port(); 2]),
        ];
        message(kind, self.table, 32, selectors)
    }
}

/// Whether any rule ignores a table's default route, as those of `wg-quick` do.
pub fn is_default_route_suppressed() -> io::Result<bool> {
    let lengths = collect(|_, attributes| attributes.get::<i32>(SUPPRESS_PREFIX_LEN))?;
    Ok(lengths.iter().any(|&len| len >= 0))
}

fn ipv4() -> u8 {
    netlink::family(Ipv4Addr::UNSPECIFIED.into())
}

/// A request about an IPv4 rule of the first priority.
fn message(kind: u16, table: u32, prefix_len: u8, mut attributes: Vec<Attribute>) -> Message {
    let header = RouteHeader {
        family: ipv4(),
        destination_prefix_len: prefix_len,
        kind: LOOK_UP_TABLE,
        ..RouteHeader::default()
    };
    // systemd-networkd deletes the rules that are neither its own nor the kernel's.
    attributes.extend([
        Attribute::new(PRIORITY, &0_u32),
        Attribute::new(TABLE, &table),
        Attribute::new(ORIGIN, &RTPROT_KERNEL),
    ]);
    Message::new(kind, header, &attributes)
}

/// Collects what `read` finds in each rule.
fn collect<T>(
    read: impl Fn(RouteHeader, Attributes<'_>) -> io::Result<Option<T>>,
) -> io::Result<Vec<T>> {
    let query = Message::new(RTM_GETRULE, RouteHeader::default(), &[]);
    let read = |it: &Message| it.parse().and_then(|(header, rest)| read(header, rest)).transpose();
    netlink::request(query, NLM_F_DUMP)?.iter().filter_map(read).collect()
}
