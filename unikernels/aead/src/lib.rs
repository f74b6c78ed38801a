//! The three AEAD ciphers of TLS behind one type, which encrypts and decrypts in place.
//!
//! The ciphers' code is generic, and so is compiled in the crate that uses it. Having a crate of its
//! own lets it be optimised for speed while the rest of TLS is optimised for size.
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

#![no_std]
#![forbid(unsafe_code)]

use aes_gcm::{AeadInOut, Aes128Gcm, Aes256Gcm, KeyInit};
use chacha20poly1305::ChaCha20Poly1305;

/// The length of the authentication tag.
pub const TAG_LEN: usize = 16;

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

/// A cipher with its key.
pub struct Aead(Keyed);

enum Keyed {
    Aes128(Aes128Gcm),
    Aes256(Aes256Gcm),
    ChaCha(ChaCha20Poly1305),
}

macro_rules! with_cipher {
    ($aead:expr, $it:ident => $call:expr) => {
        match &$aead.0 {
            Keyed::Aes128($it) => $call,
            Keyed::Aes256($it) => $call,
            Keyed::ChaCha($it) => $call,
        }
    };
}

impl Aead {
    /// Sets up `cipher` with `key`. Returns `None` if the key has the wrong length.
    #[inline(never)]
    pub fn new(cipher: Cipher, key: &[u8]) -> Option<Self> {
        let keyed = match cipher {
            Cipher::Aes128 => KeyInit::new_from_slice(key).map(Keyed::Aes128),
            Cipher::Aes256 => KeyInit::new_from_slice(key).map(Keyed::Aes256),
            Cipher::ChaCha => KeyInit::new_from_slice(key).map(Keyed::ChaCha),
        };
        keyed.ok().map(Self)
    }

    /// Whether the cipher is AES-GCM, with either key size.
    pub fn is_gcm(&self) -> bool {
        !matches!(self.0, Keyed::ChaCha(_))
    }

    /// Encrypts `bytes` in place, except the last [`TAG_LEN`], where it writes the tag. The tag also
    /// covers `aad`. Never use a nonce twice with one key.
    #[inline(never)]
    pub fn seal(&self, nonce: [u8; 12], aad: &[u8], bytes: &mut [u8]) -> Option<()> {
        let (text, tag) = bytes.split_last_chunk_mut::<TAG_LEN>()?;
        let made =
            with_cipher!(self, it => it.encrypt_inout_detached(&nonce.into(), aad, text.into()));
        *tag = made.ok()?.into();
        Some(())
    }

    /// Decrypts in place what [`seal`](Self::seal) wrote. Returns `None` if the tag is wrong.
    #[inline(never)]
    pub fn open(&self, nonce: [u8; 12], aad: &[u8], bytes: &mut [u8]) -> Option<()> {
        let (text, tag) = bytes.split_last_chunk_mut::<TAG_LEN>()?;
        let (nonce, tag) = (&nonce.into(), &(*tag).into());
        with_cipher!(self, it => it.decrypt_inout_detached(nonce, aad, text.into(), tag)).ok()
    }
}
