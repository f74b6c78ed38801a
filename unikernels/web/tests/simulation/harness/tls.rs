//! The service's certificate, and a rustls client that accepts any.

use std::sync::Arc;

use pinnace_runtime::sim::START_TIME;
use pinnace_tls::{Identity, Platform};
use pinnace_verifier::AnyCertificate;
use rustls::{ClientConfig, ClientConnection, NamedGroup};

/// A P-256 key and a chain that is no real certificate, as the tender would send them.
pub fn certificates() -> Vec<u8> {
    // SEC 1 in DER: the version, the scalar, and the curve's identifier.
    let key = [
        &b"\x30\x31\x02\x01\x01\x04\x20"[..],
        &[1; 32],
        b"\xa0\x0a\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07",
    ];
    let names = vec!["example.test".into()];
    Identity::encode(&[Identity {
        names,
        chain: vec![vec![0]],
        key: key.concat(),
        ..Identity::default()
    }])
}

/// A TLS client with its session tickets. Its clock stands still, so it offers a ticket of any age.
pub struct TlsClient(Arc<ClientConfig>);

impl TlsClient {
    pub fn new() -> Self {
        Self::offering(&[])
    }

    /// A client that offers these protocols by ALPN.
    pub fn offering(protocols: &[&str]) -> Self {
        let platform = Platform {
            random: pinnace_runtime::random,
            unix_time: || START_TIME,
            shared_ticket_key: |_| None,
        };
        let mut provider = pinnace_tls::provider(platform);
        // The other groups are slow in an unoptimised build.
        provider.kx_groups.retain(|group| group.name() == NamedGroup::X25519);
        let mut config = ClientConfig::builder_with_details(provider.into(), Arc::new(platform))
            .with_safe_default_protocol_versions()
            .unwrap()
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(AnyCertificate(None)))
            .with_no_client_auth();
        config.alpn_protocols = protocols.iter().map(|it| it.as_bytes().into()).collect();
        Self(config.into())
    }

    /// The client's state for a new connection.
    pub fn session(&self) -> ClientConnection {
        let name = "example.test".try_into().unwrap();
        let mut session = ClientConnection::new(Arc::clone(&self.0), name).unwrap();
        session.set_buffer_limit(None);
        session
    }
}
