//! The proxy between HTTP/1 and HTTP/2, in both directions.

use pinnace_runtime::time;

use crate::{
    harness::{Connection, End, OK, Upstream, http2::*, pattern, seconds},
    http2::{LARGE, data_len, simulate},
};

const FORWARDED: [&str; 3] =
    ["x-forwarded-host: a", "x-forwarded-proto: https", "x-forwarded-for: 10.0.0.1"];
const CHUNKED: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";
const HEAD: [(&str, &str); 1] = [(":status", "200")];

#[test]
fn an_http_1_upstream_gets_a_host_one_cookie_header_and_chunks_for_an_unknown_length() {
    simulate(async |_| {
        let (mut listener, mut client) = (Upstream::listen(), Peer::open(true).await);
        let headers = [
            ("cookie", "a=1"),
            ("te", "trailers"),
            ("x-forwarded-for", "forged"),
            ("cookie", "b=2"),
        ];
        let stream = client.begin(&request("POST", "/api/é?q", &headers), false).await;
        client.send(DATA, END_STREAM, stream, b"body").await;
        let mut upstream = listener.accept().await;
        let expected =
            ["POST /api/é?q HTTP/1.1", "Host: a", "cookie: a=1; b=2", "Transfer-Encoding: chunked"];
        assert_eq!(upstream.read_lines().await[..4], expected);
        upstream.expect("4\r\nbody\r\n0\r\n\r\n").await;
        upstream
            .send(
                "HTTP/1.0 200 OK\r\nX-Case: A\r\nKeep-Alive: 1\r\nUpgrade: x\r\n\r\nuntil the end",
            )
            .await;
        upstream.shutdown();
        assert_eq!(
            client.next().await,
            Frame::headers(stream, &[":status: 200", "x-case: A"], false)
        );
        assert_eq!(client.read_body(stream).await, b"until the end");
    });
}

#[test]
fn nothing_that_http_2_forbids_reaches_an_upstream() {
    simulate(async |server| {
        let (mut listener, mut client) = (Upstream::listen(), Peer::open(true).await);
        let bad_headers = [
            ("x", "a\r\nEvil: 1"),
            ("x", "a\nb"),
            ("x", "a\0"),
            ("x", " a"),
            ("x", "a\t"),
            ("x\r\ny", "a"),
            ("x: y", "a"),
            ("x y", "a"),
            ("X", "a"),
            ("", "a"),
            ("transfer-encoding", "chunked"),
            ("connection", "close"),
            ("upgrade", "websocket"),
            ("keep-alive", "1"),
            ("proxy-connection", "close"),
            ("te", "gzip"),
            ("content-length", "1"),
            ("content-length", "+0"),
            ("host", "b"),
            (":path", "/"),
            (":protocol", "websocket"),
            (":status", "200"),
        ];
        let bad_pseudo = [
            (0, "GET /x HTTP/1.1\r\nX:"),
            (0, "G T"),
            (0, ""),
            (2, "a/b"),
            (2, "user@a"),
            (2, "a b"),
            (3, "/api HTTP/1.0"),
            (3, "/api\tx"),
            (3, "/api#x"),
            (3, "api"),
            (3, "http://b/api"),
            (3, "*"),
            (3, ""),
        ];
        let mut requests = Vec::from_iter(bad_headers.map(|it| request("GET", "/api", &[it])));
        for (index, value) in bad_pseudo {
            requests.push_mut(request("GET", "/api", &[]))[index].1 = value;
        }
        requests.push(request("GET", "/api", &[("content-length", "0"); 2]));
        requests.push(request("GET", "/api", &[("host", "a"); 2]));
        for headers in &requests {
            let stream = client.begin(headers, true).await;
            assert_eq!(client.next().await, Frame::Reset(stream, PROTOCOL_ERROR), "{headers:?}");
        }
        assert!(listener.try_accept().await.is_none());
        assert_eq!(server.metric("http_responses_total{class=\"4xx\"}"), requests.len() as u64);
        client.assert_serves().await;
    });
}

#[test]
fn a_body_that_is_not_of_its_declared_length_cannot_pass_for_a_request() {
    simulate(async |_| {
        let (mut listener, mut client) = (Upstream::listen(), Peer::open(true).await);
        for (declared, flags) in [("0", 0), ("2", 0), ("30", END_STREAM)] {
            let stream = client
                .begin(&request("POST", "/api", &[("content-length", declared)]), false)
                .await;
            let mut upstream = listener.accept().await;
            upstream.read_lines().await;
            client.send(DATA, flags, stream, b"abGET / HTTP/1.0\r\n\r\n").await;
            assert_eq!(client.next().await, Frame::Reset(stream, PROTOCOL_ERROR));
            assert_eq!(upstream.end().await, End::Closed);
        }
    });
}

