//! The neighbour cache, with neighbour unreachability detection (RFC 4861, 7.3). IPv4 uses the same
//! states, as RFC 1122, 2.3.2.1 allows.
//!
//! Each neighbour has its own timer, so a dead one delays no other. The table is set-associative
//! under a keyed hash: a flood of forged neighbours cannot make it grow, and evicts neither a router
//! nor, while there are unused entries, a neighbour that we send to.

use alloc::{vec, vec::Vec};
use core::{hash::Hasher, net::IpAddr, time::Duration};

use pinnace_dma::Mac;
use pinnace_time::Instant;
use pinnace_wire::address::to_bits;
use siphasher::sip::SipHasher13;

use crate::{neighbour::Advert, random_delay};

const SETS: usize = 256;
const WAYS: usize = 4;
/// The number of unanswered requests after which a neighbour is unreachable.
const MAX_REQUESTS: u8 = 3;
/// How long a stale MAC address is used before it is checked.
const DELAY: Duration = Duration::from_secs(5);
/// The least time between scans of the table.
const SCAN_INTERVAL: Duration = Duration::from_millis(50);

/// The two intervals that a router may set for its link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timing {
    /// How long a neighbour counts as reachable after it has answered, on average.
    pub reachable: Duration,
    /// The interval between requests.
    pub retransmit: Duration,
}

impl Default for Timing {
    fn default() -> Self {
        Self { reachable: Duration::from_secs(30), retransmit: Duration::from_secs(1) }
    }
}

/// The result of looking a neighbour up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lookup {
    /// The neighbour has this MAC address.
    Found(Mac),
    /// The neighbour is new. The caller sends the first request.
    Unknown,
    /// A request is outstanding.
    Waiting,
}

/// What the cache's timers ask of the caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Send a request for this address: to the MAC address if there is one, or else to all.
    Solicit(IpAddr, Option<Mac>),
    /// A neighbour has stopped answering at the MAC address that it had.
    Lost(IpAddr),
    /// Nobody has answered for this address.
    NotFound(IpAddr),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Reachable,
    /// The MAC address is unconfirmed, and nothing has been sent to it since.
    Stale,
    /// This many requests have been sent. It is the RFC's INCOMPLETE without a MAC address, and
    /// with one its DELAY and PROBE.
    Asking(u8),
}

#[derive(Clone, Copy)]
struct Entry {
    address: IpAddr,
    mac: Option<Mac>,
    state: State,
    /// When the state ends. For a stale entry, it is when that became stale.
    until: Instant,
    confirmed_at: Instant,
    is_used: bool,
    is_router: bool,
}

/// The MAC addresses of the neighbours, and how recently each has answered.
pub struct NeighbourCache {
    /// The intervals for IPv4, then for IPv6.
    pub timing: [Timing; 2],
    sets: Vec<[Option<Entry>; WAYS]>,
    hasher: SipHasher13,
    /// The last address looked up, and its set. Most traffic goes through one router.
    last: Option<(IpAddr, usize)>,
    deadline: Instant,
}

impl NeighbourCache {
    /// Creates an empty cache. `hasher` has a secret key.
    pub fn new(hasher: SipHasher13) -> Self {
        let (timing, sets) = (Default::default(), vec![[None; WAYS]; SETS]);
        Self { timing, sets, hasher, last: None, deadline: Instant::NEVER }
    }

    /// When [`poll`](Self::poll) is due.
    #[inline]
    pub fn deadline(&self) -> Instant {
        self.deadline
    }

    /// Looks up the neighbour that a frame is about to be sent to.
    #[inline]
    pub fn resolve(&mut self, address: IpAddr, is_router: bool, now: Instant) -> Lookup {
        match self.find(address) {
            Some(&mut Entry { mac: Some(mac), until, .. }) if now < until => Lookup::Found(mac),
            _ => self.resolve_slowly(address, is_router, now),
        }
    }

    #[inline(never)]
    fn resolve_slowly(&mut self, address: IpAddr, is_router: bool, now: Instant) -> Lookup {
        let retransmit = self.timing[usize::from(address.is_ipv6())].retransmit;
        let entry = self.find_or_add(address, now);
        (entry.is_used, entry.is_router) = (true, is_router);
        let lookup = match (entry.mac, entry.state) {
            (mac, State::Asking(_)) => return mac.map_or(Lookup::Waiting, Lookup::Found),
            (Some(mac), _) => {
                (entry.state, entry.until) = (State::Asking(0), now + DELAY);
                Lookup::Found(mac)
            }
            (None, _) => {
                (entry.state, entry.until) = (State::Asking(1), now + retransmit);
                Lookup::Unknown
            }
        };
        let until = entry.until;
        self.deadline = self.deadline.min(until);
        lookup
    }

