//! The receive path: filters, the choice of a queue, checksums and descriptors.

use crate::{
    Model, Rule, Violation,
    frame::{self, Ip, TCP, UDP},
    registers::*,
    require,
};

const DONE: u64 = 1;
const END_OF_PACKET: u64 = 2;
const TRANSPORT_CHECKED: u64 = 0x20;
const IP_CHECKED: u64 = 0x40;
const TRANSPORT_ERROR: u64 = 1 << 30;
const IP_ERROR: u64 = 1 << 31;
const ONE_BUFFER: u32 = 1;

impl Model {
    /// Takes a frame, without its CRC, from the wire.
    pub fn arrive(&mut self, frame: &[u8]) {
        self.tick();
        // A port in loopback receives only its own frames.
        if self.link_is_up() && self.get(HLREG0) & LOOPBACK == 0 {
            let outcome = self.receive(frame);
            self.record(outcome);
            self.tick();
        }
    }

    pub(crate) fn receive(&mut self, frame: &[u8]) -> Result<(), Violation> {
        let mut frame = frame.to_vec();
        frame.resize(frame.len().max(60), 0);
        if self.get(RXCTRL) & 1 == 0 || self.get(SECRXCTRL) & 2 != 0 || !self.passes_filter(&frame)
        {
            return Ok(());
        }
        let longest = if self.get(HLREG0) & 4 == 0 { 1518 } else { self.get(MAXFRS) >> 16 };
        let wire_len = frame.len() + 4;
        if wire_len > longest as usize {
            self.count(ROC, 1);
            return Ok(());
        }
        let ip = Ip::parse(&frame);
        let (status, (number, description)) =
            (ip.as_ref().map_or(0, check), self.steer(ip.as_ref()));
        let strips = self.get(HLREG0) & 2 != 0;
        require(strips == (self.get(RDRXCTL) & 2 != 0), Rule::Order, || {
            "HLREG0 and RDRXCTL disagree about the CRC".into()
        })?;
        frame.resize(if strips { frame.len() } else { wire_len }, 0xcc);
        if self.store(Queue::Receive(number), &frame, description, status)? {
            self.count(GPRC, 1);
            self.count(GORC, wire_len);
        } else {
            self.count(MPC, 1);
        }
        Ok(())
    }

    fn passes_filter(&self, frame: &[u8]) -> bool {
        let (filters, to) = (self.get(FCTRL), &frame[..6]);
        let exact = (0..128).any(|index| {
            let [low, high] = [0, 4].map(|half| self.get(RAL + 8 * index + half).to_le_bytes());
            high[3] & 0x80 != 0 && to[..4] == low && to[4..] == high[..2]
        });
        let control = self.get(MCSTCTRL);
        let hash = usize::from(u16::from_le_bytes([to[4], to[5]]))
            >> [4, 3, 2, 0][control as usize & 3]
            & 0xfff;
        exact
            || match to {
                [0xff, 0xff, 0xff, 0xff, 0xff, 0xff] if filters & 1 << 10 != 0 => true,
                _ if to[0] & 1 == 0 => filters & 1 << 9 != 0,
                _ => {
                    filters & 1 << 8 != 0
                        || control & 4 != 0 && self.get(MTA + hash / 32 * 4) >> (hash % 32) & 1 != 0
                }
            }
    }

