//! The limits of requests, over Linux's TCP and in a small memory. The simulation in
//! `unikernels/web/tests/simulation` has the other limits of HTTP and the proxy.

use pinnace_e2e::{Client, GUEST, Testbed};

use crate::{padded, serve};

#[test]
fn a_request_at_each_limit_is_served_and_one_past_it_ends_the_connection() {
    let bed = Testbed::new();
    let _server = serve(&bed, "", "");
    let line = |len| padded("GET /?~ HTTP/1.1\r\n", len) + "Host: a\r\n\r\n";
    let head = |len| padded("GET / HTTP/1.1\r\nHost: a\r\nX: ~\r\n\r\n", len);
    let headers =
        |count: usize| format!("GET / HTTP/1.1\r\nHost: a\r\n{}\r\n", "X: y\r\n".repeat(count - 1));
    let body = |len| format!("GET / HTTP/1.1\r\nHost: a\r\nContent-Length: {len}\r\n\r\n");
    let version = |minor| format!("GET / HTTP/1.{minor}\r\nHost: a\r\n\r\n");
    for (at, past, status) in [
        (line(8192), line(8193), 414),
        (head(16_384), head(16_385), 431),
        (headers(100), headers(101), 431),
        // The refusal does not wait for the body.
        (body(1 << 20) + &"a".repeat(1 << 20), body((1 << 20) + 1), 413),
        (version(1), version(2), 505),
    ] {
        let mut client = Client::connect((GUEST, 80));
        client.send(&at);
        assert_eq!([client.read_response().status, client.get("/").status], [200; 2], "{at:.60}");
        client.send(&past);
        assert_eq!(
            (client.read_response().status, client.read_to_end().unwrap()),
            (status, vec![]),
            "{past:.60}"
        );
    }
}
