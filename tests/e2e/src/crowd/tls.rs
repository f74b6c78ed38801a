//! The clients' TLS: rustls on graviola, with the key shares of stock clients.

use std::sync::Arc;

use pinnace_verifier::AnyCertificate;
use rustls::{
    ClientConfig, ClientConnection, HandshakeKind, client::Resumption, crypto::CryptoProvider,
};
use rustls_graviola::{kx, suites};
use serde::{Deserialize, Serialize};

/// The groups and key shares in a ClientHello.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
pub enum Offer {
    /// X25519, P-256 and P-384, with a share for X25519.
    X25519,
    /// X25519MLKEM768 and then the same three, with shares for the first two.
    Browser,
}

/// The settings of a client that never resumes a session, and prefers AES-128 as browsers do.
pub(super) fn config(offer: Offer, is_http2: bool) -> Arc<ClientConfig> {
    let mut provider = CryptoProvider {
        kx_groups: vec![&kx::X25519, &kx::P256, &kx::P384],
        cipher_suites: vec![
            suites::TLS13_AES_128_GCM_SHA256,
            suites::TLS13_AES_256_GCM_SHA384,
            suites::TLS13_CHACHA20_POLY1305_SHA256,
        ],
        ..rustls_graviola::default_provider()
    };
    if offer == Offer::Browser {
        provider.kx_groups.insert(0, kx::X25519MLKEM768);
    }
    // Checking the chain would cost the client more than the handshake costs the server.
    let verifier = AnyCertificate(Some(provider.signature_verification_algorithms));
    let mut config = ClientConfig::builder_with_provider(provider.into())
        .with_protocol_versions(&[&rustls::version::TLS13])
        .unwrap()
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth();
    config.resumption = Resumption::disabled();
    config.alpn_protocols = vec![if is_http2 { "h2" } else { "http/1.1" }.into()];
    config.into()
}

/// The group and cipher suite of a finished handshake, and whether it took a retry.
pub(super) fn describe(session: &ClientConnection) -> String {
    let group = session.negotiated_key_exchange_group().unwrap().name();
    let suite = session.negotiated_cipher_suite().unwrap().suite();
    let retried = session.handshake_kind() == Some(HandshakeKind::FullWithHelloRetryRequest);
    format!("{group:?}{}, {suite:?}", if retried { " after a HelloRetryRequest" } else { "" })
}
