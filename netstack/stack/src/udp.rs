//! UDP sockets. smoltcp queues what arrives. What leaves takes TCP's way out, where a
//! datagram for a dead neighbour waits aside and holds up no other.

use alloc::{vec, vec::Vec};
use core::{
    net::{IpAddr, Ipv6Addr, SocketAddr},
    task::{Poll, Waker},
};

use pinnace_wire::address::is_unicast;
use rand_chacha::rand_core::Rng;
use slab::Slab;
use smoltcp::{
    iface::SocketHandle,
    socket::udp,
    wire::{IpListenEndpoint, IpProtocol, UDP_HEADER_LEN, UdpPacket},
};

use crate::{
    DropReason, Error, Stack,
    addresses::overlap,
    egress::{HOP_LIMIT, Path},
    icmp::IcmpError,
    network::Network,
    tcp::ephemeral_ports,
};

const MAX_SOCKETS: usize = 64;
const QUEUE_DATAGRAMS: usize = 64;
const QUEUE_BYTES: usize = 64 << 10;

/// A UDP socket, until it is given to [`Stack::udp_close`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UdpId(usize);

/// How a datagram is sent.
#[derive(Clone, Copy, Debug)]
pub struct SendOptions {
    /// Its time to live.
    pub hop_limit: u8,
    /// Whether this stack gets it too, if it is a broadcast or for a group.
    pub loopback: bool,
}

pub struct Binding {
    socket: SocketHandle,
    local: SocketAddr,
    pub groups: Vec<IpAddr>,
    /// The last peer that has said that its port is closed.
    refusal: Option<SocketAddr>,
    pub reader: Option<Waker>,
    pub writer: Option<Waker>,
}

pub fn wake_readers(bindings: &mut Slab<Binding>, network: &Network) {
    for (_, binding) in bindings {
        let socket = network.interface.sockets.get::<udp::Socket>(binding.socket);
        if let Some(reader) = binding.reader.take_if(|_| socket.can_recv()) {
            reader.wake();
        }
    }
}

pub fn complain(bindings: &mut Slab<Binding>, complaint: &IcmpError) -> Result<(), DropReason> {
    let is_sender = |it: &&mut Binding| complaint.is_refusal && overlap(it.local, complaint.local);
    let binding =
        bindings.iter_mut().map(|(_, it)| it).find(is_sender).ok_or(DropReason::BadIcmp)?;
    binding.refusal = Some(complaint.remote);
    binding.reader.take().into_iter().for_each(Waker::wake);
    Ok(())
}

impl Stack {
    /// Opens a UDP socket on every address. Port 0 picks a free port.
    pub fn udp_bind(&mut self, port: u16) -> Result<UdpId, Error> {
        self.udp_bind_at((Ipv6Addr::UNSPECIFIED, port).into())
    }

    /// The same on one address, unless that is unspecified.
    pub fn udp_bind_at(&mut self, mut local: SocketAddr) -> Result<UdpId, Error> {
        let free = |&port: &u16| {
            self.udp.iter().all(|(_, it)| !overlap(it.local, (local.ip(), port).into()))
        };
        let port = match local.port() {
            _ if self.udp.len() == MAX_SOCKETS => return Err(Error::Exhausted),
            0 => ephemeral_ports(self.random.next_u64()).find(free).ok_or(Error::Exhausted)?,
            port => Some(port).filter(free).ok_or(Error::PortInUse(port))?,
        };
        local.set_port(port);
        let queue = |datagrams, bytes| {
            udp::PacketBuffer::new(vec![udp::PacketMetadata::EMPTY; datagrams], vec![0; bytes])
        };
        let mut socket = udp::Socket::new(queue(QUEUE_DATAGRAMS, QUEUE_BYTES), queue(0, 0));
        let addr = Some(local.ip()).filter(|it| !it.is_unspecified()).map(Into::into);
        socket.bind(IpListenEndpoint { addr, port }).map_err(|_| Error::PortInUse(port))?;
        let (socket, groups) = (self.network.interface.sockets.add(socket), Vec::new());
        Ok(UdpId(self.udp.insert(Binding {
            socket,
            local,
            groups,
            refusal: None,
            reader: None,
            writer: None,
        })))
    }

    /// The port that a socket has.
    pub fn udp_port(&self, id: UdpId) -> u16 {
        self.udp[id.0].local.port()
    }

