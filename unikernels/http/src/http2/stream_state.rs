//! What a connection keeps for each open stream.

use alloc::boxed::Box;
use core::{
    task::{Context, Poll, Waker},
    time::Duration,
};

use pinnace_time::Instant;

use super::{endpoint::Window, inbound::Inbound};
use crate::limits::Limits;

pub struct StreamState {
    pub id: u32,
    pub inbound: Inbound,
    pub send_window: Window,
    pub response: Progress,
    /// Whether the handler has returned. The stream then only waits for the request to end.
    pub is_answered: bool,
    /// Whether the stream is in the connection's queue of writers.
    pub is_queued: bool,
    /// Runs while the request's body is waited for.
    pub read_timer: Timer,
    /// Runs while the stream's send window is waited for.
    pub write_timer: Timer,
    /// The limits of the request, if they are not the server's.
    pub limits: Option<Box<Limits>>,
    waker: Option<Waker>,
}

/// How much of a response has been queued for the socket.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    NotBegun,
    Begun,
    Ended,
}

impl StreamState {
    #[inline]
    pub fn new(id: u32, inbound: Inbound, send_window: Window) -> Self {
        Self {
            id,
            inbound,
            send_window,
            response: Progress::NotBegun,
            is_answered: false,
            is_queued: false,
            read_timer: Timer::Stopped,
            write_timer: Timer::Stopped,
            limits: None,
            waker: None,
        }
    }

    /// Makes the handler wait until [`wake`](Self::wake) is called.
    pub fn wait<T>(&mut self, context: &Context<'_>) -> Poll<T> {
        self.waker = Some(context.waker().clone());
        Poll::Pending
    }

    pub fn wake(&mut self) {
        self.waker.take().into_iter().for_each(Waker::wake);
    }

    /// Whether both sides have ended the stream, so that it no longer counts against the limit.
    pub fn is_closed(&self) -> bool {
        self.inbound.has_ended && self.response == Progress::Ended
    }

    /// Whether the handler waits for the client, for its data or for a window.
    pub fn waits_for_client(&self) -> bool {
        self.write_timer != Timer::Stopped || self.read_timer != Timer::Stopped
    }
}

/// A timeout that starts when something is first waited for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Timer {
    Stopped,
    Until(Instant),
    Expired,
}

impl Timer {
    /// Starts the timer unless it is running, and returns whether it has expired.
    pub fn has_expired(&mut self, now: Instant, timeout: Duration) -> bool {
        if *self == Self::Stopped {
            *self = Self::Until(now + timeout);
        }
        *self == Self::Expired
    }

    pub fn deadline(self) -> Instant {
        if let Self::Until(deadline) = self { deadline } else { Instant::NEVER }
    }

    /// Returns true if the timer expires now. With an `extension` it runs for that much more instead.
    pub fn advance(&mut self, now: Instant, extension: Option<Duration>) -> bool {
        let is_due = self.deadline() <= now;
        if is_due {
            *self = extension.map_or(Self::Expired, |more| Self::Until(now + more));
        }
        is_due && extension.is_none()
    }
}
