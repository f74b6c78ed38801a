//! Stateless session resumption: the client keeps its session in a ticket that the server encrypts.
//!
//! A key encrypts for one [period](TicketKey::period), decrypts for one more, and is then forgotten.
//! Replicas get each period's key from their platform. A server that gets none makes its own.

use alloc::vec::Vec;
use core::fmt;

use pinnace_abi::TicketKey;
use pinnace_aead::{Aead, Cipher, TAG_LEN};
use rustls::server::ProducesTickets;
use spin::mutex::SpinMutex;

use crate::Platform;

pub struct Ticketer {
    platform: Platform,
    /// The number of the current period, our own key for it, and our own for the period before.
    own_keys: SpinMutex<(u64, [Option<Aead>; 2])>,
}

impl Ticketer {
    pub fn new(platform: Platform) -> Self {
        Self { platform, own_keys: SpinMutex::default() }
    }

    /// Rotates our own keys if that is due. Then tries `work` with each key that is valid, until it
    /// succeeds. The first is the one to encrypt with.
    fn try_keys<T>(&self, work: impl FnMut(&Aead) -> Option<T>) -> Option<T> {
        let now = TicketKey::period_at((self.platform.unix_time)());
        let (period, own) = &mut *self.own_keys.lock();
        if *period != now || own[0].is_none() {
            let mut key = [0; 32];
            (self.platform.random)(&mut key);
            let earlier = own[0].take().filter(|_| *period + 1 == now);
            (*period, *own) = (now, [Aead::new(Cipher::ChaCha, &key), earlier]);
        }
        let shared = [Some(now), now.checked_sub(1)]
            .map(|period| Aead::new(Cipher::ChaCha, &(self.platform.shared_ticket_key)(period?)?));
        [&shared[0], &own[0], &shared[1], &own[1]].into_iter().flatten().find_map(work)
    }
}

impl ProducesTickets for Ticketer {
    fn enabled(&self) -> bool {
        true
    }

    fn lifetime(&self) -> u32 {
        TicketKey::PERIOD_SECONDS
    }

    fn encrypt(&self, session: &[u8]) -> Option<Vec<u8>> {
        let mut nonce = [0; 12];
        (self.platform.random)(&mut nonce);
        let mut ticket = [&nonce, session, &[0; TAG_LEN]].concat();
        self.try_keys(|key| key.seal(nonce, &[], &mut ticket[nonce.len()..]))?;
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
        self.try_keys(open)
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
            shared_ticket_key: |_| None,
        });
        let ticket = tickets.encrypt(b"session").unwrap();
        assert_eq!(tickets.decrypt(&ticket[1..]), None);
        assert_eq!(tickets.decrypt(&ticket[..13]), None);
        let opens = [0, 1, 2].map(|period| {
            NOW.store(period * u64::from(TicketKey::PERIOD_SECONDS), Relaxed);
            tickets.decrypt(&ticket).is_some_and(|session| session == b"session")
        });
        assert_eq!(opens, [true, true, false]);
    }

    #[test]
    fn replicas_open_each_other_s_tickets_for_one_more_period() {
        static PERIOD: AtomicU64 = AtomicU64::new(0);
        static DRAWS: AtomicU8 = AtomicU8::new(100);
        let [first, second] = [(); 2].map(|()| {
            Ticketer::new(Platform {
                random: |bytes| bytes.fill(DRAWS.fetch_add(1, Relaxed)),
                unix_time: || {
                    Duration::from_secs(PERIOD.load(Relaxed) * u64::from(TicketKey::PERIOD_SECONDS))
                },
                // The keys stop coming after the third period.
                shared_ticket_key: |period| {
                    u8::try_from(period).ok().filter(|&it| it < 3).map(|it| [it; 32])
                },
            })
        });
        let mut tickets = Vec::new();
        for expected in
            [&[true][..], &[true, true], &[false, true, true], &[false, false, true, false]]
        {
            tickets.push(first.encrypt(b"session").unwrap());
            assert_eq!(
                Vec::from_iter(tickets.iter().map(|it| second.decrypt(it).is_some())),
                expected
            );
            assert_eq!(first.decrypt(tickets.last().unwrap()).unwrap(), b"session");
            PERIOD.fetch_add(1, Relaxed);
        }
    }
}
