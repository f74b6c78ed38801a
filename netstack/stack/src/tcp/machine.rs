//! The seam in front of TCP's state machine: segments go in, segments come out.
//!
//! Behind it is one smoltcp socket in a set of its own. smoltcp drives a socket only
//! through an interface, so each segment gets a made-up IPv4 header on the way in, and
//! loses it on the way out. Addresses, routes and checksums stay on the near side.

use alloc::{boxed::Box, vec};
use core::{
    net::Ipv4Addr,
    num::{NonZeroU16, NonZeroUsize},
    task::Poll,
    time::Duration,
};

use pinnace_dma::{Packet, Segmentation};
use pinnace_time::Instant;
use smoltcp::{
    iface::{self, PollResult, SocketHandle, SocketSet, SocketStorage},
    phy::{self, ChecksumCapabilities, DeviceCapabilities, Medium, PacketMeta},
    socket::tcp::{self, CongestionControl, RecvError, State},
    time,
    wire::{
        HardwareAddress, IPV4_HEADER_LEN, IpCidr, IpProtocol, Ipv4Packet, Ipv4Repr, TcpPacket,
        TcpSeqNumber,
    },
};

use super::connection::Ends;
use crate::{
    Error,
    egress::Path,
    interface::{Incoming, from_smoltcp, to_smoltcp},
    network::Network,
};

const RECEIVE_BUFFER: usize = 16 << 10;
const SEND_BUFFER: usize = 64 << 10;
/// The buffers, the socket, and its places in the tables as they double in size.
pub const FOOTPRINT: usize = RECEIVE_BUFFER + SEND_BUFFER + 2048;

const HERE: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
const THERE: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 2);
/// Leaves room in a 64 KiB frame for real headers in place of the made-up one.
const LARGEST_PACKET: Option<NonZeroUsize> = NonZeroUsize::new(65_535 - 64);
/// Longer than an ACK is delayed, and enough to stop a machine that is stuck from spinning.
const PAUSE: Duration = Duration::from_millis(50);

/// As much of a connection's state as the table needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Opening,
    Open,
    TimeWait,
    Closed,
}

/// One connection's protocol state and buffers. It can be opened again once closed.
pub struct Machine {
    set: SocketSet<'static>,
    handle: SocketHandle,
    /// It has sent its last ACK. smoltcp wipes unread data when TIME-WAIT ends, so its
    /// timers stop here.
    quiet: bool,
    last: Option<Sent>,
}

/// The numbers of a segment that a machine sent.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Sent {
    sequence: TcpSeqNumber,
    acknowledged: TcpSeqNumber,
    len: usize,
}

impl Machine {
    pub fn new() -> Self {
        let buffer = |len| tcp::SocketBuffer::new(vec![0; len]);
        let mut set = SocketSet::new(vec![SocketStorage::EMPTY]);
        let handle = set.add(tcp::Socket::new(buffer(RECEIVE_BUFFER), buffer(SEND_BUFFER)));
        Self { set, handle, quiet: false, last: None }
    }

