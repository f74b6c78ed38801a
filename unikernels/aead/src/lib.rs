//! The three ciphers of TLS behind one type. Their generic code is compiled where it is used,
//! so this is a crate of its own: it is made fast, and the rest of TLS small.

#![no_std]
#![forbid(unsafe_code)]

use aes_gcm::{AeadInOut, Aes128Gcm, Aes256Gcm, KeyInit};
use chacha20poly1305::ChaCha20Poly1305;

/// What sealing adds.
pub const TAG_LEN: usize = 16;

/// A cipher.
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

macro_rules! each {
    ($aead:expr, $it:ident => $call:expr) => {
        match &$aead.0 {
            Keyed::Aes128($it) => $call,
            Keyed::Aes256($it) => $call,
            Keyed::ChaCha($it) => $call,
        }
    };
}

impl Aead {
    /// `None` if the key has the wrong length.
    #[inline(never)]
    pub fn new(cipher: Cipher, key: &[u8]) -> Option<Self> {
        let keyed = match cipher {
            Cipher::Aes128 => KeyInit::new_from_slice(key).map(Keyed::Aes128),
            Cipher::Aes256 => KeyInit::new_from_slice(key).map(Keyed::Aes256),
            Cipher::ChaCha => KeyInit::new_from_slice(key).map(Keyed::ChaCha),
        };
        keyed.ok().map(Self)
    }

    /// Whether it is one of the two AES-GCM.
    pub fn is_gcm(&self) -> bool {
        !matches!(self.0, Keyed::ChaCha(_))
    }

    /// Encrypts all of `bytes` but the end, where the tag goes.
    #[inline(never)]
    pub fn seal(&self, nonce: [u8; 12], context: &[u8], bytes: &mut [u8]) -> Option<()> {
        let (text, tag) = bytes.split_last_chunk_mut::<TAG_LEN>()?;
        let made =
            each!(self, it => it.encrypt_inout_detached(&nonce.into(), context, text.into()));
        *tag = made.ok()?.into();
        Some(())
    }

    /// The reverse. `None` if they are not authentic.
    #[inline(never)]
    pub fn open(&self, nonce: [u8; 12], context: &[u8], bytes: &mut [u8]) -> Option<()> {
        let (text, tag) = bytes.split_last_chunk_mut::<TAG_LEN>()?;
        let (nonce, tag) = (&nonce.into(), &(*tag).into());
        each!(self, it => it.decrypt_inout_detached(nonce, context, text.into(), tag)).ok()
    }
}
