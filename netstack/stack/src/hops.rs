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
pub const REFRESH_INTERVAL: Duration = Duration::from_secs(30);
pub const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// The number of unanswered requests after which a hop's MAC address is forgotten.
const MAX_REQUESTS: u8 = 3;
const PENDING_TIMEOUT: Duration = Duration::from_secs(3);
pub const MAX_PENDING: usize = 128;
const MAX_PENDING_PER_HOP: usize = 16;
const MAX_PENDING_LEN: usize = 1514;

/// The cache entry of one next hop.
#[derive(Clone, Copy)]
pub struct NextHop {
    address: IpAddr,
    pub mac: Option<Mac>,
    solicit_at: Instant,
    requests: u8,
}

impl NextHop {
    /// Records that the hop has answered from `mac`.
    pub fn confirm(&mut self, mac: Mac, now: Instant) {
        *self = Self { mac: Some(mac), solicit_at: now + REFRESH_INTERVAL, requests: 0, ..*self };
    }

    /// Whether an ARP request or a solicitation is due. If so, it is recorded as sent.
    #[inline]
    pub fn should_solicit(&mut self, now: Instant) -> bool {
        if now < self.solicit_at {
            return false;
        }
        if self.requests >= MAX_REQUESTS {
            self.mac = None;
        }
        (self.solicit_at, self.requests) = (now + RETRY_INTERVAL, self.requests.saturating_add(1));
        true
    }

    /// Whether the entry has neither a MAC address nor a request outstanding.
    pub fn is_new(&self) -> bool {
        self.mac.is_none() && self.requests == 0
    }
}

/// A frame that waits for the MAC address of its next hop.
pub struct PendingFrame {
    pub hop: IpAddr,
    pub frame: Packet,
    pub until: Instant,
}

/// A set-associative cache of next hops, and the frames that wait for one to be resolved.
pub struct NextHopCache {
    sets: Vec<[Option<NextHop>; WAYS]>,
    hasher: SipHasher13,
    /// The last address looked up, and its set. Most traffic goes through one router.
    last: Option<(IpAddr, usize)>,
    pub pending: VecDeque<PendingFrame>,
}

impl NextHopCache {
    pub fn new(hasher: SipHasher13) -> Self {
        let pending = VecDeque::with_capacity(MAX_PENDING);
        Self { sets: vec![[None; WAYS]; SETS], hasher, last: None, pending }
    }

    /// The cache set that `address` hashes to.
    #[inline]
    fn set(&mut self, address: IpAddr) -> &mut [Option<NextHop>; WAYS] {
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

    pub fn find(&mut self, address: IpAddr) -> Option<&mut NextHop> {
        self.set(address).iter_mut().flatten().find(|hop| hop.address == address)
    }

    /// Finds a hop or adds it. A hop that never answered is evicted before one that did.
    #[inline]
    pub fn entry(&mut self, address: IpAddr) -> &mut NextHop {
        let set = self.set(address);
        let found = set.iter().position(|way| way.is_some_and(|hop| hop.address == address));
        let way = found.unwrap_or_else(|| {
            let priority = |&way: &usize| set[way].map(|hop| (hop.mac.is_some(), hop.solicit_at));
            let way = (0..WAYS).min_by_key(priority).unwrap_or(0);
            set[way] = None;
            way
        });
        set[way].get_or_insert(NextHop {
            address,
            mac: None,
            solicit_at: Instant::default(),
            requests: 0,
        })
    }

    /// Keeps a frame until its hop answers. Returns false if this frame or an older one was
    /// dropped.
    pub fn hold(&mut self, hop: IpAddr, frame: Packet, now: Instant) -> bool {
        // Large buffers are few, and live flows need them.
        if frame.wire_len() > MAX_PENDING_LEN
            || self.pending.iter().filter(|pending| pending.hop == hop).count()
                == MAX_PENDING_PER_HOP
        {
            return false;
        }
        let full = self.pending.len() == MAX_PENDING;
        if full {
            self.pending.pop_front();
        }
        self.pending.push_back(PendingFrame { hop, frame, until: now + PENDING_TIMEOUT });
        !full
    }
}
