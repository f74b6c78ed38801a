//! The client's side of TLS 1.3 and 1.2, on rustls.

use std::{
    cell::LazyCell,
    io::{self, Read, Write},
    sync::Arc,
};

use pinnace_runtime::{net::TcpStream, time};
use pinnace_tls::Platform;
use rustls::{
    CertificateError, ClientConfig, ClientConnection, RootCertStore,
    client::Resumption,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, ServerName, pem::PemObject},
};

use crate::{
    encryption::{Encryption, Session},
    error::Error,
    signatures::ALGORITHMS,
};

const PLATFORM: Platform = Platform {
    random: pinnace_runtime::random,
    unix_time: time::unix_time,
    shared_ticket_key: |_| None,
};
/// How many bytes move between rustls and the socket at a time.
const CHUNK: usize = 4096;

thread_local! {
    static PROVIDER: LazyCell<Arc<CryptoProvider>> = LazyCell::new(|| {
        let provider = pinnace_tls::provider(PLATFORM);
        CryptoProvider { signature_verification_algorithms: ALGORITHMS, ..provider }.into()
    });
}

/// Makes TLS connections, and verifies each server's name and chain. Clones are cheap.
#[derive(Clone, Debug)]
pub struct TlsConnector(Arc<ClientConfig>);

/// A connector that trusts the roots of Mozilla's list, as it was when the image was compiled.
impl Default for TlsConnector {
    fn default() -> Self {
        Self::with_store(RootCertStore { roots: webpki_roots::TLS_SERVER_ROOTS.into() })
    }
}

impl TlsConnector {
    /// A connector that trusts only the certificates in this PEM text.
    pub fn with_roots(pem: &[u8]) -> Result<Self, Error> {
        let roots = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>();
        Self::with_der_roots(
            &roots.map_err(|it| Error::Tls(format!("the roots are not PEM: {it}")))?,
        )
    }

    /// A connector that trusts only these certificates, each of which is in DER.
    #[doc(hidden)]
    pub fn with_der_roots(roots: &[impl AsRef<[u8]>]) -> Result<Self, Error> {
        let mut store = RootCertStore::empty();
        roots.iter().try_for_each(|it| store.add(it.as_ref().into())).map_err(tls_error)?;
        let store = Some(store).filter(|it| !it.is_empty());
        store
            .map(Self::with_store)
            .ok_or_else(|| Error::Tls("the roots have no certificate".into()))
    }

    fn with_store(roots: RootCertStore) -> Self {
        let mut config = ClientConfig::builder_with_details(
            PROVIDER.with(|it| Arc::clone(it)),
            Arc::new(PLATFORM),
        )
        .with_safe_default_protocol_versions()
        .expect("the provider has suites for both versions")
        .with_root_certificates(roots)
        .with_no_client_auth();
        config.resumption = Resumption::disabled();
        Self(config.into())
    }

    /// Does the handshake on `stream`. The server's certificate must be for `host`, a name or an IP address.
    pub async fn connect(&self, host: &str, stream: TcpStream) -> Result<TlsStream, Error> {
        let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned());
        let name = name.map_err(|_| Error::Request(format!("{host:?} is not a host name")))?;
        let session = ClientConnection::new(self.0.clone(), name).map_err(tls_error)?.into();
        let mut tls = TlsStream { stream, session, unsent: Vec::new() };
        while tls.session.is_handshaking() {
            tls.flush().await?;
            tls.receive().await?;
        }
        tls.flush().await.map(|()| tls)
    }
}

fn tls_error(error: rustls::Error) -> Error {
    use CertificateError::{Expired, ExpiredContext, NotValidYetContext, UnknownIssuer};
    match error {
        rustls::Error::InvalidCertificate(UnknownIssuer) => Error::Untrusted,
        rustls::Error::InvalidCertificate(Expired | ExpiredContext { .. }) => {
            Error::Dates("the server's certificate has expired".into())
        }
        rustls::Error::InvalidCertificate(NotValidYetContext { .. }) => {
            Error::Dates("the server's certificate is not valid yet".into())
        }
        error => Error::Tls(error.to_string()),
    }
}

/// A TLS connection to a server that has been verified.
#[derive(Debug)]
pub struct TlsStream {
    pub(crate) stream: TcpStream,
    session: Box<ClientConnection>,
    /// Records that the socket has not taken yet. Keeping them here makes each method safe to cancel.
    unsent: Vec<u8>,
}

impl TlsStream {
    /// Takes apart a stream on which nothing has been written.
    #[doc(hidden)]
    pub fn into_parts(self) -> (TcpStream, Box<dyn Encryption>) {
        (self.stream, Box::new(Session::new(self.session)))
    }

    /// Reads some bytes. Zero is the end of the stream. If the server closes without saying so in TLS,
    /// the error is [`Error::Closed`].
    pub async fn read(&mut self, buffer: &mut [u8]) -> Result<usize, Error> {
        loop {
            match self.session.reader().read(buffer) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => self.receive().await?,
                read => return read.map_err(|_| Error::Closed),
            }
        }
    }

    /// Writes all of `bytes`.
    pub async fn write_all(&mut self, bytes: &[u8]) -> Result<(), Error> {
        for chunk in bytes.chunks(4 * CHUNK) {
            self.session.writer().write_all(chunk).map_err(|_| Error::Closed)?;
            self.flush().await?;
        }
        Ok(())
    }

    /// Tells the server that nothing more will be written. Reading goes on.
    pub async fn shutdown(&mut self) -> Result<(), Error> {
        self.session.send_close_notify();
        self.flush().await.map(|()| self.stream.shutdown())
    }

    async fn flush(&mut self) -> Result<(), Error> {
        while self.session.write_tls(&mut self.unsent).is_ok_and(|len| len > 0) {}
        while !self.unsent.is_empty() {
            let len = std::future::poll_fn(|it| self.stream.poll_write(it, &self.unsent)).await?;
            self.unsent.drain(..len);
        }
        Ok(())
    }

    /// Gives rustls the next bytes that arrive.
    async fn receive(&mut self) -> Result<(), Error> {
        let mut buffer = [0; CHUNK];
        let len = self.stream.read(&mut buffer).await?;
        let mut rest = Some(&buffer[..len]).filter(|it| !it.is_empty()).ok_or(Error::Closed)?;
        // rustls takes nothing after the server's notice of closing.
        while !rest.is_empty()
            && self.session.read_tls(&mut rest).map_err(|it| Error::Tls(it.to_string()))? > 0
        {
            if let Err(error) = self.session.process_new_packets() {
                // The server may have gone, and so miss the alert.
                let _ = self.flush().await;
                return Err(tls_error(error));
            }
        }
        Ok(())
    }
}
