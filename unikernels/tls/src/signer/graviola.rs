//! Signing by graviola.

use alloc::{boxed::Box, vec::Vec};

use graviola::{
    hashing::{Sha256, Sha384},
    key_agreement::{p256, p384},
    signing::{self, ecdsa},
};
use pinnace_keys::Key;
use rsa::{
    pkcs1::EncodeRsaPrivateKey,
    traits::{PrivateKeyParts, PublicKeyParts},
};
use rustls::SignatureScheme as Scheme;

/// The length of the longest signature, which is that of a 4096-bit RSA key.
const MAX_SIGNATURE: usize = 512;

/// A private key in graviola's form.
pub enum GraviolaKey {
    P256(ecdsa::SigningKey<ecdsa::P256>),
    P384(ecdsa::SigningKey<ecdsa::P384>),
    Rsa(Box<signing::rsa::SigningKey>),
}

impl GraviolaKey {
    /// Converts `key`. Returns `None` for an RSA key of an unusual shape.
    pub fn new(key: &Key) -> Option<Self> {
        Some(match key {
            Key::P256(key) => Self::P256(ecdsa::SigningKey {
                private_key: p256::StaticPrivateKey::from_bytes(&key.to_bytes()).ok()?,
            }),
            Key::P384(key) => Self::P384(ecdsa::SigningKey {
                private_key: p384::StaticPrivateKey::from_bytes(&key.to_bytes()).ok()?,
            }),
            Key::Rsa(key) => Self::Rsa(convert_rsa(key)?.into()),
        })
    }

    pub fn sign(&self, scheme: Scheme, message: &[u8]) -> Option<Vec<u8>> {
        let buffer = &mut [0; MAX_SIGNATURE];
        let signature = match self {
            Self::P256(key) => key.sign_asn1::<Sha256>(&[message], buffer),
            Self::P384(key) => key.sign_asn1::<Sha384>(&[message], buffer),
            Self::Rsa(key) if scheme == Scheme::RSA_PSS_SHA256 => {
                key.sign_pss_sha256(buffer, message)
            }
            Self::Rsa(key) => key.sign_pkcs1_sha256(buffer, message),
        };
        signature.ok().map(Vec::from)
    }
}

/// graviola's arithmetic assumes two primes that each fill half of the modulus, with the larger one
/// first. In the other order, which key files may have, some signatures fail.
fn convert_rsa(key: &rsa::PrivateKey) -> Option<signing::rsa::SigningKey> {
    let bits = key.n().bit_width();
    let [p, q] = key.primes() else { return None };
    if !bits.is_multiple_of(1024) || [p, q].iter().any(|prime| prime.bit_width() != bits / 2) {
        return None;
    }
    let der = if p.as_ref() > q.as_ref() {
        key.to_pkcs1_der()
    } else {
        let (n, primes) = (key.n().as_ref().clone(), [q, p].map(|it| it.as_ref().clone()));
        let swapped =
            rsa::PrivateKey::from_components(n, key.e().clone(), key.d().clone(), primes.into());
        swapped.ok()?.to_pkcs1_der()
    };
    signing::rsa::SigningKey::from_pkcs1_der(der.ok()?.as_bytes()).ok()
}
