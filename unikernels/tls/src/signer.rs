//! Signing a handshake with a private key.

use alloc::{boxed::Box, sync::Arc, vec::Vec};
use core::fmt;

use p256::ecdsa::signature::hazmat::RandomizedPrehashSigner;
use pinnace_keys::Key;
use rustls::{
    SignatureAlgorithm, SignatureScheme as Scheme,
    sign::{Signer, SigningKey},
};
use sha2::{Digest, Sha256, Sha384};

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

/// A key as rustls signs with it, and the signature scheme that was chosen for it.
pub struct KeySigner {
    key: Arc<Key>,
    scheme: Scheme,
    platform: Platform,
}

impl KeySigner {
    pub fn new(key: Key, platform: Platform) -> Self {
        Self { scheme: schemes(&key)[0], key: key.into(), platform }
    }
}

impl SigningKey for KeySigner {
    fn choose_scheme(&self, offered: &[Scheme]) -> Option<Box<dyn Signer>> {
        let &scheme = schemes(&self.key).iter().find(|scheme| offered.contains(scheme))?;
        Some(Box::new(Self { key: self.key.clone(), scheme, ..*self }))
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        match *self.key {
            Key::Rsa(_) => SignatureAlgorithm::RSA,
            _ => SignatureAlgorithm::ECDSA,
        }
    }
}

impl Signer for KeySigner {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rustls::Error> {
        let random = &mut { self.platform };
        let signature = match &*self.key {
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
