//! Private keys, and signing with them.

use alloc::{boxed::Box, sync::Arc, vec::Vec};
use core::fmt;

use p256::ecdsa::signature::hazmat::RandomizedPrehashSigner;
use rsa::{
    pkcs1::DecodeRsaPrivateKey,
    pkcs8::{DecodePrivateKey, EncodePublicKey},
    traits::PublicKeyParts,
};
use rustls::{
    SignatureAlgorithm, SignatureScheme as Scheme,
    sign::{Signer, SigningKey},
};
use sha2::{Digest, Sha256, Sha384};

use crate::Platform;

/// The allowed sizes of an RSA key. A shorter one is unsafe, and a longer one would
/// hold up every other client for each handshake.
const RSA_BITS: core::ops::RangeInclusive<u32> = 2048..=4096;

/// Why a key cannot be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum KeyError {
    /// The key is damaged, or of an unsupported kind.
    #[error("it is not an ECDSA key on P-256 or P-384, or an RSA key")]
    Unknown,
    /// The RSA key has this many bits, which is out of range.
    #[error("it is an RSA key of {0} bits, and not of 2048 to 4096")]
    RsaSize(u32),
}

/// A private key.
pub struct Key(Kind);

enum Kind {
    P256(p256::ecdsa::SigningKey),
    P384(p384::ecdsa::SigningKey),
    Rsa(Box<rsa::PrivateKey>),
}

impl Key {
    /// Parses a key in the DER encoding of PKCS #8, SEC 1 or PKCS #1.
    pub fn parse(der: &[u8]) -> Result<Self, KeyError> {
        if let Ok(key) = p256::SecretKey::from_der(der) {
            return Ok(Self(Kind::P256(key.into())));
        } else if let Ok(key) = p384::SecretKey::from_der(der) {
            return Ok(Self(Kind::P384(key.into())));
        }
        let key = rsa::PrivateKey::from_pkcs8_der(der).ok();
        let key =
            key.or_else(|| rsa::PrivateKey::from_pkcs1_der(der).ok()).ok_or(KeyError::Unknown)?;
        match key.n().bit_width() {
            bits if RSA_BITS.contains(&bits) => Ok(Self(Kind::Rsa(key.into()))),
            bits => Err(KeyError::RsaSize(bits)),
        }
    }

    /// The public key, in the DER of a certificate's `SubjectPublicKeyInfo`.
    pub fn public_key_der(&self) -> Option<Vec<u8>> {
        let document = match &self.0 {
            Kind::P256(key) => p256::PublicKey::from(key.verifying_key()).to_public_key_der(),
            Kind::P384(key) => p384::PublicKey::from(key.verifying_key()).to_public_key_der(),
            Kind::Rsa(key) => key.to_public_key().to_public_key_der(),
        };
        document.ok().map(|it| it.into_vec())
    }

    fn schemes(&self) -> &'static [Scheme] {
        match self.0 {
            Kind::P256(_) => &[Scheme::ECDSA_NISTP256_SHA256],
            Kind::P384(_) => &[Scheme::ECDSA_NISTP384_SHA384],
            Kind::Rsa(_) => RSA_SCHEMES,
        }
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
        Self { scheme: key.schemes()[0], key: key.into(), platform }
    }
}

impl SigningKey for KeySigner {
    fn choose_scheme(&self, offered: &[Scheme]) -> Option<Box<dyn Signer>> {
        let &scheme = self.key.schemes().iter().find(|scheme| offered.contains(scheme))?;
        Some(Box::new(Self { key: self.key.clone(), scheme, ..*self }))
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        match self.key.0 {
            Kind::Rsa(_) => SignatureAlgorithm::RSA,
            _ => SignatureAlgorithm::ECDSA,
        }
    }
}

impl Signer for KeySigner {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rustls::Error> {
        let random = &mut { self.platform };
        let signature = match &self.key.0 {
            Kind::P256(key) => key
                .sign_prehash_with_rng(random, &Sha256::digest(message))
                .map(|it: p256::ecdsa::DerSignature| it.as_bytes().into())
                .ok(),
            Kind::P384(key) => key
                .sign_prehash_with_rng(random, &Sha384::digest(message))
                .map(|it: p384::ecdsa::DerSignature| it.as_bytes().into())
                .ok(),
            Kind::Rsa(key) if self.scheme == Scheme::RSA_PSS_SHA256 => {
                key.pss_sign_with_rng::<Sha256, _>(random, message).ok()
            }
            Kind::Rsa(key) => key.pkcs1v15_sign_with_rng::<Sha256, _>(random, message).ok(),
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
