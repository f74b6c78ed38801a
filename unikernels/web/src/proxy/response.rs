//! Forwards an upstream's response to the client.

use pinnace_http::{
    Exchange, Request, Response, Sent, Transport, forward,
    http1::client::{self, ResponseDecoder, ResponseHead},
};

use super::{
    ProxyBuffers,
    upstream::{Failure, UpstreamCall},
};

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
    call: &mut UpstreamCall,
    buffers: &mut ProxyBuffers,
) -> Result<(Response<'a, T>, ForwardedHead), Failure> {
    let is_head_request = request.method() == "HEAD";
    loop {
        let (mut unanswered, mut len) = (Some(exchange), 0);
        let begun = client::parse_response(buffers.unread(), is_head_request, |parsed| {
            len = parsed.len;
            // An interim response is for this hop alone.
            let exchange = unanswered.take_if(|_| !matches!(parsed.code, 100 | 102..200))?;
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
        buffers.unread.start += len;
        if let Some(begun) = begun.flatten() {
            return Ok(begun);
        }
        exchange = unanswered.ok_or(Failure::Broken)?;
        if len == 0 {
            call.receive(buffers, &mut exchange).await?;
        }
    }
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

/// Ends the response with the body that follows `head`.
pub async fn forward_body(
    ForwardedHead { content_length, is_head_request, body: mut decoder, .. }: ForwardedHead,
    response: Response<'_, impl Transport>,
    call: &mut UpstreamCall,
    buffers: &mut ProxyBuffers,
) -> Result<Sent, Failure> {
    if content_length.is_some_and(|content_length| {
        !is_head_request && content_length <= buffers.unread.len() as u64
    }) {
        // Most responses arrive whole, and can then be sent in one TLS record.
        let (_, len) = decoder.decode(buffers.unread())?;
        buffers.unread.start += len;
        return Ok(response
            .send(&buffers.from_upstream[buffers.unread.start - len..][..len])
            .await?);
    }
    let mut body = response.stream(content_length).await?;
    while !decoder.is_done() {
        if buffers.unread.is_empty() {
            match call.receive(buffers, body.exchange()).await {
                Err(Failure::Closed) if decoder.ends_at_close() => break,
                outcome => outcome?,
            }
        }
        let (framing, len) = decoder.decode(buffers.unread())?;
        body.write(&buffers.unread()[framing..][..len]).await?;
        buffers.unread.start += framing + len;
    }
    Ok(body.finish().await?)
}
