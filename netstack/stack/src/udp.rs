//! UDP sockets. smoltcp queues what arrives. What leaves takes TCP's way out, where a
//! datagram for a dead neighbour waits aside and holds up no other.

use alloc::vec;
use core::{
    net::SocketAddr,
    task::{Poll, Waker},
};

use rand_chacha::rand_core::Rng;
use slab::Slab;
use smoltcp::{
    iface::SocketHandle,
    socket::udp,
    wire::{IpProtocol, UDP_HEADER_LEN, UdpPacket},
};

use crate::{Error, Stack, egress::Path, network::Network, tcp::ephemeral_ports};

const MAX_SOCKETS: usize = 64;
const QUEUE_DATAGRAMS: usize = 64;
const QUEUE_BYTES: usize = 64 << 10;

/// A UDP socket, until it is given to [`Stack::udp_close`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UdpId(usize);

pub struct Binding {
    socket: SocketHandle,
    port: u16,
    reader: Option<Waker>,
}

pub fn wake_readers(bindings: &mut Slab<Binding>, network: &Network) {
    for (_, binding) in bindings {
        let socket = network.interface.sockets.get::<udp::Socket>(binding.socket);
        if let Some(reader) = binding.reader.take_if(|_| socket.can_recv()) {
            reader.wake();
        }
    }
}

impl Stack {
    /// Opens a UDP socket on every address. Port 0 picks a free port.
    pub fn udp_bind(&mut self, port: u16) -> Result<UdpId, Error> {
        let free = |port: &u16| self.udp.iter().all(|(_, binding)| binding.port != *port);
        let port = match port {
            _ if self.udp.len() == MAX_SOCKETS => return Err(Error::Exhausted),
            0 => ephemeral_ports(self.random.next_u64()).find(free).ok_or(Error::Exhausted)?,
            _ => Some(port).filter(free).ok_or(Error::PortInUse(port))?,
        };
        let queue = |datagrams, bytes| {
            udp::PacketBuffer::new(vec![udp::PacketMetadata::EMPTY; datagrams], vec![0; bytes])
        };
        let mut socket = udp::Socket::new(queue(QUEUE_DATAGRAMS, QUEUE_BYTES), queue(0, 0));
        socket.bind(port).map_err(|_| Error::PortInUse(port))?;
        let socket = self.network.interface.sockets.add(socket);
        Ok(UdpId(self.udp.insert(Binding { socket, port, reader: None })))
    }

    /// The port that a socket has.
    pub fn udp_port(&self, id: UdpId) -> u16 {
        self.udp[id.0].port
    }

    /// Takes the next datagram, cut to fit `buffer`, or has `waker` woken for one.
    pub fn udp_receive(
        &mut self,
        id: UdpId,
        buffer: &mut [u8],
        waker: &Waker,
    ) -> Poll<(usize, SocketAddr)> {
        let binding = &mut self.udp[id.0];
        let socket = self.network.interface.sockets.get_mut::<udp::Socket>(binding.socket);
        let Ok((datagram, from)) = socket.recv() else {
            binding.reader = Some(waker.clone());
            return Poll::Pending;
        };
        let len = datagram.len().min(buffer.len());
        buffer[..len].copy_from_slice(&datagram[..len]);
        Poll::Ready((len, SocketAddr::new(from.endpoint.addr.into(), from.endpoint.port)))
    }

    /// Sends a datagram that fits in one packet to one other machine.
    pub fn udp_send(&mut self, id: UdpId, datagram: &[u8], to: SocketAddr) -> Result<(), Error> {
        let network = &mut self.network;
        let source = network.source_for(to)?;
        let headers = if to.is_ipv6() { 40 } else { 20 } + UDP_HEADER_LEN;
        let limit = usize::from(network.egress.link.mtu) - headers;
        let len = u16::try_from(UDP_HEADER_LEN + datagram.len())
            .ok()
            .filter(|_| datagram.len() <= limit)
            .ok_or(Error::TooLarge { len: datagram.len(), limit })?;
        let has_room = network.egress.queue.room() > 0;
        let mut packet =
            network.egress.pool.take(len.into()).filter(|_| has_room).ok_or(Error::Exhausted)?;
        let mut header = UdpPacket::new_unchecked(&mut *packet);
        header.set_src_port(self.udp[id.0].port);
        header.set_dst_port(to.port());
        header.set_len(len);
        header.payload_mut().copy_from_slice(datagram);
        network.send(packet, Path { source, destination: to.ip() }, IpProtocol::Udp);
        Ok(())
    }

    /// Closes a socket, and drops what it has not read.
    pub fn udp_close(&mut self, id: UdpId) {
        self.network.interface.sockets.remove(self.udp.remove(id.0).socket);
    }
}
