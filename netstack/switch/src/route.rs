//! The forwarding decision for one packet.

use crate::{PortId, packet::FiveTuple};

/// The switch port that a packet goes to, and how it is translated on the way.
#[derive(Clone, Copy)]
pub struct Route {
    pub to: PortId,
    /// The packet's 5-tuple before and after translation, if it changes.
    pub translation: Option<(FiveTuple, FiveTuple)>,
}
