//! What the reverse proxy forwards, which connections it reuses, and how it reports failures.

use crate::harness::{Connection, End, MARGIN, OK, Upstream, join, pattern, seconds, simulate};

const SETTINGS: &str = r#"
[https]
redirect = false

[[route]]
path = "/api"
proxy = "http://10.0.0.1:3000"

[[route]]
path = "/v2"
proxy = "http://[fd00::1]:3000/"

[[route]]
path = "/short-timeout"
proxy = "http://10.0.0.1:3000"
timeout = 1
"#;

/// Sends a 200 from `upstream`, and asserts that `client` gets it.
async fn respond(upstream: &mut Connection, client: &mut Connection) {
    upstream.send("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok").await;
    assert_eq!(client.read_response().await.status_and_text(), (200, "ok"));
}

#[test]
fn the_upstream_gets_forwarding_headers_that_the_client_cannot_forge() {
    simulate(SETTINGS, async |_| {
        let mut listener = Upstream::listen();
        for (is_secure, scheme) in [(false, "http"), (true, "https")] {
            let mut client = Connection::open(is_secure).await;
            let request = "GET /api/a%2Fb?c HTTP/1.1\r\nHost: example.test\r\nCookie: a=b\r\n\
                X-Forwarded-For: 192.0.2.1\r\nX_Forwarded_Proto: ftp\r\nForwarded: for=192.0.2.1\r\n\
                X-Real-IP: 192.0.2.1\r\nProxy: http://192.0.2.1\r\nX-Hop: 1\r\nUpgrade: h2c\r\n\
                Connection: X-Hop, X-Forwarded-Host, upgrade\r\nTE: trailers\r\n\r\n";
            client.send(request).await;
            let expected = [
                "GET /api/a%2Fb?c HTTP/1.1",
                "Host: example.test",
                "Cookie: a=b",
                "X-Forwarded-Host: example.test",
                &format!("X-Forwarded-Proto: {scheme}"),
                "X-Forwarded-For: 10.0.0.1",
            ];
            assert_eq!(listener.accept().await.read_lines().await, expected);
        }
    });
}

#[test]
fn the_client_gets_no_interim_response_and_no_hop_by_hop_header() {
    simulate(SETTINGS, async |_| {
        let mut client = Connection::http().await;
        let mut upstream = Upstream::listen().accept_get(&mut client, "/api").await;
        let response = "HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 418 Tea\r\nServer: secret\r\n\
            Set-Cookie: a\r\nSet-Cookie: b\r\nConnection: X-Hop\r\nX-Hop: 1\r\n\
            Keep-Alive: timeout=5\r\nContent-Length: 0\r\n\r\n";
        upstream.send(response).await;
        let expected = [
            "HTTP/1.1 418 ",
            "Server: pinnace",
            "Date: Tue, 01 Jan 2030 00:00:00 GMT",
            "Set-Cookie: a",
            "Set-Cookie: b",
            "Content-Length: 0",
        ];
        assert_eq!(client.read_lines().await, expected);
    });
}

#[test]
fn a_path_in_the_upstreams_url_replaces_the_routes() {
    simulate(SETTINGS, async |_| {
        let (mut listener, mut client) = (Upstream::listen(), Connection::http().await);
        client.send_get("/v2/users?7").await;
        let mut upstream = listener.accept().await;
        assert_eq!(upstream.read_lines().await[0], "GET /users?7 HTTP/1.1");
        respond(&mut upstream, &mut client).await;
    });
}

#[test]
fn a_path_that_an_upstream_could_read_differently_is_not_forwarded() {
    simulate(SETTINGS, async |_| {
        let mut listener = Upstream::listen();
        for path in ["/x/../api/a", "/api/a/%2e%2e/b", "/api%2fa", "/api/..#", "/api/a\\b"] {
            assert_eq!(Connection::http().await.get(path).await.status, 400, "{path}");
        }
        assert!(listener.try_accept().await.is_none());
    });
}

#[test]
fn an_upstream_connection_is_reused_for_another_client() {
    simulate(SETTINGS, async |server| {
        let (mut first, mut second) = (Connection::http().await, Connection::http().await);
        let mut upstream = Upstream::listen().accept_get(&mut first, "/api").await;
        respond(&mut upstream, &mut first).await;
        second.send_get("/api/second").await;
        assert_eq!(upstream.read_lines().await[0], "GET /api/second HTTP/1.1");
        respond(&mut upstream, &mut second).await;
        let requests =
            |kind| server.metric(&format!("upstream_requests_total{{connection=\"{kind}\"}}"));
        assert_eq!(["new", "reused"].map(requests), [1, 1]);
    });
}

