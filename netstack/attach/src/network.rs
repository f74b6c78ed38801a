//! Derives an endpoint's link, addresses and gateways from those of its uplink.

use std::net::IpAddr;

use ipnet::IpNet;
use pinnace_dma::{LinkInfo, Mac};
use pinnace_wire::address::{is_link_local, stand_in_gateway};

use crate::protocol::Network;

impl Network {
    /// Describes an endpoint's link, which has the uplink's MAC address unless `own_mac` is given.
    /// An endpoint that uses DHCP needs its own, so that the server can tell it from the host.
    pub fn link(&self, own_mac: Option<Mac>) -> LinkInfo {
        let mac = own_mac.unwrap_or(Mac(self.mac));
        LinkInfo { mac, mtu: self.mtu, checksum_offload: true, segmentation_offload: true }
    }

    /// Returns at most `limit` of the shared addresses, without the link-local ones. One address of
    /// each IP version comes before a second of either.
    pub fn shared(&self, limit: usize) -> Vec<IpNet> {
        let mut usable: Vec<_> =
            self.addresses.iter().filter(|net| !is_link_local(net.addr())).copied().collect();
        let firsts =
            [false, true].map(|v6| usable.iter().copied().find(|net| net.addr().is_ipv6() == v6));
        usable.sort_by_key(|net| !firsts.contains(&Some(*net)));
        usable.truncate(limit);
        usable
    }

    /// Says so if an endpoint that took its addresses from this network would have none in `new`.
    /// If it has an IPv4 address, only those count, since IPv6 addresses come and go.
    #[doc(hidden)]
    pub fn replaced_by(&self, new: &Self) -> Option<String> {
        let is_ipv4 = self.addresses.iter().any(|net| net.addr().is_ipv4());
        let of_family = |network: &Self| {
            let all = network.shared(usize::MAX).into_iter().map(|net| net.addr());
            Vec::from_iter(all.filter(|it| it.is_ipv4() == is_ipv4))
        };
        let (old, new) = (of_family(self), of_family(new));
        let (first_old, first_new) = (old.first()?, new.first()?);
        (!old.iter().any(|it| new.contains(it))).then(|| {
            format!(
                "the host's address has changed from {first_old} to {first_new}; restart this guest or program"
            )
        })
    }

    /// Like [`replaced_by`](Self::replaced_by), for the network of a new switch. That one also cannot
    /// make up for a lower MTU, and does not know the former IPv4 gateway.
    pub(crate) fn outdated_by(&self, new: &Self) -> Option<String> {
        let gateway = |network: &Self| network.gateways.iter().copied().find(IpAddr::is_ipv4);
        self.replaced_by(new).or_else(|| match gateway(self).zip(gateway(new)) {
            _ if new.mtu < self.mtu => {
                Some(format!("the MTU has fallen to {}; restart this guest or program", new.mtu))
            }
            Some((old, new)) if old != new => Some(format!(
                "the host's gateway has changed from {old} to {new}; restart this guest or program"
            )),
            _ => None,
        })
    }

    /// Adds the uplink's gateway for each IP version that has an address but no gateway. If the
    /// gateway is outside the address's subnet, a stand-in takes its place, which the switch resolves
    /// to the real one. A /32 or a /128 has no room for a stand-in, so its prefix is widened.
    pub fn route(&self, addresses: &mut [IpNet], gateways: &mut Vec<IpAddr>) {
        for &(mut gateway) in &self.gateways {
            let is_ipv6 = gateway.is_ipv6();
            if gateways.iter().any(|it| it.is_ipv6() == is_ipv6) {
                continue;
            }
            if !is_link_local(gateway)
                && !addresses.iter().any(|net| net.contains(&gateway))
                && let Some(net) = addresses.iter_mut().find(|net| net.addr().is_ipv6() == is_ipv6)
                && let Some(stand_in) = stand_in_gateway(*net)
            {
                (*net, gateway) = stand_in;
            }
            let is_on_link = |net: &IpNet| {
                net.contains(&gateway) || is_link_local(gateway) && net.addr().is_ipv6()
            };
            gateways.extend(addresses.iter().any(is_on_link).then_some(gateway));
        }
    }
}
