//! The configuration of rustls, and a handshake under way.

use alloc::{sync::Arc, vec, vec::Vec};
use core::ops::Range;

use rustls::{
    ServerConfig,
    pki_types::UnixTime,
    server::{NoServerSessionStorage, ServerConnectionData, UnbufferedServerConnection},
    time_provider::TimeProvider,
    unbuffered::{ConnectionState, EncodeError, EncodeTlsData, UnbufferedStatus},
};

use crate::{
    Buffers, Error, Identity, KeyError, Platform, Session, provider, resolver::CertificateResolver,
    tickets::Ticketer,
};

/// What all of a server's handshakes share.
pub struct Acceptor {
    config: Arc<ServerConfig>,
    resolver: Arc<CertificateResolver>,
    platform: Platform,
}

impl Acceptor {
    /// An acceptor with no certificates yet. It leaks a few bytes, so make only one.
    pub fn new(platform: Platform) -> Self {
        let resolver = Arc::new(CertificateResolver::default());
        let mut config =
            ServerConfig::builder_with_details(provider::new(platform).into(), Arc::new(platform))
                .with_safe_default_protocol_versions()
                .expect("the provider has suites for both versions")
                .with_no_client_auth()
                .with_cert_resolver(resolver.clone());
        config.alpn_protocols = vec![b"http/1.1".into(), b"http/1.0".into()];
        config.ticketer = Arc::new(Ticketer::new(platform));
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.enable_secret_extraction = true;
        Self { config: config.into(), resolver, platform }
    }

    /// Replaces the certificates for later handshakes. Open connections and tickets stay valid.
    pub fn set_identities(&self, identities: &[Identity]) -> Result<(), KeyError> {
        self.resolver.replace(identities, self.platform)
    }

    /// Begins a handshake.
    pub fn accept(&self) -> Result<Handshake, Error> {
        let connection = UnbufferedServerConnection::new(self.config.clone());
        let connection = connection.map_err(|_| Error::Handshake)?;
        Ok(Handshake { connection, visible: 0, record_end: 0, has_begun: false })
    }
}

impl TimeProvider for Platform {
    fn current_time(&self) -> Option<UnixTime> {
        Some(UnixTime::since_unix_epoch((self.unix_time)()))
    }
}

/// A handshake under way.
pub struct Handshake {
    connection: UnbufferedServerConnection,
    /// How much of the unread input rustls may see. This grows by one record at a time, so that
    /// rustls consumes no record that belongs to the session.
    visible: usize,
    /// Where the last wholly visible record ends.
    record_end: usize,
    has_begun: bool,
}

impl Handshake {
    /// Processes the received bytes, and leaves the reply [outgoing](Buffers::outgoing). Returns
    /// true once it is time to [`finish`](Self::finish).
    pub fn advance(&mut self, buffers: &mut Buffers) -> Result<bool, Error> {
        let unread = buffers.unread.len();
        if unread > 0
            && !core::mem::replace(&mut self.has_begun, true)
            && buffers.input[buffers.unread.start].is_ascii_uppercase()
        {
            return Err(Error::Plaintext);
        }
        while self.visible < buffers.unread.len() {
            let end = buffers.record_len(self.record_end).map(|len| self.record_end + len);
            self.visible = buffers.unread.len().min(end.unwrap_or(usize::MAX));
            self.record_end = end.filter(|&end| end == self.visible).unwrap_or(self.record_end);
            if let Err(error) = self.process(buffers) {
                self.take_alert(buffers);
                return Err(error);
            } else if !self.connection.is_handshaking() {
                return Ok(true);
            }
        }
        if buffers.unread.len() == buffers.input.len() { Err(Error::Overflow) } else { Ok(false) }
    }

    fn process(&mut self, buffers: &mut Buffers) -> Result<(), Error> {
        loop {
            let Buffers { input, unread, output, ready, .. } = buffers;
            let UnbufferedStatus { discard, state } =
                self.connection.process_tls_records(&mut input[unread.start..][..self.visible]);
            unread.start += discard;
            self.visible -= discard;
            self.record_end = self.record_end.saturating_sub(discard);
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
        while self.connection.wants_write()
            && let Ok(ConnectionState::EncodeTlsData(record)) =
                self.connection.process_tls_records(&mut []).state
            && encode(record, output, ready).is_ok()
        {}
    }

    /// Whether the client resumed a session with a valid ticket.
    pub fn is_resumed(&self) -> bool {
        self.connection.handshake_kind() == Some(rustls::HandshakeKind::Resumed)
    }

    /// Turns the completed handshake into a session. Input left in the buffers belongs to that.
    pub fn finish(self) -> Result<Session, Error> {
        let parts = self.connection.dangerous_into_kernel_connection().ok();
        parts.and_then(|(keys, secrets)| Session::new(keys, secrets)).ok_or(Error::Handshake)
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
