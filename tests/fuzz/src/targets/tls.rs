//! A client's bytes into a TLS server that echoes: a handshake, and then records that are sealed
//! with its keys, or are not.

use std::sync::{Arc, LazyLock};

use pinnace_tls::{Acceptor, Buffers, Error, Identity, Session};
use rustls::ProtocolVersion;

use crate::{
    Input,
    client::{self, APPLICATION_DATA, Key, PLATFORM, PROVIDER, Shaken},
    input::step,
    targets::keys,
};

const ALERT: u8 = 21;
const HANDSHAKE: u8 = 22;
const MAX_DATA: usize = 1 << 14;
/// So many records in a row may have no data.
const MAX_HOLLOW: u64 = 32;
const MAX_UPDATES: usize = 4;

static ACCEPTOR: LazyLock<Acceptor> = LazyLock::new(|| {
    let identity = |name: &str| Identity {
        names: vec![name.into()],
        chain: vec![name.into()],
        key: keys::elliptic(32, &[]),
        expires: 0,
    };
    let acceptor = Acceptor::new(PLATFORM);
    acceptor.replace(&["b.test", "*.test"].map(identity)).unwrap();
    acceptor
});

/// An honest handshake, and the client's keys before and after each update.
struct Script {
    said: Vec<u8>,
    heard: Vec<u8>,
    tls_13: bool,
    outward: Vec<Key>,
    inward: Vec<Key>,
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
            let Shaken { client, said, heard, is_resumed } =
                client::shake_hands(config.clone(), &ACCEPTOR);
            assert_eq!(is_resumed, resumes);
            let (first, mut later) = client.dangerous_into_kernel_connection().unwrap();
            let tls_13 = later.protocol_version() == ProtocolVersion::TLSv1_3;
            let mut keys = [first.tx, first.rx].map(|it| vec![Key::new(it, tls_13)]);
            for _ in (0..=MAX_UPDATES).filter(|_| tls_13) {
                keys[0].push(Key::new(later.update_tx_secret().unwrap(), true));
                keys[1].push(Key::new(later.update_rx_secret().unwrap(), true));
            }
            let [outward, inward] = keys;
            scripts.push(Script { said, heard, tls_13, outward, inward });
        }
    }
    scripts
});

/// What a client sends, and what the server may make of it.
struct Talk {
    wire: Vec<u8>,
    /// The data that came before any record that must end the connection.
    data: Vec<u8>,
    /// How much of that came before any record that may.
    certain: Option<usize>,
    is_broken: bool,
}

fn talk(script: &Script, opening: &[u8], input: &mut Input<'_>) -> Talk {
    let mut talk = Talk { wire: opening.into(), data: Vec::new(), certain: None, is_broken: false };
    let (mut updates, mut number, mut hollow) = (0, script.outward[0].first, 0);
    while let Some(step) = input.step().filter(|_| talk.wire.len() < 1 << 16) {
        let (mut data, key) = (input.piece().to_vec(), &script.outward[updates]);
        let is_update = step % 8 == 3 && script.tls_13 && updates < MAX_UPDATES;
        let mut kind = match step % 8 {
            1 => {
                data.resize(MAX_DATA - 16 + usize::from(step / 8), 9);
                APPLICATION_DATA
            }
            2 => input.take(),
            3 => {
                data = vec![24, 0, 0, 1, step / 128];
                HANDSHAKE
            }
            _ => APPLICATION_DATA,
        };
        let mut record = key.seal(number, kind, &data);
        let (mut is_broken, mut records) = (data.len() > MAX_DATA, 1);
        match step % 8 {
            // A record's version is not covered by its tag.
            4 => match usize::from(input.take::<u16>()) % record.len() {
                1 | 2 => {}
                place => (record[place], is_broken) = (record[place] ^ (1 << (step / 32)), true),
            },
            5 => (record, is_broken) = (key.seal(number ^ (1 << (step / 8)), kind, &data), true),
            6 if !data.is_empty() => (record, is_broken) = (data.clone(), true),
            // A key update may come in two records.
            3 if step & 8 != 0 => {
                let (start, end) = data.split_at(1 + usize::from(step / 16 % 4));
                record = [key.seal(number, kind, start), key.seal(number + 1, kind, end)].concat();
                records = 2;
            }
            _ => {}
        }
        talk.wire.extend(record);
        // What looks like a kind of zero is padding.
        while script.tls_13
            && kind == 0
            && let Some(last) = data.pop()
        {
            kind = last;
        }
        let has_data = kind == APPLICATION_DATA && !data.is_empty();
        (number, hollow) = (number + records, if has_data { 0 } else { hollow + records });
        talk.is_broken |= is_broken || hollow > MAX_HOLLOW;
        if is_update {
            (updates, number) = (updates + 1, 0);
        } else if kind != APPLICATION_DATA {
            talk.certain.get_or_insert(talk.data.len());
        } else if !talk.is_broken {
            talk.data.extend(data);
        }
    }
    talk
}

