//! Key exchange on X25519MLKEM768, X25519, P-256 and P-384.

mod graviola;
mod rust_crypto;

use alloc::{boxed::Box, vec::Vec};

use pinnace_aead::Backend;
use rustls::{
    Error, NamedGroup, PeerMisbehaved, ProtocolVersion,
    crypto::{ActiveKeyExchange, CompletedKeyExchange, SharedSecret, SupportedKxGroup},
    ffdhe_groups::FfdheGroup,
};

use crate::Platform;

/// The groups, best first.
pub const GROUPS: [NamedGroup; 4] =
    [NamedGroup::X25519MLKEM768, NamedGroup::X25519, NamedGroup::secp256r1, NamedGroup::secp384r1];

/// An ML-KEM-768 encapsulation key.
type EncapsulationKey = [u8; 1184];

/// Takes the peer's key share, and returns the shared secret unless that share is invalid.
type Agree = Box<dyn FnOnce(&[u8]) -> Option<SharedSecret> + Send + Sync>;
/// Makes an ephemeral key, and returns its key share. `None` if there are no random numbers.
type Generate = fn(&mut Platform) -> Option<(Vec<u8>, Agree)>;
/// Returns an ML-KEM ciphertext and its shared secret, unless the key is invalid.
type Encapsulate = fn(&mut Platform, &EncapsulationKey) -> Option<(Vec<u8>, SharedSecret)>;

/// What a backend supplies.
struct Primitives {
    ml_kem: Encapsulate,
    x25519: Generate,
    p256: Generate,
    p384: Generate,
}

/// An implementation of each of the [`GROUPS`], in their order. It leaks a few bytes.
pub fn groups(platform: Platform, backend: Backend) -> [&'static dyn SupportedKxGroup; 4] {
    let Primitives { ml_kem, x25519, p256, p384 } = match backend {
        Backend::Graviola => graviola::PRIMITIVES,
        Backend::RustCrypto => rust_crypto::PRIMITIVES,
    };
    let curve = |name, generate| &*Box::leak(Box::new(Curve { name, generate, platform }));
    let x25519 = curve(NamedGroup::X25519, x25519);
    [
        Box::leak(Box::new(Hybrid { ml_kem, x25519 })),
        x25519,
        curve(NamedGroup::secp256r1, p256),
        curve(NamedGroup::secp384r1, p384),
    ]
}

/// Diffie-Hellman on an elliptic curve.
#[derive(Debug)]
struct Curve {
    name: NamedGroup,
    generate: Generate,
    platform: Platform,
}

impl SupportedKxGroup for Curve {
    fn start(&self) -> Result<Box<dyn ActiveKeyExchange>, Error> {
        let (share, agree) =
            (self.generate)(&mut { self.platform }).ok_or(Error::FailedToGetRandomBytes)?;
        Ok(Box::new(KeyExchange { group: self.name, share, agree }))
    }

    fn ffdhe_group(&self) -> Option<FfdheGroup<'static>> {
        None
    }

    fn name(&self) -> NamedGroup {
        self.name
    }
}

struct KeyExchange {
    group: NamedGroup,
    share: Vec<u8>,
    agree: Agree,
}

impl ActiveKeyExchange for KeyExchange {
    fn complete(self: Box<Self>, peer_share: &[u8]) -> Result<SharedSecret, Error> {
        (self.agree)(peer_share).ok_or(PeerMisbehaved::InvalidKeyShare.into())
    }

    fn pub_key(&self) -> &[u8] {
        &self.share
    }

    fn ffdhe_group(&self) -> Option<FfdheGroup<'static>> {
        None
    }

    fn group(&self) -> NamedGroup {
        self.group
    }
}

/// The server's side of X25519MLKEM768. Both key shares and the secret have ML-KEM's part first.
#[derive(Debug)]
struct Hybrid {
    ml_kem: Encapsulate,
    x25519: &'static Curve,
}

