//! The transmit path: descriptors, checksums and segmentation.

use crate::{
    Model, Rule, Violation,
    frame::{get_16, put_16, sum},
    registers::*,
    require,
};

/// Bits of a descriptor's second half.
const END_OF_PACKET: u64 = 1 << 24;
const ADD_CRC: u64 = 1 << 25;
const REPORT: u64 = 1 << 27;
const ADVANCED: u64 = 1 << 29;
const ADD_VLAN: u64 = 1 << 30;
const SEGMENT: u64 = 1 << 31;
const SUM_IP: u64 = 1 << 40;
const SUM_TRANSPORT: u64 = 1 << 41;
const CONTEXT: usize = 2;
const DATA: usize = 3;

const MAX_DESCRIPTORS: usize = 40;
const PAD: u32 = 1 << 10;

/// What a transmit queue remembers until it is turned off.
#[derive(Clone, Copy, Default)]
pub struct TxQueue {
    contexts: [Option<Context>; 2],
    unreported: usize,
    stalled: bool,
}

impl TxQueue {
    /// Forgets the contexts. Only a reset of the whole port ends a stall.
    pub fn restart(&mut self) {
        *self = Self { stalled: self.stalled, ..Self::default() };
    }
}

/// Where a packet's headers are.
#[derive(Clone, Copy)]
struct Context {
    ip: usize,
    transport: usize,
    payload: usize,
    ipv4: bool,
    tcp: bool,
    segment_len: usize,
}

fn field(word: u64, shift: u32, bits: u32) -> usize {
    usize::try_from(word >> shift & ((1 << bits) - 1)).unwrap_or(usize::MAX)
}

fn require_descriptor(holds: bool, what: &str) -> Result<(), Violation> {
    require(holds, Rule::Descriptor, || what.into())
}

impl Model {
    /// Sends every packet up to the tail.
    pub(crate) fn transmit(&mut self, number: usize) -> Result<(), Violation> {
        let queue = Queue::Transmit(number);
        // The worst case of real hardware: a queue that gets work while the link is down stays
        // stalled.
        let has_work = self.get(queue.register(HEAD)) != self.get(queue.register(TAIL));
        self.tx_queues[number].stalled |= has_work && !self.link_is_up();
        if self.tx_queues[number].stalled {
            return Ok(());
        }
        let (mut packet, mut first, mut descriptors) = (Vec::new(), None, 0);
        while let head = self.get(queue.register(HEAD))
            && head != self.get(queue.register(TAIL))
        {
            self.require_bus_master()?;
            self.set(queue.register(HEAD), (head + 1) % self.ring_len(queue));
            let descriptor_address = self.descriptor(queue, head);
            self.tx_queues[number].unreported += 1;
            let [address, command] = self.memory.read_descriptor(descriptor_address)?;
            require(command & (ADVANCED | ADD_VLAN) == ADVANCED, Rule::NotModelled, || {
                "a legacy or empty descriptor, or a VLAN tag".into()
            })?;
            if field(command, 20, 4) == CONTEXT {
                require_descriptor(first.is_none(), "a context in the middle of a packet")?;
                let (ip, ip_len) = (field(address, 9, 7), field(address, 0, 9));
                self.tx_queues[number].contexts[field(command, 36, 1)] = Some(Context {
                    ip,
                    transport: ip + ip_len,
                    payload: ip + ip_len + field(command, 40, 8),
                    ipv4: field(command, 10, 1) == 1,
                    tcp: field(command, 11, 2) == 1,
                    segment_len: field(command, 48, 16),
                });
                continue;
            }
            require_descriptor(
                field(command, 20, 4) == DATA && field(command, 0, 16) > 0,
                "a descriptor of no kind or no length",
            )?;
            require_descriptor(
                field(command, 32, 1) == 0,
                "a descriptor that is marked done already",
            )?;
            let start = packet.len();
            packet.resize(start + field(command, 0, 16), 0);
            self.memory.read(address, &mut packet[start..])?;
            let opening = *first.get_or_insert(command);
            descriptors += 1;
            if command & END_OF_PACKET != 0 {
                require_descriptor(
                    descriptors <= MAX_DESCRIPTORS || opening & SEGMENT != 0,
                    "a packet of more than 40 descriptors",
                )?;
                for frame in frames(
                    std::mem::take(&mut packet),
                    opening,
                    self.tx_queues[number].contexts[field(opening, 36, 1)],
                )? {
                    self.put_on_wire(frame)?;
                }
                (first, descriptors) = (None, 0);
            }
            if command & REPORT != 0 {
                require_descriptor(
                    command & END_OF_PACKET != 0,
                    "a report is asked for in the middle of a packet",
                )?;
                let unreported = std::mem::take(&mut self.tx_queues[number].unreported);
                require_descriptor(
                    unreported <= MAX_DESCRIPTORS,
                    "more than 40 descriptors without a report",
                )?;
                self.memory.write(descriptor_address + 12, &1u32.to_le_bytes())?;
                self.queue_event(queue);
            }
        }
        require_descriptor(first.is_none(), "the tail is in the middle of a packet")
    }