#[test]
fn trailers_pass_between_an_http_2_client_and_an_http_1_upstream() {
    simulate(async |_| {
        let (mut listener, mut client) = (Upstream::listen(), Peer::with_window(2).await);
        let headers = [("trailer", "x-sum, host, authorization"), ("content-length", "1")];
        let stream = client.begin(&request("POST", "/api", &headers), false).await;
        client.send_data(stream, b"a").await;
        let trailers =
            [("x-sum", "1"), ("host", "b"), ("authorization", "x"), ("x-unannounced", "1")];
        client.send_headers(stream, &trailers, true).await;
        let mut upstream = listener.accept().await;
        assert!(upstream.read_lines().await.contains(&"Transfer-Encoding: chunked".into()));
        upstream.expect("1\r\na\r\n0\r\nx-sum: 1\r\n\r\n").await;
        // The body uses up the window, and its end needs none.
        upstream
            .send(format!(
                "{CHUNKED}2\r\nok\r\n0\r\nContent-Length: 9\r\nX-Sum: {}\r\n\r\n",
                "2".repeat(99)
            ))
            .await;
        assert_eq!(client.read_status(stream).await, 200);
        let frames = client.next_few().await;
        assert_eq!(data_len(&frames, stream), 2);
        assert_eq!(
            frames.last(),
            Some(&Frame::headers(stream, &[&format!("x-sum: {}", "2".repeat(99))], true))
        );
    });
}

#[test]
fn an_http_1_client_reaches_an_http_2_upstream_with_chunks_and_trailers() {
    simulate(async |_| {
        let (mut listener, mut client) = (Upstream::listen(), Connection::open(true).await);
        let head = "POST /grpc/m?q HTTP/1.1\r\nHost: a\r\nX-Case: A\r\nConnection: TE, x-hop\r\nX-Hop: 1\r\nKeep-Alive: 1\r\n\
                    TE: trailers\r\nTrailer: X-Sum\r\nTransfer-Encoding: chunked\r\n\r\n";
        client.send(head).await;
        let (mut upstream, head) = Peer::accept_request(&mut listener).await;
        let expected = [
            ":method: POST",
            ":scheme: http",
            ":authority: a",
            ":path: /grpc/m?q",
            "x-case: A",
            "trailer: X-Sum",
            "te: trailers",
        ];
        assert_eq!(head, Frame::headers(1, &[&expected[..], &FORWARDED].concat(), false));
        client.send("2\r\nab\r\n0\r\nX-Sum: 1\r\n\r\n").await;
        assert_eq!(
            upstream.next_few().await,
            [Frame::Data(1, b"ab".into(), false), Frame::headers(1, &["x-sum: 1"], true)]
        );
        upstream.send_headers(1, &[(":status", "103")], false).await;
        upstream
            .send_headers(
                1,
                &[(":status", "201"), ("content-length", "2"), ("trailer", "x-sum")],
                false,
            )
            .await;
        upstream.send(DATA, 8, 1, b"\x01ok\0").await;
        upstream.send_headers(1, &[("x-sum", "2")], true).await;
        assert_eq!(client.read_head().await.status, 201);
        client.expect("2\r\nok\r\n0\r\nx-sum: 2\r\n\r\n").await;
    });
}

#[test]
fn a_conversation_lasts_while_either_side_speaks() {
    simulate(async |_| {
        let (mut listener, mut client) = (Upstream::listen(), Peer::open(true).await);
        let stream = client.begin(&request("POST", "/grpc", &[]), false).await;
        let (mut upstream, _) = Peer::accept_request(&mut listener).await;
        upstream.send_headers(1, &HEAD, false).await;
        assert_eq!(client.read_status(stream).await, 200);
        for is_client_s_turn in [true, true, false, false, false, true] {
            time::sleep(seconds(59)).await;
            let (from, to) = if is_client_s_turn {
                (&mut client, &mut upstream)
            } else {
                (&mut upstream, &mut client)
            };
            from.send_data(1, b"message").await;
            assert_eq!(to.next().await, Frame::Data(1, b"message".into(), false));
        }
        assert_eq!(client.next_in(60).await, Frame::Reset(stream, INTERNAL_ERROR));
        assert_eq!(upstream.connection.end().await, End::Reset);
    });
}

