//! The reverse proxy, with nginx and with upstreams that follow a script.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    thread,
};

use pinnace_e2e::{Client, GUEST, P256, Process, TIMEOUT, Testbed, eventually, random_bytes};

use crate::serve;

const SETTINGS: &str = r#"
[http]
max_body = 100_000_000

[https]
redirect = false

[[route]]
path = "/api"
proxy = "http://10.0.0.1:3000"

[[route]]
path = "/v2"
proxy = "http://[fd00::1]:3000/"

[[route]]
path = "/hasty"
proxy = "http://10.0.0.1:3000"
timeout = 1
"#;

pub struct Proxied {
    pub bed: Testbed,
    pub server: Process,
    pub listener: TcpListener,
}

impl Proxied {
    pub fn new(flags: &str) -> Self {
        let bed = Testbed::new();
        bed.issue_certificate("tls", "example.test", P256, 30);
        let server = serve(&bed, SETTINGS, &format!("--cert tls {flags}"));
        Self { bed, server, listener: TcpListener::bind("[::]:3000").unwrap() }
    }

    /// The upstream's end of the next connection.
    pub fn accept(&self) -> Client {
        let stream = self.listener.accept().unwrap().0;
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        Client(BufReader::new(stream))
    }

    /// A client over plain HTTP or over TLS.
    pub fn client(&self, is_secure: bool) -> (Client, Option<Process>) {
        if !is_secure {
            return (Client::connect((GUEST, 80)), None);
        }
        let (client, openssl) = self.bed.tls_client("-connect 10.0.0.2:443");
        (client, Some(openssl))
    }
}

/// The lines up to an empty one.
pub fn lines(from: &mut Client) -> Vec<String> {
    (&mut from.0).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect()
}

#[test]
fn the_upstream_is_told_who_asked_and_the_client_cannot_say_otherwise() {
    let proxied = Proxied::new("");
    let (mut client, _openssl) = proxied.client(true);
    client.send(
        "GET /api/a%2Fb?c HTTP/1.1\r\nHost: example.test\r\nCookie: a=b\r\nX-Forwarded-For: 1.1.1.1\r\n\
         X_Forwarded_Proto: ftp\r\nForwarded: for=1.1.1.1\r\nX-Real-IP: 1.1.1.1\r\nProxy: http://1.1.1.1\r\n\
         Connection: X-Hop, X-Forwarded-Host, upgrade\r\nX-Hop: 1\r\nUpgrade: h2c\r\nTE: trailers\r\n\r\n",
    );
    let mut upstream = proxied.accept();
    let expected = [
        "GET /api/a%2Fb?c HTTP/1.1",
        "Host: example.test",
        "Cookie: a=b",
        "X-Forwarded-Host: example.test",
        "X-Forwarded-Proto: https",
        "X-Forwarded-For: 10.0.0.1",
    ];
    assert_eq!(lines(&mut upstream), expected);
    upstream.send(
        "HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 418 Tea\r\nServer: secret\r\nSet-Cookie: a\r\nSet-Cookie: b\r\n\
         Connection: X-Hop\r\nX-Hop: 1\r\nKeep-Alive: timeout=5\r\nContent-Length: 0\r\n\r\n",
    );
    let mut head = lines(&mut client);
    assert!(head.remove(2).starts_with("Date: "));
    assert_eq!(
        head,
        ["HTTP/1.1 418 ", "Server: pinnace", "Set-Cookie: a", "Set-Cookie: b", "Content-Length: 0"]
    );

    client.send_get("/v2/users?7");
    assert_eq!(lines(&mut proxied.accept())[0], "GET /users?7 HTTP/1.1");
    assert_eq!(client.read_response().status, 502);
    for path in ["/x/../api/a", "/api/a/%2e%2e/b", "/api%2fa", "/api/..#", "/api/a\\b"] {
        assert_eq!(proxied.client(false).0.get(path).status, 400, "{path}");
    }
}

#[test]
fn a_connection_is_used_again_and_one_that_was_closed_meanwhile_fails_only_what_is_unsafe_to_repeat()
 {
    let proxied = Proxied::new("");
    let answer = |upstream: &mut Client, client: &mut Client| {
        lines(upstream);
        upstream.send("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok");
        assert_eq!(client.read_response().status_and_text(), (200, "ok"));
    };
    let mut client = proxied.client(false).0;
    client.send_get("/api");
    let mut upstream = proxied.accept();
    answer(&mut upstream, &mut client);
    let mut other = proxied.client(false).0;
    other.send_get("/api");
    answer(&mut upstream, &mut other);

    client.send_get("/api");
    lines(&mut upstream);
    drop(upstream);
    let mut upstream = proxied.accept();
    answer(&mut upstream, &mut client);

    client.send("POST /api HTTP/1.1\r\nHost: a\r\n\r\n");
    lines(&mut upstream);
    drop(upstream);
    assert_eq!(client.read_response().status, 502);

    other.send_get("/api");
    let mut upstream = proxied.accept();
    answer(&mut upstream, &mut other);
    assert_eq!(upstream.read_to_end().unwrap(), b"", "an idle connection is closed");
}

