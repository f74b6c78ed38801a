//! The keys that version 3 adds, in their encoded order. This struct must never change.

use alloc::{string::String, vec::Vec};

use serde::{Deserialize, Serialize};

use crate::{acme::Acme, config::Config};

#[derive(Default, Serialize, Deserialize)]
pub struct Section {
    domains: Vec<String>,
    directory: String,
    email: Option<String>,
    roots: Vec<Vec<u8>>,
    eab_key_id: Option<String>,
    eab_key: Option<String>,
}

impl Section {
    /// With no domain, the section is left out.
    pub fn of(config: &Config) -> Option<Self> {
        let https = config.https.as_ref().filter(|it| !it.domains.is_empty())?;
        let Acme { directory, email, ca: _, roots, eab_key_id, eab_key } = https.acme.clone();
        Some(Self { domains: https.domains.clone(), directory, email, roots, eab_key_id, eab_key })
    }

    pub fn apply(self, config: &mut Config) {
        let Self { domains, directory, email, roots, eab_key_id, eab_key } = self;
        if let Some(https) = config.https.as_mut().filter(|_| !domains.is_empty()) {
            https.domains = domains;
            https.acme = Acme { directory, email, ca: None, roots, eab_key_id, eab_key };
        }
    }
}
