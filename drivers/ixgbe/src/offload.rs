//! Describes a frame's checksum and segmentation work to the NIC (7.2.3.2, 7.2.4).

use pinnace_dma::{Checksum, Offload};

use crate::tx_ring::{self, ADVANCED, MAX_LEN, MIN_LEN};

const VLAN: [u8; 2] = [0x81, 0x00];
const IPV4: [u8; 2] = [0x08, 0x00];
const IPV6: [u8; 2] = [0x86, 0xdd];
const TCP_CHECKSUM: u16 = 16;
const UDP_CHECKSUM: u16 = 6;
const MAX_IP_HEADER: usize = 511;

/// Fields of a context descriptor.
const CONTEXT: u64 = 2 << 20 | ADVANCED;
const IS_IPV4: u64 = 1 << 10;
const IS_TCP: u64 = 1 << 11;
const MAC_LEN_SHIFT: u32 = 9;
const TCP_LEN_SHIFT: u32 = 40;
const SEGMENT_LEN_SHIFT: u32 = 48;

/// Fields of a data descriptor.
const SEGMENT: u64 = 1 << 31;
const SUM_IP: u64 = 1 << 40;
pub const SUM_TRANSPORT: u64 = 1 << 41;

/// The descriptors that one frame needs.
pub struct TxPlan {
    /// The context descriptor that must be current, if the frame uses an offload.
    pub context: Option<[u64; 2]>,
    /// Matches other frames that need only this context and a checksum.
    pub layout: Option<HeaderLayout>,
    /// The second word of each data descriptor, without the length and the end-of-packet bit.
    pub command: u64,
}

/// Where the headers of an untagged frame are. The default matches no frame.
#[derive(Clone, Copy, Default)]
pub struct HeaderLayout {
    ethertype: [u8; 2],
    checksum: u32,
    /// The number of frame lengths, counting down from the longest, that hold the headers.
    lengths: u16,
}

impl HeaderLayout {
    /// A checksum's start and offset as one number, which takes one comparison.
    #[inline]
    fn key(start: u16, offset: u16) -> u32 {
        u32::from(start) | u32::from(offset) << 16
    }

    #[inline]
    pub fn matches_frame(self, frame: &[u8], checksum: &Checksum) -> bool {
        matches!(*checksum, Checksum::Partial { start, offset } if Self::key(start, offset) == self.checksum)
            && MAX_LEN.wrapping_sub(frame.len()) < self.lengths.into()
            && frame.get(12..14) == Some(&self.ethertype)
    }
}

/// Works out the descriptors, and puts the headers into the form that segmentation
/// wants. `None` if the NIC cannot do what is asked.
pub fn prepare(frame: &mut [u8], offload: Offload) -> Option<TxPlan> {
    let fits = |len: usize| (MIN_LEN..=MAX_LEN).contains(&len).then_some(());
    let Checksum::Partial { start, offset } = offload.checksum else {
        fits(frame.len()).filter(|()| offload.segmentation.is_none())?;
        return Some(TxPlan {
            context: None,
            layout: None,
            command: tx_ring::command(frame.len()),
        });
    };
    let checksum = HeaderLayout::key(start, offset);
    let (start, tagged) = (usize::from(start), *frame.get(12..14)? == VLAN);
    let (mac_len, kind) = if tagged { (18, frame.get(16..18)?) } else { (14, frame.get(12..14)?) };
    let ipv4 = kind == IPV4;
    let ip_len = start.checked_sub(mac_len).filter(|len| (20..=MAX_IP_HEADER).contains(len))?;
    let (protocol, least) = match offset {
        _ if !ipv4 && kind != IPV6 => return None,
        TCP_CHECKSUM => (IS_TCP, 20),
        UDP_CHECKSUM => (0, 8),
        _ => return None,
    };
    let whole_len = frame.len();
    let (front, transport) =
        frame.split_at_mut_checked(start).filter(|(_, it)| it.len() >= least)?;
    let lengths = ip_len as u64 | (mac_len as u64) << MAC_LEN_SHIFT;
    let kinds = CONTEXT | protocol | if ipv4 { IS_IPV4 } else { 0 };
    let Some(segmentation) = offload.segmentation else {
        fits(whole_len)?;
        let command = tx_ring::command(whole_len) | SUM_TRANSPORT;
        let ethertype = if ipv4 { IPV4 } else { IPV6 };
        let lengths_that_fit = u16::try_from((MAX_LEN + 1).saturating_sub(start + least)).ok()?;
        let layout =
            (!tagged).then_some(HeaderLayout { ethertype, checksum, lengths: lengths_that_fit });
        return Some(TxPlan { context: Some([lengths, kinds]), layout, command });
    };

    let transport_len = u16::try_from(transport.len()).ok().filter(|_| protocol == IS_TCP)?;
    let tcp: &mut [u8; 20] = transport.first_chunk_mut()?;
    let tcp_len = usize::from(tcp[12] >> 4) * 4;
    let payload_len =
        usize::from(transport_len).checked_sub(tcp_len).filter(|&len| len > 0 && tcp_len >= 20)?;
    fits(start + tcp_len + usize::from(segmentation.size.get()).min(payload_len))?;
    // The NIC adds each segment's own length to the sum, so the whole one is taken out.
    let (sum, carry) = u16::from_be_bytes([tcp[16], tcp[17]]).overflowing_add(!transport_len);
    [tcp[16], tcp[17]] = sum.wrapping_add(carry.into()).to_be_bytes();
    let ip: &mut [u8; 20] = front.get_mut(mac_len..)?.first_chunk_mut()?;
    if ipv4 {
        [ip[2], ip[3], ip[10], ip[11]] = [0; 4];
    } else {
        [ip[4], ip[5]] = [0; 2];
    }
    let sizes =
        (tcp_len as u64) << TCP_LEN_SHIFT | u64::from(segmentation.size.get()) << SEGMENT_LEN_SHIFT;
    let sums = SUM_TRANSPORT | if ipv4 { SUM_IP } else { 0 };
    Some(TxPlan {
        context: Some([lengths, kinds | sizes]),
        layout: None,
        command: tx_ring::command(payload_len) | SEGMENT | sums,
    })
}
