//! Fuzzes a TLS echo server with a client's bytes: a handshake, and then records that are either
//! sealed with the session's keys or forged.

use std::sync::{Arc, LazyLock};

use pinnace_tls::{Acceptor, Backend, Buffers, Error, Identity, Session};
use rustls::ProtocolVersion;

use crate::{
    Input,
    client::{self, APPLICATION_DATA, CompletedHandshake, Key, PLATFORM, PROVIDER},
    input::step,
    targets::keys,
};

const ALERT: u8 = 21;
const HANDSHAKE: u8 = 22;
const MAX_PLAINTEXT: usize = 1 << 14;
/// The most consecutive records without data that the server accepts.
const MAX_EMPTY_RECORDS: u64 = 32;
const MAX_UPDATES: usize = 4;

static ACCEPTOR: LazyLock<Acceptor> = LazyLock::new(|| {
    let identity = |name: &str| Identity {
        names: vec![name.into()],
        chain: vec![name.into()],
        key: keys::elliptic(32, &[]),
        ..Identity::default()
    };
    // graviola has random numbers of its own, with which no handshake could be replayed.
    let acceptor = Acceptor::with_backend(PLATFORM, Backend::RustCrypto);
    acceptor.set_identities(&["b.test", "*.test"].map(identity)).unwrap();
    acceptor
});

/// A valid handshake, and the client's keys before and after each update.
struct Script {
    client_bytes: Vec<u8>,
    server_bytes: Vec<u8>,
    is_tls_13: bool,
    tx: Vec<Key>,
    rx: Vec<Key>,
}

/// Each version and cipher, in full and resumed; each group; and records that are cut small.
static SCRIPTS: LazyLock<Vec<Script>> = LazyLock::new(|| {
    let mut scripts = Vec::new();
    for (suite, group, max_fragment_size) in
        [(0, 0, None), (1, 1, None), (2, 0, Some(32)), (3, 0, None), (4, 2, None), (5, 0, Some(32))]
    {
        let mut provider = PROVIDER.clone();
        provider.cipher_suites = vec![provider.cipher_suites[suite]];
        provider.kx_groups.rotate_left(group);
        let mut config = client::config(provider);
        config.max_fragment_size = max_fragment_size;
        let config = Arc::new(config);
        for resumes in [false, true] {
            let CompletedHandshake { client, client_bytes, server_bytes, is_resumed } =
                client::handshake(config.clone(), &ACCEPTOR);
            assert_eq!(is_resumed, resumes);
            let (first, mut later) = client.dangerous_into_kernel_connection().unwrap();
            let is_tls_13 = later.protocol_version() == ProtocolVersion::TLSv1_3;
            let mut keys = [first.tx, first.rx].map(|it| vec![Key::new(it, is_tls_13)]);
            for _ in (0..=MAX_UPDATES).filter(|_| is_tls_13) {
                keys[0].push(Key::new(later.update_tx_secret().unwrap(), true));
                keys[1].push(Key::new(later.update_rx_secret().unwrap(), true));
            }
            let [tx, rx] = keys;
            scripts.push(Script { client_bytes, server_bytes, is_tls_13, tx, rx });
        }
    }
    scripts
});

/// What a client sends, and what the server may make of it.
struct ClientStream {
    wire: Vec<u8>,
    /// The data that came before any record that must end the connection.
    data: Vec<u8>,
    /// How much of `data` came before any record that may end it.
    certain: Option<usize>,
    is_broken: bool,
}

