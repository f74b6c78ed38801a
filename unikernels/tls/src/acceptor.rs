//! The configuration of rustls, and a handshake under way.

use alloc::{boxed::Box, string::String, sync::Arc, vec, vec::Vec};
use core::{
    net::{IpAddr, Ipv4Addr},
    ops::Range,
    task::Poll,
};

use rustls::{
    ServerConfig,
    pki_types::UnixTime,
    server::{NoServerSessionStorage, ServerConnectionData, UnbufferedServerConnection},
    time_provider::TimeProvider,
    unbuffered::{ConnectionState, EncodeError, EncodeTlsData, UnbufferedStatus},
};

use crate::{
    Backend, Buffers, Error, Identity, KeyError, Platform, Session,
    hello::{self, Choice},
    provider::{self, GROUPS},
    resolver::{CertificateResolver, Certificates},
    tickets::Ticketer,
};

/// The name of HTTP/2 in ALPN.
const HTTP2: &[u8] = b"h2";

/// What all of a server's handshakes share.
pub struct Acceptor {
    configs: Arc<Configs>,
    platform: Platform,
    backend: Backend,
}

impl Acceptor {
    /// An acceptor with no certificates yet. It leaks a few bytes, so make only one.
    pub fn new(platform: Platform) -> Self {
        Self::with_backend(platform, Backend::detect())
    }

    /// An acceptor whose key exchanges and signatures use `backend`.
    pub fn with_backend(platform: Platform, backend: Backend) -> Self {
        Self { configs: Configs::new(platform, backend).into(), platform, backend }
    }

    /// Replaces the certificates for later handshakes. Open connections and tickets stay valid.
    pub fn set_identities(&self, identities: &[Identity]) -> Result<(), KeyError> {
        self.configs.certificates.replace(identities, self.platform, self.backend)
    }

    /// Has a handshake answer a TLS-ALPN-01 challenge with this certificate.
    pub fn answer_challenge(&self, handshake: &mut Handshake, identity: Identity) {
        let certificates = Certificates::default();
        let loaded = certificates.replace(&[identity], self.platform, self.backend);
        handshake.challenge = loaded.ok().map(|()| certificates);
    }

    /// Begins the handshake of a connection that arrived at `local_address`. This allocates nothing,
    /// and neither does the handshake until the whole ClientHello has arrived.
    pub fn accept(&self, local_address: IpAddr) -> Handshake {
        let configs = self.configs.clone();
        Handshake {
            configs,
            local_address,
            offers_http2: false,
            cause: None,
            challenge: None,
            connection: None,
            visible: 0,
            record_end: 0,
        }
    }
}

/// What each connection's configuration of rustls is made from.
struct Configs {
    /// For each of the [`GROUPS`], a configuration that has only that one.
    by_group: [ServerConfig; GROUPS.len()],
    certificates: Certificates,
}

impl Configs {
    fn new(platform: Platform, backend: Backend) -> Self {
        let (certificates, ticketer) = (Certificates::default(), Arc::new(Ticketer::new(platform)));
        let by_group = provider::groups(platform, backend).map(|group| {
            let provider = provider::new(platform, group).into();
            let resolver = CertificateResolver {
                certificates: certificates.clone(),
                local_address: Ipv4Addr::UNSPECIFIED.into(),
            };
            let mut config = ServerConfig::builder_with_details(provider, Arc::new(platform))
                .with_safe_default_protocol_versions()
                .expect("the provider has suites for both versions")
                .with_no_client_auth()
                .with_cert_resolver(Arc::new(resolver));
            config.alpn_protocols = vec![b"http/1.1".into(), b"http/1.0".into()];
            config.ticketer = ticketer.clone();
            config.session_storage = Arc::new(NoServerSessionStorage {});
            config.enable_secret_extraction = true;
            config
        });
        Self { by_group, certificates }
    }