#[test]
fn an_upstream_that_fails_gives_502_or_504_or_a_cut_response() {
    let proxied = Proxied::new("");
    let long = format!("HTTP/1.1 200 OK\r\nA: {}\r\n\r\n", "a".repeat(17_000));
    for response in [
        "",
        "SSH-2.0-OpenSSH\r\n",
        "HTTP/1.1 200 OK\r\nContent-",
        "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\n\r\n",
        "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab",
        "HTTP/1.1 200 OK\r\nContent-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        "HTTP/1.1 999 Odd\r\n\r\n",
        &long,
    ] {
        let mut client = proxied.client(false).0;
        client.send_get("/api");
        let mut upstream = proxied.accept();
        lines(&mut upstream);
        upstream.send(response);
        drop(upstream);
        assert_eq!(client.read_response().status, 502, "{response:.80}");
    }
    for start in
        ["Content-Length: 9\r\n\r\nhalf", "Transfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n"]
    {
        let mut client = proxied.client(false).0;
        client.send_get("/hasty");
        let mut upstream = proxied.accept();
        lines(&mut upstream);
        upstream.send(&format!("HTTP/1.1 200 OK\r\n{start}"));
        assert_eq!(client.read_head().status, 200);
        assert!(client.read_to_end().is_err(), "a response that stalls must not look whole");
    }
    assert_eq!(proxied.client(false).0.get("/hasty").status, 504);
    let Proxied { server: _server, bed, listener } = proxied;
    drop(listener);
    assert_eq!(bed.curl("10.0.0.2/api").status, 502);
}

#[test]
fn each_piece_of_both_bodies_is_passed_on_before_the_next_is_sent() {
    let proxied = Proxied::new("");
    for is_secure in [false, true] {
        let (mut client, _openssl) = proxied.client(is_secure);
        client.send("POST /hasty HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nTransfer-Encoding: chunked\r\n\r\n");
        assert_eq!(client.read_head().status, 100);
        let mut upstream = proxied.accept();
        assert!(lines(&mut upstream).contains(&"Transfer-Encoding: chunked".into()));
        upstream.send("HTTP/1.0 200 OK\r\n\r\n");
        assert_eq!(client.read_head().header("transfer-encoding"), "chunked");
        let expect = |from: &mut Client, text: &str| {
            let mut bytes = vec![0; text.len()];
            from.0.read_exact(&mut bytes).unwrap();
            assert_eq!(bytes, text.as_bytes());
        };
        for pause in [0, 1500] {
            // A slow client is not a silent upstream.
            thread::sleep(std::time::Duration::from_millis(pause));
            client.send("04;x=y\r\nping\r\n");
            expect(&mut upstream, "4\r\nping\r\n");
            upstream.send("pong");
            expect(&mut client, "4\r\npong\r\n");
        }
        client.send("0\r\nTrailer: dropped\r\n\r\n");
        expect(&mut upstream, "0\r\n\r\n");
        drop(upstream);
        expect(&mut client, "0\r\n\r\n");
        assert_eq!(client.get("/").status_and_text(), (200, "home\n"));
    }
}

#[test]
fn bodies_far_larger_than_the_memory_pass_both_ways_at_once() {
    let (proxied, data) = (Proxied::new("--mem 12"), random_bytes(40 << 20));
    for is_secure in [false, true] {
        let (mut client, _openssl) = proxied.client(is_secure);
        client.send(&format!(
            "PUT /api HTTP/1.1\r\nHost: a\r\nContent-Length: {}\r\n\r\n",
            data.len()
        ));
        let (mut upstream, mut sender) =
            (proxied.accept(), client.0.get_ref().try_clone().unwrap());
        lines(&mut upstream);
        upstream.send(&format!(
            "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}\r\n\r\n",
            data.len()
        ));
        thread::scope(|scope| {
            scope.spawn(|| sender.write_all(&data).unwrap());
            scope.spawn(|| {
                let mut back = upstream.0.get_ref().try_clone().unwrap();
                std::io::copy(&mut upstream.0.take(data.len() as u64), &mut back).unwrap();
            });
            assert!(client.read_response().body == data);
        });
    }
}

