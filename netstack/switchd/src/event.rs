//! What a running switch reports to its operator.

use std::net::SocketAddr;

use pinnace_attach::Network;

/// Something that the operator may want to know.
#[derive(Clone, Copy, Debug)]
pub enum Event<'a> {
    /// A previous switch had left changes on the host, and they have been undone.
    Recovered,
    /// A sentence on the kind and the interface that were chosen for an `auto` uplink.
    Chosen(&'a str),
    /// A client has confirmed the switch, which now keeps running.
    Confirmed,
    /// An uplink is being served. The fields are its name, its network and the host's TAP.
    Serving(&'a str, &'a Network, Option<&'a str>),
    /// The switch serves its metrics at this address.
    Exporting(SocketAddr),
    /// Clients can join.
    Ready,
    /// An uplink's name, and a message about it. The message may hold text from a client.
    Notice(&'a str, &'a str),
}
