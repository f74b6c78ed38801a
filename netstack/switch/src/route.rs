//! The forwarding decision for one packet.

use crate::{PortId, packet::FiveTuple};

#[derive(Clone, Copy)]
pub struct Route {
    pub to: PortId,
    /// The packet's ends, and those that it is to get.
    pub translation: Option<(FiveTuple, FiveTuple)>,
}