#[test]
fn only_a_safe_request_without_a_body_is_retried_when_a_reused_connection_closes() {
    for (method, body, is_retried) in [
        ("GET", "", true),
        ("PUT", "", false),
        ("DELETE", "", false),
        ("POST", "", false),
        ("PATCH", "", false),
        ("PUT", "body", false),
    ] {
        simulate(SETTINGS, async move |_| {
            let (mut listener, mut client) = (Upstream::listen(), Connection::http().await);
            let mut upstream = listener.accept_get(&mut client, "/api").await;
            respond(&mut upstream, &mut client).await;
            let length = if body.is_empty() { "" } else { "Content-Length: 4\r\n" };
            client.send(format!("{method} /api HTTP/1.1\r\nHost: a\r\n{length}\r\n{body}")).await;
            let head = upstream.read_lines().await;
            upstream.expect(body).await;
            drop(upstream);
            let retry = listener.try_accept().await;
            assert_eq!(retry.is_some(), is_retried, "{method} {body}");
            if let Some(mut upstream) = retry {
                assert_eq!(upstream.read_lines().await, head);
                respond(&mut upstream, &mut client).await;
            } else {
                assert_eq!(client.read_response().await.status, 502);
            }
        });
    }
}

#[test]
fn a_connection_that_carried_a_body_is_reused_only_after_post_put_and_patch() {
    for (method, is_reused) in
        [("POST", true), ("PUT", true), ("PATCH", true), ("GET", false), ("DELETE", false)]
    {
        simulate(SETTINGS, async move |_| {
            let mut listener = Upstream::listen();
            let request =
                format!("{method} /api HTTP/1.1\r\nHost: a\r\nContent-Length: 5\r\n\r\nGET /");
            let mut client = Connection::with_request(request).await;
            let mut upstream = listener.accept().await;
            let announces_close = upstream.read_lines().await.contains(&"Connection: close".into());
            upstream.expect("GET /").await;
            respond(&mut upstream, &mut client).await;
            assert_eq!(announces_close, !is_reused, "{method}");
            client.send_get("/api").await;
            if !is_reused {
                assert_eq!(upstream.end().await, End::Closed);
                upstream = listener.accept().await;
            }
            assert_eq!(upstream.read_lines().await[0], "GET /api HTTP/1.1");
        });
    }
}

#[test]
fn an_upstream_that_refuses_closes_or_sends_a_malformed_head_gives_502() {
    simulate(SETTINGS, async |server| {
        assert_eq!(Connection::http().await.get("/api").await.status, 502);
        let mut listener = Upstream::listen();
        for response in [
            "",
            "SSH-2.0-OpenSSH\r\n",
            "HTTP/1.1 200 OK\r\nContent-",
            "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\n\r\n",
            "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab",
            "HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
            "HTTP/1.1 200 OK\r\nContent-Length:\r\n\r\n",
            "HTTP/1.1 099 Odd\r\n\r\n",
            &format!("HTTP/1.1 200 OK\r\nA: {}\r\n\r\n", "a".repeat(17_000)),
        ] {
            let mut client = Connection::http().await;
            listener.accept_get(&mut client, "/api").await.send(response).await;
            assert_eq!(client.read_response().await.status, 502, "{response:.80}");
        }
        assert_eq!(server.metric("upstream_failures_total{cause=\"error\"}"), 10);
    });
}

#[test]
fn the_client_is_reset_if_the_upstream_stalls_or_closes_in_the_middle_of_a_body() {
    simulate(SETTINGS, async |_| {
        let mut listener = Upstream::listen();
        for (header, piece) in
            [("Content-Length: 9", "half"), ("Transfer-Encoding: chunked", "4\r\nhalf\r\n")]
        {
            for stalls in [false, true] {
                let mut client = Connection::http().await;
                let mut upstream = listener.accept_get(&mut client, "/short-timeout").await;
                upstream.send(format!("HTTP/1.1 200 OK\r\n{header}\r\n\r\n{piece}")).await;
                assert_eq!(client.read_head().await.status, 200);
                client.expect(piece).await;
                if stalls {
                    client.assert_next_event_in(1).await
                } else {
                    drop(upstream)
                }
                assert_eq!(client.end().await, End::Reset, "{header}");
            }
        }
    });
}

