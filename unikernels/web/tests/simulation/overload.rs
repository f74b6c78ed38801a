//! More load than the memory holds: who waits, who is refused and who is cut. The simulation fails
//! any test in which the service runs out of memory.

use std::{cell::RefCell, rc::Rc, time::Duration};

use pinnace_runtime::{sim::GUEST_ADDRESS, spawn, time};

use crate::harness::{
    Connection, End, MARGIN, OK, Project, Server, TlsClient, Upstream, pattern, seconds,
};

const SETTINGS: &str = "
    memory = 8
    http = { health = '/health', header_timeout = 600, body_timeout = 600, send_timeout = 600 }
    https = { redirect = false }
    metrics = { port = 9100, allow = ['10.0.0.1/32'] }
    route = [
        { path = '/one', proxy = 'http://10.0.0.1:3000', timeout = 600 },
        { path = '/two', proxy = 'http://10.0.0.1:3000', timeout = 600 },
    ]";
const LARGE: usize = 1 << 20;

fn simulate(test: impl AsyncFnOnce(Server) + 'static) {
    Project::new(SETTINGS).file("large", pattern(LARGE)).simulate(async |server| {
        // The service has no metrics until it has started.
        time::sleep(MARGIN).await;
        test(server).await;
    });
}

/// Makes requests that the upstream does not answer, until one has to wait. Returns that client,
/// and both ends of each of the others.
async fn saturate(
    listener: &mut Upstream,
    path: &str,
) -> (Connection, Vec<(Connection, Connection)>) {
    let mut pairs = Vec::new();
    loop {
        let mut client = Connection::http().await;
        client.send_get(path).await;
        let Some(mut upstream) = listener.try_accept().await else { return (client, pairs) };
        upstream.read_lines().await;
        pairs.push((client, upstream));
    }
}

/// Opens connections that have sent half a head, until the first of them are cut.
async fn fill_with_half_sent(server: &Server) -> Vec<Connection> {
    let (mut clients, before) = (Vec::new(), server.cut("half_sent"));
    while server.cut("half_sent") + server.dropped("connection_shed") == before {
        for _ in 0..10 {
            clients.push(Connection::with_request("GET / HT").await);
        }
        time::sleep(MARGIN).await;
    }
    clients
}

async fn assert_health_and_metrics_answer() {
    assert_eq!(Connection::http().await.get("/health").await.status, 200);
    assert_eq!(Connection::open(true).await.get("/health").await.status, 200);
    assert_eq!(Connection::to((GUEST_ADDRESS, 9100)).await.get("/metrics").await.status, 200);
}

#[test]
fn past_its_routes_share_a_request_waits_a_second_and_gets_503_with_retry_after() {
    simulate(async |server| {
        let (mut client, pairs) = saturate(&mut Upstream::listen(), "/one").await;
        assert!(pairs.len() > 150, "{}", pairs.len());
        assert_eq!(server.metric("http_requests_waiting"), 1);
        assert!(client.is_silent_for(seconds(1) - 2 * MARGIN).await);
        let response = client.read_response().await;
        assert_eq!((response.status, response.header("retry-after")), (503, "1"));
        assert_eq!(client.end().await, End::Closed);
        assert_eq!((server.metric("http_requests_waiting"), server.refused("request")), (0, 1));
        assert_health_and_metrics_answer().await;
    });
}

#[test]
fn a_waiting_request_follows_one_that_ends_or_whose_client_leaves() {
    for leaves in [false, true] {
        simulate(async move |server| {
            let mut listener = Upstream::listen();
            let (mut waiting, mut pairs) = saturate(&mut listener, "/one").await;
            let (client, mut upstream) = pairs.pop().unwrap();
            if leaves {
                drop(client);
                upstream = listener.accept().await;
            } else {
                upstream.send(OK).await;
            }
            upstream.read_lines().await;
            upstream.send(OK).await;
            assert_eq!((waiting.read_response().await.status, server.refused("request")), (200, 0));
        });
    }
}

#[test]
fn a_route_whose_upstream_hangs_leaves_room_for_the_others() {
    simulate(async |_| {
        let mut listener = Upstream::listen();
        let (_, first) = saturate(&mut listener, "/one").await;
        for _ in 0..300 {
            let mut client = Connection::http().await;
            client.send_get("/one").await;
            spawn(async move { client.wait_for_bytes().await });
            time::sleep(Duration::from_millis(10)).await;
        }
        assert!(Connection::open(true).await.get("/large").await.body == pattern(LARGE));
        time::sleep(seconds(2)).await;
        while listener.try_accept().await.is_some() {}
        let (_, second) = saturate(&mut listener, "/two").await;
        assert!(second.len() > first.len() / 10, "{} and {}", first.len(), second.len());
        assert_eq!(Connection::http().await.get("/").await.status, 200);
    });
}

