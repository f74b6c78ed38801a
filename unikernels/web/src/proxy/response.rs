//! Forwards an upstream's response to the client.

use alloc::vec::Vec;
use core::{future::poll_fn, task::Poll};

use pinnace_http::{
    Body, Exchange, Request, Response, Sent, Transport,
    forward::{self, BadResponse},
    http1::client::{self, ResponseDecoder, ResponseHead},
};
use pinnace_runtime::{
    memory::{self, Level},
    net::TcpStream,
};

use super::{failure::Failure, upstream::UpstreamCall};
use crate::scratch::{SCRATCH_LEN, Scratch};

/// A head of up to this length is passed on even when memory is short.
const SHORT_HEAD_LEN: usize = 1 << 10;
/// How much is read from the upstream while the client's flow-control window is closed. It may be
/// the end of the body, which needs no window.
const LOOKAHEAD_LEN: usize = 32;

/// What is still needed of a head once its headers have been copied.
#[derive(Clone, Copy)]
pub struct ForwardedHead {
    pub is_upgrade: bool,
    pub keep_alive: bool,
    /// The value of `Content-Length`. In a response to `HEAD`, no such body follows.
    content_length: Option<u64>,
    is_head_request: bool,
    body: ResponseDecoder,
}

/// Waits for the head of the upstream's final response, and begins the client's response with it.
pub async fn forward_head<'a, T: Transport>(
    request: &Request<'_>,
    mut exchange: Exchange<'a, T>,
    call: &mut UpstreamCall<'_>,
) -> Result<(Response<'a, T>, ForwardedHead), Failure> {
    let is_head_request = request.method() == "HEAD";
    // The start of a head that has come in parts. It cannot wait in TCP, whose window may be less.
    let mut partial = Vec::new();
    loop {
        call.receive(&mut exchange, false).await?;
        let mut buffer = call.scratch.buffer();
        let (old, new) = buffer.split_at_mut(partial.len());
        old.copy_from_slice(&partial);
        let peeked = poll_fn(|context| call.stream.poll_peek(context, new)).await?;
        let input = &buffer[..partial.len() + peeked];
        let (mut unanswered, mut len) = (Some(exchange), input.len());
        let begun = client::parse_response(input, is_head_request, |parsed| {
            len = parsed.len;
            // An interim response is for this hop alone.
            let is_final = !matches!(parsed.code, 100 | 102..200);
            let exchange = unanswered.take_if(|_| is_final && may_keep(len))?;
            let ResponseHead { code, keep_alive, content_length, body, .. } = *parsed;
            let head = ForwardedHead {
                is_upgrade: code == 101,
                keep_alive,
                content_length,
                is_head_request,
                body,
            };
            Some((begin_response(request, parsed, exchange)?, head))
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
    }
}

/// Whether there is memory to keep a head of `len` bytes.
pub fn may_keep(len: usize) -> bool {
    len <= SHORT_HEAD_LEN || memory::has_room(2 * len, Level::Essential)
}

/// Begins the client's response. `None` if the upstream's status is not valid for this request.
fn begin_response<'a, T: Transport>(
    request: &Request<'_>,
    parsed: &ResponseHead<'_>,
    exchange: Exchange<'a, T>,
) -> Option<Response<'a, T>> {
    Some(parsed.copy_headers(match parsed.status() {
        Some(status) => exchange.respond(status),
        None if parsed.code == 101 && forward::wants_websocket(request) => {
            exchange.switch_protocols()
        }
        None => return None,
    }))
}

/// Ends the response with the body that follows `head`. Also returns whether bytes that follow that
/// body have been read.
pub async fn forward_body(
    ForwardedHead { content_length, is_head_request, body: mut decoder, .. }: ForwardedHead,
    mut response: Response<'_, impl Transport>,
    call: &mut UpstreamCall<'_>,
) -> Result<(Sent, bool), Failure> {
    // Most responses arrive whole, and can then be sent in one TLS record.
    let arrived = poll_fn(|context| Poll::Ready(call.stream.poll_unread(context))).await;
    if let (Poll::Ready(Ok(len @ ..=SCRATCH_LEN)), false) = (arrived, is_head_request)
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
        forward_part(&mut call.stream, arrived, call.scratch, decode, &mut body).await?;
    }
    let trailers = forward::response_trailers(client::parse_trailers(trailers).as_headers());
    Ok((body.finish_with_trailers(trailers.as_headers()).await?, has_excess))
}

/// Forwards as many of the bytes that have `arrived` as the client has room for. `decode` moves the
/// body's bytes to the front of what has been read, and returns their number.
pub async fn forward_part(
    upstream: &mut TcpStream,
    arrived: usize,
    scratch: &Scratch,
    decode: impl FnOnce(&mut [u8]) -> Result<usize, Failure>,
    body: &mut Body<'_, impl Transport>,
) -> Result<(), Failure> {
    let room = body.reserve(arrived.min(SCRATCH_LEN)).await?;
    let (mut lookahead, mut lease) = ([0; LOOKAHEAD_LEN], (room > 0).then(|| scratch.buffer()));
    let buffer = lease.as_mut().map_or(&mut lookahead[..], |buffer| &mut buffer[..room]);
    let read = upstream.read(buffer).await?;
    let len = decode(&mut buffer[..read])?;
    Ok(body.write(&buffer[..len]).await?)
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
