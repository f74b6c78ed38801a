//! The keys with which replicas encrypt TLS session tickets.
//!
//! The manager makes each key from new random bytes, so that none reveals another. It keeps those that
//! are in use for the guests that it starts later. Each of its children erases its own copy first.

use std::{
    io,
    ops::RangeInclusive,
    time::{Duration, SystemTime},
};

use pinnace_abi::TicketKey;

/// The keys of the previous, the current and the next period. Each new key overwrites an expired one.
#[derive(Default)]
pub struct TicketKeys {
    keys: [Option<TicketKey>; 3],
    /// The period of the last key that was made.
    newest: Option<u64>,
}

impl TicketKeys {
    /// How often to call [`poll`](Self::poll). Keys go out a whole period ahead, so this only bounds
    /// how long an expired one is kept, and how long a step of the clock goes unnoticed.
    pub const POLL_INTERVAL: Duration = Duration::from_secs(60);

    /// Makes the keys that are due at the time `now`, and calls `send` with each.
    pub fn poll(&mut self, now: SystemTime, mut send: impl FnMut(TicketKey)) -> io::Result<()> {
        for period in self.due(now) {
            let key = TicketKey { period, key: pinnace_sandbox::random()? };
            (self.keys[(period % 3) as usize], self.newest) = (Some(key), Some(period));
            send(key);
        }
        Ok(())
    }

    /// The keys that a new guest needs.
    pub fn current(&self) -> impl Iterator<Item = TicketKey> {
        self.keys.iter().flatten().copied()
    }

    pub fn erase(&mut self) {
        self.keys.iter_mut().flatten().for_each(|it| it.key.fill(0));
        std::hint::black_box(self);
    }

    /// Those of the current period and the next that have no key yet.
    fn due(&self, now: SystemTime) -> RangeInclusive<u64> {
        let now =
            TicketKey::period_at(now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default());
        let newest = self.newest.filter(|newest| (now..=now + 1).contains(newest));
        newest.map_or(now, |newest| newest + 1)..=now + 1
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn each_key_is_new_and_comes_a_period_ahead_even_if_the_clock_steps() {
        let (mut keys, mut seen) = (TicketKeys::default(), HashSet::new());
        for (hour, periods) in [
            (60, &[10, 11][..]),
            (65, &[]),
            (66, &[12]),
            (72, &[13]),
            (600, &[100, 101]),
            (6, &[1, 2]),
        ] {
            let (now, mut sent) = (SystemTime::UNIX_EPOCH + Duration::from_hours(hour), Vec::new());
            keys.poll(now, |key| sent.push(key)).unwrap();
            assert_eq!(Vec::from_iter(sent.iter().map(|it| it.period)), periods);
            assert!(
                sent.iter().all(|it| seen.insert(it.key) && keys.current().any(|key| key == *it))
            );
        }
        keys.erase();
        assert!(keys.current().all(|it| it.key == [0; 32]));
    }
}
