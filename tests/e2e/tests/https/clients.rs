//! Stock clients, with a relay in between that counts their ClientHellos and notes the server's
//! choices. The tests in `extra` need Firefox and Java, and run in the `clients` suite.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
};

use pinnace_e2e::{P256, Process, Testbed};

use crate::{assert_contains, bed};

pub const X25519_MLKEM768: u16 = 0x11ec;
const X25519: u16 = 29;
const SECP256R1: u16 = 23;
const SECP384R1: u16 = 24;

const CLIENT_HELLO: u8 = 1;
const SERVER_HELLO: u8 = 2;
const SERVER_KEY_EXCHANGE: u8 = 12;

/// What one side of a connection has sent.
type Capture = Arc<Mutex<Vec<u8>>>;

/// A relay on 127.0.0.1:4433 that records the connections that it passes on.
pub struct Recorder(Arc<Mutex<Vec<[Capture; 2]>>>);

impl Recorder {
    pub fn start(server: &'static str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:4433").unwrap();
        let connections = Arc::<Mutex<Vec<_>>>::default();
        let recorded = Arc::clone(&connections);
        thread::spawn(move || {
            for client in listener.incoming() {
                let (client, server) = (client.unwrap(), TcpStream::connect(server).unwrap());
                let mut recorded = recorded.lock().unwrap();
                recorded.push([relay(&client, &server), relay(&server, &client)]);
            }
        });
        Self(connections)
    }

    /// The client's and the server's bytes of each connection that was answered since the last call.
    fn take(&self) -> Vec<[Vec<u8>; 2]> {
        let connections = std::mem::take(&mut *self.0.lock().unwrap()).into_iter();
        let sides = connections.map(|sides| sides.map(|it| it.lock().unwrap().clone()));
        sides.filter(|[_, server]| !server.is_empty()).collect()
    }

    /// Asserts that there were handshakes, each with this many ClientHellos and on this group.
    #[track_caller]
    pub fn assert_handshakes(&self, hellos: usize, group: u16, client_name: &str) {
        let connections = self.take();
        assert!(!connections.is_empty(), "{client_name} did not connect");
        for [client, server] in connections {
            let count = messages(&client).iter().filter(|it| it.0 == CLIENT_HELLO).count();
            assert_eq!((count, chosen_group(&server)), (hellos, group), "{client_name}");
        }
    }
}

fn relay(from: &TcpStream, to: &TcpStream) -> Capture {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    let capture = Capture::default();
    let copy = Arc::clone(&capture);
    thread::spawn(move || {
        let mut buffer = [0; 4096];
        while let Ok(len @ 1..) = from.read(&mut buffer) {
            copy.lock().unwrap().extend(&buffer[..len]);
            let _ = to.write_all(&buffer[..len]);
        }
        let _ = to.shutdown(Shutdown::Write);
    });
    capture
}

fn number(bytes: &[u8]) -> u16 {
    u16::from_be_bytes([bytes[0], bytes[1]])
}

/// The type and the body of each handshake message that was sent in the clear.
fn messages(mut wire: &[u8]) -> Vec<(u8, Vec<u8>)> {
    let mut joined = Vec::new();
    while let Some(header) = wire.split_off(..5)
        && let Some(body) = wire.split_off(..usize::from(number(&header[3..])))
    {
        joined.extend(body.iter().filter(|_| header[0] == 22));
    }
    // TLS 1.2's encrypted Finished ends this, since it has no plausible length.
    let (mut rest, mut messages) = (&joined[..], Vec::new());
    while let Some(&[kind, 0, high, low]) = rest.split_off(..4)
        && let Some(body) = rest.split_off(..usize::from(number(&[high, low])))
    {
        messages.push((kind, body.into()));
    }
    messages
}

/// The group in the server's key share, or in TLS 1.2 its ServerKeyExchange.
fn chosen_group(server: &[u8]) -> u16 {
    let messages = messages(server);
    let body_of = |kind| messages.iter().find(|it| it.0 == kind).map(|it| &it.1);
    if let Some(exchange) = body_of(SERVER_KEY_EXCHANGE) {
        return number(&exchange[1..]);
    }
    let hello = body_of(SERVER_HELLO).expect("the server sent no hello");
    // The version, random, session ID, suite, compression method and length come first.
    let mut extensions = &hello[35 + usize::from(hello[34]) + 5..];
    while number(extensions) != 51 {
        extensions = &extensions[4 + usize::from(number(&extensions[2..]))..];
    }
    number(&extensions[4..])
}

