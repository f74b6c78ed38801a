//! Fuzzes HTTP/2: the server with a client's frames, the translation of requests between the versions,
//! and the proxy's client with an upstream's frames.

use std::{
    cell::Cell,
    io::Read,
    pin::pin,
    task::{Context, Poll, Waker},
    time::Duration,
};

use loona_hpack::{Decoder, Encoder};
use pinnace_http::{
    Error, Exchange, Handler, Limits, Request, Sent, Status, Transport,
    forward::{self, ForwardedRequest},
    headers::HeaderList,
    http1,
    http2::{
        Need, Outcome, Server, Session, Socket, Wait,
        client::{Client, Event},
    },
};
use pinnace_time::Instant;

use super::http::{self, Proxy};
use crate::{Input, input::step};

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;

/// What a script changes while the server has the socket.
#[derive(Default)]
struct Conditions<'a> {
    input: Cell<&'a [u8]>,
    /// How many more bytes the socket takes.
    room: Cell<usize>,
    now: Cell<Instant>,
    is_memory_short: Cell<bool>,
    is_draining: Cell<bool>,
}

struct ScriptedSocket<'a, 'i> {
    conditions: &'a Conditions<'i>,
    output: &'a mut Vec<u8>,
}

#[rustfmt::skip]
impl Transport for ScriptedSocket<'_, '_> {
    async fn readable(&mut self) -> Result<bool, Error> { unreachable!("HTTP/2 only polls") }
    async fn read(&mut self, _: &mut [u8]) -> Result<usize, Error> { unreachable!("HTTP/2 only polls") }
    async fn write(&mut self, _: &[u8]) -> Result<usize, Error> { unreachable!("HTTP/2 only polls") }
    fn set_timeout(&mut self, _: Duration) {}
    fn set_idle(&mut self, _: bool) {}
    fn is_draining(&self) -> bool { self.conditions.is_draining.get() }
    fn unix_time(&self) -> Duration { Duration::ZERO }
    fn may_grow_buffer(&mut self, _: usize) -> bool { !self.conditions.is_memory_short.get() }
}

impl Socket for ScriptedSocket<'_, '_> {
    fn poll_read(&mut self, _: &mut Context<'_>, buffer: &mut [u8]) -> Poll<Result<usize, Error>> {
        let mut input = self.conditions.input.get();
        let len = input.read(buffer).unwrap();
        self.conditions.input.set(input);
        if len > 0 { Poll::Ready(Ok(len)) } else { Poll::Pending }
    }

    fn poll_reserve(&mut self, _: &mut Context<'_>, wanted: usize) -> Poll<Result<usize, Error>> {
        let room = self.conditions.room.get();
        if room >= wanted.min(256) { Poll::Ready(Ok(room)) } else { Poll::Pending }
    }

    fn poll_write(&mut self, _: &mut Context<'_>, bytes: &[u8]) -> Poll<Result<usize, Error>> {
        let len = bytes.len().min(self.conditions.room.get());
        self.conditions.room.update(|room| room - len);
        self.output.extend(&bytes[..len]);
        if len > 0 { Poll::Ready(Ok(len)) } else { Poll::Pending }
    }

    fn poll_flush(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn is_sending(&self) -> bool {
        false
    }

    fn has_partial_input(&self) -> bool {
        false
    }

    fn now(&self) -> Instant {
        self.conditions.now.get()
    }

    fn has_memory_for(&mut self, _: Need) -> bool {
        !self.conditions.is_memory_short.get()
    }

    fn poll_wait(&mut self, _: &mut Context<'_>, wait: Wait) -> Poll<Error> {
        assert!(wait.until > self.now(), "the timer would fire at once");
        Poll::Pending
    }
}

/// A handler that all streams share. Some paths stand for handlers that do something else.
struct Shared<'a>(&'a Proxy);

