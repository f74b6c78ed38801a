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
    Buffers, Error, Identity, KeyError, Platform, Session, identity::Resolver, provider,
    tickets::Tickets,
};

/// What all of a server's handshakes share.
pub struct Acceptor {
    config: Arc<ServerConfig>,
    resolver: Arc<Resolver>,
    platform: Platform,
}

impl Acceptor {
    /// One that has no certificate yet. A little of its memory is never given back.
    pub fn new(platform: Platform) -> Self {
        let resolver = Arc::new(Resolver::default());
        let mut config =
            ServerConfig::builder_with_details(provider::new(platform).into(), Arc::new(platform))
                .with_safe_default_protocol_versions()
                .expect("the provider has suites for both versions")
                .with_no_client_auth()
                .with_cert_resolver(resolver.clone());
        config.alpn_protocols = vec![b"http/1.1".into(), b"http/1.0".into()];
        config.ticketer = Arc::new(Tickets::new(platform));
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.enable_secret_extraction = true;
        Self { config: config.into(), resolver, platform }
    }

    /// Uses these from the next handshake on. Open connections and tickets stay good.
    pub fn replace(&self, identities: &[Identity]) -> Result<(), KeyError> {
        self.resolver.replace(identities, self.platform)
    }

    /// Begins a handshake.
    pub fn accept(&self) -> Result<Handshake, Error> {
        let connection = UnbufferedServerConnection::new(self.config.clone());
        let connection = connection.map_err(|_| Error::Handshake)?;
        Ok(Handshake { connection, shown: 0, record_end: 0, has_begun: false })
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
    /// How much of what is unread rustls may see. It is shown one more record at a time, so
    /// that it takes none of those that are the session's.
    shown: usize,
    /// Where the last record that it was shown whole ends.
    record_end: usize,
    has_begun: bool,
}

impl Handshake {
    /// Acts on what has arrived, and leaves its answer [outgoing](Buffers::outgoing). True once
    /// it is time to [`finish`](Self::finish).
    pub fn advance(&mut self, buffers: &mut Buffers) -> Result<bool, Error> {
        let unread = buffers.unread.len();
        if unread > 0
            && !core::mem::replace(&mut self.has_begun, true)
            && buffers.input[buffers.unread.start].is_ascii_uppercase()
        {
            return Err(Error::Plaintext);
        }
        while self.shown < buffers.unread.len() {
            let end = buffers.record_len(self.record_end).map(|len| self.record_end + len);
            self.shown = buffers.unread.len().min(end.unwrap_or(usize::MAX));
            self.record_end = end.filter(|&end| end == self.shown).unwrap_or(self.record_end);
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
                self.connection.process_tls_records(&mut input[unread.start..][..self.shown]);
            unread.start += discard;
            self.shown -= discard;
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

    /// Takes only what rustls has ready. Asked for more, it would read the bad record again.
    fn take_alert(&mut self, Buffers { output, ready, .. }: &mut Buffers) {
        while self.connection.wants_write()
            && let Ok(ConnectionState::EncodeTlsData(record)) =
                self.connection.process_tls_records(&mut []).state
            && encode(record, output, ready).is_ok()
        {}
    }

    /// Whether the client came with a good ticket.
    pub fn is_resumed(&self) -> bool {
        self.connection.handshake_kind() == Some(rustls::HandshakeKind::Resumed)
    }

    /// The connection's keys. What is left in its buffers is the session's.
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
