//! The Ethernet addresses of the next hops in use, and frames that wait for one.
//!
//! smoltcp learns neighbours, but searches them one by one, drops the packet that
//! misses, and sends one request a second for the whole interface, so that a dead
//! neighbour starves the live ones. This cache in front of it asks for each hop
//! separately, and keeps using an address while it is being confirmed.

use alloc::{collections::VecDeque, vec, vec::Vec};
use core::{hash::Hasher, net::IpAddr, time::Duration};

use pinnace_dma::{Mac, Packet};
use pinnace_time::Instant;
use pinnace_wire::address::to_bits;
use siphasher::sip::SipHasher13;

const SETS: usize = 256;
const WAYS: usize = 4;
/// Half of smoltcp's lifetime for a neighbour, so that its entry is renewed in time.
pub const FRESH: Duration = Duration::from_secs(30);
pub const RETRY: Duration = Duration::from_secs(1);
/// Unanswered requests after which a hop counts as gone.
const MAX_REQUESTS: u8 = 3;
const HOLD: Duration = Duration::from_secs(3);
pub const MAX_HELD: usize = 128;
const MAX_HELD_PER_HOP: usize = 16;
const MAX_HELD_LEN: usize = 1514;

#[derive(Clone, Copy)]
pub struct Hop {
    address: IpAddr,
    pub mac: Option<Mac>,
    ask_at: Instant,
    requests: u8,
}

impl Hop {
    pub fn confirm(&mut self, mac: Mac, now: Instant) {
        *self = Self { mac: Some(mac), ask_at: now + FRESH, requests: 0, ..*self };
    }

    /// Whether a request should be sent now. It is taken as sent.
    #[inline]
    pub fn should_ask(&mut self, now: Instant) -> bool {
        if now < self.ask_at {
            return false;
        }
        if self.requests >= MAX_REQUESTS {
            self.mac = None;
        }
        (self.ask_at, self.requests) = (now + RETRY, self.requests.saturating_add(1));
        true
    }

    pub fn was_never_asked(&self) -> bool {
        self.mac.is_none() && self.requests == 0
    }
}

pub struct Held {
    pub hop: IpAddr,
    pub frame: Packet,
    pub until: Instant,
}

pub struct Hops {
    sets: Vec<[Option<Hop>; WAYS]>,
    hasher: SipHasher13,
    /// Most traffic goes through one router, so its set is remembered.
    last: Option<(IpAddr, usize)>,
    pub held: VecDeque<Held>,
}

impl Hops {
    pub fn new(hasher: SipHasher13) -> Self {
        let held = VecDeque::with_capacity(MAX_HELD);
        Self { sets: vec![[None; WAYS]; SETS], hasher, last: None, held }
    }

    #[inline]
    fn set(&mut self, address: IpAddr) -> &mut [Option<Hop>; WAYS] {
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

    pub fn find(&mut self, address: IpAddr) -> Option<&mut Hop> {
        self.set(address).iter_mut().flatten().find(|hop| hop.address == address)
    }

    /// Finds a hop or adds it. A hop that never answered makes way before one that did.
    #[inline]
    pub fn entry(&mut self, address: IpAddr) -> &mut Hop {
        let set = self.set(address);
        let found = set.iter().position(|way| way.is_some_and(|hop| hop.address == address));
        let way = found.unwrap_or_else(|| {
            let worth = |&way: &usize| set[way].map(|hop| (hop.mac.is_some(), hop.ask_at));
            let way = (0..WAYS).min_by_key(worth).unwrap_or(0);
            set[way] = None;
            way
        });
        set[way].get_or_insert(Hop { address, mac: None, ask_at: Instant::default(), requests: 0 })
    }

    /// Keeps a frame until its hop answers. False if some frame was dropped for it.
    pub fn hold(&mut self, hop: IpAddr, frame: Packet, now: Instant) -> bool {
        // Large buffers are few, and live flows need them.
        if frame.wire_len() > MAX_HELD_LEN
            || self.held.iter().filter(|held| held.hop == hop).count() == MAX_HELD_PER_HOP
        {
            return false;
        }
        let full = self.held.len() == MAX_HELD;
        if full {
            self.held.pop_front();
        }
        self.held.push_back(Held { hop, frame, until: now + HOLD });
        !full
    }
}
