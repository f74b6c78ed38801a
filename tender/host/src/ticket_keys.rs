//! The keys with which replicas encrypt TLS session tickets.
//!
//! The replicas' parent makes each key from new random bytes, so that none reveals another. It does
//! that after it has forked them, and each supervisor reads its socket after it has forked its own
//! children, so no process inherits a key.

use std::{
    io,
    ops::RangeInclusive,
    os::fd::{AsFd, BorrowedFd},
    time::{Duration, SystemTime},
};

use pinnace_abi::TicketKey;

use crate::helper::{HelperSocket, MAX_HELPER_MESSAGE};

/// The socket on which a replica gets its ticket keys. Pass it to [`run`](crate::run).
pub struct TicketKeyReceiver(HelperSocket);

impl TicketKeyReceiver {
    pub(crate) fn receive(&self) -> Option<TicketKey> {
        self.0.receive(&mut [0; MAX_HELPER_MESSAGE])
    }
}

impl AsFd for TicketKeyReceiver {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Makes the keys, and sends each to every replica.
#[derive(Default)]
pub struct TicketKeySender {
    pub sockets: Vec<HelperSocket>,
    /// The period of the last key that was sent.
    newest: Option<u64>,
}

impl TicketKeySender {
    /// How often to call [`poll`](Self::poll). Keys go out a whole period ahead, so this only bounds
    /// how long an expired one is kept, and how long a step of the clock goes unnoticed.
    pub const POLL_INTERVAL: Duration = Duration::from_secs(60);

    /// Adds a replica.
    pub fn subscribe(&mut self) -> io::Result<TicketKeyReceiver> {
        let (ours, theirs) = HelperSocket::pair()?;
        self.sockets.push(ours);
        Ok(TicketKeyReceiver(theirs))
    }

    /// Sends the keys that are due at the time `now`.
    pub fn poll(&mut self, now: SystemTime) -> io::Result<()> {
        for period in self.due(now) {
            let key = TicketKey { period, key: pinnace_sandbox::random()? };
            self.sockets.iter().for_each(|socket| socket.send(&key));
            self.newest = Some(period);
        }
        Ok(())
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
    use std::{collections::HashSet, iter};

    use super::*;

    #[test]
    fn every_replica_gets_the_same_new_key_a_period_ahead_even_if_the_clock_steps() {
        let (mut sender, mut seen) = (TicketKeySender::default(), HashSet::new());
        let replicas = [(); 2].map(|()| sender.subscribe().unwrap());
        for (hour, periods) in [
            (60, &[10, 11][..]),
            (65, &[]),
            (66, &[12]),
            (72, &[13]),
            (600, &[100, 101]),
            (6, &[1, 2]),
        ] {
            sender.poll(SystemTime::UNIX_EPOCH + Duration::from_hours(hour)).unwrap();
            let [first, second] =
                replicas.each_ref().map(|it| Vec::from_iter(iter::from_fn(|| it.receive())));
            assert_eq!(first, second);
            assert_eq!(Vec::from_iter(first.iter().map(|it| it.period)), periods);
            assert!(first.iter().all(|it| seen.insert(it.key)));
        }
    }
}
