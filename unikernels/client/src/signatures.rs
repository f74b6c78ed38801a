//! The signature algorithms with which a server's certificates and its handshake are verified. This is
//! glue code for RustCrypto, with no primitives.

use std::{fmt, ops::RangeInclusive};

use p256::ecdsa::signature::hazmat::PrehashVerifier;
use rsa::{pkcs1::DecodeRsaPublicKey, traits::PublicKeyParts};
use rustls::{
    SignatureScheme as Scheme,
    crypto::WebPkiSupportedAlgorithms,
    pki_types::{AlgorithmIdentifier, InvalidSignature, SignatureVerificationAlgorithm, alg_id},
};
use sha2::{Digest, Sha256, Sha384, Sha512};

const RSA_BITS: RangeInclusive<u32> = 2048..=8192;

/// Takes a public key, a message and a signature, and returns `None` unless they fit.
type Verify = fn(&[u8], &[u8], &[u8]) -> Option<()>;

struct Algorithm {
    key: AlgorithmIdentifier,
    signature: AlgorithmIdentifier,
    verify: Verify,
}

macro_rules! ecdsa {
    ($curve:ident, $key:ident, $hash:ident, $signature:ident) => {
        &Algorithm {
            key: alg_id::$key,
            signature: alg_id::$signature,
            verify: |key, message, signature| {
                let key = $curve::ecdsa::VerifyingKey::from_sec1_bytes(key).ok()?;
                let signature = $curve::ecdsa::Signature::from_der(signature).ok()?;
                key.verify_prehash(&$hash::digest(message), &signature).ok()
            },
        }
    };
}

macro_rules! rsa {
    ($verify:ident, $hash:ident, $signature:ident) => {
        &Algorithm {
            key: alg_id::RSA_ENCRYPTION,
            signature: alg_id::$signature,
            verify: |key, message, signature| {
                rsa_key(key)?.$verify::<$hash>(message, signature).ok()
            },
        }
    };
}

fn rsa_key(der: &[u8]) -> Option<rsa::PublicKey> {
    rsa::PublicKey::from_pkcs1_der(der).ok().filter(|it| RSA_BITS.contains(&it.n().bit_width()))
}

type Verifier = &'static dyn SignatureVerificationAlgorithm;

const P256_SHA256: Verifier = ecdsa!(p256, ECDSA_P256, Sha256, ECDSA_SHA256);
const P256_SHA384: Verifier = ecdsa!(p256, ECDSA_P256, Sha384, ECDSA_SHA384);
const P384_SHA256: Verifier = ecdsa!(p384, ECDSA_P384, Sha256, ECDSA_SHA256);
const P384_SHA384: Verifier = ecdsa!(p384, ECDSA_P384, Sha384, ECDSA_SHA384);
const PSS_SHA256: Verifier = rsa!(pss_verify, Sha256, RSA_PSS_SHA256);
const PSS_SHA384: Verifier = rsa!(pss_verify, Sha384, RSA_PSS_SHA384);
const PSS_SHA512: Verifier = rsa!(pss_verify, Sha512, RSA_PSS_SHA512);
const PKCS1_SHA256: Verifier = rsa!(pkcs1v15_verify, Sha256, RSA_PKCS1_SHA256);
const PKCS1_SHA384: Verifier = rsa!(pkcs1v15_verify, Sha384, RSA_PKCS1_SHA384);
const PKCS1_SHA512: Verifier = rsa!(pkcs1v15_verify, Sha512, RSA_PKCS1_SHA512);

pub const ALGORITHMS: WebPkiSupportedAlgorithms = WebPkiSupportedAlgorithms {
    all: &[
        P256_SHA256,
        P256_SHA384,
        P384_SHA256,
        P384_SHA384,
        PSS_SHA256,
        PSS_SHA384,
        PSS_SHA512,
        PKCS1_SHA256,
        PKCS1_SHA384,
        PKCS1_SHA512,
    ],
    // In TLS 1.2 a scheme does not fix the curve. TLS 1.3 uses only the first of each list.
    mapping: &[
        (Scheme::ECDSA_NISTP256_SHA256, &[P256_SHA256, P384_SHA256]),
        (Scheme::ECDSA_NISTP384_SHA384, &[P384_SHA384, P256_SHA384]),
        (Scheme::RSA_PSS_SHA256, &[PSS_SHA256]),
        (Scheme::RSA_PSS_SHA384, &[PSS_SHA384]),
        (Scheme::RSA_PSS_SHA512, &[PSS_SHA512]),
        (Scheme::RSA_PKCS1_SHA256, &[PKCS1_SHA256]),
        (Scheme::RSA_PKCS1_SHA384, &[PKCS1_SHA384]),
        (Scheme::RSA_PKCS1_SHA512, &[PKCS1_SHA512]),
    ],
};

impl SignatureVerificationAlgorithm for Algorithm {
    fn verify_signature(
        &self,
        key: &[u8],
        message: &[u8],
        signature: &[u8],
    ) -> Result<(), InvalidSignature> {
        (self.verify)(key, message, signature).ok_or(InvalidSignature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        self.key
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.signature
    }
}

impl fmt::Debug for Algorithm {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.signature.fmt(out)
    }
}