impl Handler for Shared<'_> {
    async fn handle(
        &self,
        request: &Request<'_>,
        exchange: Exchange<'_, impl Transport>,
    ) -> Result<Sent, Error> {
        match request.header("x-do") {
            Some(b"hang") => std::future::pending().await,
            Some(b"download") => exchange.respond(Status::OK).send(&[0; 70_000]).await,
            _ => self.0.handle(request, exchange).await,
        }
    }
}

/// Serves one connection, and polls it each time that `change` returns true. Returns the server's output.
fn serve<'i>(handler: &Proxy, mut change: impl FnMut(&Conditions<'i>) -> bool) -> Vec<u8> {
    let (server, conditions, mut output) =
        (Server::new(Limits::default(), 4), Conditions::default(), Vec::new());
    {
        let mut connection = pin!(async {
            let (mut session, mut socket) = (
                Session::new(&[]),
                ScriptedSocket { conditions: &conditions, output: &mut output },
            );
            while server.serve(&mut session, &mut socket, || Shared(handler)).await
                == Ok(Outcome::Idle)
            {
                let mut has_waited = false;
                std::future::poll_fn(|_| {
                    if std::mem::replace(&mut has_waited, true) {
                        Poll::Ready(())
                    } else {
                        Poll::Pending
                    }
                })
                .await;
            }
        });
        while change(&conditions)
            && connection.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending()
        {
        }
    }
    output
}

/// Serves all of `bytes`, with a socket that takes everything.
fn serve_all(bytes: &[u8], handler: &Proxy) -> Vec<u8> {
    let mut first = Some(bytes);
    serve(handler, |conditions| {
        conditions.room.set(usize::MAX);
        first.take().inspect(|bytes| conditions.input.set(bytes)).is_some()
            || !conditions.input.get().is_empty()
    })
}

/// Checks the server's frames with another decoder, and returns the status of each response.
fn statuses(mut output: &[u8]) -> Vec<u16> {
    let (mut decoder, mut statuses, mut ended) = (Decoder::new(), Vec::new(), Vec::new());
    while let Some(&[0, high, low, kind, flags, ref stream @ ..]) = output.split_off(..9)
        && let Some(payload) = output.split_off(..usize::from(u16::from_be_bytes([high, low])))
    {
        assert!(kind <= 8 && payload.len() <= 16 << 10);
        if kind == HEADERS {
            let headers = decoder.decode(payload).unwrap();
            statuses.push(str::from_utf8(&headers[0].1).unwrap().parse().unwrap());
        }
        if matches!(kind, DATA | HEADERS) {
            assert!(!ended.contains(&stream), "a stream goes on after its end");
        }
        ended.extend((kind == 3 || kind <= HEADERS && flags & END_STREAM != 0).then_some(stream));
    }
    statuses
}

/// The status of the first final response to a client that sends `frames`.
pub fn first_status(frames: &[u8], handler: &Proxy) -> Option<u16> {
    statuses(&serve_all(frames, handler)).into_iter().find(|&status| status >= 200)
}

fn frame(kind: u8, flags: u8, stream: u8, payload: &[u8]) -> Vec<u8> {
    let [high, low] = u16::try_from(payload.len()).unwrap().to_be_bytes();
    [&[0, high, low, kind, flags, 0, 0, 0, stream], payload].concat()
}

fn block(headers: &[(&str, &str)]) -> Vec<u8> {
    Encoder::new().encode(headers.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes())))
}

pub fn streams(input: &mut Input<'_>) {
    let (proxy, mut preface) = (Proxy::default(), Some(PREFACE));
    let output = serve(&proxy, |conditions| {
        if let Some(preface) = preface.take() {
            conditions.input.set(preface);
            return true;
        }
        let Some(kind) = input.step() else { return false };
        let chunk = input.chunk();
        match kind % 8 {
            0 => conditions.room.update(|room| room + 100 * chunk.len()),
            1 => conditions.now.update(|now| now + Duration::from_secs(chunk.len() as u64)),
            2 => conditions.is_memory_short.update(|it| !it),
            3 => conditions.is_draining.set(true),
            _ if conditions.input.get().is_empty() => conditions.input.set(chunk),
            _ => {}
        }
        true
    });
    statuses(&output);
    proxy.0.take().iter().for_each(http::check_forwarding);
}

