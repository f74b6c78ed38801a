//! The limits of requests, as the stock image has them.

use std::{
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use pinnace_e2e::{Client, GUEST, P256, Testbed, eventually, random_bytes};

use crate::{padded, send, serve};

#[test]
fn a_request_at_each_limit_is_served_and_one_past_it_ends_the_connection() {
    let bed = Testbed::new();
    let _server = serve(&bed, "", "");
    let line = |len| padded("GET /?~ HTTP/1.1\r\n", len) + "Host: a\r\n\r\n";
    let head = |len| padded("GET / HTTP/1.1\r\nHost: a\r\nX: ~\r\n\r\n", len);
    let fields =
        |count: usize| format!("GET / HTTP/1.1\r\nHost: a\r\n{}\r\n", "X: y\r\n".repeat(count - 1));
    let body = |len| format!("GET / HTTP/1.1\r\nHost: a\r\nContent-Length: {len}\r\n\r\n");
    let version = |minor| format!("GET / HTTP/1.{minor}\r\nHost: a\r\n\r\n");
    for (at, past, status) in [
        (line(8192), line(8193), 414),
        (head(16_384), head(16_385), 431),
        (fields(100), fields(101), 431),
        // The refusal does not wait for the body.
        (body(1 << 20) + &"a".repeat(1 << 20), body((1 << 20) + 1), 413),
        (version(1), version(2), 505),
    ] {
        let mut client = send(&at);
        assert_eq!([client.read_response().status, client.get("/").status], [200; 2], "{at:.60}");
        client.send(&past);
        assert_eq!(
            (client.read_response().status, client.read_to_end().unwrap()),
            (status, vec![]),
            "{past:.60}"
        );
    }
}

#[test]
fn too_many_ranges_or_too_many_bytes_of_them_get_the_whole_file() {
    let bed = Testbed::new();
    bed.write("site/file", random_bytes(100));
    let _server = serve(&bed, "", "");
    let many = |count| Vec::from_iter((0..count).map(|at| format!("{at}-{at}"))).join(",");
    let get = |ranges: &str| bed.curl(&format!("-H Range:bytes={ranges} {GUEST}/file"));
    for (at, past) in [(many(16), many(17)), ("0-49,50-99".into(), "0-50,50-99".into())] {
        let (at, past) = (get(&at), get(&past));
        assert_eq!((at.status, past.status, past.body), (206, 200, random_bytes(100)));
    }
}

#[test]
fn the_log_has_2000_bytes_of_a_target_and_400_of_other_text() {
    let bed = Testbed::new();
    let server = serve(&bed, "[http]\naccess_log = \"combined\"\n", "");
    for (more, dots) in [("", ""), ("z", "...")] {
        let (target, agent) = (padded("/?~", 2000), padded("~", 400));
        bed.curl(&format!("-A {agent}{more} {GUEST}{target}{more}"));
        server.wait_for(&format!("\"GET {target}{dots} HTTP/1.1\" 200 5 \"-\" \"{agent}{dots}\""));
    }
}

#[test]
fn past_max_connections_a_client_is_ignored_until_there_is_room() {
    let bed = Testbed::new();
    bed.write("site/large", random_bytes(8 << 20));
    let server = serve(&bed, "[http]\nmax_connections = 8\nsend_timeout = 600\n", "");
    // One that is being answered does not make way.
    let download = || {
        let mut client = send("GET /large HTTP/1.1\r\nHost: a\r\n\r\n");
        assert_eq!(client.read_head().status, 200);
        client
    };
    let (mut held, (served, next)) = (Vec::from_iter((0..8).map(|_| download())), mpsc::channel());
    thread::spawn(move || served.send(download()));
    eventually("a refusal", || (server.counters()["dropped_connection_limit"] > 0).then_some(()));
    assert!(next.try_recv().is_err() && server.counters()["tcp_connections"] == 8);
    held.pop();
    next.recv().unwrap();
}

/// No client is cut off early. How late it may be is up to the machine.
#[test]
fn each_timeout_runs_out_and_not_before_its_time() {
    let bed = Testbed::new();
    bed.issue_certificate("tls", "example.test", P256, 30);
    bed.write("site/large", random_bytes(8 << 20));
    let _silent = std::net::TcpListener::bind("10.0.0.1:3000").unwrap();
    bed.run_ok("ip address add 10.0.0.9/32 dev tap0");
    bed.run_ok("ip rule add from 10.0.0.9 blackhole");
    let settings = "route = [
            { path = '/silent', proxy = 'http://10.0.0.1:3000', timeout = 5 },
            { path = '/gone', proxy = 'http://10.0.0.9', timeout = 600 },
        ]
        https = { redirect = false }
        http = { header_timeout = 1, body_timeout = 2, keep_alive_timeout = 3, send_timeout = 4 }";
    let _server = serve(&bed, settings, "--cert tls");
    let get = |path| format!("GET {path} HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n");
    let rows = [
        (80, "GET / HT".into(), 1, "HTTP/1.1 408"),
        (443, "\x16\x03\x01".into(), 1, "connection reset"),
        (80, "GET / HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\na".into(), 2, "HTTP/1.1 200"),
        (80, "GET / HTTP/1.1\r\nHost: a\r\n\r\n".into(), 3, "HTTP/1.1 200"),
        (80, get("/silent"), 5, "HTTP/1.1 504"),
        (80, get("/gone"), 10, "HTTP/1.1 504"),
    ];
    thread::scope(|scope| {
        for (port, request, seconds, answer) in &rows {
            scope.spawn(move || {
                let (start, mut client) = (Instant::now(), Client::connect((GUEST, *port)));
                client.send(request);
                let rest =
                    client.read_to_end().unwrap_or_else(|error| error.kind().to_string().into());
                let text = String::from_utf8_lossy(&rest);
                assert!(text.starts_with(answer), "{request:?}: {text}");
                assert!(start.elapsed() >= Duration::from_secs(*seconds), "{request:?}");
            });
        }
        let (start, deaf) = (Instant::now(), send(&get("/large")));
        eventually("a reset", || deaf.0.get_ref().take_error().unwrap());
        assert!(start.elapsed() >= Duration::from_secs(4));
    });
}
