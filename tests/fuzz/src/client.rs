//! A TLS client. rustls does the handshake, and later records are encrypted and decrypted here,
//! independently of the server's code. Neither side is random, so a handshake can be replayed.

use std::{
    net::{IpAddr, Ipv4Addr},
    sync::{Arc, LazyLock, Mutex},
    time::Duration,
};

use pinnace_aead::{Aead, Cipher, TAG_LEN};
use pinnace_tls::{Acceptor, Buffers, Platform};
use pinnace_verifier::AnyCertificate;
use rustls::{
    ClientConfig, ConnectionTrafficSecrets as Secrets, NamedGroup,
    client::{
        ClientSessionStore, Resumption, Tls12ClientSessionValue, Tls13ClientSessionValue,
        UnbufferedClientConnection,
    },
    crypto::CryptoProvider,
    pki_types::ServerName,
    unbuffered::{ConnectionState, UnbufferedStatus},
};

pub const PLATFORM: Platform = Platform {
    random: |bytes| bytes.fill(7),
    unix_time: || Duration::from_secs(1 << 30),
    shared_ticket_key: |_| None,
};
pub static PROVIDER: LazyLock<CryptoProvider> = LazyLock::new(|| pinnace_tls::provider(PLATFORM));
pub const SERVER_ADDRESS: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
pub const APPLICATION_DATA: u8 = 23;

/// A client that accepts any certificate, and keeps its last ticket.
pub fn config(provider: CryptoProvider) -> ClientConfig {
    let builder = ClientConfig::builder_with_details(provider.into(), Arc::new(PLATFORM));
    let builder = builder.with_safe_default_protocol_versions().unwrap().dangerous();
    let mut config = builder
        .with_custom_certificate_verifier(Arc::new(AnyCertificate(None)))
        .with_no_client_auth();
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    config.resumption = Resumption::store(Arc::new(TicketStore::default()));
    config.enable_secret_extraction = true;
    config
}

/// A handshake that both sides have finished.
pub struct CompletedHandshake {
    pub client: UnbufferedClientConnection,
    pub client_bytes: Vec<u8>,
    pub server_bytes: Vec<u8>,
    pub is_resumed: bool,
}

pub fn handshake(config: Arc<ClientConfig>, acceptor: &Acceptor) -> CompletedHandshake {
    let mut client = UnbufferedClientConnection::new(config, "a.test".try_into().unwrap()).unwrap();
    let (mut server, mut buffers) = (acceptor.accept(SERVER_ADDRESS), Buffers::default());
    let (mut client_bytes, mut server_bytes, mut unread, mut is_done) =
        (Vec::new(), Vec::new(), Vec::new(), false);
    loop {
        let UnbufferedStatus { discard, state } = client.process_tls_records(&mut unread);
        match state.unwrap() {
            ConnectionState::EncodeTlsData(mut record) => {
                let len = record.encode(buffers.input_space()).unwrap();
                client_bytes.extend(&buffers.input_space()[..len]);
                buffers.mark_received(len);
                is_done = server.advance(&mut buffers).unwrap();
            }
            ConnectionState::TransmitTlsData(records) => records.done(),
            ConnectionState::WriteTraffic(_) => break,
            other => panic!("{other:?}"),
        }
        unread.drain(..discard);
        unread.extend(buffers.outgoing());
        server_bytes.extend(buffers.outgoing());
        buffers.mark_sent(buffers.outgoing().len());
    }
    assert!(is_done);
    CompletedHandshake { client, client_bytes, server_bytes, is_resumed: server.is_resumed() }
}

/// One direction's key (RFC 8446, 5.2; RFC 5288; RFC 7905).
pub struct Key {
    aead: Aead,
    iv: [u8; 12],
    is_tls_13: bool,
    /// The sequence number of the first record.
    pub first: u64,
}

