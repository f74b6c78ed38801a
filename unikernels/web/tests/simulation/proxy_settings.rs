//! What a route changes in the requests and responses that it forwards, and what it forgives an upstream.

use std::{io::Write, time::Duration};

use pinnace_runtime::time;

use crate::harness::{
    Connection, MARGIN, OK, Upstream,
    http2::{Frame, Peer, request},
    pattern, seconds, simulate,
};

/// Sends a request. Returns its client, its upstream connection, and the head that came on that.
async fn forward(request: &str) -> (Connection, Connection, Vec<String>) {
    let (mut client, mut listener) = (Connection::http().await, Upstream::listen());
    client.send_request(request).await;
    let mut upstream = listener.accept().await;
    let head = upstream.read_lines().await;
    (client, upstream, head)
}

#[test]
fn an_application_under_a_prefix_keeps_its_redirects_links_and_cookies_there() {
    let secure = "/app/\nX-Forwarded-Proto: https";
    let settings = "http.trusted_proxies = '10.0.0.0/8'
    route = [
        { path = '/app', proxy = 'http://10.0.0.1:3000/', rewrite_cookie_paths = true },
        { path = '/v', proxy = 'http://10.0.0.1:3000/v/2/' },
        { path = '/same', proxy = 'http://10.0.0.1:3000' },
        { proxy = 'http://10.0.0.1:3000/base/' },
    ]";
    simulate(settings, async |_| {
        assert_eq!(Connection::fetch("GET /app?q").await.header("location"), "/app/?q");
        for (path, header, sent, expected) in [
            ("/app/", "Location", "/docs/?q", "/app/docs/?q"),
            ("/app/", "Location", "/apple", "/app/apple"),
            ("/app/", "Location", "/app/docs/", "/app/docs/"),
            ("/app/", "Location", "docs/", "docs/"),
            ("/app/", "Location", "http://a.test/docs/", "http://a.test/app/docs/"),
            ("/app/", "Location", "https://A.test:443", "https://A.test:443/app/"),
            ("/app/", "Location", "http://10.0.0.1:3000/docs/", "/app/docs/"),
            ("/app/", "Location", "http://10.0.0.1:3001/docs/", "http://10.0.0.1:3001/docs/"),
            ("/app/", "Location", "http://a.test:3000/docs/", "/app/docs/"),
            ("/app/", "Location", "http://a.test:3001/docs/", "http://a.test:3001/docs/"),
            (secure, "Location", "http://a.test/docs/", "/app/docs/"),
            ("/app/", "Refresh", "0;url='/docs/'", "0;url='/app/docs/'"),
            ("/app/", "Location", "//b.test/docs/", "//b.test/docs/"),
            ("/app/", "Refresh", "1; URL=/docs/", "1; URL=/app/docs/"),
            ("/app/", "Set-Cookie", "path=/; path=/; HttpOnly", "path=/; path=/app/; HttpOnly"),
            ("/v/", "Set-Cookie", "a=b; Path=/v/2/", "a=b; Path=/v/2/"),
            ("/v/", "Location", "/v/2/a", "/v/a"),
            ("/v/", "Location", "/other", "/other"),
            ("/same", "Location", "http://10.0.0.1:3000/same/a", "/same/a"),
            ("/", "Location", "/base//b.test", "/b.test"),
        ] {
            let (mut client, mut upstream, _) = forward(&format!("GET {path}")).await;
            upstream
                .send(format!(
                    "HTTP/1.0 302 Found\r\n{header}: {sent}\r\nContent-Length: 0\r\n\r\n"
                ))
                .await;
            assert_eq!(client.read_response().await.header(header), expected, "{sent}");
        }
    });
}

#[test]
fn request_headers_are_set_and_removed() {
    let settings = "[[route]]\nproxy = 'http://10.0.0.1:3000'
        request_headers = { Host = 'b.test', Cookie = '', X-Key = 'ours', X-Real-IP = '$remote_addr', x-forwarded-proto = 'https' }";
    simulate(settings, async |_| {
        let (.., head) = forward("GET /\ncookie: a\nX_Key: theirs\nX-Real-IP: 1\nX-Other: 1").await;
        let expected = "Host: b.test|X-Other: 1|X-Forwarded-Host: a.test|X-Forwarded-For: 10.0.0.1|X-Key: ours|X-Real-IP: 10.0.0.1|x-forwarded-proto: https";
        assert_eq!(head[1..].join("|"), expected);
    });
}

