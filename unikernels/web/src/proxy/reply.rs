//! An upstream's reply, on its way to the client.

use pinnace_http::{
    Exchange, Request, Response, Sent, Transport,
    upstream::{self, Reply, ReplyBody},
};

use super::{
    Pipes,
    call::{Call, Failure},
};

/// What is still needed of a head once it has been passed on.
#[derive(Clone, Copy)]
pub struct Head {
    pub is_upgrade: bool,
    pub keeps_alive: bool,
    /// The length that it states. In reply to `HEAD`, no such body follows.
    length: Option<u64>,
    to_head: bool,
    body: ReplyBody,
}

/// Waits for the final reply's head, and begins the response with it.
pub async fn pass_head<'a, T: Transport>(
    request: &Request<'_>,
    mut exchange: Exchange<'a, T>,
    call: &mut Call,
    pipes: &mut Pipes,
) -> Result<(Response<'a, T>, Head), Failure> {
    let to_head = request.method() == "HEAD";
    loop {
        let (mut unanswered, mut len) = (Some(exchange), 0);
        let begun = upstream::read_reply(pipes.unread(), to_head, |reply| {
            len = reply.len;
            // An interim reply is for this hop alone.
            let exchange = unanswered.take_if(|_| !matches!(reply.code, 100 | 102..200))?;
            let Reply { code, keeps_alive, length, body, .. } = *reply;
            let head = Head { is_upgrade: code == 101, keeps_alive, length, to_head, body };
            Some((begin(request, reply, exchange)?, head))
        })?;
        pipes.unread.start += len;
        if let Some(begun) = begun.flatten() {
            return Ok(begun);
        }
        exchange = unanswered.ok_or(Failure::Broken)?;
        if len == 0 {
            call.fill(pipes, &mut exchange).await?;
        }
    }
}

/// `None` if the reply's status is no answer to this request.
fn begin<'a, T: Transport>(
    request: &Request<'_>,
    reply: &Reply<'_>,
    exchange: Exchange<'a, T>,
) -> Option<Response<'a, T>> {
    Some(reply.pass_on(match reply.status() {
        Some(status) => exchange.respond(status),
        None if reply.code == 101 && upstream::wants_websocket(request) => {
            exchange.switch_protocols()
        }
        None => return None,
    }))
}

/// Ends the response with the body that follows `head`.
pub async fn pass_body(
    Head { length, to_head, body: mut decoder, .. }: Head,
    response: Response<'_, impl Transport>,
    call: &mut Call,
    pipes: &mut Pipes,
) -> Result<Sent, Failure> {
    if length.is_some_and(|length| !to_head && length <= pipes.unread.len() as u64) {
        // Most replies come whole, and so leave as one record.
        let (_, len) = decoder.decode(pipes.unread())?;
        pipes.unread.start += len;
        return Ok(response.send(&pipes.inward[pipes.unread.start - len..][..len]).await?);
    }
    let mut body = response.stream(length).await?;
    while !decoder.is_done() {
        if pipes.unread.is_empty() {
            match call.fill(pipes, &mut body).await {
                Err(Failure::Closed) if decoder.ends_with_stream() => break,
                outcome => outcome?,
            }
        }
        let (framing, len) = decoder.decode(pipes.unread())?;
        body.write(&pipes.unread()[framing..][..len]).await?;
        pipes.unread.start += framing + len;
    }
    Ok(body.finish().await?)
}
