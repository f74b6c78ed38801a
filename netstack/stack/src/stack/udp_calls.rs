//! The UDP calls that applications make.
//!
//! Outgoing datagrams take the same path as TCP segments, on which a
//! datagram for a dead neighbour waits separately and delays no other.

use alloc::{vec, vec::Vec};
use core::{
    net::{IpAddr, Ipv6Addr, SocketAddr},
    task::{Poll, Waker},
};

use chacha20::rand_core::Rng;
use pinnace_wire::address::is_unicast;
use smoltcp::{
    storage::{PacketBuffer, PacketMetadata},
    wire::{IpProtocol, UDP_HEADER_LEN, UdpPacket},
};

use super::Stack;
use crate::{
    Error,
    egress::AddressPair,
    network::SendOptions,
    ports::{bindings_overlap, ephemeral_ports},
    udp::{UdpBinding, UdpId, deliver},
};

const MAX_SOCKETS: usize = 64;
const MAX_GROUPS: usize = 16;
const QUEUE_DATAGRAMS: usize = 64;
const QUEUE_BYTES: usize = 64 << 10;

impl Stack {
    /// Opens a UDP socket on every address. Port 0 picks a free port.
    pub fn udp_bind(&mut self, port: u16) -> Result<UdpId, Error> {
        self.udp_bind_at((Ipv6Addr::UNSPECIFIED, port).into())
    }

    /// Opens a UDP socket on one address, or on all if that is unspecified. Port 0 picks a free
    /// port.
    pub fn udp_bind_at(&mut self, mut local: SocketAddr) -> Result<UdpId, Error> {
        let free = |&port: &u16| {
            self.udp.iter().all(|(_, it)| !bindings_overlap(it.local, (local.ip(), port).into()))
        };
        let port = match local.port() {
            _ if self.udp.len() == MAX_SOCKETS => return Err(Error::Exhausted),
            0 => ephemeral_ports(self.random.next_u64()).find(free).ok_or(Error::Exhausted)?,
            port => Some(port).filter(free).ok_or(Error::PortInUse(port))?,
        };
        local.set_port(port);
        let slots = vec![PacketMetadata::EMPTY; QUEUE_DATAGRAMS];
        Ok(UdpId(self.udp.insert(UdpBinding {
            queue: PacketBuffer::new(slots, vec![0; QUEUE_BYTES]),
            local,
            groups: Vec::new(),
            port_unreachable: None,
            reader: None,
            writer: None,
        })))
    }

    /// The socket's local port.
    pub fn udp_port(&self, id: UdpId) -> u16 {
        self.udp[id.0].local.port()
    }

    /// Copies the next datagram, truncated to fit `buffer`, and leaves it queued. Returns its
    /// length and sender. If there is none, `waker` is woken when one arrives.
    pub fn udp_peek(
        &mut self,
        id: UdpId,
        buffer: &mut [u8],
        waker: &Waker,
    ) -> Poll<(usize, SocketAddr)> {
        let binding = &mut self.udp[id.0];
        let Ok((&from, datagram)) = binding.queue.peek() else {
            binding.reader = Some(waker.clone());
            return Poll::Pending;
        };
        let len = datagram.len().min(buffer.len());
        buffer[..len].copy_from_slice(&datagram[..len]);
        Poll::Ready((len, from))
    }

    /// Like [`udp_peek`](Self::udp_peek), but also removes the datagram from the queue.
    pub fn udp_receive(
        &mut self,
        id: UdpId,
        buffer: &mut [u8],
        waker: &Waker,
    ) -> Poll<(usize, SocketAddr)> {
        let poll = self.udp_peek(id, buffer, waker);
        // This fails only if the queue is empty.
        let _ = self.udp[id.0].queue.dequeue();
        poll
    }

    /// Takes the last destination for which an ICMP "port unreachable" arrived. Such an error also
    /// wakes the socket's reader.
    pub fn udp_take_port_unreachable(&mut self, id: UdpId) -> Option<SocketAddr> {
        self.udp[id.0].port_unreachable.take()
    }

    /// Sends a unicast datagram, which must fit in one packet.
    pub fn udp_send(&mut self, id: UdpId, datagram: &[u8], to: SocketAddr) -> Result<(), Error> {
        self.network
            .source_for(to)
            .ok()
            .filter(|_| !self.is_broadcast(to.ip()))
            .ok_or(Error::Unreachable)?;
        let hop_limit = self.network.hop_limit(to.ip());
        self.udp_send_with(id, datagram, to, SendOptions { hop_limit, loopback: false })
    }

    /// Sends a unicast, multicast or broadcast datagram, which must fit in one packet.
    pub fn udp_send_with(
        &mut self,
        id: UdpId,
        datagram: &[u8],
        to: SocketAddr,
        options: SendOptions,
    ) -> Result<(), Error> {
        let (network, local) = (&mut self.network, self.udp[id.0].local);
        let group = network.addresses.group_mac(to.ip());
        let source = match group {
            Some(_) => network.addresses.on_link_source(to.ip()).ok_or(Error::Unreachable)?,
            None => network.source_for(to)?,
        };
        let source = match local.ip() {
            bound if !is_unicast(bound) => source,
            bound => {
                Some(bound).filter(|it| it.is_ipv6() == to.is_ipv6()).ok_or(Error::Unreachable)?
            }
        };
        let headers = if to.is_ipv6() { 40 } else { 20 } + UDP_HEADER_LEN;
        let limit = usize::from(network.mtu(to.ip())).saturating_sub(headers);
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
        let ips = AddressPair { source, destination: to.ip() };
        match group {
            Some(mac) => {
                network.egress.frame_transport(
                    &mut packet,
                    0,
                    ips,
                    IpProtocol::Udp,
                    options.hop_limit,
                );
                network.egress.push_to(packet, mac);
                if options.loopback && network.accepts(to.ip()) {
                    // The sender is not told whether anybody listens.
                    let _ =
                        deliver(&mut self.udp, [(source, local.port()).into(), to], true, datagram);
                }
            }
            None => network.send(packet, ips, IpProtocol::Udp, options.hop_limit),
        }
        Ok(())
    }

    /// Registers `waker` to be woken when a send that failed with [`Error::Exhausted`] can be
    /// retried.
    pub fn udp_wake_when_writable(&mut self, id: UdpId, waker: &Waker) {
        (self.udp[id.0].writer, self.has_udp_writers) = (Some(waker.clone()), true);
    }

    /// Joins or leaves a multicast group. Returns whether the socket's membership changed.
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
            let joined = &mut self.network.socket_groups;
            if is_member && (joined.len() == MAX_GROUPS || !group.is_multicast()) {
                return Err(Error::Exhausted);
            }
            joined.retain(|&it| it != group);
            joined.extend(is_member.then_some(group));
            self.network.apply_addresses();
        }
        self.udp[id.0].groups.extend(is_member.then_some(group));
        Ok(true)
    }

    /// Closes a socket, and drops its unread datagrams.
    pub fn udp_close(&mut self, id: UdpId) {
        while let Some(&group) = self.udp[id.0].groups.last() {
            // Leaving cannot fail.
            let _ = self.udp_set_membership(id, group, false);
        }
        self.udp.remove(id.0);
    }
}
