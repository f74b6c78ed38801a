//! Every reason for which the stack drops a frame or a connection.

use pinnace_tcp::DiscardReason;
use pinnace_wire::ParseError;

pinnace_dma::counters! {
    /// Why a frame or a connection was dropped.
    pub enum DropReason counted by Drops {
        /// A header is truncated or inconsistent.
        Malformed = "dropped_malformed",
        /// A checksum is wrong.
        BadChecksum = "dropped_bad_checksum",
        /// The frame is addressed to another host.
        NotForUs = "dropped_not_for_us",
        /// The source address is not unicast, or is one of ours.
        BadSource = "dropped_bad_source",
        /// The frame has a protocol, an extension header or an option that the stack does not know.
        UnknownProtocol = "dropped_unknown_protocol",
        /// The packet matches no socket, and was answered with a reset or an ICMP error.
        ClosedPort = "dropped_closed_port",
        /// The segment's connection is in TIME-WAIT.
        TimeWait = "dropped_time_wait",
        /// The segment, or some of its data, is outside the receive window.
        OutsideWindow = "dropped_outside_window",
        /// The segment's acknowledgement number is missing or out of range.
        BadAck = "dropped_bad_ack",
        /// The segment's timestamp is older than the last one received (PAWS).
        Stale = "dropped_stale",
        /// The segment is a SYN or a reset that may be forged, and got a challenge ACK.
        Challenged = "dropped_challenged",
        /// The segment matches no connection and has no valid SYN cookie, while cookies are in use.
        BadCookie = "dropped_bad_cookie",
        /// The memory for TCP's buffers has run out.
        NoMemory = "dropped_no_memory",
        /// The segment would exceed the limit on out-of-order ranges.
        TooManyGaps = "dropped_too_many_gaps",
        /// An ICMP error quotes no segment in flight, or is of a kind that the stack ignores.
        BadIcmp = "dropped_bad_icmp",
        /// The listener's accept queue is full.
        BacklogFull = "dropped_backlog_full",
        /// A new client found the connection table or the memory full.
        ConnectionLimit = "dropped_connection_limit",
        /// A handshake or a peer's acknowledgement took too long.
        ConnectionTimedOut = "dropped_connection_timed_out",
        /// An idle or a very slow connection was reset to make room for others.
        ConnectionShed = "dropped_connection_shed",
        /// There is no route to the packet's destination.
        NoRoute = "dropped_no_route",
        /// The packet's next hop did not answer ARP or neighbour discovery.
        NoNeighbour = "dropped_no_neighbour",
        /// A UDP socket's queue is full, or no buffer was free for the copy of a frame in DMA memory.
        ReceiveFull = "dropped_receive_full",
        /// The transmit queue or its buffer pool is full.
        TransmitFull = "dropped_transmit_full",
        /// A fragment overlaps another or has an impossible size, or the rest of its packet never came.
        BadFragment = "dropped_bad_fragment",
    }
}

impl From<DiscardReason> for DropReason {
    fn from(discard: DiscardReason) -> Self {
        match discard {
            DiscardReason::OutsideWindow => Self::OutsideWindow,
            DiscardReason::BadAck => Self::BadAck,
            DiscardReason::Stale => Self::Stale,
            DiscardReason::Challenged => Self::Challenged,
            DiscardReason::NoMemory => Self::NoMemory,
            DiscardReason::TooManyGaps => Self::TooManyGaps,
        }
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