/// A server on published ports with a certificate for 127.0.0.1, and a recorder in front of it. A TAP
/// that comes up is a change of network to a browser, which then gives up.
fn setup() -> (Testbed, Process, Recorder) {
    let bed = bed();
    bed.issue_certificate("local", "example.test,IP:127.0.0.1", P256, 30);
    bed.write("site/pinnace.toml", "[http]\naccess_log = \"combined\"\n[https]\n");
    // These make the site a module proxy for the `go` command.
    bed.write("site/example.test/m/@v/v1.0.0.info", r#"{"Version":"v1.0.0"}"#);
    bed.write("site/example.test/m/@v/v1.0.0.mod", "module example.test/m\n");
    let server = bed.serve("site --cert local");
    server.wait_for("Serving on https://");
    (bed, server, Recorder::start("127.0.0.1:8443"))
}

/// Has Chromium load the home page through the recorder.
pub fn load_in_chromium(bed: &Testbed) {
    let mut chromium = bed.chromium("https://example.test:4433/");
    chromium.env("HOME", bed.path("")).arg("--host-resolver-rules=MAP example.test 127.0.0.1");
    Process::start(&mut chromium).wait().assert(0, &["home"]);
}

/// The output of a client that sends a request from its standard input.
fn request_with(bed: &Testbed, command: &str) -> String {
    let client = Process::interactive(&mut bed.command(command));
    client.write_line("GET / HTTP/1.0\r\n\r");
    client.wait().text
}

#[test]
fn openssl_is_asked_again_only_if_it_sent_no_share_that_the_server_can_use() {
    let (bed, _server, recorder) = setup();
    // OpenSSL sends a share for the first group alone.
    for (flags, hellos, group) in [
        ("-groups X25519:P-256:P-384", 1, X25519),
        ("-groups X25519:P-256:X448:P-521:P-384:ffdhe2048:ffdhe3072", 1, X25519),
        ("-groups P-256:X25519:P-384", 1, SECP256R1),
        ("-groups P-384:X25519:P-256", 1, SECP384R1),
        ("-groups P-384", 1, SECP384R1),
        ("-groups X448:P-384:P-256:X25519", 2, X25519),
        ("-groups P-521:P-384", 2, SECP384R1),
        ("-tls1_2 -groups P-384:P-256:X25519", 1, X25519),
        ("-tls1_2 -groups P-384:P-256", 1, SECP256R1),
    ] {
        let command =
            "openssl s_client -connect 127.0.0.1:4433 -CAfile root.pem -verify_return_error";
        assert_contains(&request_with(&bed, &format!("{command} -ign_eof {flags}")), &["home\n"]);
        recorder.assert_handshakes(hellos, group, flags);
    }
}

#[test]
fn gnutls_sends_one_hello() {
    let (bed, _server, recorder) = setup();
    for (priority, group) in [
        ("NORMAL", X25519),
        ("NORMAL --single-key-share", SECP256R1),
        ("SECURE192:+SIGN-ECDSA-SECP256R1-SHA256:+SIGN-ECDSA-SHA256:%PROFILE_MEDIUM", SECP384R1),
        ("NORMAL:-VERS-TLS1.3", X25519),
    ] {
        let command =
            format!("gnutls-cli --x509cafile root.pem 127.0.0.1:4433 --priority {priority}");
        assert_contains(&request_with(&bed, &command), &["home\n"]);
        recorder.assert_handshakes(1, group, priority);
    }
}

#[test]
fn go_sends_one_hello() {
    let (bed, _server, recorder) = setup();
    let version = bed.run_ok("go env GOVERSION");
    let minor: u32 = version.trim().split('.').nth(1).unwrap().parse().unwrap();
    let mut go = bed.command("go list -m example.test/m@v1.0.0");
    go.envs([("GOPROXY", "https://127.0.0.1:4433"), ("GOSUMDB", "off"), ("GOENV", "off")]);
    go.env("GOMODCACHE", bed.path("modules")).env("SSL_CERT_FILE", bed.path("root.pem"));
    Process::start(&mut go).wait().assert(0, &["example.test/m v1.0.0"]);
    recorder.assert_handshakes(1, if minor >= 24 { X25519_MLKEM768 } else { X25519 }, &version);
}

#[test]
fn chromium_sends_one_hello_and_gets_the_hybrid_group() {
    let (bed, _server, recorder) = setup();
    bed.trust_root_in(".pki/nssdb");
    load_in_chromium(&bed);
    recorder.assert_handshakes(1, X25519_MLKEM768, "Chromium");
}

mod extra {
    use super::*;

    #[test]
    fn firefox_sends_one_hello_and_gets_the_hybrid_group() {
        let (bed, server, recorder) = setup();
        bed.trust_root_in("profile");
        let mut firefox =
            bed.command("firefox-esr --headless --profile profile https://127.0.0.1:4433/");
        let _firefox = Process::start(firefox.env("HOME", bed.path("")));
        assert_contains(&server.wait_for("\"GET / HTTP/2.0\" 200"), &["Firefox"]);
        recorder.assert_handshakes(1, X25519_MLKEM768, "Firefox");
    }

    #[test]
    fn java_sends_one_hello() {
        let (bed, _server, recorder) = setup();
        for (property, group) in [
            ("client.protocols=TLSv1.3,TLSv1.2", X25519),
            ("client.protocols=TLSv1.2", X25519),
            ("namedGroups=secp256r1,secp384r1,secp521r1", SECP256R1),
        ] {
            let command =
                format!("keytool -J-Djdk.tls.{property} -printcert -sslserver 127.0.0.1:4433");
            assert_contains(&bed.run_ok(&command), &["Owner: CN=local-cert"]);
            recorder.assert_handshakes(1, group, property);
        }
    }
}
