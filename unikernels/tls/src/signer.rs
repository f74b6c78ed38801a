//! Signing a handshake with a private key.

mod graviola;

use alloc::{boxed::Box, sync::Arc, vec::Vec};
use core::fmt;

use p256::ecdsa::signature::hazmat::RandomizedPrehashSigner;
use pinnace_aead::Backend;
use pinnace_keys::Key;
use rustls::{
    SignatureAlgorithm, SignatureScheme as Scheme,
    sign::{Signer, SigningKey},
};
use sha2::{Digest, Sha256, Sha384};

use self::graviola::GraviolaKey;
use crate::Platform;

/// The signature schemes that a key can sign with, best first.
fn schemes(key: &Key) -> &'static [Scheme] {
    match key {
        Key::P256(_) => &[Scheme::ECDSA_NISTP256_SHA256],
        Key::P384(_) => &[Scheme::ECDSA_NISTP384_SHA384],
        Key::Rsa(_) => RSA_SCHEMES,
    }
}

pub const RSA_SCHEMES: &[Scheme] = &[Scheme::RSA_PSS_SHA256, Scheme::RSA_PKCS1_SHA256];

/// A key in the form of the backend that signs with it.
enum BackendKey {
    Graviola(GraviolaKey),
    RustCrypto(Key),
}

/// A key as rustls signs with it, and the signature scheme that was chosen for it.
pub struct KeySigner {
    key: Arc<BackendKey>,
    schemes: &'static [Scheme],
    scheme: Scheme,
    platform: Platform,
}

impl KeySigner {
    /// A key that graviola cannot take is left to RustCrypto, whatever the `backend`.
    pub fn new(key: Key, platform: Platform, backend: Backend) -> Self {
        let schemes = schemes(&key);
        let converted = (backend == Backend::Graviola).then(|| GraviolaKey::new(&key)).flatten();
        let key = converted.map_or(BackendKey::RustCrypto(key), BackendKey::Graviola);
        Self { key: key.into(), schemes, scheme: schemes[0], platform }
    }

    fn sign_with_rust_crypto(&self, key: &Key, message: &[u8]) -> Option<Vec<u8>> {
        let random = &mut { self.platform };
        match key {
            Key::P256(key) => key
                .sign_prehash_with_rng(random, &Sha256::digest(message))
                .map(|it: p256::ecdsa::DerSignature| it.as_bytes().into())
                .ok(),
            Key::P384(key) => key
                .sign_prehash_with_rng(random, &Sha384::digest(message))
                .map(|it: p384::ecdsa::DerSignature| it.as_bytes().into())
                .ok(),
            Key::Rsa(key) if self.scheme == Scheme::RSA_PSS_SHA256 => {
                key.pss_sign_with_rng::<Sha256, _>(random, message).ok()
            }
            Key::Rsa(key) => key.pkcs1v15_sign_with_rng::<Sha256, _>(random, message).ok(),
        }
    }
}

impl SigningKey for KeySigner {
    fn choose_scheme(&self, offered: &[Scheme]) -> Option<Box<dyn Signer>> {
        let &scheme = self.schemes.iter().find(|scheme| offered.contains(scheme))?;
        Some(Box::new(Self { key: self.key.clone(), scheme, ..*self }))
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        if self.schemes == RSA_SCHEMES {
            SignatureAlgorithm::RSA
        } else {
            SignatureAlgorithm::ECDSA
        }
    }
}

impl Signer for KeySigner {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rustls::Error> {
        let signature = match &*self.key {
            BackendKey::Graviola(key) => key.sign(self.scheme, message),
            BackendKey::RustCrypto(key) => self.sign_with_rust_crypto(key, message),
        };
        signature.ok_or_else(|| rustls::Error::General("signing failed".into()))
    }

    fn scheme(&self) -> Scheme {
        self.scheme
    }
}

impl fmt::Debug for KeySigner {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("KeySigner")
    }
}

#[cfg(test)]
mod tests {
    use rsa::BoxedUint;

    use super::*;
    use crate::platform::TEST_PLATFORM;

    #[test]
    fn an_rsa_key_always_signs_whichever_of_its_primes_comes_first() {
        // The primes 3 * 2^1022 + 1037 and 2^1024 - 105.
        let (mut small, mut large) = ([0; 128], [0xff; 128]);
        small[0] = 0xc0;
        small[126..].copy_from_slice(&1037_u16.to_be_bytes());
        large[126..].copy_from_slice(&(-105_i16).to_be_bytes());
        for primes in [[small, large], [large, small]] {
            let [p, q] = primes.map(|it| BoxedUint::from_be_slice(&it, 1024).unwrap());
            let key = rsa::PrivateKey::from_p_q(p, q, 65537_u32.into()).unwrap();
            let [detected, portable] = [Backend::detect(), Backend::RustCrypto].map(|backend| {
                let signer = KeySigner::new(Key::Rsa(key.clone().into()), TEST_PLATFORM, backend);
                let is_converted = matches!(*signer.key, BackendKey::Graviola(_));
                assert_eq!(is_converted, backend == Backend::Graviola);
                signer.choose_scheme(&[Scheme::RSA_PKCS1_SHA256]).unwrap()
            });
            assert_eq!(detected.sign(b"message").unwrap(), portable.sign(b"message").unwrap());
            assert_eq!((0..100).filter(|&byte| detected.sign(&[byte]).is_err()).count(), 0);
        }
    }
}
