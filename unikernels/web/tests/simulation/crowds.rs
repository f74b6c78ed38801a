//! What a transfer holds while it waits, and how back pressure passes through the proxy.

use std::{cell::Cell, rc::Rc, time::Duration};

use pinnace_runtime::{spawn, time};

use crate::harness::{
    Connection, End, MARGIN, OK, Project, Server, TlsClient, Upstream, pattern, seconds,
};

const SETTINGS: &str = "
    http = { max_body = 100_000_000 }
    https = { redirect = false }
    route = [{ path = '/api', proxy = 'http://10.0.0.1:3000' }]";
/// What a request through the proxy reserves for its TCP buffers.
const RESERVED_KIB: u64 = 5;
const LARGE: usize = 1 << 20;
const EVENTS: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n3\r\none\r\n";
const ENDLESS: &str = "HTTP/1.1 200 OK\r\nContent-Length: 1000000000000\r\n\r\n";

fn simulate(test: impl AsyncFnOnce(Server) + 'static) {
    Project::new(SETTINGS).file("large", pattern(LARGE)).simulate(test);
}

/// Makes `count` things, lets them settle, and returns them with the KiB of memory that each takes.
pub async fn measure<T>(
    server: &Server,
    count: u64,
    mut make: impl AsyncFnMut() -> T,
) -> (Vec<T>, u64) {
    // The first few also cause what is allocated only once.
    let (mut all, mut before) = (Vec::new(), 0);
    for number in 0..count + 4 {
        if number == 4 {
            time::sleep(seconds(1)).await;
            before = server.used_kib();
        }
        all.push(make().await);
    }
    time::sleep(seconds(1)).await;
    (all, (server.used_kib() - before).div_ceil(count))
}

/// Sends on `connection` until that fails. Returns the count of bytes so far, and whether it ended.
fn send_endlessly(mut connection: Connection) -> Rc<Cell<(usize, bool)>> {
    let progress = Rc::new(Cell::new((0, false)));
    let shared = progress.clone();
    spawn(async move {
        while connection.try_send([7; 8192]).await.is_ok() {
            shared.update(|(sent, _)| (sent + 8192, false));
        }
        shared.update(|(sent, _)| (sent, true));
    });
    progress
}

#[test]
fn a_stalled_https_download_holds_a_few_kib_and_goes_on_when_the_window_opens() {
    simulate(async |server| {
        let tls = TlsClient::new();
        let (mut clients, each) = measure(&server, 30, async || {
            let mut client = Connection::https(&tls).await;
            client.send_get("/large").await;
            time::sleep(MARGIN).await;
            client
        })
        .await;
        assert!(each <= 14, "{each} KiB");
        assert!(clients[9].read_response().await.body == pattern(LARGE));
    });
}

#[test]
fn a_long_poll_or_an_event_stream_holds_a_few_kib() {
    for answer in ["", EVENTS] {
        simulate(async move |server| {
            let mut listener = Upstream::listen();
            let (mut pairs, each) = measure(&server, 2000, async || {
                let mut client = Connection::http().await;
                let mut upstream = listener.accept_get(&mut client, "/api").await;
                upstream.send(answer).await;
                (client, upstream)
            })
            .await;
            assert!(each <= 7 + RESERVED_KIB, "{each} KiB");
            assert_eq!(server.metric("http_requests_active"), 2004);
            for (client, upstream) in &mut pairs {
                upstream.send(format!("{}3\r\ntwo\r\n0\r\n\r\n", &EVENTS[answer.len()..])).await;
                assert_eq!(client.read_response().await.status_and_text(), (200, "onetwo"));
            }
        });
    }
}

#[test]
fn an_upload_that_pauses_holds_a_few_kib() {
    for (is_secure, most) in [(false, 7), (true, 11)] {
        simulate(async move |server| {
            let mut listener = Upstream::listen();
            let (_, each) = measure(&server, 30, async || {
                let mut client = Connection::open(is_secure).await;
                client.send("PUT /api HTTP/1.1\r\nHost: a\r\nContent-Length: 90000\r\n\r\n").await;
                client.send(pattern(50_000)).await;
                let mut upstream = listener.accept().await;
                upstream.read_lines().await;
                assert!(upstream.read_exact(50_000).await == pattern(50_000));
                (client, upstream)
            })
            .await;
            assert!(each <= most + RESERVED_KIB, "{each} KiB");
        });
    }
}

#[test]
fn the_proxy_takes_from_an_upstream_only_as_fast_as_its_client_reads() {
    simulate(async |server| {
        let (mut listener, mut client) = (Upstream::listen(), Connection::http().await);
        let mut upstream = listener.accept_get(&mut client, "/api").await;
        upstream.send(ENDLESS).await;
        send_endlessly(upstream);
        client.read_head().await;
        // A fast start grows the window, which must come down again.
        for _ in 0..400 {
            client.read_exact(10_000).await;
        }
        for _ in 0..300 {
            time::sleep(Duration::from_millis(100)).await;
            client.read_exact(10_000).await;
        }
        let held = server.metric("tcp_buffer_bytes");
        assert!(held <= 48 << 10, "{held}");
        assert_eq!(server.dropped("no_memory"), 0);
    });
}