#[test]
fn downloads_that_are_still_being_delivered_count_against_their_route() {
    let closing = "GET /large HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n".to_owned();
    let short = "GET /large HTTP/1.1\r\nHost: a\r\nRange: bytes=0-40000\r\n\r\n".repeat(2);
    for request in [closing, short] {
        simulate(async move |server| {
            let mut clients = Vec::new();
            while server.metric("http_requests_waiting") + server.refused("request") == 0 {
                for _ in 0..10 {
                    clients.push(Connection::with_request(&request).await);
                }
                time::sleep(MARGIN / 10).await;
            }
            let (_, pairs) = saturate(&mut Upstream::listen(), "/one").await;
            assert!(
                clients.len() > 300 && pairs.len() > 30,
                "{} and {}",
                clients.len(),
                pairs.len()
            );
            assert_health_and_metrics_answer().await;
            assert!(clients[0].read_response().await.body.starts_with(&pattern(40_000)));
        });
    }
}

#[test]
fn half_sent_heads_are_cut_only_when_memory_is_short_and_only_after_a_second() {
    simulate(async |server| {
        let mut first = Connection::with_request("GET / HT").await;
        assert!(first.is_silent_for(seconds(60)).await);
        let _others = fill_with_half_sent(&server).await;
        let mut last = Connection::with_request("GET / HT").await;
        assert!(last.is_silent_for(seconds(1) / 2).await);
        last.send("TP/1.1\r\nHost: a\r\n\r\n").await;
        assert_eq!(last.read_response().await.status, 200);
        assert_health_and_metrics_answer().await;
        // Enough go for the memory not to be short.
        time::sleep(seconds(3)).await;
        let (used, limit) =
            (server.metric("memory_used_bytes"), server.metric("memory_limit_bytes"));
        assert!(used < limit / 8 * 7 && used > limit / 2, "{used} of {limit}");
    });
}

/// Keeps memory short for `duration`, with ever new half-sent heads.
async fn keep_memory_short(duration: Duration) {
    let end = time::now() + duration;
    while time::now() < end {
        spawn(async {
            let mut client = Connection::with_request("GET / HT").await;
            client.wait_for_bytes().await;
        });
        time::sleep(Duration::from_millis(10)).await;
    }
}

#[test]
fn under_pressure_a_download_of_1_kb_a_second_is_kept_and_a_stalled_one_is_cut() {
    simulate(async |server| {
        let download = async || {
            let mut client = Connection::http().await;
            client.send_get("/large").await;
            assert_eq!(client.read_head().await.status, 200);
            client
        };
        let (mut steady, mut stalled) = (download().await, download().await);
        let _crowd = fill_with_half_sent(&server).await;
        spawn(keep_memory_short(seconds(130)));
        let mut body = Vec::new();
        for _ in 0..130 {
            time::sleep(seconds(1)).await;
            body.extend(steady.read_exact(1100).await);
        }
        body.extend(steady.read_exact(LARGE - body.len()).await);
        assert!(body == pattern(LARGE));
        assert_eq!(stalled.read_to_end().await.1, End::Reset);
    });
}

#[test]
fn under_pressure_an_upload_of_1_kb_a_second_is_kept_and_a_slower_one_is_cut() {
    simulate(async |server| {
        let mut listener = Upstream::listen();
        let head = "PUT /one HTTP/1.1\r\nHost: a\r\nContent-Length: 60000\r\n\r\n";
        let mut steady = Connection::with_request(head).await;
        let mut upstream = listener.accept().await;
        let mut slow = Connection::with_request(head).await;
        let _crowd = fill_with_half_sent(&server).await;
        spawn(keep_memory_short(seconds(60)));
        for _ in 0..60 {
            steady.send([1; 1000]).await;
            let _ = slow.try_send([1; 100]).await;
            time::sleep(seconds(1)).await;
        }
        upstream.read_lines().await;
        upstream.read_exact(60_000).await;
        upstream.send(OK).await;
        assert_eq!(
            [steady.read_response().await.status, slow.read_response().await.status],
            [200, 408]
        );
        assert_eq!(server.cut("slow_upload"), 1);
    });
}

#[test]
fn thousands_of_clients_at_once_each_get_an_answer_or_a_refusal() {
    let long = format!("GET /one HTTP/1.1\r\nHost: a\r\nX: {}\r\n\r\n", "x".repeat(15_000));
    for request in ["GET /one HTTP/1.1\r\nHost: a\r\n\r\n".into(), long] {
        simulate(async move |server| {
            let mut listener = Upstream::listen();
            spawn(async move {
                loop {
                    let Some(mut upstream) = listener.try_accept().await else { continue };
                    spawn(async move {
                        time::sleep(seconds(2)).await;
                        let _ = upstream
                            .try_send(OK.replace("\r\n\r\n", "\r\nConnection: close\r\n\r\n"))
                            .await;
                    });
                }
            });
            let finished = Rc::new(RefCell::new(0));
            for _ in 0..2000 {
                let (request, finished) = (request.clone(), finished.clone());
                spawn(async move {
                    let mut client = Connection::http().await;
                    let _ = client.try_send(request).await;
                    client.wait_for_bytes().await;
                    *finished.borrow_mut() += 1;
                });
            }
            time::sleep(seconds(70)).await;
            assert_eq!(finished.take(), 2000);
            assert!(server.metric("http_responses_total{class=\"2xx\"}") > 50);
            assert!(server.refused("request") > 0);
            assert_health_and_metrics_answer().await;
            time::sleep(MARGIN).await;
            assert_eq!(server.metric("tcp_buffer_bytes"), 0);
        });
    }
}