const LIMITS: &str = "http = { h2c = true, max_body = '1k' }
    route = [
        { proxy = 'http://10.0.0.1:3000', timeout = '500ms' },
        { path = '/large', max_body = 'Unlimited', body_timeout = '2 minutes' },
        { path = '/large/not', max_body = 2 },
        { path = '/wait', proxy = 'http://10.0.0.1:3000', timeout = 'none' },
    ]";

#[test]
fn each_route_has_its_own_body_limit_in_both_versions() {
    simulate(LIMITS, async |_| {
        let mut peer = Peer::open(false).await;
        for (path, len, status) in
            [("/", 1024, 504), ("/", 1025, 413), ("/large", 5000, 504), ("/large/not", 3, 413)]
        {
            let (_listener, body) = (Upstream::listen(), "a".repeat(len));
            for (header, body) in [
                (format!("Content-Length: {len}"), body.clone()),
                ("Transfer-Encoding: chunked".into(), format!("{len:x}\r\n{body}\r\n0\r\n\r\n")),
            ] {
                let mut client = Connection::with_request(format!(
                    "POST {path} HTTP/1.1\r\nHost: a\r\n{header}\r\n\r\n{body}"
                ))
                .await;
                time::sleep(seconds(1)).await;
                assert_eq!(client.read_response().await.status, status, "{path} {header}");
            }
            let stream = peer.begin(&request("POST", path, &[]), false).await;
            peer.send(0, 1, stream, body.as_bytes()).await;
            time::sleep(seconds(1)).await;
            assert_eq!(peer.read_response(stream).await.0, status, "{path} {len}");
        }
    });
}

#[test]
fn each_route_has_its_own_timeouts() {
    simulate(LIMITS, async |_| {
        for (request, millis) in [
            ("GET /", 500),
            ("POST /\nContent-Length: 1", 30_000),
            ("POST /large\nContent-Length: 1", 120_000),
        ] {
            let (mut client, _upstream, _) = forward(request).await;
            assert!(
                client.is_silent_for(Duration::from_millis(millis) - MARGIN).await,
                "{request}"
            );
            assert!(!client.is_silent_for(2 * MARGIN).await, "{request}");
        }
        let (mut client, _upstream, _) = forward("GET /wait").await;
        assert!(client.is_silent_for(seconds(7200)).await);
    });
    simulate("http.header_timeout = '1500ms'", async |_| {
        let mut client = Connection::with_request("GET").await;
        assert!(
            client.is_silent_for(Duration::from_millis(1450)).await
                && !client.is_silent_for(2 * MARGIN).await
        );
    });
}

#[test]
fn each_compressed_part_can_be_read_as_it_comes() {
    simulate("[[route]]\nproxy = 'http://10.0.0.1:3000'\ncompress = true", async |_| {
        let mut streams = Vec::new();
        for _ in 0..2 {
            let (mut client, mut upstream, _) = forward("GET /\nAccept-Encoding: br, gzip").await;
            upstream.send("HTTP/1.0 200 OK\r\nContent-Type: application/json\r\nETag: \"a\"\r\nAccept-Ranges: bytes\r\n\r\n").await;
            let head = client.read_head().await;
            assert_eq!(
                ["content-encoding", "vary", "etag", "accept-ranges"].map(|it| head.header(it)),
                ["gzip", "Accept-Encoding", "W/\"a\"", ""]
            );
            streams.push((client, upstream, flate2::write::GzDecoder::new(Vec::new())));
        }
        let mut noise = vec![0; 12_000];
        pinnace_runtime::random(&mut noise);
        for part in [b"{".to_vec(), b"the same words ".repeat(500), noise, pattern(9000)] {
            for (client, upstream, decoder) in &mut streams {
                upstream.send(&part).await;
                while decoder.get_ref().len() < part.len() {
                    let mut line = Vec::new();
                    while !line.ends_with(b"\r\n") {
                        line.extend(client.read_exact(1).await);
                    }
                    let len =
                        usize::from_str_radix(str::from_utf8(&line).unwrap().trim(), 16).unwrap();
                    assert!(len < 500 || part[0] != b't' || part.len() == 12_000);
                    decoder.write_all(&client.read_exact(len + 2).await[..len]).unwrap();
                    decoder.flush().unwrap();
                }
                assert!(std::mem::take(decoder.get_mut()) == part);
            }
        }
        for (mut client, upstream, mut decoder) in streams {
            drop(upstream);
            decoder.write_all(&client.read_chunked().await).unwrap();
            assert!(decoder.finish().unwrap().is_empty());
        }
        for (accepted, headers) in [
            ("gzip;q=0", "Content-Type: text/html"),
            ("gzip", "Content-Type: text/event-stream"),
            ("gzip", "Content-Type: image/png"),
            ("gzip", "Content-Type: text/html\r\nCache-Control: no-transform"),
            ("gzip", "Content-Type: text/html\r\nContent-Encoding: br"),
            ("gzip", "Content-Type: text/html\r\nContent-Length: 255"),
        ] {
            let (mut client, mut upstream, _) =
                forward(&format!("GET /\nAccept-Encoding: {accepted}")).await;
            upstream.send(format!("HTTP/1.0 200 OK\r\n{headers}\r\n\r\n")).await;
            assert_ne!(client.read_head().await.header("content-encoding"), "gzip", "{headers}");
        }
    });
}

