//! The reverse proxy, which is also the handler that reads a request's body.

use std::{
    io::{BufRead, BufReader},
    net::TcpListener,
    thread,
    time::Instant,
};

use pinnace_e2e::{Client, Process, TAP_FLAGS, TIMEOUT, Testbed, eventually};
use rustix::{
    io::Errno,
    net::{RecvFlags, recv},
};

use crate::{allow_descriptors, padded, send, serve, serving, within};

const SETTINGS: &str = "route = [{ path = '/api', proxy = 'http://10.0.0.1:3000', timeout = 600 }]";
const GET: &str = "GET /api HTTP/1.1\r\nHost: a\r\n\r\n";
const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n";

fn listen() -> TcpListener {
    let listener = TcpListener::bind("10.0.0.1:3000").unwrap();
    listener.set_nonblocking(true).unwrap();
    listener
}

fn accept(listener: &TcpListener) -> Option<Client> {
    let stream = listener.accept().ok()?.0;
    stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    Some(Client(BufReader::new(stream)))
}

/// Reads up to and with this line. False if the connection ends first.
fn read_to(upstream: &mut Client, last: &str) -> bool {
    (&mut upstream.0).lines().map_while(Result::ok).any(|line| line == last)
}

#[test]
fn requests_and_replies_pass_at_each_limit_and_not_past_it() {
    let bed = Testbed::new();
    let (_server, listener) = (serve(&bed, SETTINGS, ""), listen());
    let chunked = |body: String| {
        let head = "POST /api HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n";
        (format!("{head}{body}"), OK.to_owned())
    };
    let body = |len| chunked(format!("{len:x}\r\n{}\r\n0\r\n\r\n", "a".repeat(len)));
    let extension = |len| chunked(format!("1{}\r\na\r\n0\r\n\r\n", padded(";~", len)));
    let trailer = |len| chunked(format!("0\r\n{}\r\n\r\n", padded("X: ~", len)));
    let head = |len| (padded("GET /api HTTP/1.1\r\nHost: a\r\nX: ~\r\n\r\n", len), OK.to_owned());
    let with = |fields: &str| OK.replace("\r\n\r\n", &format!("\r\n{fields}\r\n"));
    // The server's own two fields take the place of these.
    let own = "Server: another\r\nDate: Thu, 01 Jan 1970 00:00:00 GMT\r\nX: ~\r\n";
    let response = |len| (GET.to_owned(), padded(&with(own), len));
    let fields = |count: usize| (GET.to_owned(), with(&"X: y\r\n".repeat(count - 1)));
    let status = |(request, response): (String, String)| {
        let last = if request.starts_with("POST") { "0" } else { "" };
        let client = thread::spawn(move || send(&request).read_response().status);
        let upstream = eventually("the proxy", || {
            accept(&listener).map(Some).or_else(|| client.is_finished().then_some(None))
        });
        // It closes only when the client has its answer, and so is not used again.
        let _upstream = upstream.map(|mut upstream| {
            if read_to(&mut upstream, last) {
                upstream.send(&response);
            }
            upstream
        });
        client.join().unwrap()
    };
    let rows: [(_, &dyn Fn(_) -> _, _, _); 6] = [
        ("body", &body, 1 << 20, 413),
        ("extension", &extension, 16 << 10, 413),
        ("trailer", &trailer, 16 << 10, 413),
        ("head", &head, 16 << 10, 431),
        ("the response's head", &response, 16 << 10, 502),
        ("the response's fields", &fields, 100, 502),
    ];
    for (name, exchange, limit, refusal) in rows {
        assert_eq!([limit, limit + 1].map(exchange).map(status), [200, refusal], "{name}");
    }
    // This one has no room left for them.
    assert_eq!(status((GET.to_owned(), padded(&with("X: ~\r\n"), 16 << 10))), 502);
}

