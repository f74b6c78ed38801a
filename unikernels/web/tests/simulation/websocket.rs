//! WebSockets through the proxy, which forwards their bytes without reading them.

use crate::harness::{Connection, End, Upstream, join, pattern, simulate, sleep_almost};

const SETTINGS: &str = r#"
memory = 12
https = { redirect = false }
route = [{ path = "/chat", proxy = "http://10.0.0.1:3000" }]
"#;
const UPGRADE: &str = "GET /chat HTTP/1.1\r\nHost: a\r\nConnection: keep-alive, Upgrade\r\nUpgrade: WebSocket\r\n\r\n";
const SWITCHING: &str =
    "HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n";

/// The client's and the upstream's end of a new WebSocket.
async fn open(listener: &mut Upstream, is_secure: bool) -> [Connection; 2] {
    let mut client = Connection::open(is_secure).await;
    client.send(UPGRADE).await;
    let mut upstream = listener.accept().await;
    upstream.read_lines().await;
    upstream.send(SWITCHING).await;
    assert_eq!(client.read_head().await.status, 101);
    [client, upstream]
}

async fn assert_forwards(from: &mut Connection, to: &mut Connection, len: usize) {
    let message = pattern(len);
    assert!(join(from.send(&message), to.read_exact(len)).await.1 == message);
}

#[test]
fn bytes_pass_both_ways_until_the_upstream_closes() {
    simulate(SETTINGS, async |_| {
        let mut listener = Upstream::listen();
        for is_secure in [false, true] {
            let [mut client, mut upstream] = open(&mut listener, is_secure).await;
            for len in [5, 70_000] {
                assert_forwards(&mut upstream, &mut client, len).await;
                assert_forwards(&mut client, &mut upstream, len).await;
            }
            upstream.send("last").await;
            drop(upstream);
            assert_eq!(client.read_to_end().await, (b"last".into(), End::Closed));
        }
    });
}

#[test]
fn hundreds_of_idle_websockets_fit_in_little_memory_and_end_with_a_drain() {
    simulate(SETTINGS, async |server| {
        let (mut listener, mut all) = (Upstream::listen(), Vec::new());
        for _ in 0..200 {
            all.push(open(&mut listener, false).await);
        }
        assert_eq!(Connection::http().await.get("/").await.status, 200);
        for [client, upstream] in &mut all {
            assert_forwards(upstream, client, 4).await;
        }
        server.guest.drain();
        for end in all.iter_mut().flatten() {
            assert_eq!(end.end().await, End::Closed);
        }
        assert_eq!(server.guest.exited().await, 0);
    });
}

#[test]
fn a_refused_upgrade_leaves_both_connections_as_http() {
    simulate(SETTINGS, async |_| {
        let mut listener = Upstream::listen();
        let mut client = Connection::with_request(UPGRADE).await;
        let mut upstream = listener.accept().await;
        upstream.read_lines().await;
        upstream.send("HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n").await;
        assert_eq!(client.read_response().await.status, 403);
        assert_eq!(client.get("/").await.status_and_text(), (200, "home\n"));
        client.send_get("/chat/again").await;
        assert_eq!(upstream.read_lines().await[0], "GET /chat/again HTTP/1.1");
    });
}

#[test]
fn bytes_that_come_with_either_head_are_forwarded() {
    simulate(SETTINGS, async |_| {
        let mut listener = Upstream::listen();
        let mut client = Connection::with_request(format!("{UPGRADE}early")).await;
        let mut upstream = listener.accept().await;
        assert!(upstream.read_lines().await.contains(&"Upgrade: websocket".into()));
        upstream.send(format!("{SWITCHING}first")).await;
        let head = client.read_head().await;
        assert_eq!(
            (head.status, head.header("upgrade"), head.header("connection")),
            (101, "websocket", "upgrade")
        );
        client.send(" and late").await;
        client.shutdown();
        assert_eq!(upstream.read_to_end().await, (b"early and late".into(), End::Closed));
        assert_eq!(client.read_to_end().await, (b"first".into(), End::Closed));
    });
}

#[test]
fn a_websocket_is_closed_after_an_hour_of_silence_from_both_sides() {
    simulate(SETTINGS, async |_| {
        let [mut client, mut upstream] = open(&mut Upstream::listen(), false).await;
        sleep_almost(3600).await;
        assert_forwards(&mut client, &mut upstream, 4).await;
        sleep_almost(3600).await;
        assert_forwards(&mut upstream, &mut client, 4).await;
        client.assert_next_event_in(3600).await;
        assert_eq!([client.end().await, upstream.end().await], [End::Closed; 2]);
    });
}
