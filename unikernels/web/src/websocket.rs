//! Forwards a WebSocket's bytes in both directions, without parsing them.

use core::{
    future::poll_fn,
    task::{Context, Poll},
    time::Duration,
};

use pinnace_http::{Error, Transport};
use pinnace_runtime::net::TcpStream;

use crate::{connection::Connection, error::disconnected, proxy::ProxyBuffers};

/// The most bytes that are read from the client at once.
const READ_LEN: usize = 16 << 10;

/// Forwards everything that either side has sent so far, so that the request slot can be released.
/// Returns false once a side has closed, and fails if nothing moves for `timeout`.
pub async fn forward<const TLS: bool>(
    client: &mut Connection<TLS>,
    upstream: &mut TcpStream,
    buffers: &mut ProxyBuffers,
    timeout: Duration,
) -> Result<bool, Error> {
    buffers.to_upstream.resize(READ_LEN, 0);
    buffers.unread = 0..0;
    let (mut unsent, mut is_open) = (0..0, true);
    client.set_timeout(timeout);
    // Returns whether any byte moved, and, if both buffers are empty, whether both sides are open.
    let mut step = |context: &mut Context<'_>, client: &mut Connection<TLS>| {
        let mut has_moved = false;
        if !unsent.is_empty() {
            if let Poll::Ready(len) = upstream
                .poll_write(context, &buffers.to_upstream[unsent.clone()])
                .map_err(disconnected)?
            {
                (unsent.start, has_moved) = (unsent.start + len, true);
            }
        } else if is_open
            && let Poll::Ready(len) = client.poll_read(context, &mut buffers.to_upstream)?
        {
            (unsent, is_open, has_moved) = (0..len, len > 0, true);
        }
        if !buffers.unread.is_empty() {
            if let Poll::Ready(len) = client.poll_write(context, buffers.unread())? {
                (buffers.unread.start, has_moved) = (buffers.unread.start + len, true);
            }
        } else if is_open
            && let Poll::Ready(len) =
                upstream.poll_read(context, &mut buffers.from_upstream).map_err(disconnected)?
        {
            (buffers.unread, is_open, has_moved) = (0..len, len > 0, true);
        }
        let is_empty = unsent.is_empty() && buffers.unread.is_empty();
        Ok::<_, Error>((has_moved, is_empty.then_some(is_open)))
    };
    poll_fn(|context| {
        loop {
            match step(context, client)? {
                (true, _) => client.set_timeout(timeout),
                (false, state) => {
                    let is_flushed = client.poll_flush(context)?.is_ready();
                    return match state {
                        Some(is_open)
                            if is_flushed && !(is_open && client.has_buffered_bytes()) =>
                        {
                            Poll::Ready(Ok(is_open))
                        }
                        _ => client.with_timeout(context, Poll::Pending),
                    };
                }
            }
        }
    })
    .await
}
