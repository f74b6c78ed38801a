//! The host's routes.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

use ipnet::IpNet;
use netlink_packet_core::NLM_F_DUMP;
use netlink_packet_route::{
    AddressFamily, RouteNetlinkMessage as Message,
    route::{RouteAddress, RouteAttribute, RouteMessage, RouteType},
};

use crate::netlink;

/// A way to other machines.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Route {
    /// Their addresses.
    pub destination: IpNet,
    /// The index of each interface that it leads out of.
    pub interfaces: Vec<u32>,
}

impl Route {
    /// Those of every table, apart from IPv6's link-local ones, which every interface has.
    pub fn all() -> io::Result<Vec<Self>> {
        let answers = netlink::ask(Message::GetRoute(RouteMessage::default()), NLM_F_DUMP)?;
        Ok(answers.into_iter().filter_map(Self::parse).collect())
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
        let mut interfaces = Vec::new();
        for attribute in attributes {
            match attribute {
                RouteAttribute::Destination(RouteAddress::Inet(v4)) => address = v4.into(),
                RouteAttribute::Destination(RouteAddress::Inet6(v6))
                    if v6.is_unicast_link_local() =>
                {
                    return None;
                }
                RouteAttribute::Destination(RouteAddress::Inet6(v6)) => address = v6.into(),
                RouteAttribute::Oif(index) => interfaces.push(index),
                RouteAttribute::MultiPath(hops) => {
                    interfaces.extend(hops.iter().map(|hop| hop.interface_index))
                }
                _ => {}
            }
        }
        Some(Self {
            destination: IpNet::new(address, header.destination_prefix_length).ok()?,
            interfaces,
        })
    }
}
