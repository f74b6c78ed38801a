//! A WebSocket: bytes pass both ways, and are not looked at.

use core::{
    future::poll_fn,
    task::{Context, Poll},
    time::Duration,
};

use pinnace_http::{Error, Transport};
use pinnace_runtime::net::TcpStream;

use super::Pipes;
use crate::{connection::Connection, secure::lost};

/// One on which nothing is said for this long is closed.
pub const SILENCE: Duration = Duration::from_secs(3600);
const PIECE: usize = 16 << 10;

/// Passes on all that either side has sent, so that the desk can be left. False once one of
/// them has closed. Neither may take longer than `timeout` over what it is given.
pub async fn pump<const TLS: bool>(
    client: &mut Connection<TLS>,
    upstream: &mut TcpStream,
    pipes: &mut Pipes,
    timeout: Duration,
) -> Result<bool, Error> {
    pipes.outward.resize(PIECE, 0);
    pipes.unread = 0..0;
    let (mut unsent, mut is_open) = (0..0, true);
    client.set_timeout(timeout);
    let mut step = |context: &mut Context<'_>, client: &mut Connection<TLS>| {
        let mut has_moved = false;
        if !unsent.is_empty() {
            if let Poll::Ready(len) =
                upstream.poll_write(context, &pipes.outward[unsent.clone()]).map_err(lost)?
            {
                (unsent.start, has_moved) = (unsent.start + len, true);
            }
        } else if is_open && let Poll::Ready(len) = client.poll_read(context, &mut pipes.outward)? {
            (unsent, is_open, has_moved) = (0..len, len > 0, true);
        }
        if !pipes.unread.is_empty() {
            if let Poll::Ready(len) = client.poll_write(context, pipes.unread())? {
                (pipes.unread.start, has_moved) = (pipes.unread.start + len, true);
            }
        } else if is_open
            && let Poll::Ready(len) =
                upstream.poll_read(context, &mut pipes.inward).map_err(lost)?
        {
            (pipes.unread, is_open, has_moved) = (0..len, len > 0, true);
        }
        let is_empty = unsent.is_empty() && pipes.unread.is_empty();
        Ok::<_, Error>((has_moved, is_empty.then_some(is_open)))
    };
    poll_fn(|context| {
        loop {
            match step(context, client)? {
                (true, _) => client.set_timeout(timeout),
                (false, state) => {
                    let is_flushed = client.poll_flush(context)?.is_ready();
                    return match state {
                        Some(is_open) if is_flushed && !(is_open && client.holds_bytes()) => {
                            Poll::Ready(Ok(is_open))
                        }
                        _ => client.limited(context, Poll::Pending),
                    };
                }
            }
        }
    })
    .await
}
