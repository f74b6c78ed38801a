//! The state of each UDP socket, and the delivery of datagrams and errors to it.

use alloc::vec::Vec;
use core::{
    net::{IpAddr, SocketAddr},
    task::Waker,
};

use slab::Slab;
use smoltcp::storage::PacketBuffer;

use crate::{DropReason, icmp::IcmpError, ports::bindings_overlap};

/// The ID of a UDP socket. It is valid until [`udp_close`](crate::Stack::udp_close).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UdpId(pub(crate) usize);

/// The state of one UDP socket.
pub struct UdpBinding {
    /// The datagrams that have not been read, each with its sender.
    pub queue: PacketBuffer<'static, SocketAddr>,
    pub local: SocketAddr,
    pub groups: Vec<IpAddr>,
    /// The last destination for which an ICMP "port unreachable" arrived.
    pub port_unreachable: Option<SocketAddr>,
    pub reader: Option<Waker>,
    pub writer: Option<Waker>,
}

/// Queues a datagram on each socket that it matches. One that `is_for_group`, by multicast or
/// broadcast, matches every socket on its port.
pub fn deliver(
    bindings: &mut Slab<UdpBinding>,
    [from, to]: [SocketAddr; 2],
    is_for_group: bool,
    datagram: &[u8],
) -> Result<(), DropReason> {
    let mut outcome = Err(DropReason::ClosedPort);
    for (_, binding) in bindings {
        let local = binding.local;
        let hears_group =
            is_for_group && (local.port(), local.is_ipv6()) == (to.port(), to.is_ipv6());
        if hears_group || bindings_overlap(local, to) {
            let room = binding.queue.enqueue(datagram.len(), from);
            outcome =
                room.map(|it| it.copy_from_slice(datagram)).map_err(|_| DropReason::ReceiveFull);
            binding.reader.take().into_iter().for_each(Waker::wake);
        }
    }
    outcome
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
