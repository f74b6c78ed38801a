//! Key exchange by the RustCrypto and dalek crates.

use alloc::boxed::Box;

use ml_kem::{Encapsulate, EncapsulationKey768};
use p256::elliptic_curve::{Generate, sec1::ToSec1Point};

use super::Primitives;

macro_rules! nist {
    ($curve:ident) => {
        |random| {
            let secret = $curve::ecdh::EphemeralSecret::generate_from_rng(random);
            let share = secret.public_key().to_sec1_point(false).as_bytes().into();
            let agree = move |peer_share: &[u8]| {
                // TLS allows only uncompressed points.
                let peer_share = Some(peer_share).filter(|point| point.starts_with(&[4]))?;
                let shared =
                    secret.diffie_hellman(&$curve::PublicKey::from_sec1_bytes(peer_share).ok()?);
                Some(shared.raw_secret_bytes()[..].into())
            };
            Some((share, Box::new(agree)))
        }
    };
}

pub const PRIMITIVES: Primitives = Primitives {
    ml_kem: |random, key| {
        let key = EncapsulationKey768::new(key.into()).ok()?;
        let (ciphertext, secret) = key.encapsulate_with_rng(random);
        Some((ciphertext.to_vec(), secret[..].into()))
    },
    x25519: |random| {
        let secret = x25519_dalek::EphemeralSecret::random_from_rng(random);
        let share = x25519_dalek::PublicKey::from(&secret).as_bytes().into();
        let agree = move |peer_share: &[u8]| {
            let shared = secret.diffie_hellman(&<[u8; 32]>::try_from(peer_share).ok()?.into());
            shared.was_contributory().then(|| shared.as_bytes()[..].into())
        };
        Some((share, Box::new(agree)))
    },
    p256: nist!(p256),
    p384: nist!(p384),
};
