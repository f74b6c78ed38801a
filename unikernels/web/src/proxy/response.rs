//! Forwards an upstream's response to the client.

use alloc::{boxed::Box, vec::Vec};
use core::{future::poll_fn, task::Poll};

use pinnace_http::{
    Body, Error, Exchange, Response, Sent, Status, Transport,
    forward::{self, BadResponse},
    headers::{HeaderList, Headers, is_settable},
    http1::client::{self, ResponseDecoder, ResponseHead},
};
use pinnace_runtime::memory::{self, Level};

use super::{
    compress::{self, Compressor, Gzip},
    failure::Failure,
    http1::UpstreamCall,
    rewrite::Rewriter,
    stream::UpstreamStream,
};
use crate::{
    scratch::{SCRATCH_LEN, Scratch},
    site::negotiate::accepts_gzip,
};

/// Longer early hints are dropped.
const MAX_HINTS_LEN: usize = 8 << 10;
/// A head of up to this length is passed on even when memory is short.
const SHORT_HEAD_LEN: usize = 1 << 10;
/// How much is read from the upstream while the client's flow-control window is closed. It may be
/// the end of the body, which needs no window.
const LOOKAHEAD_LEN: usize = 32;

/// Makes the head of the client's response from the upstream's.
#[derive(Clone, Copy)]
pub struct Editor<'a> {
    pub rewriter: Rewriter<'a>,
    pub compressor: Option<&'a dyn Compressor>,
    pub may_upgrade: bool,
}

impl<'a> Editor<'a> {
    /// Adds the upstream's `headers` to `response`, whose status is `code` and whose body has `len` bytes.
    /// Also returns the stream to compress that body with, if any.
    pub fn copy_headers<'r, 'h, T: Transport>(
        &self,
        (code, len): (u16, Option<u64>),
        headers: impl Iterator<Item = (&'h str, &'h [u8])> + Clone,
        mut response: Response<'r, T>,
    ) -> (Response<'r, T>, Option<Gzip<'a>>) {
        let request = self.rewriter.request;
        let compressor = self.compressor.filter(|_| compress::suits(code, len, headers.clone()));
        let gzip = compressor.filter(|_| accepts_gzip(request)).map(Gzip::new);
        // A 304 repeats the `ETag` and `Vary` of the compressed response that the client has.
        let confirms_gzip = code == 304
            && self.compressor.is_some()
            && request.header("if-none-match").is_some_and(|it| it.starts_with(b"W/"));
        // Without a `Vary`, a cache keeps the one that it has, which may name more.
        let confirms_vary =
            confirms_gzip && headers.clone().any(|it| it.0.eq_ignore_ascii_case("vary"));
        for (name, value) in forward::response_headers(headers, code == 101) {
            let is =
                |known: &str| (gzip.is_some() || confirms_gzip) && name.eq_ignore_ascii_case(known);
            let edited = match self.rewriter.header(name, &value) {
                // Both are about the bytes before compression.
                _ if is("accept-ranges") => continue,
                _ if is("etag") && !value.starts_with(b"W/") => Some([b"W/", &*value].concat()),
                rewritten => rewritten.map(Into::into),
            };
            response = response.header(name, edited.as_deref().unwrap_or(&value));
        }
        let added = [
            ("Vary", "Accept-Encoding", compressor.is_some() || confirms_vary),
            ("Content-Encoding", "gzip", gzip.is_some()),
        ];
        let added = added.into_iter().filter(|it| it.2);
        (
            added.fold(response, |response, (name, value, _)| response.append_header(name, value)),
            gzip,
        )
    }
}

/// The headers of a 103 of `len` bytes that the client gets.
pub fn early_hints<'h>(
    len: usize,
    headers: impl Iterator<Item = (&'h str, &'h [u8])> + Clone,
) -> HeaderList {
    let mut hints = HeaderList::default();
    for (name, value) in forward::response_headers(headers, false) {
        if len <= MAX_HINTS_LEN && is_settable(name, &value) {
            hints.push(name.as_bytes(), &value);
        }
    }
    hints
}

