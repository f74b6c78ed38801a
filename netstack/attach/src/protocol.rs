//! The messages.

use std::{
    collections::BTreeMap,
    net::{IpAddr, Ipv4Addr},
};

use ipnet::IpNet;
use pinnace_wire::{Report, Rule};
use serde::{Deserialize, Serialize};

/// Where the switch listens unless it is told otherwise.
pub const DEFAULT_SOCKET: &str = "/run/usnetd.socket";

/// The version of this protocol. Within one, fields and messages are only added.
pub const VERSION: u32 = 1;

/// A client's first message.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Join. After the line come a ring, of which the client is the `Guest` side, and an
    /// eventfd by which it wakes the switch. The answer is a [`Reply::Welcome`].
    Attach(Attach),
    /// The answer is a [`Reply::Status`].
    Status,
}

/// What an endpoint asks for.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Attach {
    /// The client's [`VERSION`].
    pub version: u32,
    /// What to call it, for people.
    pub name: String,
    /// The uplink's interface or PCI address. By default the first.
    pub uplink: Option<String>,
    /// Its addresses. By default the shared ones. With none, it may lease one.
    pub addresses: Option<Vec<IpAddr>>,
    /// Its ports.
    pub rules: Vec<Rule>,
    /// The group in which it shares them.
    pub group: Option<String>,
    /// The host's ports that it may reach at the alias address.
    pub grants: Vec<Rule>,
    /// Whether its frames must come as from a wire: cut to size, with finished checksums.
    pub no_offloads: bool,
}

/// What an endpoint says on its line. Each is answered with `Done` or `Refused`.
#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    /// Take a port.
    Claim(Rule),
    /// Give one back.
    Release(Rule),
    /// Let the rest of the group have the new connections.
    Leave,
}

/// What the switch says on a line.
#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    /// The endpoint has joined. With this comes a descriptor to wait on, edge-triggered,
    /// which is the ring's doorbell.
    Welcome(Network),
    /// With this comes a file that holds a [`Status`].
    Status,
    /// It is done.
    Done,
    /// Nothing has changed, for this reason.
    Refused(String),
    /// The endpoint has been put out, for this reason, and should not come back.
    Evicted(String),
}

/// An uplink's network. The switch always takes checksum and segmentation offload.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Network {
    /// The uplink's Ethernet address.
    pub mac: [u8; 6],
    /// The largest IP packet that it carries.
    pub mtu: u16,
    /// The shared addresses.
    pub addresses: Vec<IpNet>,
    /// The default routers.
    pub gateways: Vec<IpAddr>,
    /// The address that leads to the host's loopback.
    pub alias: Ipv4Addr,
}

/// The state of a switch.
#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    /// Each of its uplinks.
    pub uplinks: Vec<UplinkStatus>,
}

/// The state of one uplink.
#[derive(Debug, Serialize, Deserialize)]
pub struct UplinkStatus {
    /// As on the command line.
    pub name: String,
    /// Its addresses.
    #[serde(flatten)]
    pub network: Network,
    /// Frames, and what its link has dropped.
    pub counters: BTreeMap<String, u64>,
    /// What the switch has dropped, by reason.
    pub drops: BTreeMap<String, u64>,
    /// Its endpoints.
    pub endpoints: Vec<EndpointStatus>,
}

/// The state of one endpoint.
#[derive(Debug, Serialize, Deserialize)]
pub struct EndpointStatus {
    /// What it calls itself.
    pub name: String,
    /// `host`, `ring`, `usnetd` or `vm`.
    pub kind: String,
    /// Its user, as the kernel told it.
    pub uid: u32,
    /// Its process, likewise.
    pub pid: Option<i32>,
    /// Its rules and counters.
    #[serde(flatten)]
    pub report: Report,
}
