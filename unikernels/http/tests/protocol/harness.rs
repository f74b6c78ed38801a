//! A connection that plays a script, and a handler that does what the path says.

use std::{
    pin::pin,
    task::{Context, Poll, Waker},
    time::Duration,
};

use pinnace_http::{Error, Exchange, Handler, Limits, Request, Sent, Server, Status, Transport};

pub const MAX_BODY: u64 = 100_000;

pub struct Script<'a> {
    input: &'a [u8],
    /// The most bytes that one read or write moves.
    piece: usize,
    /// What a read gives after the input: the end, or a timeout.
    at_end: Result<usize, Error>,
    output: Vec<u8>,
}

impl Transport for Script<'_> {
    fn set_timeout(&mut self, _: Duration) {}

    async fn readable(&mut self) -> Result<bool, Error> {
        if self.input.is_empty() { self.at_end.map(|_| true) } else { Ok(true) }
    }

    async fn read(&mut self, buffer: &mut [u8]) -> Result<usize, Error> {
        assert!(!buffer.is_empty());
        if self.input.is_empty() {
            return self.at_end;
        }
        let len = buffer.len().min(self.piece);
        Ok(std::io::Read::read(&mut self.input, &mut buffer[..len]).unwrap())
    }

    async fn write(&mut self, bytes: &[u8]) -> Result<usize, Error> {
        let len = bytes.len().min(self.piece);
        self.output.extend(&bytes[..len]);
        Ok(len)
    }

    fn set_idle(&mut self, _: bool) {}

    fn is_draining(&self) -> bool {
        false
    }

    fn unix_time(&self) -> Duration {
        Duration::from_secs(784_111_777)
    }
}

struct TestHandler;

impl Handler for TestHandler {
    async fn handle(
        &self,
        request: &Request<'_>,
        mut exchange: Exchange<'_, impl Transport>,
    ) -> Result<Sent, Error> {
        match request.path() {
            "/echo" => {
                let (mut body, mut piece) = (Vec::<u8>::new(), [0; 1000]);
                while let len @ 1.. = exchange.read(&mut piece).await? {
                    body.extend(&piece[..len]);
                }
                exchange.respond(Status::OK).send(&body).await
            }
            "/stream" => {
                let mut body = exchange
                    .respond(Status::OK)
                    .stream(request.query().map(|len| len.parse().unwrap()))
                    .await?;
                for piece in ["one", "", " and then two"] {
                    body.write(piece.as_bytes()).await?;
                }
                body.finish().await
            }
            "/split" => {
                exchange.respond(Status::OK).header("X", "a\r\nSet-Cookie: b").send(b"").await
            }
            "/framing" => {
                exchange.respond(Status::OK).header("content-LENGTH", "9").send(b"").await
            }
            "/empty" => exchange.respond(Status::NO_CONTENT).send(b"ignored").await,
            path => {
                let text = format!("{:?} {path} {:?}", request.host(), request.query());
                exchange.respond(Status::OK).send(text.as_bytes()).await
            }
        }
    }
}

async fn serve(server: &Server, script: &mut Script<'_>) -> Result<(), Error> {
    server.greet(script);
    while script.readable().await == Ok(true) && server.answer(script, &TestHandler).await? {}
    Ok(())
}

/// All that the server answers, without its `Server` and `Date` headers, and how it ends.
/// The answer must be the same however the bytes are cut up.
pub fn run_script(input: &[u8], at_end: Result<usize, Error>) -> (String, Result<(), Error>) {
    let mut limits = Limits::default();
    limits.max_body = MAX_BODY;
    let server = Server::new(limits);
    let [whole, rest @ ..] = [usize::MAX, 1, 7, 5000].map(|piece| {
        let mut script = Script { input, piece, at_end, output: Vec::new() };
        let Poll::Ready(ending) =
            pin!(serve(&server, &mut script)).poll(&mut Context::from_waker(Waker::noop()))
        else {
            panic!("a script never waits");
        };
        let usual = "Server: pinnace\r\nDate: Sun, 06 Nov 1994 08:49:37 GMT\r\n";
        (String::from_utf8_lossy(&script.output).replace(usual, ""), ending)
    });
    for cut in rest {
        assert_eq!(cut, whole);
    }
    whole
}

pub fn answer(input: &str) -> String {
    let (output, ending) = run_script(input.as_bytes(), Ok(0));
    assert_eq!(ending, Ok(()));
    output
}

/// The statuses that answer `request` and a good one after it.
pub fn statuses(request: &str) -> Vec<u16> {
    let output = answer(&format!("{request}GET /after HTTP/1.1\r\nHost: a\r\n\r\n"));
    output.split("HTTP/1.1 ").skip(1).map(|rest| rest[..3].parse().unwrap()).collect()
}