pub async fn send_hints(
    hints: HeaderList,
    exchange: &mut Exchange<'_, impl Transport>,
) -> Result<(), Error> {
    if hints.is_empty() {
        Ok(())
    } else {
        Box::pin(exchange.send_early_hints(hints.as_headers())).await
    }
}

/// What is still needed of a head once its headers have been copied.
pub struct ForwardedHead<'a> {
    pub code: u16,
    pub keep_alive: bool,
    /// The value of `Content-Length`. In a response to `HEAD`, no such body follows.
    content_length: Option<u64>,
    body: ResponseDecoder,
    gzip: Option<Gzip<'a>>,
}

/// Waits for the head of the upstream's final response, and begins the client's response with it.
pub async fn forward_head<'a, 'e, T: Transport>(
    editor: Editor<'e>,
    mut exchange: Exchange<'a, T>,
    call: &mut UpstreamCall<'_>,
) -> Result<(Response<'a, T>, ForwardedHead<'e>), Failure> {
    let is_head_request = call.request.method() == "HEAD";
    // The start of a head that has come in parts. It cannot wait in TCP, whose window may be less.
    let mut partial = Vec::new();
    loop {
        call.receive(&mut exchange, false).await?;
        let mut buffer = call.scratch.buffer();
        let (old, new) = buffer.split_at_mut(partial.len());
        old.copy_from_slice(&partial);
        let peeked = poll_fn(|context| call.stream.poll_peek(context, new)).await?;
        let input = &buffer[..partial.len() + peeked];
        let (mut unanswered, mut len, mut hints) =
            (Some(exchange), input.len(), HeaderList::default());
        let begun = client::parse_response(input, is_head_request, |parsed| {
            len = parsed.len;
            let ResponseHead { code, keep_alive, content_length, body, .. } = *parsed;
            // Any other interim response is for this hop alone.
            if code == 103 {
                hints = early_hints(len, parsed.headers());
            }
            let exchange =
                unanswered.take_if(|_| !matches!(code, 100 | 102..200) && may_keep(len))?;
            let response = begin(exchange, parsed.status(), code == 101 && editor.may_upgrade)?;
            let (response, gzip) =
                editor.copy_headers((code, content_length), parsed.headers(), response);
            Some((response, ForwardedHead { code, keep_alive, content_length, body, gzip }))
        })?;
        call.stream.skip(len - partial.len());
        let is_complete = begun.is_some();
        if let Some(begun) = begun.flatten() {
            return Ok(begun);
        }
        exchange = unanswered.ok_or(BadResponse::Status)?;
        if !may_keep(len) {
            return Err(Failure::NoMemory.for_client(&mut exchange));
        }
        partial = if is_complete { Vec::new() } else { input.to_vec() };
        drop(buffer);
        send_hints(hints, &mut exchange).await?;
    }
}

/// Whether there is memory to keep a head of `len` bytes.
pub fn may_keep(len: usize) -> bool {
    len <= SHORT_HEAD_LEN || memory::has_room(2 * len, Level::Essential)
}

/// Begins the client's response. `None` if the upstream's status is not valid for this request.
fn begin<T: Transport>(
    exchange: Exchange<'_, T>,
    status: Option<Status>,
    is_upgrade: bool,
) -> Option<Response<'_, T>> {
    match status {
        Some(status) => Some(exchange.respond(status)),
        None => is_upgrade.then(|| exchange.switch_protocols()),
    }
}

