//! Seals and opens one record (RFC 8446, 5.2; RFC 5288; RFC 7905). The handshake's records
//! and the session's both pass through here.

use core::ops::Range;

use pinnace_aead::{Aead, Cipher, TAG_LEN};
use rustls::{
    ConnectionTrafficSecrets as Secrets, ProtocolVersion,
    crypto::cipher::{Iv, Nonce, make_tls12_aad, make_tls13_aad},
};

use crate::{Error, buffers::MAX_DATA};

pub const APPLICATION_DATA: u8 = 23;
/// The part of its nonce that a TLS 1.2 record with GCM carries.
const EXPLICIT_LEN: usize = 8;

/// One direction's key.
pub struct Protection {
    aead: Aead,
    iv: Iv,
    pub tls_13: bool,
}

impl Protection {
    #[inline(never)]
    pub fn new(secrets: Secrets, tls_13: bool) -> Option<Self> {
        let (cipher, key, iv) = match secrets {
            Secrets::Aes128Gcm { key, iv } => (Cipher::Aes128, key, iv),
            Secrets::Aes256Gcm { key, iv } => (Cipher::Aes256, key, iv),
            Secrets::Chacha20Poly1305 { key, iv } => (Cipher::ChaCha, key, iv),
            _ => return None,
        };
        Some(Self { aead: Aead::new(cipher, key.as_ref())?, iv, tls_13 })
    }

    /// The bytes of a record's body that come before its data, and after.
    #[inline]
    pub fn margins(&self) -> (usize, usize) {
        let explicit = !self.tls_13 && self.aead.is_gcm();
        (if explicit { EXPLICIT_LEN } else { 0 }, usize::from(self.tls_13) + TAG_LEN)
    }

    /// Seals `body`, which is data of this kind between its [margins](Self::margins).
    /// Returns the kind for the record's header.
    #[inline]
    pub fn seal(&self, number: u64, kind: u8, body: &mut [u8]) -> Option<u8> {
        let (nonce, (before, after)) = (Nonce::new(&self.iv, number).0, self.margins());
        let len = body.len().checked_sub(before + after)?;
        if self.tls_13 {
            body[len] = kind;
            self.aead.seal(nonce, &make_tls13_aad(body.len()), body).map(|()| APPLICATION_DATA)
        } else {
            let (explicit, rest) = body.split_at_mut(before);
            explicit.copy_from_slice(&nonce[nonce.len() - before..]);
            let context = make_tls12_aad(number, kind.into(), ProtocolVersion::TLSv1_2, len);
            self.aead.seal(nonce, &context, rest).map(|()| kind)
        }
    }

    /// Opens the body of a record of this kind. Returns its true kind, and where its data is.
    #[inline]
    pub fn open(
        &self,
        number: u64,
        kind: u8,
        body: &mut [u8],
    ) -> Result<(u8, Range<usize>), Error> {
        let (mut nonce, (before, after)) = (Nonce::new(&self.iv, number).0, self.margins());
        let len = body.len().checked_sub(before + after).ok_or(Error::Forged)?;
        if len > MAX_DATA {
            Err(Error::Overflow)
        } else if !self.tls_13 {
            let (explicit, rest) = body.split_at_mut(before);
            nonce[12 - before..].copy_from_slice(explicit);
            let context = make_tls12_aad(number, kind.into(), ProtocolVersion::TLSv1_2, len);
            self.aead.open(nonce, &context, rest).ok_or(Error::Forged)?;
            Ok((kind, before..before + len))
        } else if kind == APPLICATION_DATA {
            self.aead.open(nonce, &make_tls13_aad(body.len()), body).ok_or(Error::Forged)?;
            let end = body[..=len].iter().rposition(|&byte| byte != 0).ok_or(Error::Unexpected)?;
            Ok((body[end], 0..end))
        } else {
            Err(Error::Unexpected)
        }
    }
}
