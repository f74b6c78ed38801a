//! What the switch reports about one endpoint.

use alloc::{string::String, vec::Vec};
use core::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::Rule;

/// The state of one endpoint of the switch, for display.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// The endpoint's IP addresses.
    pub addresses: Vec<IpAddr>,
    /// The endpoint's VLAN, or 0 for none.
    pub vlan: u16,
    /// The group in which the endpoint shares ports.
    pub group: Option<String>,
    /// Whether the endpoint is draining, so that the rest of its group gets new connections.
    pub leaving: bool,
    /// The endpoint's first 512 rules.
    pub rules: Vec<Rule>,
    /// The first 512 source ports of the flows that the endpoint has opened.
    pub ports_in_use: Vec<Rule>,
    /// The host's ports that the endpoint may reach.
    pub grants: Vec<Rule>,
    /// The number of the endpoint's flows.
    pub flows: usize,
    /// The number of frames that the switch has received from the endpoint.
    pub frames_from: u64,
    /// The number of frames that the switch has sent to the endpoint.
    pub frames_to: u64,
    /// The number of the worker that has the endpoint's link, if the switch has several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub worker: Option<u8>,
}

impl Report {
    /// The most rules, and the most ports in use, that a report lists.
    pub const MAX_LISTED: usize = 512;
}
