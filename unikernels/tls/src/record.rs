//! Encrypts and decrypts one record (RFC 8446, 5.2; RFC 5288; RFC 7905). The handshake's records
//! and the session's both pass through here.

use core::ops::Range;

use pinnace_aead::{Aead, Cipher, TAG_LEN};
use rustls::{
    ConnectionTrafficSecrets as Secrets, ProtocolVersion,
    crypto::cipher::{Iv, Nonce, make_tls12_aad, make_tls13_aad},
};

use crate::{Error, buffers::MAX_PLAINTEXT};

pub const HANDSHAKE: u8 = 22;
pub const APPLICATION_DATA: u8 = 23;
/// The length of the explicit nonce that a TLS 1.2 record with GCM carries.
const EXPLICIT_LEN: usize = 8;

/// The cipher, key and IV that protect the records of one direction.
pub struct RecordCipher {
    aead: Aead,
    iv: Iv,
    pub is_tls_13: bool,
}

impl RecordCipher {
    #[inline(never)]
    pub fn new(secrets: Secrets, is_tls_13: bool) -> Option<Self> {
        let (cipher, key, iv) = match secrets {
            Secrets::Aes128Gcm { key, iv } => (Cipher::Aes128, key, iv),
            Secrets::Aes256Gcm { key, iv } => (Cipher::Aes256, key, iv),
            Secrets::Chacha20Poly1305 { key, iv } => (Cipher::ChaCha, key, iv),
            _ => return None,
        };
        Some(Self { aead: Aead::new(cipher, key.as_ref())?, iv, is_tls_13 })
    }

    /// How many bytes of a record's body come before its plaintext, and how many after.
    #[inline]
    pub fn overhead(&self) -> (usize, usize) {
        let explicit = !self.is_tls_13 && self.aead.is_gcm();
        (if explicit { EXPLICIT_LEN } else { 0 }, usize::from(self.is_tls_13) + TAG_LEN)
    }

    /// Encrypts `body` in place. It is plaintext with room for the [overhead](Self::overhead) on
    /// both sides. Returns the content type for the record's header.
    #[inline]
    pub fn seal(&self, sequence: u64, content_type: u8, body: &mut [u8]) -> Option<u8> {
        let (nonce, (before, after)) = (Nonce::new(&self.iv, sequence).0, self.overhead());
        let len = body.len().checked_sub(before + after)?;
        if self.is_tls_13 {
            body[len] = content_type;
            self.aead.seal(nonce, &make_tls13_aad(body.len()), body).map(|()| APPLICATION_DATA)
        } else {
            let (explicit, rest) = body.split_at_mut(before);
            explicit.copy_from_slice(&nonce[nonce.len() - before..]);
            let aad = make_tls12_aad(sequence, content_type.into(), ProtocolVersion::TLSv1_2, len);
            self.aead.seal(nonce, &aad, rest).map(|()| content_type)
        }
    }

    /// Decrypts a record's body in place. Returns its inner content type, and where its plaintext is.
    #[inline]
    pub fn open(
        &self,
        sequence: u64,
        content_type: u8,
        body: &mut [u8],
    ) -> Result<(u8, Range<usize>), Error> {
        let (mut nonce, (before, after)) = (Nonce::new(&self.iv, sequence).0, self.overhead());
        let len = body.len().checked_sub(before + after).ok_or(Error::BadRecordMac)?;
        if len > MAX_PLAINTEXT {
            Err(Error::Overflow)
        } else if !self.is_tls_13 {
            let (explicit, rest) = body.split_at_mut(before);
            nonce[12 - before..].copy_from_slice(explicit);
            let aad = make_tls12_aad(sequence, content_type.into(), ProtocolVersion::TLSv1_2, len);
            self.aead.open(nonce, &aad, rest).ok_or(Error::BadRecordMac)?;
            Ok((content_type, before..before + len))
        } else if content_type == APPLICATION_DATA {
            self.aead.open(nonce, &make_tls13_aad(body.len()), body).ok_or(Error::BadRecordMac)?;
            let end = body[..=len].iter().rposition(|&byte| byte != 0).ok_or(Error::Unexpected)?;
            Ok((body[end], 0..end))
        } else {
            Err(Error::Unexpected)
        }
    }
}