#[test]
fn slow_proxied_downloads_lose_no_segment_and_leave_a_fast_one_its_speed() {
    Project::new(&format!("memory = 32\n{SETTINGS}")).simulate(async |server| {
        let mut listener = Upstream::listen();
        for _ in 0..100 {
            let mut client = Connection::http().await;
            let mut upstream = listener.accept_get(&mut client, "/api").await;
            upstream.send(ENDLESS).await;
            send_endlessly(upstream);
            client.read_head().await;
            client.read_exact(300_000).await;
            spawn(async move {
                loop {
                    time::sleep(seconds(1) / 4).await;
                    client.read_exact(10_000).await;
                }
            });
        }
        time::sleep(seconds(2)).await;
        let (start, mut client) = (time::now(), Connection::http().await);
        let mut upstream = listener.accept_get(&mut client, "/api").await;
        upstream.send(ENDLESS).await;
        send_endlessly(upstream);
        client.read_head().await;
        client.read_exact(LARGE).await;
        // The time is virtual, so it counts round trips.
        assert!(time::now().since(start) < MARGIN, "{:?}", time::now().since(start));
        assert_eq!((server.dropped("no_memory"), server.dropped("connection_shed")), (0, 0));
    });
}

#[test]
fn a_client_that_leaves_a_download_gets_its_upstream_reset_at_once() {
    for (is_secure, resets) in [(false, false), (false, true), (true, false), (true, true)] {
        simulate(async move |_| {
            let (mut listener, mut client) =
                (Upstream::listen(), Connection::open(is_secure).await);
            let mut upstream = listener.accept_get(&mut client, "/api").await;
            upstream.send(EVENTS).await;
            client.read_head().await;
            if resets {
                client.abort()
            } else {
                drop(client)
            }
            assert_eq!(upstream.end().await, End::Reset);
        });
    }
}

#[test]
fn a_client_that_is_reset_with_bytes_unread_ends_its_upstreams_connection() {
    let pipelined = "GET /api HTTP/1.1\r\nHost: a\r\n\r\nGET / HTTP/1.1\r\nHost: a\r\n\r\n";
    let upload = "PUT /api HTTP/1.1\r\nHost: a\r\nContent-Length: 9000000\r\n\r\n";
    for request in [pipelined, upload] {
        simulate(async move |server| {
            let mut listener = Upstream::listen();
            let mut client = Connection::with_request(request).await;
            let _upstream = listener.accept().await;
            // The upstream reads nothing, so this fills every window on the way.
            time::timeout(seconds(1), client.send(vec![0; LARGE])).await;
            assert_eq!(server.metric("http_requests_active"), 1);
            client.abort();
            time::sleep(MARGIN).await;
            assert_eq!(server.metric("http_requests_active"), 0);
        });
    }
}

#[test]
fn an_upstream_that_sends_on_after_its_client_has_left_is_reset() {
    let upgrade =
        "GET /api HTTP/1.1\r\nHost: a\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n";
    for is_websocket in [false, true] {
        simulate(async move |_| {
            let mut listener = Upstream::listen();
            let mut client = Connection::with_request(upgrade).await;
            let mut upstream = listener.accept().await;
            upstream.read_lines().await;
            if is_websocket {
                upstream.send("HTTP/1.1 101 OK\r\nUpgrade: websocket\r\n\r\n").await;
                client.read_head().await;
            }
            drop(client);
            assert_eq!(upstream.end().await, End::Closed);
            let progress = send_endlessly(upstream);
            time::sleep(MARGIN).await;
            assert!(matches!(progress.get(), (..=100_000, true)), "{progress:?}");
        });
    }
}

#[test]
fn a_request_is_answered_while_many_handshakes_wait_and_none_of_them_is_reset() {
    simulate(async |server| {
        let (tls, mut other, mut clients) =
            (TlsClient::new(), Connection::http().await, Vec::new());
        for _ in 0..60 {
            clients.push(Connection::before_handshake(&tls).await);
        }
        for client in &mut clients {
            client.send("").await;
        }
        assert_eq!(other.get("/").await.status, 200);
        assert!(server.metric("tls_handshakes_waiting") > 30);
        for client in &mut clients {
            client.wait_for_bytes().await;
        }
        assert_eq!((server.metric("tls_handshakes_waiting"), server.refused("handshake")), (0, 0));
    });
}

#[test]
fn no_work_is_spent_on_a_client_that_left_while_its_handshake_waited() {
    simulate(async |server| {
        let (tls, mut clients) = (TlsClient::new(), Vec::new());
        for _ in 0..30 {
            clients.push(Connection::before_handshake(&tls).await);
        }
        for client in &mut clients {
            client.send("").await;
        }
        drop(clients);
        time::sleep(MARGIN).await;
        // The first had its turn at once. The last is not logged as refused, since nobody waited behind it.
        let failed = server.metric("tls_handshakes_total{result=\"failed\"}");
        assert_eq!((server.refused("handshake"), failed), (28, 2));
    });
}

#[test]
fn a_head_from_an_upstream_may_be_longer_than_one_read_and_come_with_its_body() {
    simulate(async |_| {
        let (mut listener, mut client) = (Upstream::listen(), Connection::http().await);
        let mut upstream = listener.accept_get(&mut client, "/api").await;
        let long = "x".repeat(9000);
        let response = OK.replace("0\r\n\r\n", &format!("2\r\nX: {long}\r\n\r\nok"));
        for piece in response.as_bytes().chunks(700) {
            upstream.send(piece).await;
            time::sleep(MARGIN).await;
        }
        let response = client.read_response().await;
        assert_eq!((response.status_and_text(), response.header("x")), ((200, "ok"), &*long));
    });
}

#[test]
fn an_https_download_that_is_cut_short_counts_what_was_sent_of_it() {
    simulate(async |server| {
        let mut client = Connection::open(true).await;
        client.send_get("/large").await;
        client.read_exact(LARGE / 2).await;
        client.abort();
        time::sleep(MARGIN).await;
        let sent = server.metric("http_response_bytes_total");
        assert!((380_000..800_000).contains(&sent), "{sent}");
    });
}