/// Ends the response with the body that follows `head`. Also returns whether bytes that follow that
/// body have been read.
pub async fn forward_body(
    ForwardedHead { content_length, body: mut decoder, mut gzip, .. }: ForwardedHead<'_>,
    mut response: Response<'_, impl Transport>,
    call: &mut UpstreamCall<'_>,
) -> Result<(Sent, bool), Failure> {
    let content_length = content_length.filter(|_| gzip.is_none());
    // Most responses arrive whole, and can then be sent in one TLS record.
    let arrived = poll_fn(|context| Poll::Ready(call.stream.poll_unread(context))).await;
    if let Poll::Ready(Ok(len @ ..=SCRATCH_LEN)) = arrived
        && content_length == Some(len as u64)
        && !decoder.is_done()
        && response.has_room_for(len).await?
    {
        let mut buffer = call.scratch.buffer();
        poll_fn(|context| call.stream.poll_peek(context, &mut buffer[..len])).await?;
        call.stream.skip(len);
        return Ok((response.send(&buffer[..len]).await?, false));
    }
    call.set_resets(true);
    let (mut body, mut has_excess) = (response.stream(content_length).await?, false);
    let mut trailers = Vec::new();
    while !decoder.is_done() {
        let arrived =
            match call.receive(body.exchange(), call.request.version() == "HTTP/2.0").await {
                Err(Failure::Closed) if decoder.ends_at_close() => break,
                outcome => outcome?,
            };
        let decode = |bytes: &mut [u8]| {
            let (used, len) = decode_in_place(&mut decoder, bytes, &mut trailers)?;
            has_excess = used < bytes.len();
            Ok(len)
        };
        forward_part(&mut call.stream, arrived, call.scratch, decode, &mut gzip, &mut body).await?;
    }
    let trailers = forward::response_trailers(client::parse_trailers(trailers).as_headers());
    Ok((finish(body, gzip, trailers.as_headers()).await?, has_excess))
}

pub async fn finish(
    mut body: Body<'_, impl Transport>,
    gzip: Option<Gzip<'_>>,
    trailers: Headers<'_>,
) -> Result<Sent, Error> {
    if let Some(gzip) = gzip {
        body.write(&gzip.finish()).await?;
    }
    body.finish_with_trailers(trailers).await
}

/// Forwards as many of the bytes that have `arrived` as the client has room for. `decode` moves the
/// body's bytes to the front of what has been read, and returns their number.
pub async fn forward_part(
    upstream: &mut UpstreamStream,
    arrived: usize,
    scratch: &Scratch,
    decode: impl FnOnce(&mut [u8]) -> Result<usize, Failure>,
    gzip: &mut Option<Gzip<'_>>,
    body: &mut Body<'_, impl Transport>,
) -> Result<(), Failure> {
    let room = body.reserve(arrived.min(SCRATCH_LEN)).await?;
    let (mut lookahead, mut lease) = ([0; LOOKAHEAD_LEN], (room > 0).then(|| scratch.buffer()));
    let buffer = lease.as_mut().map_or(&mut lookahead[..], |buffer| &mut buffer[..room]);
    let read = upstream.read(buffer).await?;
    let len = decode(&mut buffer[..read])?;
    let compressed = gzip.as_mut().map(|gzip| {
        let mut compressed = scratch.head();
        gzip.write(&buffer[..len], &mut compressed);
        compressed
    });
    Ok(body.write(compressed.as_ref().map_or(&buffer[..len], |it| it)).await?)
}

/// Moves the body's bytes to the front of `bytes`, over their framing. Returns how many of `bytes`
/// belong to the response, and how many of those are its body.
fn decode_in_place(
    decoder: &mut ResponseDecoder,
    bytes: &mut [u8],
    trailers: &mut Vec<u8>,
) -> Result<(usize, usize), Failure> {
    let (mut used, mut kept) = (0, 0);
    while used < bytes.len() && !decoder.is_done() {
        let (framing, len) = decoder.decode(&bytes[used..], trailers)?;
        used += framing;
        if kept < used {
            bytes.copy_within(used..used + len, kept);
        }
        (used, kept) = (used + len, kept + len);
    }
    Ok((used, kept))
}
