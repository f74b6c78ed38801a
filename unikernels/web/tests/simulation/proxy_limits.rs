//! The limits of the reverse proxy, which is also the handler that reads a request's body.

use std::time::Duration;

use pinnace_runtime::time;

use crate::harness::{Connection, End, MARGIN, OK, Upstream, join, padded, seconds, simulate};

const SETTINGS: &str = "route = [{ path = '/api', proxy = 'http://10.0.0.1:3000' }]";
const CHUNKED: &str = "POST /api HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n";

/// Asserts that the upstream gets a body of `limit` that `chunks` encodes, and that one more is 413.
fn assert_chunked_limit(limit: usize, chunks: fn(usize) -> String, decoded_len: usize) {
    simulate(SETTINGS, async move |_| {
        let mut listener = Upstream::listen();
        for (len, status) in [(limit, 200), (limit + 1, 413)] {
            let client = async {
                let mut client = Connection::with_request(CHUNKED.to_owned() + &chunks(len)).await;
                assert_eq!(client.read_response().await.status, status);
                assert_eq!(client.is_silent_for(MARGIN).await, status == 200);
            };
            let upstream = async {
                let mut upstream = listener.accept().await;
                if status == 200 {
                    upstream.read_lines().await;
                    assert_eq!(upstream.read_chunked().await.len(), decoded_len);
                    upstream.send(response_with("Connection: close\r\n")).await;
                } else {
                    assert!(!upstream.read_to_end().await.0.ends_with(b"\r\n0\r\n\r\n"));
                }
            };
            join(client, upstream).await;
        }
    });
}

/// An empty 200 with these further header lines.
fn response_with(headers: &str) -> String {
    OK.replace("\r\n\r\n", &format!("\r\n{headers}\r\n"))
}

/// The status that a client gets when the upstream sends `response`.
async fn status_after(response: String) -> u16 {
    let (mut listener, mut client) = (Upstream::listen(), Connection::http().await);
    listener.accept_get(&mut client, "/api").await.send(response).await;
    client.read_response().await.status
}

#[test]
fn a_chunked_body_may_have_1_mib() {
    let chunks = |len| format!("{len:x}\r\n{}\r\n0\r\n\r\n", "a".repeat(len));
    assert_chunked_limit(1 << 20, chunks, 1 << 20);
}

#[test]
fn chunk_extensions_may_have_16_kib() {
    assert_chunked_limit(16 << 10, |len| format!("1{}\r\na\r\n0\r\n\r\n", padded(";~", len)), 1);
}

#[test]
fn trailers_may_have_16_kib() {
    assert_chunked_limit(16 << 10, |len| format!("0\r\n{}\r\n\r\n", padded("X: ~", len)), 0);
}

#[test]
fn a_bad_chunk_gives_400() {
    simulate(SETTINGS, async |_| {
        let _listener = Upstream::listen();
        let mut client = Connection::with_request(format!("{CHUNKED}z\r\n")).await;
        assert_eq!((client.read_response().await.status, client.end().await), (400, End::Closed));
    });
}

#[test]
fn a_request_head_of_16_kib_is_forwarded() {
    simulate(SETTINGS, async |_| {
        let mut listener = Upstream::listen();
        let head = |len| padded("GET /api HTTP/1.1\r\nHost: a\r\nX: ~\r\n\r\n", len);
        let mut client = Connection::with_request(head(16 << 10)).await;
        let mut upstream = listener.accept().await;
        assert_eq!(upstream.read_lines().await[2], head(16 << 10).lines().nth(2).unwrap());
        upstream.send(OK).await;
        assert_eq!(client.read_response().await.status, 200);
        client.send(head((16 << 10) + 1)).await;
        assert_eq!(client.read_response().await.status, 431);
    });
}

#[test]
fn a_response_head_may_have_16_kib_as_it_comes_and_with_the_headers_that_are_added() {
    simulate(SETTINGS, async |_| {
        // The service's own two headers replace these, and are as long.
        let replaced =
            response_with("Server: another\r\nDate: Thu, 01 Jan 1970 00:00:00 GMT\r\nX: ~\r\n");
        assert_eq!(status_after(padded(&replaced, 16 << 10)).await, 200);
        assert_eq!(status_after(padded(&replaced, (16 << 10) + 1)).await, 502);
        assert_eq!(status_after(padded(&response_with("X: ~\r\n"), 16 << 10)).await, 502);
    });
}

#[test]
fn a_response_may_have_100_headers() {
    simulate(SETTINGS, async |_| {
        for (count, status) in [(100, 200), (101, 502)] {
            assert_eq!(status_after(response_with(&"X: y\r\n".repeat(count - 1))).await, status);
        }
    });
}

#[test]
fn a_routes_headers_count_once_in_the_response_head() {
    let settings = SETTINGS.replace(" }", &format!(", headers.A = '{}' }}", "a".repeat(4000)));
    simulate(&settings, async |_| {
        for (len, status) in [(12_200, 200), (12_400, 502)] {
            let response = response_with(&format!("X: {}\r\n", "x".repeat(len)));
            assert_eq!(status_after(response).await, status);
        }
    });
}

#[test]
fn as_many_upstream_connections_are_kept_as_were_in_use() {
    simulate(SETTINGS, async |server| {
        let (mut listener, mut pairs) = (Upstream::listen(), Vec::new());
        for _ in 0..600 {
            let mut client = Connection::http().await;
            pairs.push((listener.accept_get(&mut client, "/api").await, client));
        }
        for (upstream, client) in &mut pairs {
            upstream.send(OK).await;
            assert_eq!(client.read_response().await.status, 200);
        }
        for (_, client) in &mut pairs {
            client.send_get("/api").await;
        }
        for (upstream, _) in &mut pairs {
            assert_eq!(upstream.read_lines().await[0], "GET /api HTTP/1.1");
        }
        assert_eq!(server.metric("upstream_requests_total{connection=\"reused\"}"), 600);
    });
}

#[test]
fn an_idle_upstream_connection_is_kept_for_4_seconds() {
    simulate(SETTINGS, async |_| {
        let mut client = Connection::http().await;
        let mut upstream = Upstream::listen().accept_get(&mut client, "/api").await;
        upstream.send(OK).await;
        time::sleep(seconds(4) - MARGIN).await;
        client.send_get("/api").await;
        assert_eq!(upstream.read_lines().await[0], "GET /api HTTP/1.1");
        upstream.send(OK).await;
        assert!(upstream.is_silent_for(seconds(4)).await);
        // Old connections are closed twice a second.
        assert!(!upstream.is_silent_for(Duration::from_millis(500) + MARGIN).await);
        assert_eq!(upstream.end().await, End::Closed);
    });
}