pub fn stream_seeds() -> Vec<Vec<u8>> {
    let head = |method, more| {
        block(&[
            (":method", method),
            (":scheme", "http"),
            (":authority", "a"),
            (":path", "/b?c"),
            more,
        ])
    };
    let (room, post) = (step(0, &[0; 200]), head("POST", ("trailer", "x")));
    let frames = [
        [
            frame(HEADERS, 0, 1, &post[..3]),
            frame(9, END_HEADERS, 1, &post[3..]),
            frame(DATA, 8, 1, b"\x01ab\0"),
            frame(HEADERS, 5, 1, &block(&[("x", "y")])),
        ]
        .concat(),
        [3, 5].map(|stream| frame(HEADERS, 5, stream, &head("GET", ("x-do", "download")))).concat(),
        [
            frame(8, 0, 0, &[0, 1, 0, 0]),
            frame(8, 0, 3, &[0, 1, 0, 0]),
            frame(4, 0, 0, &[0, 4, 0, 0, 0, 9]),
        ]
        .concat(),
        [
            frame(HEADERS, 4, 7, &head("PUT", ("x-do", "hang"))),
            frame(DATA, 0, 7, &[1; 3000]),
            frame(3, 0, 5, &[0; 4]),
        ]
        .concat(),
        frame(6, 1, 0, b"draining"),
    ];
    let steps = frames.map(|it| [step(4, &it), room.clone()].concat());
    vec![
        steps.concat(),
        [&steps[0][..], &step(2, &[]), &steps[3], &step(3, &[]), &steps[4], &step(1, &[0; 40])]
            .concat(),
    ]
}

/// The input is the headers and the body of a request, which is framed correctly whatever they hold.
pub fn translation(input: &mut Input<'_>) {
    let (mut lists, mut body) = ([Vec::new(), Vec::new()], None);
    while let Some(kind) = input.step() {
        match (kind % 4, input.chunk()) {
            (0, bytes) => body = Some(&bytes[..bytes.len().min(16 << 10)]),
            (kind, line) => {
                let (name, value) =
                    line.split_at(line.iter().position(|&it| it == b'=').unwrap_or(0));
                lists[usize::from(kind == 1)].push((name, value.get(1..).unwrap_or_default()));
            }
        }
    }
    let mut encoder = Encoder::new();
    let [head, trailers] = lists.map(|list| encoder.encode(list));
    if head.len().max(trailers.len()) > 16 << 10 {
        return;
    }
    let mut bytes =
        [PREFACE, &frame(HEADERS, END_HEADERS | u8::from(body.is_none()), 1, &head)].concat();
    if let Some(body) = body {
        bytes.extend(frame(DATA, trailers.is_empty().into(), 1, body));
        bytes.extend(
            frame(HEADERS, END_HEADERS | END_STREAM, 1, &trailers)
                .iter()
                .filter(|_| !trailers.is_empty()),
        );
    }
    let proxy = Proxy::default();
    first_status(&bytes, &proxy);
    proxy.0.take().iter().for_each(http::check_forwarding);
}

pub fn translation_seeds() -> Vec<Vec<u8>> {
    let lines = |text: &str| Vec::from_iter(text.split(' ').flat_map(|it| step(2, it.as_bytes())));
    vec![
        lines(
            ":method=GET :scheme=https :authority=a:1 :path=/b?c cookie=a cookie=b te=trailers host=a:1",
        ),
        [
            lines(":method=PUT :scheme=http :path=/ host=a content-length=2 trailer=x"),
            step(0, b"ab"),
            step(1, b"x=y"),
        ]
        .concat(),
        [
            lines(":method=OPTIONS :scheme=http :authority=[::1] :path=* expect=100-continue"),
            step(0, b"ab"),
        ]
        .concat(),
    ]
}

