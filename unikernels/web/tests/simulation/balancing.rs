//! Which of several upstreams gets a request, and which requests are sent again.

use pinnace_runtime::time;

use crate::harness::{Connection, MARGIN, OK, Upstream, seconds, simulate};

const SETTINGS: &str = "[[route]]\nproxy = ['http://10.0.0.1:3000', 'http://10.0.0.1:3001']\n";
const LAST: &str = "HTTP/1.1 200 OK\r\nContent-Length: 0\r\nConnection: close\r\n\r\n";

/// Sends a request, and returns its client and its connection at `listener`.
async fn expect_at(listener: &mut Upstream, request: &str) -> (Connection, Connection) {
    let mut client = Connection::http().await;
    client.send_request(request).await;
    let mut upstream = listener.accept().await;
    assert!(upstream.read_lines().await[0].starts_with(request.lines().next().unwrap()));
    (client, upstream)
}

async fn serve_at(listener: &mut Upstream) {
    let (mut client, mut upstream) = expect_at(listener, "GET /").await;
    upstream.send(LAST).await;
    assert_eq!(client.read_response().await.status, 200);
}

#[test]
fn the_upstream_with_the_fewest_requests_is_chosen_and_ties_take_turns() {
    simulate(SETTINGS, async |_| {
        let mut listeners = [3000, 3001].map(Upstream::on);
        for index in [0, 1, 0, 1] {
            serve_at(&mut listeners[index]).await;
        }
        let _slow = expect_at(&mut listeners[0], "GET /").await;
        for _ in 0..3 {
            serve_at(&mut listeners[1]).await;
        }
    });
}

#[test]
fn an_undelivered_request_goes_to_the_next_upstream_and_the_failed_one_is_paused() {
    simulate(SETTINGS, async |server| {
        let mut second = Upstream::on(3001);
        let (mut client, mut upstream) = expect_at(&mut second, "POST /\nContent-Length: 4").await;
        client.send("body").await;
        upstream.expect("body").await;
        upstream.send(LAST).await;
        assert_eq!(client.read_response().await.status, 200);
        assert!(
            server.guest.take_errors()[0]
                .contains("10.0.0.1:3000 has failed, so the next is tried: it refused")
        );

        let mut first = Upstream::on(3000);
        time::sleep(seconds(9)).await;
        for _ in 0..2 {
            serve_at(&mut second).await;
        }
        time::sleep(seconds(1)).await;
        serve_at(&mut first).await;
        drop((first, second));
        assert_eq!(Connection::fetch("GET /").await.status, 502);
        serve_at(&mut Upstream::on(3000)).await;
    });
}

#[test]
fn a_request_that_may_have_had_an_effect_is_not_repeated() {
    for (method, is_repeated) in [("GET", true), ("POST", false), ("PUT", false), ("DELETE", false)]
    {
        simulate(SETTINGS, async move |_| {
            let [mut first, mut second] = [3000, 3001].map(Upstream::on);
            let (mut client, upstream) = expect_at(&mut first, &format!("{method} /")).await;
            drop(upstream);
            match second.try_accept().await {
                Some(_) => assert!(is_repeated),
                None => {
                    assert_eq!((is_repeated, client.read_response().await.status), (false, 502))
                }
            }
        });
    }
}

#[test]
fn a_health_check_takes_an_upstream_out_and_brings_it_back() {
    simulate(
        &format!("{SETTINGS}health_check = '/healthz?a'\nhealth_interval = '1m'"),
        async |server| {
            let mut listeners = [3000, 3001].map(Upstream::on);
            for (statuses, turns, words) in [
                (["503", "200"], [1, 1], "3000 fails its health check: /healthz?a gave 503"),
                (["302", "200"], [0, 1], "3000 passes its health check again"),
            ] {
                for (listener, status) in listeners.iter_mut().zip(statuses) {
                    let mut check = loop {
                        if let Some(check) = listener.try_accept().await {
                            break check;
                        }
                    };
                    assert_eq!(check.read_lines().await[0], "GET /healthz?a HTTP/1.1");
                    check.send(OK.replace("200", status)).await;
                }
                time::sleep(MARGIN).await;
                assert!(server.guest.take_errors().last().unwrap().contains(words));
                for index in turns {
                    serve_at(&mut listeners[index]).await;
                }
            }
            server.guest.drain();
            assert_eq!(server.guest.exited().await, 0);
        },
    );
}

#[test]
fn a_login_by_ntlm_or_negotiate_finishes_on_its_connection_which_nobody_else_gets() {
    for scheme in ["NTLM", "negotiate"] {
        simulate(SETTINGS, async move |_| {
            let [mut first, mut second] = [3000, 3001].map(Upstream::on);
            let request = format!("GET /\nAuthorization: {scheme} abc");
            let (mut client, mut upstream) = expect_at(&mut first, &request).await;
            upstream.send(OK.replace("200", "401")).await;
            assert_eq!(client.read_response().await.status, 401);
            serve_at(&mut second).await;
            serve_at(&mut first).await;

            client.send_request(&request).await;
            assert!(upstream.read_lines().await.contains(&format!("Authorization: {scheme} abc")));
            upstream.send(OK).await;
            assert_eq!(client.read_response().await.status, 200);
            assert!(upstream.read_to_end().await.0.is_empty());
        });
    }
}