#[test]
fn only_the_upgrades_that_a_route_names_pass() {
    simulate("[[route]]\nproxy = 'http://10.0.0.1:3000'\nupgrades = ['X-Tunnel']", async |_| {
        let (.., head) = forward("GET /\nConnection: upgrade\nUpgrade: websocket").await;
        assert!(!head.concat().contains("Upgrade"));
        let (mut client, mut upstream, head) =
            forward("POST /\nConnection: upgrade\nUpgrade: h2c, x-tunnel").await;
        assert!(head.contains(&"Upgrade: X-Tunnel".into()));
        upstream.send("HTTP/1.1 101 Switching Protocols\r\nUpgrade: x-tunnel\r\n\r\ndown").await;
        assert_eq!(client.read_head().await.status, 101);
        client.expect("down").await;
        client.send("up").await;
        upstream.expect("up").await;
    });
}

#[test]
fn a_route_can_wait_for_a_client_that_has_shut_its_sending_side() {
    simulate("[[route]]\nproxy = 'http://10.0.0.1:3000'\nignore_half_close = true", async |_| {
        let (mut client, mut upstream, _) = forward("GET /").await;
        client.shutdown();
        time::sleep(seconds(5)).await;
        upstream.send(OK).await;
        assert_eq!(client.read_response().await.status, 200);
    });
}

#[test]
fn early_hints_pass_between_the_versions() {
    let settings = "http.h2c = true\nroute = [{ proxy = 'http://10.0.0.1:3000' }, { path = '/2', proxy = 'h2c://10.0.0.1:3000' }]";
    simulate(settings, async |_| {
        let (mut listener, mut peer) = (Upstream::listen(), Peer::open(false).await);
        let stream = peer.send_get("/").await;
        let mut upstream = listener.accept().await;
        upstream.send("HTTP/1.1 103 Early Hints\r\nLink: </a.css>\r\n\r\n").await;
        let hints: Frame = peer.next().await;
        assert!(
            [":status: 103", "link: </a.css>"].iter().all(|it| format!("{hints:?}").contains(it)),
            "{hints:?}"
        );
        upstream.send(OK).await;
        assert_eq!(peer.read_status(stream).await, 200);

        let mut client = Connection::http().await;
        client.send_get("/2").await;
        let (mut upstream, _) = Peer::accept_request(&mut listener).await;
        upstream.send_headers(1, &[(":status", "103"), ("link", "</a.css>")], false).await;
        let hints = client.read_head().await;
        assert_eq!((hints.status, hints.header("link")), (103, "</a.css>"));
        upstream.send_headers(1, &[(":status", "200")], true).await;
        assert_eq!(client.read_response().await.status, 200);
    });
}

#[test]
fn sloppy_replies_are_framed_anew() {
    simulate("[[route]]\nproxy = 'http://10.0.0.1:3000'", async |_| {
        for reply in [
            "HTTP/1.0 200\nA: b c\n\nok",
            "HTTP/1.1  200  OK\r\nA : b c\r\nno colon\r\nbad name: 1\r\n\r\nok",
            "HTTP/1.1 200 OK\r\nA: b\r\n\tc\r\nContent-Length: 2\r\nContent-Length: 2\r\n\r\nokay",
            "HTTP/1.1 200 OK\r\nA: b c\r\nTransfer-Encoding: identity\r\n\r\nok",
            "HTTP/1.1 200 OK\r\nA: b c\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n",
            "HTTP/1.0 999 No\r\nA: b c\r\nTransfer-Encoding: chunked\r\n\r\n1 \r\no\n1\nk\r\n0\n\n",
        ] {
            let (mut client, mut upstream, _) = forward("GET /").await;
            upstream.send(reply).await;
            drop(upstream);
            let head = client.read_head().await;
            let body = if head.header("content-length") == "2" {
                client.read_exact(2).await
            } else {
                client.read_chunked().await
            };
            assert_eq!((head.header("a"), &body[..]), ("b c", &b"ok"[..]), "{reply}");
        }
    });
}
