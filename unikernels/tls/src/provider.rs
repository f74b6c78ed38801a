//! The crypto provider for rustls. It is glue code for a [`Backend`], with no primitives.

mod ciphers;
mod hashes;
mod key_exchange;

use alloc::{boxed::Box, sync::Arc, vec, vec::Vec};
use core::convert::Infallible;

use pinnace_aead::{Backend, Cipher};
use rand_core::{TryCryptoRng, TryRng, utils::next_word_via_fill};
use rustls::{
    CipherSuite as Name, CipherSuiteCommon, SignatureScheme as Scheme, SupportedCipherSuite,
    Tls12CipherSuite, Tls13CipherSuite,
    crypto::{
        CryptoProvider, GetRandomFailed, KeyExchangeAlgorithm, KeyProvider, SecureRandom,
        SupportedKxGroup, WebPkiSupportedAlgorithms, tls12::PrfUsingHmac, tls13::HkdfUsingHmac,
    },
    pki_types::PrivateKeyDer,
    sign::SigningKey,
};

pub use self::key_exchange::{GROUPS, groups};
use self::{
    ciphers::Algorithm,
    hashes::{SHA_256, SHA_384},
};
use crate::{
    Key, Platform,
    signer::{KeySigner, RSA_SCHEMES},
};

/// The most records to encrypt with one key. This is AES-GCM's limit
/// (RFC 8446, 5.5), which costs nothing to keep with ChaCha20 too.
pub const RECORDS_PER_KEY: u64 = 1 << 24;

const ECDSA_SCHEMES: &[Scheme] = &[Scheme::ECDSA_NISTP256_SHA256, Scheme::ECDSA_NISTP384_SHA384];

macro_rules! suite {
    ($name:ident, $hash:ident) => {
        CipherSuiteCommon {
            suite: Name::$name,
            hash_provider: &$hash,
            confidentiality_limit: RECORDS_PER_KEY,
        }
    };
    ($name:ident, $hash:ident, $cipher:ident) => {
        SupportedCipherSuite::Tls13(&Tls13CipherSuite {
            common: suite!($name, $hash),
            hkdf_provider: &HkdfUsingHmac(&$hash),
            aead_alg: &Algorithm(Cipher::$cipher),
            quic: None,
        })
    };
    ($name:ident, $hash:ident, $cipher:ident, $schemes:ident) => {
        SupportedCipherSuite::Tls12(&Tls12CipherSuite {
            common: suite!($name, $hash),
            prf_provider: &PrfUsingHmac(&$hash),
            kx: KeyExchangeAlgorithm::ECDHE,
            sign: $schemes,
            aead_alg: &Algorithm(Cipher::$cipher),
        })
    };
}

/// The cipher suites, fastest first on a processor with AES instructions.
pub static SUITES: [SupportedCipherSuite; 9] = [
    suite!(TLS13_AES_128_GCM_SHA256, SHA_256, Aes128),
    suite!(TLS13_AES_256_GCM_SHA384, SHA_384, Aes256),
    suite!(TLS13_CHACHA20_POLY1305_SHA256, SHA_256, ChaCha),
    suite!(TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256, SHA_256, Aes128, ECDSA_SCHEMES),
    suite!(TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384, SHA_384, Aes256, ECDSA_SCHEMES),
    suite!(TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256, SHA_256, ChaCha, ECDSA_SCHEMES),
    suite!(TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256, SHA_256, Aes128, RSA_SCHEMES),
    suite!(TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384, SHA_384, Aes256, RSA_SCHEMES),
    suite!(TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256, SHA_256, ChaCha, RSA_SCHEMES),
];

/// A provider for a client, whose only randomness is the platform's. It has the [`SUITES`] in their
/// order, the groups other than the hybrid one, and no way to verify a signature. It leaks a few bytes.
pub fn for_client(platform: Platform) -> CryptoProvider {
    let [_, curves @ ..] = groups(platform, Backend::RustCrypto);
    CryptoProvider {
        kx_groups: curves.into(),
        cipher_suites: SUITES.into(),
        ..new(platform, curves[0])
    }
}

/// A provider with one group, and the suites in the order of their speed on this processor. It leaks
/// a few bytes.
pub fn new(platform: Platform, group: &'static dyn SupportedKxGroup) -> CryptoProvider {
    let leaked = &*Box::leak(Box::new(platform));
    let mut cipher_suites = Vec::from(SUITES);
    if !Cipher::has_hardware_aes() {
        // ChaCha20 is the last of each three.
        cipher_suites.chunks_mut(3).for_each(|suites| suites.rotate_right(1));
    }
    CryptoProvider {
        cipher_suites,
        kx_groups: vec![group],
        // No client is asked for a certificate.
        signature_verification_algorithms: WebPkiSupportedAlgorithms { all: &[], mapping: &[] },
        secure_random: leaked,
        key_provider: leaked,
    }
}

impl KeyProvider for Platform {
    fn load_private_key(
        &self,
        der: PrivateKeyDer<'static>,
    ) -> Result<Arc<dyn SigningKey>, rustls::Error> {
        let key = Key::parse(der.secret_der());
        let key = key.map_err(|_| rustls::Error::General("the key cannot be used".into()))?;
        Ok(Arc::new(KeySigner::new(key, *self, Backend::detect())))
    }
}

impl SecureRandom for Platform {
    fn fill(&self, bytes: &mut [u8]) -> Result<(), GetRandomFailed> {
        (self.random)(bytes);
        Ok(())
    }
}

impl TryRng for Platform {
    type Error = Infallible;

    fn try_next_u32(&mut self) -> Result<u32, Infallible> {
        next_word_via_fill(self)
    }

    fn try_next_u64(&mut self) -> Result<u64, Infallible> {
        next_word_via_fill(self)
    }

    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> Result<(), Infallible> {
        (self.random)(bytes);
        Ok(())
    }
}

impl TryCryptoRng for Platform {}