impl SupportedKxGroup for Hybrid {
    fn start(&self) -> Result<Box<dyn ActiveKeyExchange>, Error> {
        Err(Error::General("X25519MLKEM768 is only for a TLS 1.3 server".into()))
    }

    fn start_and_complete(&self, peer_share: &[u8]) -> Result<CompletedKeyExchange, Error> {
        let invalid = || Error::from(PeerMisbehaved::InvalidKeyShare);
        let (key, point) = peer_share.split_first_chunk().ok_or_else(invalid)?;
        let (ciphertext, secret) =
            (self.ml_kem)(&mut { self.x25519.platform }, key).ok_or_else(invalid)?;
        let classical = self.x25519.start_and_complete(point)?;
        Ok(CompletedKeyExchange {
            group: self.name(),
            pub_key: [ciphertext, classical.pub_key].concat(),
            secret: [secret.secret_bytes(), classical.secret.secret_bytes()].concat().into(),
        })
    }

    fn ffdhe_group(&self) -> Option<FfdheGroup<'static>> {
        None
    }

    fn name(&self) -> NamedGroup {
        NamedGroup::X25519MLKEM768
    }

    fn usable_for_version(&self, version: ProtocolVersion) -> bool {
        version == ProtocolVersion::TLSv1_3
    }
}

#[cfg(test)]
mod tests {
    use alloc::vec;

    use ml_kem::{Decapsulate, DecapsulationKey768, KeyExport};

    use super::*;
    use crate::platform::TEST_PLATFORM;

    fn both_backends() -> [[&'static dyn SupportedKxGroup; 4]; 2] {
        [Backend::detect(), Backend::RustCrypto].map(|backend| groups(TEST_PLATFORM, backend))
    }

    #[test]
    fn the_backends_agree_on_each_curve_and_refuse_bad_points() {
        let [detected, portable] = both_backends();
        assert_eq!(detected.map(SupportedKxGroup::name), GROUPS);
        for (server, client) in detected.iter().zip(&portable).skip(1) {
            let exchange = client.start().unwrap();
            let share = exchange.pub_key().to_vec();
            let answer = server.start_and_complete(&share).unwrap();
            let secret = exchange.complete(&answer.pub_key).unwrap();
            assert_eq!(secret.secret_bytes(), answer.secret.secret_bytes());

            let mut bad = vec![vec![], vec![0], vec![0; share.len()], share[1..].into()];
            if server.name() != NamedGroup::X25519 {
                // A compressed point, and one that is not on the curve.
                bad.push([&[2], &share[1..=share.len() / 2]].concat());
                bad.push([&share[..share.len() - 1], &[!share[share.len() - 1]]].concat());
            }
            for share in bad {
                assert!([server, client].iter().all(|it| it.start_and_complete(&share).is_err()));
            }
        }
    }

    #[test]
    fn a_hybrid_secret_is_that_of_ml_kem_and_then_that_of_x25519() {
        let key = DecapsulationKey768::from_seed([5; 64].into());
        for [hybrid, x25519, ..] in both_backends() {
            let exchange = x25519.start().unwrap();
            let share = [&key.encapsulation_key().to_bytes()[..], exchange.pub_key()].concat();
            let answer = hybrid.start_and_complete(&share).unwrap();
            let (ciphertext, point) = answer.pub_key.split_at(1088);
            let first = key.decapsulate(ciphertext.try_into().unwrap());
            let second = exchange.complete(point).unwrap();
            assert_eq!(answer.secret.secret_bytes(), [&first[..], second.secret_bytes()].concat());

            // A coefficient that is out of range, a point of small order, and wrong lengths.
            let (key, point) = share.split_at(1184);
            for bad in
                [[&[0xff; 1184], point], [key, &[0; 32]], [key, &[]], [&share, &[0]], [point, &[]]]
            {
                assert!(hybrid.start_and_complete(&bad.concat()).is_err());
            }
        }
    }
}
