//! The limits on requests and connections, each at its value and one past it.

use pinnace_runtime::time;

use crate::harness::{Connection, End, MARGIN, Project, join, padded, pattern, seconds, simulate};

/// Asserts that one connection is served `at_limit`, and then gets `status` for `past_limit` and is closed.
fn assert_limit(settings: &str, at_limit: String, past_limit: String, status: u16) {
    simulate(settings, async move |_| {
        let mut client = Connection::with_request(at_limit).await;
        assert_eq!([client.read_response().await.status, client.get("/").await.status], [200; 2]);
        client.send(past_limit).await;
        assert_eq!(
            (client.read_response().await.status, client.end().await),
            (status, End::Closed)
        );
    });
}

#[test]
fn a_request_line_may_have_8_kib() {
    let request = |len| padded("GET /?~ HTTP/1.1\r\n", len) + "Host: a\r\n\r\n";
    assert_limit("", request(8192), request(8193), 414);
}

#[test]
fn a_head_may_have_16_kib() {
    let request = |len| padded("GET / HTTP/1.1\r\nHost: a\r\nX: ~\r\n\r\n", len);
    assert_limit("", request(16_384), request(16_385), 431);
}

#[test]
fn a_head_may_have_100_headers() {
    let request =
        |count: usize| format!("GET / HTTP/1.1\r\nHost: a\r\n{}\r\n", "X: y\r\n".repeat(count - 1));
    assert_limit("", request(100), request(101), 431);
}

#[test]
fn a_body_may_have_max_body_bytes_and_a_longer_one_is_refused_before_it_is_sent() {
    let head = |len| format!("GET / HTTP/1.1\r\nHost: a\r\nContent-Length: {len}\r\n\r\n");
    for (settings, limit) in [("", 1 << 20), ("http.max_body = 10", 10), ("http.max_body = 0", 0)] {
        assert_limit(settings, head(limit) + &"a".repeat(limit), head(limit + 1), 413);
    }
}

#[test]
fn the_latest_version_is_http_1_1() {
    let request = |minor| format!("GET / HTTP/1.{minor}\r\nHost: a\r\n\r\n");
    assert_limit("", request(1), request(2), 505);
}

#[test]
fn an_ambiguous_or_unsupported_request_is_refused_and_its_connection_closed() {
    simulate("", async |_| {
        let with = |headers| format!("GET / HTTP/1.1\r\nHost: a\r\n{headers}\r\n\r\n");
        for (request, status) in [
            (with("Content-Length: 0\r\nContent-Length: 0"), 400),
            (with("Content-Length: 0\r\nTransfer-Encoding: chunked"), 400),
            (with("Transfer-Encoding: chunked, gzip"), 400),
            (with("X: folded\r\n header"), 400),
            (with("Host: b"), 400),
            ("GET / HTTP/1.1\r\n\r\n".into(), 400),
            ("GET /#a HTTP/1.1\r\nHost: a\r\n\r\n".into(), 400),
            (with("Expect: more"), 417),
            (with("Transfer-Encoding: gzip, chunked"), 501),
            ("CONNECT a:80 HTTP/1.1\r\nHost: a\r\n\r\n".into(), 501),
        ] {
            let mut client = Connection::with_request(&request).await;
            let outcome = (client.read_response().await.status, client.end().await);
            assert_eq!(outcome, (status, End::Closed), "{request:?}");
        }
    });
}

#[test]
fn a_skipped_body_that_is_malformed_or_too_long_closes_the_connection() {
    simulate("http.max_body = 4", async |_| {
        for (chunks, stays_open) in
            [("4\r\nfour\r\n0\r\n\r\n", true), ("5\r\n", false), ("z\r\n", false)]
        {
            let head = "GET / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n";
            let mut client = Connection::with_request(head).await;
            assert_eq!(client.read_response().await.status, 200);
            client.send(chunks).await;
            if stays_open {
                assert_eq!(client.get("/").await.status, 200);
            } else {
                assert_eq!(client.end().await, End::Closed, "{chunks:?}");
            }
        }
    });
}

#[test]
fn over_16_ranges_or_more_bytes_than_the_file_has_get_the_whole_file() {
    Project::new("").file("file", pattern(100)).simulate(async |_| {
        let many = |count| Vec::from_iter((0..count).map(|at| format!("{at}-{at}"))).join(",");
        let get = async |ranges: String| {
            let request = format!("GET /file HTTP/1.1\r\nHost: a\r\nRange: bytes={ranges}\r\n\r\n");
            Connection::with_request(request).await.read_response().await
        };
        for (at, past) in [(many(16), many(17)), ("0-49,50-99".into(), "0-50,50-99".into())] {
            let (at, past) = (get(at).await, get(past).await);
            assert_eq!((at.status, past.status, past.body), (206, 200, pattern(100)));
        }
    });
}

#[test]
fn past_max_connections_a_client_is_ignored_until_there_is_room() {
    let project = Project::new("http = { max_connections = 8, send_timeout = 600 }");
    project.file("large", pattern(512 << 10)).simulate(async |server| {
        // A connection with a response under way is not reset to make room.
        let download = async || {
            let mut client = Connection::http().await;
            client.send_get("/large").await;
            assert_eq!(client.read_head().await.status, 200);
            client
        };
        let mut held = Vec::new();
        for _ in 0..8 {
            held.push(download().await);
        }
        assert_eq!(server.dropped("connection_limit"), 0);
        let make_room = async {
            time::sleep(seconds(5)).await;
            assert!(server.dropped("connection_limit") > 0);
            assert_eq!(server.metric("tcp_connections"), 8);
            held.pop();
            time::now()
        };
        let (served, freed) = join(async { (download().await, time::now()).1 }, make_room).await;
        assert!(served > freed);
        assert_eq!(server.dropped("connection_shed"), 0);
    });
}

#[test]
fn near_max_connections_those_that_wait_for_a_request_are_reset_to_make_room() {
    let settings = "http = { max_connections = 32, header_timeout = 600, body_timeout = 600 }";
    for sent in ["", "GET / HT", "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\n"] {
        simulate(settings, async move |server| {
            let mut idle = Vec::new();
            for _ in 0..32 {
                let mut client = Connection::with_request(sent).await;
                if sent.starts_with("POST") {
                    assert_eq!(client.read_response().await.status, 405);
                }
                idle.push(client);
            }
            time::sleep(seconds(1) / 2).await;
            assert_eq!(
                (server.metric("tcp_connections"), server.dropped("connection_shed")),
                (32, 0)
            );
            assert_eq!(Connection::http().await.get("/").await.status, 200);
            let mut resets = 0;
            for client in &mut idle {
                if !client.is_silent_for(MARGIN).await {
                    assert_eq!(client.end().await, End::Reset);
                    resets += 1;
                }
            }
            assert!(resets > 0 && resets == server.dropped("connection_shed"), "{sent:?}");
        });
    }
}
