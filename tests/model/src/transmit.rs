//! A frame's way from memory to the wire: descriptors, checksums and segmentation.

use crate::{
    Card, Rule, Violation,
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
pub struct Sender {
    contexts: [Option<Context>; 2],
    unreported: usize,
    stalled: bool,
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

fn sound(holds: bool, what: &str) -> Result<(), Violation> {
    require(holds, Rule::Descriptor, || what.into())
}

impl Card {
    /// Sends every packet up to the tail.
    pub(crate) fn transmit(&mut self, number: usize) -> Result<(), Violation> {
        let queue = Queue::Transmit(number);
        // The worst that a card does: given work without a link, it stays stopped afterwards.
        let has_work = self.get(queue.register(HEAD)) != self.get(queue.register(TAIL));
        self.senders[number].stalled |= has_work && !self.link_is_up();
        if self.senders[number].stalled {
            return Ok(());
        }
        let (mut packet, mut first, mut descriptors) = (Vec::new(), None, 0);
        while let head = self.get(queue.register(HEAD))
            && head != self.get(queue.register(TAIL))
        {
            self.may_master()?;
            self.set(queue.register(HEAD), (head + 1) % self.ring_len(queue));
            let place = self.descriptor(queue, head);
            self.senders[number].unreported += 1;
            let [address, command] = self.memory.read_descriptor(place)?;
            require(command & (ADVANCED | ADD_VLAN) == ADVANCED, Rule::NotModelled, || {
                "a legacy or empty descriptor, or a VLAN tag".into()
            })?;
            if field(command, 20, 4) == CONTEXT {
                sound(first.is_none(), "a context in the middle of a packet")?;
                let (ip, ip_len) = (field(address, 9, 7), field(address, 0, 9));
                self.senders[number].contexts[field(command, 36, 1)] = Some(Context {
                    ip,
                    transport: ip + ip_len,
                    payload: ip + ip_len + field(command, 40, 8),
                    ipv4: field(command, 10, 1) == 1,
                    tcp: field(command, 11, 2) == 1,
                    segment_len: field(command, 48, 16),
                });
                continue;
            }
            sound(
                field(command, 20, 4) == DATA && field(command, 0, 16) > 0,
                "a descriptor of no kind or no length",
            )?;
            sound(field(command, 32, 1) == 0, "a descriptor that is marked done already")?;
            let start = packet.len();
            packet.resize(start + field(command, 0, 16), 0);
            self.memory.read(address, &mut packet[start..])?;
            let opening = *first.get_or_insert(command);
            descriptors += 1;
            if command & END_OF_PACKET != 0 {
                sound(
                    descriptors <= MAX_DESCRIPTORS || opening & SEGMENT != 0,
                    "a packet of more than 40 descriptors",
                )?;
                for frame in frames(
                    std::mem::take(&mut packet),
                    opening,
                    self.senders[number].contexts[field(opening, 36, 1)],
                )? {
                    self.put_on_wire(frame)?;
                }
                (first, descriptors) = (None, 0);
            }
            if command & REPORT != 0 {
                sound(
                    command & END_OF_PACKET != 0,
                    "a report is asked for in the middle of a packet",
                )?;
                let unreported = std::mem::take(&mut self.senders[number].unreported);
                sound(unreported <= MAX_DESCRIPTORS, "more than 40 descriptors without a report")?;
                self.memory.write(place + 12, &1u32.to_le_bytes())?;
                self.queue_event(queue);
            }
        }
        sound(first.is_none(), "the tail is in the middle of a packet")
    }

    fn put_on_wire(&mut self, mut frame: Vec<u8>) -> Result<(), Violation> {
        sound(
            frame.len() >= 60 || frame.len() >= 17 && self.get(HLREG0) & PAD != 0,
            "a frame that is too short",
        )?;
        sound(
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
    sound(command & ADD_CRC != 0, "a packet without a CRC")?;
    let stated_len = field(command, 46, 18);
    sound(
        command & SEGMENT != 0 || stated_len == packet.len(),
        "a packet that is not of its stated length",
    )?;
    if command & (SEGMENT | SUM_IP | SUM_TRANSPORT) == 0 {
        return Ok(vec![packet]);
    }
    let Some(context) = context else {
        return sound(false, "an offload with no context").map(|()| Vec::new());
    };
    let least = context.transport + if context.tcp { 20 } else { 8 };
    sound(
        context.ip + 20 <= context.transport && least <= packet.len(),
        "a context that does not fit its packet",
    )?;
    sound(command & SUM_IP == 0 || context.ipv4, "an IP checksum for IPv6")?;
    if command & SEGMENT == 0 {
        fill_sums(&mut packet, command, context, 0);
        return Ok(vec![packet]);
    }
    let complete = command & SUM_TRANSPORT != 0 && (command & SUM_IP != 0) == context.ipv4;
    sound(
        complete && context.tcp && context.segment_len > 0,
        "segmentation without its checksums or its size",
    )?;
    sound(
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

/// The card sums whatever the driver left in each field, so a wrong start gives a wrong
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