    /// The queue, and the first half of the descriptor: the packet's type and its hash.
    fn steer(&self, ip: Option<&Ip<'_>>) -> (usize, u64) {
        let Some(ip) = ip else { return (0, 0) };
        let protocol = ip.transport.map_or(0, |(protocol, _)| protocol);
        let kind = if ip.v6 { 0x40 } else { 0x10 }
            | u64::from(protocol == TCP) << 8
            | u64::from(protocol == UDP) << 9;
        // Each way to hash: its bit in MRQC, its number in a descriptor, and its protocol.
        let ways = if ip.v6 {
            [(21, 3, TCP), (23, 8, UDP), (20, 5, 0)]
        } else {
            [(16, 1, TCP), (22, 7, UDP), (17, 2, 0)]
        };
        let enabled = if self.get(MRQC) & 0xf == 1 { self.get(MRQC) } else { 0 };
        let Some((_, number, by)) = ways
            .into_iter()
            .find(|&(bit, _, by)| enabled >> bit & 1 != 0 && [0, protocol].contains(&by))
        else {
            return (0, kind);
        };
        let ports = ip.transport.filter(|_| by != 0).map_or(&[][..], |(_, bytes)| &bytes[..4]);
        let key: Vec<u8> =
            (0..10).flat_map(|index| self.get(RSSRK + 4 * index).to_le_bytes()).collect();
        let hash = frame::toeplitz(&key, &[ip.addresses, ports].concat());
        let queue = self.get(RETA + (hash as usize & 0x7c)).to_le_bytes()[hash as usize & 3];
        let shown = if self.get(RXCSUM) & 1 << 13 == 0 { 0 } else { hash };
        (queue.into(), u64::from(shown) << 32 | kind | number)
    }

    /// Writes a frame into a queue's buffers. False if the queue has no room.
    fn store(
        &mut self,
        queue: Queue,
        frame: &[u8],
        description: u64,
        status: u64,
    ) -> Result<bool, Violation> {
        let [head, tail, layout, control] =
            [HEAD, TAIL, SRRCTL, CONTROL].map(|which| self.get(queue.register(which)));
        let (len, buffer_len) = (self.ring_len(queue), (layout as usize & 0x1f) << 10);
        if control & ENABLE == 0 || head >= len || tail >= len {
            return Ok(false);
        }
        require(layout >> 25 & 7 == ONE_BUFFER, Rule::NotModelled, || {
            format!("{queue:?}: legacy or split descriptors")
        })?;
        require(buffer_len > 0, Rule::Descriptor, || format!("{queue:?}: buffers of no length"))?;
        let needed = frame.len().div_ceil(buffer_len);
        if (((tail + len - head) % len) as usize) < needed {
            return Ok(false);
        }
        self.require_bus_master()?;
        for (index, piece) in frame.chunks(buffer_len).enumerate() {
            let head = self.get(queue.register(HEAD));
            let descriptor_address = self.descriptor(queue, head);
            let [buffer, _] = self.memory.read_descriptor(descriptor_address)?;
            // A longer frame would have filled all of it.
            let longest =
                if self.get(HLREG0) & 4 == 0 { 1518 } else { self.get(MAXFRS) as usize >> 16 };
            self.memory.probe(buffer, buffer_len.min(longest))?;
            self.memory.write(buffer, piece)?;
            let status = DONE | if index + 1 == needed { END_OF_PACKET | status } else { 0 };
            // The half with the done bit is written last, since the driver may be polling it.
            self.memory.write(descriptor_address, &description.to_le_bytes())?;
            self.memory.write(
                descriptor_address + 8,
                &((piece.len() as u64) << 32 | status).to_le_bytes(),
            )?;
            self.set(queue.register(HEAD), (head + 1) % len);
        }
        self.queue_event(queue);
        Ok(true)
    }
}

/// The status bits of a packet's checksums.
fn check(ip: &Ip<'_>) -> u64 {
    let verdict = |checked, error, sum| if sum == u16::MAX { checked } else { checked | error };
    let header = if ip.v6 { 0 } else { verdict(IP_CHECKED, IP_ERROR, frame::sum(ip.header, 0)) };
    header
        | ip.transport.map_or(0, |(protocol, bytes)| {
            let pseudo = frame::sum(ip.addresses, usize::from(protocol) + bytes.len());
            verdict(TRANSPORT_CHECKED, TRANSPORT_ERROR, frame::sum(bytes, pseudo.into()))
        })
}
