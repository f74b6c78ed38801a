//! Each limit of HTTP/2, at its value and just past it, against a client and against an upstream.

use crate::{
    harness::{Server, Upstream, http2::*, pattern},
    http2::simulate,
};

/// What the pseudo-headers of a `GET /` count towards the limit on a head.
const PSEUDO_LEN: usize = ":methodGET:schemehttps:authoritya:path/".len() + 4 * 4;

fn closed_for_a_limit(server: &Server) -> u64 {
    server.metric("http2_connection_errors_total{cause=\"limit\"}")
}

async fn status_with(client: &mut Peer, path: &str, headers: &[(&str, &str)]) -> u16 {
    let stream = client.begin(&request("GET", path, headers), true).await;
    client.read_response(stream).await.0
}

#[test]
fn a_client_may_have_128_streams() {
    simulate(async |_| {
        let mut client = Peer::with_window(0).await;
        for _ in 0..128 {
            let stream = client.send_get("/").await;
            assert_eq!(client.read_status(stream).await, 200);
        }
        let extra = client.send_get("/").await;
        assert_eq!(client.next().await, Frame::Reset(extra, REFUSED_STREAM));
        client.reset(1, CANCEL).await;
        let stream = client.send_get("/").await;
        assert_eq!(client.read_status(stream).await, 200);
    });
}

#[test]
fn a_head_may_have_16_kib_and_100_headers_and_a_path_of_8_kib() {
    simulate(async |_| {
        let mut client = Peer::open(true).await;
        for (extra, [head, path]) in [(0, [200, 404]), (1, [431, 414])] {
            let value = "v".repeat((16 << 10) - PSEUDO_LEN - 5 + extra);
            assert_eq!(status_with(&mut client, "/", &[("x", &value)]).await, head);
            assert_eq!(status_with(&mut client, "/", &vec![("x", "v"); 100 + extra]).await, head);
            let long = format!("/{}", "p".repeat((8 << 10) - 1 + extra));
            assert_eq!(status_with(&mut client, &long, &[]).await, path);
        }
        // Browsers send each cookie as a header, and they count as one joined header.
        assert_eq!(status_with(&mut client, "/", &[("cookie", "a=b"); 2000]).await, 200);
    });
}

#[test]
fn a_header_block_may_have_32_kib_and_16_continuation_frames() {
    simulate(async |server| {
        for (value_len, frames, is_allowed) in
            [(0, 17, true), (0, 18, false), (32_755, 3, true), (32_756, 3, false)]
        {
            let mut client = Peer::open(true).await;
            let mut block = client.encode(&request("GET", "/", &[("x", &"v".repeat(value_len))]));
            if value_len > 0 {
                assert_eq!(block.len(), (32 << 10) + usize::from(!is_allowed));
            }
            let first = block.len().min(16 << 10);
            client.send(HEADERS, END_STREAM, 1, block.drain(..first).as_slice()).await;
            for left in (0..frames - 1).rev() {
                let part = Vec::from_iter(block.drain(..block.len().min(16 << 10)));
                client.send(CONTINUATION, if left == 0 { END_HEADERS } else { 0 }, 1, &part).await;
            }
            match is_allowed {
                true => {
                    assert_eq!(client.read_status(1).await, if value_len > 0 { 431 } else { 200 })
                }
                false => client.assert_closed_with(ENHANCE_YOUR_CALM).await,
            }
        }
        assert_eq!(closed_for_a_limit(&server), 2);
    });
}

#[test]
fn a_client_may_cause_1000_resets_in_ten_seconds() {
    // It either resets a stream itself, or makes the server do so, with data after the end.
    for kind in [RST_STREAM, DATA] {
        simulate(async move |server| {
            let mut client = Peer::with_window(0).await;
            for count in [1000, 1001] {
                wait_for_next_period().await;
                for _ in 0..count {
                    let stream = client.send_get("/").await;
                    client.send(kind, 0, stream, &CANCEL.to_be_bytes()).await;
                }
                if count == 1000 {
                    assert!(
                        !client.next_few().await.iter().any(|it| matches!(it, Frame::GoAway(..)))
                    );
                }
            }
            client.assert_closed_with(ENHANCE_YOUR_CALM).await;
            assert_eq!(
                (closed_for_a_limit(&server), server.metric("http_requests_active")),
                (1, 0)
            );
        });
    }
}

/// Sends `count` pings or settings, and asserts that each is acknowledged.
async fn flood(peer: &mut Peer, kind: u8, count: usize) {
    let payload: &[u8] = if kind == PING { &[0; 8] } else { &[] };
    peer.connection.send(frame(kind, 0, 0, payload).repeat(count)).await;
    for _ in 0..count {
        assert_eq!(
            peer.next().await,
            if kind == PING { Frame::PingAck } else { Frame::SettingsAck }
        );
    }
}

