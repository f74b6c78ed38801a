//! SHA-2 and its HMAC.

use alloc::boxed::Box;
use core::marker::PhantomData;

use hmac::{EagerHash, KeyInit, Mac};
use rustls::crypto::{
    hash::{Context, Hash, HashAlgorithm, Output},
    hmac::{Hmac, Key, Tag},
};
use sha2::{Digest, Sha256, Sha384};

pub static SHA_256: Sha<Sha256> = Sha(HashAlgorithm::SHA256, PhantomData);
pub static SHA_384: Sha<Sha384> = Sha(HashAlgorithm::SHA384, PhantomData);

pub struct Sha<D>(HashAlgorithm, PhantomData<D>);

struct HashContext<D>(D);

impl<D: Digest + Clone + Send + Sync + 'static> Hash for Sha<D> {
    fn start(&self) -> Box<dyn Context> {
        Box::new(HashContext(D::new()))
    }

    fn hash(&self, data: &[u8]) -> Output {
        Output::new(&D::digest(data))
    }

    fn output_len(&self) -> usize {
        <D as Digest>::output_size()
    }

    fn algorithm(&self) -> HashAlgorithm {
        self.0
    }
}

impl<D: Digest + Clone + Send + Sync + 'static> Context for HashContext<D> {
    fn fork_finish(&self) -> Output {
        Output::new(&self.0.clone().finalize())
    }

    fn fork(&self) -> Box<dyn Context> {
        Box::new(Self(self.0.clone()))
    }

    fn finish(self: Box<Self>) -> Output {
        self.fork_finish()
    }

    fn update(&mut self, data: &[u8]) {
        self.0.update(data);
    }
}

struct HmacKey<D: EagerHash>(hmac::Hmac<D>);

impl<D: EagerHash<Core: Send + Sync> + Send + Sync + 'static> Hmac for Sha<D> {
    fn with_key(&self, key: &[u8]) -> Box<dyn Key> {
        Box::new(HmacKey::<D>(
            KeyInit::new_from_slice(key).expect("HMAC takes a key of any length"),
        ))
    }

    fn hash_output_len(&self) -> usize {
        <D as Digest>::output_size()
    }
}

impl<D: EagerHash<Core: Send + Sync>> Key for HmacKey<D> {
    fn sign_concat(&self, first: &[u8], middle: &[&[u8]], last: &[u8]) -> Tag {
        let mut mac = self.0.clone();
        [first].iter().chain(middle).chain([&last]).for_each(|part| mac.update(part));
        Tag::new(&mac.finalize().into_bytes())
    }

    fn tag_len(&self) -> usize {
        <D as Digest>::output_size()
    }
}
