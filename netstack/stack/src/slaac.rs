//! IPv6 addresses and a router from router advertisements (RFC 4861 and 4862).
//!
//! smoltcp reads only one prefix of an advertisement, so this walks the options itself.

use alloc::vec::Vec;
use core::{
    net::{IpAddr, Ipv6Addr},
    time::Duration,
};

use ipnet::{IpNet, Ipv6Net};
use pinnace_time::Instant;
use pinnace_wire::{
    IpHeader,
    address::{LINK_LOCAL_PREFIX, with_eui64},
};
use smoltcp::wire::{
    ETHERNET_HEADER_LEN, EthernetAddress, Icmpv6Packet, NdiscOption, NdiscOptionType,
    NdiscPrefixInfoFlags, NdiscRepr,
};

use crate::{DropReason, network::Network};

const ALL_ROUTERS: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 2);
const SOLICITATIONS: u8 = 3;
const SOLICIT_INTERVAL: Duration = Duration::from_secs(4);
const MAX_PREFIXES: usize = 4;
/// An advertisement cannot shorten an address's lifetime below this (RFC 4862, 5.5.3 e).
const TWO_HOURS: Duration = Duration::from_secs(7200);

/// The state of stateless address autoconfiguration.
#[derive(Default)]
pub struct Slaac {
    /// Each configured address, and when it expires.
    addresses: Vec<(IpNet, Instant)>,
    router: Option<(Ipv6Addr, Instant)>,
    solicited: u8,
    solicit_at: Instant,
}

impl Slaac {
    /// Starts the router solicitations again.
    pub fn restart(&mut self) {
        (self.solicited, self.solicit_at) = (0, Instant::default());
    }

    /// Processes a frame that holds a router advertisement.
    pub fn advertisement(&mut self, frame: &[u8], network: &mut Network) -> Result<(), DropReason> {
        let packet = frame.get(ETHERNET_HEADER_LEN..).unwrap_or_default();
        let header = IpHeader::parse_v6(packet)?;
        let (IpAddr::V6(router), IpAddr::V6(destination)) = (header.source, header.destination)
        else {
            return Err(DropReason::Malformed);
        };
        let message = Icmpv6Packet::new_checked(header.payload(packet)?)?;
        if !message.verify_checksum(&router, &destination) {
            return Err(DropReason::BadChecksum);
        }
        if header.hop_limit != u8::MAX || !router.is_unicast_link_local() {
            return Err(DropReason::BadSource);
        }
        let mut changed = false;
        let mut options = message.payload();
        while let Ok(option) = NdiscOption::new_checked(options) {
            let len = usize::from(option.data_len()) * 8;
            let Some(rest) = options.get(len..).filter(|_| len > 0) else { break };
            if option.option_type() == NdiscOptionType::PrefixInformation {
                changed |= self.prefix(&option, network);
            }
            options = rest;
        }
        let lifetime = Duration::from_secs(message.router_lifetime().secs());
        if self.router.map_or(!lifetime.is_zero(), |(current, _)| current == router) {
            changed |= self.router.replace((router, network.now + lifetime)).is_none();
            network.addresses.set_gateway(true, Some(router.into()));
            self.solicit_at = Instant::NEVER;
        }
        if changed {
            network.reconfigure();
        }
        Ok(())
    }

    /// Processes one prefix information option. Returns whether it added an address.
    fn prefix(&mut self, option: &NdiscOption<&[u8]>, network: &mut Network) -> bool {
        let flags = option.prefix_flags();
        if !flags.contains(NdiscPrefixInfoFlags::ADDRCONF)
            || option.prefix_len() != 64
            || option.prefix().is_unicast_link_local()
            || option.preferred_lifetime() > option.valid_lifetime()
        {
            return false;
        }
        let ours = with_eui64(option.prefix(), network.egress.link.mac);
        let end = network.now + Duration::from_secs(option.valid_lifetime().secs());
        if let Some((_, until)) = self.addresses.iter_mut().find(|(net, _)| net.addr() == ours) {
            *until = end.max((*until).min(network.now + TWO_HOURS));
            return false;
        }
        let on_link = flags.contains(NdiscPrefixInfoFlags::ON_LINK);
        let net = Ipv6Net::new_assert(ours, if on_link { 64 } else { 128 }).into();
        let added =
            end > network.now && self.addresses.len() < MAX_PREFIXES && network.addresses.add(net);
        if added {
            self.addresses.push((net, end));
        }
        added
    }

    /// Sends a solicitation if one is due, and expires addresses and the router. Returns when to
    /// call this again.
    pub fn update(&mut self, network: &mut Network) -> Instant {
        let (now, mac) = (network.now, network.egress.link.mac);
        if self.solicit_at <= now {
            let message = NdiscRepr::RouterSolicit { lladdr: Some(EthernetAddress(mac.0).into()) };
            network.egress.multicast(with_eui64(LINK_LOCAL_PREFIX, mac), ALL_ROUTERS, message);
            self.solicited += 1;
            let more = self.solicited < SOLICITATIONS;
            self.solicit_at = if more { now + SOLICIT_INTERVAL } else { Instant::NEVER };
        }
        let mut changed = self.router.take_if(|(_, until)| *until <= now).is_some();
        if changed {
            network.addresses.set_gateway(true, None);
        }
        for (net, _) in self.addresses.extract_if(.., |(_, until)| *until <= now) {
            network.addresses.remove(net);
            changed = true;
        }
        if changed {
            network.reconfigure();
        }
        let ends = self.addresses.iter().map(|&(_, until)| until);
        ends.chain(self.router.map(|(_, until)| until)).fold(self.solicit_at, Instant::min)
    }
}
