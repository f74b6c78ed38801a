//! Fuzzes a PEM file of certificates and a key, which the host reads and a guest then uses.

use std::{cell::RefCell, collections::HashSet, os::fd::AsRawFd};

use base64ct::{Base64, Encoding};
use pinnace_launch::certificates::{CertificateSource, Certificates};
use pinnace_tls::{Acceptor, Identity, Key};

use crate::{
    Input,
    client::{self, PLATFORM, PROVIDER},
    input::{file, step},
};

/// Made by `openssl genrsa` for this target. It protects nothing.
const RSA_KEY: &[u8] = include_bytes!("../../seeds/rsa-key.der");

const TEXT: u8 = 0;
const CERTIFICATE: u8 = 1;
const KEY: u8 = 2;
const IDENTITIES: u8 = 3;

const SEQUENCE: u8 = 0x30;
const IDENTIFIER: u8 = 6;
const OCTETS: u8 = 4;
const P256: &[u8] = b"\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07";
const P384: &[u8] = b"\x06\x05\x2b\x81\x04\x00\x22";

thread_local! {
    static ACCEPTOR: Acceptor = Acceptor::new(PLATFORM);
    /// Handshakes are slow, so there is one for each key and rough size of chain.
    static TRIED: RefCell<HashSet<(Vec<u8>, usize)>> = RefCell::default();
}

pub fn run(input: &mut Input<'_>) {
    let (mut text, mut chain, mut is_plain) = (Vec::new(), Vec::new(), true);
    // No fuzzer would keep base64 right while it changes what is inside.
    while let Some(step) = input.step() {
        let bytes = input.chunk();
        match step % 4 {
            TEXT => {
                text.extend(bytes);
                is_plain = false;
            }
            CERTIFICATE => {
                text.extend(pem_block("CERTIFICATE", bytes));
                chain.push(bytes);
            }
            KEY => text.extend(pem_block("PRIVATE KEY", bytes)),
            _ => {
                _ = Identity::decode(bytes)
                    .map(|it| ACCEPTOR.with(|guest| guest.set_identities(&it)))
            }
        }
    }
    let file = file(&text);
    let source = CertificateSource {
        chain: format!("/proc/self/fd/{}", file.as_raw_fd()).into(),
        key: None,
    };
    let lines = 1 + text.iter().filter(|&&it| it == b'\n').count();
    let mut check = |message: &str| {
        assert!(!message.contains(char::is_control), "{message:?}");
        let line = message.split_once(", line ").and_then(|(_, rest)| rest.split_once(':'));
        assert!(line.is_none_or(|(line, _)| (1..=lines).contains(&line.parse().unwrap())));
    };
    let identities = match Certificates::new(vec![source], false).load(&mut check) {
        Ok(bytes) => Identity::decode(&bytes).unwrap(),
        Err(error) => return check(&error.to_string()),
    };
    let [identity] = &identities[..] else { panic!("one file gave {}", identities.len()) };
    assert!(!is_plain || identity.chain == chain);
    assert!(identity.names.iter().all(|it| *it == it.to_ascii_lowercase()));
    let size = identity.chain.iter().map(Vec::len).sum::<usize>() >> 10;
    if TRIED.with_borrow_mut(|tried| tried.insert((identity.key.clone(), size))) {
        let public = Key::parse(&identity.key).unwrap().public_key_der().unwrap();
        assert!(identity.chain[0].windows(public.len()).any(|it| it == public));
        ACCEPTOR.with(|guest| {
            guest.set_identities(&identities).unwrap();
            client::handshake(client::config(PROVIDER.clone()).into(), guest);
        });
    }
}

pub fn pem_block(label: &str, der: &[u8]) -> Vec<u8> {
    format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", Base64::encode_string(der))
        .into()
}

fn der(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    let head = match u16::try_from(body.len()).unwrap().to_be_bytes() {
        [0, len @ ..128] => vec![tag, len],
        [0, len] => vec![tag, 0x81, len],
        [high, low] => vec![tag, 0x82, high, low],
    };
    [head, body].concat()
}

/// An elliptic-curve key of `len` bytes, in the encoding of SEC 1.
pub fn elliptic(len: usize, parameters: &[u8]) -> Vec<u8> {
    der(SEQUENCE, &[&[2, 1, 1], &der(OCTETS, &[&vec![1; len]]), parameters])
}

/// A certificate for `key` that never expires. Nothing here checks its signature.
pub fn certificate(key: &[u8]) -> Vec<u8> {
    let algorithm = der(SEQUENCE, &[&der(IDENTIFIER, &[b"\x2a\x86\x48\xce\x3d\x04\x03\x02"])]);
    let common_name = der(SEQUENCE, &[&der(IDENTIFIER, &[b"\x55\x04\x03"]), &der(12, &[b"a"])]);
    let name = der(SEQUENCE, &[&der(0x31, &[&common_name])]);
    let dates = der(SEQUENCE, &[&der(23, &[b"200101000000Z"]), &der(24, &[b"99991231235959Z"])]);
    let names = der(SEQUENCE, &[&der(0x82, &[b"*.Test"]), &der(0x87, &[&[10, 0, 0, 2]])]);
    let names = der(SEQUENCE, &[&der(IDENTIFIER, &[b"\x55\x1d\x11"]), &der(OCTETS, &[&names])]);
    let extensions = der(0xa3, &[&der(SEQUENCE, &[&names])]);
    let (version_and_serial, public) =
        ([0xa0, 3, 2, 1, 2, 2, 1, 1], Key::parse(key).unwrap().public_key_der().unwrap());
    let signed = der(
        SEQUENCE,
        &[&version_and_serial, &algorithm, &name, &dates, &name, &public, &extensions],
    );
    der(SEQUENCE, &[&signed, &algorithm, &[3, 2, 0, 0]])
}

pub fn seeds() -> Vec<Vec<u8>> {
    let pkcs8 = |algorithm: &[u8], parameters: &[u8], key: &[u8]| {
        let algorithm = der(SEQUENCE, &[&der(IDENTIFIER, &[algorithm]), parameters]);
        der(SEQUENCE, &[&[2, 1, 0], &algorithm, &der(OCTETS, &[key])])
    };
    let keys = [
        elliptic(32, &der(0xa0, &[P256])),
        elliptic(48, &der(0xa0, &[P384])),
        pkcs8(b"\x2a\x86\x48\xce\x3d\x02\x01", P256, &elliptic(32, &[])),
        RSA_KEY.into(),
        pkcs8(b"\x2a\x86\x48\x86\xf7\x0d\x01\x01\x01", &[5, 0], RSA_KEY),
    ];
    let (key, own) = (&keys[0], certificate(&keys[0]));
    let pair = |key: &Vec<u8>| [step(CERTIFICATE, &certificate(key)), step(KEY, key)].concat();
    let pasted = [
        b"subject=a\r\n".into(),
        pem_block("EC PARAMETERS", P256),
        pem_block("EC PRIVATE KEY", key),
    ];
    let identity = Identity {
        names: vec!["a".into()],
        chain: vec![vec![0]],
        key: key.clone(),
        expires: 9,
        addresses: vec![client::SERVER_ADDRESS],
    };
    let others = [
        [step(TEXT, &pasted.concat()), step(CERTIFICATE, &own).repeat(2)].concat(),
        step(
            TEXT,
            &[pem_block("CERTIFICATE", &own), pem_block("ENCRYPTED PRIVATE KEY", b"a")].concat(),
        ),
        step(IDENTITIES, &Identity::encode(&[identity])),
    ];
    keys.iter().map(pair).chain(others).collect()
}
