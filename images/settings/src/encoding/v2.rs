//! The keys that version 2 adds, in their encoded order. This struct must never change.

use serde::{Deserialize, Serialize};

use crate::config::Config;

/// With its default values the section is left out.
#[derive(Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Section {
    h2c: bool,
    is_http2_off: bool,
}

impl Section {
    pub fn of(config: &Config) -> Self {
        let is_http2_off = config.https.as_ref().is_some_and(|https| !https.http2);
        Self { h2c: config.http.h2c, is_http2_off }
    }

    pub fn apply(self, config: &mut Config) {
        config.http.h2c = self.h2c;
        config.https.iter_mut().for_each(|https| https.http2 = !self.is_http2_off);
    }
}