impl Key {
    pub fn new((first, secrets): (u64, Secrets), is_tls_13: bool) -> Self {
        let (cipher, key, iv) = match secrets {
            Secrets::Aes128Gcm { key, iv } => (Cipher::Aes128, key, iv),
            Secrets::Aes256Gcm { key, iv } => (Cipher::Aes256, key, iv),
            Secrets::Chacha20Poly1305 { key, iv } => (Cipher::ChaCha, key, iv),
            _ => unreachable!(),
        };
        let aead = Aead::new(cipher, key.as_ref()).unwrap();
        Self { aead, iv: iv.as_ref().try_into().unwrap(), is_tls_13, first }
    }

    fn nonce(&self, sequence: u64) -> [u8; 12] {
        let sequence = u128::from(sequence).to_be_bytes();
        std::array::from_fn(|index| self.iv[index] ^ sequence[4 + index])
    }

    /// How much of the nonce a record carries.
    fn explicit_len(&self) -> usize {
        if !self.is_tls_13 && self.aead.is_gcm() { 8 } else { 0 }
    }

    fn aad(&self, sequence: u64, content_type: u8, sealed_len: usize) -> Vec<u8> {
        match self.is_tls_13 {
            true => header(content_type, sealed_len),
            false => {
                [sequence.to_be_bytes().into(), header(content_type, sealed_len - TAG_LEN)].concat()
            }
        }
    }

    pub fn seal(&self, sequence: u64, content_type: u8, data: &[u8]) -> Vec<u8> {
        let (inner, content_type) = if self.is_tls_13 {
            (&[content_type][..], APPLICATION_DATA)
        } else {
            (&[][..], content_type)
        };
        let (nonce, mut sealed) = (self.nonce(sequence), [data, inner, &[0; TAG_LEN]].concat());
        self.aead
            .seal(nonce, &self.aad(sequence, content_type, sealed.len()), &mut sealed)
            .unwrap();
        let explicit = &nonce[12 - self.explicit_len()..];
        [&header(content_type, explicit.len() + sealed.len()), explicit, &sealed].concat()
    }

    /// Takes a record off the front of `wire`, and returns its content type and plaintext.
    pub fn open(&self, sequence: u64, wire: &mut &[u8]) -> (u8, Vec<u8>) {
        let Some(&[content_type, 3, 3, high, low]) = wire.split_off(..5) else {
            panic!("the server sent something that is not a record")
        };
        let body = wire.split_off(..usize::from(u16::from_be_bytes([high, low]))).unwrap();
        let (nonce, (explicit, sealed)) =
            (self.nonce(sequence), body.split_at(self.explicit_len()));
        assert!(nonce.ends_with(explicit));
        let mut data = sealed.to_vec();
        self.aead.open(nonce, &self.aad(sequence, content_type, data.len()), &mut data).unwrap();
        data.truncate(data.len() - TAG_LEN);
        (if self.is_tls_13 { data.pop().unwrap() } else { content_type }, data)
    }
}

fn header(content_type: u8, len: usize) -> Vec<u8> {
    [&[content_type, 3, 3][..], &u16::try_from(len).unwrap().to_be_bytes()].concat()
}

#[derive(Debug, Default)]
struct TicketStore(Mutex<Option<Tls12ClientSessionValue>>, Mutex<Option<Tls13ClientSessionValue>>);

impl ClientSessionStore for TicketStore {
    fn set_kx_hint(&self, _: ServerName<'static>, _: NamedGroup) {}

    fn kx_hint(&self, _: &ServerName<'_>) -> Option<NamedGroup> {
        None
    }

    fn set_tls12_session(&self, _: ServerName<'static>, session: Tls12ClientSessionValue) {
        *self.0.lock().unwrap() = Some(session);
    }

    fn tls12_session(&self, _: &ServerName<'_>) -> Option<Tls12ClientSessionValue> {
        self.0.lock().unwrap().take()
    }

    fn remove_tls12_session(&self, _: &ServerName<'static>) {}

    fn insert_tls13_ticket(&self, _: ServerName<'static>, ticket: Tls13ClientSessionValue) {
        *self.1.lock().unwrap() = Some(ticket);
    }

    fn take_tls13_ticket(&self, _: &ServerName<'static>) -> Option<Tls13ClientSessionValue> {
        self.1.lock().unwrap().take()
    }
}
