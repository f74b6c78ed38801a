//! Why the switch drops a frame.

use pinnace_wire::ParseError;

pinnace_dma::counters! {
    /// Why the switch dropped a frame.
    pub enum DropReason counted by Drops {
        /// A header is truncated or inconsistent.
        Malformed = "malformed",
        /// A checksum is wrong.
        BadChecksum = "bad_checksum",
        /// The frame is not ARP or IP, or has IP options, extension headers or an ICMP type that
        /// the switch does not forward.
        Unsupported = "unsupported",
        /// The frame's offload request does not match its headers.
        BadOffload = "bad_offload",
        /// The destination is not a local address.
        NotForUs = "not_for_us",
        /// The VLAN tag is not that of the destination, or an endpoint sent a tagged frame.
        WrongVlan = "wrong_vlan",
        /// A packet from the uplink has a source that is local or not unicast.
        BadSource = "bad_source",
        /// The packet matches no flow and no rule.
        Unsolicited = "unsolicited",
        /// An endpoint sent from an address or a port that is not its own.
        Spoofed = "spoofed",
        /// An endpoint sent to a port of the host that it was not granted.
        NotGranted = "not_granted",
        /// The packet would have passed between a private address and the uplink.
        Private = "private",
        /// The switch has just started, and the packet may be for an endpoint that has yet to
        /// rejoin.
        Restarting = "restarting",
        /// The packet would open a flow, and its endpoint has reached its quota.
        FlowsFull = "flows_full",
        /// The endpoint has too many unanswered neighbour queries.
        NeighboursFull = "neighbours_full",
        /// An ICMP error quotes a packet that no endpoint can have sent.
        BadQuote = "bad_quote",
        /// A fragment overlaps another, is too short, or is of a kind of packet that may not be
        /// fragmented.
        BadFragment = "bad_fragment",
        /// The first fragment of this fragment's packet did not arrive in time.
        OrphanFragment = "lone_fragment",
        /// The frame exceeds the MTU of the destination's link.
        TooLong = "too_long",
        /// The destination's transmit queue is full.
        QueueFull = "queue_full",
        /// The worker that the frame was handed to had no room for it.
        WorkerBusy = "worker_busy",
        /// The frame's endpoint was not attached to the worker that the frame was handed to.
        Detached = "detached",
        /// There was no buffer for a copy or a reply.
        NoBuffer = "no_buffer",
    }
}

impl From<smoltcp::wire::Error> for DropReason {
    fn from(_: smoltcp::wire::Error) -> Self {
        Self::Malformed
    }
}

impl From<pinnace_discovery::Invalid> for DropReason {
    fn from(_: pinnace_discovery::Invalid) -> Self {
        Self::Malformed
    }
}

impl From<ParseError> for DropReason {
    #[inline]
    fn from(error: ParseError) -> Self {
        match error {
            ParseError::Malformed => Self::Malformed,
            ParseError::BadChecksum => Self::BadChecksum,
        }
    }
}
