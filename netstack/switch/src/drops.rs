//! Why the switch drops a frame.

use pinnace_wire::ParseError;

pinnace_dma::counters! {
    /// Why the switch dropped a frame.
    pub enum DropReason counted by Drops {
        /// A header is cut short, or contradicts itself.
        Malformed = "malformed",
        /// A checksum is wrong.
        BadChecksum = "bad_checksum",
        /// It is not ARP or IP, or has IP options, extension headers or an ICMP type that is not passed on.
        Unsupported = "unsupported",
        /// Its offload request does not match its headers.
        BadOffload = "bad_offload",
        /// Its destination is nobody here.
        NotForUs = "not_for_us",
        /// Its VLAN tag is not its destination's, or an endpoint sent a tag.
        WrongVlan = "wrong_vlan",
        /// It came from the wire with a source that cannot be there.
        BadSource = "bad_source",
        /// No flow and no rule asks for it.
        Unsolicited = "unsolicited",
        /// An endpoint sent it from an address or a port that is not its own.
        Spoofed = "spoofed",
        /// An endpoint sent it to a port of the host that it was not granted.
        NotGranted = "not_granted",
        /// It would start a flow, and its endpoint may have no more.
        FlowsFull = "flows_full",
        /// Its endpoint is asking for too many neighbours.
        NeighboursFull = "neighbours_full",
        /// It is an ICMP error about no packet that was sent from here.
        BadQuote = "bad_quote",
        /// It is a fragment that overlaps, is too short, or is of something that may not be in pieces.
        BadFragment = "bad_fragment",
        /// It is a fragment whose first did not come in time.
        OrphanFragment = "lone_fragment",
        /// It is longer than its destination's link carries.
        TooLong = "too_long",
        /// Its destination is not taking frames.
        QueueFull = "queue_full",
        /// There was no buffer for a copy or an answer.
        NoBuffer = "no_buffer",
    }
}

impl From<smoltcp::wire::Error> for DropReason {
    fn from(_: smoltcp::wire::Error) -> Self {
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