    #[inline]
    fn socket(&self) -> &tcp::Socket<'static> {
        self.set.get(self.handle)
    }

    #[inline]
    fn socket_mut(&mut self) -> &mut tcp::Socket<'static> {
        self.set.get_mut(self.handle)
    }

    fn fresh(&mut self) -> &mut tcp::Socket<'static> {
        (self.quiet, self.last) = (false, None);
        let socket = self.socket_mut();
        socket.abort();
        socket.set_nagle_enabled(false);
        socket.set_congestion_control(CongestionControl::Reno);
        socket
    }

    #[inline]
    pub fn phase(&self) -> Phase {
        match self.socket().state() {
            // A reset during the handshake leads back to listening.
            State::Closed | State::Listen => Phase::Closed,
            State::SynSent | State::SynReceived => Phase::Opening,
            State::TimeWait => Phase::TimeWait,
            _ => Phase::Open,
        }
    }

    /// Whether a segment is so far from the window that smoltcp's comparisons would wrap,
    /// which can make it panic.
    #[inline]
    pub fn is_wild(&self, sequence: TcpSeqNumber) -> bool {
        self.last.is_some_and(|last| {
            sequence.0.wrapping_sub(last.acknowledged.0).unsigned_abs() > 1 << 30
        })
    }

    /// Bytes that were written and not yet acknowledged.
    #[inline]
    pub fn unacknowledged(&self) -> usize {
        self.socket().send_queue()
    }

    /// Whether [`receive`](Self::receive) is ready.
    #[inline]
    pub fn is_readable(&self) -> bool {
        let socket = self.socket();
        socket.can_recv() || !(socket.may_recv() || self.phase() == Phase::Opening)
    }

    /// Whether [`send`](Self::send) is ready.
    #[inline]
    pub fn is_writable(&self) -> bool {
        let socket = self.socket();
        socket.can_send() || !(socket.may_send() || self.phase() == Phase::Opening)
    }

    /// Shows `read` some received bytes, or none at the end, and drops as many as it says.
    #[inline]
    pub fn receive(&mut self, read: impl FnOnce(&[u8]) -> usize) -> Poll<Result<usize, Error>> {
        if !self.is_readable() {
            return Poll::Pending;
        }
        let socket = self.socket_mut();
        Poll::Ready(match socket.peek(1) {
            Err(RecvError::Finished) => {
                read(&[]);
                Ok(0)
            }
            _ => socket.recv(|bytes| twice(read(bytes).min(bytes.len()))).map_err(|_| Error::Reset),
        })
    }

    /// Shows `write` some free room, and sends as many bytes of it as it says.
    #[inline]
    pub fn send(&mut self, write: impl FnOnce(&mut [u8]) -> usize) -> Poll<Result<usize, Error>> {
        if !self.is_writable() {
            return Poll::Pending;
        }
        let error = if self.phase() == Phase::Closed { Error::Reset } else { Error::ShutDown };
        let sent = self.socket_mut().send(|room| twice(write(room).min(room.len())));
        Poll::Ready(sent.map_err(|_| error))
    }

    /// Sends a FIN after what was written.
    pub fn shut_down(&mut self) {
        self.socket_mut().close();
    }

    /// Closes at once. The next output sends a reset, if the peer needs one.
    pub fn abort(&mut self) {
        if !matches!(self.phase(), Phase::Closed | Phase::TimeWait) {
            self.socket_mut().abort();
        }
    }
}

fn twice(len: usize) -> (usize, usize) {
    (len, len)
}

/// What all machines share. IPv4 and IPv6 differ in the size of their segments.
pub struct Engine([Box<iface::Interface>; 2]);

impl Engine {
    pub fn new(seed: u64, network: &mut Network) -> Self {
        let addresses = [HERE.into(), HERE.to_ipv6_mapped().into()];
        Self(addresses.map(|address| {
            let mut config = iface::Config::new(HardwareAddress::Ip);
            config.random_seed = seed.rotate_left(if address == HERE { 0 } else { 32 });
            let now = to_smoltcp(network.now);
            let mut unused = None;
            let mut wire =
                Wire::new(Path { source: address, destination: address }, network, &mut unused);
            let mut interface = Box::new(iface::Interface::new(config, &mut wire, now));
            interface.update_ip_addrs(|list| list.extend([IpCidr::new(HERE.into(), 24)]));
            interface
        }))
    }

    #[inline]
    fn interface(&mut self, ends: &Ends) -> &mut iface::Interface {
        &mut self.0[usize::from(ends.local.is_ipv6())]
    }

    /// Opens `machine` passively. Its first input is the SYN.
    pub fn accept(&mut self, machine: &mut Machine, ends: &Ends) {
        // Only port 0 is refused, and the machine then stays closed.
        let _ = machine.fresh().listen(ends.local.port());
    }

    /// Opens `machine` actively.
    pub fn connect(&mut self, machine: &mut Machine, ends: &Ends) {
        let context = self.interface(ends).context();
        // As above.
        let _ = machine.fresh().connect(
            context,
            (THERE, ends.remote.port()),
            (HERE, ends.local.port()),
        );
    }

