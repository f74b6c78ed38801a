//! Each timeout, at its default and at a value from the settings. It must end neither early nor late.

use pinnace_runtime::{
    sim::{self, GUEST_ADDRESS},
    time,
};

use crate::harness::{
    Connection, End, MARGIN, OK, Project, Server, Upstream, pattern, seconds, sleep_almost,
};

const LARGE: usize = 512 << 10;

/// The timeouts that a test expects, in seconds.
#[derive(Clone, Copy)]
struct Timeouts {
    header: u64,
    body: u64,
    send: u64,
    keep_alive: u64,
    upstream: u64,
    connect: u64,
}

const DEFAULT_SETTINGS: &str = r#"
[https]
redirect = false

[[route]]
path = "/api"
proxy = "http://10.0.0.1:3000"

[[route]]
path = "/other-machine"
proxy = "http://10.0.0.9"
"#;

const CUSTOM_SETTINGS: &str = r#"
[http]
header_timeout = 2
body_timeout = 3
send_timeout = 4
keep_alive_timeout = 5

[https]
redirect = false

[[route]]
path = "/api"
proxy = "http://10.0.0.1:3000"
timeout = 6

[[route]]
path = "/other-machine"
proxy = "http://10.0.0.9"
timeout = 7
"#;

/// Runs `test` once with the default timeouts, and once with others.
fn with_each_setting(test: impl AsyncFn(Server, Timeouts) + Copy + 'static) {
    let defaults =
        Timeouts { header: 10, body: 30, send: 30, keep_alive: 60, upstream: 60, connect: 10 };
    let custom = Timeouts { header: 2, body: 3, send: 4, keep_alive: 5, upstream: 6, connect: 7 };
    for (settings, timeouts) in [(DEFAULT_SETTINGS, defaults), (CUSTOM_SETTINGS, custom)] {
        let project = Project::new(settings).file("large", pattern(LARGE));
        project.simulate(async move |server| test(server, timeouts).await);
    }
}

#[test]
fn a_connection_that_sends_nothing_is_closed_after_header_timeout() {
    with_each_setting(async |_, timeouts| {
        for port in [80, 443] {
            let mut client = Connection::to((GUEST_ADDRESS, port)).await;
            client.assert_next_event_in(timeouts.header).await;
            assert_eq!(client.end().await, End::Closed);
        }
    });
}

#[test]
fn a_whole_head_must_arrive_within_header_timeout() {
    with_each_setting(async |_, timeouts| {
        let mut client = Connection::with_request("GET / HT").await;
        sleep_almost(timeouts.header).await;
        client.send("TP/1.1\r\nHost: a\r\n\r\n").await;
        assert_eq!(client.read_response().await.status, 200);

        // Further pieces do not restart the timeout.
        client.send("GET / HTTP/1.1\r\n").await;
        for _ in 1..timeouts.header {
            assert!(client.is_silent_for(seconds(1)).await);
            client.send("X: y\r\n").await;
        }
        client.assert_next_event_in(1).await;
        assert_eq!((client.read_response().await.status, client.end().await), (408, End::Closed));
    });
}

#[test]
fn a_whole_tls_handshake_must_end_within_header_timeout() {
    with_each_setting(async |server, timeouts| {
        let mut client = Connection::to((GUEST_ADDRESS, 443)).await;
        client.send([22, 3, 1, 2, 0]).await;
        for _ in 1..timeouts.header {
            assert!(client.is_silent_for(seconds(1)).await);
            client.send([1]).await;
        }
        client.assert_next_event_in(1).await;
        assert_eq!(client.end().await, End::Reset);
        assert_eq!(server.metric("tls_handshakes_total{result=\"failed\"}"), 1);
    });
}

#[test]
fn each_piece_of_a_body_must_arrive_within_body_timeout() {
    with_each_setting(async |_, timeouts| {
        let mut listener = Upstream::listen();
        let head = "POST /api HTTP/1.1\r\nHost: a\r\nContent-Length: 4\r\n\r\n";
        let mut client = Connection::with_request(head).await;
        let mut upstream = listener.accept().await;
        upstream.read_lines().await;
        for piece in ["a", "b", "c"] {
            sleep_almost(timeouts.body).await;
            client.send(piece).await;
            upstream.expect(piece).await;
        }
        client.assert_next_event_in(timeouts.body).await;
        assert_eq!(client.read_response().await.status, 408);
        assert_eq!([client.end().await, upstream.end().await], [End::Closed; 2]);
    });
}

