//! The HTTP client and the resolver that services use, against servers that a test plays.

use std::collections::BTreeSet;

use pinnace_client::{Client, Error, Request, lookup_host};
use pinnace_runtime::{
    net::{TcpListener, UdpSocket},
    sim::{self, Options},
    time,
};

use crate::harness::{join, seconds};

/// Starts a server at 10.0.0.2 that gives each request one of these responses, and then closes. A response
/// that ends in `|` closes too. It prints each request, and a line for each connection.
fn serve(simulation: &sim::Simulation, responses: &'static [&str]) -> sim::Guest {
    simulation.start(Options::default(), async move || {
        let (mut listener, mut responses) = (TcpListener::bind(80, 8)?, responses.iter());
        while let Some(mut stream) = listener.accept().await {
            pinnace_runtime::println!("connection");
            let mut buffer = [0; 1000];
            while let len @ 1.. = stream.read(&mut buffer).await.unwrap_or(0) {
                pinnace_runtime::println!("{:?}", String::from_utf8_lossy(&buffer[..len]));
                let response = responses.next().unwrap_or(&"|");
                stream.write_all(response.trim_end_matches('|').as_bytes()).await?;
                if response.ends_with('|') {
                    break;
                }
            }
        }
        Ok::<_, pinnace_runtime::net::Error>(())
    })
}

#[test]
fn every_framing_is_read_and_a_connection_is_used_again_while_it_can_be() {
    sim::run(async |simulation| {
        let server = serve(
            &simulation,
            &[
                "HTTP/1.1 103 Early\r\n\r\nHTTP/1.1 201 OK\r\nContent-Length: 3\r\nA: b\r\n\r\none",
                "HTTP/1.1 404 No\r\nTransfer-Encoding: chunked\r\n\r\n2\r\ntw\r\n1\r\no\r\n0\r\nT: 1\r\n\r\n",
                "|",
                "HTTP/1.0 200 OK\r\n\r\nthree|",
            ],
        );
        let client = Client::default();
        let request = Request::post("http://10.0.0.2?q").header("Transfer-Encoding", "chunked");
        let response = client.send(&request.body(b"hi".into()).unwrap()).await.unwrap();
        assert!(
            response.status() == 201 && response.headers()["a"] == "b" && response.body() == b"one"
        );
        for body in ["two", "three"] {
            assert_eq!(client.get("http://10.0.0.2/").await.unwrap().body(), body.as_bytes());
        }
        let printed = server.console();
        assert!(
            printed.contains(concat!(
                r"POST /?q HTTP/1.1\r\nhost: 10.0.0.2\r\nuser-agent: pinnace/",
                env!("CARGO_PKG_VERSION"),
                r"\r\ncontent-length: 2\r\n\r\nhi"
            )),
            "{printed}"
        );
        assert_eq!(printed.matches("connection").count(), 2);
    });
}

#[test]
fn each_failure_has_its_error_and_a_post_is_never_repeated() {
    sim::run(async |simulation| {
        serve(
            &simulation,
            &[
                "HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nfour",
                "|",
                "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nfive!",
                "HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\ncut|",
                "SSH-2.0\r\n\r\n",
                "",
            ],
        );
        let (client, url) = (Client::default().max_body(4).timeout(seconds(7)), "http://10.0.0.2/");
        client.get(url).await.unwrap();
        let posted = client.send(&Request::post(url).body(Vec::new()).unwrap()).await;
        assert!(matches!(posted, Err(Error::Closed)));
        for (url, words) in [
            (url, "more than 4 bytes"),
            (url, "closed the connection"),
            (url, "malformed"),
            (url, "within 7 s"),
            ("http://10.0.0.2:81/", "10.0.0.2:81: the connection was refused"),
            ("http://localhost:81/", "add --grant tcp:81"),
            ("http://a.test/", "there is no name server"),
            ("http://10.0.0.2:99999/", "port"),
            ("http://user@10.0.0.2/", "Authorization"),
            ("ftp://10.0.0.2/", "must start with"),
            ("http://10.0.0.2/\r\n", "invalid"),
        ] {
            let error = client.get(url).await.unwrap_err().to_string();
            assert!(error.contains(words), "{url}: {error}");
        }
    });
}

#[test]
fn queries_have_random_ports_and_ids_and_an_answer_is_kept_for_its_ttl() {
    sim::run(async |simulation| {
        let options = Options {
            arguments: "ip=10.0.0.2/24 dns=10.0.0.77 dns=10.0.0.1".into(),
            ..Options::default()
        };
        let mut socket = UdpSocket::bind(53).unwrap();
        let guest = simulation.start(options, async || {
            for _ in 0..20 {
                assert_eq!(lookup_host("a.test").await?, [std::net::IpAddr::from([1, 2, 3, 4])]);
                time::sleep(seconds(25)).await;
            }
            Ok::<_, Error>(())
        });
        let (mut seen, mut buffer) = (Vec::new(), [0; 512]);
        let answer = async {
            while let Some(Some((len, from))) =
                time::timeout(seconds(100), socket.recv_from(&mut buffer)).await
            {
                seen.push((from.port(), [buffer[0], buffer[1]]));
                (buffer[2], buffer[7]) = (0x80, 1);
                let record = [0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4, 1, 2, 3, 4];
                socket.send_to(&[&buffer[..len], &record].concat(), from).unwrap();
            }
        };
        assert_eq!(join(answer, guest.exited()).await.1, 0, "{}", guest.console());
        assert_eq!(seen.len(), 2 * 7);
        assert!(BTreeSet::from_iter(seen.iter().map(|it| it.1)).len() > 12);
        assert!(
            seen.windows(2).filter(|it| it[0].0.abs_diff(it[1].0) > 100).count() > 10,
            "{seen:?}"
        );
    });
}
