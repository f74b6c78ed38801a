//! The secrets that wait to be read.

use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

/// A bounded table of secrets, by their random IDs.
pub struct Store {
    secrets: Mutex<HashMap<u128, Secret>>,
    pub capacity: usize,
}

struct Secret {
    text: String,
    expires: Instant,
}

impl Store {
    pub fn new(capacity: usize) -> Self {
        Self { secrets: Mutex::default(), capacity }
    }

    /// Keeps `text` under `id` for `lifetime`. Returns false if the store is full.
    pub fn insert(&self, id: u128, text: String, lifetime: Duration) -> bool {
        let mut secrets = self.secrets();
        let has_room = secrets.len() < self.capacity;
        if has_room {
            secrets.insert(id, Secret { text, expires: Instant::now() + lifetime });
        }
        has_room
    }

    /// Removes a secret, and returns it unless it has expired.
    pub fn take(&self, id: u128) -> Option<String> {
        let secret = self.secrets().remove(&id)?;
        (Instant::now() < secret.expires).then_some(secret.text)
    }

    pub fn remove_expired(&self) {
        let now = Instant::now();
        self.secrets().retain(|_, secret| now < secret.expires);
    }

    pub fn count(&self) -> usize {
        self.secrets().len()
    }

    fn secrets(&self) -> MutexGuard<'_, HashMap<u128, Secret>> {
        self.secrets.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
