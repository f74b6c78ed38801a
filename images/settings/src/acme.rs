//! The domains whose certificates come by themselves, and the `[https.acme]` table.

use alloc::{format, string::String, vec::Vec};

use pinnace_abi::connector::{Grant, is_host_name};
use serde::{Deserialize, Serialize};

use crate::mistake::Mistake;

/// Let's Encrypt gives one registered domain at most 50 new certificates a week.
pub const MAX_DOMAINS: usize = 50;
const LETS_ENCRYPT: &str = "https://acme-v02.api.letsencrypt.org/directory";

/// `[https.acme]`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Acme {
    /// The URL of the certificate authority's directory.
    pub directory: String,
    /// The address at which the authority may reach the operator.
    pub email: Option<String>,
    /// A PEM file of the roots to trust for the authority's own HTTPS. Only the host reads it.
    pub ca: Option<String>,
    /// The certificates of that file, in DER.
    #[serde(skip)]
    pub roots: Vec<Vec<u8>>,
    /// The key ID for external account binding.
    pub eab_key_id: Option<String>,
    /// The MAC key for external account binding, in base64url. It is left out of what is displayed.
    #[serde(skip_serializing)]
    pub eab_key: Option<String>,
}

impl Default for Acme {
    fn default() -> Self {
        let directory = LETS_ENCRYPT.into();
        Self {
            directory,
            email: None,
            ca: None,
            roots: Vec::new(),
            eab_key_id: None,
            eab_key: None,
        }
    }
}

/// Whether no authority issues for this domain, so that it gets a local certificate.
pub fn is_local_domain(domain: &str) -> bool {
    domain
        .trim_end_matches('.')
        .rsplit('.')
        .next()
        .is_some_and(|it| it.eq_ignore_ascii_case("localhost"))
}

/// Checks one domain. An error is the remedy.
pub fn check_domain(domain: &str) -> Result<(), &'static str> {
    if domain.starts_with("*.") {
        Err(
            "a wildcard needs a DNS challenge, which is not supported; name each host, or give a certificate file",
        )
    } else if !domain.is_ascii() {
        Err("write an international name in its xn-- form")
    } else if domain.parse::<core::net::IpAddr>().is_ok() {
        Err("give a name, and not an IP address")
    } else if !is_host_name(domain.strip_suffix('.').unwrap_or(domain)) || domain.contains('_') {
        Err("write only the name, such as example.com, with no scheme, port or path")
    } else {
        Ok(())
    }
}

impl Acme {
    /// The grant with which a guest reaches the authority by way of the host.
    pub fn grant(&self) -> Option<Grant<'_>> {
        let authority = self.directory.strip_prefix("https://")?.split(['/', '?']).next()?;
        match authority.rsplit_once(':').filter(|_| !authority.ends_with(']')) {
            Some((host, port)) => Grant::for_host(host, port.parse().ok().filter(|&it| it != 0)?),
            None => Grant::for_host(authority, 443),
        }
    }

    pub(crate) fn check(&self, domains: &[String]) -> Result<(), Mistake> {
        let wrong = |key, remedy| Err(Mistake::new(key, remedy));
        for domain in domains {
            check_domain(domain)
                .map_err(|it| Mistake::new("https.domains", format!("for {domain:?}, {it}")))?;
        }
        let is_plain = |text: &str| text.bytes().all(|it| it.is_ascii_graphic());
        let is_address = |it: &String| {
            is_plain(it)
                && !it.contains([',', '?', ':'])
                && it
                    .split_once('@')
                    .is_some_and(|(user, host)| !user.is_empty() && is_host_name(host))
        };
        if domains.len() > MAX_DOMAINS {
            wrong("https.domains", "give at most 50")
        } else if self.grant().is_none() || !is_plain(&self.directory) {
            wrong(
                "https.acme.directory",
                "give an https:// URL, such as https://ca.example.com/directory",
            )
        } else if !self.email.iter().all(is_address) {
            wrong("https.acme.email", "give one address, such as admin@example.com")
        } else if self.eab_key.is_some() && self.eab_key_id.is_none() {
            wrong("https.acme.eab_key", "give `eab_key_id` too")
        } else {
            Ok(())
        }
    }
}