/// Answers with the response in an upstream's frames, which arrive in pieces of this length.
struct UpstreamFrames<'a>(&'a [u8], usize, Cell<Option<Vec<u8>>>);

impl Handler for UpstreamFrames<'_> {
    async fn handle(
        &self,
        request: &Request<'_>,
        exchange: Exchange<'_, impl Transport>,
    ) -> Result<Sent, Error> {
        let (mut client, mut head, mut body, mut trailers) =
            (Client::default(), None, Vec::new(), HeaderList::default());
        let forwarded = ForwardedRequest {
            request,
            path: ["/", ""],
            default_host: "a",
            client: None,
            is_secure: false,
            upgrade: None,
            replacements: &[],
        };
        client.begin_request(&forwarded, &mut Vec::new());
        for piece in self.0.chunks(self.1) {
            let mut rest = piece;
            while !rest.is_empty() && !client.has_ended() {
                match client
                    .receive(&mut rest, Instant::default())
                    .map_err(|_| Status::BAD_GATEWAY)?
                {
                    Some(Event::Head(first)) => assert!(head.replace(first).is_none()),
                    Some(Event::Data(len)) => {
                        body.extend(&piece[piece.len() - rest.len() - len..][..len])
                    }
                    Some(Event::Trailers(all)) => {
                        trailers = forward::response_trailers(all.as_headers())
                    }
                    Some(Event::EarlyHints(_)) | None => {}
                }
            }
        }
        let head = head.filter(|_| client.has_ended()).ok_or(Status::BAD_GATEWAY)?;
        let headers = pinnace_http::forward::response_headers(head.headers(), false);
        let response =
            headers.fold(exchange.respond(head.status), |it, (name, value)| it.header(name, value));
        let mut sender = response.stream(head.body_len()).await?;
        sender.write(&body).await.unwrap();
        self.2.set(Some(body).filter(|_| !matches!(head.status.code(), 204 | 304)));
        sender.finish_with_trailers(trailers.as_headers()).await
    }
}

pub fn responses(input: &mut Input<'_>) {
    let (piece, frames) = (usize::from(input.take::<u8>()) + 1, input.rest());
    let handlers = [usize::MAX, piece].map(|len| UpstreamFrames(frames, len, Cell::new(None)));
    let [whole, cut] = handlers
        .each_ref()
        .map(|it| http::serve(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n", usize::MAX, it));
    assert_eq!(whole, cut, "it matters how the bytes are cut up");
    // The headers that the proxy adds may take a head past a limit.
    if http1::client::parse_response(&whole, false, |_| ()).is_ok() {
        let (body, rest) = http::body_of(&whole).unwrap();
        assert!(rest.is_empty(), "the client gets a second response");
        assert!(handlers[0].2.take().is_none_or(|sent| sent == body));
    }
}

pub fn response_seeds() -> Vec<Vec<u8>> {
    let start = [vec![3], frame(4, 0, 0, &[0, 4, 0, 0, 0, 9]), frame(6, 0, 0, &[0; 8])].concat();
    let head = |flags, status, more| frame(HEADERS, flags, 1, &block(&[(":status", status), more]));
    vec![
        [
            start.clone(),
            head(4, "103", ("a", "b")),
            head(4, "200", ("content-length", "2")),
            frame(DATA, 9, 1, b"\x01ab\0"),
        ]
        .concat(),
        [
            start.clone(),
            head(4, "404", ("a", "b")),
            frame(DATA, 0, 1, b"ab"),
            frame(HEADERS, 5, 1, &block(&[("x", "y")])),
        ]
        .concat(),
        [start, frame(7, 0, 0, &[0, 0, 0, 1, 0, 0, 0, 0]), head(5, "304", ("content-length", "2"))]
            .concat(),
    ]
}
