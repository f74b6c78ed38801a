//! smoltcp's own TCP, as a peer that shares no protocol logic with ours.

use std::collections::VecDeque;

use pinnace_time::Instant;
use smoltcp::{
    iface::{Config, Interface, SocketHandle, SocketSet},
    phy::{Device, DeviceCapabilities, RxToken, TxToken},
    socket::tcp::{CongestionControl, RecvError, Socket, SocketBuffer, State},
    time,
    wire::{EthernetAddress, IpCidr},
};

use crate::{
    bed::{SERVER, ip, mac},
    transfers::TransferPeer,
};

#[derive(Default)]
struct Wire(VecDeque<Vec<u8>>, Vec<Vec<u8>>);
struct In(Vec<u8>);
struct Out<'a>(&'a mut Vec<Vec<u8>>);

impl RxToken for In {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(&self.0)
    }
}

impl TxToken for Out<'_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, len: usize, write: F) -> R {
        write(self.0.push_mut(vec![0; len]))
    }
}

impl Device for Wire {
    type RxToken<'a> = In;
    type TxToken<'a> = Out<'a>;

    fn receive(&mut self, _: time::Instant) -> Option<(In, Out<'_>)> {
        Some((In(self.0.pop_front()?), Out(&mut self.1)))
    }

    fn transmit(&mut self, _: time::Instant) -> Option<Out<'_>> {
        Some(Out(&mut self.1))
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.max_transmission_unit = 1514;
        capabilities
    }
}

pub struct SmoltcpPeer {
    interface: Interface,
    sockets: SocketSet<'static>,
    socket: SocketHandle,
    wire: Wire,
    has_written: bool,
}

impl SmoltcpPeer {
    /// Host 1 listens, and any other connects to it.
    pub fn new(host: u8, buffer: usize, seed: u64) -> Self {
        let (mut wire, mut config) =
            (Wire::default(), Config::new(EthernetAddress(mac(host).0).into()));
        config.random_seed = seed;
        let mut interface = Interface::new(config, &mut wire, time::Instant::ZERO);
        interface.update_ip_addrs(|list| list.extend([IpCidr::new(ip(host).into(), 24)]));
        let mut socket =
            Socket::new(SocketBuffer::new(vec![0; buffer]), SocketBuffer::new(vec![0; buffer]));
        socket.set_congestion_control(CongestionControl::Reno);
        match host {
            1 => socket.listen(SERVER.port()).unwrap(),
            _ => socket.connect(interface.context(), SERVER, 5000).unwrap(),
        }
        let mut sockets = SocketSet::new(Vec::new());
        Self { socket: sockets.add(socket), interface, sockets, wire, has_written: false }
    }

    fn socket(&mut self) -> &mut Socket<'static> {
        self.sockets.get_mut(self.socket)
    }
}

impl TransferPeer for SmoltcpPeer {
    fn exchange(&mut self, frames: Vec<Vec<u8>>, now: Instant) -> (Vec<Vec<u8>>, Instant) {
        let now = time::Instant::from_micros(now.micros().cast_signed());
        // In LAST-ACK smoltcp ignores window updates, so it must have nothing left to send by then.
        if self.has_written
            && (self.socket().state() != State::CloseWait || self.socket().send_queue() == 0)
        {
            self.socket().close();
        }
        self.wire.0.extend(frames);
        self.interface.poll(now, &mut self.wire, &mut self.sockets);
        let due = self.interface.poll_at(now, &self.sockets);
        let due =
            due.map_or(Instant::NEVER, |at| Instant::from_micros(at.total_micros().unsigned_abs()));
        (std::mem::take(&mut self.wire.1), due)
    }

    fn write(&mut self, bytes: &[u8], is_last: bool) -> Option<usize> {
        let sent = self.socket().send_slice(bytes).ok()?;
        self.has_written = is_last && sent == bytes.len();
        Some(sent)
    }

    fn read(&mut self, into: &mut Vec<u8>) -> bool {
        loop {
            match self.socket().recv(|bytes| (bytes.len(), bytes.to_vec())) {
                Ok(bytes) if !bytes.is_empty() => into.extend(bytes),
                other => return other == Err(RecvError::Finished),
            }
        }
    }

    /// smoltcp goes idle when a zero window opens, even with bytes in flight. If those are lost, it
    /// waits for ever.
    fn has_lost_its_timer(&self) -> bool {
        self.sockets.get::<Socket<'_>>(self.socket).send_queue() > 0
    }

    fn finish(&mut self) -> bool {
        matches!(self.socket().state(), State::Closed | State::TimeWait)
    }
}
