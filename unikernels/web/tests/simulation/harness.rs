//! Starts the service from a project, and gives a test its clients and upstreams.

pub mod authority;
mod connection;
pub mod http2;
mod project;
mod tls;

use std::{future::poll_fn, pin::pin, task::Poll, time::Duration};

use pinnace_runtime::time;

pub use self::{
    connection::{Connection, End, Upstream},
    project::{Project, Server, parse_settings, simulate},
    tls::TlsClient,
};

/// How far from its stated value a timeout may end.
pub const MARGIN: Duration = Duration::from_millis(50);

/// A response with no body, after which the connection stays open.
pub const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n";

pub const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// Sleeps until a timeout of `count` seconds that starts now has almost ended.
pub async fn sleep_almost(count: u64) {
    time::sleep(seconds(count) - MARGIN).await;
}

/// `text`, with its `~` replaced by as many letters as make it `len` bytes long.
pub fn padded(text: &str, len: usize) -> String {
    text.replace('~', &"a".repeat(len + 1 - text.len()))
}

/// Bytes in which a lost, repeated or moved piece shows.
pub fn pattern(len: usize) -> Vec<u8> {
    (0u32..).flat_map(u32::to_le_bytes).take(len).collect()
}

/// Runs two futures at once, until both have finished.
pub async fn join<A, B>(first: impl Future<Output = A>, second: impl Future<Output = B>) -> (A, B) {
    let (mut first, mut second, mut outputs) = (pin!(first), pin!(second), (None, None));
    poll_fn(|context| {
        if outputs.0.is_none()
            && let Poll::Ready(output) = first.as_mut().poll(context)
        {
            outputs.0 = Some(output);
        }
        if outputs.1.is_none()
            && let Poll::Ready(output) = second.as_mut().poll(context)
        {
            outputs.1 = Some(output);
        }
        if outputs.0.is_some() && outputs.1.is_some() { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
    (outputs.0.unwrap(), outputs.1.unwrap())
}