fn generate(script: &Script, handshake_bytes: &[u8], input: &mut Input<'_>) -> ClientStream {
    let mut stream = ClientStream {
        wire: handshake_bytes.into(),
        data: Vec::new(),
        certain: None,
        is_broken: false,
    };
    let (mut updates, mut sequence, mut empty_records) = (0, script.tx[0].first, 0);
    while let Some(step) = input.step().filter(|_| stream.wire.len() < 1 << 16) {
        let (mut data, key) = (input.chunk().to_vec(), &script.tx[updates]);
        let is_update = step % 8 == 3 && script.is_tls_13 && updates < MAX_UPDATES;
        let mut content_type = match step % 8 {
            1 => {
                data.resize(MAX_PLAINTEXT - 16 + usize::from(step / 8), 9);
                APPLICATION_DATA
            }
            2 => input.take(),
            3 => {
                data = vec![24, 0, 0, 1, step / 128];
                HANDSHAKE
            }
            _ => APPLICATION_DATA,
        };
        let mut record = key.seal(sequence, content_type, &data);
        let (mut is_broken, mut records) = (data.len() > MAX_PLAINTEXT, 1);
        match step % 8 {
            // A record's version is not covered by its tag.
            4 => match usize::from(input.take::<u16>()) % record.len() {
                1 | 2 => {}
                index => (record[index], is_broken) = (record[index] ^ (1 << (step / 32)), true),
            },
            5 => {
                (record, is_broken) =
                    (key.seal(sequence ^ (1 << (step / 8)), content_type, &data), true)
            }
            6 if !data.is_empty() => (record, is_broken) = (data.clone(), true),
            // A key update may come in two records.
            3 if step & 8 != 0 => {
                let (start, end) = data.split_at(1 + usize::from(step / 16 % 4));
                record = [
                    key.seal(sequence, content_type, start),
                    key.seal(sequence + 1, content_type, end),
                ]
                .concat();
                records = 2;
            }
            _ => {}
        }
        stream.wire.extend(record);
        // What looks like a content type of zero is padding.
        while script.is_tls_13
            && content_type == 0
            && let Some(last) = data.pop()
        {
            content_type = last;
        }
        let has_data = content_type == APPLICATION_DATA && !data.is_empty();
        (sequence, empty_records) =
            (sequence + records, if has_data { 0 } else { empty_records + records });
        stream.is_broken |= is_broken || empty_records > MAX_EMPTY_RECORDS;
        if is_update {
            (updates, sequence) = (updates + 1, 0);
        } else if content_type != APPLICATION_DATA {
            stream.certain.get_or_insert(stream.data.len());
        } else if !stream.is_broken {
            stream.data.extend(data);
        }
    }
    stream
}

pub fn run(input: &mut Input<'_>) {
    let script = &SCRIPTS[usize::from(input.take::<u8>()) % SCRIPTS.len()];
    let (cut, handshake_bytes) = (usize::from(input.take::<u16>()) + 1, input.chunk());
    let handshake_bytes =
        if handshake_bytes.is_empty() { &script.client_bytes } else { handshake_bytes };
    let (stream, is_unmodified) =
        (generate(script, handshake_bytes, input), *handshake_bytes == script.client_bytes);

    let (mut wire, mut buffers) = (&stream.wire[..], Buffers::default());
    let mut feed = |buffers: &mut Buffers| {
        let room = buffers.input_space();
        assert!(!room.is_empty(), "the server waits for bytes that it has no room for");
        let bytes = wire.split_off(..wire.len().min(room.len()).min(cut)).unwrap();
        room[..bytes.len()].copy_from_slice(bytes);
        buffers.mark_received(bytes.len());
        !bytes.is_empty()
    };
    let mut handshake = ACCEPTOR.accept(client::SERVER_ADDRESS);
    loop {
        match (feed(&mut buffers), handshake.advance(&mut buffers)) {
            (_, Ok(true)) => break,
            (true, Ok(false)) => {}
            (_, outcome) => {
                assert!(!is_unmodified, "a valid handshake gave {outcome:?}");
                return check_refusal(buffers.outgoing());
            }
        }
    }
    let mut server_bytes = Vec::new();
    drain(&mut buffers, &mut server_bytes);
    let server_flight = std::mem::take(&mut server_bytes);
    assert!(
        SCRIPTS.iter().any(|it| it.server_bytes == server_flight),
        "a changed handshake went through"
    );

    let (mut session, mut data) = (handshake.finish().unwrap(), Vec::new());
    let outcome = loop {
        match session.receive(&mut buffers) {
            Ok(true) if !buffers.plaintext().is_empty() => {
                data.extend(buffers.plaintext());
                echo(&mut session, &mut buffers, &mut server_bytes);
            }
            Ok(false) if feed(&mut buffers) => {}
            Ok(_) => {
                session.close(&mut buffers);
                break Ok(());
            }
            Err(error) => break Err(error),
        }
    };
    drain(&mut buffers, &mut server_bytes);
    assert!(
        stream.data.starts_with(&data),
        "the server gave data that was not sent, or came too late"
    );
    if is_unmodified {
        assert!(data.len() >= stream.certain.unwrap_or(stream.data.len()), "data was lost");
        assert!(outcome.is_ok() || stream.is_broken || stream.certain.is_some(), "{outcome:?}");
        check_answer(script, &server_bytes, &data, outcome);
    }
}