    /// Records that `address` is at `mac`, as a message says that proves no reachability. Unless
    /// `may_add`, only an entry that exists is changed.
    pub fn learn(&mut self, address: IpAddr, mac: Mac, may_add: bool, now: Instant) {
        let entry = if may_add { Some(self.find_or_add(address, now)) } else { self.find(address) };
        if let Some(entry) = entry.filter(|it| it.mac != Some(mac)) {
            (entry.mac, entry.state, entry.until) = (Some(mac), State::Stale, now);
        }
    }

    /// Applies an advertisement (RFC 4861, 7.2.5). Returns false if it was ignored.
    pub fn on_advert(&mut self, advert: &Advert, now: Instant, random: u32) -> bool {
        let reachable = self.timing[usize::from(advert.target.is_ipv6())].reachable;
        let Some(entry) = self.find(advert.target) else { return false };
        let Some(mac) = advert.mac.or(entry.mac) else { return false };
        if entry.mac.is_some_and(|known| known != mac) && !advert.overrides {
            if entry.state == State::Reachable {
                (entry.state, entry.until) = (State::Stale, now);
            }
            return false;
        } else if advert.is_solicited {
            let until = now + reachable / 2 + random_delay(reachable, random);
            (entry.state, entry.until, entry.confirmed_at) = (State::Reachable, until, now);
        } else if entry.mac != Some(mac) {
            (entry.state, entry.until) = (State::Stale, now);
        }
        entry.mac = Some(mac);
        true
    }

    /// Checks a neighbour at once, because traffic through it gets no answer. One that has answered
    /// a moment ago is left alone.
    pub fn suspect(&mut self, address: IpAddr, now: Instant) {
        let may_check = |it: &&mut Entry| {
            it.mac.is_some()
                && !matches!(it.state, State::Asking(1..))
                && now.since(it.confirmed_at) >= Duration::from_secs(2)
        };
        if let Some(entry) = self.find(address).filter(may_check) {
            (entry.state, entry.until) = (State::Asking(0), now);
            self.deadline = self.deadline.min(now);
        }
    }

    /// Fires the timers that are due.
    pub fn poll(&mut self, now: Instant) -> Vec<Action> {
        let mut actions = Vec::new();
        if now < self.deadline {
            return actions;
        }
        self.deadline = Instant::NEVER;
        for slot in self.sets.as_flattened_mut() {
            let Some(entry @ &mut Entry { state: State::Asking(sent), address, mac, .. }) =
                slot.as_mut()
            else {
                continue;
            };
            if entry.until <= now && sent >= MAX_REQUESTS {
                actions.push(mac.map_or(Action::NotFound(address), |_| Action::Lost(address)));
                *slot = None;
                continue;
            } else if entry.until <= now {
                let retransmit = self.timing[usize::from(address.is_ipv6())].retransmit;
                (entry.state, entry.until) = (State::Asking(sent + 1), now + retransmit);
                actions.push(Action::Solicit(address, mac));
            }
            self.deadline = self.deadline.min(entry.until.max(now + SCAN_INTERVAL));
        }
        actions
    }

    /// Makes every entry stale, since the cable may have moved to another network.
    pub fn link_restored(&mut self, now: Instant) {
        for slot in self.sets.as_flattened_mut() {
            let stale = |entry| Entry { state: State::Stale, until: now, ..entry };
            *slot = slot.filter(|it| it.mac.is_some()).map(stale);
        }
    }

    /// The set that `address` hashes to.
    #[inline]
    fn set(&mut self, address: IpAddr) -> &mut [Option<Entry>; WAYS] {
        let index = match self.last {
            Some((last, index)) if last == address => index,
            _ => {
                let mut hasher = self.hasher;
                hasher.write_u128(to_bits(address));
                let index = usize::from(hasher.finish().to_le_bytes()[0]) % SETS;
                self.last.insert((address, index)).1
            }
        };
        &mut self.sets[index]
    }

    #[inline]
    fn find(&mut self, address: IpAddr) -> Option<&mut Entry> {
        self.set(address).iter_mut().flatten().find(|entry| entry.address == address)
    }

    fn find_or_add(&mut self, address: IpAddr, now: Instant) -> &mut Entry {
        let set = self.set(address);
        let found = set.iter().position(|way| way.is_some_and(|it| it.address == address));
        let way = found.unwrap_or_else(|| {
            let worth = |it: Entry| (it.is_router, it.is_used && it.mac.is_some(), it.until);
            let way = (0..WAYS).min_by_key(|&way| set[way].map(worth)).unwrap_or(0);
            set[way] = None;
            way
        });
        set[way].get_or_insert(Entry {
            address,
            mac: None,
            state: State::Stale,
            until: now,
            confirmed_at: Instant::default(),
            is_used: false,
            is_router: false,
        })
    }
}
