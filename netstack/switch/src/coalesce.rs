//! Joins consecutive TCP segments into one frame, for an uplink that cuts it up again.
//!
//! An endpoint without offloads, such as a MirageOS guest, sends a frame for each segment. On a TAP
//! or a macvtap each would cost a system call, and a pass through the kernel.

use core::num::NonZeroU16;

use pinnace_dma::{Batch, Checksum, Offload, Packet, Pool, Segmentation, checksum, ip_offset};
use smoltcp::wire::{Ipv4Packet, Ipv6Packet, TcpPacket};

use crate::{
    Protocol,
    packet::{IPV4, IPV6, ip::IpInfo, transport::ACK},
};

const PUSH: u8 = 1 << 3;
/// The longest frame that Linux takes, including its Ethernet header.
const MAX_LEN: usize = 65_535;
/// Shorter segments are not of a bulk transfer.
const MIN_PAYLOAD: usize = 512;
/// A tagged Ethernet header, an IPv6 header and the longest TCP header.
const MAX_HEADERS: usize = 18 + 40 + 60;

/// A TCP segment that has data and a complete checksum, and no flag but ACK and PUSH.
struct Segment<'a> {
    ip: IpInfo,
    /// The offset of the TCP header.
    start: usize,
    /// The headers, with zeroes in the fields that differ between the segments of a run.
    common: [u8; MAX_HEADERS],
    sequence: u32,
    /// The IPv4 identification, unless the packet may not be fragmented and so has no use for one.
    id: Option<u16>,
    is_pushed: bool,
    payload: &'a [u8],
}

impl<'a> Segment<'a> {
    fn parse(frame: &'a Packet) -> Option<Self> {
        let at = ip_offset(frame);
        let ip = match u16::from_be_bytes(*frame.get(at - 2..)?.first_chunk()?) {
            _ if *frame.offload() != Offload::default() => return None,
            ethertype @ (IPV4 | IPV6) => IpInfo::parse(&frame[at..], ethertype == IPV6).ok()?,
            _ => return None,
        };
        let start = at + ip.payload_start;
        let tcp =
            frame.get(start..).filter(|_| ip.protocol == Protocol::TCP && ip.fragment.is_none());
        let tcp = TcpPacket::new_checked(tcp?).ok()?;
        let (headers, payload) = frame.split_at(start + usize::from(tcp.header_len()));
        let mut common = [0; MAX_HEADERS];
        common.get_mut(..headers.len())?.copy_from_slice(headers);
        let v4 = Ipv4Packet::new_unchecked(&frame[at..]);
        let lengths_and_sum = if ip.is_v6() { [4..6, 0..0] } else { [2..6, 10..12] };
        lengths_and_sum.into_iter().for_each(|field| common[at..][field].fill(0));
        [4..8, 16..18].into_iter().for_each(|field| common[start..][field].fill(0));
        common[start + 13] &= !PUSH;
        (common[start + 13] == ACK && !payload.is_empty()).then(|| Self {
            ip,
            start,
            common,
            sequence: tcp.seq_number().0.cast_unsigned(),
            id: (!ip.is_v6() && !v4.dont_frag()).then(|| v4.ident()),
            is_pushed: tcp.psh(),
            payload,
        })
    }

    /// Whether `next` is what segmentation would make of this one's headers, `count` segments later.
    fn is_followed_by(&self, next: &Self, count: u16) -> bool {
        let offset = usize::from(count) * self.payload.len();
        next.common == self.common
            && next.sequence.wrapping_sub(self.sequence) as usize == offset
            && next.id == self.id.map(|id| id.wrapping_add(count))
            && next.payload.len() <= self.payload.len()
    }
}

/// Moves the frames of `queue` to `joined`, with one frame in place of each run of segments.
pub fn coalesce(queue: &mut Batch, joined: &mut Batch, pool: &Pool) {
    while let Some(first) = queue.pop() {
        let run = (first.len() > MIN_PAYLOAD).then(|| join_run(&first, queue, pool));
        joined.push(run.flatten().unwrap_or(first));
    }
}

/// Takes the segments that follow `first` from `queue`. `None` if there is none, or no buffer.
fn join_run(first: &Packet, queue: &mut Batch, pool: &Pool) -> Option<Packet> {
    let head = Segment::parse(first)?;
    let number = |len: usize| u16::try_from(len).ok();
    let (start, header_len) = (number(head.start)?, number(first.len() - head.payload.len())?);
    let size = NonZeroU16::new(number(head.payload.len())?)?;
    let mut frame = pool.take(MAX_LEN)?;
    let (mut len, mut is_pushed) = (first.len(), head.is_pushed);
    for count in 1.. {
        let Some(next) = queue.front().and_then(Segment::parse) else { break };
        let room = frame.get_mut(len..len + next.payload.len());
        let Some(room) = room.filter(|_| head.is_followed_by(&next, count)) else { break };
        room.copy_from_slice(next.payload);
        (len, is_pushed) = (len + room.len(), is_pushed || next.is_pushed);
        let is_short = room.len() < head.payload.len();
        queue.pop();
        if is_short {
            break;
        }
    }
    if len == first.len() {
        return None;
    }
    frame.truncate(len);
    frame[..first.len()].copy_from_slice(first);
    let (at, tcp_len) = (ip_offset(first), len - head.start);
    let ip_len = (len - at).try_into().unwrap_or(u16::MAX);
    if head.ip.is_v6() {
        Ipv6Packet::new_unchecked(&mut frame[at..]).set_payload_len(ip_len - 40);
    } else {
        let mut ip = Ipv4Packet::new_unchecked(&mut frame[at..]);
        ip.set_total_len(ip_len);
        ip.fill_checksum();
    }
    let mut tcp = TcpPacket::new_unchecked(&mut frame[head.start..]);
    tcp.set_psh(is_pushed);
    tcp.set_checksum(checksum::pseudo_header(head.ip.addresses(), Protocol::TCP.0, tcp_len));
    *frame.offload_mut() = Offload {
        checksum: Checksum::Partial { start, offset: 16 },
        segmentation: Some(Segmentation { size, header_len, ipv6: head.ip.is_v6() }),
    };
    Some(frame)
}
