//! Records that no ordinary client would send. rustls does the handshake as the client, and then
//! hands over its keys too.

use alloc::{sync::Arc, vec, vec::Vec};
use core::net::{IpAddr, Ipv4Addr};

use pinnace_verifier::AnyCertificate;
use rustls::{
    ClientConfig, SupportedProtocolVersion,
    client::{ClientConnectionData, UnbufferedClientConnection},
    unbuffered::{ConnectionState, UnbufferedStatus},
    version::{TLS12, TLS13},
};

use super::*;
use crate::{Acceptor, Identity, platform::TEST_PLATFORM as PLATFORM, provider};

const ADDRESS: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

/// A server's session, and the client's keys for it.
struct Pair {
    server: Session,
    buffers: Buffers,
    tx: Direction,
    rx: Direction,
    secrets: KernelConnection<ClientConnectionData>,
}

impl Pair {
    /// The server gets the handshake a byte at a time.
    fn new(version: &'static SupportedProtocolVersion) -> Self {
        let key = p256::SecretKey::from_slice(&[1; 32]).unwrap().to_sec1_der().unwrap().to_vec();
        let acceptor = Acceptor::new(PLATFORM);
        acceptor
            .set_identities(&[Identity { chain: vec![vec![0]], key, ..Identity::default() }])
            .unwrap();
        let builder = ClientConfig::builder_with_details(
            provider::for_client(PLATFORM).into(),
            Arc::new(PLATFORM),
        );
        let builder = builder.with_protocol_versions(&[version]).unwrap().dangerous();
        let mut config = builder
            .with_custom_certificate_verifier(Arc::new(AnyCertificate(None)))
            .with_no_client_auth();
        config.enable_secret_extraction = true;
        let mut client =
            UnbufferedClientConnection::new(config.into(), "a.test".try_into().unwrap()).unwrap();

        let (mut handshake, mut buffers, mut server_bytes) =
            (acceptor.accept(ADDRESS), Buffers::default(), Vec::new());
        loop {
            let UnbufferedStatus { discard, state } = client.process_tls_records(&mut server_bytes);
            let mut client_bytes = [0; 4096];
            let len = match state.unwrap() {
                ConnectionState::EncodeTlsData(mut record) => {
                    record.encode(&mut client_bytes).unwrap()
                }
                ConnectionState::TransmitTlsData(records) => {
                    records.done();
                    0
                }
                ConnectionState::WriteTraffic(_) => break,
                other => panic!("{other:?}"),
            };
            server_bytes.drain(..discard);
            for &byte in &client_bytes[..len] {
                buffers.input_space()[0] = byte;
                buffers.mark_received(1);
                handshake.advance(&mut buffers).unwrap();
            }
            server_bytes.extend(buffers.outgoing());
            buffers.mark_sent(buffers.outgoing().len());
        }
        let (ExtractedSecrets { tx, rx }, secrets) =
            client.dangerous_into_kernel_connection().unwrap();
        let [tx, rx] = [tx, rx].map(|(sequence, keys)| Direction {
            cipher: RecordCipher::new(keys, version == &TLS13).unwrap(),
            sequence,
        });
        Self { server: handshake.finish().unwrap(), buffers, tx, rx, secrets }
    }

    fn record(&mut self, content_type: u8, data: &[u8]) -> Vec<u8> {
        let (before, after) = self.tx.cipher.overhead();
        let mut body = [&vec![0; before], data, &vec![0; after]].concat();
        let content_type = self.tx.cipher.seal(self.tx.sequence, content_type, &mut body).unwrap();
        self.tx.sequence += 1;
        [&[content_type, 3, 3][..], &u16::try_from(body.len()).unwrap().to_be_bytes(), &body]
            .concat()
    }

    /// The plaintext that the server decrypts from these bytes, if it has any or the stream has ended.
    fn deliver(&mut self, bytes: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        for &byte in bytes {
            self.buffers.input_space()[0] = byte;
            self.buffers.mark_received(1);
        }
        let data =
            self.server.receive(&mut self.buffers)?.then(|| self.buffers.plaintext().to_vec());
        self.buffers.consume_plaintext(self.buffers.plaintext().len());
        Ok(data)
    }

    fn send(&mut self, content_type: u8, data: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        let record = self.record(content_type, data);
        self.deliver(&record)
    }

    /// The one record that the server has ready.
    fn take_server_record(&mut self) -> (u8, Vec<u8>) {
        let mut record = self.buffers.outgoing().to_vec();
        self.buffers.mark_sent(record.len());
        let (header, body) = record.split_at_mut(HEADER_LEN);
        let (content_type, data) = self.rx.cipher.open(self.rx.sequence, header[0], body).unwrap();
        self.rx.sequence += 1;
        (content_type, body[data].into())
    }
}

