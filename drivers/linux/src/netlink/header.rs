//! The fixed headers of routing netlink, in the host's byte order.

use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The header of a message about an interface (`ifinfomsg`).
#[derive(Default, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub struct LinkHeader {
    pub family: u8,
    pub padding: u8,
    pub hardware_type: u16,
    pub index: u32,
    pub flags: u32,
    /// The flags that a request changes.
    pub change_mask: u32,
}

/// The header of a message about an address (`ifaddrmsg`).
#[derive(Default, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub struct AddressHeader {
    pub family: u8,
    pub prefix_len: u8,
    pub flags: u8,
    pub scope: u8,
    /// The index of the interface.
    pub index: u32,
}

/// The header of a message about a route (`rtmsg`) or a routing rule (`fib_rule_hdr`).
#[derive(Default, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub struct RouteHeader {
    pub family: u8,
    pub destination_prefix_len: u8,
    pub source_prefix_len: u8,
    pub tos: u8,
    /// The routing table, unless an `RTA_TABLE` attribute names one.
    pub table: u8,
    pub protocol: u8,
    pub scope: u8,
    /// The route type, such as `RTN_UNICAST`.
    pub kind: u8,
    pub flags: u32,
}

/// The header of one next hop in an `RTA_MULTIPATH` attribute (`rtnexthop`).
#[derive(Default, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub struct HopHeader {
    /// The length of this header and the hop's attributes.
    pub len: u16,
    pub flags: u8,
    pub weight: u8,
    /// The index of the interface.
    pub index: u32,
}

/// The header of a message about traffic control (`tcmsg`).
#[derive(Default, Immutable, IntoBytes)]
#[repr(C)]
pub struct TcHeader {
    pub family: u32,
    /// The index of the interface.
    pub index: u32,
    pub handle: u32,
    pub parent: u32,
    /// A filter's priority and EtherType.
    pub info: u32,
}
