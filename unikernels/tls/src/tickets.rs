//! Stateless session resumption: the client keeps its session in a ticket that the server encrypts.

use alloc::vec::Vec;
use core::fmt;

use pinnace_aead::{Aead, Cipher, TAG_LEN};
use rustls::server::ProducesTickets;
use spin::mutex::SpinMutex;

use crate::Platform;

/// A ticket key encrypts for this many seconds, decrypts for as many more, and is then forgotten.
const ROTATION_SECONDS: u32 = 6 * 3600;

pub struct Ticketer {
    platform: Platform,
    /// The number of the current rotation period, its key, and the key of the period before.
    keys: SpinMutex<(u64, [Option<Aead>; 2])>,
}

impl Ticketer {
    pub fn new(platform: Platform) -> Self {
        Self { platform, keys: SpinMutex::default() }
    }

    /// Rotates the keys if that is due, and passes them to `work`.
    fn with_keys<T>(&self, work: impl FnOnce(&[Option<Aead>; 2]) -> T) -> T {
        let now = (self.platform.unix_time)().as_secs() / u64::from(ROTATION_SECONDS);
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

impl ProducesTickets for Ticketer {
    fn enabled(&self) -> bool {
        true
    }

    fn lifetime(&self) -> u32 {
        ROTATION_SECONDS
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

impl fmt::Debug for Ticketer {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("Ticketer")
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
        let tickets = Ticketer::new(Platform {
            random: |bytes| bytes.fill(DRAWS.fetch_add(1, Relaxed)),
            unix_time: || Duration::from_secs(NOW.load(Relaxed)),
        });
        let ticket = tickets.encrypt(b"session").unwrap();
        assert_eq!(tickets.decrypt(&ticket[1..]), None);
        assert_eq!(tickets.decrypt(&ticket[..13]), None);
        let opens = [0, 1, 2].map(|period| {
            NOW.store(period * u64::from(ROTATION_SECONDS), Relaxed);
            tickets.decrypt(&ticket).is_some_and(|session| session == b"session")
        });
        assert_eq!(opens, [true, true, false]);
    }
}