#[test]
fn a_connection_to_an_http_2_upstream_is_reused_until_that_sends_goaway() {
    simulate(async |server| {
        let (mut listener, mut client) = (Upstream::listen(), Peer::open(true).await);
        client.send_get("/grpc").await;
        let (mut upstream, _) = Peer::accept_request(&mut listener).await;
        for stream in [1, 3] {
            // gRPC's errors are a head alone.
            upstream.send_headers(stream, &[(":status", "200"), ("grpc-status", "5")], true).await;
            assert_eq!(
                client.next().await,
                Frame::headers(
                    stream,
                    &[":status: 200", "grpc-status: 5", "content-length: 0"],
                    true
                )
            );
            upstream.send(PING, 0, 0, &[0; 8]).await;
            time::sleep(seconds(1)).await;
            assert_eq!(upstream.next().await, Frame::PingAck);
            client.begin(&request("POST", "/grpc", &[]), true).await;
            assert!(
                matches!(upstream.next().await, Frame::Headers(id, _, true) if id == stream + 2)
            );
        }
        // Even a POST is sent again if it was not processed.
        upstream.send(GOAWAY, 0, 0, &[0, 0, 0, 3, 0, 0, 0, 0]).await;
        let (mut upstream, _) = Peer::accept_request(&mut listener).await;
        upstream.send_headers(1, &HEAD, true).await;
        assert_eq!(client.read_status(5).await, 200);
        assert_eq!(server.metric("upstream_requests_total{connection=\"reused\"}"), 2);
    });
}

#[test]
fn the_proxy_keeps_to_an_upstream_s_windows() {
    simulate(async |_| {
        let (mut listener, mut client) = (Upstream::listen(), Connection::http().await);
        client.send("PUT /grpc HTTP/1.1\r\nHost: a\r\nContent-Length: 70000\r\n\r\n").await;
        let (mut upstream, _) = Peer::accept_request(&mut listener).await;
        client.send(pattern(70_000)).await;
        assert_eq!(data_len(&upstream.next_few().await, 1), DEFAULT_WINDOW);
        upstream.open_window(1, LARGE).await;
        upstream.open_window(0, 65).await;
        assert_eq!(data_len(&upstream.next_few().await, 1), 65);
        upstream.open_window(0, LARGE).await;
        assert!(upstream.read_body(1).await == pattern(70_000)[65_600..]);
    });
}

#[test]
fn a_bad_response_from_an_http_2_upstream_gives_502_or_a_reset() {
    simulate(async |_| {
        let (mut listener, mut client) = (Upstream::listen(), Peer::open(true).await);
        for headers in [
            &[("x", "1")][..],
            &[(":status", "101")],
            &[(":status", "20")],
            &[(":status", "200"), ("x", "a\r\nb: c")],
            &[(":status", "200"), ("transfer-encoding", "chunked")],
            &[(":status", "200"), ("content-length", "1")],
        ] {
            let stream = client.send_get("/grpc").await;
            let (mut upstream, _) = Peer::accept_request(&mut listener).await;
            upstream.send_headers(1, headers, true).await;
            assert_eq!(client.read_response(stream).await.0, 502, "{headers:?}");
        }
        for (kind, flags, payload) in
            [(RST_STREAM, 0, &[0; 4][..]), (DATA, END_STREAM, b"a"), (DATA, 0, b"abc")]
        {
            let stream = client.send_get("/grpc").await;
            let (mut upstream, _) = Peer::accept_request(&mut listener).await;
            upstream.send_headers(1, &[(":status", "200"), ("content-length", "2")], false).await;
            assert_eq!(client.read_status(stream).await, 200);
            upstream.send(kind, flags, 1, payload).await;
            assert_eq!(client.next().await, Frame::Reset(stream, INTERNAL_ERROR));
        }
        // An upstream that speaks HTTP/1.
        let stream = client.send_get("/grpc").await;
        let mut upstream = listener.accept().await;
        upstream.send(OK).await;
        assert_eq!(client.read_response(stream).await.0, 502);
    });
}

#[test]
fn a_route_s_timeout_ends_a_silent_conversation_with_an_http_1_upstream_too() {
    simulate(async |_| {
        let (mut listener, mut client) = (Upstream::listen(), Peer::open(true).await);
        let stream = client.begin(&request("POST", "/api", &[]), false).await;
        let mut upstream = listener.accept().await;
        upstream.send(CHUNKED).await;
        assert_eq!(client.read_status(stream).await, 200);
        assert_eq!(client.next_in(60).await, Frame::Reset(stream, INTERNAL_ERROR));
    });
}
