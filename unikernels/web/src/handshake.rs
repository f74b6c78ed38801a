//! Runs one connection's TLS handshake, a step in each of its turns.

use alloc::boxed::Box;
use core::{future::poll_fn, task::Poll, time::Duration};

use pinnace_http::{Error, Status, Transport};
use pinnace_runtime::{
    memory::{self, Level},
    time,
};
use pinnace_tls::Session;

use crate::{
    connection::Connection,
    metrics::Event,
    tls::{LeasedBuffers, TlsAcceptor, TlsSession, Turn},
};

/// The response to a client that speaks plain HTTP on the HTTPS port.
const NOT_TLS: &[u8] =
    b"HTTP/1.1 400 Bad Request\r\nContent-Length: 29\r\nConnection: close\r\n\r\n\
                         This port takes HTTPS alone.\n";
/// What a handshake under way allocates, with a long chain.
const HANDSHAKE_FOOTPRINT: usize = 24 << 10;
/// How many steps after its first a handshake takes ahead of new ones. A client that needs more is
/// sending its messages in small pieces.
const PRIORITY_STEPS: usize = 4;

impl TlsAcceptor {
    /// Does the handshake of a connection that is readable, which may take `timeout` once it has
    /// begun. Returns false if the client closed, or was refused and told so.
    pub async fn handshake<const TLS: bool>(
        &'static self,
        connection: &mut Connection<TLS>,
        timeout: Duration,
    ) -> Result<bool, Error> {
        // A client that only connects, as a probe does, has not failed.
        if poll_fn(|context| connection.poll_unread(context)).await? == 0 {
            return Ok(false);
        }
        let Some(turn) = self.first_turn(connection, timeout).await else {
            if connection.stream.has_peer_closed() && self.turns.waiting() == 0 {
                connection.metrics.count(Event::FailedHandshake);
                self.log_failure(connection, "the client closed the connection");
                return Err(Error::Disconnected);
            }
            connection.metrics.count(Event::RefusedHandshake);
            self.log_failure(connection, "not enough memory, or too many handshakes are queued");
            return Err(Error::Disconnected);
        };
        let mut buffers = LeasedBuffers::new(&self.buffers);
        let mut cause = Some("the client closed the connection");
        let outcome = self.negotiate(connection, &mut buffers, turn, &mut cause).await;
        // The answer to a challenge has been shown, which is all that its client wants.
        let Some(cause) = cause else { return Ok(false) };
        match outcome {
            Ok(Some(_)) => {}
            Err(Error::TimedOut) => self.log_failure(connection, "the client took too long"),
            Err(Error::Refused(_)) => {
                self.log_failure(connection, "not enough memory; raise --mem")
            }
            _ => self.log_failure(connection, cause),
        }
        connection.metrics.count(match outcome {
            Ok(Some((_, kind))) => kind,
            _ => Event::FailedHandshake,
        });
        connection.tls = outcome?.map(|(session, _)| Box::new(TlsSession::new(session, buffers)));
        Ok(connection.is_secure())
    }

    fn log_failure<const TLS: bool>(&self, connection: &Connection<TLS>, cause: &str) {
        let client = connection.peer().unwrap_or_else(|| connection.stream.peer_addr()).ip();
        self.errors.write(format_args!("the TLS handshake with {client} failed: {cause}"));
    }

    /// Waits for the first turn, for at most half of `timeout`. The ClientHello stays
    /// in the socket meanwhile. Returns `None` to refuse the client before any work is spent on it.
    async fn first_turn<const TLS: bool>(
        &self,
        connection: &mut Connection<TLS>,
        timeout: Duration,
    ) -> Option<Turn<'_>> {
        if !memory::has_room(0, Level::Handshakes) {
            return None;
        }
        // It is the server that keeps this client waiting, so the connection is not idle.
        connection.set_idle(false);
        let turn = time::timeout(timeout / 2, self.turns.take(false)).await;
        connection.set_timeout(timeout);
        connection.set_idle(true);
        // Refusing a client frees what it holds, so that those behind it may fit.
        let has_room = memory::has_room(HANDSHAKE_FOOTPRINT, Level::Handshakes);
        turn.filter(|_| has_room && !connection.stream.has_peer_closed())
    }

    /// Runs the handshake from its first turn. Returns the session, and the event to count. If the
    /// client is at fault, this sets `cause`, and after a challenge it clears that.
    async fn negotiate<const TLS: bool>(
        &self,
        connection: &mut Connection<TLS>,
        buffers: &mut LeasedBuffers,
        mut turn: Turn<'_>,
        cause: &mut Option<&'static str>,
    ) -> Result<Option<(Session, Event)>, Error> {
        let local_address = connection.stream.local_addr().ip();
        let mut handshake = self.acceptor.accept(local_address).offer_http2(self.offers_http2);
        for step in 0.. {
            if !receive(connection, buffers).await? {
                break;
            }
            if let Some(acme) = self.acme
                && let Some(name) = handshake.challenged_name(buffers.get())
            {
                drop(turn);
                if let Some(identity) = acme.tls_answer(&name).await {
                    self.acceptor.answer_challenge(&mut handshake, identity);
                }
                turn = self.turns.take(true).await;
            }
            let progress = handshake.advance(buffers.get());
            drop(turn);
            *cause = match progress {
                Ok(_) => *cause,
                Err(pinnace_tls::Error::Plaintext) => Some("the client sent plain HTTP"),
                Err(_) => {
                    handshake.cause().or(Some("the client's messages are malformed or too long"))
                }
            };
            poll_fn(|context| {
                let poll = buffers.poll_send(&mut connection.stream, context);
                connection.with_timeout(context, poll)
            })
            .await?;
            match progress {
                Ok(false) => buffers.minimize(),
                Ok(true) if handshake.is_challenge() => {
                    cause.take();
                    break;
                }
                Ok(true) => {
                    if handshake.is_http2() {
                        connection.begin_http2(&[]);
                    }
                    let is_resumed = handshake.is_resumed();
                    let kind =
                        if is_resumed { Event::ResumedHandshake } else { Event::FullHandshake };
                    return Ok(handshake.finish().ok().map(|session| (session, kind)));
                }
                Err(pinnace_tls::Error::Plaintext) => {
                    return connection.write_static(NOT_TLS).await.map(|_| None);
                }
                Err(_) => break,
            }
            poll_fn(|context| {
                let poll = connection.poll_unread(context);
                connection.with_timeout(context, poll)
            })
            .await?;
            turn = self.turns.take(step < PRIORITY_STEPS).await;
        }
        Ok(None)
    }
}

/// Moves the bytes that have arrived into `buffers`. Returns false at the end of the stream.
async fn receive<const TLS: bool>(
    connection: &mut Connection<TLS>,
    buffers: &mut LeasedBuffers,
) -> Result<bool, Error> {
    poll_fn(|context| {
        match buffers.poll_receive(&mut connection.stream, context, Level::Essential) {
            // The socket is readable, so memory is lacking. Waiting would hold up every handshake.
            Poll::Pending => Poll::Ready(Err(Status::SERVICE_UNAVAILABLE.into())),
            ready => ready,
        }
    })
    .await
}
