//! The certificates of an image that serves HTTPS, from the files that the operator names.

mod identity;
mod pem;

use std::{
    fmt, io,
    path::{self, Path, PathBuf},
    time::SystemTime,
};

use pinnace_abi::MAX_SECRETS;
use pinnace_keys::{Identity, KeyError};
use pinnace_tender::Secrets;
use x509_cert::der::DateTime;

/// The most certificates that one guest takes.
const MAX_CERTIFICATES: usize = 100;

/// The location of one certificate chain and its key.
#[derive(Clone, Debug)]
pub struct CertificateSource {
    /// The chain's file, or a folder as certbot or Kubernetes lays it out.
    pub chain: PathBuf,
    /// The key's file, unless the key is in the same file or folder as the chain.
    pub key: Option<PathBuf>,
}

impl CertificateSource {
    /// The paths of the chain's file and the key's file.
    pub fn files(&self) -> [PathBuf; 2] {
        let names = match self.chain.join("tls.crt").exists() {
            true => ["tls.crt", "tls.key"],
            false => ["fullchain.pem", "privkey.pem"],
        };
        let [chain, key] =
            names.map(
                |name| if self.chain.is_dir() { self.chain.join(name) } else { self.chain.clone() },
            );
        [chain, self.key.clone().unwrap_or(key)]
    }

    /// The folders that hold these files, and those that will hold their renewals.
    fn folders(&self) -> impl Iterator<Item = PathBuf> {
        let named = self.files().into_iter().filter_map(|file| path::absolute(file).ok());
        // certbot's live/NAME holds links into archive/NAME, and neither may be there yet.
        let archives = named.clone().filter_map(|file| {
            let live = file
                .ancestors()
                .take(3)
                .find(|it| it.ends_with("live") && it.with_file_name("renewal").is_dir());
            live.map(|live| live.with_file_name("archive/NAME"))
        });
        let all =
            named.flat_map(|file| [file.canonicalize().ok(), Some(file)]).flatten().chain(archives);
        all.filter_map(|file| file.ancestors().skip(1).find(|it| it.is_dir()).map(Path::to_owned))
    }
}

/// Reads the certificates of a PEM file of roots, each in DER.
pub fn read_roots(path: &Path) -> Result<Vec<Vec<u8>>, Error> {
    identity::read_roots(path)
}

/// Why a certificate or key file cannot be used.
#[derive(Debug, thiserror::Error)]
pub struct Error {
    path: PathBuf,
    line: Option<usize>,
    problem: Problem,
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = self.line.map(|line| format!(", line {line}")).unwrap_or_default();
        write!(out, "in {:?}{line}: {}", self.path, self.problem)
    }
}

#[derive(Debug, thiserror::Error)]
enum Problem {
    #[error("it cannot be read: {0}; {remedy}", remedy = match .0.kind() {
        io::ErrorKind::PermissionDenied => "start as a user who may, such as root, and keep renewals in the same folder",
        _ => "check the path",
    })]
    Unreadable(io::Error),
    #[error(
        "there is no `-----BEGIN` line; give PEM, saved as ASCII or UTF-8, and not DER or PKCS #12"
    )]
    NotPem,
    #[error("this block has no `-----END` line of its own; copy all of it")]
    Unterminated,
    #[error("the block is not base64; copy it again")]
    NotBase64,
    #[error(
        "the key is encrypted; write it without its password, with `openssl pkey -in OLD -out NEW`"
    )]
    Encrypted,
    #[error(
        "there is no `CERTIFICATE` block; give the file that holds the chain, such as fullchain.pem"
    )]
    NoCertificate,
    #[error("the certificate is damaged; copy it again")]
    NotX509,
    #[error("the chain is over 12 KiB; give only the certificate and its issuers")]
    LongChain,
    #[error(
        "there is no `PRIVATE KEY` block; name the key's file with --key, or with `key` in pinnace.toml"
    )]
    NoKey,
    #[error("this is a second private key; give each certificate a file with one")]
    SecondKey,
    #[error("the key cannot be used: {0}")]
    Key(KeyError),
    #[error("the key is this certificate's, which must come first; put its issuers after it")]
    WrongOrder,
    #[error(
        "the certificate does not match the key in {0:?}; give the pair that was made together"
    )]
    Mismatch(PathBuf),
    #[error("the certificate expired at {0}; renew it")]
    Expired(DateTime),
    #[error("the certificate is not valid until {0}; check this machine's clock")]
    NotYetValid(DateTime),
    #[error("the certificate has no subjectAltName, so browsers will refuse it")]
    NoNames,
    #[error("with it there are over {MAX_CERTIFICATES} certificates or 1 MiB; give fewer")]
    TooMany,
}

/// All of a guest's certificates, each as it was when it was last read without error.
pub struct Certificates {
    sources: Vec<(CertificateSource, Option<Identity>)>,
    /// Whether an unusable certificate causes a warning instead of an error.
    is_lenient: bool,
    /// Whether a certificate has been read since they were last handed to the guest.
    has_changed: bool,
}

impl Certificates {
    /// With `allow_missing`, the first [`load`](Self::load) only warns of unusable certificates.
    pub fn new(sources: Vec<CertificateSource>, allow_missing: bool) -> Self {
        Self {
            sources: sources.into_iter().map(|it| (it, None)).collect(),
            is_lenient: allow_missing,
            has_changed: true,
        }
    }

    /// Reads the certificates, and encodes them for the guest. After the first call, a certificate
    /// that has become unusable keeps its earlier value and causes a warning.
    pub fn load(&mut self, warn: &mut dyn FnMut(&str)) -> Result<Vec<u8>, Error> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let is_lenient = std::mem::replace(&mut self.is_lenient, true);
        let empty = Identity::encode(&[]).len();
        let (mut usable, mut len) = (Vec::new(), empty);
        for (number, (source, last)) in self.sources.iter_mut().enumerate() {
            let [chain, key] = source.files();
            match identity::read(&chain, &key, now, warn) {
                Ok(identity) => (*last, self.has_changed) = (Some(identity), true),
                Err(error) if !is_lenient => return Err(error),
                Err(error) if last.is_some() => {
                    warn(&format!("a certificate stays as it was: {error}"))
                }
                Err(Error { path, problem: Problem::Unreadable(why), .. })
                    if why.kind() == io::ErrorKind::NotFound =>
                {
                    warn(&format!(
                        "{path:?} is not there yet, so it is left out until the next reload"
                    ))
                }
                Err(error) => {
                    warn(&format!("a certificate is left out until the next reload: {error}"))
                }
            }
            usable.extend(last.clone());
            len += Identity::encode(last.as_slice()).len() - empty;
            if number == MAX_CERTIFICATES || len > MAX_SECRETS {
                return Err(Error { path: chain, line: None, problem: Problem::TooMany });
            }
        }
        Ok(Identity::encode(&usable))
    }
}

impl Secrets for Certificates {
    fn folders(&self) -> Vec<PathBuf> {
        self.sources.iter().flat_map(|(source, _)| source.folders()).collect()
    }

    fn read(&mut self, warn: &mut dyn FnMut(&str)) -> Result<Vec<u8>, String> {
        let bytes = self.load(warn).map_err(|error| error.to_string())?;
        std::mem::take(&mut self.has_changed)
            .then_some(bytes)
            .ok_or_else(|| "no certificate was reloaded".into())
    }

    fn has_all(&self) -> bool {
        self.sources.iter().all(|(_, last)| last.is_some())
    }

    fn require_all(&mut self) {
        self.is_lenient = false;
    }
}
