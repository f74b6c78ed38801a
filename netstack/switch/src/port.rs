//! The identity of a switch port.

/// The uplink and the endpoints.
pub const MAX_PORTS: usize = 256;

/// A port of the switch. An endpoint's is its own until it is detached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PortId(pub(crate) u16);

impl PortId {
    /// The way to the wire.
    pub const UPLINK: Self = Self(0);

    /// Its number, which is below 256.
    #[inline]
    pub fn index(self) -> usize {
        self.0.into()
    }
}
