//! Fuzzes the HTTP server with requests, which it forwards as a proxy would, and with an
//! upstream's responses.

use std::{
    cell::RefCell,
    io::Read,
    pin::pin,
    task::{Context, Waker},
    time::Duration,
};

use pinnace_http::{
    Error, Exchange, Handler, Limits, Request, Sent, Server, Status, Transport,
    forward::{self, ForwardedRequest},
    headers::HeaderList,
    http1::client::{self, Framing},
    http2::client::Client,
};

use crate::Input;

/// A transport that reads from a slice.
struct ScriptedClient<'a> {
    input: &'a [u8],
    /// The most bytes that one read returns.
    piece: usize,
    output: Vec<u8>,
}

impl Transport for ScriptedClient<'_> {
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

/// Serves `input` in reads of at most `piece` bytes, and returns all that the server sends.
pub fn serve(input: &[u8], piece: usize, handler: &impl Handler) -> Vec<u8> {
    let (server, mut script) =
        (Server::new(Limits::default()), ScriptedClient { input, piece, output: Vec::new() });
    let connection = async {
        while !script.input.is_empty() && server.answer(&mut script, handler).await == Ok(true) {}
    };
    assert!(pin!(connection).poll(&mut Context::from_waker(Waker::noop())).is_ready());
    script.output
}

/// What must not change as a request is forwarded.
#[derive(Debug, PartialEq)]
pub struct Meaning {
    /// The method, the host, the path and the query.
    line: [String; 4],
    /// The headers and then the trailers that are passed on, in lowercase and sorted.
    headers: [Vec<Vec<u8>>; 2],
    body: Vec<u8>,
}

/// A request, and the bytes that would forward it in HTTP/1 and in HTTP/2.
pub type Received = (Meaning, [Vec<u8>; 2]);

/// Keeps each request that it has read in full.
#[derive(Default)]
pub struct Proxy(pub RefCell<Vec<Received>>);

/// Headers in a form that does not depend on the version. HTTP/2 joins cookies, so those are split.
fn normalize<'a>(headers: impl Iterator<Item = (&'a [u8], &'a [u8])>) -> Vec<Vec<u8>> {
    let mut lines = Vec::new();
    for (name, value) in headers {
        let is_cookie = name.eq_ignore_ascii_case(b"cookie");
        let parts = value.split(|&byte| is_cookie && byte == b';');
        lines.extend(
            parts.map(|part| [&name.to_ascii_lowercase()[..], b":", part.trim_ascii()].concat()),
        );
    }
    lines.sort();
    lines
}

/// The frames that forward a request, to an upstream whose windows are large.
fn frames(head: &ForwardedRequest<'_>, body: &[u8], trailers: &HeaderList) -> Vec<u8> {
    let mut client = Client::default();
    client.begin_request(head, &mut Vec::new());
    for part in body.chunks(999) {
        let header = client.data_header(part.len());
        client.output().extend([&header, part].concat());
    }
    if head.request.body_len() != Some(0) {
        client.end_request(trailers.as_headers());
    }
    client.output().clone()
}

impl Handler for Proxy {
    async fn handle(
        &self,
        request: &Request<'_>,
        mut exchange: Exchange<'_, impl Transport>,
    ) -> Result<Sent, Error> {
        let (mut body, mut forwarded, mut piece) = (Vec::<u8>::new(), Vec::new(), [0; 4096]);
        let head = ForwardedRequest {
            request,
            path: [request.path(), ""],
            default_host: "a",
            client: None,
            is_secure: false,
            upgrade: None,
            replacements: &[],
        };
        client::write_request_head(&head, &mut forwarded);
        while let len @ 1.. = exchange.read(&mut piece).await? {
            body.extend(&piece[..len]);
        }
        let trailers = forward::request_trailers(request, exchange.take_trailers().as_headers());
        match Framing::of(request) {
            Framing::Chunked => {
                for chunk in body.chunks(999) {
                    let (line, skip) = client::chunk_size_line(chunk.len().try_into().unwrap());
                    forwarded.extend([&line[skip..], chunk, b"\r\n"].concat());
                }
                client::write_last_chunk(trailers.as_headers().iter(), &mut forwarded);
            }
            _ => forwarded.extend(&body),
        }
        let encodings = [forwarded, frames(&head, &body, &trailers)];
        let query = request.query().map(|it| format!("?{it}")).unwrap_or_default();
        let line = [request.method(), head.host(), request.path(), &query].map(String::from);
        // Only a body can have trailers.
        let trailers = trailers.as_headers().iter().filter(|_| request.body_len() != Some(0));
        let headers = [normalize(head.end_to_end_headers()), normalize(trailers)];
        self.0.borrow_mut().push((Meaning { line, headers, body }, encodings));
        exchange.respond(Status::OK).send(b"ok").await
    }
}

