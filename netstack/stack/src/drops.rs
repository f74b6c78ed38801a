//! Every reason for which the stack drops a frame or a connection.

use pinnace_tcp::DiscardReason;
use pinnace_wire::ParseError;

pinnace_dma::counters! {
    /// Why a frame or a connection was dropped.
    pub enum DropReason counted by Drops {
        /// A header is cut short or contradicts itself.
        Malformed = "dropped_malformed",
        /// A checksum is wrong.
        BadChecksum = "dropped_bad_checksum",
        /// It is addressed to another machine.
        NotForUs = "dropped_not_for_us",
        /// Its source cannot be another machine's address.
        BadSource = "dropped_bad_source",
        /// It is not ARP, IPv4 or IPv6.
        UnknownProtocol = "dropped_unknown_protocol",
        /// No TCP connection or listener wants it. It was answered with a reset.
        ClosedPort = "dropped_closed_port",
        /// Its connection is in TIME-WAIT.
        TimeWait = "dropped_time_wait",
        /// Its sequence number, or some of its data, is outside the window.
        OutsideWindow = "dropped_outside_window",
        /// It acknowledges nothing that can be in flight.
        BadAck = "dropped_bad_ack",
        /// Its timestamp is older than one that came before.
        Stale = "dropped_stale",
        /// It is a SYN or a reset that may be forged. The peer was asked to confirm it.
        Challenged = "dropped_challenged",
        /// It has no connection, and brings no cookie while those are in use.
        BadCookie = "dropped_bad_cookie",
        /// The memory for TCP's buffers has run out.
        NoMemory = "dropped_no_memory",
        /// Its data would leave one gap too many.
        TooManyGaps = "dropped_too_many_gaps",
        /// An ICMP error is about no segment in flight, or is not one to act on.
        BadIcmp = "dropped_bad_icmp",
        /// Too many connections wait to be accepted.
        BacklogFull = "dropped_backlog_full",
        /// A new client found the connection table full.
        ConnectionLimit = "dropped_connection_limit",
        /// A handshake or a peer's acknowledgement took too long.
        ConnectionTimedOut = "dropped_connection_timed_out",
        /// An idle or a stalled connection was reset to make room for others.
        ConnectionShed = "dropped_connection_shed",
        /// No route leads to its destination.
        NoRoute = "dropped_no_route",
        /// Its next hop did not answer ARP or neighbour discovery.
        NoNeighbour = "dropped_no_neighbour",
        /// No buffer was free for a reassembled packet.
        ReceiveFull = "dropped_receive_full",
        /// The link is slower than the replies are made.
        TransmitFull = "dropped_transmit_full",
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

impl From<ParseError> for DropReason {
    #[inline]
    fn from(error: ParseError) -> Self {
        match error {
            ParseError::Malformed => Self::Malformed,
            ParseError::BadChecksum => Self::BadChecksum,
        }
    }
}