#[test]
fn a_client_may_send_1000_pings_and_100_settings_in_ten_seconds() {
    simulate(async |server| {
        for (kind, count, payload) in [(PING, 1000, &[0; 8][..]), (SETTINGS, 100, &[])] {
            let mut client = Peer::open(true).await;
            for _ in 0..2 {
                wait_for_next_period().await;
                flood(&mut client, kind, count).await;
            }
            if kind == PING {
                // Each DATA frame allows one more.
                client.assert_serves().await;
                flood(&mut client, kind, 1).await;
            }
            client.send(kind, 0, 0, payload).await;
            client.assert_closed_with(ENHANCE_YOUR_CALM).await;
        }
        assert_eq!(closed_for_a_limit(&server), 2);
    });
}

#[test]
fn a_frame_may_have_32_settings() {
    simulate(async |_| {
        let mut client = Peer::open(true).await;
        client.send(SETTINGS, 0, 0, &[0; 6 * 32]).await;
        assert_eq!(client.next().await, Frame::SettingsAck);
        client.send(SETTINGS, 0, 0, &[0; 6 * 33]).await;
        client.assert_closed_with(ENHANCE_YOUR_CALM).await;
    });
}

#[test]
fn a_body_must_keep_to_max_body_and_to_its_window() {
    let settings = "http = { h2c = true, max_body = 70_000 }\nroute = [{ path = '/api', proxy = 'http://10.0.0.1:3000' }, { path = '/hang', proxy = 'http://10.0.0.9:3000' }]";
    crate::harness::simulate(settings, async |_| {
        let (mut listener, mut client) = (Upstream::listen(), Peer::open(false).await);
        for (len, status) in [("70000", 405), ("70001", 413)] {
            let stream =
                client.begin(&request("PUT", "/", &[("content-length", len)]), false).await;
            assert_eq!(client.read_response(stream).await.0, status);
            client.reset(stream, CANCEL).await;
            client.next_few().await;
        }
        let stream = client.begin(&request("PUT", "/hang", &[]), false).await;
        client.send_data(stream, &pattern(DEFAULT_WINDOW)).await;
        assert_eq!(client.next_few().await, []);
        client.send_data(stream, b"x").await;
        assert_eq!(client.next().await, Frame::Reset(stream, FLOW_CONTROL_ERROR));

        let stream = client.begin(&request("PUT", "/api", &[]), false).await;
        let mut upstream = listener.accept().await;
        pinnace_runtime::spawn(async move { while upstream.discard_some().await > 0 {} });
        for len in [60_000, 10_000] {
            client.send_data(stream, &pattern(len)).await;
            assert!(client.next_few().await.iter().all(|it| matches!(it, Frame::WindowUpdate(..))));
        }
        client.send_data(stream, b"x").await;
        assert_eq!(client.read_status(stream).await, 413);
    });
}

/// A client with a request, and the upstream that has got it.
async fn call(listener: &mut Upstream) -> (Peer, Peer) {
    let mut client = Peer::open(true).await;
    client.send_get("/grpc").await;
    (client, Peer::accept_request(listener).await.0)
}

#[test]
fn an_upstream_has_the_same_limits_on_pings_and_settings() {
    simulate(async |_| {
        let mut listener = Upstream::listen();
        for (kind, count, payload) in [(PING, 1000, &[0; 8][..]), (SETTINGS, 100, &[])] {
            let (mut client, mut upstream) = call(&mut listener).await;
            wait_for_next_period().await;
            flood(&mut upstream, kind, count).await;
            upstream.send(kind, 0, 0, payload).await;
            assert_eq!(client.read_status(1).await, 502);
        }
    });
}

#[test]
fn an_upstream_has_the_same_limits_on_a_head() {
    simulate(async |_| {
        let mut listener = Upstream::listen();
        let (fitting, long, short) = ("v".repeat(16_000), "v".repeat(16 << 10), "v".repeat(12));
        for (headers, frame_len, status) in [
            (vec![("x", &fitting[..])], 16 << 10, 200),
            (vec![("x", &long[..])], 16 << 10, 502),
            (vec![("x", "v"); 100], 16 << 10, 200),
            (vec![("x", "v"); 101], 16 << 10, 502),
            (vec![("x", &short[..])], 1, 200),
            (vec![("xy", &short[..])], 1, 502),
        ] {
            let (mut client, mut upstream) = call(&mut listener).await;
            let block = upstream.encode(&[&[(":status", "200")], &headers[..]].concat());
            upstream.send_block(1, &block, frame_len, false).await;
            assert_eq!(client.read_status(1).await, status, "{} bytes", block.len());
        }
    });
}

#[test]
fn a_priority_frame_has_five_bytes() {
    simulate(async |_| {
        let mut client = Peer::open(true).await;
        client.send(PRIORITY, 0, 101, &[0; 5]).await;
        client.assert_serves().await;
        client.send(PRIORITY, 0, 101, &[0; 6]).await;
        client.assert_closed_with(FRAME_SIZE_ERROR).await;
    });
}