    /// Copies the next datagram, cut to fit `buffer`, or has `waker` woken for one.
    pub fn udp_peek(
        &mut self,
        id: UdpId,
        buffer: &mut [u8],
        waker: &Waker,
    ) -> Poll<(usize, SocketAddr)> {
        let binding = &mut self.udp[id.0];
        let socket = self.network.interface.sockets.get_mut::<udp::Socket>(binding.socket);
        let Ok((datagram, from)) = socket.peek() else {
            binding.reader = Some(waker.clone());
            return Poll::Pending;
        };
        let len = datagram.len().min(buffer.len());
        buffer[..len].copy_from_slice(&datagram[..len]);
        Poll::Ready((len, SocketAddr::new(from.endpoint.addr.into(), from.endpoint.port)))
    }

    /// The same, and takes it.
    pub fn udp_receive(
        &mut self,
        id: UdpId,
        buffer: &mut [u8],
        waker: &Waker,
    ) -> Poll<(usize, SocketAddr)> {
        let poll = self.udp_peek(id, buffer, waker);
        // It fails only if there is none.
        let _ = self.network.interface.sockets.get_mut::<udp::Socket>(self.udp[id.0].socket).recv();
        poll
    }

    /// The last peer that has said that its port is closed. That also wakes a reader.
    pub fn udp_take_port_unreachable(&mut self, id: UdpId) -> Option<SocketAddr> {
        self.udp[id.0].refusal.take()
    }

    /// Sends a datagram that fits in one packet to one other machine.
    pub fn udp_send(&mut self, id: UdpId, datagram: &[u8], to: SocketAddr) -> Result<(), Error> {
        self.network
            .source_for(to)
            .ok()
            .filter(|_| !self.is_broadcast(to.ip()))
            .ok_or(Error::Unreachable)?;
        self.udp_send_with(id, datagram, to, SendOptions { hop_limit: HOP_LIMIT, loopback: false })
    }

    /// The same, or to a group or a broadcast address.
    pub fn udp_send_with(
        &mut self,
        id: UdpId,
        datagram: &[u8],
        to: SocketAddr,
        send_options: SendOptions,
    ) -> Result<(), Error> {
        let (network, local) = (&mut self.network, self.udp[id.0].local);
        let group = network.addresses.group_mac(to.ip());
        let source = match group {
            Some(_) => network.addresses.any_source(to.ip()).ok_or(Error::Unreachable)?,
            None => network.source_for(to)?,
        };
        let source = match local.ip() {
            bound if !is_unicast(bound) => source,
            bound => {
                Some(bound).filter(|it| it.is_ipv6() == to.is_ipv6()).ok_or(Error::Unreachable)?
            }
        };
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
        header.set_src_port(local.port());
        header.set_dst_port(to.port());
        header.set_len(len);
        header.payload_mut().copy_from_slice(datagram);
        let path = Path { source, destination: to.ip() };
        match group {
            Some(mac) => {
                network.send_to_group(packet, path, mac, send_options);
                wake_readers(&mut self.udp, network);
            }
            None => network.send(packet, path, IpProtocol::Udp, send_options.hop_limit),
        }
        Ok(())
    }

    /// Has `waker` woken when it is worth sending again after [`Error::Exhausted`].
    pub fn udp_wake_when_writable(&mut self, id: UdpId, waker: &Waker) {
        (self.udp[id.0].writer, self.has_udp_writers) = (Some(waker.clone()), true);
    }

    /// Joins a multicast group or leaves it. False if that changes nothing for this socket.
    pub fn udp_set_membership(
        &mut self,
        id: UdpId,
        group: IpAddr,
        is_member: bool,
    ) -> Result<bool, Error> {
        if self.udp[id.0].groups.contains(&group) == is_member {
            return Ok(false);
        }
        self.udp[id.0].groups.retain(|&it| it != group);
        if !self.udp.iter().any(|(_, it)| it.groups.contains(&group)) {
            self.network.interface.set_member(group, is_member)?;
            (self.network.addresses_changed, self.housekeeping) = (true, self.network.now);
        }
        self.udp[id.0].groups.extend(is_member.then_some(group));
        Ok(true)
    }

    /// Closes a socket, and drops what it has not read.
    pub fn udp_close(&mut self, id: UdpId) {
        while let Some(&group) = self.udp[id.0].groups.last() {
            // Leaving cannot fail.
            let _ = self.udp_set_membership(id, group, false);
        }
        self.network.interface.sockets.remove(self.udp.remove(id.0).socket);
    }
}
