//! The link's MTU, hop limit and name servers. The configuration overrides a lease and routers.

use alloc::vec::Vec;
use core::net::IpAddr;

use pinnace_discovery::dhcp::Lease;
use pinnace_time::Instant;
use pinnace_wire::address::is_unicast;

use crate::{Config, egress::HOP_LIMIT};

/// Every IPv6 link carries packets of this size.
const MIN_MTU_V6: u16 = 1280;
const MAX_ADVERTISED_SERVERS: usize = 3;

pub struct Settings {
    /// Whether addresses are probed for other users.
    pub probes: bool,
    pub hop_limit_v6: u8,
    link_mtu: u16,
    configured_mtu: Option<u16>,
    leased_mtu: Option<u16>,
    advertised_mtu: Option<u16>,
    configured_servers: Vec<IpAddr>,
    leased_servers: Vec<IpAddr>,
    /// The name servers that routers have named, and when each expires.
    advertised_servers: Vec<(IpAddr, Instant)>,
}

impl Settings {
    pub fn new(config: &Config, link_mtu: u16) -> Self {
        Self {
            probes: config.probes,
            hop_limit_v6: HOP_LIMIT,
            link_mtu,
            configured_mtu: config.mtu,
            leased_mtu: None,
            advertised_mtu: None,
            configured_servers: config.name_servers.clone(),
            leased_servers: Vec::new(),
            advertised_servers: Vec::new(),
        }
    }

    /// The MTU of one IP version. A lease's is that of the link, so it holds for IPv6 too.
    pub fn mtu(&self, is_ipv6: bool) -> u16 {
        let advertised = self.advertised_mtu.filter(|_| is_ipv6);
        let learned = advertised.into_iter().chain(self.leased_mtu).min();
        let mtu = self.configured_mtu.or(learned).unwrap_or(u16::MAX);
        mtu.max(if is_ipv6 { MIN_MTU_V6 } else { 0 }).min(self.link_mtu)
    }

    pub fn name_servers(&self) -> Vec<IpAddr> {
        let advertised = self.advertised_servers.iter().map(|&(server, _)| server);
        match self.configured_servers.is_empty() {
            true => self.leased_servers.iter().copied().chain(advertised).collect(),
            false => self.configured_servers.clone(),
        }
    }

    pub fn set_lease(&mut self, lease: Option<&Lease>) {
        self.leased_mtu = lease.and_then(|it| it.mtu);
        self.leased_servers =
            lease.iter().flat_map(|it| &it.name_servers).map(|&it| it.into()).collect();
    }

    /// Takes a router's MTU, unless IPv6 cannot work with it.
    pub fn advertise_mtu(&mut self, mtu: u32) {
        let mtu = u16::try_from(mtu).unwrap_or(u16::MAX);
        self.advertised_mtu = Some(mtu).filter(|&it| it >= MIN_MTU_V6).or(self.advertised_mtu);
    }

    /// Adds or renews a name server that a router has named.
    pub fn advertise_server(&mut self, server: IpAddr, until: Instant) {
        let servers = &mut self.advertised_servers;
        if let Some(known) = servers.iter_mut().find(|it| it.0 == server) {
            known.1 = until;
        } else if servers.len() < MAX_ADVERTISED_SERVERS && is_unicast(server) {
            servers.push((server, until));
        }
    }

    /// Drops the name servers that have expired, and returns when the next one does.
    pub fn expire(&mut self, now: Instant) -> Instant {
        self.advertised_servers.retain(|&(_, until)| now < until);
        self.advertised_servers.iter().map(|it| it.1).fold(Instant::NEVER, Instant::min)
    }
}
