//! Keeps answers for as long as their records allow.

use std::{collections::BTreeMap, net::IpAddr, time::Duration};

use crate::Answer;

const MAX_NAMES: usize = 256;
const MAX_TTL: Duration = Duration::from_secs(3600);
/// How long it is remembered that a name has no address.
const NEGATIVE_TTL: Duration = Duration::from_secs(5);

/// The latest answers. Its times are on any clock that never goes back.
#[derive(Default)]
pub struct Cache(BTreeMap<String, (Vec<IpAddr>, Duration)>);

impl Cache {
    /// The addresses of `name`, unless they are unknown or have expired.
    pub fn get(&self, name: &str, now: Duration) -> Option<&[IpAddr]> {
        let (addresses, expiry) = self.0.get(&name.to_ascii_lowercase())?;
        (now < *expiry).then_some(addresses)
    }

    /// Keeps an answer. If the cache is full, the one that expires first makes room.
    pub fn insert(&mut self, name: &str, answer: &Answer, now: Duration) {
        if self.0.len() >= MAX_NAMES
            && let Some((first, _)) = self.0.iter().min_by_key(|(_, (_, expiry))| expiry)
        {
            self.0.remove(&first.clone());
        }
        let limit = if answer.addresses.is_empty() { NEGATIVE_TTL } else { MAX_TTL };
        let entry = (answer.addresses.clone(), now + answer.ttl.min(limit));
        self.0.insert(name.to_ascii_lowercase(), entry);
    }
}
