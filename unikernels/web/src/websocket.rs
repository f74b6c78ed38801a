//! Forwards the bytes of a WebSocket, or of another upgrade, in both directions, without parsing them. Each side is read only as
//! far as the other has room.

use core::{
    future::poll_fn,
    task::{Context, Poll},
    time::Duration,
};

use pinnace_http::{Error, Transport};
use pinnace_runtime::net::CloseMode;

use crate::{
    connection::Connection,
    error::disconnected,
    proxy::UpstreamStream,
    scratch::{SCRATCH_LEN, Scratch},
};

/// The state of one direction, after an attempt to forward its bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Moved,
    /// The source has nothing.
    Idle,
    /// The destination has no room.
    Blocked,
    /// The source has closed.
    Closed,
}

/// Forwards everything that either side has sent so far. Returns false once a side has closed, and
/// fails if bytes wait and nothing moves for `timeout`.
pub async fn forward<const TLS: bool>(
    client: &mut Connection<TLS>,
    upstream: &mut UpstreamStream,
    scratch: &Scratch,
    timeout: Duration,
) -> Result<bool, Error> {
    client.set_timeout(timeout);
    let outcome = poll_fn(|context| {
        loop {
            let buffer = &mut scratch.buffer();
            let down = to_client(context, upstream, client, buffer)?;
            let is_flushed = client.poll_flush(context)?.is_ready();
            let steps = [down, to_upstream(context, client, upstream, buffer)?];
            if steps.contains(&Step::Moved) {
                client.set_timeout(timeout);
            } else if steps.contains(&Step::Closed) {
                return Poll::Ready(Ok(false));
            } else if steps == [Step::Idle; 2] && is_flushed && !client.has_buffered_bytes() {
                return Poll::Ready(Ok(true));
            } else if client.poll_connection_reset(context).is_ready() {
                return Poll::Ready(Err(Error::Disconnected));
            } else {
                return client.with_timeout(context, Poll::Pending);
            }
        }
    })
    .await;
    outcome.inspect_err(|_| upstream.tcp.set_close_mode(CloseMode::Reset))
}

fn to_upstream<const TLS: bool>(
    context: &mut Context<'_>,
    client: &mut Connection<TLS>,
    upstream: &mut UpstreamStream,
    buffer: &mut [u8],
) -> Result<Step, Error> {
    let len = match client.poll_unread(context)? {
        Poll::Pending => return Ok(Step::Idle),
        Poll::Ready(0) => return Ok(Step::Closed),
        Poll::Ready(len) => len.min(SCRATCH_LEN),
    };
    let Poll::Ready(room) = upstream.poll_reserve(context, len).map_err(disconnected)? else {
        return Ok(Step::Blocked);
    };
    if let Poll::Ready(len) = client.poll_read(context, &mut buffer[..len.min(room)])? {
        upstream.write_reserved(&buffer[..len]).map_err(disconnected)?;
    }
    Ok(Step::Moved)
}

fn to_client<const TLS: bool>(
    context: &mut Context<'_>,
    upstream: &mut UpstreamStream,
    client: &mut Connection<TLS>,
    buffer: &mut [u8],
) -> Result<Step, Error> {
    let len = match upstream.poll_unread(context).map_err(disconnected)? {
        Poll::Pending => return Ok(Step::Idle),
        Poll::Ready(0) => return Ok(Step::Closed),
        Poll::Ready(len) => len,
    };
    let Poll::Ready(room) = client.poll_reserve(context, len.min(SCRATCH_LEN))? else {
        return Ok(Step::Blocked);
    };
    let buffer = &mut buffer[..room.min(SCRATCH_LEN)];
    if let Poll::Ready(len) = upstream.poll_peek(context, buffer).map_err(disconnected)?
        && let Poll::Ready(len) = client.poll_write(context, &buffer[..len])?
    {
        upstream.skip(len);
        return Ok(Step::Moved);
    }
    Ok(Step::Blocked)
}
