//! TLS for the HTTPS port: the certificates and the handshake.

mod session;

use alloc::{boxed::Box, vec::Vec};
use core::cell::RefCell;

use pinnace_dma::FreeList;
use pinnace_http::{Error, Transport};
use pinnace_runtime::{println, secrets, time};
use pinnace_tls::{Acceptor, Buffers, Identity, Platform, Session};

pub use self::session::TlsSession;
use crate::{
    error::Error as StartError,
    metrics::{CertificateExpiry, Event, Metrics},
};

/// The response to a client that speaks plain HTTP on the HTTPS port.
const NOT_TLS: &[u8] =
    b"HTTP/1.1 400 Bad Request\r\nContent-Length: 29\r\nConnection: close\r\n\r\n\
                         This port takes HTTPS alone.\n";

/// What all TLS connections share: the certificates and the spare buffers.
pub struct TlsAcceptor {
    acceptor: Acceptor,
    buffers: FreeList<Box<Buffers>>,
    /// When each certificate in use expires.
    pub expiries: RefCell<Vec<CertificateExpiry>>,
}

impl TlsAcceptor {
    /// Loads the certificates that the tender sends, and its later reloads. If it sends none, this
    /// uses `baked_keys`. At most `max_spare` unused buffers are kept.
    pub async fn new(baked_keys: &[u8], max_spare: usize) -> Result<&'static Self, StartError> {
        let platform = Platform { random: pinnace_runtime::random, unix_time: time::unix_time };
        let this = &*Box::leak(Box::new(Self {
            acceptor: Acceptor::new(platform),
            buffers: FreeList::new(max_spare),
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

    /// Does the handshake. Returns `None` if the client closed, or was refused and told so.
    pub async fn handshake(
        &'static self,
        transport: &mut impl Transport,
        metrics: &Metrics,
    ) -> Result<Option<Box<TlsSession>>, Error> {
        let mut buffers = session::lease_buffers(&self.buffers);
        // A client that only connects, as a probe does, has not failed.
        match transport.read(buffers.input_space()).await? {
            0 => return Ok(None),
            len => buffers.mark_received(len),
        }
        let outcome = self.negotiate(transport, &mut buffers).await;
        metrics.count(match outcome {
            Ok(Some((_, kind))) => kind,
            _ => Event::FailedHandshake,
        });
        Ok(outcome?.map(|(session, _)| Box::new(TlsSession::new(session, buffers, &self.buffers))))
    }

    /// Runs the handshake from its first bytes. Returns the session, and the event to count.
    async fn negotiate(
        &self,
        transport: &mut impl Transport,
        buffers: &mut Buffers,
    ) -> Result<Option<(Session, Event)>, Error> {
        let Ok(mut handshake) = self.acceptor.accept().map(Box::new) else { return Ok(None) };
        loop {
            let progress = handshake.advance(buffers);
            while let bytes @ [_, ..] = buffers.outgoing() {
                let len = transport.write(bytes).await?;
                buffers.mark_sent(len);
            }
            match progress {
                Ok(false) => match transport.read(buffers.input_space()).await? {
                    0 => return Ok(None),
                    len => buffers.mark_received(len),
                },
                Ok(true) => {
                    let kind = if handshake.is_resumed() {
                        Event::ResumedHandshake
                    } else {
                        Event::FullHandshake
                    };
                    return Ok(handshake.finish().ok().map(|session| (session, kind)));
                }
                Err(pinnace_tls::Error::Plaintext) => {
                    return transport.write_static(NOT_TLS).await.map(|_| None);
                }
                Err(_) => return Ok(None),
            }
        }
    }
}
