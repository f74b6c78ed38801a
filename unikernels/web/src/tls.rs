//! TLS for the HTTPS port: the certificates and the handshake.

mod buffers;
mod session;
mod turns;

use alloc::{boxed::Box, vec::Vec};
use core::cell::RefCell;

use pinnace_dma::FreeList;
use pinnace_runtime::{println, secrets, time};
use pinnace_tls::{Acceptor, Buffers, Identity, Platform};

use self::turns::Turns;
pub use self::{buffers::LeasedBuffers, session::TlsSession, turns::Turn};
use crate::{error::Error as StartError, error_log::ErrorLog, metrics::CertificateExpiry};

/// What all TLS connections share: the certificates and the spare buffers.
pub struct TlsAcceptor {
    pub acceptor: Acceptor,
    pub buffers: FreeList<Box<Buffers>>,
    pub turns: Turns,
    pub offers_http2: bool,
    pub errors: ErrorLog,
    /// When each certificate in use expires.
    pub expiries: RefCell<Vec<CertificateExpiry>>,
}

impl TlsAcceptor {
    /// Loads the certificates that the tender sends, and its later reloads. If it sends none, this
    /// uses `baked_keys`. At most `max_spare` unused buffers are kept.
    pub async fn new(
        baked_keys: &[u8],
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
        }));
        if !secrets::are_given() {
            return if baked_keys.is_empty() {
                Err(StartError::NoKeys)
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
                    Err(error) => println!("warning: {error}"),
                }
            }
        });
        Ok(this)
    }

    fn load(&self, bytes: &[u8]) -> Result<(), StartError> {
        let identities = Identity::decode(bytes).ok_or(StartError::BadKeys)?;
        self.acceptor.set_identities(&identities).map_err(|_| StartError::BadKeys)?;
        let expiry = |it: &Identity| CertificateExpiry {
            name: it.names.first().cloned().unwrap_or_default(),
            unix_seconds: it.expires,
        };
        self.expiries.replace(identities.iter().map(expiry).collect());
        Ok(())
    }
}
