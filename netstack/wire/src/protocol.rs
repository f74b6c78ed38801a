//! IP protocol numbers.

use core::fmt;

/// An IP protocol number. In a switch rule, [`ICMP`](Self::ICMP) stands for ICMPv6 too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "control", derive(serde::Serialize, serde::Deserialize))]
pub struct Protocol(pub u8);

impl Protocol {
    /// ICMP. A switch rule for it matches echo requests.
    pub const ICMP: Self = Self(1);
    /// IGMP.
    pub const IGMP: Self = Self(2);
    /// TCP.
    pub const TCP: Self = Self(6);
    /// UDP.
    pub const UDP: Self = Self(17);
    /// ICMPv6. The switch refuses a rule that names it.
    pub const ICMPV6: Self = Self(58);

    /// Whether the protocol is TCP or UDP, so that a rule for it names a port.
    #[inline]
    pub fn has_ports(self) -> bool {
        matches!(self, Self::TCP | Self::UDP)
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::ICMP => out.write_str("icmp"),
            Self::TCP => out.write_str("tcp"),
            Self::UDP => out.write_str("udp"),
            Self(number) => write!(out, "ip{number}"),
        }
    }
}
