//! The protocol's messages. Their names and fields are the JSON that is sent.

use std::{
    collections::BTreeMap,
    net::{IpAddr, Ipv4Addr},
};

use ipnet::IpNet;
use pinnace_wire::{Report, Rule};
use serde::{Deserialize, Serialize};

/// Where the switch listens unless it is told otherwise.
pub const DEFAULT_SOCKET: &str = "/run/usnetd.socket";

/// The version of this protocol. Within a version, fields and messages are only ever added.
pub const VERSION: u32 = 1;

/// A client's first message.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Attaches an endpoint. Two descriptors follow the line's: a ring, of which the client is the
    /// `Guest` side, and an eventfd by which it wakes the switch. The reply is a
    /// [`Reply::Welcome`].
    Attach(Attach),
    /// Asks for the switch's state. The reply is a [`Reply::Status`].
    Status,
}

/// The requests that only Pinnace's own programs make.
#[doc(hidden)]
#[derive(Debug, Serialize, Deserialize)]
pub enum ExtendedRequest {
    /// A [`Request::Attach`] with one more field. If `booting` is set, the rest of the endpoint's
    /// group gets new connections until the endpoint accepts one from the switch.
    Attach {
        #[serde(flatten)]
        attach: Attach,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        booting: bool,
    },
    /// Keeps a switch running that was started with `--confirm-within`. The reply is a
    /// [`Reply::Done`].
    Confirm,
}

/// What an endpoint asks for.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Attach {
    /// The client's [`VERSION`].
    pub version: u32,
    /// The endpoint's name, as the switch's status and metrics show it.
    pub name: String,
    /// The uplink's interface name or PCI address. By default the first uplink.
    pub uplink: Option<String>,
    /// The endpoint's own IP addresses, or `None` for the shared ones. With an empty list it may
    /// lease one by DHCP.
    pub addresses: Option<Vec<IpAddr>>,
    /// The ports that the endpoint claims.
    pub rules: Vec<Rule>,
    /// The name of a group whose members share these ports.
    pub group: Option<String>,
    /// The ports on the host's loopback that the endpoint may reach at the alias address.
    pub grants: Vec<Rule>,
    /// Whether frames must reach the endpoint as they would from a wire: within the MTU, and with
    /// complete checksums.
    pub no_offloads: bool,
}

/// A request from an attached endpoint. The reply is [`Reply::Done`] or [`Reply::Refused`].
#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    /// Claims a port.
    Claim(Rule),
    /// Releases a port.
    Release(Rule),
    /// Sends new connections to the rest of the endpoint's group. Its open connections continue.
    Leave,
}

/// A message from the switch to a client.
#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    /// The endpoint has joined. The ring's doorbell comes with this message, to be waited on
    /// edge-triggered.
    Welcome(Network),
    /// A file that holds a [`Status`] as JSON comes with this message.
    Status,
    /// The order has been carried out.
    Done,
    /// The request has changed nothing, for this reason.
    Refused(String),
    /// The endpoint has been evicted for this reason, and should not rejoin.
    Evicted(String),
}

/// An uplink's network. The switch always accepts frames that need checksum or segmentation
/// offload.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Network {
    /// The uplink's MAC address.
    pub mac: [u8; 6],
    /// The size of the largest IP packet that the uplink carries.
    pub mtu: u16,
    /// The addresses that the uplink's endpoints share.
    pub addresses: Vec<IpNet>,
    /// The default gateways.
    pub gateways: Vec<IpAddr>,
    /// The address at which endpoints reach the host's loopback.
    pub alias: Ipv4Addr,
}

/// The state of a switch.
#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    /// The state of each uplink.
    pub uplinks: Vec<UplinkStatus>,
}

/// The state of one uplink.
#[derive(Debug, Serialize, Deserialize)]
pub struct UplinkStatus {
    /// The uplink's interface name or PCI address.
    pub name: String,
    /// The uplink's addresses and MTU.
    #[serde(flatten)]
    pub network: Network,
    /// The uplink's frame counts and its link's own counters, by name.
    pub counters: BTreeMap<String, u64>,
    /// The frames that the switch has dropped, by reason.
    pub drops: BTreeMap<String, u64>,
    /// The uplink's endpoints.
    pub endpoints: Vec<EndpointStatus>,
}

/// The state of one endpoint.
#[derive(Debug, Serialize, Deserialize)]
pub struct EndpointStatus {
    /// The name that the endpoint gave.
    pub name: String,
    /// The kind of endpoint: `host`, `ring`, `usnetd` or `vm`.
    pub kind: String,
    /// The client's user ID, as the kernel reported it.
    pub uid: u32,
    /// The client's process ID, as the kernel reported it.
    pub pid: Option<i32>,
    /// The endpoint's rules and counters.
    #[serde(flatten)]
    pub report: Report,
}