#[test]
fn handshakes_that_the_memory_cannot_hold_wait_or_are_refused_before_any_work() {
    simulate(async |server| {
        let tls = Rc::new(TlsClient::new());
        let _held = saturate(&mut Upstream::listen(), "/one").await;
        for _ in 0..600 {
            let tls = tls.clone();
            spawn(async move {
                // Each sends its ClientHello, and never goes on.
                let mut client = Connection::before_handshake(&tls).await;
                let _ = client.try_send("").await;
                time::sleep(seconds(60)).await;
            });
        }
        time::sleep(seconds(40)).await;
        assert!(server.refused("handshake") > 0);
        assert_eq!(server.metric("tls_handshakes_waiting"), 0);
        assert_health_and_metrics_answer().await;
    });
}

#[test]
fn transfers_that_all_become_busy_and_then_stall_leave_room_for_other_requests() {
    for is_from_upstream in [true, false] {
        simulate(async move |_| {
            let (_, pairs) = saturate(&mut Upstream::listen(), "/one").await;
            for (client, upstream) in pairs {
                let (mut sender, receiver) =
                    if is_from_upstream { (upstream, client) } else { (client, upstream) };
                spawn(async move {
                    let _receiver = receiver;
                    sender.send("HTTP/1.1 200 OK\r\nContent-Length: 100000000\r\n\r\n").await;
                    while sender.try_send([7; 8192]).await.is_ok() {}
                });
            }
            time::sleep(seconds(3)).await;
            assert_health_and_metrics_answer().await;
            assert!(Connection::open(true).await.get("/large").await.body == pattern(LARGE));
        });
    }
}

#[test]
fn as_many_uploads_as_are_admitted_all_finish_when_they_start_together() {
    for is_secure in [false, true] {
        simulate(async move |server| {
            let (mut listener, tls, mut pairs) = (Upstream::listen(), TlsClient::new(), Vec::new());
            loop {
                let mut client = if is_secure {
                    Connection::https(&tls).await
                } else {
                    Connection::http().await
                };
                client.send("PUT /one HTTP/1.1\r\nHost: a\r\nContent-Length: 50000\r\n\r\n").await;
                let Some(mut upstream) = listener.try_accept().await else { break };
                upstream.read_lines().await;
                pairs.push((client, upstream));
            }
            server.simulation.add_latency(Duration::from_millis(10));
            let count = pairs.len() as u64;
            for (mut client, mut upstream) in pairs {
                spawn(async move {
                    client.send(vec![0; 50_000]).await;
                    client.discard_some().await;
                });
                spawn(async move {
                    let mut received = 0;
                    while received < 50_000 {
                        let len = upstream.discard_some().await;
                        assert_ne!(len, 0, "an upload was cut");
                        received += len;
                    }
                    upstream.send(OK).await;
                });
            }
            time::sleep(seconds(1)).await;
            assert_eq!(Connection::http().await.get("/health").await.status, 200);
            time::sleep(seconds(20)).await;
            assert_eq!(server.metric("http_responses_total{class=\"2xx\"}"), count + 1);
        });
    }
}

#[test]
fn a_stream_of_small_events_that_is_always_in_flight_is_not_taken_for_a_slow_client() {
    simulate(async |server| {
        let (mut listener, mut client) = (Upstream::listen(), Connection::http().await);
        let mut upstream = listener.accept_get(&mut client, "/two").await;
        upstream.send("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n").await;
        client.read_head().await;
        let _crowd = fill_with_half_sent(&server).await;
        spawn(keep_memory_short(seconds(80)));
        server.simulation.add_latency(Duration::from_millis(60));
        for _ in 0..800 {
            upstream.send("4\r\ntick\r\n").await;
            time::sleep(Duration::from_millis(100)).await;
        }
        upstream.send("0\r\n\r\n").await;
        assert_eq!(client.read_chunked().await.len(), 3200);
    });
}

#[test]
fn a_flood_of_half_sent_heads_gets_503_and_does_not_make_a_health_check_wait() {
    simulate(async |server| {
        let mut clients = Vec::new();
        for _ in 0..3000 {
            let client = time::timeout(MARGIN, Connection::with_request("GET / HT")).await;
            clients.push(client.expect("a SYN was ignored"));
        }
        assert_eq!(Connection::http().await.get("/health").await.status, 200);
        let response = clients.pop().unwrap().read_response().await;
        assert_eq!((response.status, response.header("retry-after")), (503, "1"));
        assert!(server.refused("long_head") > 0);
    });
}
