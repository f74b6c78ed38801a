//! TIME-WAIT in a small record without a TCB (RFC 9293, 3.6.1), and its early end by a new SYN (RFC
//! 6191).

use alloc::collections::VecDeque;

use hashbrown::HashTable;
use pinnace_time::Instant;

use crate::{Header, TimestampOption, sequence::is_before, timestamps::clock};

/// The duration of TIME-WAIT: twice a maximum segment lifetime of 30 seconds.
const SECONDS: u32 = 60;

/// The state that is kept of a connection in TIME-WAIT.
#[derive(Clone, Copy)]
pub struct TimeWaitRecord {
    pub(crate) seq: u32,
    pub(crate) ack: u32,
    /// Our timestamp offset and the peer's last timestamp, or two zeroes without timestamps.
    pub(crate) timestamp: [u32; 2],
}

impl TimeWaitRecord {
    /// An initial sequence number for the next connection with the same addresses and ports.
    pub fn next_initial_seq(&self) -> u32 {
        self.seq.wrapping_add(1 << 17)
    }
}

struct Entry {
    key: u64,
    record: TimeWaitRecord,
    until: u32,
}

/// What to do with a segment for a connection in TIME-WAIT.
#[derive(Debug, PartialEq, Eq)]
pub enum TimeWaitAction {
    /// Drop the segment.
    Ignore,
    /// Reply with this header.
    Reply(Header),
    /// Treat the segment as the SYN of a new connection.
    Reopen,
}

/// The connections in TIME-WAIT. Each is identified only by `key`, a keyed hash of its addresses
/// and ports. There are no timers: an expired entry is ignored, and is evicted later.
#[derive(Default)]
pub struct TimeWait {
    entries: HashTable<Entry>,
    /// The keys, oldest first. Some may belong to entries that were removed early.
    order: VecDeque<u64>,
}

fn seconds(now: Instant) -> u32 {
    u32::try_from(now.micros() / 1_000_000).unwrap_or(u32::MAX - SECONDS)
}

impl TimeWait {
    /// The bytes that one entry takes when the tables have no spare capacity.
    pub const FOOTPRINT: usize = size_of::<Entry>() + 1 + size_of::<u64>();

    /// Adds a connection. The oldest is evicted once there are `limit`, or if the tables would have to
    /// grow by more than `spare` bytes.
    pub fn insert(
        &mut self,
        key: u64,
        record: TimeWaitRecord,
        [limit, spare]: [usize; 2],
        now: Instant,
    ) {
        for _ in 0..2 {
            match self.order.front() {
                Some(&oldest) if self.order.len() >= limit || self.find(oldest, now).is_none() => {
                    self.evict_oldest()
                }
                _ => break,
            }
        }
        let is_full = self.entries.len() == self.entries.capacity()
            || self.order.len() == self.order.capacity();
        if is_full && !self.try_grow(spare) {
            // A hash table that is half empty reuses its deleted slots in place.
            let keep = (self.entries.len() / 2).saturating_sub(1);
            while self.order.len() > keep {
                self.evict_oldest();
            }
        }
        let entry = Entry { key, record, until: seconds(now) + SECONDS };
        self.entries.entry(key, |it| it.key == key, |it| it.key).insert(entry);
        self.order.push_back(key);
    }

    /// Makes room for one more connection. Each table doubles as one block, which a heap that is
    /// nearly full or fragmented may not have.
    #[cold]
    fn try_grow(&mut self, spare: usize) -> bool {
        3 * self.order.len() * Self::FOOTPRINT <= spare
            && self.entries.try_reserve(1, |it| it.key).is_ok()
            && self.order.try_reserve(1).is_ok()
    }

    fn evict_oldest(&mut self) {
        self.order.pop_front().into_iter().for_each(|oldest| self.remove(oldest));
    }

    /// The record of a connection, if it is in TIME-WAIT.
    pub fn find(&self, key: u64, now: Instant) -> Option<TimeWaitRecord> {
        self.entries.find(key, |it| it.key == key && seconds(now) <= it.until).map(|it| it.record)
    }

    /// Ends a connection's TIME-WAIT early.
    pub fn remove(&mut self, key: u64) {
        if let Ok(entry) = self.entries.find_entry(key, |it| it.key == key) {
            entry.remove();
        }
    }

    /// Processes a segment with `len` bytes of data. Returns `None` if `key` is not in TIME-WAIT.
    pub fn input(
        &mut self,
        key: u64,
        header: &Header,
        len: usize,
        now: Instant,
    ) -> Option<TimeWaitAction> {
        let entry = self.entries.find_mut(key, |it| it.key == key && seconds(now) <= it.until)?;
        let TimeWaitRecord { seq, ack, timestamp: timestamp @ [offset, recent] } = entry.record;
        let has_timestamps = timestamp != [0; 2];
        let is_newer = match header.timestamp {
            Some(theirs) if has_timestamps && theirs.value != recent => {
                is_before(recent, theirs.value)
            }
            Some(_) if !has_timestamps => true,
            _ => !is_before(header.seq, ack),
        };
        if header.is_connection_request() && is_newer {
            return Some(TimeWaitAction::Reopen);
        } else if header.rst && header.seq == ack {
            // This is how a peer that has forgotten the connection gets its SYN through.
            self.remove(key);
            return Some(TimeWaitAction::Ignore);
        } else if header.rst || !(header.syn || header.fin || len > 0) {
            return Some(TimeWaitAction::Ignore);
        }
        if header.fin && header.seq.wrapping_add(crate::sequence::narrow(len + 1)) == ack {
            entry.until = seconds(now) + SECONDS;
        }
        let timestamp =
            has_timestamps.then(|| TimestampOption { value: clock(offset, now), echo: recent });
        Some(TimeWaitAction::Reply(Header { seq, ack: Some(ack), timestamp, ..Header::default() }))
    }
}
