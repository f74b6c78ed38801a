//! Reassembles IPv4 and IPv6 fragments (RFC 791, and RFC 8200, 4.5).
//!
//! Fragments that overlap void their packet (RFC 5722). A few packets are reassembled at once, and
//! the oldest makes room for a new one.

use alloc::{vec, vec::Vec};
use core::{ops::Range, time::Duration};

use pinnace_time::Instant;
use pinnace_wire::IpHeader;
use smoltcp::{
    phy::ChecksumCapabilities,
    wire::{IPV4_HEADER_LEN, IpRepr},
};

use crate::{
    DropReason,
    egress::AddressPair,
    icmp::{self, Problem},
    network::Network,
};

const MAX_PACKETS: usize = 16;
/// The limit on the bytes of all packets together.
const MAX_BYTES: usize = 256 << 10;
const MAX_FRAGMENTS: usize = 128;
const TIMEOUT: Duration = Duration::from_secs(60);
/// How much of a first fragment is kept, for the ICMP error if the rest does not come.
const QUOTED_LEN: usize = 128;
/// The offset of the payload length in an IPv6 header.
const PAYLOAD_LEN_AT: usize = 4;

/// A packet of which some fragments have arrived.
struct Partial {
    /// The header of the first fragment, or until that arrives of any.
    header: IpHeader,
    quoted: Vec<u8>,
    data: Vec<u8>,
    ranges: Vec<Range<usize>>,
    /// Whether the last fragment has arrived, so that `data` has its final length.
    has_end: bool,
    longest: usize,
    until: Instant,
}

impl Partial {
    fn is_of(&self, other: &IpHeader) -> bool {
        // Only IPv4 counts the protocol as a part of a packet's identity.
        let identity = |it: &IpHeader| {
            let protocol = it.source.is_ipv4().then_some(it.protocol);
            (it.source, it.destination, it.fragment.map(|it| it.id), protocol)
        };
        identity(&self.header) == identity(other)
    }

    /// Adds a fragment's data. Returns false if it contradicts the others.
    fn add(&mut self, range: Range<usize>, is_last: bool, data: &[u8]) -> bool {
        let overlaps = self.ranges.iter().any(|it| it.start < range.end && range.start < it.end);
        if overlaps || self.ranges.len() == MAX_FRAGMENTS {
            // A network may duplicate a fragment.
            return self.ranges.contains(&range) && self.data[range] == *data;
        } else if self.has_end && range.end > self.data.len()
            || is_last && range.end < self.data.len()
        {
            return false;
        }
        self.data.reserve_exact(range.end.saturating_sub(self.data.len()));
        self.data.resize(self.data.len().max(range.end), 0);
        self.data[range.clone()].copy_from_slice(data);
        self.ranges.push(range);
        self.has_end |= is_last;
        true
    }

    /// The whole packet, with a header that has neither options nor extensions.
    fn into_packet(self) -> Vec<u8> {
        let IpHeader { source, destination, protocol, hop_limit, .. } = self.header;
        let header = IpRepr::new(
            source.into(),
            destination.into(),
            protocol.0.into(),
            self.data.len(),
            hop_limit,
        );
        let mut packet = vec![0; header.header_len()];
        header.emit(&mut packet[..], &ChecksumCapabilities::default());
        packet.extend(self.data);
        packet
    }
}

/// The packets that are being reassembled, oldest first.
#[derive(Default)]
pub struct Reassembly(Vec<Partial>);

impl Reassembly {
    /// Adds the fragment `packet`. If that completes its packet, this returns the packet and the
    /// length of its longest fragment. The error is what to tell the sender, if anything.
    pub fn add(
        &mut self,
        header: &IpHeader,
        packet: &[u8],
        network: &mut Network,
    ) -> Result<Option<(Vec<u8>, usize)>, Option<Problem>> {
        let (fragment, data) = header.fragment.zip(header.payload(packet).ok()).ok_or(None)?;
        let range = usize::from(fragment.offset)..usize::from(fragment.offset) + data.len();
        let max_len =
            usize::from(u16::MAX) - if header.source.is_ipv4() { IPV4_HEADER_LEN } else { 0 };
        if data.is_empty() || fragment.more && !data.len().is_multiple_of(8) {
            return Err(Some(Problem::BadField(PAYLOAD_LEN_AT)));
        } else if range.end > max_len {
            // The offset field is six bytes before the end of a fragment header.
            return Err(Some(Problem::BadField(header.payload_start - 6)));
        }
        let index = self.0.iter().position(|it| it.is_of(header));
        let mut partial = index.map(|index| self.0.remove(index)).unwrap_or(Partial {
            header: *header,
            quoted: Vec::new(),
            data: Vec::new(),
            ranges: Vec::new(),
            has_end: false,
            longest: 0,
            until: network.now + TIMEOUT,
        });
        if !partial.add(range, !fragment.more, data) {
            return Err(None);
        } else if fragment.offset == 0 {
            (partial.header, partial.quoted) =
                (*header, packet[..packet.len().min(QUOTED_LEN)].into());
        }
        partial.longest = partial.longest.max(packet.len());
        if partial.has_end
            && partial.ranges.iter().map(Range::len).sum::<usize>() == partial.data.len()
        {
            let longest = partial.longest;
            return Ok(Some((partial.into_packet(), longest)));
        }
        self.0.insert(index.unwrap_or(self.0.len()), partial);
        while self.0.len() > MAX_PACKETS
            || self.0.iter().map(|it| it.data.len()).sum::<usize>() > MAX_BYTES
        {
            self.0.remove(0);
            network.count(DropReason::BadFragment);
        }
        Ok(None)
    }

    /// Gives up on the packets that have timed out, and returns when the next one does.
    pub fn expire(&mut self, network: &mut Network) -> Instant {
        let now = network.now;
        for partial in self.0.extract_if(.., |it| it.until <= now) {
            network.count(DropReason::BadFragment);
            if !partial.quoted.is_empty() {
                let ips = AddressPair::of(&partial.header);
                icmp::send_error(network, Problem::ReassemblyTimedOut, ips, &partial.quoted);
            }
        }
        self.0.first().map_or(Instant::NEVER, |it| it.until)
    }
}
