//! A service of one's own.
//!
//! - `POST /echo` streams the request's body back as it arrives.
//! - `GET /ticks` streams three lines, a tenth of a second apart.
//! - `GET /daytime?ADDRESS:PORT` passes on what a TCP server there says.
//! - UDP port 7 echoes datagrams.
//!
//! The last two answer anyone, so run it only on a network of your own.

#![forbid(unsafe_code)]

use std::time::Duration;

use pinnace_service::{
    Settings,
    http::{Error, Exchange, Handler, Request, Sent, Status, Transport},
    net::{TcpStream, UdpSocket},
    spawn, time,
};

pinnace_service::main!(run);

async fn run() -> Result<(), pinnace_service::Error> {
    spawn(echo_datagrams(UdpSocket::bind(7)?));
    pinnace_service::serve(&Settings::default(), Routes).await
}

async fn echo_datagrams(mut socket: UdpSocket) {
    let mut buffer = [0; 2048];
    while let Some((len, sender)) = socket.recv_from(&mut buffer).await {
        if let Err(error) = socket.send_to(&buffer[..len], sender) {
            println!("cannot answer {sender}: {error}");
        }
    }
}

struct Routes;

impl Handler for Routes {
    async fn handle(
        &self,
        request: &Request<'_>,
        exchange: Exchange<'_, impl Transport>,
    ) -> Result<Sent, Error> {
        let mut buffer = [0; 2048];
        match (request.method(), request.path()) {
            ("POST", "/echo") => {
                let mut body = exchange.respond(Status::OK).stream(None).await?;
                while let len @ 1.. = body.read(&mut buffer).await? {
                    body.write(&buffer[..len]).await?;
                }
                body.finish().await
            }
            ("GET", "/ticks") => {
                let mut body = exchange
                    .respond(Status::OK)
                    .header("Content-Type", "text/plain")
                    .stream(None)
                    .await?;
                for _ in 0..3 {
                    time::sleep(Duration::from_millis(100)).await;
                    body.write(b"tick\n").await?;
                }
                body.finish().await
            }
            ("GET", "/daytime") => {
                let server = request
                    .query()
                    .and_then(|query| query.parse().ok())
                    .ok_or(Status::BAD_REQUEST)?;
                let ask = async { TcpStream::connect(server).await?.read(&mut buffer).await };
                let answer = time::timeout(Duration::from_secs(2), ask)
                    .await
                    .ok_or(Status::GATEWAY_TIMEOUT)?;
                let len = answer.map_err(|_| Status::BAD_GATEWAY)?;
                exchange.respond(Status::OK).send(&buffer[..len]).await
            }
            _ => exchange.respond(Status::NOT_FOUND).send_reason().await,
        }
    }
}
