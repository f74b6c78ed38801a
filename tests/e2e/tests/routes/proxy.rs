//! The reverse proxy, with nginx as the upstream and in a small memory.

use std::{
    io::{BufReader, Read, Write},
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
"#;

/// An image that forwards `/api`, and the listener of its upstream.
pub struct ProxyBed {
    bed: Testbed,
    _server: Process,
    listener: TcpListener,
}

impl ProxyBed {
    pub fn new(flags: &str) -> Self {
        let bed = Testbed::new();
        bed.issue_certificate("tls", "example.test", P256, 30);
        let server = serve(&bed, SETTINGS, &format!("--cert tls {flags}"));
        Self { bed, _server: server, listener: TcpListener::bind("[::]:3000").unwrap() }
    }

    /// The upstream's end of the next connection.
    pub fn accept(&self) -> Client {
        let stream = self.listener.accept().unwrap().0;
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        Client(BufReader::new(stream))
    }

    /// A client over plain HTTP, or over TLS with the OpenSSL process that carries it.
    pub fn client(&self, is_secure: bool) -> (Client, Option<Process>) {
        if !is_secure {
            return (Client::connect((GUEST, 80)), None);
        }
        let (client, openssl) = self.bed.tls_client("-connect 10.0.0.2:443");
        (client, Some(openssl))
    }
}

#[test]
fn bodies_far_larger_than_the_memory_pass_both_ways_at_once() {
    let (proxy, data) = (ProxyBed::new("--mem 12"), random_bytes(40 << 20));
    for is_secure in [false, true] {
        let (mut client, _openssl) = proxy.client(is_secure);
        client.send(&format!(
            "PUT /api HTTP/1.1\r\nHost: a\r\nContent-Length: {}\r\n\r\n",
            data.len()
        ));
        let (mut upstream, mut sender) = (proxy.accept(), client.0.get_ref().try_clone().unwrap());
        upstream.read_head_text();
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
fn requests_that_wait_for_an_upstream_fit_in_a_small_memory_and_leave_room_for_others() {
    let proxy = ProxyBed::new("--mem 8");
    let mut waiting = Vec::from_iter((0..400).map(|_| proxy.client(false).0));
    waiting.iter_mut().for_each(|client| client.send_get("/api"));
    // The last is refused unless an earlier refusal has just freed its memory.
    let is_answered = |client: &Client| {
        client.0.get_ref().set_nonblocking(true).unwrap();
        client.0.get_ref().peek(&mut [0]).is_ok()
    };
    let refused = eventually("a refusal", || waiting.iter().position(is_answered));
    assert_eq!(waiting[refused].read_response().status, 503);
    assert_eq!(proxy.client(false).0.get("/").status, 200);
}

#[test]
fn nginx_serves_through_the_proxy_under_load_on_reused_connections() {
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
        crate::monitoring::sample(&metrics, "upstream_requests_total{connection=\"reused\"}")
            > 1900
    );
    server.stop().assert(0, &[]);
}