pub fn requests(input: &mut Input<'_>) {
    let (piece, bytes) = (usize::from(input.take::<u8>()) + 1, input.rest());
    let [whole, cut] = [Proxy::default(), Proxy::default()];
    serve(bytes, usize::MAX, &whole);
    serve(bytes, piece, &cut);
    // A head that is both bad and unfinished may be refused for either reason.
    assert_eq!(whole.0, cut.0, "it matters how the bytes are cut up");
    whole.0.take().iter().for_each(check_forwarding);
}

/// Asserts that an upstream of either version gets exactly this request.
pub fn check_forwarding((request, [text, frames]): &Received) {
    let upstreams = [Proxy::default(), Proxy::default()];
    let answer = serve(text, usize::MAX, &upstreams[0]);
    let status = super::http2::first_status(frames, &upstreams[1]);
    // The headers that the proxy adds may take a head past a limit.
    let is_too_long = [
        answer.starts_with(b"HTTP/1.1 431") || answer.starts_with(b"HTTP/1.1 414"),
        matches!(status, Some(431 | 414)),
    ];
    for (upstream, _) in upstreams.iter().zip(is_too_long).filter(|it| !it.1) {
        let received = upstream.0.borrow();
        assert_eq!(
            Vec::from_iter(received.iter().map(|it| &it.0)),
            [request],
            "the upstream gets something else"
        );
    }
}

pub fn request_seeds() -> Vec<Vec<u8>> {
    [
        "GET /a?b HTTP/1.1\r\nHost: a:80\r\nConnection: upgrade, x\r\nUpgrade: websocket\r\nX: 1\r\n\r\n",
        "POST http://[::1]/ HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\nab",
        "PUT / HTTP/1.1\r\nHost: a\r\nTrailer: a\r\nTransfer-Encoding: chunked\r\n\r\n2;x\r\nab\r\n0\r\nA: b\r\n\r\n",
        "HEAD / HTTP/1.0\r\nConnection: keep-alive\r\n\r\nOPTIONS * HTTP/1.0\n\n",
    ]
    .map(|text| format!("\n{text}").into())
    .into()
}

/// Answers with the headers and the body of an upstream's response.
struct UpstreamResponse<'a>(&'a [u8]);

impl Handler for UpstreamResponse<'_> {
    async fn handle(
        &self,
        _: &Request<'_>,
        exchange: Exchange<'_, impl Transport>,
    ) -> Result<Sent, Error> {
        let (body, _) = body_of(self.0).ok_or(Status::BAD_GATEWAY)?;
        let response = client::parse_response(self.0, false, |reply| {
            let headers = forward::response_headers(reply.headers(), false);
            Some(headers.fold(exchange.respond(reply.status()?), |it, (name, value)| {
                it.header(name, value)
            }))
        });
        response.ok().flatten().flatten().ok_or(Status::BAD_GATEWAY)?.send(&body).await
    }
}

/// The body of a whole response, and what follows it.
pub fn body_of(bytes: &[u8]) -> Option<(Vec<u8>, &[u8])> {
    let (len, mut decoder) =
        client::parse_response(bytes, false, |reply| (reply.len, reply.body)).ok()??;
    let (mut body, mut rest) = (Vec::new(), &bytes[len..]);
    while !decoder.is_done() && !rest.is_empty() {
        let (framing, len) = decoder.decode(rest, &mut Vec::new()).ok()?;
        body.extend(&rest[framing..][..len]);
        rest = &rest[framing + len..];
    }
    (decoder.is_done() || decoder.ends_at_close()).then_some((body, rest))
}

pub fn replies(input: &mut Input<'_>) {
    let reply = input.rest();
    let forwarded =
        serve(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n", usize::MAX, &UpstreamResponse(reply));
    // The headers that the proxy adds may take a head past a limit.
    if let Ok(Some(code)) = client::parse_response(&forwarded, false, |reply| reply.code) {
        let (body, rest) = body_of(&forwarded).unwrap();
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
