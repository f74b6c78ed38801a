//! The keyed hash of the switch's tables. Peers choose the keys in those tables, and must not be
//! able to make them collide.

use core::hash::BuildHasher;

use siphasher::sip::SipHasher13;

/// A hash map that is safe for keys from the network.
pub type HashMap<K, V> = hashbrown::HashMap<K, V, KeyedHasher>;

/// SipHash-1-3 with a secret key.
#[derive(Clone, Copy)]
pub struct KeyedHasher(SipHasher13);

impl KeyedHasher {
    pub fn new(key: &[u8; 16]) -> Self {
        Self(SipHasher13::new_with_key(key))
    }
}

impl BuildHasher for KeyedHasher {
    type Hasher = SipHasher13;

    #[inline]
    fn build_hasher(&self) -> SipHasher13 {
        self.0
    }
}
