//! TLS for the HTTPS port: the certificates and the handshake.

pub mod acme;
mod buffers;
mod session;
mod turns;

use alloc::{boxed::Box, string::String, vec::Vec};
use core::cell::RefCell;

use pinnace_dma::FreeList;
use pinnace_runtime::{secrets, time};
use pinnace_tls::{Acceptor, Buffers, Identity, Platform, name_matches};

use self::turns::Turns;
pub use self::{acme::AcmeClient, buffers::LeasedBuffers, session::TlsSession, turns::Turn};
use crate::{
    error::Error as StartError,
    error_log::{self, ErrorLog},
    metrics::CertificateExpiry,
};

/// What all TLS connections share: the certificates and the spare buffers.
pub struct TlsAcceptor {
    pub acceptor: Acceptor,
    pub buffers: FreeList<Box<Buffers>>,
    pub turns: Turns,
    pub offers_http2: bool,
    pub errors: ErrorLog,
    /// When each certificate in use expires.
    pub expiries: RefCell<Vec<CertificateExpiry>>,
    /// The ACME client, if the settings have domains.
    pub acme: Option<&'static dyn AcmeClient>,
    /// With an ACME client: the certificates from files, and the names of all certificates.
    given: RefCell<Vec<Identity>>,
    names: RefCell<Vec<String>>,
}

impl TlsAcceptor {
    /// Loads the certificates that the tender sends, and its later reloads. If it sends none, this
    /// uses `baked_keys`. At most `max_spare` unused buffers are kept.
    pub async fn new(
        baked_keys: &[u8],
        acme: Option<&'static dyn AcmeClient>,
        offers_http2: bool,
        max_spare: usize,
    ) -> Result<&'static Self, StartError> {
        let platform = Platform {
            random: pinnace_runtime::random,
            unix_time: time::unix_time,
            shared_ticket_key: secrets::ticket_key,
        };
        let this = &*Box::leak(Box::new(Self {
            acceptor: Acceptor::new(platform),
            buffers: FreeList::new(max_spare),
            turns: Turns::default(),
            offers_http2,
            errors: ErrorLog::new("failed handshakes"),
            expiries: RefCell::default(),
            acme,
            given: RefCell::default(),
            names: RefCell::default(),
        }));
        if let Some(acme) = acme {
            this.install(Vec::new())?;
            acme.start(Box::new(|| {
                this.install(this.given.take())
                    .unwrap_or_else(|error| error_log::emit("warning", format_args!("{error}")))
            }));
        }
        if !secrets::are_given() {
            return if baked_keys.is_empty() {
                acme.map(|_| this).ok_or(StartError::NoKeys)
            } else {
                this.load(baked_keys).map(|()| this)
            };
        }
        if let Some(first) = secrets::next().await {
            this.load(&first)?;
        }
        pinnace_runtime::spawn(async move {
            while let Some(next) = secrets::next().await {
                match this.load(&next) {
                    Ok(()) => secrets::confirm(),
                    Err(error) => error_log::emit("warning", format_args!("{error}")),
                }
            }
        });
        Ok(this)
    }

    fn load(&self, bytes: &[u8]) -> Result<(), StartError> {
        self.install(Identity::decode(bytes).ok_or(StartError::BadKeys)?)
    }

    /// Whether a request for `host` over plain HTTP is served there, since HTTPS has no certificate for it yet.
    pub fn awaits_certificate(&self, host: &str) -> bool {
        let (names, host) = (self.names.borrow(), host.trim_end_matches('.'));
        self.acme.is_some_and(|it| names.is_empty() || it.has_domain(host))
            && !names.iter().any(|pattern| name_matches(pattern, host))
    }

    /// Serves the domains' certificates, and those that have been `given`.
    fn install(&self, given: Vec<Identity>) -> Result<(), StartError> {
        let mut identities = self.acme.map(|it| it.identities()).unwrap_or_default();
        identities.extend(given.iter().cloned());
        if self.acme.is_some() {
            self.given.replace(given);
            self.names.replace(identities.iter().flat_map(|it| it.names.clone()).collect());
        }
        self.acceptor.set_identities(&identities).map_err(|_| StartError::BadKeys)?;
        let expiry = |it: &Identity| CertificateExpiry {
            name: it.names.first().cloned().unwrap_or_default(),
            unix_seconds: it.expires,
        };
        self.expiries.replace(identities.iter().map(expiry).collect());
        Ok(())
    }
}
