//! The error log, and what the access log and the metrics say of routes and upstreams.

use pinnace_runtime::time;
use serde_json::Value;

use crate::harness::{
    Connection, MARGIN, OK, Server, TlsClient, Upstream, padded, seconds, simulate,
};

const SETTINGS: &str = "
    http = { access_log = 'json' }
    https = { redirect = false }
    route = [
        { hosts = ['a'], path = '/api', proxy = 'http://10.0.0.1:3000', timeout = 5 },
        { path = '/h2', proxy = 'h2c://10.0.0.1:3000' },
        { path = '/down', proxy = 'http://10.0.0.1:3001' },
        { path = '/far', proxy = 'http://192.0.2.1' },
        { path = '/local', proxy = 'http://localhost:3000' },
        { path = '/unix', proxy = 'unix:/run/app.sock' },
        { path = '/closed', status = 503 },
    ]";

/// The one line that has been logged since the last call.
#[track_caller]
fn error(server: &Server) -> String {
    let [line] = server.guest.take_errors().try_into().unwrap();
    line
}

#[test]
fn a_line_names_the_request_the_route_the_upstream_and_the_cause() {
    simulate(SETTINGS, async |server| {
        assert_eq!(Connection::http().await.get("/down/é\"?token=secret").await.status, 502);
        let line = error(&server);
        let (time, text) = line.split_once(' ').unwrap();
        assert!(time.len() == 20 && time.ends_with('Z'), "{line}");
        assert_eq!(
            text,
            r#"error: 502 for "GET a/down/\xc3\xa9\"" from 10.0.0.1, route /down, upstream http://10.0.0.1:3001: it refused the connection; check that it is running there"#
        );
        for (path, words) in [
            (
                "/far",
                "cannot be reached; check the address, or have the host connect with --grant tcp:192.0.2.1:80",
            ),
            ("/local", "add --grant tcp:3000"),
            ("/unix", "add --grant unix:/run/app.sock"),
        ] {
            assert_eq!(Connection::http().await.get(path).await.status, 502);
            let line = error(&server);
            assert!(line.ends_with(words), "{line}");
        }
        assert_eq!(Connection::http().await.get("/closed").await.status, 503);
        assert_eq!(server.guest.take_errors(), [""; 0]);
    });
}

#[test]
fn each_way_in_which_an_upstream_fails_has_its_own_cause() {
    simulate(SETTINGS, async |server| {
        let mut listener = Upstream::listen();
        let long = padded("HTTP/1.1 200 OK\r\nX: ~\r\n\r\n", 17 << 10);
        for (path, response, subject, cause) in [
            ("/api", "", "502 for", "it closed the connection"),
            ("/api", "SSH-2.0\r\n", "502 for", "is not HTTP/1"),
            ("/api", &long, "502 for", "over 16 KiB"),
            (
                "/api",
                "HTTP/1.1 200 OK\r\nContent-Length: x\r\n\r\n",
                "502 for",
                "wrong Content-Length",
            ),
            ("/api", "HTTP/1.1 101 Odd\r\n\r\n", "502 for", "a status that cannot"),
            ("/api", "HTTP/1.1 503 Busy\r\n\r\n", "503 for", "the upstream returned this status"),
            (
                "/api",
                "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nshort",
                "200 cut short for",
                "before its response was complete",
            ),
            ("/h2", OK, "502 for", "write http:// if it speaks HTTP/1"),
        ] {
            let mut client = Connection::http().await;
            client.send_get(path).await;
            let mut upstream = listener.accept().await;
            upstream.send(response).await;
            upstream.shutdown();
            time::sleep(seconds(1)).await;
            let line = error(&server);
            assert!(line.contains(subject) && line.contains(cause), "{line}");
        }
        let mut client = Connection::http().await;
        let _silent = listener.accept_get(&mut client, "/api").await;
        client.assert_next_event_in(5).await;
        let line = error(&server);
        assert!(
            line.contains("504 for") && line.contains("route a/api") && line.contains("timed out"),
            "{line}"
        );
    });
}

