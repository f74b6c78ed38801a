//! An HTTP server that implements `Transport`, with only its required methods, on a blocking
//! stream of `pinnace-sockets`. It echoes each request's body, on port 80.

use std::{
    io::{self, Read, Write},
    pin::pin,
    task::{Context, Poll, Waker},
    time::{Duration, SystemTime},
};

use pinnace_http::{Error, Exchange, Handler, Limits, Request, Sent, Server, Status, Transport};
use pinnace_sockets::{TcpListener, TcpStream};

struct Blocking(TcpStream);

impl Transport for Blocking {
    fn set_timeout(&mut self, timeout: Duration) {
        let _ = self.0.set_read_timeout(Some(timeout));
    }

    async fn readable(&mut self) -> Result<bool, Error> {
        self.0.peek(&mut [0]).map(|_| true).map_err(|_| Error::Disconnected)
    }

    async fn read(&mut self, buffer: &mut [u8]) -> Result<usize, Error> {
        self.0.read(buffer).map_err(|_| Error::Disconnected)
    }

    async fn write(&mut self, bytes: &[u8]) -> Result<usize, Error> {
        self.0.write(bytes).map_err(|_| Error::Disconnected)
    }

    fn set_idle(&mut self, _: bool) {}

    fn is_draining(&self) -> bool {
        false
    }

    fn unix_time(&self) -> Duration {
        SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
    }
}

struct Echo;

impl Handler for Echo {
    async fn handle(
        &self,
        request: &Request<'_>,
        exchange: Exchange<'_, impl Transport>,
    ) -> Result<Sent, Error> {
        let response = exchange.respond(Status::OK).header("X-Path", request.path());
        let (mut body, mut buffer) = (response.stream(None).await?, [0; 1024]);
        loop {
            match body.read(&mut buffer).await? {
                0 => return body.finish().await,
                len => body.write(&buffer[..len]).await?,
            }
        }
    }
}

async fn serve(server: &Server, mut transport: Blocking) -> Result<(), Error> {
    server.greet(&mut transport);
    while transport.readable().await? && server.answer(&mut transport, &Echo).await? {}
    Ok(())
}

fn main() -> io::Result<()> {
    let (server, listener) = (Server::new(Limits::default()), TcpListener::bind("0.0.0.0:80")?);
    println!("Listening on {}", listener.local_addr()?);
    for stream in listener.incoming() {
        let mut connection = pin!(serve(&server, Blocking(stream?)));
        // The transport blocks, so one poll serves the whole connection.
        match connection.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(result) => println!("A connection ended with {result:?}"),
            Poll::Pending => return Err(io::Error::other("the server waited on something else")),
        }
    }
    Ok(())
}
