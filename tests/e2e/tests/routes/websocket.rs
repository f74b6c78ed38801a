//! WebSockets through the proxy, between tungstenite and itself.

use std::{io::Write, net::TcpStream, thread};

use pinnace_e2e::{Client, random_bytes};
use tungstenite::{Message, WebSocket};

use crate::proxy::{Proxied, lines};

const UPGRADE: &str =
    "GET /api HTTP/1.1\r\nHost: a\r\nConnection: keep-alive, Upgrade\r\nUpgrade: WebSocket\r\n\r\n";

fn open(proxied: &Proxied, client: Client) -> [WebSocket<TcpStream>; 2] {
    thread::scope(|scope| {
        let server = scope.spawn(|| tungstenite::accept(proxied.accept().0.into_inner()).unwrap());
        let (client, _) =
            tungstenite::client("ws://example.test/api/chat", client.0.into_inner()).unwrap();
        [client, server.join().unwrap()]
    })
}

#[test]
fn messages_of_any_size_pass_both_ways_until_one_side_closes() {
    let proxied = Proxied::new("");
    for is_secure in [false, true] {
        let (client, _openssl) = proxied.client(is_secure);
        let [mut client, mut server] = open(&proxied, client);
        for len in [0, 5, 70_000, 8 << 20] {
            let message = Message::binary(random_bytes(len));
            let pass = |from: &mut WebSocket<_>, to: &mut WebSocket<_>| {
                thread::scope(|scope| {
                    scope.spawn(|| from.send(message.clone()).unwrap());
                    assert!(to.read().unwrap() == message);
                })
            };
            pass(&mut server, &mut client);
            pass(&mut client, &mut server);
        }
        server.close(None).unwrap();
        drop(server);
        assert_eq!(client.read().unwrap(), Message::Close(None));
    }
}

#[test]
fn idle_ones_keep_nobody_waiting_and_end_with_a_drain() {
    // There are fewer than 30 places for requests in this memory.
    let proxied = Proxied::new("--mem 12");
    let mut all: Vec<_> = (0..200).map(|_| open(&proxied, proxied.client(false).0)).collect();
    assert_eq!(proxied.client(false).0.get("/").status, 200);
    for [client, server] in &mut all {
        server.send("news".into()).unwrap();
        assert_eq!(client.read().unwrap(), "news".into());
    }
    proxied.server.stop().assert(0, &[]);
    assert!(all.iter_mut().flatten().all(|end| end.read().is_err()));
}

#[test]
fn early_bytes_are_kept_and_a_refusal_leaves_the_connection_as_http() {
    let proxied = Proxied::new("");
    let mut client = proxied.client(false).0;
    client.send(UPGRADE);
    let mut upstream = proxied.accept();
    lines(&mut upstream);
    upstream.send("HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n");
    assert_eq!(client.read_response().status, 403);
    assert_eq!(client.get("/").status_and_text(), (200, "home\n"));

    client.send(&format!("{UPGRADE}early"));
    assert!(lines(&mut upstream).contains(&"Upgrade: websocket".into()));
    upstream.send("HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\nfirst");
    let head = client.read_head();
    assert_eq!(
        (head.status, head.header("upgrade"), head.header("connection")),
        (101, "websocket", "upgrade")
    );
    client.0.get_mut().write_all(b" and late").unwrap();
    client.0.get_ref().shutdown(std::net::Shutdown::Write).unwrap();
    assert_eq!(upstream.read_to_end().unwrap(), b"early and late");
    assert_eq!(client.read_to_end().unwrap(), b"first");
}
