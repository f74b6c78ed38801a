//! Tracks IP fragments, without reassembling them. Only a packet's first fragment has its ports, so
//! the others follow that fragment's route.

use alloc::{collections::VecDeque, vec::Vec};
use core::{ops::Range, time::Duration};

use pinnace_time::Instant;

use crate::{
    DropReason, Protocol,
    packet::{
        PackedIp,
        ip::{Fragment, IpInfo},
    },
};

const MAX_DATAGRAMS: usize = 128;
const MAX_FRAGMENTS: usize = 64;
const MAX_HELD_BYTES: usize = 1 << 20;
const FRAGMENT_TIMEOUT: Duration = Duration::from_secs(5);

/// The fragments that have been seen of one IP packet.
pub struct Datagram<R> {
    key: (PackedIp, PackedIp, Protocol, u32),
    /// The route, once the first fragment has arrived. After a bad fragment it stays an error.
    pub route: Option<Result<R, DropReason>>,
    /// The frames that arrived before the first fragment.
    pub held: Vec<Vec<u8>>,
    ranges: Vec<Range<usize>>,
    len: Option<usize>,
    until: Instant,
}

impl<R> Datagram<R> {
    /// Records a fragment's byte range. Returns false if it is empty, overlaps another, lies beyond
    /// the end, is misaligned or is one too many.
    fn admit(&mut self, range: Range<usize>, more: bool) -> bool {
        let aligned = !more || range.len().is_multiple_of(8);
        let is_disjoint =
            self.ranges.iter().all(|it| it.end <= range.start || range.end <= it.start);
        if !more && self.len.replace(range.end).is_some() {
            return false;
        }
        let has_room = self.ranges.len() < MAX_FRAGMENTS && !range.is_empty();
        if has_room {
            self.ranges.push(range);
        }
        has_room
            && aligned
            && is_disjoint
            && self.ranges.iter().all(|it| it.end <= self.len.unwrap_or(usize::MAX))
    }

    /// Whether every fragment has arrived and been forwarded.
    fn is_complete(&self) -> bool {
        self.len == Some(self.ranges.iter().map(Range::len).sum()) && self.held.is_empty()
    }
}

/// The fragmented packets from one switch port. They are few enough for a linear search, and the
/// oldest is evicted for a new one. `R` is the route that the fragments follow.
pub struct Fragments<R> {
    datagrams: VecDeque<Datagram<R>>,
    /// The number of held frames that were discarded.
    lost: usize,
}

impl<R> Default for Fragments<R> {
    fn default() -> Self {
        Self { datagrams: VecDeque::new(), lost: 0 }
    }
}

impl<R> Fragments<R> {
    /// Records a fragment, and returns the state of its packet.
    pub fn admit(&mut self, ip: &IpInfo, fragment: Fragment, now: Instant) -> &mut Datagram<R> {
        self.datagrams.retain(|it| !it.is_complete());
        self.expire(now);
        let key = (ip.source, ip.destination, ip.protocol, fragment.id);
        let index = self.datagrams.iter().position(|it| it.key == key).unwrap_or_else(|| {
            if self.datagrams.len() == MAX_DATAGRAMS {
                self.lost += self.datagrams.pop_front().map_or(0, |oldest| oldest.held.len());
            }
            let (held, ranges, until) = (Vec::new(), Vec::new(), now + FRAGMENT_TIMEOUT);
            self.datagrams.push_back(Datagram { key, route: None, held, ranges, len: None, until });
            self.datagrams.len() - 1
        });
        let (datagram, start) = (&mut self.datagrams[index], usize::from(fragment.offset));
        let range = start..start + ip.total_len - ip.payload_start;
        let fits =
            range.end + if ip.is_v6() { 0 } else { ip.payload_start } <= usize::from(u16::MAX);
        if !(datagram.admit(range, fragment.more) && fits) {
            datagram.route = Some(Err(DropReason::BadFragment));
        }
        datagram
    }

    /// Discards what has timed out, and returns how many held frames were lost since the last call.
    pub fn take_lost(&mut self, now: Instant) -> usize {
        self.expire(now);
        core::mem::take(&mut self.lost)
    }

    /// Discards the oldest packets while they have timed out or too many bytes are held.
    fn expire(&mut self, now: Instant) {
        let bytes = |datagram: &Datagram<R>| datagram.held.iter().map(Vec::len).sum::<usize>();
        let mut held: usize = self.datagrams.iter().map(bytes).sum();
        while let Some(oldest) =
            self.datagrams.pop_front_if(|it| held > MAX_HELD_BYTES || it.until <= now)
        {
            (held, self.lost) = (held - bytes(&oldest), self.lost + oldest.held.len());
        }
    }

    /// Makes the remaining fragments be dropped for each packet whose route `is_invalid`.
    pub fn invalidate_routes(&mut self, is_invalid: impl Fn(&R) -> bool) {
        for route in self.datagrams.iter_mut().filter_map(|it| it.route.as_mut()) {
            if route.as_ref().is_ok_and(&is_invalid) {
                *route = Err(DropReason::Unsolicited);
            }
        }
    }
}
