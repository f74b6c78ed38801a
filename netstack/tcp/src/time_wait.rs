//! TIME-WAIT without a machine (RFC 9293, 3.6.1), and its early end by a new SYN (RFC 6191).

use alloc::collections::VecDeque;

use hashbrown::HashTable;
use pinnace_time::Instant;

use crate::{Header, Stamps, sequence::is_before, timestamps::clock};

/// Twice a segment's lifetime, as that is taken today.
const SECONDS: u32 = 60;

/// What is left of a connection.
#[derive(Clone, Copy)]
pub struct Remains {
    pub(crate) seq: u32,
    pub(crate) ack: u32,
    /// Our clock's offset and the peer's last value, or two zeroes.
    pub(crate) stamps: [u32; 2],
}

impl Remains {
    /// An initial sequence number for the next connection between the same ends.
    pub fn successor(&self) -> u32 {
        self.seq.wrapping_add(1 << 17)
    }
}

struct Entry {
    key: u64,
    remains: Remains,
    until: u32,
}

/// What to do with a segment for a connection in TIME-WAIT.
#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Drop it.
    Ignore,
    /// Send this.
    Answer(Header),
    /// It starts a new connection.
    Reopen,
}

/// Connections in TIME-WAIT. Each is known only by a secret hash of its ends, its `key`.
/// They need no timer: an entry that is over is ignored, and later makes way.
#[derive(Default)]
pub struct TimeWait {
    entries: HashTable<Entry>,
    /// Oldest first. Some may have ended early.
    order: VecDeque<u64>,
}

fn seconds(now: Instant) -> u32 {
    u32::try_from(now.micros() / 1_000_000).unwrap_or(u32::MAX - SECONDS)
}

impl TimeWait {
    /// The bytes that a connection takes here, in tables that are full.
    pub const FOOTPRINT: usize = size_of::<Entry>() + 1 + size_of::<u64>();

    /// Adds a connection. Once there are `limit`, the oldest makes way.
    pub fn insert(&mut self, key: u64, remains: Remains, limit: usize, now: Instant) {
        for _ in 0..2 {
            let Some(&oldest) = self.order.front() else { break };
            if self.order.len() < limit && self.find(oldest, now).is_some() {
                break;
            }
            self.order.pop_front();
            self.remove(oldest);
        }
        let entry = Entry { key, remains, until: seconds(now) + SECONDS };
        self.entries.entry(key, |it| it.key == key, |it| it.key).insert(entry);
        self.order.push_back(key);
    }

    /// What is left of a connection, if it is in TIME-WAIT.
    pub fn find(&self, key: u64, now: Instant) -> Option<Remains> {
        self.entries.find(key, |it| it.key == key && seconds(now) <= it.until).map(|it| it.remains)
    }

    /// Ends one early.
    pub fn remove(&mut self, key: u64) {
        if let Ok(entry) = self.entries.find_entry(key, |it| it.key == key) {
            entry.remove();
        }
    }

    /// Takes in a segment with `len` bytes of data. `None` if no such connection is here.
    pub fn input(
        &mut self,
        key: u64,
        header: &Header,
        len: usize,
        now: Instant,
    ) -> Option<Verdict> {
        let entry = self.entries.find_mut(key, |it| it.key == key && seconds(now) <= it.until)?;
        let Remains { seq, ack, stamps: stamps @ [offset, recent] } = entry.remains;
        let has_stamps = stamps != [0; 2];
        let is_newer = match header.stamps {
            Some(theirs) if has_stamps && theirs.value != recent => is_before(recent, theirs.value),
            Some(_) if !has_stamps => true,
            _ => !is_before(header.seq, ack),
        };
        if header.opens() && is_newer {
            return Some(Verdict::Reopen);
        } else if header.rst && header.seq == ack {
            // This is how a peer that has forgotten the connection gets its SYN through.
            self.remove(key);
            return Some(Verdict::Ignore);
        } else if header.rst || !(header.syn || header.fin || len > 0) {
            return Some(Verdict::Ignore);
        }
        if header.fin && header.seq.wrapping_add(crate::sequence::narrow(len + 1)) == ack {
            entry.until = seconds(now) + SECONDS;
        }
        let stamps = has_stamps.then(|| Stamps { value: clock(offset, now), echo: recent });
        Some(Verdict::Answer(Header { seq, ack: Some(ack), stamps, ..Header::default() }))
    }
}
