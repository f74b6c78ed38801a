//! Records that no ordinary client would send. rustls shakes hands as the client, and then
//! hands over its keys too.

use alloc::{sync::Arc, vec, vec::Vec};
use core::time::Duration;

use rustls::{
    ClientConfig, DigitallySignedStruct, SignatureScheme, SupportedProtocolVersion,
    client::{
        ClientConnectionData, UnbufferedClientConnection,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    pki_types::{CertificateDer, ServerName, UnixTime},
    unbuffered::{ConnectionState, UnbufferedStatus},
    version::{TLS12, TLS13},
};

use super::*;
use crate::{Acceptor, Identity, Platform, provider};

const PLATFORM: Platform = Platform { random: |bytes| bytes.fill(7), unix_time: || Duration::ZERO };

struct Pair {
    server: Session,
    buffers: Buffers,
    outward: Direction,
    inward: Direction,
    secrets: KernelConnection<ClientConnectionData>,
}

impl Pair {
    /// The server gets the handshake a byte at a time.
    fn new(version: &'static SupportedProtocolVersion) -> Self {
        let key = p256::SecretKey::from_slice(&[1; 32]).unwrap().to_sec1_der().unwrap().to_vec();
        let acceptor = Acceptor::new(PLATFORM);
        acceptor
            .replace(&[Identity { names: vec![], chain: vec![vec![0]], key, expires: 0 }])
            .unwrap();
        let builder =
            ClientConfig::builder_with_details(provider::new(PLATFORM).into(), Arc::new(PLATFORM));
        let builder = builder.with_protocol_versions(&[version]).unwrap().dangerous();
        let mut config =
            builder.with_custom_certificate_verifier(Arc::new(Trusting)).with_no_client_auth();
        config.enable_secret_extraction = true;
        let mut client =
            UnbufferedClientConnection::new(config.into(), "a.test".try_into().unwrap()).unwrap();

        let (mut handshake, mut buffers, mut heard) =
            (acceptor.accept().unwrap(), Buffers::default(), Vec::new());
        loop {
            let UnbufferedStatus { discard, state } = client.process_tls_records(&mut heard);
            let mut said = [0; 4096];
            let len = match state.unwrap() {
                ConnectionState::EncodeTlsData(mut record) => record.encode(&mut said).unwrap(),
                ConnectionState::TransmitTlsData(records) => {
                    records.done();
                    0
                }
                ConnectionState::WriteTraffic(_) => break,
                other => panic!("{other:?}"),
            };
            heard.drain(..discard);
            for &byte in &said[..len] {
                buffers.room()[0] = byte;
                buffers.arrived(1);
                handshake.advance(&mut buffers).unwrap();
            }
            heard.extend(buffers.outgoing());
            buffers.sent(buffers.outgoing().len());
        }
        let (ExtractedSecrets { tx, rx }, secrets) =
            client.dangerous_into_kernel_connection().unwrap();
        let [outward, inward] = [tx, rx].map(|(number, keys)| Direction {
            protection: Protection::new(keys, version == &TLS13).unwrap(),
            number,
        });
        Self { server: handshake.finish().unwrap(), buffers, outward, inward, secrets }
    }

    fn record(&mut self, kind: u8, data: &[u8]) -> Vec<u8> {
        let (before, after) = self.outward.protection.margins();
        let mut body = [&vec![0; before], data, &vec![0; after]].concat();
        let kind = self.outward.protection.seal(self.outward.number, kind, &mut body).unwrap();
        self.outward.number += 1;
        [&[kind, 3, 3][..], &u16::try_from(body.len()).unwrap().to_be_bytes(), &body].concat()
    }

    /// The data that the server makes of these bytes, if it has any or the stream has ended.
    fn deliver(&mut self, bytes: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        self.buffers.room()[..bytes.len()].copy_from_slice(bytes);
        self.buffers.arrived(bytes.len());
        let data = self.server.receive(&mut self.buffers)?.then(|| self.buffers.data().to_vec());
        self.buffers.taken(self.buffers.data().len());
        Ok(data)
    }

    fn send(&mut self, kind: u8, data: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        let record = self.record(kind, data);
        self.deliver(&record)
    }

    /// The one record that the server has ready.
    fn hear(&mut self) -> (u8, Vec<u8>) {
        let mut record = self.buffers.outgoing().to_vec();
        self.buffers.sent(record.len());
        let (header, body) = record.split_at_mut(HEADER_LEN);
        let (kind, data) =
            self.inward.protection.open(self.inward.number, header[0], body).unwrap();
        self.inward.number += 1;
        (kind, body[data].into())
    }
}

#[test]
fn a_bad_record_in_a_handshake_gets_one_alert() {
    let acceptor = Acceptor::new(PLATFORM);
    // No such kind; too long; and an empty ClientHello.
    for record in [&[0, 3, 3, 0, 1, 0][..], &[22, 3, 3, 0xff, 0xff], &[22, 3, 3, 0, 4, 1, 0, 0, 0]]
    {
        let mut buffers = Buffers::default();
        buffers.room()[..record.len()].copy_from_slice(record);
        buffers.arrived(record.len());
        assert_eq!(acceptor.accept().unwrap().advance(&mut buffers), Err(Error::Handshake));
        assert_eq!(
            buffers.outgoing(),
            [ALERT, 3, 3, 0, 2, 2, AlertDescription::DecodeError.into()]
        );
    }
}

#[test]
fn a_record_that_is_changed_replayed_or_too_long_gets_its_alert() {
    for version in [&TLS13, &TLS12] {
        let mut pair = Pair::new(version);
        let record = pair.record(APPLICATION_DATA, &[1; MAX_DATA]);
        assert_eq!(pair.deliver(&record[..100]), Ok(None));
        assert_eq!(pair.deliver(&record[100..]), Ok(Some(vec![1; MAX_DATA])));
        assert_eq!(pair.deliver(&record), Err(Error::Forged));
        assert_eq!(pair.hear(), (ALERT, vec![2, 20]));

        let mut pair = Pair::new(version);
        let mut record = pair.record(APPLICATION_DATA, b"GET / HTTP/1.1");
        record[15] ^= 1;
        assert_eq!(pair.deliver(&record), Err(Error::Forged));
        assert_eq!(Pair::new(version).deliver(&[23, 3, 3, 0, 0]), Err(Error::Forged));
        assert_eq!(Pair::new(version).deliver(&[23, 3, 3, 0x41, 1]), Err(Error::Overflow));

        let mut pair = Pair::new(version);
        assert_eq!(pair.send(APPLICATION_DATA, &[1; MAX_DATA + 1]), Err(Error::Overflow));
        assert_eq!(pair.hear(), (ALERT, vec![2, 22]));
    }
}

#[test]
fn only_so_many_records_in_a_row_may_have_no_data() {
    let mut pair = Pair::new(&TLS13);
    for outcome in [Ok(Some(vec![9])), Err(Error::Unexpected)] {
        (0..MAX_HOLLOW).for_each(|_| assert_eq!(pair.send(APPLICATION_DATA, &[]), Ok(None)));
        assert_eq!(pair.send(APPLICATION_DATA, if outcome.is_ok() { &[9] } else { &[] }), outcome);
    }
}

#[test]
fn padding_is_taken_off_and_a_record_of_nothing_else_is_refused() {
    let mut pair = Pair::new(&TLS13);
    assert_eq!(pair.send(0, &[0, 1, 0, APPLICATION_DATA, 0, 0]), Ok(Some(vec![0, 1, 0])));
    assert_eq!(pair.send(0, &[0; 4]), Err(Error::Unexpected));
}

#[test]
fn nothing_is_read_after_the_client_has_closed() {
    let mut pair = Pair::new(&TLS12);
    assert_eq!(pair.send(ALERT, &[1, 100]), Ok(None));
    assert_eq!(pair.send(ALERT, &[1, 0]), Ok(Some(vec![])));
    assert_eq!(pair.send(APPLICATION_DATA, b"late"), Ok(Some(vec![])));
    assert_eq!(Pair::new(&TLS13).send(ALERT, &[1, 100]), Err(Error::Alert(100)));
}

#[test]
fn a_key_update_may_come_in_pieces_but_not_among_other_records() {
    let mut pair = Pair::new(&TLS13);
    [24, 0, 0, 1, 1].iter().for_each(|&byte| assert_eq!(pair.send(HANDSHAKE, &[byte]), Ok(None)));
    pair.outward = renewed(pair.secrets.update_tx_secret().ok()).unwrap();
    assert_eq!(pair.send(APPLICATION_DATA, b"new"), Ok(Some(b"new".into())));
    assert_eq!(pair.server.write(&mut pair.buffers, b"answer"), Ok(0));
    assert_eq!(pair.hear(), (HANDSHAKE, KEY_UPDATE.into()));

    assert_eq!(pair.send(HANDSHAKE, &[24, 0]), Ok(None));
    assert_eq!(pair.send(APPLICATION_DATA, b"between"), Err(Error::Unexpected));
    for message in [&[24, 0, 0, 1, 2][..], &[24, 0, 0, 1, 0, 24], &[1, 0, 0, 1, 0], &[]] {
        assert_eq!(Pair::new(&TLS13).send(HANDSHAKE, message), Err(Error::Unexpected));
    }
    assert_eq!(Pair::new(&TLS12).send(HANDSHAKE, &KEY_UPDATE), Err(Error::Unexpected));
}

#[test]
fn a_key_that_has_done_its_share_is_changed_or_ends_the_connection() {
    let [mut new, mut old] = [&TLS13, &TLS12].map(Pair::new);
    for pair in [&mut new, &mut old] {
        (pair.server.outward.number, pair.inward.number) =
            (provider::RECORDS_PER_KEY, provider::RECORDS_PER_KEY);
    }
    assert_eq!(old.server.write(&mut old.buffers, b"more"), Err(Error::Exhausted));
    assert_eq!(new.server.write(&mut new.buffers, b"more"), Ok(0));
    assert_eq!(new.hear(), (HANDSHAKE, KEY_UPDATE.into()));
    new.inward = renewed(new.secrets.update_rx_secret().ok()).unwrap();
    assert_eq!(new.server.write(&mut new.buffers, b"more"), Ok(4));
    new.server.flush(&mut new.buffers);
    assert_eq!(new.hear(), (APPLICATION_DATA, b"more".into()));
}

/// Other suites have OpenSSL check the signatures.
#[derive(Debug)]
struct Trusting;

type Verdict<T> = Result<T, rustls::Error>;

impl ServerCertVerifier for Trusting {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Verdict<ServerCertVerified> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ECDSA_NISTP256_SHA256]
    }
}
