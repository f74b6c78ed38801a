//! The state of each UDP socket, and the events that wake its reader.

use alloc::vec::Vec;
use core::{
    net::{IpAddr, SocketAddr},
    task::Waker,
};

use slab::Slab;
use smoltcp::{iface::SocketHandle, socket::udp};

use crate::{DropReason, icmp::IcmpError, network::Network, ports::bindings_overlap};

/// The ID of a UDP socket. It is valid until [`udp_close`](crate::Stack::udp_close).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UdpId(pub(crate) usize);

/// The state of one UDP socket.
pub struct UdpBinding {
    pub socket: SocketHandle,
    pub local: SocketAddr,
    pub groups: Vec<IpAddr>,
    /// The last destination for which an ICMP "port unreachable" arrived.
    pub port_unreachable: Option<SocketAddr>,
    pub reader: Option<Waker>,
    pub writer: Option<Waker>,
}

/// Wakes the reader of each socket that has a datagram queued.
pub fn wake_readers(bindings: &mut Slab<UdpBinding>, network: &Network) {
    for (_, binding) in bindings {
        let socket = network.interface.sockets.get::<udp::Socket>(binding.socket);
        if let Some(reader) = binding.reader.take_if(|_| socket.can_recv()) {
            reader.wake();
        }
    }
}

/// Records a "port unreachable" on the socket that sent the quoted datagram.
pub fn on_icmp_error(
    bindings: &mut Slab<UdpBinding>,
    icmp_error: &IcmpError,
) -> Result<(), DropReason> {
    let is_sender = |it: &&mut UdpBinding| {
        icmp_error.is_port_unreachable && bindings_overlap(it.local, icmp_error.local)
    };
    let binding =
        bindings.iter_mut().map(|(_, it)| it).find(is_sender).ok_or(DropReason::BadIcmp)?;
    binding.port_unreachable = Some(icmp_error.remote);
    binding.reader.take().into_iter().for_each(Waker::wake);
    Ok(())
}
