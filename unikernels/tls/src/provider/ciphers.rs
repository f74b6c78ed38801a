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

use crate::record::RecordCipher;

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

    fn cipher(self, key: AeadKey, iv: Iv, is_tls_13: bool) -> Box<RecordCipher> {
        let cipher = RecordCipher::new(self.secrets(key, iv), is_tls_13);
        cipher.expect("rustls makes keys of the length that it is told").into()
    }
}

/// Joins the two parts of a TLS 1.2 IV. A decrypter has only the first, and gets the explicit part
/// from each record.
fn tls_12_iv(fixed: &[u8], explicit: &[u8]) -> Iv {
    let mut iv = [0; 12];
    iv.iter_mut().zip(fixed.iter().chain(explicit)).for_each(|(to, &from)| *to = from);
    iv.into()
}

impl Tls13AeadAlgorithm for Algorithm {
    fn encrypter(&self, key: AeadKey, iv: Iv) -> Box<dyn MessageEncrypter> {
        self.cipher(key, iv, true)
    }

    fn decrypter(&self, key: AeadKey, iv: Iv) -> Box<dyn MessageDecrypter> {
        self.cipher(key, iv, true)
    }

    fn key_len(&self) -> usize {
        self.0.key_len()
    }

    fn extract_keys(&self, key: AeadKey, iv: Iv) -> Result<Secrets, UnsupportedOperationError> {
        Ok(self.secrets(key, iv))
    }
}

impl Tls12AeadAlgorithm for Algorithm {
    fn encrypter(&self, key: AeadKey, fixed: &[u8], explicit: &[u8]) -> Box<dyn MessageEncrypter> {
        self.cipher(key, tls_12_iv(fixed, explicit), false)
    }

    fn decrypter(&self, key: AeadKey, fixed: &[u8]) -> Box<dyn MessageDecrypter> {
        self.cipher(key, tls_12_iv(fixed, &[]), false)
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
        Ok(self.secrets(key, tls_12_iv(fixed, explicit)))
    }
}

impl MessageEncrypter for RecordCipher {
    fn encrypt(
        &mut self,
        message: OutboundPlainMessage<'_>,
        sequence: u64,
    ) -> Result<OutboundOpaqueMessage, Error> {
        let (before, after) = self.overhead();
        let mut body = PrefixedPayload::with_capacity(before + message.payload.len() + after);
        body.extend(core::iter::repeat_n(&0, before));
        body.extend_from_chunks(&message.payload);
        body.extend(core::iter::repeat_n(&0, after));
        let content_type =
            self.seal(sequence, message.typ.into(), body.as_mut()).ok_or(Error::EncryptError)?;
        Ok(OutboundOpaqueMessage::new(content_type.into(), ProtocolVersion::TLSv1_2, body))
    }

    fn encrypted_payload_len(&self, len: usize) -> usize {
        let (before, after) = self.overhead();
        before + len + after
    }
}

impl MessageDecrypter for RecordCipher {
    fn decrypt<'a>(
        &mut self,
        mut message: InboundOpaqueMessage<'a>,
        sequence: u64,
    ) -> Result<InboundPlainMessage<'a>, Error> {
        let opened = self.open(sequence, message.typ.into(), &mut message.payload);
        let (content_type, data) = opened.map_err(|error| match error {
            crate::Error::Overflow => Error::PeerSentOversizedRecord,
            _ => Error::DecryptError,
        })?;
        message.typ = content_type.into();
        if self.is_tls_13 {
            message.version = ProtocolVersion::TLSv1_3;
        }
        Ok(message.into_plain_message_range(data))
    }
}
