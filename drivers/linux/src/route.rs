//! The host's routes.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

use ipnet::IpNet;
use libc::{
    RT_SCOPE_LINK, RT_SCOPE_UNIVERSE, RT_TABLE_MAIN, RTA_DST, RTA_GATEWAY, RTA_METRICS,
    RTA_MULTIPATH, RTA_OIF, RTA_PREFSRC, RTA_PRIORITY, RTA_TABLE, RTM_DELROUTE, RTM_GETROUTE,
    RTM_NEWROUTE, RTN_UNICAST, RTPROT_STATIC, RTPROT_UNSPEC,
};
use linux_raw_sys::netlink::{RTNH_F_ONLINK, rtattr_type_t};
use netlink_packet_core::{NLM_F_CREATE, NLM_F_DUMP};

use crate::netlink::{self, Attribute, Attributes, HopHeader, Message, RouteHeader};

/// The attribute for a gateway of another IP version than its route. It holds a 16-bit address
/// family, and then the address.
const RTA_VIA: u16 = rtattr_type_t::RTA_VIA as u16;

/// The routing protocol number that marks a [copy](Route::is_copy).
const COPY_PROTOCOL: u8 = 112;

/// A unicast route.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Route {
    /// The destination prefix.
    pub destination: IpNet,
    /// The next hops. Most routes have one.
    pub hops: Vec<Hop>,
    /// Among routes to one destination, the lowest wins.
    pub metric: u32,
    /// The routing table that the route is in.
    pub table: u32,
    /// The preferred source address.
    pub source: Option<IpAddr>,
    /// Whether the route is the switch's copy of another. The kernel never takes such a route for
    /// the way to a new route's gateway, since its interface does not last.
    pub is_copy: bool,
    /// The route's kernel metrics, such as its MTU and initial window, as the kernel encodes them.
    metrics: Vec<u8>,
}

/// A next hop of a route.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hop {
    /// The index of the interface.
    pub interface: u32,
    /// The gateway. `None` if the destination is on the link.
    pub gateway: Option<IpAddr>,
}

impl Route {
    /// A route in the main table.
    pub fn new(destination: IpNet, hop: Hop, metric: u32) -> Self {
        Self {
            destination,
            hops: vec![hop],
            metric,
            table: RT_TABLE_MAIN.into(),
            source: None,
            is_copy: false,
            metrics: Vec::new(),
        }
    }

    /// Adds the route, with its first hop only. In IPv4 it goes in front of others of its metric.
    pub fn add(&self) -> io::Result<()> {
        netlink::request(self.to_message(RTM_NEWROUTE)?, NLM_F_CREATE).map(drop)
    }

    /// Removes the route, by its first hop.
    pub fn remove(&self) -> io::Result<()> {
        netlink::request(self.to_message(RTM_DELROUTE)?, 0).map(drop)
    }

    /// The routes of every table, apart from IPv6's link-local ones, which every interface has.
    pub fn all() -> io::Result<Vec<Self>> {
        let query = Message::new(RTM_GETROUTE, RouteHeader::default(), &[]);
        let replies = netlink::request(query, NLM_F_DUMP)?;
        replies.iter().filter_map(|it| Self::parse(it).transpose()).collect()
    }

    /// The index of the interface on which the host sends from `source` to `destination`.
    pub fn interface_for(source: IpAddr, destination: IpAddr) -> io::Result<Option<u32>> {
        let (family, len) = (netlink::family(source), IpNet::from(source).prefix_len());
        let header = RouteHeader {
            family,
            destination_prefix_len: len,
            source_prefix_len: len,
            ..RouteHeader::default()
        };
        let ends = [Attribute::ip(libc::RTA_SRC, source), Attribute::ip(RTA_DST, destination)];
        let replies = netlink::request(Message::new(RTM_GETROUTE, header, &ends), 0)?;
        replies.first().map_or(Ok(None), |it| it.parse::<RouteHeader>()?.1.get(RTA_OIF))
    }

    /// The request that adds or removes the route.
    fn to_message(&self, kind: u16) -> io::Result<Message> {
        let hop = self.hops.first().ok_or(io::ErrorKind::InvalidInput)?;
        let header = RouteHeader {
            family: netlink::family(self.destination.addr()),
            destination_prefix_len: self.destination.prefix_len(),
            protocol: match kind {
                _ if self.is_copy => COPY_PROTOCOL,
                RTM_DELROUTE => RTPROT_UNSPEC,
                _ => RTPROT_STATIC,
            },
            scope: if hop.gateway.is_some() || self.is_copy {
                RT_SCOPE_UNIVERSE
            } else {
                RT_SCOPE_LINK
            },
            kind: RTN_UNICAST,
            flags: if hop.gateway.is_some() { RTNH_F_ONLINK } else { 0 },
            ..RouteHeader::default()
        };
        let mut attributes = vec![
            Attribute::ip(RTA_DST, self.destination.network()),
            Attribute::new(RTA_OIF, &hop.interface),
            Attribute::new(RTA_PRIORITY, &self.metric),
            Attribute::new(RTA_TABLE, &self.table),
            Attribute::new(RTA_METRICS, &self.metrics[..]),
        ];
        attributes.extend(hop.gateway.map(|gateway| match (gateway, self.destination) {
            (IpAddr::V6(v6), IpNet::V4(_)) => {
                let family = u16::from(netlink::family(gateway)).to_ne_bytes();
                Attribute::new(RTA_VIA, &[&family[..], &v6.octets()].concat()[..])
            }
            _ => Attribute::ip(RTA_GATEWAY, gateway),
        }));
        attributes.extend(self.source.map(|it| Attribute::ip(RTA_PREFSRC, it)));
        Ok(Message::new(kind, header, &attributes))
    }

