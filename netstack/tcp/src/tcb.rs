//! The transmission control block: a connection's state (RFC 9293, 3.3.2), and the application's
//! calls (3.10.1 to 3.10.5).

mod handshake;
mod input;
mod output;
mod timeouts;

use core::task::Poll;

use pinnace_time::Instant;

use self::{handshake::Handshake, timeouts::Timeouts};
pub use self::{handshake::TcbConfig, output::OutgoingSegment};
use crate::{
    BufferPool, CloseMode, Error, Options, TimeWaitRecord,
    receive::Receiver,
    send::{Fin, Sender},
    sequence::narrow,
    timestamps::Timestamps,
};

/// The connection states of RFC 9293. LISTEN is missing, because a listener has no [`Tcb`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "these are the RFC's names")]
pub enum State {
    SynSent,
    SynReceived,
    Established,
    FinWait1,
    FinWait2,
    CloseWait,
    Closing,
    LastAck,
    TimeWait,
    Closed,
}

/// A transmission control block: the protocol state of one connection.
///
/// After any call that changes it, call [`output`](Self::output) until that returns `None`, and
/// call [`expire`](Self::expire) at its [`deadline`](Self::deadline).
///
/// It holds none of the pool's memory once it has ended and has been read to the end or
/// [orphaned](Self::orphan).
pub struct Tcb {
    state: State,
    failure: Option<Error>,
    /// The connection's socket options.
    pub options: Options,
    sender: Sender,
    receiver: Receiver,
    /// The peer's window scale.
    scale: u8,
    timestamps: Option<Timestamps>,
    handshake: Handshake,
    timeouts: Timeouts,
    /// The sequence number of a reset that is yet to be sent.
    reset: Option<u32>,
    /// The earliest time for the next challenge ACK.
    next_challenge: Instant,
}

impl Tcb {
    /// The connection's state.
    #[inline]
    pub fn state(&self) -> State {
        self.state
    }

    /// Whether the connection is in SYN-SENT or SYN-RECEIVED.
    #[inline]
    pub fn is_handshaking(&self) -> bool {
        matches!(self.state, State::SynSent | State::SynReceived)
    }

    /// Whether the connection is in TIME-WAIT or CLOSED. It may still have a last segment to send.
    #[inline]
    pub fn has_ended(&self) -> bool {
        matches!(self.state, State::TimeWait | State::Closed)
    }

    /// Why the connection failed. `None` while it is open, and after an orderly close.
    pub fn failure(&self) -> Option<Error> {
        self.failure
    }

    /// The bytes that were written and not acknowledged.
    #[inline]
    pub fn unacknowledged(&self) -> usize {
        self.sender.unacknowledged()
    }

    /// The bytes that were written and have not been sent.
    #[inline]
    pub fn unsent(&self) -> usize {
        self.sender.unsent()
    }

    /// Whether [`receive`](Self::receive) is ready.
    #[inline]
    pub fn is_readable(&self) -> bool {
        self.receiver.unread() > 0 || self.receiver.has_ended() || self.state == State::Closed
    }

    /// Whether a blocked writer should try [`send`](Self::send) again.
    #[inline]
    pub fn is_writable(&self) -> bool {
        !self.is_handshaking() && (self.sender.has_room() || self.sender.fin != Fin::No)
    }

    /// Calls `read` with received bytes, or with an empty slice at the end of the stream, and
    /// consumes as many as it returns. Data that arrived before a reset can still be read.
    #[inline]
    pub fn receive(
        &mut self,
        read: impl FnOnce(&[u8]) -> usize,
        pool: &mut BufferPool,
        now: Instant,
    ) -> Poll<Result<usize, Error>> {
        if self.receiver.unread() > 0 || self.receiver.has_ended() {
            let len = self.receiver.read(read, pool);
            self.receiver.autotune(self.sender.rtt.smoothed, pool, now);
            Poll::Ready(Ok(len))
        } else {
            self.failure.map_or(Poll::Pending, |failure| Poll::Ready(Err(failure)))
        }
    }

    /// Copies received bytes without consuming them. Returns zero at the end of the stream.
    #[inline]
    pub fn peek(&self, buffer: &mut [u8]) -> Poll<Result<usize, Error>> {
        if self.receiver.unread() > 0 || self.receiver.has_ended() {
            return Poll::Ready(Ok(self.receiver.peek(buffer)));
        }
        self.failure.map_or(Poll::Pending, |failure| Poll::Ready(Err(failure)))
    }

    /// Makes an ACK due, even if there is nothing new to acknowledge.
    pub fn force_ack(&mut self) {
        if !self.is_handshaking() {
            self.receiver.acks.send_now(false);
        }
    }

    /// Whether all data and any FIN have been acknowledged, or the connection has ended.
    pub fn has_delivered_all(&self) -> bool {
        self.has_ended() || self.sender.is_idle()
    }

