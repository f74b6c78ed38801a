//! The three AEAD ciphers of TLS behind one type, which encrypts and decrypts in place, and the
//! choice of the [`Backend`] that implements them and the rest of TLS's cryptography.
//!
//! RustCrypto's ciphers are generic, and so are compiled in the crate that uses them. Having a crate
//! of its own lets them be optimised for speed while the rest of TLS is optimised for size.
//!
//! ```
//! use pinnace_aead::{Aead, Cipher, TAG_LEN};
//!
//! let aead = Aead::new(Cipher::Aes128, &[7; 16]).unwrap();
//! let (nonce, mut message) = ([1; 12], [&b"hello"[..], &[0; TAG_LEN]].concat());
//! aead.seal(nonce, b"header", &mut message).unwrap();
//! assert_eq!(aead.open(nonce, b"forged", &mut message.clone()), None);
//! aead.open(nonce, b"header", &mut message).unwrap();
//! assert!(message.starts_with(b"hello"));
//! ```

#![forbid(unsafe_code)]

use aes_gcm::{AeadInOut, Aes128Gcm, Aes256Gcm, KeyInit};
use chacha20poly1305::ChaCha20Poly1305;
use graviola::aead::AesGcm;
use zeroize::Zeroizing;

/// The length of the authentication tag.
pub const TAG_LEN: usize = 16;

/// A library of cryptographic primitives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    /// graviola, which is largely assembly. It panics on a processor that lacks what it needs, and
    /// takes its random numbers from the `getrandom` crate.
    Graviola,
    /// The RustCrypto and dalek crates, which run on every processor.
    RustCrypto,
}

impl Backend {
    /// The fastest backend that this processor can run.
    pub fn detect() -> Self {
        // graviola uses MULX without checking for BMI2, which a hypervisor can hide by itself.
        if graviola::util::is_cpu_supported() && is_x86_feature_detected!("bmi2") {
            Self::Graviola
        } else {
            Self::RustCrypto
        }
    }
}

/// An AEAD algorithm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cipher {
    /// AES-128-GCM.
    Aes128,
    /// AES-256-GCM.
    Aes256,
    /// ChaCha20-Poly1305.
    ChaCha,
}

impl Cipher {
    /// The length of the cipher's key, in bytes.
    pub fn key_len(self) -> usize {
        if self == Self::Aes128 { 16 } else { 32 }
    }

    /// Whether the processor has instructions for AES-GCM. Without them, ChaCha20 is much faster.
    pub fn has_hardware_aes() -> bool {
        is_x86_feature_detected!("aes") && is_x86_feature_detected!("pclmulqdq")
    }
}

/// A cipher with its key.
///
/// The key is expanded anew for each message. An expanded AES-GCM key takes about 1 KiB, and every
/// open connection would hold two.
pub struct Aead {
    key: Zeroizing<[u8; 32]>,
    cipher: Cipher,
    backend: Backend,
}

/// Evaluates `$call` with `$it` bound to RustCrypto's form of the cipher.
macro_rules! with_cipher {
    ($aead:expr, $it:ident => $call:expr) => {
        match $aead.cipher {
            Cipher::Aes128 => Aes128Gcm::new_from_slice($aead.key()).map(|$it| $call),
            Cipher::Aes256 => Aes256Gcm::new_from_slice($aead.key()).map(|$it| $call),
            Cipher::ChaCha => ChaCha20Poly1305::new_from_slice($aead.key()).map(|$it| $call),
        }
    };
}

impl Aead {
    /// Sets up `cipher` with `key`. Returns `None` if the key has the wrong length.
    pub fn new(cipher: Cipher, key: &[u8]) -> Option<Self> {
        // RustCrypto's ChaCha20 is as fast as graviola's.
        let backend =
            if cipher == Cipher::ChaCha { Backend::RustCrypto } else { Backend::detect() };
        (key.len() == cipher.key_len()).then(|| {
            let mut aead = Self { key: Zeroizing::default(), cipher, backend };
            aead.key[..key.len()].copy_from_slice(key);
            aead
        })
    }

    fn key(&self) -> &[u8] {
        &self.key[..self.cipher.key_len()]
    }

    /// Whether the cipher is AES-GCM, with either key size.
    pub fn is_gcm(&self) -> bool {
        self.cipher != Cipher::ChaCha
    }

    /// Encrypts `bytes` in place, except the last [`TAG_LEN`], where it writes the tag. The tag also
    /// covers `aad`. Never use a nonce twice with one key.
    #[inline(never)]
    pub fn seal(&self, nonce: [u8; 12], aad: &[u8], bytes: &mut [u8]) -> Option<()> {
        let (text, tag) = bytes.split_last_chunk_mut::<TAG_LEN>()?;
        if self.backend == Backend::Graviola {
            AesGcm::new(self.key()).encrypt(&nonce, aad, text, tag);
        } else {
            let (nonce, text) = (&nonce.into(), text.into());
            let made = with_cipher!(self, it => it.encrypt_inout_detached(nonce, aad, text));
            *tag = made.ok()?.ok()?.into();
        }
        Some(())
    }

    /// Decrypts in place what [`seal`](Self::seal) wrote. Returns `None` if the tag is wrong, and
    /// `bytes` may then have been overwritten.
    #[inline(never)]
    pub fn open(&self, nonce: [u8; 12], aad: &[u8], bytes: &mut [u8]) -> Option<()> {
        let (text, tag) = bytes.split_last_chunk_mut::<TAG_LEN>()?;
        if self.backend == Backend::Graviola {
            AesGcm::new(self.key()).decrypt(&nonce, aad, text, tag).ok()
        } else {
            let (nonce, text, tag) = (&nonce.into(), text.into(), &(*tag).into());
            with_cipher!(self, it => it.decrypt_inout_detached(nonce, aad, text, tag)).ok()?.ok()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_backend_opens_what_the_other_sealed_and_nothing_else() {
        for cipher in [Cipher::Aes128, Cipher::Aes256, Cipher::ChaCha] {
            let key = Vec::from_iter((1..).take(cipher.key_len()));
            let detected = Aead::new(cipher, &key).unwrap();
            let portable =
                Aead { backend: Backend::RustCrypto, ..Aead::new(cipher, &key).unwrap() };
            for len in [0, 1, 16, 127, 128, 255, 256, 257, 1000, 16385] {
                let text = Vec::from_iter((0..251).cycle().take(len));
                for (sealer, opener) in [(&detected, &portable), (&portable, &detected)] {
                    let mut message = [&text[..], &[0; TAG_LEN]].concat();
                    sealer.seal([3; 12], b"aad", &mut message).unwrap();
                    let mut forged = message.clone();
                    forged[len / 2] ^= 1;
                    assert_eq!(opener.open([3; 12], b"aad", &mut forged), None);
                    assert_eq!(opener.open([3; 12], b"aad", &mut message), Some(()));
                    assert_eq!(message[..len], text);
                }
            }
            assert!(Aead::new(cipher, &key[1..]).is_none());
        }
    }
}
