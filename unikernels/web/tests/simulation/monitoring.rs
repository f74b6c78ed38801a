//! The access log, the health path, and the metrics port.

use std::net::Ipv6Addr;

use pinnace_abi::ToGuest;
use pinnace_runtime::{sim::GUEST_ADDRESS, time};
use serde_json::Value;

use crate::harness::{Connection, End, MARGIN, OK, Server, Upstream, padded, seconds, simulate};

/// The log of a request with special characters, of a long one, and of a malformed one.
async fn log_of_odd_requests(server: &Server) -> Vec<String> {
    let special = b"GET /?q=\"\\\xc3\xa9 HTTP/1.1\r\nHost: a\r\nReferer: \xff\t\xe2\x80\xae\r\n\
        User-Agent: \" 200 \xf0\x9f\xa6\x80\r\n\r\n";
    let mut client = Connection::with_request(special).await;
    assert_eq!(client.read_response().await.status, 200);
    let (word, quotes) = ("M".repeat(2000), "\"".repeat(3000));
    let long = format!(
        "{word} /{quotes} HTTP/1.0\r\nHost: {word}\r\nReferer: {quotes}\r\nUser-Agent: {quotes}\r\n\r\n"
    );
    client.send(long).await;
    assert_eq!(client.read_response().await.status, 405);
    assert_eq!(Connection::http().await.get("/\x1b[2J").await.status, 400);
    let lines = server.access_log();
    assert!(lines.len() == 3 && lines.iter().all(|line| line.is_ascii()), "{lines:?}");
    lines
}

#[test]
fn the_combined_log_escapes_a_clients_text() {
    simulate("http.access_log = 'combined'", async |server| {
        let lines = log_of_odd_requests(&server).await;
        let (start, rest) = lines[0].split_once("] ").unwrap();
        assert_eq!(start, "10.0.0.1 - - [01/Jan/2030:00:00:00 +0000");
        assert_eq!(
            rest,
            r#""GET /?q=\x22\x5C\xC3\xA9 HTTP/1.1" 200 5 "\xFF\x09\xE2\x80\xAE" "\x22 200 \xF0\x9F\xA6\x80""#
        );
        assert!(lines[1].matches('"').count() == 6 && lines[1].contains("... HTTP/1.0\" 405 23 "));
        assert!(lines[2].ends_with(r#"] "-" 400 16 "-" "-""#));
    });
}

#[test]
fn the_json_log_escapes_a_clients_text() {
    simulate("http.access_log = 'json'", async |server| {
        let lines = log_of_odd_requests(&server).await;
        let entries: Vec<Value> =
            lines.iter().map(|it| serde_json::from_str(it).unwrap()).collect();
        for (key, expected) in [
            ("client", Value::from("10.0.0.1")),
            ("scheme", "http".into()),
            ("method", "GET".into()),
            ("host", "a".into()),
            ("target", "/?q=\"\\é".into()),
            ("referer", "\u{fffd}\t\u{202e}".into()),
            ("user_agent", "\" 200 🦀".into()),
            ("status", 200.into()),
            ("bytes", 5.into()),
        ] {
            assert_eq!(entries[0][key], expected);
        }
        assert!(entries[1]["target"].as_str().unwrap().ends_with("\"..."));
        assert!(entries[2]["status"] == 400 && entries[2]["seconds"].is_f64());
    });
}

#[test]
fn the_log_has_2000_bytes_of_a_target_and_400_of_other_text() {
    simulate("http.access_log = 'combined'", async |server| {
        let (target, agent) = (padded("/?~", 2000), padded("~", 400));
        for (more, dots) in [("", ""), ("z", "...")] {
            let request = format!(
                "GET {target}{more} HTTP/1.1\r\nHost: a\r\nUser-Agent: {agent}{more}\r\n\r\n"
            );
            Connection::with_request(request).await.read_response().await;
            let expected = format!("\"GET {target}{dots} HTTP/1.1\" 200 5 \"-\" \"{agent}{dots}\"");
            assert!(server.access_log().pop().unwrap().ends_with(&expected));
        }
    });
}

#[test]
fn the_log_has_a_requests_duration_and_499_for_a_client_that_left() {
    let settings = "http.access_log = 'json'\nroute = [{ proxy = 'http://10.0.0.1:3000' }]";
    simulate(settings, async |server| {
        let mut client = Connection::http().await;
        let mut upstream = Upstream::listen().accept_get(&mut client, "/").await;
        time::sleep(seconds(3)).await;
        upstream.send(OK).await;
        client.read_response().await;
        client.send_get("/").await;
        upstream.read_lines().await;
        drop(client);
        assert_eq!(upstream.end().await, End::Closed);
        let entries: Vec<Value> =
            server.access_log().iter().map(|it| serde_json::from_str(it).unwrap()).collect();
        assert!((3.0..3.01).contains(&entries[0]["seconds"].as_f64().unwrap()), "{entries:?}");
        assert_eq!([&entries[0]["status"], &entries[1]["status"]], [200, 499]);
    });
}

#[test]
fn by_default_there_is_no_log_and_no_health_path() {
    simulate("", async |server| {
        assert_eq!(Connection::http().await.get("/healthz").await.status, 404);
        assert!(server.access_log().is_empty());
    });
}

#[test]
fn the_health_path_of_a_guest_that_a_reload_replaces_stays_healthy() {
    simulate("http.health = '/up'", async |server| {
        let mut client = Connection::http().await;
        [ToGuest::Replaced, ToGuest::Leave].into_iter().for_each(|it| server.guest.send(it));
        let response = client.get("/up").await;
        assert_eq!((response.status, response.header("connection")), (200, "close"));
    });
}

#[test]
fn the_health_path_comes_before_routes_and_gives_503_once_the_guest_is_leaving() {
    simulate("http.health = '/up'\nroute = [{ status = 421 }]", async |server| {
        let mut client = Connection::http().await;
        assert_eq!(client.get("/up").await.status_and_text(), (200, "200 OK\n"));
        assert_eq!(client.get("/up/more").await.status, 421);
        server.guest.send(ToGuest::Leave);
        time::sleep(MARGIN).await;
        assert_eq!(client.get("/up").await.status, 503);
    });
}

#[test]
fn metrics_are_on_port_9100_alone_and_only_for_the_allowed_networks() {
    for (settings, status_over_ipv6) in [("[metrics]", 200), ("metrics.allow = ['10.0.0.1']", 403)]
    {
        simulate(settings, async move |_| {
            assert_eq!(Connection::http().await.get("/metrics").await.status, 404);
            let address: Ipv6Addr = "fd00::2".parse().unwrap();
            let response = Connection::to((address, 9100)).await.get("/metrics").await;
            assert_eq!(response.status, status_over_ipv6);
            assert_eq!(Connection::to((GUEST_ADDRESS, 9100)).await.get("/").await.status, 404);
            // Only the first request was to the site, so only that is counted.
            let response = Connection::to((GUEST_ADDRESS, 9100)).await.get("/metrics").await;
            let (status, text) = response.status_and_text();
            assert!(
                status == 200 && text.contains("http_responses_total{class=\"4xx\"} 1\n"),
                "{text}"
            );
        });
    }
}
