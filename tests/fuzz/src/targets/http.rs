//! Requests into the server, which passes each on as a proxy would, and replies from an upstream.

use std::{
    cell::RefCell,
    io::Read,
    pin::pin,
    task::{Context, Waker},
    time::Duration,
};

use pinnace_http::{
    Error, Exchange, Handler, Limits, Request, Sent, Server, Status, Transport,
    upstream::{self, Origin, Upload},
};

use crate::Input;

struct Script<'a> {
    input: &'a [u8],
    /// The most that one read gives.
    piece: usize,
    output: Vec<u8>,
}

impl Transport for Script<'_> {
    async fn readable(&mut self) -> Result<bool, Error> {
        Ok(!self.input.is_empty())
    }

    async fn read(&mut self, buffer: &mut [u8]) -> Result<usize, Error> {
        Ok((&mut self.input).take(self.piece as u64).read(buffer).unwrap())
    }

    async fn write(&mut self, bytes: &[u8]) -> Result<usize, Error> {
        self.output.extend(bytes);
        Ok(bytes.len())
    }

    fn set_timeout(&mut self, _: Duration) {}

    fn set_idle(&mut self, _: bool) {}

    fn is_draining(&self) -> bool {
        false
    }

    fn unix_time(&self) -> Duration {
        Duration::ZERO
    }
}

/// All that the server sends.
fn serve(input: &[u8], piece: usize, handler: &impl Handler) -> Vec<u8> {
    let (server, mut script) =
        (Server::new(Limits::default()), Script { input, piece, output: Vec::new() });
    let life = async {
        while !script.input.is_empty() && server.answer(&mut script, handler).await == Ok(true) {}
    };
    assert!(pin!(life).poll(&mut Context::from_waker(Waker::noop())).is_ready());
    script.output
}

/// A request's method, path and body, and the bytes that would pass it on.
type Heard = ([Vec<u8>; 3], Vec<u8>);

#[derive(Default)]
struct Gateway(RefCell<Vec<Heard>>);

impl Handler for Gateway {
    async fn handle(
        &self,
        request: &Request<'_>,
        mut exchange: Exchange<'_, impl Transport>,
    ) -> Result<Sent, Error> {
        let (mut body, mut passed, mut piece) = (Vec::<u8>::new(), Vec::new(), [0; 4096]);
        let origin =
            Origin { path: [request.path(), ""], host: "a", client: None, is_secure: false };
        upstream::write_head(request, &origin, &mut passed);
        while let len @ 1.. = exchange.read(&mut piece).await? {
            body.extend(&piece[..len]);
        }
        match upstream::upload(request) {
            Upload::Chunked => {
                for chunk in body.chunks(999).chain([&[][..]]) {
                    let (line, skip) = upstream::chunk_size(chunk.len().try_into().unwrap());
                    passed.extend([&line[skip..], chunk, b"\r\n"].concat());
                }
            }
            _ => passed.extend(&body),
        }
        self.0.borrow_mut().push(([request.method().into(), request.path().into(), body], passed));
        exchange.respond(Status::OK).send(b"ok").await
    }
}

pub fn requests(input: &mut Input<'_>) {
    let (piece, bytes) = (usize::from(input.take::<u8>()) + 1, input.rest());
    let [whole, cut] = [Gateway::default(), Gateway::default()];
    serve(bytes, usize::MAX, &whole);
    serve(bytes, piece, &cut);
    // A head that is both bad and unfinished may be refused for either reason.
    assert_eq!(whole.0, cut.0, "it matters how the bytes are cut up");
    for (request, passed) in whole.0.take() {
        let upstream = Gateway::default();
        let answer = serve(&passed, usize::MAX, &upstream);
        // What is added may take a head past a limit.
        if !answer.starts_with(b"HTTP/1.1 431") && !answer.starts_with(b"HTTP/1.1 414") {
            let heard = Vec::from_iter(upstream.0.take().into_iter().map(|it| it.0));
            assert_eq!(heard, [request], "the upstream hears other requests");
        }
    }
}

pub fn request_seeds() -> Vec<Vec<u8>> {
    [
        "GET /a?b HTTP/1.1\r\nHost: a:80\r\nConnection: upgrade, x\r\nUpgrade: websocket\r\nX: 1\r\n\r\n",
        "POST http://[::1]/ HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\nab",
        "PUT / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n2;x\r\nab\r\n0\r\nA: b\r\n\r\n",
        "HEAD / HTTP/1.0\r\nConnection: keep-alive\r\n\r\nOPTIONS * HTTP/1.0\n\n",
    ]
    .map(|text| format!("\n{text}").into())
    .into()
}

/// Answers with the fields and the body of an upstream's reply.
struct Relay<'a>(&'a [u8]);

impl Handler for Relay<'_> {
    async fn handle(
        &self,
        _: &Request<'_>,
        exchange: Exchange<'_, impl Transport>,
    ) -> Result<Sent, Error> {
        let (body, _) = body_of(self.0).ok_or(Status::BAD_GATEWAY)?;
        let response = upstream::read_reply(self.0, false, |reply| {
            Some(reply.pass_on(exchange.respond(reply.status()?)))
        });
        response.ok().flatten().flatten().ok_or(Status::BAD_GATEWAY)?.send(&body).await
    }
}

/// The body of a whole reply, and what follows it.
fn body_of(bytes: &[u8]) -> Option<(Vec<u8>, &[u8])> {
    let (len, mut decoder) =
        upstream::read_reply(bytes, false, |reply| (reply.len, reply.body)).ok()??;
    let (mut body, mut rest) = (Vec::new(), &bytes[len..]);
    while !decoder.is_done() && !rest.is_empty() {
        let (framing, len) = decoder.decode(rest).ok()?;
        body.extend(&rest[framing..][..len]);
        rest = &rest[framing + len..];
    }
    (decoder.is_done() || decoder.ends_with_stream()).then_some((body, rest))
}

pub fn replies(input: &mut Input<'_>) {
    let reply = input.rest();
    let passed = serve(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n", usize::MAX, &Relay(reply));
    // What is added may take a head past a limit.
    if let Ok(Some(code)) = upstream::read_reply(&passed, false, |reply| reply.code) {
        let (body, rest) = body_of(&passed).unwrap();
        assert!(rest.is_empty(), "the client gets a second response");
        assert!(matches!(code, 500 | 502) || Some(body) == body_of(reply).map(|it| it.0));
    }
}

pub fn reply_seeds() -> Vec<Vec<u8>> {
    [
        "HTTP/1.1 200 OK\r\nConnection: close, x\r\nX: 1\r\nContent-Length: 2\r\n\r\nab",
        "HTTP/1.1 404 \r\nTransfer-Encoding: chunked\r\n\r\n02 ;x\r\nab\r\n0\r\nA: b\r\n\r\n",
        "HTTP/1.0 304 Same\r\nSet-Cookie: a\r\n\r\nrest",
    ]
    .map(Into::into)
    .into()
}
