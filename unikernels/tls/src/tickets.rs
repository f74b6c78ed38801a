//! Resumption without a cache: a client keeps its session, sealed with a key of ours.

use alloc::vec::Vec;
use core::fmt;

use pinnace_aead::{Aead, Cipher, TAG_LEN};
use rustls::server::ProducesTickets;
use spin::mutex::SpinMutex;

use crate::Platform;

/// A key seals for this many seconds, opens for as many more, and is then forgotten.
const PERIOD: u32 = 6 * 3600;

pub struct Tickets {
    platform: Platform,
    /// The number of the period, its key, and the key of the one before.
    keys: SpinMutex<(u64, [Option<Aead>; 2])>,
}

impl Tickets {
    pub fn new(platform: Platform) -> Self {
        Self { platform, keys: SpinMutex::default() }
    }

    fn with_keys<T>(&self, work: impl FnOnce(&[Option<Aead>; 2]) -> T) -> T {
        let now = (self.platform.unix_time)().as_secs() / u64::from(PERIOD);
        let (period, keys) = &mut *self.keys.lock();
        if *period != now || keys[0].is_none() {
            let mut key = [0; 32];
            (self.platform.random)(&mut key);
            let earlier = keys[0].take().filter(|_| *period + 1 == now);
            (*period, *keys) = (now, [Aead::new(Cipher::ChaCha, &key), earlier]);
        }
        work(keys)
    }
}

impl ProducesTickets for Tickets {
    fn enabled(&self) -> bool {
        true
    }

    fn lifetime(&self) -> u32 {
        PERIOD
    }

    fn encrypt(&self, session: &[u8]) -> Option<Vec<u8>> {
        let mut nonce = [0; 12];
        (self.platform.random)(&mut nonce);
        let mut ticket = [&nonce, session, &[0; TAG_LEN]].concat();
        self.with_keys(|[key, _]| key.as_ref()?.seal(nonce, &[], &mut ticket[nonce.len()..]))?;
        Some(ticket)
    }

    fn decrypt(&self, ticket: &[u8]) -> Option<Vec<u8>> {
        let (&nonce, sealed) = ticket.split_first_chunk()?;
        let open = |key: &Aead| {
            let mut session = sealed.to_vec();
            key.open(nonce, &[], &mut session)?;
            session.truncate(sealed.len() - TAG_LEN);
            Some(session)
        };
        self.with_keys(|keys| keys.iter().flatten().find_map(open))
    }
}

impl fmt::Debug for Tickets {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("Tickets")
    }
}

#[cfg(test)]
mod tests {
    use core::{
        sync::atomic::{AtomicU8, AtomicU64, Ordering::Relaxed},
        time::Duration,
    };

    use super::*;

    #[test]
    fn a_ticket_opens_for_one_more_period_and_only_unchanged() {
        static NOW: AtomicU64 = AtomicU64::new(0);
        static DRAWS: AtomicU8 = AtomicU8::new(0);
        let tickets = Tickets::new(Platform {
            random: |bytes| bytes.fill(DRAWS.fetch_add(1, Relaxed)),
            unix_time: || Duration::from_secs(NOW.load(Relaxed)),
        });
        let ticket = tickets.encrypt(b"session").unwrap();
        assert_eq!(tickets.decrypt(&ticket[1..]), None);
        assert_eq!(tickets.decrypt(&ticket[..13]), None);
        let opens = [0, 1, 2].map(|period| {
            NOW.store(period * u64::from(PERIOD), Relaxed);
            tickets.decrypt(&ticket).is_some_and(|session| session == b"session")
        });
        assert_eq!(opens, [true, true, false]);
    }
}
