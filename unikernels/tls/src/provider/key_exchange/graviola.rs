//! Key exchange by graviola.

use alloc::boxed::Box;

use graviola::key_agreement::{mlkem768, p256, x25519};

use super::Primitives;

pub const PRIMITIVES: Primitives = Primitives {
    ml_kem: |_, key| {
        let (secret, ciphertext) = mlkem768::EncapKey::from_bytes(key).ok()?.encaps().ok()?;
        Some((ciphertext.as_ref().into(), secret.as_ref()[..].into()))
    },
    x25519: |_| {
        let secret = x25519::PrivateKey::new_random().ok()?;
        let share = secret.public_key().as_bytes().into();
        let agree = move |peer_share: &[u8]| {
            let peer = x25519::PublicKey::try_from_slice(peer_share).ok()?;
            Some(secret.diffie_hellman(&peer).ok()?.0[..].into())
        };
        Some((share, Box::new(agree)))
    },
    p256: |_| {
        let secret = p256::PrivateKey::new_random().ok()?;
        let share = secret.public_key_uncompressed().into();
        let agree = move |peer_share: &[u8]| {
            let peer = p256::PublicKey::from_x962_uncompressed(peer_share).ok()?;
            Some(secret.diffie_hellman(&peer).ok()?.0[..].into())
        };
        Some((share, Box::new(agree)))
    },
    // Few clients need P-384, and graviola's would add hundreds of KiB to every image.
    p384: super::rust_crypto::PRIMITIVES.p384,
};
