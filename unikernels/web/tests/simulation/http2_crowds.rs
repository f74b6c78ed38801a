//! What HTTP/2 connections and their streams hold, and what happens when memory runs short.

use pinnace_runtime::{spawn, time};

use crate::{
    crowds::measure,
    harness::{Connection, MARGIN, Project, Upstream, http2::*, pattern, seconds},
    http2::{LARGE, PROJECT, data_len, simulate},
};

fn with_little_memory() -> Project {
    Project::new(&format!("memory = 8\n{PROJECT}").replace("access_log = 'combined',", ""))
        .file("large", pattern(LARGE))
}

#[test]
fn an_idle_connection_holds_a_few_kib_even_with_a_full_header_table() {
    for (value_len, most) in [(0, 5), (1900, 9)] {
        simulate(async move |server| {
            let (_clients, each) = measure(&server, 30, async || {
                let mut client = Peer::open(true).await;
                let value = "v".repeat(value_len);
                let stream =
                    client.begin(&request("GET", "/", &[("x", &value), ("y", &value)]), true).await;
                client.read_response(stream).await;
                client
            })
            .await;
            assert!(each <= most, "{each} KiB");
        });
    }
}

#[test]
fn a_download_that_waits_for_a_window_or_for_tcp_holds_no_buffer_of_its_own() {
    for (window, most) in [(1000, 12), (1 << 30, 17)] {
        simulate(async move |server| {
            let (_clients, each) = measure(&server, 30, async || {
                let mut client = Peer::with_window(window).await;
                client.send_get("/large").await;
                time::sleep(MARGIN).await;
                client
            })
            .await;
            assert!(each <= most, "{each} KiB");
        });
    }
}

#[test]
fn a_proxied_stream_that_waits_for_its_client_holds_a_few_kib_and_slows_its_upstream() {
    simulate(async |server| {
        let (mut listener, mut client) = (Upstream::listen(), Peer::with_window(1000).await);
        let (_, each) = measure(&server, 30, async || {
            client.send_get("/api").await;
            let mut upstream = listener.accept().await;
            spawn(async move {
                upstream.send("HTTP/1.1 200 OK\r\nContent-Length: 1000000000\r\n\r\n").await;
                while upstream.try_send([7; 8192]).await.is_ok() {}
            });
        })
        .await;
        // Most of this is the first window of the upstream's connection.
        assert!(each <= 80, "{each} KiB");
        assert_eq!(data_len(&client.next_few().await, 1), 1000);
    });
}

#[test]
fn uploads_that_nobody_reads_leave_memory_for_others() {
    with_little_memory().simulate(async |server| {
        let _listener = Upstream::listen();
        for _ in 0..3 {
            spawn(async {
                let mut client = Peer::open(true).await;
                for _ in 0..60 {
                    // The upstream has no window for more than the first 64 KiB of each.
                    client.begin(&request("PUT", "/grpc", &[]), false).await;
                }
                for round in 0..2 {
                    for stream in (1..120).step_by(2) {
                        for part in pattern(DEFAULT_WINDOW).chunks(16 << 10) {
                            let _ = client.connection.try_send(frame(DATA, 0, stream, part)).await;
                        }
                    }
                    time::sleep(seconds(1 + 60 * round)).await;
                }
            });
        }
        time::sleep(seconds(10)).await;
        assert!(server.used_kib() > 3000, "only {} KiB are in use", server.used_kib());
        Peer::open(true).await.assert_serves().await;
        assert_eq!(Connection::http().await.get("/").await.status, 200);
    });
}

#[test]
fn when_memory_is_short_clients_that_give_no_window_are_cut_and_a_slow_one_is_not() {
    with_little_memory().simulate(async |server| {
        let mut slow = Peer::with_window(2000).await;
        let download = slow.send_get("/large").await;
        slow.next_few().await;
        let mut stalled = Vec::new();
        for _ in 0..10 {
            let client = stalled.push_mut(Peer::with_window(0).await);
            for _ in 0..128 {
                client.send_get("/large").await;
            }
            time::sleep(MARGIN).await;
        }
        assert_eq!(Connection::http().await.get("/healthz").await.status, 200);
        for second in 0..40 {
            time::sleep(seconds(1)).await;
            slow.open_window(download, 2000).await;
            assert_eq!(data_len(&slow.next_few().await, download), 2000);
            // One byte now and then keeps a stream from timing out.
            for client in stalled.iter_mut().filter(|_| second % 10 == 0) {
                let updates =
                    (1..256).step_by(2).flat_map(|it| frame(WINDOW_UPDATE, 0, it, &[0, 0, 0, 1]));
                let _ = client.connection.try_send(Vec::from_iter(updates)).await;
            }
        }
        assert!(server.refused("request") + server.refused("stream") > 0);
        assert!(server.cut("slow_upload") > 0);
        Peer::open(true).await.assert_serves().await;
    });
}

#[test]
fn a_record_full_of_long_heads_that_are_refused_or_reset_takes_little_memory() {
    // Each is malformed, too long, or reset at once.
    for (name, copies, is_reset) in [("X", 4, false), ("y", 5, false), ("y", 4, true)] {
        with_little_memory().simulate(async move |_| {
            let (mut client, value) = (Peer::with_window(0).await, "v".repeat(3900));
            let headers =
                request("GET", "/", &[vec![("x", &value[..]); copies], vec![(name, "v")]].concat());
            client.begin(&headers, true).await;
            client.next_few().await;
            let mut frames = Vec::new();
            for stream in (3..1800).step_by(2) {
                frames.extend(frame(
                    HEADERS,
                    END_HEADERS | END_STREAM,
                    stream,
                    &client.encode(&headers),
                ));
                frames.extend(frame(RST_STREAM, 0, stream, &[0; 4]).iter().filter(|_| is_reset));
            }
            client.connection.send(frames).await;
            client.next_few().await;
            Peer::open(true).await.assert_serves().await;
        });
    }
}
