//! The three ciphers, as rustls uses them for the handshake's records.

use alloc::boxed::Box;

use pinnace_aead::Cipher;
use rustls::{
    ConnectionTrafficSecrets as Secrets, Error, ProtocolVersion,
    crypto::cipher::{
        AeadKey, InboundOpaqueMessage, InboundPlainMessage, Iv, KeyBlockShape, MessageDecrypter,
        MessageEncrypter, OutboundOpaqueMessage, OutboundPlainMessage, PrefixedPayload,
        Tls12AeadAlgorithm, Tls13AeadAlgorithm, UnsupportedOperationError,
    },
};

use crate::protection::Protection;

#[derive(Clone, Copy)]
pub struct Algorithm(pub Cipher);

impl Algorithm {
    fn secrets(self, key: AeadKey, iv: Iv) -> Secrets {
        match self.0 {
            Cipher::Aes128 => Secrets::Aes128Gcm { key, iv },
            Cipher::Aes256 => Secrets::Aes256Gcm { key, iv },
            Cipher::ChaCha => Secrets::Chacha20Poly1305 { key, iv },
        }
    }

    fn protection(self, key: AeadKey, iv: Iv, tls_13: bool) -> Box<Protection> {
        let protection = Protection::new(self.secrets(key, iv), tls_13);
        protection.expect("rustls makes keys of the length that it is told").into()
    }
}

/// TLS 1.2 derives the nonce's start in two parts, of which a reader has only the first.
fn joined(fixed: &[u8], explicit: &[u8]) -> Iv {
    let mut iv = [0; 12];
    iv.iter_mut().zip(fixed.iter().chain(explicit)).for_each(|(to, &from)| *to = from);
    iv.into()
}

impl Tls13AeadAlgorithm for Algorithm {
    fn encrypter(&self, key: AeadKey, iv: Iv) -> Box<dyn MessageEncrypter> {
        self.protection(key, iv, true)
    }

    fn decrypter(&self, key: AeadKey, iv: Iv) -> Box<dyn MessageDecrypter> {
        self.protection(key, iv, true)
    }

    fn key_len(&self) -> usize {
        if self.0 == Cipher::Aes128 { 16 } else { 32 }
    }

    fn extract_keys(&self, key: AeadKey, iv: Iv) -> Result<Secrets, UnsupportedOperationError> {
        Ok(self.secrets(key, iv))
    }
}

impl Tls12AeadAlgorithm for Algorithm {
    fn encrypter(&self, key: AeadKey, fixed: &[u8], explicit: &[u8]) -> Box<dyn MessageEncrypter> {
        self.protection(key, joined(fixed, explicit), false)
    }

    fn decrypter(&self, key: AeadKey, fixed: &[u8]) -> Box<dyn MessageDecrypter> {
        self.protection(key, joined(fixed, &[]), false)
    }

    fn key_block_shape(&self) -> KeyBlockShape {
        let (fixed_iv_len, explicit_nonce_len) =
            if self.0 == Cipher::ChaCha { (12, 0) } else { (4, 8) };
        KeyBlockShape { enc_key_len: self.key_len(), fixed_iv_len, explicit_nonce_len }
    }

    fn extract_keys(
        &self,
        key: AeadKey,
        fixed: &[u8],
        explicit: &[u8],
    ) -> Result<Secrets, UnsupportedOperationError> {
        Ok(self.secrets(key, joined(fixed, explicit)))
    }
}

impl MessageEncrypter for Protection {
    fn encrypt(
        &mut self,
        message: OutboundPlainMessage<'_>,
        number: u64,
    ) -> Result<OutboundOpaqueMessage, Error> {
        let (before, after) = self.margins();
        let mut body = PrefixedPayload::with_capacity(before + message.payload.len() + after);
        body.extend(core::iter::repeat_n(&0, before));
        body.extend_from_chunks(&message.payload);
        body.extend(core::iter::repeat_n(&0, after));
        let kind =
            self.seal(number, message.typ.into(), body.as_mut()).ok_or(Error::EncryptError)?;
        Ok(OutboundOpaqueMessage::new(kind.into(), ProtocolVersion::TLSv1_2, body))
    }

    fn encrypted_payload_len(&self, len: usize) -> usize {
        let (before, after) = self.margins();
        before + len + after
    }
}

impl MessageDecrypter for Protection {
    fn decrypt<'a>(
        &mut self,
        mut message: InboundOpaqueMessage<'a>,
        number: u64,
    ) -> Result<InboundPlainMessage<'a>, Error> {
        let opened = self.open(number, message.typ.into(), &mut message.payload);
        let (kind, data) = opened.map_err(|error| match error {
            crate::Error::Overflow => Error::PeerSentOversizedRecord,
            _ => Error::DecryptError,
        })?;
        message.typ = kind.into();
        if self.tls_13 {
            message.version = ProtocolVersion::TLSv1_3;
        }
        Ok(message.into_plain_message_range(data))
    }
}