    /// Takes in a segment. With no machine, it is answered as a closed port does.
    #[inline]
    pub fn input(
        &mut self,
        machine: Option<&mut Machine>,
        mut segment: Packet,
        ends: &Ends,
        network: &mut Network,
    ) {
        segment.truncate(usize::from(u16::MAX) - IPV4_HEADER_LEN);
        let header = Ipv4Repr {
            src_addr: THERE,
            dst_addr: HERE,
            next_header: IpProtocol::Tcp,
            payload_len: segment.len(),
            hop_limit: 1,
        };
        let mut front = Ipv4Packet::new_unchecked(segment.prepend(IPV4_HEADER_LEN));
        header.emit(&mut front, &ChecksumCapabilities::ignored());
        let now = to_smoltcp(network.now);
        let mut none = (SocketSet::new(&mut [][..]), None);
        let (set, last) =
            machine.map_or((&mut none.0, &mut none.1), |it| (&mut it.set, &mut it.last));
        let mut wire = Wire { packet: Some(&segment), ..Wire::new(ends.path(), network, last) };
        self.interface(ends).poll_ingress_single(now, &mut wire, set);
    }

    /// Sends what is due, and returns when to call again. `None` if room ran out first.
    #[inline]
    pub fn output(
        &mut self,
        machine: &mut Machine,
        ends: &Ends,
        network: &mut Network,
    ) -> Option<Instant> {
        if machine.quiet {
            return Some(Instant::NEVER);
        }
        // The table may end TIME-WAIT early, so the last ACK must not be delayed.
        let last = machine.phase() == Phase::TimeWait;
        let (interface, now) =
            (self.interface(ends), if last { network.now + PAUSE } else { network.now });
        let (mut stuck, mut previous) = (false, None);
        loop {
            let due = from_smoltcp(interface.poll_at(to_smoltcp(now), &machine.set));
            if due > now {
                machine.quiet = last;
                return Some(due);
            } else if stuck {
                return Some(now + PAUSE);
            } else if !network.egress.has_room() {
                return None;
            }
            let mut wire = Wire::new(ends.path(), network, &mut machine.last);
            let polled = interface.poll_egress(to_smoltcp(now), &mut wire, &mut machine.set);
            // A hostile peer can leave smoltcp sending one segment over and over.
            stuck =
                polled == PollResult::None || previous.replace(machine.last) == Some(machine.last);
        }
    }
}

/// The device that a machine's interface sees.
struct Wire<'a> {
    packet: Option<&'a [u8]>,
    path: Path,
    network: &'a mut Network,
    last: &'a mut Option<Sent>,
    segment_size: Option<NonZeroU16>,
}

impl<'a> Wire<'a> {
    #[inline]
    fn new(path: Path, network: &'a mut Network, last: &'a mut Option<Sent>) -> Self {
        Self { packet: None, path, network, last, segment_size: None }
    }
}

impl phy::Device for Wire<'_> {
    type RxToken<'a>
        = Incoming<'a>
    where
        Self: 'a;
    type TxToken<'a>
        = Wire<'a>
    where
        Self: 'a;

    #[inline]
    fn receive(&mut self, _: time::Instant) -> Option<(Incoming<'_>, Wire<'_>)> {
        Some((Incoming(self.packet.take()?), Wire::new(self.path, self.network, self.last)))
    }

    #[inline]
    fn transmit(&mut self, _: time::Instant) -> Option<Wire<'_>> {
        Some(Wire::new(self.path, self.network, self.last))
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let link = self.network.egress.link;
        let mut capabilities = DeviceCapabilities::default();
        capabilities.medium = Medium::Ip;
        let longer_header = if self.path.source.is_ipv6() { 20 } else { 0 };
        capabilities.max_transmission_unit = usize::from(link.mtu) - longer_header;
        capabilities.checksum = ChecksumCapabilities::ignored();
        capabilities.segmentation.tcpv4 = LARGEST_PACKET.filter(|_| link.segmentation_offload);
        capabilities
    }
}

impl phy::TxToken for Wire<'_> {
    #[inline]
    fn set_meta(&mut self, meta: PacketMeta) {
        self.segment_size = meta.segmentation_offload_size;
    }

    #[inline]
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, len: usize, write: F) -> R {
        let Some(mut packet) = self.network.egress.take(len) else {
            return write(&mut vec![0; len]);
        };
        let result = write(&mut packet);
        packet.strip(IPV4_HEADER_LEN);
        let header = TcpPacket::new_unchecked(&*packet);
        if header.ack() && !header.rst() {
            *self.last = Some(Sent {
                sequence: header.seq_number(),
                acknowledged: header.ack_number(),
                len,
            });
        }
        let header_len = header.header_len().into();
        packet.offload_mut().segmentation =
            self.segment_size.map(|size| Segmentation { size, header_len, ipv6: false });
        self.network.send(packet, self.path, IpProtocol::Tcp);
        result
    }
}
