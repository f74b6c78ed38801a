//! The link, addresses and routers that an endpoint takes from its uplink's.

use std::net::IpAddr;

use ipnet::IpNet;
use pinnace_dma::{LinkInfo, Mac};

use crate::{Network, is_link_local, stand_in_router};

impl Network {
    /// An endpoint's link. Without an Ethernet address of its `own` it has the uplink's. One that
    /// leases needs its own, so that a DHCP server can tell it from the host.
    pub fn link(&self, own: Option<Mac>) -> LinkInfo {
        let mac = own.unwrap_or(Mac(self.mac));
        LinkInfo { mac, mtu: self.mtu, checksum_offload: true, segmentation_offload: true }
    }

    /// At most `most` of the shared addresses. One of each version comes before a second of either.
    pub fn shared(&self, most: usize) -> Vec<IpNet> {
        let mut usable: Vec<_> =
            self.addresses.iter().filter(|net| !is_link_local(net.addr())).copied().collect();
        let firsts =
            [false, true].map(|v6| usable.iter().copied().find(|net| net.addr().is_ipv6() == v6));
        usable.sort_by_key(|net| !firsts.contains(&Some(*net)));
        usable.truncate(most);
        usable
    }

    /// Adds a router for each version that has an address and none. An address that is alone on
    /// its network gets a wider one, with a stand-in for the router.
    pub fn route(&self, addresses: &mut [IpNet], gateways: &mut Vec<IpAddr>) {
        for &(mut gateway) in &self.gateways {
            let is_ipv6 = gateway.is_ipv6();
            if gateways.iter().any(|it| it.is_ipv6() == is_ipv6) {
                continue;
            }
            if !is_link_local(gateway)
                && !addresses.iter().any(|net| net.contains(&gateway))
                && let Some(net) = addresses.iter_mut().find(|net| net.addr().is_ipv6() == is_ipv6)
                && let Some(stand_in) = stand_in_router(*net)
            {
                (*net, gateway) = stand_in;
            }
            let is_near = |net: &IpNet| {
                net.contains(&gateway) || is_link_local(gateway) && net.addr().is_ipv6()
            };
            gateways.extend(addresses.iter().any(is_near).then_some(gateway));
        }
    }
}
