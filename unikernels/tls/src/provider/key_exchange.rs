//! Key exchange on X25519, P-256 and P-384.

use alloc::{boxed::Box, vec::Vec};

use p256::elliptic_curve::{Generate, sec1::ToSec1Point};
use rustls::{
    Error, NamedGroup, PeerMisbehaved,
    crypto::{ActiveKeyExchange, SharedSecret, SupportedKxGroup},
};

use crate::Platform;

/// Takes the peer's key share, and returns the shared secret unless that share is invalid.
type Agree = Box<dyn FnOnce(&[u8]) -> Option<SharedSecret> + Send + Sync>;

#[derive(Debug)]
struct Group {
    name: NamedGroup,
    start: fn(&mut Platform) -> (Vec<u8>, Agree),
    platform: Platform,
}

struct KeyExchange {
    group: NamedGroup,
    share: Vec<u8>,
    agree: Agree,
}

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
            (share, Box::new(agree))
        }
    };
}

pub fn groups(platform: Platform) -> Vec<&'static dyn SupportedKxGroup> {
    let groups = Box::leak(Box::new([
        Group { name: NamedGroup::X25519, start: x25519, platform },
        Group { name: NamedGroup::secp256r1, start: nist!(p256), platform },
        Group { name: NamedGroup::secp384r1, start: nist!(p384), platform },
    ]));
    groups.iter().map(|group| group as &dyn SupportedKxGroup).collect()
}

fn x25519(random: &mut Platform) -> (Vec<u8>, Agree) {
    let secret = x25519_dalek::EphemeralSecret::random_from_rng(random);
    let share = x25519_dalek::PublicKey::from(&secret).as_bytes().into();
    let agree = move |peer_share: &[u8]| {
        let shared = secret.diffie_hellman(&<[u8; 32]>::try_from(peer_share).ok()?.into());
        shared.was_contributory().then(|| shared.as_bytes()[..].into())
    };
    (share, Box::new(agree))
}

impl SupportedKxGroup for Group {
    fn start(&self) -> Result<Box<dyn ActiveKeyExchange>, Error> {
        let (share, agree) = (self.start)(&mut { self.platform });
        Ok(Box::new(KeyExchange { group: self.name, share, agree }))
    }

    fn ffdhe_group(&self) -> Option<rustls::ffdhe_groups::FfdheGroup<'static>> {
        None
    }

    fn name(&self) -> NamedGroup {
        self.name
    }
}

impl ActiveKeyExchange for KeyExchange {
    fn complete(self: Box<Self>, peer_share: &[u8]) -> Result<SharedSecret, Error> {
        (self.agree)(peer_share).ok_or(PeerMisbehaved::InvalidKeyShare.into())
    }

    fn pub_key(&self) -> &[u8] {
        &self.share
    }

    fn ffdhe_group(&self) -> Option<rustls::ffdhe_groups::FfdheGroup<'static>> {
        None
    }

    fn group(&self) -> NamedGroup {
        self.group
    }
}