    /// The route that `message` describes, if it is one that [`all`](Self::all) lists.
    fn parse(message: &Message) -> io::Result<Option<Self>> {
        if message.kind != RTM_NEWROUTE {
            return Ok(None);
        }
        let (header, attributes) = message.parse::<RouteHeader>()?;
        let unspecified: IpAddr = match (header.family.into(), header.kind) {
            (libc::AF_INET, RTN_UNICAST) => Ipv4Addr::UNSPECIFIED.into(),
            (libc::AF_INET6, RTN_UNICAST) => Ipv6Addr::UNSPECIFIED.into(),
            _ => return Ok(None),
        };
        let address = attributes.ip(RTA_DST, header.family)?.unwrap_or(unspecified);
        if matches!(address, IpAddr::V6(v6) if v6.is_unicast_link_local()) {
            return Ok(None);
        }
        let Ok(destination) = IpNet::new(address, header.destination_prefix_len) else {
            return Ok(None);
        };
        Ok(Some(Self {
            destination,
            hops: parse_hops(&attributes, header.family)?,
            metric: attributes.get(RTA_PRIORITY)?.unwrap_or(0),
            table: attributes.get(RTA_TABLE)?.unwrap_or(header.table.into()),
            source: attributes.ip(RTA_PREFSRC, header.family)?,
            is_copy: header.protocol == COPY_PROTOCOL,
            metrics: attributes.bytes(RTA_METRICS).unwrap_or_default().into(),
        }))
    }
}

/// The next hops in a route's attributes.
fn parse_hops(route: &Attributes<'_>, family: u8) -> io::Result<Vec<Hop>> {
    let mut hops = Vec::new();
    if let Some(interface) = route.get(RTA_OIF)? {
        hops.push(Hop { interface, gateway: parse_gateway(route, family)? });
    }
    let mut rest = route.bytes(RTA_MULTIPATH).unwrap_or_default();
    while !rest.is_empty() {
        let (header, _) = netlink::split::<HopHeader>(rest)?;
        let len = usize::from(header.len);
        let attributes = rest.get(size_of::<HopHeader>()..len).ok_or_else(netlink::too_short)?;
        let gateway = parse_gateway(&Attributes::parse(attributes)?, family)?;
        hops.push(Hop { interface: header.index, gateway });
        rest = rest.get(len.next_multiple_of(4)..).unwrap_or_default();
    }
    Ok(hops)
}

/// The gateway in the attributes of a route, or of one of its hops.
fn parse_gateway(attributes: &Attributes<'_>, family: u8) -> io::Result<Option<IpAddr>> {
    match attributes.bytes(RTA_VIA).map(netlink::split::<u16>).transpose()? {
        Some((via_family, address)) if i32::from(via_family) == libc::AF_INET6 => {
            Ok(Some(netlink::split::<[u8; 16]>(address)?.0.into()))
        }
        _ => attributes.ip(RTA_GATEWAY, family),
    }
}

#[cfg(test)]
mod tests {
    use zerocopy::IntoBytes;

    use super::*;

    fn parse_ipv4(attribute: Attribute) -> io::Result<Option<Route>> {
        let family = netlink::family(Ipv4Addr::UNSPECIFIED.into());
        let header = RouteHeader { family, kind: RTN_UNICAST, ..RouteHeader::default() };
        Route::parse(&Message::new(RTM_NEWROUTE, header, &[attribute]))
    }

    /// A hop of 16 bytes through the gateway 192.0.2.1, which claims the length `len`.
    fn hop(len: u16, index: u32) -> Vec<u8> {
        let header = HopHeader { len, index, ..HopHeader::default() };
        [header.as_bytes(), [8, RTA_GATEWAY].as_bytes(), &[192, 0, 2, 1]].concat()
    }

    #[test]
    fn a_route_is_read_as_it_was_written() -> io::Result<()> {
        for (destination, gateway) in [
            ("192.0.2.0/24", None),
            ("0.0.0.0/0", Some("192.0.2.1")),
            ("0.0.0.0/0", Some("fe80::1")),
            ("2001:db8::/32", Some("fe80::1")),
        ] {
            let hop =
                Hop { interface: 3, gateway: gateway.map(|it| it.parse().expect("an address")) };
            let mut route = Route::new(destination.parse().expect("a prefix"), hop, 100);
            (route.table, route.source) = (1000, Some(route.destination.broadcast()));
            route.metrics = vec![8, 0, 2, 0, 0, 5, 0, 0];
            let read = Route::parse(&route.to_message(RTM_NEWROUTE)?)?.expect("a route");
            assert_eq!(format!("{read:?}"), format!("{route:?}"));
        }
        Ok(())
    }

    #[test]
    fn every_hop_of_a_multipath_route_is_read() -> io::Result<()> {
        let hops = Attribute::new(RTA_MULTIPATH, &[hop(16, 3), hop(16, 4)].concat()[..]);
        let route = parse_ipv4(hops)?.expect("a route");
        let hops: Vec<_> = route.hops.iter().map(|it| (it.interface, it.gateway)).collect();
        let gateway = Some([192, 0, 2, 1].into());
        assert_eq!(hops, [(3, gateway), (4, gateway)]);
        Ok(())
    }

    #[test]
    fn a_short_address_or_hop_is_an_error() {
        assert!(parse_ipv4(Attribute::new(RTA_DST, &[192_u8, 0, 2])).is_err());
        for len in [0, 7, 15, 17] {
            assert!(parse_ipv4(Attribute::new(RTA_MULTIPATH, &hop(len, 3)[..])).is_err(), "{len}");
        }
    }
}
