//! Describes a frame's checksum and segmentation work to the NIC.
//!
//! [`prepare`] reads the request and checks it against the frame. The result becomes either the
//! advanced descriptors of the 82599 and igb, or the older TCP/IP ones of e1000 and e1000e.

use pinnace_dma::{Checksum, Offload};

/// The NIC pads a frame, but not one shorter than this.
pub const MIN_LEN: usize = 17;
/// The longest frame, with a VLAN tag and without the CRC.
pub const MAX_LEN: usize = 1518;

/// In a data descriptor's second word: this is the frame's last descriptor.
pub const END_OF_PACKET: u64 = 1 << 24;
/// In a data descriptor's second word: the NIC is to set [`DONE`] when it has read the buffer.
pub const REPORT: u64 = 1 << 27;
/// In a data descriptor's second word: the NIC has read the buffer.
pub const DONE: u64 = 1 << 32;
/// In a data descriptor's second word: the NIC is to fill in the TCP or UDP checksum.
pub const SUM_TRANSPORT: u64 = 1 << 41;
/// Where an advanced data descriptor has the length of the frame, or of the data to be segmented.
pub const PAYLOAD_LEN_SHIFT: u32 = 46;

const VLAN: [u8; 2] = [0x81, 0x00];
const IPV4: [u8; 2] = [0x08, 0x00];
const IPV6: [u8; 2] = [0x86, 0xdd];
const TCP_CHECKSUM: u16 = 16;
const UDP_CHECKSUM: u16 = 6;
const MAX_IP_HEADER: usize = 511;

/// Fields of the second word of any descriptor.
const EXTENDED: u64 = 1 << 29;
const ADD_CRC: u64 = 1 << 25;
const SUM_IP: u64 = 1 << 40;
const SEGMENT_LEN_SHIFT: u32 = 48;
const HEADER_LEN_SHIFT: u32 = 40;

/// Fields of the advanced descriptors.
const ADVANCED_CONTEXT: u64 = 2 << 20 | EXTENDED;
const ADVANCED_DATA: u64 = 3 << 20 | EXTENDED | ADD_CRC;
const ADVANCED_IPV4: u64 = 1 << 10;
const ADVANCED_TCP: u64 = 1 << 11;
const ADVANCED_SEGMENT: u64 = 1 << 31;
const MAC_LEN_SHIFT: u32 = 9;

/// Fields of the TCP/IP descriptors.
const OLDER_DATA: u64 = 1 << 20 | EXTENDED | ADD_CRC;
const OLDER_TCP: u64 = 1 << 24;
const OLDER_IPV4: u64 = 1 << 25;
const OLDER_SEGMENT: u64 = 1 << 26;
const IPV4_CHECKSUM: u64 = 10;

/// The descriptors that one frame needs.
#[derive(Clone, Copy, Debug)]
pub struct TxPlan {
    /// The context descriptor that must be current, if the frame uses an offload.
    pub context: Option<[u64; 2]>,
    /// The second word of each data descriptor, without the length and the end-of-packet bit.
    pub command: u64,
}

/// A frame that a NIC can send, and the work that it asks for.
#[derive(Clone, Copy, Debug)]
pub struct Work {
    len: usize,
    /// The headers of a frame whose checksum is to be filled in.
    pub headers: Option<Headers>,
    segments: Option<Segments>,
}

/// Where a frame's headers are, and what they are.
#[derive(Clone, Copy, Debug)]
pub struct Headers {
    /// The offset of the IP header.
    pub ip: usize,
    /// The offset of the TCP or UDP header.
    pub transport: usize,
    /// Whether the frame is IPv4.
    pub is_ipv4: bool,
    /// Whether the frame is TCP.
    pub is_tcp: bool,
}

#[derive(Clone, Copy, Debug)]
struct Segments {
    tcp_len: u64,
    size: u64,
    payload_len: u64,
}

/// The second word of an advanced data descriptor for a frame of `len` bytes with no offload.
#[inline]
pub const fn advanced_command(len: usize) -> u64 {
    ADVANCED_DATA | (len as u64) << PAYLOAD_LEN_SHIFT
}

