//! Every reason for which the stack drops a frame or a connection.

pinnace_dma::counters! {
    /// Why a frame or a connection was dropped.
    pub enum DropReason counted by Drops {
        /// A header is cut short or contradicts itself.
        Malformed = "malformed",
        /// A checksum is wrong.
        BadChecksum = "bad_checksum",
        /// It is addressed to another machine.
        NotForUs = "not_for_us",
        /// Its source cannot be another machine's address.
        BadSource = "bad_source",
        /// It is not ARP, IPv4 or IPv6.
        UnknownProtocol = "unknown_protocol",
        /// Nothing uses its TCP port. It was answered with a reset.
        ClosedPort = "closed_port",
        /// A SYN found the listener's backlog full.
        BacklogFull = "backlog_full",
        /// A SYN found the connection table full.
        ConnectionLimit = "connection_limit",
        /// A handshake or a peer's acknowledgement took too long.
        ConnectionTimedOut = "connection_timed_out",
        /// An idle connection was reset to make room for new ones.
        ConnectionShed = "connection_shed",
        /// No route leads to its destination.
        NoRoute = "no_route",
        /// Its next hop did not answer ARP or neighbour discovery.
        NoNeighbour = "no_neighbour",
        /// No buffer was free for a reassembled packet.
        ReceiveFull = "receive_full",
        /// The link is slower than the replies are made.
        TransmitFull = "transmit_full",
    }
}
