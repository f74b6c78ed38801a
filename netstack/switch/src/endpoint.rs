//! One stack behind the switch.

use alloc::{string::String, vec::Vec};
use core::net::IpAddr;

use pinnace_dma::Mac;
use pinnace_time::Instant;
use serde::{Deserialize, Serialize};

use crate::{
    PortId, Rule,
    hash::{HashMap, KeyedHasher},
    packet::PackedIp,
};

/// What is known of an endpoint when it joins.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct EndpointConfig {
    /// The user that it belongs to. Root may take any address.
    pub owner: u32,
    /// Whether it is the host's kernel, which is given only what has been checked in full.
    pub is_host: bool,
    /// Its addresses. `None` means the shared ones.
    pub addresses: Option<Vec<IpAddr>>,
    /// Endpoints of one owner that name the same group may share a port.
    pub group: Option<String>,
    /// The host's ports that it may reach at the alias address.
    pub grants: Vec<Rule>,
}

/// Why an endpoint does not get what it asks for. Nothing has then changed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[non_exhaustive]
pub enum EndpointError {
    /// Another endpoint has the port.
    #[error(
        "{0} is taken by another endpoint; choose another port, or share it by running both as one user with the same --group"
    )]
    Taken(Rule),
    /// The rule contradicts itself.
    #[error("{0} is no rule: TCP and UDP need a port, and other protocols have none")]
    BadRule(Rule),
    /// The address is not for this endpoint.
    #[error(
        "the address {0} is not for this user; use the shared one, or start the switch with a --pool that holds it"
    )]
    NotInPool(IpAddr),
    /// It is a router's, another user's, or nobody's.
    #[error("the address {0} is a router's, another user's or not a machine's; choose another")]
    AddressTaken(IpAddr),
    /// The endpoint's addresses are in different VLANs.
    #[error("the address {0} is in another VLAN than the endpoint's others")]
    OtherVlan(IpAddr),
    /// A table is full.
    #[error("there may be at most {0} {1}")]
    Limit(usize, String),
}

pub struct Endpoint {
    pub config: EndpointConfig,
    pub addresses: Vec<PackedIp>,
    pub vlan: u16,
    /// What it last sent from.
    pub mac: Option<Mac>,
    pub rules: Vec<Rule>,
    pub is_draining: bool,
    /// It has asked for routers, and so hears them.
    pub wants_router_adverts: bool,
    /// Its DHCP transaction, and the Ethernet address in it.
    pub dhcp: Option<([u8; 4], Mac)>,
    /// The address that it has leased.
    pub lease: Option<PackedIp>,
    /// The neighbours that it has asked for.
    pub queries: HashMap<PackedIp, NeighbourQuery>,
}

pub struct NeighbourQuery {
    /// The address that it asked from.
    pub from: PackedIp,
    /// The address that it knows the neighbour by.
    pub known_as: PackedIp,
    /// What it was told, unless it is waiting.
    pub resolved: Option<Mac>,
    pub until: Instant,
}

impl Endpoint {
    pub fn new(config: EndpointConfig, vlan: u16, hasher: KeyedHasher) -> Self {
        Self {
            config,
            addresses: Vec::new(),
            vlan,
            mac: None,
            rules: Vec::new(),
            is_draining: false,
            wants_router_adverts: false,
            dhcp: None,
            lease: None,
            queries: HashMap::with_hasher(hasher),
        }
    }

    #[inline]
    pub fn has(&self, address: PackedIp) -> bool {
        self.addresses.contains(&address)
    }

    /// Whether each connection to its listeners gets a flow. In a group that keeps it where
    /// it began. For the host it lets ICMP errors be checked.
    #[inline]
    pub fn is_tracked(&self) -> bool {
        self.config.group.is_some() || self.config.is_host
    }

    pub fn shares_with(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.config, &other.config);
        ours.group.is_some() && (ours.owner, &ours.group) == (theirs.owner, &theirs.group)
    }
}

/// Every endpoint, by its port.
#[derive(Default)]
pub struct Endpoints(pub Vec<Option<Endpoint>>);

impl Endpoints {
    pub fn iter(&self) -> impl Iterator<Item = (PortId, &Endpoint)> {
        (0..).zip(&self.0).filter_map(|(port, it)| Some((PortId(port), it.as_ref()?)))
    }
}

impl core::ops::Index<PortId> for Endpoints {
    type Output = Endpoint;

    #[inline(always)]
    fn index(&self, port: PortId) -> &Endpoint {
        self.0[port.index()].as_ref().expect("the port is an attached endpoint's")
    }
}

impl core::ops::IndexMut<PortId> for Endpoints {
    #[inline(always)]
    fn index_mut(&mut self, port: PortId) -> &mut Endpoint {
        self.0[port.index()].as_mut().expect("the port is an attached endpoint's")
    }
}