/// Checks a request, and puts the headers into the form that segmentation wants. `None` if the NIC
/// cannot do what is asked.
#[inline]
pub fn prepare(frame: &mut [u8], offload: Offload) -> Option<Work> {
    let fits = |len: usize| (MIN_LEN..=MAX_LEN).contains(&len).then_some(());
    let mut work = Work { len: frame.len(), headers: None, segments: None };
    let Checksum::Partial { start, offset } = offload.checksum else {
        return fits(work.len).filter(|()| offload.segmentation.is_none()).map(|()| work);
    };
    let (start, tagged) = (usize::from(start), *frame.get(12..14)? == VLAN);
    let (ip, kind) = if tagged { (18, frame.get(16..18)?) } else { (14, frame.get(12..14)?) };
    let is_ipv4 = kind == IPV4;
    start.checked_sub(ip).filter(|len| (20..=MAX_IP_HEADER).contains(len))?;
    let (is_tcp, least) = match offset {
        _ if !is_ipv4 && kind != IPV6 => return None,
        TCP_CHECKSUM => (true, 20),
        UDP_CHECKSUM => (false, 8),
        _ => return None,
    };
    let (front, transport) =
        frame.split_at_mut_checked(start).filter(|(_, it)| it.len() >= least)?;
    work.headers = Some(Headers { ip, transport: start, is_ipv4, is_tcp });
    let Some(segmentation) = offload.segmentation else { return fits(work.len).map(|()| work) };

    let transport_len = u16::try_from(transport.len()).ok().filter(|_| is_tcp)?;
    let tcp: &mut [u8; 20] = transport.first_chunk_mut()?;
    let tcp_len = usize::from(tcp[12] >> 4) * 4;
    let payload_len =
        usize::from(transport_len).checked_sub(tcp_len).filter(|&len| len > 0 && tcp_len >= 20)?;
    fits(start + tcp_len + usize::from(segmentation.size.get()).min(payload_len))?;
    // The NIC adds each segment's own length to the sum, so the whole one is taken out.
    let (sum, carry) = u16::from_be_bytes([tcp[16], tcp[17]]).overflowing_add(!transport_len);
    [tcp[16], tcp[17]] = sum.wrapping_add(carry.into()).to_be_bytes();
    let ip: &mut [u8; 20] = front.get_mut(ip..)?.first_chunk_mut()?;
    if is_ipv4 {
        [ip[2], ip[3], ip[10], ip[11]] = [0; 4];
    } else {
        [ip[4], ip[5]] = [0; 2];
    }
    let (tcp_len, payload_len) = (tcp_len as u64, payload_len as u64);
    work.segments = Some(Segments { tcp_len, size: segmentation.size.get().into(), payload_len });
    Some(work)
}

impl Work {
    /// The advanced descriptors (82599 datasheet, 7.2.3.2).
    #[inline]
    pub fn advanced(&self) -> TxPlan {
        let command = advanced_command(self.len);
        let Some(Headers { ip, transport, is_ipv4, is_tcp }) = self.headers else {
            return TxPlan { context: None, command };
        };
        let lengths = transport.wrapping_sub(ip) as u64 | (ip as u64) << MAC_LEN_SHIFT;
        let kinds = ADVANCED_CONTEXT | flag(is_tcp, ADVANCED_TCP) | flag(is_ipv4, ADVANCED_IPV4);
        let Some(Segments { tcp_len, size, payload_len }) = self.segments else {
            return TxPlan { context: Some([lengths, kinds]), command: command | SUM_TRANSPORT };
        };
        let sums = SUM_TRANSPORT | flag(is_ipv4, SUM_IP);
        TxPlan {
            context: Some([
                lengths,
                kinds | tcp_len << HEADER_LEN_SHIFT | size << SEGMENT_LEN_SHIFT,
            ]),
            command: ADVANCED_DATA | payload_len << PAYLOAD_LEN_SHIFT | ADVANCED_SEGMENT | sums,
        }
    }

    /// The TCP/IP descriptors (82574 datasheet, 7.2.10 and 7.2.11). `None` if the headers reach beyond
    /// their offsets of one byte.
    pub fn older(&self) -> Option<TxPlan> {
        let Some(Headers { ip, transport, is_ipv4, is_tcp }) = self.headers else {
            return Some(TxPlan { context: None, command: OLDER_DATA });
        };
        let byte = |offset: u64| Some(offset).filter(|&it| it <= u8::MAX.into());
        let (ip, transport) = (ip as u64, transport as u64);
        let field = u64::from(if is_tcp { TCP_CHECKSUM } else { UDP_CHECKSUM });
        let offsets = transport << 32 | byte(transport + field)? << 40;
        let kinds = EXTENDED | flag(is_tcp, OLDER_TCP);
        let command = OLDER_DATA | SUM_TRANSPORT;
        let Some(Segments { tcp_len, size, payload_len }) = self.segments else {
            return Some(TxPlan { context: Some([offsets, kinds]), command });
        };
        let ip_offsets = ip | (ip + IPV4_CHECKSUM) << 8 | flag(is_ipv4, (transport - 1) << 16);
        let sizes = payload_len
            | byte(transport + tcp_len)? << HEADER_LEN_SHIFT
            | size << SEGMENT_LEN_SHIFT;
        Some(TxPlan {
            context: Some([
                offsets | ip_offsets,
                kinds | sizes | OLDER_SEGMENT | flag(is_ipv4, OLDER_IPV4),
            ]),
            command: command | OLDER_SEGMENT | flag(is_ipv4, SUM_IP),
        })
    }
}

#[inline]
fn flag(is_set: bool, bits: u64) -> u64 {
    if is_set { bits } else { 0 }
}