#[test]
fn a_body_that_is_skipped_must_end_within_body_timeout() {
    with_each_setting(async |_, timeouts| {
        let request = "GET / HTTP/1.1\r\nHost: a\r\nContent-Length: 3\r\n\r\na";
        let mut client = Connection::with_request(request).await;
        assert_eq!(client.read_response().await.status, 200);
        sleep_almost(timeouts.body).await;
        client.send(format!("bc{request}")).await;
        assert_eq!(client.read_response().await.status, 200);

        // A further piece does not restart the timeout.
        assert!(client.is_silent_for(seconds(1)).await);
        client.send("b").await;
        client.assert_next_event_in(timeouts.body - 1).await;
        assert_eq!(client.end().await, End::Closed);
    });
}

#[test]
fn an_idle_connection_is_closed_after_keep_alive_timeout() {
    with_each_setting(async |_, timeouts| {
        for is_secure in [false, true] {
            let mut client = Connection::open(is_secure).await;
            assert_eq!(client.get("/").await.status, 200);
            sleep_almost(timeouts.keep_alive).await;
            assert_eq!(client.get("/").await.status, 200);
            client.assert_next_event_in(timeouts.keep_alive).await;
            assert_eq!(client.end().await, End::Closed);
        }
    });
}

#[test]
fn a_client_that_takes_nothing_for_send_timeout_is_reset() {
    with_each_setting(async |server, timeouts| {
        for is_secure in [false, true] {
            let mut client = Connection::open(is_secure).await;
            client.send_get("/large").await;
            let deadline = client.fill_receive_window().await + seconds(timeouts.send);
            time::sleep(deadline.since(time::now()) - MARGIN).await;
            assert_eq!(server.metric("tcp_connections"), 1);
            time::sleep(2 * MARGIN).await;
            assert_eq!(server.metric("tcp_connections"), 0);
            assert_eq!(client.read_to_end().await.1, End::Reset);
        }
    });
}

#[test]
fn no_timeout_ends_a_download_that_keeps_moving() {
    with_each_setting(async |_, timeouts| {
        let (start, mut client, mut body) = (time::now(), Connection::http().await, Vec::new());
        client.send_get("/large").await;
        assert_eq!(client.read_head().await.status, 200);
        while body.len() < LARGE {
            time::sleep(seconds(timeouts.send / 2)).await;
            body.extend(client.read_exact(32 << 10).await);
        }
        assert!(
            body == pattern(LARGE) && time::now().since(start) > seconds(3 * timeouts.keep_alive)
        );
    });
}

#[test]
fn an_upstream_that_is_silent_for_its_timeout_gives_504() {
    with_each_setting(async |server, timeouts| {
        let mut client = Connection::http().await;
        let mut upstream = Upstream::listen().accept_get(&mut client, "/api").await;
        // Each piece restarts the timeout.
        for piece in [&OK[..10], &OK[10..]] {
            sleep_almost(timeouts.upstream).await;
            upstream.send(piece).await;
        }
        assert_eq!(client.read_response().await.status, 200);

        client.send_get("/api").await;
        upstream.read_lines().await;
        client.assert_next_event_in(timeouts.upstream).await;
        assert_eq!((client.read_response().await.status, upstream.end().await), (504, End::Closed));
        assert_eq!(server.metric("upstream_failures_total{cause=\"timeout\"}"), 1);
    });
}

#[test]
fn an_upstream_that_cannot_be_reached_gives_504_after_10_seconds_or_its_timeout() {
    with_each_setting(async |server, timeouts| {
        let options =
            sim::Options { arguments: "ip=10.0.0.9/24".into(), ..sim::Options::default() };
        let machine = server.simulation.start(options, std::future::pending::<Result<(), String>>);
        assert_eq!(Connection::http().await.get("/other-machine").await.status, 502);
        machine.set_connected(false);
        let mut client = Connection::http().await;
        client.send_get("/other-machine").await;
        client.assert_next_event_in(timeouts.connect).await;
        assert_eq!(client.read_response().await.status, 504);
    });
}

#[test]
fn the_longest_timeouts_and_the_largest_body_limit_do_not_overflow() {
    let settings = "route = [{ path = '/api', proxy = 'http://10.0.0.1:3000', timeout = ~ }]
        http = { header_timeout = ~, body_timeout = ~, send_timeout = ~, keep_alive_timeout = ~, \
        max_body = 18446744073709551615 }";
    Project::new(&settings.replace('~', "4294967295")).simulate(async |_| {
        let (mut listener, mut client) = (Upstream::listen(), Connection::http().await);
        let request =
            |path| format!("GET {path} HTTP/1.1\r\nHost: a\r\nContent-Length: 4\r\n\r\nbody");
        assert!(client.is_silent_for(seconds(600)).await);
        client.send(request("/")).await;
        assert_eq!(client.read_response().await.status, 200);
        assert!(client.is_silent_for(seconds(600)).await);
        client.send(request("/api")).await;
        let mut upstream = listener.accept().await;
        upstream.read_lines().await;
        upstream.expect("body").await;
        assert!(client.is_silent_for(seconds(600)).await);
        upstream.send(OK).await;
        assert_eq!(client.read_response().await.status, 200);
    });
}
