//! What the control process and a packet process say to each other.

use std::collections::BTreeMap;

use pinnace_attach::Network;
use pinnace_switch::{EndpointConfig, Report, Rule};
use serde::{Deserialize, Serialize};

/// An endpoint's number, which is never used again.
pub type Id = u64;
/// The host's. The VMs' follow.
pub const HOST: Id = 0;

/// Each is answered with one piece of [`News`].
#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    /// With a ring and the bell that wakes the switch. `Done` comes with the endpoint's bell.
    AttachRing {
        id: Id,
        joiner: EndpointConfig,
        rules: Vec<Rule>,
        offloads: bool,
    },
    /// With one end of a datagram socket pair.
    AttachDatagrams(Id, EndpointConfig),
    /// With a VM's stream socket.
    Plug(Id),
    Claim(Id, Rule),
    Release(Id, Rule),
    Leave(Id),
    Detach(Id),
    Report(Id),
    Totals,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum News {
    Done,
    Refused(String),
    Report(Report),
    /// The uplink's counters, and the drops.
    Totals(BTreeMap<String, u64>, BTreeMap<String, u64>),
    /// The first message, with the name of the host's TAP.
    Ready(Network, Option<String>),
    /// These may come at any time. After a failure it exits.
    Failed(String),
    Notice(String),
    Unplugged(Id, String),
}