    fn connect(
        &self,
        choice: Choice,
        local_address: IpAddr,
        offers_http2: bool,
        challenge: Option<&Certificates>,
    ) -> Option<Box<UnbufferedServerConnection>> {
        let mut config = self.by_group[choice.group].clone();
        let certificates = challenge.unwrap_or(&self.certificates).clone();
        config.cert_resolver = Arc::new(CertificateResolver { certificates, local_address });
        config.ignore_client_order = !choice.prefers_chacha;
        if challenge.is_some() {
            // The authority needs no ticket.
            (config.alpn_protocols, config.send_tls13_tickets) =
                (vec![hello::ACME_PROTOCOL.into()], 0);
        } else if offers_http2 {
            config.alpn_protocols.insert(0, HTTP2.into());
        }
        UnbufferedServerConnection::new(config.into()).ok().map(Box::new)
    }
}

impl TimeProvider for Platform {
    fn current_time(&self) -> Option<UnixTime> {
        Some(UnixTime::since_unix_epoch((self.unix_time)()))
    }
}

/// A handshake under way.
pub struct Handshake {
    configs: Arc<Configs>,
    local_address: IpAddr,
    offers_http2: bool,
    cause: Option<&'static str>,
    /// The certificate for a certificate authority that is checking a challenge.
    challenge: Option<Certificates>,
    /// The state of rustls, once the ClientHello is complete.
    connection: Option<Box<UnbufferedServerConnection>>,
    /// How much of the unread input rustls may see. This grows by one record at a time, so that
    /// rustls consumes no record that belongs to the session.
    visible: usize,
    /// Where the last wholly visible record ends.
    record_end: usize,
}

impl Handshake {
    /// Sets whether a client that offers HTTP/2 by ALPN gets it. By default none does.
    pub fn offer_http2(self, offers_http2: bool) -> Self {
        Self { offers_http2, ..self }
    }

    /// The domain that the client asks about, if it is a certificate authority whose whole ClientHello
    /// has arrived and has not been processed yet.
    pub fn challenged_name(&self, buffers: &Buffers) -> Option<String> {
        self.connection
            .is_none()
            .then(|| hello::challenged_name(&buffers.input[buffers.unread.clone()]))?
    }

    /// Whether the client is being shown the answer to a challenge, after which it must get nothing more.
    pub fn is_challenge(&self) -> bool {
        self.challenge.is_some()
    }

    /// Processes the received bytes, and leaves the reply [outgoing](Buffers::outgoing). Returns
    /// true once it is time to [`finish`](Self::finish).
    pub fn advance(&mut self, buffers: &mut Buffers) -> Result<bool, Error> {
        if self.connection.is_none() {
            self.start(&buffers.input[buffers.unread.clone()])?;
        }
        while self.connection.is_some() && self.visible < buffers.unread.len() {
            let end = buffers.record_len(self.record_end).map(|len| self.record_end + len);
            self.visible = buffers.unread.len().min(end.unwrap_or(usize::MAX));
            self.record_end = end.filter(|&end| end == self.visible).unwrap_or(self.record_end);
            if let Err(error) = self.process(buffers) {
                self.take_alert(buffers);
                return Err(error);
            } else if self.connection.as_ref().is_some_and(|it| !it.is_handshaking()) {
                return Ok(true);
            }
        }
        if buffers.is_input_full() { Err(Error::Overflow) } else { Ok(false) }
    }

    /// Sets up rustls for this client, once `input` holds the whole ClientHello.
    fn start(&mut self, input: &[u8]) -> Result<(), Error> {
        if input.first().is_some_and(u8::is_ascii_uppercase) {
            return Err(Error::Plaintext);
        } else if let Poll::Ready(choice) = hello::choose(input) {
            let connection = self.configs.connect(
                choice,
                self.local_address,
                self.offers_http2,
                self.challenge.as_ref(),
            );
            self.connection = Some(connection.ok_or(Error::Handshake)?);
        }
        Ok(())
    }

