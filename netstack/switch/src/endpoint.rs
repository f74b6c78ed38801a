//! Endpoints: the network stacks that are attached to the switch.

use alloc::{string::String, vec::Vec};
use core::net::IpAddr;

use pinnace_dma::Mac;
use pinnace_time::Instant;
use serde::{Deserialize, Serialize};

use crate::{
    PortId, Rule, Worker,
    hash::{HashMap, KeyedHasher},
    packet::PackedIp,
};

/// The configuration with which an endpoint attaches.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct EndpointConfig {
    /// The user ID of the endpoint's owner. Root may take any address.
    pub owner: u32,
    /// Whether the endpoint is the host's kernel, which gets only fully validated packets.
    pub is_host: bool,
    /// The endpoint's addresses. `None` means the shared ones.
    pub addresses: Option<Vec<IpAddr>>,
    /// The endpoint's group. Endpoints of one owner that name the same group may share a port.
    pub group: Option<String>,
    /// The host's ports that the endpoint may reach at the alias address.
    pub grants: Vec<Rule>,
    /// A number that the endpoint keeps when the switch restarts, so that a group's connections
    /// are spread as they were before.
    pub identity: Option<u64>,
    /// Whether the endpoint has yet to boot. The rest of its group gets new connections until it
    /// has accepted one from the switch.
    pub is_booting: bool,
    /// The [index](crate::Worker::index) of the worker that has the endpoint's link.
    pub worker: u8,
    /// With several workers, a number that no recent endpoint has had.
    pub serial: u32,
}

/// Why the switch refused to attach an endpoint or to add a rule. Nothing has been changed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[non_exhaustive]
pub enum EndpointError {
    /// Another endpoint has claimed the port, or has flows from it.
    #[error(
        "{0} is taken by another endpoint; for a second site, give it an address in the switch's --private range and proxy to it by host name (see \"Several services on one address\" in the manual); for a copy of the same site, run both as one user with the same --group"
    )]
    Taken(Rule),
    /// The rule's port does not suit its protocol, or its address is not the endpoint's.
    #[error(
        "the rule {0} is invalid: TCP and UDP need a port, other protocols take none, ICMPv6 is written as icmp, and any address must be the endpoint's own"
    )]
    BadRule(Rule),
    /// The address is neither shared nor in a pool, and the owner is not root.
    #[error(
        "this user may not take the address {0}; use the shared one, or start the switch with a --pool or a --private range that holds it"
    )]
    NotInPool(IpAddr),
    /// The address belongs to a router or another user, or is not unicast.
    #[error(
        "the address {0} belongs to a router or another user, or is not unicast; choose another"
    )]
    AddressTaken(IpAddr),
    /// The endpoint's addresses are in different VLANs.
    #[error("the address {0} is in another VLAN than the endpoint's others")]
    OtherVlan(IpAddr),
    /// The endpoint would have both private addresses and others.
    #[error("an endpoint cannot have both private addresses and others, such as {0}")]
    PartlyPrivate(IpAddr),
    /// A limit was reached. The fields are the limit and what it counts.
    #[error("there may be at most {0} {1}")]
    Limit(usize, String),
}

/// The state of an attached endpoint.
pub struct Endpoint {
    pub config: EndpointConfig,
    pub addresses: Vec<PackedIp>,
    pub vlan: u16,
    /// The source MAC address of the endpoint's last frame.
    pub mac: Option<Mac>,
    pub rules: Vec<Rule>,
    /// Whether the last rule that was claimed brought the last of the addresses with it.
    pub claim_gave_address: bool,
    pub is_draining: bool,
    /// Whether the first packet to one of the endpoint's listeners opens a flow. In a group, the
    /// flow keeps a connection on the member that accepted it. For the host, it lets ICMP errors be
    /// checked. With several workers, it ends the search for the right one. Other endpoints' TCP
    /// connections get a flow once they are established.
    pub is_tracked: bool,
    /// Whether the endpoint's addresses are private.
    pub is_private: bool,
    /// Whether the endpoint has sent a router solicitation, and so gets router advertisements.
    pub wants_router_adverts: bool,
    /// The transaction ID and client MAC address of the endpoint's last DHCP request.
    pub dhcp: Option<([u8; 4], Mac)>,
    /// The address that the endpoint has leased by DHCP.
    pub lease: Option<PackedIp>,
    /// The endpoint's ARP and neighbour discovery queries, by the address to resolve.
    pub queries: HashMap<PackedIp, NeighbourQuery>,
}

/// An endpoint's request for a neighbour's MAC address. It is kept after the answer, so that the
/// endpoint can be told of changes.
pub struct NeighbourQuery {
    /// The source address of the request.
    pub from: PackedIp,
    /// The address that the endpoint asked for, which may be a stand-in for the real router's.
    pub known_as: PackedIp,
    /// The MAC address that the endpoint was last given, or `None` while it waits.
    pub resolved: Option<Mac>,
    pub until: Instant,
}

impl Endpoint {
    pub fn new(config: EndpointConfig, vlan: u16, worker: Worker, hasher: KeyedHasher) -> Self {
        Self {
            is_tracked: config.group.is_some() || config.is_host || worker.count() > 1,
            config,
            addresses: Vec::new(),
            vlan,
            mac: None,
            rules: Vec::new(),
            claim_gave_address: false,
            is_draining: false,
            is_private: false,
            wants_router_adverts: false,
            dhcp: None,
            lease: None,
            queries: HashMap::with_hasher(hasher),
        }
    }

    /// Whether `address` is one of the endpoint's.
    #[inline]
    pub fn has(&self, address: PackedIp) -> bool {
        self.addresses.contains(&address)
    }

    /// Whether the two endpoints have the same owner and group, and so may share ports.
    pub fn shares_with(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.config, &other.config);
        ours.group.is_some() && (ours.owner, &ours.group) == (theirs.owner, &theirs.group)
    }
}

/// All endpoints, indexed by switch port.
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
