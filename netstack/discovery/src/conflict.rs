//! Checks that no other node has one of our addresses: address conflict detection for IPv4 (RFC
//! 5227), and duplicate address detection for IPv6 (RFC 4862, 5.4).
//!
//! The RFCs have a host wait up to ten seconds before it uses an address. Here it uses the address
//! at once and probes meanwhile, as in RFC 4429, and it answers other nodes' probes from the start.

use core::{net::IpAddr, time::Duration};

use pinnace_time::Instant;

use crate::random_delay;

/// The number of probes for an IPv4 address. IPv6 has one.
const V4_PROBES: u8 = 3;
const PROBE_INTERVAL: Duration = Duration::from_secs(1);
/// An IPv4 address is announced twice, this far apart.
const ANNOUNCE_INTERVAL: Duration = Duration::from_secs(2);
/// An address is defended at most once in this time, and one that was given up is probed this often.
const DEFEND_INTERVAL: Duration = Duration::from_secs(10);

/// What to do about an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Send a probe for the address.
    Probe,
    /// Send an announcement of the address.
    Announce,
}

/// What to do when another node has the address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Keep the address, and announce it.
    Defend,
    /// Stop using the address. It is probed again later, and is back in use if nobody answers.
    Yield,
    /// Do nothing, since this conflict was handled a moment ago.
    Ignore,
}

/// The state of the check of one address.
#[derive(Clone, Copy, Debug)]
pub struct AddressCheck {
    is_ipv6: bool,
    probes_left: u8,
    /// When the next probe is due, or after the last one the announcement that ends the check.
    due: Instant,
    /// Whether the check has ended, and `due` is only for the second announcement.
    has_passed: bool,
    is_yielded: bool,
    /// Until then, a further conflict is a repeated one.
    defended_until: Instant,
}

impl AddressCheck {
    /// Starts to check `address`. Unless `probes`, it is only defended.
    pub fn new(address: IpAddr, probes: bool, now: Instant) -> Self {
        let mut check = Self {
            is_ipv6: address.is_ipv6(),
            probes_left: 0,
            due: Instant::NEVER,
            has_passed: true,
            is_yielded: false,
            defended_until: Instant::default(),
        };
        if probes {
            check.restart(now);
        }
        check
    }

    /// Probes again from `at` on, as a host must when its link comes back.
    pub fn restart(&mut self, at: Instant) {
        (self.probes_left, self.due) = (if self.is_ipv6 { 1 } else { V4_PROBES }, at);
        self.has_passed = false;
    }

    /// Whether the address may be used.
    pub fn is_usable(&self) -> bool {
        !self.is_yielded
    }

    /// When [`poll`](Self::poll) is due.
    pub fn deadline(&self) -> Instant {
        self.due
    }

    /// Returns the message that is due, if any.
    pub fn poll(&mut self, now: Instant, random: u32) -> Option<Action> {
        if now < self.due {
            return None;
        } else if self.probes_left == 0 {
            let is_last = self.has_passed || self.is_ipv6;
            self.due = if is_last { Instant::NEVER } else { now + ANNOUNCE_INTERVAL };
            (self.has_passed, self.is_yielded) = (true, false);
            return Some(Action::Announce);
        }
        self.probes_left -= 1;
        self.due = now + PROBE_INTERVAL + random_delay(PROBE_INTERVAL, random);
        Some(Action::Probe)
    }

    /// Decides on a message in which another node claims the address. A lease is given up unless
    /// one announcement ends the conflict (RFC 5227, 2.4 b), and a static IPv4 address never (2.4 c).
    /// An IPv6 address is given up only while it is being probed.
    pub fn on_conflict(&mut self, is_leased: bool, now: Instant) -> Verdict {
        let (is_probing, is_repeated) = (!self.has_passed, now < self.defended_until);
        if self.is_yielded {
            self.restart(now + DEFEND_INTERVAL);
            Verdict::Ignore
        } else if is_probing && self.is_ipv6 || is_leased && (is_probing || is_repeated) {
            self.is_yielded = true;
            self.restart(now + DEFEND_INTERVAL);
            Verdict::Yield
        } else if is_repeated {
            Verdict::Ignore
        } else {
            self.defended_until = now + DEFEND_INTERVAL;
            Verdict::Defend
        }
    }
}
