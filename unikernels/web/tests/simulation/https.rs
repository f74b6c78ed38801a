//! The redirect to HTTPS, and the lifetime of session tickets.

use pinnace_abi::TicketKey;
use pinnace_runtime::time;

use crate::harness::{Connection, Project, TlsClient, seconds, simulate};

const HOUR: u64 = 3600;

/// The status and the `Location` of the response to a request over plain HTTP.
async fn redirect(method_and_target: &str, host: &str) -> (u16, String) {
    let request = format!("{method_and_target} HTTP/1.1\r\nHost: {host}\r\n\r\n");
    let response = Connection::with_request(request).await.read_head().await;
    (response.status, response.header("location").into())
}

#[test]
fn plain_http_redirects_to_port_443_except_for_health_and_challenges() {
    let project = Project::new("[https]\n[http]\nhealth = '/healthz'");
    project.file(".well-known/acme-challenge/token", "proof").simulate(async |_| {
        for (request, status, location) in [
            ("GET /a%20b?c=d", 301, "https://example.test/a%20b?c=d"),
            ("HEAD /", 301, "https://example.test/"),
            ("POST //a", 308, "https://example.test//a"),
            ("GET /healthz", 200, ""),
            ("GET /.well-known/acme-challenge/token", 200, ""),
        ] {
            assert_eq!(redirect(request, "example.test").await, (status, location.into()));
        }
        assert_eq!(Connection::open(true).await.get("/").await.status_and_text(), (200, "home\n"));
    });
}

#[test]
fn the_redirect_names_another_port_of_https_or_its_published_port() {
    Project::new("https.port = 444").argument("published=8443:444").simulate(async |_| {
        assert_eq!(redirect("GET /", "a").await, (301, "https://a:444/".into()));
        assert_eq!(redirect("GET /", "a:8080").await, (301, "https://a:8443/".into()));
    });
}

/// Makes a request, and so receives tickets. Returns whether the session was resumed.
async fn resumes(client: &TlsClient) -> bool {
    let mut connection = Connection::https(client).await;
    assert_eq!(connection.get("/").await.status, 200);
    connection.is_resumed()
}

#[test]
fn a_ticket_is_good_for_6_hours_and_refused_after_12() {
    // Ticket keys change every 6 hours, and the simulation starts at such a change. So the first
    // tickets last longest, and those from just before the next change shortest.
    simulate("[https]", async |server| {
        let [first, also_first, last] = [(); 3].map(|()| TlsClient::new());
        assert_eq!([resumes(&first).await, resumes(&also_first).await], [false; 2]);
        time::sleep(seconds(6 * HOUR - 1)).await;
        assert!(!resumes(&last).await);
        time::sleep(seconds(6 * HOUR)).await;
        assert_eq!([resumes(&last).await, resumes(&first).await], [true; 2]);
        time::sleep(seconds(2)).await;
        assert!(!resumes(&also_first).await);
        let handshakes =
            |result| server.metric(&format!("tls_handshakes_total{{result=\"{result}\"}}"));
        assert_eq!(["full", "resumed"].map(handshakes), [4, 2]);
    });
}

#[test]
fn a_shared_ticket_key_is_used_until_the_key_of_three_periods_later_replaces_it() {
    simulate("[https]", async |server| {
        let now = TicketKey::period_at(time::unix_time());
        let send = async |period, byte| {
            server.guest.send_ticket_key(TicketKey { period, key: [byte; 32] });
            time::sleep(seconds(1)).await;
        };
        send(now, 1).await;
        send(now + 1, 2).await;
        let [first, second] = [(); 2].map(|()| TlsClient::new());
        assert_eq!([resumes(&first).await, resumes(&second).await], [false; 2]);
        time::sleep(seconds(6 * HOUR)).await;
        send(now + 2, 3).await;
        assert!(resumes(&first).await);
        send(now + 3, 4).await;
        assert!(!resumes(&second).await);
    });
}
