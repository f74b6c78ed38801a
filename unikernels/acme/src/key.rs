//! P-256 keys, and the signed messages of ACME (JWS, RFC 7515).

use base64ct::{Base64UrlUnpadded, Encoding};
use hmac::{Hmac, KeyInit, Mac};
use p256::{
    ecdsa::{DerSignature, Signature, SigningKey, signature::Signer},
    pkcs8::EncodePrivateKey,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

pub fn base64(bytes: impl AsRef<[u8]>) -> String {
    Base64UrlUnpadded::encode_string(bytes.as_ref())
}

/// Decodes base64url, which a certificate authority may hand out with padding.
pub fn from_base64(text: &str) -> Option<Vec<u8>> {
    Base64UrlUnpadded::decode_vec(text.trim().trim_end_matches('=')).ok()
}

pub fn sha256_hex(bytes: impl AsRef<[u8]>) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

/// A private key. It is stored as its scalar, in base64url.
#[derive(Clone, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Key {
    signing: SigningKey,
    /// The public key, as an uncompressed point.
    point: Vec<u8>,
}

impl From<Key> for String {
    fn from(key: Key) -> Self {
        base64(key.signing.to_bytes())
    }
}

impl TryFrom<String> for Key {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        from_base64(&text).and_then(|it| Self::from_scalar(&it)).ok_or("not a P-256 key")
    }
}

impl Key {
    /// Makes a random key.
    pub fn generate() -> Self {
        loop {
            let mut scalar = [0; 32];
            pinnace_runtime::random(&mut scalar);
            if let Some(key) = Self::from_scalar(&scalar) {
                return key;
            }
        }
    }

    fn from_scalar(scalar: &[u8]) -> Option<Self> {
        let signing = SigningKey::from_slice(scalar).ok()?;
        Some(Self {
            point: signing.verifying_key().to_sec1_point(false).as_bytes().into(),
            signing,
        })
    }

    /// The key in the DER of PKCS #8.
    pub fn to_pkcs8(&self) -> Option<Vec<u8>> {
        self.signing.to_pkcs8_der().ok().map(|it| it.as_bytes().into())
    }

    /// The public key as a JWK, in the one spelling that its thumbprint is taken of (RFC 7638).
    fn jwk_text(&self) -> String {
        let (x, y) = self.point[1..].split_at(32);
        format!(r#"{{"crv":"P-256","kty":"EC","x":"{}","y":"{}"}}"#, base64(x), base64(y))
    }

    /// The answer to a challenge (RFC 8555, 8.1).
    pub fn authorization(&self, token: &str) -> String {
        format!("{token}.{}", base64(Sha256::digest(self.jwk_text())))
    }

    /// Signs a request to `url`. It names the account, or has the public key if there is none yet.
    pub fn sign_request(
        &self,
        account: Option<&str>,
        nonce: &str,
        url: &str,
        payload: &str,
    ) -> Value {
        let mut header = json!({ "alg": "ES256", "nonce": nonce, "url": url });
        match account {
            Some(account) => header["kid"] = account.into(),
            None => header["jwk"] = serde_json::from_str(&self.jwk_text()).unwrap_or_default(),
        }
        jws(&header, payload, |input| Signer::<Signature>::sign(&self.signing, input).to_vec())
    }

    /// Binds this key to an account that the authority knows already (RFC 8555, 7.3.4).
    pub fn binding(&self, key_id: &str, mac_key: &[u8], url: &str) -> Value {
        jws(&json!({ "alg": "HS256", "kid": key_id, "url": url }), &self.jwk_text(), |input| {
            let mac =
                Hmac::<Sha256>::new_from_slice(mac_key).expect("HMAC takes a key of any length");
            mac.chain_update(input).finalize().into_bytes().to_vec()
        })
    }
}

fn jws(header: &Value, payload: &str, sign: impl FnOnce(&[u8]) -> Vec<u8>) -> Value {
    let (protected, payload) = (base64(header.to_string()), base64(payload));
    let signature = base64(sign(format!("{protected}.{payload}").as_bytes()));
    json!({ "protected": protected, "payload": payload, "signature": signature })
}

impl rcgen::PublicKeyData for Key {
    fn der_bytes(&self) -> &[u8] {
        &self.point
    }

    fn algorithm(&self) -> &'static rcgen::SignatureAlgorithm {
        &rcgen::PKCS_ECDSA_P256_SHA256
    }
}

impl rcgen::SigningKey for Key {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rcgen::Error> {
        Ok(Signer::<DerSignature>::sign(&self.signing, message).as_bytes().into())
    }
}
