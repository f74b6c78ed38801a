//! What is stored for each domain, and when its next order may be made.
//!
//! An attempt is stored before its order is sent. So the spacing of orders holds whatever crashes,
//! and stays within Let's Encrypt's limits: 5 failed validations of a name in an hour, 300 orders in
//! 3 hours, and 5 certificates for one name in a week. Times are in seconds since the Unix epoch.

use pinnace_runtime::time;
use serde::{Deserialize, Serialize};

use crate::{certificate::Certificate, key::Key};

pub const MINUTE: u64 = 60;
pub const HOUR: u64 = 60 * MINUTE;
pub const DAY: u64 = 24 * HOUR;
pub const WEEK: u64 = 7 * DAY;

/// The wait after each of the first failed orders. The second order tries the other kind of challenge.
const RETRY_DELAYS: [u64; 7] =
    [2, 2 * MINUTE, 15 * MINUTE, 45 * MINUTE, 2 * HOUR, 4 * HOUR, 6 * HOUR];
/// After so many failures there is one order a day. Let's Encrypt pauses a name that keeps failing more often.
const MANY_FAILURES: u32 = 100;
/// A guest that has just started waits only this long after the last order, since its operator may have
/// mended something. With many domains it is a minute for each.
const DELAY_AT_START: u64 = 20 * MINUTE;
/// The most certificates in a week that replace one before half of its lifetime has passed.
const MAX_EARLY_RENEWALS: usize = 4;

pub fn now() -> u64 {
    time::unix_time().as_secs()
}

/// A random number below `limit`, or 0.
pub fn random_below(limit: u64) -> u64 {
    let mut bytes = [0; 8];
    pinnace_runtime::random(&mut bytes);
    u64::from_ne_bytes(bytes).checked_rem(limit).unwrap_or(0)
}

/// `delay`, and up to a quarter more, so that clients which failed together do not retry together.
pub fn with_jitter(delay: u64) -> u64 {
    delay + random_below(delay / 4)
}

/// The ways of proving control of a domain.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Challenge {
    /// HTTP-01, on port 80.
    #[default]
    Http,
    /// TLS-ALPN-01, on port 443.
    TlsAlpn,
}

impl Challenge {
    /// The challenge's type in the protocol.
    pub(crate) fn name(self) -> &'static str {
        if self == Self::Http { "http-01" } else { "tls-alpn-01" }
    }

    pub(crate) fn other(self) -> Self {
        if self == Self::Http { Self::TlsAlpn } else { Self::Http }
    }
}

/// An order that is under way. Any guest of the store can answer its challenge, or finish it.
#[derive(Clone, Serialize, Deserialize)]
pub struct OpenOrder {
    pub url: String,
    /// The key of the certificate to come.
    pub key: Key,
    /// The challenge's key authorization, once that is known.
    pub authorization: Option<String>,
    /// Whether its certificate has been issued, and counted.
    pub is_counted: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    pub certificate: Option<Certificate>,
    pub renew_at: u64,
    /// When to ask the authority again about the time to renew.
    pub check_at: Option<u64>,
    pub order: Option<OpenOrder>,
    /// The kind of challenge to try next.
    pub challenge: Challenge,
    /// How many orders have been begun since the last certificate came.
    pub attempts: u32,
    pub attempted_at: u64,
    retry_at: u64,
    /// The end of the authority's last `Retry-After`.
    pub blocked_until: u64,
    /// Why the last order has failed.
    pub failure: Option<String>,
    /// When the latest certificates were issued, even if they could not be fetched.
    issued_at: Vec<u64>,
}

impl Record {
    /// When to begin an order, or to go on with the open one. `starting_with` is the number of domains, for
    /// a guest that has not tried this one yet.
    pub fn order_at(&self, starting_with: Option<usize>) -> u64 {
        if self.order.is_some() {
            return self.blocked_until;
        }
        let early = starting_with.filter(|_| self.attempts < MANY_FAILURES);
        let early =
            early.map(|count| self.attempted_at + DELAY_AT_START.max(count as u64 * MINUTE));
        let retry_at = self.retry_at.min(early.unwrap_or(u64::MAX));
        retry_at.max(self.blocked_until).max(self.renew_at).max(self.earliest_renewal())
    }

    /// This bounds what a wrong clock, or an authority that always says to renew now, can cause.
    fn earliest_renewal(&self) -> u64 {
        let Some([first, .., last]) = self.issued_at.last_chunk::<MAX_EARLY_RENEWALS>() else {
            return 0;
        };
        let wait = self.certificate.as_ref().map_or(WEEK, |it| (it.not_after - it.not_before) / 2);
        (first + WEEK).min(last + wait)
    }

    /// Records an order that is about to be sent, as if it had failed.
    pub fn begin_attempt(&mut self, now: u64) {
        let listed = RETRY_DELAYS[(self.attempts as usize).min(RETRY_DELAYS.len() - 1)];
        let delay = if self.attempts < MANY_FAILURES { listed } else { DAY };
        (self.attempted_at, self.retry_at) = (now, now + with_jitter(delay));
        self.attempts = self.attempts.saturating_add(1);
    }

    /// Counts the open order's certificate against the limit. Returns false if that has been done.
    pub fn count_certificate(&mut self, now: u64) -> bool {
        let Some(order) = self.order.as_mut().filter(|it| !it.is_counted) else { return false };
        order.is_counted = true;
        self.issued_at.drain(..self.issued_at.len().saturating_sub(MAX_EARLY_RENEWALS - 1));
        self.issued_at.push(now);
        true
    }

    /// Takes a new certificate. It is renewed with a third of its lifetime left, or half if that is short.
    pub fn set_certificate(&mut self, certificate: Certificate, now: u64) {
        let lifetime = certificate.not_after - certificate.not_before;
        let left = if lifetime < 10 * DAY { lifetime / 2 } else { lifetime / 3 };
        *self = Self {
            renew_at: certificate.not_after - left + random_below(lifetime / 50),
            check_at: certificate.renewal_id.is_some().then_some(now),
            certificate: Some(certificate),
            challenge: self.challenge,
            issued_at: std::mem::take(&mut self.issued_at),
            ..Self::default()
        };
    }

    /// Renews at a random time in the window that the authority suggests (RFC 9773, 4.2).
    pub fn set_window(&mut self, start: u64, end: u64) {
        let Some(certificate) = &self.certificate else { return };
        let end =
            end.min(certificate.not_after - (certificate.not_after - certificate.not_before) / 10);
        if !(start..=end).contains(&self.renew_at) {
            self.renew_at = start.min(end) + random_below(end.saturating_sub(start));
        }
    }
}