    fn process(&mut self, buffers: &mut Buffers) -> Result<(), Error> {
        let connection = self.connection.as_mut().ok_or(Error::Handshake)?;
        loop {
            let Buffers { input, unread, output, ready, .. } = buffers;
            let UnbufferedStatus { discard, state } =
                connection.process_tls_records(&mut input[unread.start..][..self.visible]);
            unread.start += discard;
            self.visible -= discard;
            self.record_end = self.record_end.saturating_sub(discard);
            let state = state.inspect_err(|error| self.cause = Some(cause_of(error)));
            match state.map_err(|_| Error::Handshake)? {
                ConnectionState::EncodeTlsData(record) => encode(record, output, ready)?,
                ConnectionState::TransmitTlsData(records) => records.done(),
                ConnectionState::BlockedHandshake | ConnectionState::WriteTraffic(_) => {
                    return Ok(());
                }
                _ => return Err(Error::Handshake),
            }
        }
    }

    /// Queues the alert that rustls has ready. It gets no input, or it would read the bad
    /// record again.
    fn take_alert(&mut self, Buffers { output, ready, .. }: &mut Buffers) {
        while let Some(connection) = &mut self.connection
            && connection.wants_write()
            && let Ok(ConnectionState::EncodeTlsData(record)) =
                connection.process_tls_records(&mut []).state
            && encode(record, output, ready).is_ok()
        {}
    }

    /// Whether the client resumed a session with a valid ticket.
    pub fn is_resumed(&self) -> bool {
        self.connection.as_ref().and_then(|it| it.handshake_kind())
            == Some(rustls::HandshakeKind::Resumed)
    }

    /// Why the handshake has failed with [`Error::Handshake`], in words for an operator.
    pub fn cause(&self) -> Option<&'static str> {
        self.cause
    }

    /// Whether HTTP/2 has been agreed on.
    pub fn is_http2(&self) -> bool {
        self.connection.as_ref().and_then(|it| it.alpn_protocol()) == Some(HTTP2)
    }

    /// Turns the completed handshake into a session. Input left in the buffers belongs to that.
    pub fn finish(self) -> Result<Session, Error> {
        let parts = self.connection.and_then(|it| it.dangerous_into_kernel_connection().ok());
        parts.and_then(|(keys, secrets)| Session::new(keys, secrets)).ok_or(Error::Handshake)
    }
}

fn cause_of(error: &rustls::Error) -> &'static str {
    use rustls::{AlertDescription as Alert, Error as E, PeerIncompatible as Peer};
    match error {
        E::AlertReceived(Alert::UnknownCA) => {
            "the client does not trust the certificate's issuer; unless it is self-signed, check that the chain is whole"
        }
        E::AlertReceived(Alert::CertificateExpired) => {
            "the client says that the certificate has expired"
        }
        E::AlertReceived(
            Alert::BadCertificate | Alert::CertificateUnknown | Alert::UnsupportedCertificate,
        ) => "the client rejects the certificate; check its names, its dates and its chain",
        E::AlertReceived(_) => "the client gave up with an alert",
        E::PeerIncompatible(Peer::NoCipherSuitesInCommon) => {
            "the client has none of the cipher suites"
        }
        E::PeerIncompatible(Peer::NoKxGroupsInCommon) => {
            "the client has none of the key exchange groups"
        }
        E::PeerIncompatible(Peer::NoSignatureSchemesInCommon) => {
            "the client cannot use the certificate's kind of key"
        }
        E::PeerIncompatible(_) => "the client has neither TLS 1.3 nor a usable TLS 1.2",
        E::NoApplicationProtocol => "the client offers no protocol by ALPN that is served",
        E::General(_) => "no certificate suits the name that the client asked for",
        E::DecryptError => {
            "a record could not be decrypted, as when a client aborts at a certificate that it does not trust"
        }
        _ => "the client's messages are malformed",
    }
}

fn encode(
    mut record: EncodeTlsData<'_, ServerConnectionData>,
    output: &mut Vec<u8>,
    ready: &mut Range<usize>,
) -> Result<(), Error> {
    if let Err(EncodeError::InsufficientSize(size)) = record.encode(&mut []) {
        output.resize(ready.end + size.required_size, 0);
    }
    ready.end += record.encode(&mut output[ready.end..]).map_err(|_| Error::Handshake)?;
    Ok(())
}