#[test]
fn a_connection_that_carried_an_unexpected_body_is_not_used_again() {
    let proxied = Proxied::new("");
    let mut client = proxied.client(false).0;
    client.send("GET /api HTTP/1.1\r\nHost: a\r\nContent-Length: 5\r\n\r\nGET /");
    let mut upstream = proxied.accept();
    assert!(lines(&mut upstream).contains(&"Connection: close".into()));
    // These zeroes would be too many in a request.
    let chunks = "00000001\r\nx\r\n".repeat(4000);
    upstream
        .send(&format!("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n{chunks}0\r\n\r\n"));
    assert_eq!(client.read_head().status, 200);
    assert_eq!(lines(&mut client).iter().filter(|line| *line == "x").count(), 4000);
    client.send_get("/api");
    assert_eq!(lines(&mut proxied.accept())[0], "GET /api HTTP/1.1");
}

#[test]
fn an_upstream_that_hangs_holds_up_no_other_request_and_is_let_go_with_its_clients() {
    let proxied = Proxied::new("--mem 12");
    for is_secure in [false, true] {
        let (mut client, openssl) = proxied.client(is_secure);
        client.send_get("/api");
        let mut upstream = proxied.accept();
        lines(&mut upstream);
        drop((client, openssl));
        assert_eq!(upstream.read_to_end().unwrap(), b"");
    }
    let mut waiting = Vec::from_iter((0..40).map(|_| proxied.client(false).0));
    waiting.iter_mut().for_each(|client| client.send_get("/api"));
    assert_eq!(proxied.client(false).0.get("/api").status, 503);
    assert_eq!(proxied.client(false).0.get("/").status, 200);
}

#[test]
fn an_upstream_may_answer_before_it_has_the_body() {
    let proxied = Proxied::new("");
    let mut client = proxied.client(false).0;
    client.send("POST /api HTTP/1.1\r\nHost: a\r\nContent-Length: 10\r\n\r\n12345");
    let mut upstream = proxied.accept();
    lines(&mut upstream);
    upstream.send("HTTP/1.1 401 Unauthorized\r\nContent-Length: 0\r\n\r\n");
    assert_eq!(client.read_response().status, 401);
    // That connection is out of step, so the next request must not be sent on it.
    assert_eq!(upstream.read_to_end().unwrap(), b"12345");
    client.send("67890");
    assert_eq!(client.get("/").status, 200);
}

#[test]
fn nginx_serves_through_it_under_load_on_a_few_connections() {
    let bed = Testbed::new();
    bed.write("files/api/large.bin", random_bytes(8 << 20));
    bed.write("files/api/text.html", "compressible ".repeat(10_000));
    let _nginx = bed.start(&bed.nginx("server { listen 10.0.0.1:3000; root files; gzip on; }"));
    eventually("nginx", || TcpStream::connect("10.0.0.1:3000").ok());
    let server = serve(&bed, "[[route]]\nproxy = \"http://10.0.0.1:3000\"\n", "--metrics 9100");
    assert!(bed.curl("10.0.0.2/api/large.bin").body == bed.read("files/api/large.bin"));
    let text = bed.curl("--compressed 10.0.0.2/api/text.html");
    assert!(
        text.header("transfer-encoding") == "chunked"
            && text.body == bed.read("files/api/text.html")
    );
    assert_eq!(bed.curl("-I 10.0.0.2/api/large.bin").header("content-length"), "8388608");
    let unchanged = format!("-H If-None-Match:{} 10.0.0.2/api/text.html", text.header("etag"));
    assert_eq!(bed.curl(&unchanged).status, 304);

    let report = bed.run_ok("ab -k -n 2000 -c 16 http://10.0.0.2/api/text.html");
    assert!(
        report.contains("Failed requests:        0") && !report.contains("Non-2xx"),
        "{report}"
    );
    let metrics = bed.run_ok("curl -qs 127.0.0.1:9100/metrics");
    assert!(
        crate::observing::sample(&metrics, "upstream_requests_total{connection=\"reused\"}") > 1900
    );
    server.stop().assert(0, &[]);
}

#[test]
fn an_upstream_on_the_host_is_warned_of_where_nothing_leads_to_it() {
    let bed = Testbed::new();
    let server = serve(&bed, "[[route]]\nproxy = \"http://localhost:3000\"\n", "");
    assert!(
        server
            .wait_for("warning: the guest cannot reach")
            .ends_with("use --net switch and --grant tcp:3000")
    );
    assert_eq!(bed.curl(GUEST).status, 502);
}