    fn put_on_wire(&mut self, mut frame: Vec<u8>) -> Result<(), Violation> {
        require_descriptor(
            frame.len() >= 60 || frame.len() >= 17 && self.get(HLREG0) & PAD != 0,
            "a frame that is too short",
        )?;
        require_descriptor(
            frame.len() <= if self.get(HLREG0) & 4 == 0 { 1518 } else { 15_872 },
            "a frame that is too long",
        )?;
        frame.resize(frame.len().max(60), 0);
        if self.link_is_up() {
            self.count(GPTC, 1);
            self.count(GOTC, frame.len() + 4);
            if self.get(HLREG0) & LOOPBACK != 0 {
                return self.receive(&frame);
            }
            self.sent.push(frame);
        }
        Ok(())
    }
}

/// The frames that a packet becomes, by its first descriptor's `command`.
fn frames(
    mut packet: Vec<u8>,
    command: u64,
    context: Option<Context>,
) -> Result<Vec<Vec<u8>>, Violation> {
    require_descriptor(command & ADD_CRC != 0, "a packet without a CRC")?;
    let stated_len = field(command, 46, 18);
    require_descriptor(
        command & SEGMENT != 0 || stated_len == packet.len(),
        "a packet that is not of its stated length",
    )?;
    if command & (SEGMENT | SUM_IP | SUM_TRANSPORT) == 0 {
        return Ok(vec![packet]);
    }
    let Some(context) = context else {
        return require_descriptor(false, "an offload with no context").map(|()| Vec::new());
    };
    let least = context.transport + if context.tcp { 20 } else { 8 };
    require_descriptor(
        context.ip + 20 <= context.transport && least <= packet.len(),
        "a context that does not fit its packet",
    )?;
    require_descriptor(command & SUM_IP == 0 || context.ipv4, "an IP checksum for IPv6")?;
    if command & SEGMENT == 0 {
        fill_sums(&mut packet, command, context, 0);
        return Ok(vec![packet]);
    }
    let complete = command & SUM_TRANSPORT != 0 && (command & SUM_IP != 0) == context.ipv4;
    require_descriptor(
        complete && context.tcp && context.segment_len > 0,
        "segmentation without its checksums or its size",
    )?;
    require_descriptor(
        least <= context.payload && context.payload + stated_len == packet.len(),
        "a payload that is not of its stated length",
    )?;
    let (headers, payload) = packet.split_at(context.payload);
    let (ip, tcp) = (context.ip, context.transport);
    let first = u32::from(get_16(headers, tcp + 4)) << 16 | u32::from(get_16(headers, tcp + 6));
    let segment = |(index, piece): (u16, &[u8])| {
        let (mut frame, sent) =
            ([headers, piece].concat(), usize::from(index) * context.segment_len);
        let len = u16::try_from(frame.len() - ip).unwrap_or(u16::MAX);
        if context.ipv4 {
            put_16(&mut frame, ip + 2, len);
            put_16(&mut frame, ip + 4, get_16(headers, ip + 4).wrapping_add(index));
        } else {
            put_16(&mut frame, ip + 4, len.saturating_sub(40));
        }
        let sequence = first.wrapping_add(u32::try_from(sent).unwrap_or(0));
        frame[tcp + 4..tcp + 8].copy_from_slice(&sequence.to_be_bytes());
        // FIN and PSH go with the last segment, and CWR with the first.
        frame[tcp + 13] &= !(if sent + piece.len() < payload.len() { 0x09 } else { 0 }
            | if index > 0 { 0x80 } else { 0 });
        let tcp_len = frame.len() - tcp;
        fill_sums(&mut frame, command, context, tcp_len);
        frame
    };
    Ok((0..=u16::MAX).zip(payload.chunks(context.segment_len)).map(segment).collect())
}

/// The NIC sums whatever the driver left in each field, so a wrong start gives a wrong
/// checksum. For segmentation that start leaves out the length, which is `extra`.
fn fill_sums(frame: &mut [u8], command: u64, context: Context, extra: usize) {
    if command & SUM_IP != 0 {
        put_16(frame, context.ip + 10, !sum(&frame[context.ip..context.transport], 0));
    }
    if command & SUM_TRANSPORT != 0 {
        put_16(
            frame,
            context.transport + if context.tcp { 16 } else { 6 },
            !sum(&frame[context.transport..], extra),
        );
    }
}