    /// Makes the send buffer take only what the peer's window has room for. That suits a writer
    /// which runs as soon as it is woken, and a peer that does not read then holds next to nothing.
    pub fn follow_window(&mut self) {
        self.sender.follows_window = true;
    }

    /// Makes room for up to `wanted` bytes in the send buffer. Returns how many bytes
    /// [`send`](Self::send) is sure to take before the next `input` or `output`, which may be more.
    #[inline]
    pub fn reserve(
        &mut self,
        wanted: usize,
        pool: &mut BufferPool,
        now: Instant,
    ) -> Poll<Result<usize, Error>> {
        self.append(|sender| sender.reserve(wanted, pool), now)
    }

    /// Whether the peer's FIN has been received, even if data before it has not been read.
    pub fn has_received_fin(&self) -> bool {
        self.receiver.has_ended()
    }

    /// The bytes that have been received and not read.
    #[inline]
    pub fn unread(&self) -> usize {
        self.receiver.unread()
    }

    /// Calls `write` with free space in the send buffer, and queues as many bytes as it returns.
    #[inline]
    pub fn send(
        &mut self,
        write: impl FnOnce(&mut [u8]) -> usize,
        pool: &mut BufferPool,
        now: Instant,
    ) -> Poll<Result<usize, Error>> {
        self.append(|sender| sender.write(write, pool), now)
    }

    /// Queues all of `bytes` by reference, so that they take no buffer memory.
    #[inline]
    pub fn send_static(
        &mut self,
        bytes: &'static [u8],
        pool: &mut BufferPool,
        now: Instant,
    ) -> Poll<Result<usize, Error>> {
        self.append(|sender| sender.write_static(bytes, pool), now)
    }

    #[inline]
    fn append(
        &mut self,
        append: impl FnOnce(&mut Sender) -> Option<usize>,
        now: Instant,
    ) -> Poll<Result<usize, Error>> {
        if self.failure.is_some() || self.sender.fin != Fin::No {
            return Poll::Ready(Err(self.failure.unwrap_or(Error::ShutDown)));
        } else if self.is_handshaking() {
            return Poll::Pending;
        } else if self.sender.is_idle() {
            self.timeouts.begin_wait(now);
        }
        append(&mut self.sender).map_or(Poll::Pending, |len| Poll::Ready(Ok(len)))
    }

    /// Queues a FIN after the data that was written. The connection can still be read.
    pub fn shut_down(&mut self, pool: &mut BufferPool, now: Instant) {
        self.state = match self.state {
            State::SynSent => return self.end(Some(Error::ShutDown), pool),
            // The FIN waits for the handshake.
            State::SynReceived => State::SynReceived,
            State::Established => State::FinWait1,
            State::CloseWait => State::LastAck,
            _ => return,
        };
        if self.sender.is_idle() {
            self.timeouts.begin_wait(now);
        }
        self.sender.fin = Fin::Queued;
    }

    /// Tells the connection that the application has closed it. Its [`CloseMode`] says what follows.
    pub fn orphan(&mut self, pool: &mut BufferPool, now: Instant) {
        (self.timeouts.is_orphan, self.timeouts.progress) = (true, now);
        if self.options.close_mode == CloseMode::Reset {
            self.abort(Error::Reset, pool);
        }
        self.shut_down(pool, now);
        self.discard(pool);
    }

    /// Discards all unread data of a connection that the application has closed.
    fn discard(&mut self, pool: &mut BufferPool) {
        if self.options.close_mode == CloseMode::ResetOnInput
            && self.unread() > 0
            && self.unacknowledged() == 0
        {
            self.abort(Error::Reset, pool);
        }
        while self.receiver.read(<[u8]>::len, pool) > 0 {}
    }

    /// Closes the connection at once, with a reset if the peer needs one.
    pub fn abort(&mut self, why: Error, pool: &mut BufferPool) {
        if !self.has_ended() {
            self.reset =
                (self.state != State::SynSent).then(|| narrow(self.sender.acceptable_seq()));
            self.end(Some(why), pool);
        }
    }

    /// Enters CLOSED, and frees everything but the data that can still be read.
    fn end(&mut self, failure: Option<Error>, pool: &mut BufferPool) {
        (self.state, self.failure) = (State::Closed, failure);
        self.sender.stop(pool);
        self.receiver.stop(pool);
    }

    /// If the connection is in TIME-WAIT, closes it and returns the record to keep in its place.
    pub fn take_time_wait(&mut self) -> Option<TimeWaitRecord> {
        let timestamp = self.timestamps.map_or([0; 2], |it| [it.offset, it.recent]);
        let (seq, ack) = (narrow(self.sender.snd_nxt()), narrow(self.receiver.expected()));
        (self.state == State::TimeWait).then(|| {
            self.state = State::Closed;
            TimeWaitRecord { seq, ack, timestamp }
        })
    }
}
