//! The messages between the control process and a packet process.

use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
};

use ipnet::IpNet;
use pinnace_attach::Network;
use pinnace_switch::{EndpointChange, EndpointConfig, Report, Rule};
use serde::{Deserialize, Serialize};

/// The number by which both processes know an endpoint. Unlike a switch port, it is never reused.
pub type EndpointId = u64;
/// The host's kernel. The VMs have the numbers that follow, in the order of their flags.
pub const HOST: EndpointId = 0;

/// How an endpoint's frames travel.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum LinkKind {
    /// The ring and the eventfd that wakes the switch come with the command, and the endpoint's
    /// doorbell comes with the reply.
    Ring { offloads: bool },
    /// One end of a usnetd client's datagram socket pair comes with the command.
    Datagrams,
}

/// The worker that has the link of the host or of a VM.
pub fn fixed_worker(id: EndpointId, workers: u8) -> u8 {
    (id % EndpointId::from(workers)).to_le_bytes()[0]
}

/// A request from the control process. Each gets one reply: [`Message::Done`] or
/// [`Message::Refused`], unless it says otherwise.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Command {
    /// Adds an endpoint. The worker that is to have its link also gets the link's descriptors.
    Attach { id: EndpointId, config: EndpointConfig, rules: Vec<Rule>, link: LinkKind },
    /// Gives a VM's endpoint a link: the stream socket that comes with the command.
    ConnectVm(EndpointId),
    /// Adds a rule to an endpoint.
    Claim(EndpointId, Rule),
    /// Takes back the last `Claim`, which another worker has refused.
    UndoClaim(EndpointId, Rule),
    /// Removes a rule from an endpoint.
    Release(EndpointId, Rule),
    /// Sends new connections to the rest of an endpoint's group.
    Drain(EndpointId),
    /// Applies what another worker has learned about an endpoint.
    Apply(EndpointId, EndpointChange),
    /// Forwards an endpoint's last frames, and removes it.
    Detach(EndpointId),
    /// The reply is a [`Message::Report`].
    Report(EndpointId),
    /// The reply is a [`Message::Totals`].
    Totals,
    /// Replaces the shared addresses and the gateways.
    SetNetwork(Vec<IpNet>, Vec<IpAddr>),
    /// The reply is a [`Message::Ports`], with the TCP ports at which guests listen on the shared
    /// addresses.
    ListeningPorts,
    /// Like `ListeningPorts`, and also for the ports from which guests have opened connections.
    UsedPorts,
    /// Appends the flows to the file that comes with the command.
    SaveFlows,
    /// Reads an earlier switch's flows from the file that comes with the command.
    LoadFlows,
}

/// What a packet process sends: a reply to a [`Command`], or a notification.
#[derive(Debug, Serialize, Deserialize)]
pub enum Message {
    /// The command has been carried out.
    Done,
    /// The command has changed nothing, for this reason.
    Refused(String),
    /// An endpoint's rules and counters.
    Report(Report),
    /// The uplink's counters, and the switch's drops by reason.
    Totals(BTreeMap<String, u64>, BTreeMap<String, u64>),
    /// Some of the guests' TCP ports.
    Ports(Vec<SocketAddr>),
    /// The first notification.
    Ready {
        network: Network,
        /// The name of the host's TAP.
        host_tap: Option<String>,
        /// Why the host's sockets that are bound to the interface get no replies, if they do not.
        bound_failure: Option<String>,
    },
    /// The last notification: the process exits because of this error.
    Failed(String),
    /// A notification for the operator.
    Notice(String),
    /// A notification that an endpoint's link has failed, for this reason, and has been closed.
    LinkFailed(EndpointId, String),
    /// A notification that the other workers must apply a change.
    Changed(EndpointId, EndpointChange),
}
