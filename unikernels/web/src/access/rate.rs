//! Limits each client's rate, in a table of a fixed size.
//!
//! A slot holds the time by which the client's requests so far would have been due. A key has a few slots
//! to choose from, and takes that of the client who is least ahead, so a crowd cannot push out one that is
//! being limited.

use alloc::{vec, vec::Vec};
use core::{
    cell::RefCell,
    hash::{Hash, Hasher},
    net::IpAddr,
    time::Duration,
};

use pinnace_runtime::{
    memory,
    time::{self, Instant},
};
use pinnace_settings::Rate;
use siphasher::sip::SipHasher13;

const WAYS: usize = 8;
/// The table takes one part in so many of the heap, and has at most so many sets.
const HEAP_SHARE: usize = 256;
const MAX_SETS: usize = 1 << 17;

#[derive(Clone, Copy, Default)]
struct Slot {
    /// A keyed hash of the rule and the client.
    key: u64,
    due_at: Instant,
}

/// A rule's number, its rate and its burst.
type Limit = (u16, Rate, Option<u32>);

pub struct RateTable {
    sets: RefCell<Vec<[Slot; WAYS]>>,
    hasher: SipHasher13,
}

impl RateTable {
    pub fn new(is_used: bool) -> Self {
        let count =
            if is_used { memory::heap_len() / HEAP_SHARE / size_of::<[Slot; WAYS]>() } else { 0 };
        let mut key = [0; 16];
        pinnace_runtime::random(&mut key);
        let sets = vec![[Slot::default(); WAYS]; count.clamp(1, MAX_SETS)].into();
        Self { sets, hasher: SipHasher13::new_with_key(&key) }
    }

    /// Counts a request against all `limits`, or against none if it exceeds any. An error is how long to wait.
    pub fn take(
        &self,
        client: IpAddr,
        limits: impl Iterator<Item = Limit> + Clone,
    ) -> Result<(), Duration> {
        let (now, sets) = (time::now(), &mut *self.sets.borrow_mut());
        let mut wait = Duration::ZERO;
        for is_counting in [false, true] {
            for (rule, Rate { count, period }, burst) in limits.clone() {
                let mut hasher = self.hasher;
                (rule, client).hash(&mut hasher);
                let key = hasher.finish();
                let index = usize::try_from(key % sets.len() as u64).unwrap_or(0);
                let (set, interval) = (&mut sets[index], period.get() / count.get());
                let own = set.iter().position(|it| it.key == key);
                let ahead = own.map_or(Duration::ZERO, |it| set[it].due_at.since(now));
                if is_counting {
                    let way = own.or_else(|| (0..WAYS).min_by_key(|&it| set[it].due_at));
                    set[way.unwrap_or(0)] = Slot { key, due_at: now + (ahead + interval) };
                } else {
                    let allowance = interval.saturating_mul(burst.unwrap_or(count.get() - 1));
                    wait = wait.max(ahead.saturating_sub(allowance));
                }
            }
            if !wait.is_zero() {
                return Err(wait);
            }
        }
        Ok(())
    }
}