#[test]
fn a_routes_fields_count_once_in_the_head() {
    let bed = Testbed::new();
    let settings = SETTINGS.replace(" }", &format!(", headers.A = '{}' }}", "a".repeat(4000)));
    let (_server, listener) = (serve(&bed, &settings, ""), listen());
    let status = |len| {
        let mut client = send(GET);
        let mut upstream = eventually("the proxy", || accept(&listener));
        assert!(read_to(&mut upstream, ""));
        let fields = format!("\r\nConnection: close\r\nX: {}\r\n\r\n", "x".repeat(len));
        upstream.send(&OK.replace("\r\n\r\n", &fields));
        client.read_response().status
    };
    assert_eq!([12_200, 12_400].map(status), [200, 502]);
}

/// Whether bytes wait to be read, or `None` at the end.
fn has_bytes(end: &Client) -> Option<bool> {
    match recv(end.0.get_ref(), &mut [0], RecvFlags::PEEK | RecvFlags::DONTWAIT) {
        Ok((len, _)) => (len > 0).then_some(true),
        Err(error) => (error == Errno::AGAIN).then_some(false),
    }
}

/// Makes a request. Unless the proxy answers by itself, this also returns the upstream's end, and
/// whether that is one of the `idle`.
fn call(listener: &TcpListener, idle: &mut Vec<Client>) -> (Client, Option<(Client, bool)>) {
    let (client, start) = (send(GET), Instant::now());
    while has_bytes(&client) == Some(false) {
        let old = idle.iter().rposition(|it| has_bytes(it) == Some(true));
        if let Some(mut upstream) = old.map(|place| idle.remove(place)).or_else(|| accept(listener))
        {
            assert!(read_to(&mut upstream, ""));
            return (client, Some((upstream, old.is_some())));
        }
        assert!(start.elapsed() < TIMEOUT);
        thread::yield_now();
    }
    (client, None)
}

/// A proxy with the default memory.
fn roomy(bed: &Testbed) -> (Process, TcpListener) {
    allow_descriptors(2048);
    bed.write("site/pinnace.toml", SETTINGS);
    (serving(bed, &within(264, format!("run site {TAP_FLAGS}"))), listen())
}

#[test]
fn three_quarters_of_the_places_may_wait_for_upstreams() {
    let bed = Testbed::new();
    let ((_server, listener), mut waiting) = (roomy(&bed), Vec::new());
    let mut refused = loop {
        match call(&listener, &mut Vec::new()) {
            (client, Some((upstream, _))) if waiting.len() < 700 => {
                waiting.push((client, upstream))
            }
            (client, _) => break client,
        }
    };
    // A quarter of 253 MiB, at about 40 + 48 KiB each, makes 736 places.
    assert!((520..=580).contains(&waiting.len()), "{}", waiting.len());
    assert_eq!(
        [refused.read_response().status, send(&GET.replace("/api", "/")).read_response().status],
        [503, 200]
    );
    for (client, upstream) in &mut waiting {
        upstream.send(OK);
        assert_eq!(client.read_response().status, 200);
    }
}

#[test]
fn of_257_connections_256_are_kept() {
    let bed = Testbed::new();
    let ((_server, listener), mut idle) = (roomy(&bed), Vec::new());
    // In a slow round, some are closed for their age.
    let reused = eventually("a round that finds all that were kept", || {
        let calls = Vec::from_iter((0..257).map(|_| call(&listener, &mut idle)));
        let mut reused = 0;
        for (mut client, upstream) in calls {
            let (mut upstream, is_old) = upstream.unwrap();
            upstream.send(OK);
            assert_eq!(client.read_response().status, 200);
            idle.push(upstream);
            reused += usize::from(is_old);
        }
        idle.retain(|it| has_bytes(it).is_some());
        (reused >= 256).then_some(reused)
    });
    assert_eq!(reused, 256);
}

#[test]
fn a_connection_is_kept_for_4_seconds() {
    let bed = Testbed::new();
    let (_server, listener) = (serve(&bed, SETTINGS, ""), listen());
    let (mut client, upstream) = call(&listener, &mut Vec::new());
    let (mut upstream, start) = (upstream.unwrap().0, Instant::now());
    upstream.send(OK);
    assert_eq!((client.read_response().status, upstream.read_to_end().unwrap()), (200, vec![]));
    assert!(start.elapsed().as_secs() >= 4);
}
