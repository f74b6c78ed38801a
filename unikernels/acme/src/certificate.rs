//! Reads the certificates that an authority issues, and makes requests and self-signed certificates.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    time::Duration,
};

use pinnace_keys::Identity;
use rcgen::{
    CertificateParams, CustomExtension, DistinguishedName, DnType, ExtendedKeyUsagePurpose,
    PublicKeyData, SanType,
};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use x509_cert::{
    certificate::{CertificateInner, Raw},
    der::{Decode, Encode},
    ext::pkix::{AuthorityKeyIdentifier, SubjectAltName, name::GeneralName},
};

use crate::key::{Key, base64};

/// The longest chain in PEM, which leaves room for the rest of a domain's record in its blob.
const MAX_CHAIN: usize = 12 << 10;
const SELF_SIGNED_LIFETIME: u64 = 365 * 86_400;
/// A self-signed certificate is valid from so many seconds ago, for clients whose clocks are behind.
const BACKDATING: u64 = 3600;
const LOOPBACK: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

/// A certificate with its issuers and its key. Times are in seconds since the Unix epoch.
#[derive(Clone, Serialize, Deserialize)]
pub struct Certificate {
    /// In PEM.
    pub chain: String,
    key: Key,
    pub not_before: u64,
    pub not_after: u64,
    /// Its name in ARI (RFC 9773, 4.1), if it has the extension for one.
    pub renewal_id: Option<String>,
}

fn decode_chain(pem: &str) -> Option<Vec<Vec<u8>>> {
    CertificateDer::pem_slice_iter(pem.as_bytes()).map(|it| Some(it.ok()?.to_vec())).collect()
}

impl Certificate {
    /// Reads a chain, and checks that it is for `key` and `domain`. An error says what is wrong with it.
    pub fn parse(chain: &[u8], key: Key, domain: &str) -> Result<Self, &'static str> {
        let chain = str::from_utf8(chain).ok().filter(|it| it.len() <= MAX_CHAIN);
        let chain = chain.ok_or("is not text of at most 12 KiB")?;
        let blocks = decode_chain(chain).unwrap_or_default();
        let leaf = CertificateInner::<Raw>::from_der(blocks.first().ok_or("is not in PEM")?);
        let leaf = leaf.map_err(|_| "is malformed")?;
        let fields = leaf.tbs_certificate();
        let names = fields.get_extension::<SubjectAltName>().ok().flatten();
        let is_ours = |name: &GeneralName| matches!(name, GeneralName::DnsName(it) if it.as_str().eq_ignore_ascii_case(domain));
        let [not_before, not_after] = [fields.validity().not_before, fields.validity().not_after]
            .map(|it| it.to_unix_duration().as_secs());
        if fields.subject_public_key_info().to_der().ok() != Some(key.subject_public_key_info()) {
            return Err("is for another key");
        } else if !names.is_some_and(|(_, names)| names.0.iter().any(is_ours)) {
            return Err("is for another name");
        } else if not_after <= not_before {
            return Err("is valid at no time");
        }
        let issuer = fields.get_extension::<AuthorityKeyIdentifier>().ok().flatten();
        let renewal_id = issuer.and_then(|(_, it)| it.key_identifier).map(|issuer| {
            format!("{}.{}", base64(issuer.as_bytes()), base64(fields.serial_number().as_bytes()))
        });
        Ok(Self { chain: chain.into(), key, not_before, not_after, renewal_id })
    }

    /// A certificate for a name of the machine itself, which no authority vouches for.
    pub fn local(domain: &str, now: u64) -> Option<Self> {
        Self::self_signed(domain, now, |params| {
            params.subject_alt_names.extend(LOOPBACK.map(SanType::IpAddress));
            params.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth);
        })
    }

    /// The certificate that answers a TLS-ALPN-01 challenge (RFC 8737, 3).
    pub fn for_challenge(domain: &str, authorization: &str, now: u64) -> Option<Identity> {
        let extension = CustomExtension::new_acme_identifier(&Sha256::digest(authorization));
        Self::self_signed(domain, now, |params| params.custom_extensions.push(extension))?
            .identity(domain)
    }

    fn self_signed(
        domain: &str,
        now: u64,
        adjust: impl FnOnce(&mut CertificateParams),
    ) -> Option<Self> {
        let (key, mut params, mut serial) = (Key::generate(), params(domain)?, [0; 16]);
        pinnace_runtime::random(&mut serial);
        let (not_before, not_after) = (now.saturating_sub(BACKDATING), now + SELF_SIGNED_LIFETIME);
        [params.not_before, params.not_after] = [not_before, not_after]
            .map(|it| rcgen::date_time_ymd(1970, 1, 1) + Duration::from_secs(it));
        params.serial_number = Some(serial.to_vec().into());
        params.distinguished_name.push(DnType::CommonName, "Pinnace self-signed");
        adjust(&mut params);
        let chain = params.self_signed(&key).ok()?.pem();
        Some(Self { chain, key, not_before, not_after, renewal_id: None })
    }

    /// The form in which the TLS server takes it.
    pub fn identity(&self, domain: &str) -> Option<Identity> {
        Some(Identity {
            names: vec![domain.into()],
            addresses: if domain == "localhost" { LOOPBACK.into() } else { Vec::new() },
            chain: decode_chain(&self.chain)?,
            key: self.key.to_pkcs8()?,
            expires: self.not_after,
        })
    }
}

fn params(domain: &str) -> Option<CertificateParams> {
    let mut params = CertificateParams::new([domain.into()]).ok()?;
    params.distinguished_name = DistinguishedName::new();
    Some(params)
}

/// A request for a certificate, in DER. It has no subject, since a name may be too long for one.
pub fn signing_request(domain: &str, key: &Key) -> Option<Vec<u8>> {
    Some(params(domain)?.serialize_request(key).ok()?.der().to_vec())
}