/// A handshake that fails leaves whole records, and none after a fatal alert in the clear.
fn check_refusal(mut server_bytes: &[u8]) {
    while let Some(&[content_type, _, _, high, low]) = server_bytes.split_off(..5) {
        let body = server_bytes.split_off(..usize::from(u16::from_be_bytes([high, low]))).unwrap();
        assert!(
            !matches!((content_type, body), (ALERT, [2, _])) || server_bytes.is_empty(),
            "the server sent more after a fatal alert"
        );
    }
    assert!(server_bytes.is_empty());
}

fn drain(buffers: &mut Buffers, server_bytes: &mut Vec<u8>) {
    server_bytes.extend(buffers.outgoing());
    buffers.mark_sent(buffers.outgoing().len());
}

fn echo(session: &mut Session, buffers: &mut Buffers, server_bytes: &mut Vec<u8>) {
    while !buffers.plaintext().is_empty() {
        let data = buffers.plaintext().to_vec();
        let len = session.write(buffers, &data).unwrap();
        buffers.consume_plaintext(len);
        drain(buffers, server_bytes);
    }
}

/// The client must be able to read the echo, and then why the connection ended.
fn check_answer(script: &Script, mut server_bytes: &[u8], data: &[u8], outcome: Result<(), Error>) {
    let (mut updates, mut sequence) = (0, script.rx[0].first);
    let (mut echo, mut alert) = (Vec::new(), None);
    while !server_bytes.is_empty() {
        let (content_type, body) = script.rx[updates].open(sequence, &mut server_bytes);
        assert!(body.len() <= MAX_PLAINTEXT && alert.is_none());
        sequence += 1;
        match (content_type, &body[..]) {
            (APPLICATION_DATA, _) => echo.extend(body),
            (HANDSHAKE, [24, 0, 0, 1, 0]) => (updates, sequence) = (updates + 1, 0),
            (ALERT, &[level, _]) => alert = Some(level),
            other => panic!("the server sent {other:?}"),
        }
    }
    match outcome {
        Err(Error::Alert(_)) => assert!(data.starts_with(&echo) && alert.is_none()),
        _ => assert!(echo == data && alert == Some(if outcome.is_ok() { 1 } else { 2 })),
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let start = |script: u8, cut: u8, handshake_bytes: &[u8]| {
        [vec![script, cut], step(0, handshake_bytes)].concat()
    };
    let any = |content_type, data: &[u8]| [step(2, data), vec![content_type]].concat();
    let request = step(0, b"GET / HTTP/1.1\r\n\r\n");
    let middles = [
        [step(0x8b, &[]), step(0, &[]), step(3, &[])].concat(),
        [step(0x81, &[]), any(0, &[1, APPLICATION_DATA, 0])].concat(),
        [any(ALERT, &[1, 90]), step(4, b"forged"), vec![9, 0]].concat(),
    ];
    let mut seeds = Vec::new();
    for (sequence, script) in (0..).zip(&*SCRIPTS) {
        let middle = &middles[usize::from(sequence) % middles.len()];
        seeds.push(
            [&start(sequence, 255, &[])[..], &request, middle, &request, &any(ALERT, &[1, 0])]
                .concat(),
        );
        seeds
            .push([start(sequence, 20 * sequence, &script.client_bytes), request.clone()].concat());
    }
    // A share of a group that the server lacks makes it ask for another.
    let client_bytes = &SCRIPTS[0].client_bytes;
    let mut hello = client_bytes
        [..5 + usize::from(u16::from_be_bytes([client_bytes[3], client_bytes[4]]))]
        .to_vec();
    let share = hello.windows(4).position(|it| it == [0, 29, 0, 32]).unwrap();
    hello[share + 1] = 30;
    seeds.push(start(0, 255, &[&hello[..], client_bytes].concat()));
    seeds
}