pub fn run(input: &mut Input<'_>) {
    let script = &SCRIPTS[usize::from(input.take::<u8>()) % SCRIPTS.len()];
    let (cut, opening) = (usize::from(input.take::<u16>()) + 1, input.piece());
    let opening = if opening.is_empty() { &script.said } else { opening };
    let (talk, is_honest) = (talk(script, opening, input), *opening == script.said);

    let (mut wire, mut buffers) = (&talk.wire[..], Buffers::default());
    let mut feed = |buffers: &mut Buffers| {
        let room = buffers.room();
        assert!(!room.is_empty(), "it waits for bytes that it has no room for");
        let bytes = wire.split_off(..wire.len().min(room.len()).min(cut)).unwrap();
        room[..bytes.len()].copy_from_slice(bytes);
        buffers.arrived(bytes.len());
        !bytes.is_empty()
    };
    let mut handshake = ACCEPTOR.accept().unwrap();
    loop {
        match (feed(&mut buffers), handshake.advance(&mut buffers)) {
            (_, Ok(true)) => break,
            (true, Ok(false)) => {}
            (_, outcome) => {
                assert!(!is_honest, "an honest handshake gave {outcome:?}");
                return check_refusal(buffers.outgoing());
            }
        }
    }
    let mut heard = Vec::new();
    drain(&mut buffers, &mut heard);
    let greeting = std::mem::take(&mut heard);
    assert!(SCRIPTS.iter().any(|it| it.heard == greeting), "a changed handshake went through");

    let (mut session, mut data) = (handshake.finish().unwrap(), Vec::new());
    let outcome = loop {
        match session.receive(&mut buffers) {
            Ok(true) if !buffers.data().is_empty() => {
                data.extend(buffers.data());
                echo(&mut session, &mut buffers, &mut heard);
            }
            Ok(false) if feed(&mut buffers) => {}
            Ok(_) => {
                session.close(&mut buffers);
                break Ok(());
            }
            Err(error) => break Err(error),
        }
    };
    drain(&mut buffers, &mut heard);
    assert!(talk.data.starts_with(&data), "it gave data that was not sent, or came too late");
    if is_honest {
        assert!(data.len() >= talk.certain.unwrap_or(talk.data.len()), "data was lost");
        assert!(outcome.is_ok() || talk.is_broken || talk.certain.is_some(), "{outcome:?}");
        check_answer(script, &heard, &data, outcome);
    }
}

/// A handshake that fails leaves whole records, and none after a fatal alert in the clear.
fn check_refusal(mut heard: &[u8]) {
    while let Some(&[kind, _, _, high, low]) = heard.split_off(..5) {
        let body = heard.split_off(..usize::from(u16::from_be_bytes([high, low]))).unwrap();
        assert!(!matches!((kind, body), (ALERT, [2, _])) || heard.is_empty(), "it spoke on");
    }
    assert!(heard.is_empty());
}

fn drain(buffers: &mut Buffers, heard: &mut Vec<u8>) {
    heard.extend(buffers.outgoing());
    buffers.sent(buffers.outgoing().len());
}

fn echo(session: &mut Session, buffers: &mut Buffers, heard: &mut Vec<u8>) {
    while !buffers.data().is_empty() {
        let data = buffers.data().to_vec();
        let len = session.write(buffers, &data).unwrap();
        buffers.taken(len);
        drain(buffers, heard);
    }
}

/// The client must be able to read the echo, and then why the connection ended.
fn check_answer(script: &Script, mut heard: &[u8], data: &[u8], outcome: Result<(), Error>) {
    let (mut updates, mut number) = (0, script.inward[0].first);
    let (mut echo, mut alert) = (Vec::new(), None);
    while !heard.is_empty() {
        let (kind, body) = script.inward[updates].open(number, &mut heard);
        assert!(body.len() <= MAX_DATA && alert.is_none());
        number += 1;
        match (kind, &body[..]) {
            (APPLICATION_DATA, _) => echo.extend(body),
            (HANDSHAKE, [24, 0, 0, 1, 0]) => (updates, number) = (updates + 1, 0),
            (ALERT, &[level, _]) => alert = Some(level),
            other => panic!("it sent {other:?}"),
        }
    }
    match outcome {
        Err(Error::Alert(_)) => assert!(data.starts_with(&echo) && alert.is_none()),
        _ => assert!(echo == data && alert == Some(if outcome.is_ok() { 1 } else { 2 })),
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let start =
        |script: u8, cut: u8, opening: &[u8]| [vec![script, cut], step(0, opening)].concat();
    let any = |kind, data: &[u8]| [step(2, data), vec![kind]].concat();
    let request = step(0, b"GET / HTTP/1.1\r\n\r\n");
    let middles = [
        [step(0x8b, &[]), step(0, &[]), step(3, &[])].concat(),
        [step(0x81, &[]), any(0, &[1, APPLICATION_DATA, 0])].concat(),
        [any(ALERT, &[1, 90]), step(4, b"forged"), vec![9, 0]].concat(),
    ];
    let mut seeds = Vec::new();
    for (number, script) in (0..).zip(&*SCRIPTS) {
        let middle = &middles[usize::from(number) % middles.len()];
        seeds.push(
            [&start(number, 255, &[])[..], &request, middle, &request, &any(ALERT, &[1, 0])]
                .concat(),
        );
        seeds.push([start(number, 20 * number, &script.said), request.clone()].concat());
    }
    // A share of a group that the server lacks makes it ask for another.
    let said = &SCRIPTS[0].said;
    let mut hello = said[..5 + usize::from(u16::from_be_bytes([said[3], said[4]]))].to_vec();
    let share = hello.windows(4).position(|it| it == [0, 29, 0, 32]).unwrap();
    hello[share + 1] = 30;
    seeds.push(start(0, 255, &[&hello[..], said].concat()));
    seeds
}
