//! Every reason for which the stack drops a frame or a connection.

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
        /// Nothing uses its TCP port. It was answered with a reset.
        ClosedPort = "dropped_closed_port",
        /// Its sequence number is nowhere near the window.
        WildSequence = "dropped_wild_sequence",
        /// A SYN found the listener's backlog full.
        BacklogFull = "dropped_backlog_full",
        /// A SYN found the connection table full.
        ConnectionLimit = "dropped_connection_limit",
        /// A handshake or a peer's acknowledgement took too long.
        ConnectionTimedOut = "dropped_connection_timed_out",
        /// An idle connection was reset to make room for new ones.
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