#[test]
fn a_bad_record_in_a_handshake_gets_one_alert() {
    let acceptor = Acceptor::new(PLATFORM);
    // An unknown content type; too long; and an empty ClientHello.
    for record in [&[0, 3, 3, 0, 1, 0][..], &[22, 3, 3, 0xff, 0xff], &[22, 3, 3, 0, 4, 1, 0, 0, 0]]
    {
        let mut buffers = Buffers::default();
        buffers.input_space()[..record.len()].copy_from_slice(record);
        buffers.mark_received(record.len());
        assert_eq!(acceptor.accept(ADDRESS).advance(&mut buffers), Err(Error::Handshake));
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
        let record = pair.record(APPLICATION_DATA, &[1; MAX_PLAINTEXT]);
        assert_eq!(pair.deliver(&record[..100]), Ok(None));
        assert_eq!(pair.deliver(&record[100..]), Ok(Some(vec![1; MAX_PLAINTEXT])));
        assert_eq!(pair.deliver(&record), Err(Error::BadRecordMac));
        assert_eq!(pair.take_server_record(), (ALERT, vec![2, 20]));

        let mut pair = Pair::new(version);
        let mut record = pair.record(APPLICATION_DATA, b"GET / HTTP/1.1");
        record[15] ^= 1;
        assert_eq!(pair.deliver(&record), Err(Error::BadRecordMac));
        assert_eq!(Pair::new(version).deliver(&[23, 3, 3, 0, 0]), Err(Error::BadRecordMac));
        assert_eq!(Pair::new(version).deliver(&[23, 3, 3, 0x41, 1]), Err(Error::Overflow));

        let mut pair = Pair::new(version);
        assert_eq!(pair.send(APPLICATION_DATA, &[1; MAX_PLAINTEXT + 1]), Err(Error::Overflow));
        assert_eq!(pair.take_server_record(), (ALERT, vec![2, 22]));
    }
}

#[test]
fn only_so_many_records_in_a_row_may_have_no_data() {
    let mut pair = Pair::new(&TLS13);
    for outcome in [Ok(Some(vec![9])), Err(Error::Unexpected)] {
        (0..MAX_EMPTY_RECORDS).for_each(|_| assert_eq!(pair.send(APPLICATION_DATA, &[]), Ok(None)));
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
    pair.tx = updated_direction(pair.secrets.update_tx_secret().ok()).unwrap();
    assert_eq!(pair.send(APPLICATION_DATA, b"new"), Ok(Some(b"new".into())));
    assert_eq!(pair.server.write(&mut pair.buffers, b"answer"), Ok(0));
    assert_eq!(pair.take_server_record(), (HANDSHAKE, KEY_UPDATE.into()));

    assert_eq!(pair.send(HANDSHAKE, &[24, 0]), Ok(None));
    assert_eq!(pair.send(APPLICATION_DATA, b"between"), Err(Error::Unexpected));
    for message in [&[24, 0, 0, 1, 2][..], &[24, 0, 0, 1, 0, 24], &[1, 0, 0, 1, 0], &[]] {
        assert_eq!(Pair::new(&TLS13).send(HANDSHAKE, message), Err(Error::Unexpected));
    }
    assert_eq!(Pair::new(&TLS12).send(HANDSHAKE, &KEY_UPDATE), Err(Error::Unexpected));
}

#[test]
fn a_key_at_its_record_limit_is_updated_or_ends_the_connection() {
    let [mut new, mut old] = [&TLS13, &TLS12].map(Pair::new);
    for pair in [&mut new, &mut old] {
        (pair.server.tx.sequence, pair.rx.sequence) =
            (provider::RECORDS_PER_KEY, provider::RECORDS_PER_KEY);
    }
    assert_eq!(old.server.write(&mut old.buffers, b"more"), Err(Error::KeyExhausted));
    assert_eq!(new.server.write(&mut new.buffers, b"more"), Ok(0));
    assert_eq!(new.take_server_record(), (HANDSHAKE, KEY_UPDATE.into()));
    new.rx = updated_direction(new.secrets.update_rx_secret().ok()).unwrap();
    assert_eq!(new.server.write(&mut new.buffers, b"more"), Ok(4));
    new.server.flush(&mut new.buffers);
    assert_eq!(new.take_server_record(), (APPLICATION_DATA, b"more".into()));
}
