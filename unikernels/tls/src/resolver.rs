//! The choice of a certificate for a client.

use alloc::{string::String, sync::Arc, vec::Vec};

use pinnace_keys::{Identity, Key, KeyError};
use rustls::{
    SupportedCipherSuite,
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};
use spin::mutex::SpinMutex;

use crate::{Platform, provider, signer::KeySigner};

/// Whether `pattern` is `name`, or has a `*.` in place of its first label.
pub fn name_matches(pattern: &str, name: &str) -> bool {
    match (pattern.strip_prefix("*."), name.split_once('.')) {
        (Some(domain), Some((_, rest))) => domain.eq_ignore_ascii_case(rest),
        _ => pattern.eq_ignore_ascii_case(name),
    }
}

/// Chooses a certificate by the client's SNI. It holds each certificate with its DNS names.
#[derive(Default)]
pub struct CertificateResolver(SpinMutex<Vec<(Vec<String>, Arc<CertifiedKey>)>>);

impl CertificateResolver {
    pub fn replace(&self, identities: &[Identity], platform: Platform) -> Result<(), KeyError> {
        let load = |Identity { names, chain, key, .. }: &Identity| {
            let key = Arc::new(KeySigner::new(Key::parse(key)?, platform));
            let chain = chain.iter().cloned().map(Into::into).collect();
            Ok((names.clone(), Arc::new(CertifiedKey::new(chain, key))))
        };
        *self.0.lock() = identities.iter().map(load).collect::<Result<_, _>>()?;
        Ok(())
    }
}

impl ResolvesServerCert for CertificateResolver {
    /// An exact name comes before a wildcard, and that before no match at all. Among equals,
    /// the first that the client can use wins.
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let name = hello.server_name().unwrap_or_default();
        let rank = |(names, certified): &&(Vec<String>, Arc<CertifiedKey>)| {
            let is_usable_suite = |suite: &SupportedCipherSuite| {
                hello.cipher_suites().contains(&suite.suite())
                    && suite.usable_for_signature_algorithm(certified.key.algorithm())
            };
            let usable = certified.key.choose_scheme(hello.signature_schemes()).is_some()
                && provider::SUITES.iter().any(is_usable_suite);
            let matching = names.iter().filter(|pattern| name_matches(pattern, name));
            (!usable, matching.map(|pattern| u8::from(pattern.starts_with('*'))).min().unwrap_or(2))
        };
        self.0.lock().iter().min_by_key(rank).map(|(_, certified)| certified.clone())
    }
}

impl core::fmt::Debug for CertificateResolver {
    fn fmt(&self, out: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        out.write_str("CertificateResolver")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_stands_for_one_label() {
        let names = ["www.Example.com", "example.com", "a.b.example.com", "wwwexample.com"];
        assert_eq!(
            names.map(|name| name_matches("*.example.com", name)),
            [true, false, false, false]
        );
    }
}
