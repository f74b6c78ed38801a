//! The addresses and the link of the private network between the relay and the guest.

use std::net::{IpAddr, Ipv4Addr};

use pinnace_dma::{LinkInfo, Mac};
use pinnace_stack::IpNet;

/// The two addresses on the network between the relay and the guest.
#[derive(Clone, Copy, Debug)]
pub struct Addresses {
    /// The guest's address.
    pub guest: IpAddr,
    /// The relay's address and subnet. The guest sees every client come from this address.
    pub router: IpNet,
}

/// The default addresses, for a guest that takes its address as an argument.
pub const ADDRESSES: Addresses = Addresses {
    guest: IpAddr::V4(Ipv4Addr::new(10, 0, 2, 15)),
    router: IpNet::new_assert(IpAddr::V4(Ipv4Addr::new(10, 0, 2, 2)), 24),
};
/// The relay's MAC address, and the MTU and offloads of both ends of the ring. Frames stay in
/// memory, so they need neither checksums nor segmentation.
pub const LINK: LinkInfo = LinkInfo {
    mac: Mac([0x02, 0, 10, 0, 2, 2]),
    mtu: 1500,
    checksum_offload: true,
    segmentation_offload: true,
};