#[test]
fn each_piece_of_both_bodies_is_forwarded_before_the_next_is_sent() {
    simulate(SETTINGS, async |_| {
        let mut listener = Upstream::listen();
        for is_secure in [false, true] {
            let mut client = Connection::open(is_secure).await;
            let head = "POST /short-timeout HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\n\
                Transfer-Encoding: chunked\r\n\r\n";
            client.send(head).await;
            assert_eq!(client.read_head().await.status, 100);
            let mut upstream = listener.accept().await;
            assert!(upstream.read_lines().await.contains(&"Transfer-Encoding: chunked".into()));
            upstream.send("HTTP/1.0 200 OK\r\n\r\n").await;
            assert_eq!(client.read_head().await.header("transfer-encoding"), "chunked");
            for pause in [0, 5] {
                // The upstream's timeout does not run while the proxy waits for the client.
                assert!(client.is_silent_for(seconds(pause)).await);
                client.send("04;x=y\r\nping\r\n").await;
                upstream.expect("4\r\nping\r\n").await;
                upstream.send("pong").await;
                client.expect("4\r\npong\r\n").await;
            }
            client.send("0\r\nTrailer: dropped\r\n\r\n").await;
            upstream.expect("0\r\n\r\n").await;
            drop(upstream);
            client.expect("0\r\n\r\n").await;
            assert_eq!(client.get("/").await.status_and_text(), (200, "home\n"));
        }
    });
}

#[test]
fn bodies_that_fill_every_buffer_arrive_whole() {
    simulate(SETTINGS, async |_| {
        let (mut listener, body) = (Upstream::listen(), pattern(1 << 20));
        let with_body = |start| {
            [format!("{start}\r\nContent-Length: {}\r\n\r\n", body.len()).as_bytes(), &body]
                .concat()
        };
        let (request, response) =
            (with_body("PUT /api HTTP/1.1\r\nHost: a"), with_body("HTTP/1.1 200 OK"));
        let client = async { Connection::with_request(request).await.read_response().await.body };
        let upstream = async {
            let mut upstream = listener.accept().await;
            upstream.read_lines().await;
            let uploaded = upstream.read_exact(body.len()).await;
            upstream.send(response).await;
            uploaded
        };
        let (downloaded, uploaded) = join(client, upstream).await;
        assert!(uploaded == body && downloaded == body);
    });
}

#[test]
fn a_response_may_have_more_chunk_framing_than_a_request() {
    simulate(SETTINGS, async |_| {
        let mut client = Connection::http().await;
        let mut upstream = Upstream::listen().accept_get(&mut client, "/api").await;
        let chunks = "00000001\r\nx\r\n".repeat(4000);
        upstream
            .send(format!("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n{chunks}0\r\n\r\n"))
            .await;
        assert_eq!(client.read_response().await.status_and_text(), (200, &*"x".repeat(4000)));
    });
}

#[test]
fn the_upstreams_connection_is_closed_when_the_client_closes_or_half_closes() {
    simulate(SETTINGS, async |_| {
        let mut listener = Upstream::listen();
        for (is_secure, is_half) in [(false, false), (false, true), (true, false), (true, true)] {
            let mut client = Connection::open(is_secure).await;
            let mut upstream = listener.accept_get(&mut client, "/api").await;
            assert!(upstream.is_silent_for(MARGIN).await);
            if is_half {
                client.shutdown()
            } else {
                drop(client)
            }
            assert_eq!(upstream.end().await, End::Closed);
        }
    });
}

#[test]
fn an_upstream_may_respond_before_it_has_the_whole_body() {
    simulate(SETTINGS, async |_| {
        let mut listener = Upstream::listen();
        let request = "POST /api HTTP/1.1\r\nHost: a\r\nContent-Length: 10\r\n\r\n12345";
        let mut client = Connection::with_request(request).await;
        let mut upstream = listener.accept().await;
        upstream.read_lines().await;
        upstream.send("HTTP/1.1 401 Unauthorized\r\nContent-Length: 0\r\n\r\n").await;
        assert_eq!(client.read_response().await.status, 401);
        // The upstream would take the next request for the rest of the body, so it gets none.
        assert_eq!(upstream.read_to_end().await, (b"12345".into(), End::Closed));
        client.send("67890").await;
        assert_eq!(client.get("/").await.status, 200);
    });
}

#[test]
fn a_drain_waits_for_a_proxied_request_and_closes_idle_connections() {
    simulate(SETTINGS, async |server| {
        let (mut idle, mut client) = (Connection::http().await, Connection::http().await);
        let mut upstream = Upstream::listen().accept_get(&mut client, "/api").await;
        server.guest.drain();
        assert_eq!(idle.end().await, End::Closed);
        assert!(client.is_silent_for(seconds(5)).await);
        assert_eq!(server.guest.status(), None);
        upstream.send(OK).await;
        let response = client.read_response().await;
        assert_eq!((response.status, response.header("connection")), (200, "close"));
        assert_eq!(server.guest.exited().await, 0);
    });
}
