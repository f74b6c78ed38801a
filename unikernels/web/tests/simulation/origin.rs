//! Whose word on a client's address and scheme is believed.

use proxy_header::{ProxiedAddress, ProxyHeader, SslInfo, Tlv};

use crate::harness::{Connection, End, MARGIN, OK, Project, Upstream};

const V1: &str = "PROXY TCP4 192.0.2.7 10.0.0.2 5000 80\r\n";

fn project(http: &str) -> Project {
    Project::new(&format!(
        "route = [{{ proxy = 'http://10.0.0.1:3000' }}]\nhttps.redirect = false\n[http]\naccess_log = 'JSON'\n{http}"
    ))
}

fn v2(source: &str, is_secure: bool) -> Vec<u8> {
    let addresses = ProxiedAddress::stream(source.parse().unwrap(), source.parse().unwrap());
    let (tlvs, mut bytes) = ([Tlv::Ssl(SslInfo::new(is_secure, false, false, 0))], Vec::new());
    ProxyHeader::with_tlvs(Some(addresses), tlvs).encode_v2(&mut bytes).unwrap();
    bytes
}

/// The address and the scheme that the upstream is told, for a request with these headers after `prefix`.
async fn seen(prefix: &[u8], headers: &str) -> String {
    let (mut client, mut listener) = (Connection::http().await, Upstream::listen());
    for part in prefix.chunks(20) {
        client.send(part).await;
        pinnace_runtime::time::sleep(MARGIN).await;
    }
    client.send_request(&format!("GET /\n{headers}")).await;
    let mut upstream = listener.accept().await;
    let lines = upstream.read_lines().await;
    upstream.send(OK.replace("\r\n\r\n", "\r\nConnection: close\r\n\r\n")).await;
    assert_eq!(client.read_response().await.status, 200);
    let value = |name| lines.iter().find_map(|it| it.strip_prefix(name)).unwrap();
    format!("{} {}", value("X-Forwarded-For: "), value("X-Forwarded-Proto: "))
}

#[test]
fn the_last_address_that_no_trusted_proxy_has_is_the_client() {
    project("trusted_proxies = ['10.0.0.0/8']").simulate(async |server| {
        for (headers, expected) in [
            ("", "10.0.0.1 http"),
            ("X-Forwarded-For: 192.0.2.1\nX-Forwarded-Proto: HTTPS", "192.0.2.1 https"),
            (
                "X-Forwarded-For: 192.0.2.9, 192.0.2.1:99\nX-Forwarded-For: 10.1.1.1",
                "192.0.2.1 http",
            ),
            ("X-Forwarded-For: 10.2.2.2, 10.1.1.1", "10.2.2.2 http"),
            ("X-Forwarded-For: [2001:db8::1]", "2001:db8::1 http"),
            (
                "X-Forwarded-For: 192.0.2.9, unknown\nX-Forwarded-Proto: https, http",
                "10.0.0.1 http",
            ),
        ] {
            assert_eq!(seen(b"", headers).await, expected, "{headers}");
        }
        assert!(
            server
                .guest
                .console()
                .lines()
                .any(|it| it.contains("\"192.0.2.1\"") && it.contains("https"))
        );
    });
}

#[test]
fn nobody_else_is_believed() {
    project("trusted_proxies = ['10.0.0.9']\nproxy_protocol = true").simulate(async |_| {
        assert_eq!(
            seen(b"", "X-Forwarded-For: 192.0.2.1\nX-Forwarded-Proto: https").await,
            "10.0.0.1 http"
        );
        assert_eq!(Connection::with_request(V1).await.read_response().await.status, 400);
    });
}

#[test]
fn a_proxy_header_of_either_version_is_required_of_a_trusted_proxy() {
    project("trusted_proxies = ['10.0.0.1']\nproxy_protocol = true").simulate(async |server| {
        assert_eq!(seen(V1.as_bytes(), "X-Forwarded-For: 192.0.2.1").await, "192.0.2.7 http");
        assert_eq!(seen(b"PROXY UNKNOWN\r\n", "").await, "10.0.0.1 http");
        assert_eq!(seen(&v2("[2001:db8::1]:9", true), "").await, "2001:db8::1 https");
        assert_eq!(
            Connection::with_request("GET / HTTP/1.0\r\n\r\n").await.end().await,
            End::Reset
        );
        assert!(server.guest.take_errors()[0].contains("10.0.0.1 has no valid PROXY header"));
        Connection::with_request(&V1[..9]).await.assert_next_event_in(10).await;
    });
}

#[test]
fn a_failed_handshake_is_logged_with_the_client_that_the_proxy_header_names() {
    project("trusted_proxies = ['10.0.0.1']\nproxy_protocol = true").simulate(async |server| {
        let mut client = Connection::to(([10, 0, 0, 2], 443)).await;
        client.send(V1).await;
        assert_eq!(client.get("/").await.status, 400);
        assert!(server.guest.take_errors()[0].contains("handshake with 192.0.2.7 failed"));
    });
}

#[test]
fn the_relay_names_each_client_and_a_load_balancer_may_be_one() {
    project("trusted_proxies = ['127.0.0.1']\nproxy_protocol = true")
        .argument("relay=proxy")
        .simulate(async |_| {
            assert_eq!(
                seen(&v2("192.0.2.1:9", false), "X-Forwarded-For: 192.0.2.2").await,
                "192.0.2.1 http"
            );
            assert_eq!(
                seen(&[v2("[::ffff:127.0.0.1]:9", false), V1.into()].concat(), "").await,
                "192.0.2.7 http"
            );
        });
}

#[test]
fn a_client_that_used_https_to_the_proxy_is_not_redirected() {
    Project::new("http.trusted_proxies = '10.0.0.1'\n[https]").simulate(async |_| {
        assert_eq!(Connection::fetch("GET /\nX-Forwarded-Proto: https").await.status, 200);
        assert_eq!(Connection::fetch("GET /").await.status, 301);
    });
}
