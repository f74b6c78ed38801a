//! The identity of a switch port.

/// The number of switch ports: one for the uplink, and the rest for endpoints.
pub const MAX_PORTS: usize = 256;

/// The ID of a switch port. An endpoint keeps its ID until it is detached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PortId(pub(crate) u16);

impl PortId {
    /// The port of the uplink, which connects to the outside network.
    pub const UPLINK: Self = Self(0);

    /// The port's number, which is below 256.
    #[inline]
    pub fn index(self) -> usize {
        self.0.into()
    }
}
