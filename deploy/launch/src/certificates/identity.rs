//! Reads one certificate with its key, and checks them against each other and the clock.

use std::{
    fs::OpenOptions,
    io::{self, Read},
    net::IpAddr,
    os::unix::fs::OpenOptionsExt,
    path::Path,
    time::Duration,
};

use pinnace_keys::{Identity, Key};
use x509_cert::{
    certificate::{CertificateInner, Raw},
    der::{Decode, Encode},
    ext::pkix::{SubjectAltName, name::GeneralName},
};

use super::{
    Error, Problem,
    pem::{self, Block},
};

const MAX_FILE: u64 = 1 << 20;
/// The longest chain, in bytes. The server's handshake messages must fit in a connection's buffer.
const MAX_CHAIN: usize = 12 << 10;

type Certificate = CertificateInner<Raw>;

/// Reads a chain and its key. `now` is the time since the Unix epoch.
pub fn read(
    chain_path: &Path,
    key_path: &Path,
    now: Duration,
    warn: &mut dyn FnMut(&str),
) -> Result<Identity, Error> {
    let in_chain = |line, problem| Error { path: chain_path.into(), line, problem };
    let in_key = |line, problem| Error { path: key_path.into(), line, problem };
    let chain: Vec<_> =
        blocks(chain_path)?.into_iter().filter(|it| it.label == "CERTIFICATE").collect();
    let parse = |block: &Block| {
        Certificate::from_der(&block.der).map_err(|_| in_chain(Some(block.line), Problem::NotX509))
    };
    let parsed = chain.iter().map(parse).collect::<Result<Vec<_>, _>>()?;
    let (Some(Block { line, .. }), Some(leaf)) = (chain.first(), parsed.first()) else {
        return Err(in_chain(None, Problem::NoCertificate));
    };
    if chain.iter().map(|it| it.der.len()).sum::<usize>() > MAX_CHAIN {
        return Err(in_chain(None, Problem::LongChain));
    }

    let mut keys = blocks(key_path)?.into_iter().filter(|it| it.label.ends_with("PRIVATE KEY"));
    let key = keys.next().ok_or_else(|| in_key(None, Problem::NoKey))?;
    if let Some(second) = keys.next() {
        return Err(in_key(Some(second.line), Problem::SecondKey));
    }
    let public = Key::parse(&key.der)
        .map_err(|why| in_key(Some(key.line), Problem::Key(why)))?
        .public_key_der();
    let fits = |it: &Certificate| {
        public.is_some() && it.tbs_certificate().subject_public_key_info().to_der().ok() == public
    };
    match parsed.iter().position(fits) {
        Some(0) => {}
        Some(later) => return Err(in_chain(Some(chain[later].line), Problem::WrongOrder)),
        None => return Err(in_chain(Some(*line), Problem::Mismatch(key_path.into()))),
    }

    check_dates(leaf, now).map_err(|problem| in_chain(Some(*line), problem))?;
    for (block, issuer) in chain.iter().zip(&parsed).skip(1) {
        // Only a warning, since clients may have another path to a trusted root.
        check_dates(issuer, now)
            .unwrap_or_else(|problem| warn(&in_chain(Some(block.line), problem).to_string()));
    }
    let alternatives = leaf.tbs_certificate().get_extension::<SubjectAltName>().ok().flatten();
    if alternatives.is_none() {
        warn(&in_chain(Some(*line), Problem::NoNames).to_string());
    }
    let (mut names, mut addresses) = (Vec::new(), Vec::new());
    for name in alternatives.into_iter().flat_map(|(_, names)| names.0) {
        match name {
            GeneralName::DnsName(name) => names.push(name.as_str().to_ascii_lowercase()),
            GeneralName::IpAddress(octets) => addresses.extend(ip_address(octets.as_bytes())),
            _ => {}
        }
    }
    Ok(Identity {
        names,
        addresses,
        expires: leaf.tbs_certificate().validity().not_after.to_unix_duration().as_secs(),
        chain: chain.into_iter().map(|it| it.der).collect(),
        key: key.der,
    })
}

pub fn read_roots(path: &Path) -> Result<Vec<Vec<u8>>, Error> {
    let failed = |line, problem| Error { path: path.into(), line, problem };
    let roots = blocks(path)?.into_iter().filter(|it| it.label == "CERTIFICATE").map(|block| {
        Certificate::from_der(&block.der)
            .map_err(|_| failed(Some(block.line), Problem::NotX509))?;
        Ok(block.der)
    });
    let roots = roots.collect::<Result<Vec<_>, _>>()?;
    if roots.is_empty() { Err(failed(None, Problem::NoCertificate)) } else { Ok(roots) }
}

fn ip_address(octets: &[u8]) -> Option<IpAddr> {
    let v4 = <[u8; 4]>::try_from(octets).map(IpAddr::from);
    v4.or_else(|_| <[u8; 16]>::try_from(octets).map(IpAddr::from)).ok()
}

fn check_dates(certificate: &Certificate, now: Duration) -> Result<(), Problem> {
    let validity = certificate.tbs_certificate().validity();
    if validity.not_after.to_unix_duration() < now {
        Err(Problem::Expired(validity.not_after.to_date_time()))
    } else if validity.not_before.to_unix_duration() > now {
        Err(Problem::NotYetValid(validity.not_before.to_date_time()))
    } else {
        Ok(())
    }
}

fn blocks(path: &Path) -> Result<Vec<Block>, Error> {
    let failed = |line, problem| Error { path: path.into(), line, problem };
    let bytes = contents(path).map_err(|error| failed(None, Problem::Unreadable(error)))?;
    match pem::blocks(&String::from_utf8_lossy(&bytes)) {
        Ok(blocks) if blocks.is_empty() => Err(failed(None, Problem::NotPem)),
        outcome => outcome.map_err(|(line, problem)| failed(Some(line), problem)),
    }
}

fn contents(path: &Path) -> io::Result<Vec<u8>> {
    // Opening a pipe would wait for a writer.
    let file = OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    if !file.metadata().is_ok_and(|it| it.is_file() && it.len() <= MAX_FILE) {
        return Err(io::Error::other("it is not a regular file of at most 1 MiB"));
    }
    let mut bytes = Vec::new();
    file.take(MAX_FILE).read_to_end(&mut bytes).map(|_| bytes)
}
