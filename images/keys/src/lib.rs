//! Certificates and private keys, in the form that the host hands to a guest.
//!
//! The host reads PEM files into [`Identity`] values, checks each key with [`Key::parse`], and sends
//! the result of [`Identity::encode`] to the guest, or bakes it into an image. The guest calls
//! [`Identity::decode`], and parses each key with the same function. So a key that the host accepts
//! is one that the guest can sign with, and the host links no TLS.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

use alloc::{boxed::Box, string::String, vec::Vec};
use core::net::IpAddr;

use rsa::{
    pkcs1::DecodeRsaPrivateKey,
    pkcs8::{DecodePrivateKey, EncodePublicKey},
    traits::PublicKeyParts,
};
use serde::{Deserialize, Serialize};

/// A certificate and its key. The host has read and checked them, so a guest parses no X.509.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Identity {
    /// The DNS names that the certificate is for, in lower case. One may start with `*.`.
    pub names: Vec<String>,
    /// The IP addresses that the certificate is for.
    #[serde(skip)]
    pub addresses: Vec<IpAddr>,
    /// The certificate and then its issuers, each in DER.
    pub chain: Vec<Vec<u8>>,
    /// The private key in DER, as [`Key::parse`] takes it.
    pub key: Vec<u8>,
    /// The last second at which the certificate is valid, in Unix time.
    pub expires: u64,
}

impl Identity {
    /// Encodes identities for a guest. Any later `pinnace` sends this encoding to released images,
    /// so it can only be appended to. The addresses therefore follow the last identity.
    pub fn encode(identities: &[Self]) -> Vec<u8> {
        let addresses = Vec::from_iter(identities.iter().map(|it| &it.addresses));
        postcard::to_allocvec(&(identities, addresses))
            .expect("plain data encodes into a growing buffer")
    }

    /// Decodes what [`encode`](Self::encode) wrote, in this version or an earlier one.
    pub fn decode(bytes: &[u8]) -> Option<Vec<Self>> {
        let (mut identities, rest) = postcard::take_from_bytes::<Vec<Self>>(bytes).ok()?;
        if !rest.is_empty() {
            let addresses: Vec<Vec<IpAddr>> = postcard::from_bytes(rest).ok()?;
            identities
                .iter_mut()
                .zip(addresses)
                .for_each(|(it, addresses)| it.addresses = addresses);
        }
        Some(identities)
    }
}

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
pub enum Key {
    /// An ECDSA key on P-256.
    P256(p256::ecdsa::SigningKey),
    /// An ECDSA key on P-384.
    P384(p384::ecdsa::SigningKey),
    /// An RSA key of 2048 to 4096 bits.
    Rsa(Box<rsa::PrivateKey>),
}

impl Key {
    /// Parses a key in the DER encoding of PKCS #8, SEC 1 or PKCS #1.
    pub fn parse(der: &[u8]) -> Result<Self, KeyError> {
        if let Ok(key) = p256::SecretKey::from_der(der) {
            return Ok(Self::P256(key.into()));
        } else if let Ok(key) = p384::SecretKey::from_der(der) {
            return Ok(Self::P384(key.into()));
        }
        let key = rsa::PrivateKey::from_pkcs8_der(der).ok();
        let key =
            key.or_else(|| rsa::PrivateKey::from_pkcs1_der(der).ok()).ok_or(KeyError::Unknown)?;
        match key.n().bit_width() {
            bits if RSA_BITS.contains(&bits) => Ok(Self::Rsa(key.into())),
            bits => Err(KeyError::RsaSize(bits)),
        }
    }

    /// The public key, in the DER of a certificate's `SubjectPublicKeyInfo`.
    pub fn public_key_der(&self) -> Option<Vec<u8>> {
        let document = match self {
            Self::P256(key) => p256::PublicKey::from(key.verifying_key()).to_public_key_der(),
            Self::P384(key) => p384::PublicKey::from(key.verifying_key()).to_public_key_der(),
            Self::Rsa(key) => key.to_public_key().to_public_key_der(),
        };
        document.ok().map(|it| it.into_vec())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn identities_keep_their_encoding() {
        let bytes = [1, 1, 1, b'a', 2, 1, 7, 1, 8, 1, 9, 5];
        let mut identities = Identity::decode(&bytes).unwrap();
        let Identity { names, chain, key, expires, addresses } = &identities[0];
        assert!(*names == ["a"] && *chain == [[7], [8]] && *key == [9] && *expires == 5);
        assert!(addresses.is_empty());

        identities[0].addresses.push([10, 0, 0, 2].into());
        let extended = Identity::encode(&identities);
        assert_eq!(extended, [&bytes[..], &[1, 1, 0, 10, 0, 0, 2]].concat());
        assert_eq!(Identity::decode(&extended).unwrap()[0].addresses, identities[0].addresses);
    }
}