#[test]
fn a_failed_handshake_says_why_and_a_probe_that_only_connects_says_nothing() {
    simulate(SETTINGS, async |server| {
        drop(Connection::to(([10, 0, 0, 2], 443)).await);
        let mut plain = Connection::to(([10, 0, 0, 2], 443)).await;
        assert_eq!(plain.get("/").await.status, 400);
        assert!(
            error(&server)
                .ends_with("the TLS handshake with 10.0.0.1 failed: the client sent plain HTTP")
        );
        for (protocol, wait, cause) in
            [("h3", 1, "no protocol by ALPN"), ("h2", 11, "took too long")]
        {
            let mut client = Connection::before_handshake(&TlsClient::offering(&[protocol])).await;
            client.send("").await;
            time::sleep(seconds(wait)).await;
            let line = error(&server);
            assert!(line.contains(cause), "{line}");
        }
    });
}

#[test]
fn each_kind_of_failure_gets_ten_lines_a_second_and_the_rest_are_counted() {
    simulate(SETTINGS, async |server| {
        for _ in 0..25 {
            Connection::http().await.get("/down").await;
        }
        Connection::to(([10, 0, 0, 2], 443)).await.get("/").await;
        assert_eq!(server.guest.take_errors().len(), 11);
        time::sleep(seconds(1)).await;
        assert!(error(&server).ends_with("error: 15 more failures of upstreams were not logged"));
        Connection::http().await.get("/down").await;
        assert!(error(&server).contains("refused"));
    });
}

#[test]
fn the_json_log_has_the_upstream_and_the_time_until_its_response_began() {
    simulate(SETTINGS, async |server| {
        let mut client = Connection::http().await;
        let mut upstream = Upstream::listen().accept_get(&mut client, "/api").await;
        for part in ["HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\na", "b"] {
            time::sleep(seconds(2)).await;
            upstream.send(part).await;
        }
        client.read_response().await;
        client.get("/").await;
        let entries = Vec::from_iter(
            server.access_log().iter().map(|it| serde_json::from_str::<Value>(it).unwrap()),
        );
        let times =
            ["upstream_seconds", "seconds"].map(|key| entries[0][key].as_f64().unwrap().round());
        assert_eq!((&entries[0]["upstream"], times), (&"10.0.0.1:3000".into(), [2.0, 4.0]));
        assert_eq!(entries[1].get("upstream"), None);
    });
}

#[test]
fn responses_are_counted_by_route_and_status_in_a_bounded_number_of_series() {
    simulate(SETTINGS, async |server| {
        let count = |route, code| {
            server
                .metric(&format!("http_route_responses_total{{route=\"{route}\",code=\"{code}\"}}"))
        };
        let mut client = Connection::http().await;
        let mut upstream = Upstream::listen().accept_get(&mut client, "/api").await;
        for code in 400..420 {
            upstream.send(format!("HTTP/1.1 {code} Odd\r\nContent-Length: 0\r\n\r\n")).await;
            client.read_response().await;
            client.send_get("/api").await;
            upstream.read_lines().await;
        }
        for path in ["/", "/", "/missing", "/closed"] {
            Connection::http().await.get(path).await;
        }
        time::sleep(MARGIN).await;
        let counts = [
            ("none", "200"),
            ("none", "404"),
            ("/closed", "503"),
            ("a/api", "415"),
            ("other", "other"),
        ];
        assert_eq!(counts.map(|(route, code)| count(route, code)), [2, 1, 1, 1, 4]);
    });
    let routes = String::from_iter(
        (0..2000).map(|number| format!("[[route]]\npath = '/{number}'\nstatus = 200\n")),
    );
    simulate(&routes, async |server| {
        let mut client = Connection::http().await;
        for number in 0..2000 {
            client.get(&format!("/{number}")).await;
        }
        assert!(server.guest.metrics().len() < 48 << 10);
    });
}

#[test]
fn the_access_log_names_a_request_whose_body_is_too_long() {
    simulate(SETTINGS, async |server| {
        let mut client = Connection::with_request(
            "POST /upload HTTP/1.1\r\nHost: a\r\nContent-Length: 2000000\r\n\r\n",
        )
        .await;
        assert_eq!(client.read_response().await.status, 413);
        let entry: Value = serde_json::from_str(&server.access_log()[0]).unwrap();
        assert_eq!((&entry["target"], &entry["status"]), (&"/upload".into(), &413.into()));
    });
}
