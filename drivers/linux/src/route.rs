//! The host's routes.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

use ipnet::IpNet;
use netlink_packet_core::{NLM_F_CREATE, NLM_F_DUMP};
use netlink_packet_route::{
    AddressFamily, RouteNetlinkMessage as Message,
    route::{
        RouteAddress, RouteAttribute, RouteFlags, RouteHeader, RouteMessage, RouteMetric,
        RouteProtocol, RouteScope, RouteType, RouteVia,
    },
};

use crate::netlink;

/// A unicast route.
#[derive(Clone, Debug)]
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
    /// The route's kernel metrics, such as its MTU and initial window.
    metrics: Vec<RouteMetric>,
}

/// A next hop of a route.
#[derive(Clone, Copy, Debug)]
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
            table: RouteHeader::RT_TABLE_MAIN.into(),
            source: None,
            metrics: Vec::new(),
        }
    }

    /// Adds the route, with its first hop only. In IPv4 it goes in front of others of its metric.
    pub fn add(&self) -> io::Result<()> {
        let (mut message, hop) =
            (RouteMessage::default(), self.hops.first().ok_or(io::ErrorKind::InvalidInput)?);
        let header = &mut message.header;
        (header.address_family, header.destination_prefix_length) =
            (netlink::family(self.destination.addr()), self.destination.prefix_len());
        (header.kind, header.protocol) = (RouteType::Unicast, RouteProtocol::Static);
        match hop.gateway {
            Some(_) => header.flags = RouteFlags::Onlink,
            None => header.scope = RouteScope::Link,
        }
        message.attributes = vec![
            RouteAttribute::Destination(self.destination.network().into()),
            RouteAttribute::Oif(hop.interface),
            RouteAttribute::Priority(self.metric),
            RouteAttribute::Table(self.table),
            RouteAttribute::Metrics(self.metrics.clone()),
        ];
        message.attributes.extend(hop.gateway.map(|gateway| match (gateway, self.destination) {
            (IpAddr::V6(v6), IpNet::V4(_)) => RouteAttribute::Via(RouteVia::Inet6(v6)),
            _ => RouteAttribute::Gateway(gateway.into()),
        }));
        message.attributes.extend(self.source.map(|it| RouteAttribute::PrefSource(it.into())));
        netlink::request(Message::NewRoute(message), NLM_F_CREATE).map(drop)
    }

    /// The routes of every table, apart from IPv6's link-local ones, which every interface has.
    pub fn all() -> io::Result<Vec<Self>> {
        let replies = netlink::request(Message::GetRoute(RouteMessage::default()), NLM_F_DUMP)?;
        Ok(replies.into_iter().filter_map(Self::parse).collect())
    }

    fn parse(message: Message) -> Option<Self> {
        let Message::NewRoute(RouteMessage { header, attributes, .. }) = message else {
            return None;
        };
        let mut address: IpAddr = match (header.address_family, header.kind) {
            (AddressFamily::Inet, RouteType::Unicast) => Ipv4Addr::UNSPECIFIED.into(),
            (AddressFamily::Inet6, RouteType::Unicast) => Ipv6Addr::UNSPECIFIED.into(),
            _ => return None,
        };
        let (mut hops, mut metric, mut table, mut source) =
            (Vec::new(), 0, header.table.into(), None);
        let mut metrics = Vec::new();
        for attribute in &attributes {
            match attribute {
                RouteAttribute::Destination(RouteAddress::Inet6(v6))
                    if v6.is_unicast_link_local() =>
                {
                    return None;
                }
                RouteAttribute::Destination(destination) => address = ip(destination)?,
                &RouteAttribute::Oif(interface) => {
                    hops.push(Hop { interface, gateway: gateway(&attributes) })
                }
                RouteAttribute::MultiPath(all) => {
                    hops.extend(all.iter().map(|it| Hop {
                        interface: it.interface_index,
                        gateway: gateway(&it.attributes),
                    }));
                }
                RouteAttribute::Metrics(all) => metrics.clone_from(all),
                RouteAttribute::Priority(number) => metric = *number,
                RouteAttribute::Table(number) => table = *number,
                RouteAttribute::PrefSource(address) => source = ip(address),
                _ => {}
            }
        }
        Some(Self {
            destination: IpNet::new(address, header.destination_prefix_length).ok()?,
            hops,
            metric,
            table,
            source,
            metrics,
        })
    }
}

fn ip(address: &RouteAddress) -> Option<IpAddr> {
    match *address {
        RouteAddress::Inet(v4) => Some(v4.into()),
        RouteAddress::Inet6(v6) => Some(v6.into()),
        _ => None,
    }
}

fn gateway(attributes: &[RouteAttribute]) -> Option<IpAddr> {
    attributes.iter().find_map(|attribute| match attribute {
        RouteAttribute::Gateway(address) => ip(address),
        RouteAttribute::Via(RouteVia::Inet6(v6)) => Some((*v6).into()),
        _ => None,
    })
}
