//! The choice of a certificate for a client.

use alloc::{string::String, sync::Arc, vec::Vec};
use core::net::IpAddr;

use pinnace_aead::Backend;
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

/// A certificate, with the DNS names and the IP addresses that it is for.
struct Certificate {
    names: Vec<String>,
    addresses: Vec<IpAddr>,
    certified: Arc<CertifiedKey>,
}

/// How well a certificate fits what a client asked for, best first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    Exact,
    Wildcard,
    /// The client named no server, and the certificate is for an address other than ours. Behind
    /// NAT or a published port, that is likely to be the one that the client connected to.
    OtherAddress,
    None,
}

impl Certificate {
    fn fit(&self, server_name: Option<&str>, local_address: IpAddr) -> Fit {
        match server_name {
            Some(name) => {
                let matching = self.names.iter().filter(|pattern| name_matches(pattern, name));
                let fits =
                    matching.map(|it| if it.starts_with('*') { Fit::Wildcard } else { Fit::Exact });
                fits.min().unwrap_or(Fit::None)
            }
            None if self.addresses.contains(&local_address) => Fit::Exact,
            None if !self.addresses.is_empty() => Fit::OtherAddress,
            None => Fit::None,
        }
    }

    /// Whether the client supports a signature scheme and a cipher suite for this certificate's key.
    fn is_usable(&self, hello: &ClientHello<'_>) -> bool {
        let key = &self.certified.key;
        let is_usable_suite = |suite: &SupportedCipherSuite| {
            hello.cipher_suites().contains(&suite.suite())
                && suite.usable_for_signature_algorithm(key.algorithm())
        };
        key.choose_scheme(hello.signature_schemes()).is_some()
            && provider::SUITES.iter().any(is_usable_suite)
    }
}

/// The server's certificates. Clones refer to the same ones.
#[derive(Clone, Default)]
pub struct Certificates(Arc<SpinMutex<Vec<Certificate>>>);

impl Certificates {
    pub fn replace(
        &self,
        identities: &[Identity],
        platform: Platform,
        backend: Backend,
    ) -> Result<(), KeyError> {
        let load = |Identity { names, addresses, chain, key, .. }: &Identity| {
            let key = Arc::new(KeySigner::new(Key::parse(key)?, platform, backend));
            let chain = chain.iter().cloned().map(Into::into).collect();
            let certified = Arc::new(CertifiedKey::new(chain, key));
            Ok(Certificate { names: names.clone(), addresses: addresses.clone(), certified })
        };
        *self.0.lock() = identities.iter().map(load).collect::<Result<_, _>>()?;
        Ok(())
    }
}

/// Chooses the certificate for one connection: by the client's SNI, or without that by the address
/// at which the connection arrived.
pub struct CertificateResolver {
    pub certificates: Certificates,
    pub local_address: IpAddr,
}

impl ResolvesServerCert for CertificateResolver {
    /// Of the certificates that the client can use, the first with the best [`Fit`] wins.
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let rank = |it: &&Certificate| {
            (!it.is_usable(&hello), it.fit(hello.server_name(), self.local_address))
        };
        self.certificates.0.lock().iter().min_by_key(rank).map(|it| it.certified.clone())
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
