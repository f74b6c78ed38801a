//! WebSockets through the proxy, with tungstenite at both ends.

use std::{net::TcpStream, thread};

use pinnace_e2e::{Client, random_bytes};
use tungstenite::{Message, WebSocket};

use crate::proxy::ProxyBed;

/// The client's and the upstream's end of a new WebSocket.
fn open(proxy: &ProxyBed, client: Client) -> [WebSocket<TcpStream>; 2] {
    thread::scope(|scope| {
        let server = scope.spawn(|| tungstenite::accept(proxy.accept().0.into_inner()).unwrap());
        let (client, _) =
            tungstenite::client("ws://example.test/api/chat", client.0.into_inner()).unwrap();
        [client, server.join().unwrap()]
    })
}

#[test]
fn messages_of_any_size_pass_both_ways_until_one_side_closes() {
    let proxy = ProxyBed::new("");
    for is_secure in [false, true] {
        let (client, _openssl) = proxy.client(is_secure);
        let [mut client, mut server] = open(&proxy, client);
        for len in [0, 5, 70_000, 8 << 20] {
            let message = Message::binary(random_bytes(len));
            let forward = |from: &mut WebSocket<_>, to: &mut WebSocket<_>| {
                thread::scope(|scope| {
                    scope.spawn(|| from.send(message.clone()).unwrap());
                    let read = std::iter::repeat_with(|| to.read()).find(|outcome| {
                        !matches!(outcome, Err(tungstenite::Error::Io(it)) if it.kind() == std::io::ErrorKind::Interrupted)
                    });
                    assert!(read.unwrap().unwrap() == message);
                })
            };
            forward(&mut server, &mut client);
            forward(&mut client, &mut server);
        }
        server.close(None).unwrap();
        drop(server);
        assert_eq!(client.read().unwrap(), Message::Close(None));
    }
}
