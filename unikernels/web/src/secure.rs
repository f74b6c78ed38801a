//! TLS on a TCP stream: the certificates, the handshake, and the records after it.

use alloc::{boxed::Box, vec::Vec};
use core::{
    cell::RefCell,
    task::{Context, Poll, ready},
};

use pinnace_http::{Error, Transport};
use pinnace_runtime::{net::TcpStream, println, secrets, time};
use pinnace_tls::{Acceptor, Buffers, Identity, Platform, Session};

use crate::{
    spares::{Loan, Spares},
    tally::{Count, Tally},
};

const NOT_TLS: &[u8] =
    b"HTTP/1.1 400 Bad Request\r\nContent-Length: 29\r\nConnection: close\r\n\r\n\
                         This port takes HTTPS alone.\n";

/// What all secure connections share.
pub struct Gate {
    acceptor: Acceptor,
    spares: Spares<Buffers>,
    /// Each certificate's first name, and when it expires.
    pub expiries: RefCell<Vec<(alloc::string::String, u64)>>,
}

impl Gate {
    /// Waits for the tender's certificates if there will be any, and follows its reloads.
    pub async fn open(baked: &[u8]) -> Result<&'static Self, crate::Error> {
        let platform = Platform { random: pinnace_runtime::random, unix_time: time::unix_time };
        let (acceptor, spares, expiries) =
            (Acceptor::new(platform), Spares::default(), RefCell::default());
        let gate = &*Box::leak(Box::new(Self { acceptor, spares, expiries }));
        if !secrets::are_given() {
            return if baked.is_empty() {
                Err(crate::Error::NoKeys)
            } else {
                gate.load(baked).map(|()| gate)
            };
        }
        if let Some(first) = secrets::next().await {
            gate.load(&first)?;
        }
        pinnace_runtime::spawn(async move {
            while let Some(next) = secrets::next().await {
                match gate.load(&next) {
                    Ok(()) => secrets::confirm(),
                    Err(error) => println!("warning: {error}"),
                }
            }
        });
        Ok(gate)
    }

    fn load(&self, bytes: &[u8]) -> Result<(), crate::Error> {
        let identities = Identity::decode(bytes).ok_or(crate::Error::BadKeys)?;
        self.acceptor.replace(&identities).map_err(|_| crate::Error::BadKeys)?;
        let expiry = |it: &Identity| (it.names.first().cloned().unwrap_or_default(), it.expires);
        self.expiries.replace(identities.iter().map(expiry).collect());
        Ok(())
    }

    /// `None` if the client is refused, and has been told so.
    pub async fn shake_hands(
        &'static self,
        plain: &mut impl Transport,
        tally: &Tally,
    ) -> Result<Option<Box<Secure>>, Error> {
        let mut buffers = self.spares.borrow();
        buffers.clear();
        // A client that only connects, as a probe does, has not failed.
        match plain.read(buffers.room()).await? {
            0 => return Ok(None),
            len => buffers.arrived(len),
        }
        let outcome = self.negotiate(plain, &mut buffers).await;
        tally.count(
            outcome
                .as_ref()
                .ok()
                .and_then(|it| it.as_ref())
                .map_or(Count::FailedHandshake, |it| it.1),
        );
        let secure = |(session, _)| {
            Box::new(Secure { session, buffers: Some(buffers), gate: self, has_failed: false })
        };
        Ok(outcome?.map(secure))
    }

    async fn negotiate(
        &self,
        plain: &mut impl Transport,
        buffers: &mut Buffers,
    ) -> Result<Option<(Session, Count)>, Error> {
        let Ok(mut handshake) = self.acceptor.accept().map(Box::new) else { return Ok(None) };
        loop {
            let progress = handshake.advance(buffers);
            while let bytes @ [_, ..] = buffers.outgoing() {
                let len = plain.write(bytes).await?;
                buffers.sent(len);
            }
            match progress {
                Ok(false) => match plain.read(buffers.room()).await? {
                    0 => return Ok(None),
                    len => buffers.arrived(len),
                },
                Ok(true) => {
                    let kind = if handshake.is_resumed() {
                        Count::ResumedHandshake
                    } else {
                        Count::FullHandshake
                    };
                    return Ok(handshake.finish().ok().map(|session| (session, kind)));
                }
                Err(pinnace_tls::Error::Plaintext) => {
                    return plain.write_static(NOT_TLS).await.map(|_| None);
                }
                Err(_) => return Ok(None),
            }
        }
    }
}

/// The TLS of one connection. It has buffers only while it needs them.
pub struct Secure {
    session: Session,
    buffers: Option<Loan<'static, Buffers>>,
    gate: &'static Gate,
    /// The client broke the protocol.
    pub has_failed: bool,
}

impl Secure {
    /// The memory of an idle one, with what rustls keeps for key updates.
    pub const FOOTPRINT: usize = size_of::<Self>() + 512;

    #[inline]
    fn parts(&mut self) -> (&mut Session, &mut Buffers) {
        let buffers = self.buffers.get_or_insert_with(|| {
            let mut buffers = self.gate.spares.borrow();
            buffers.clear();
            buffers
        });
        (&mut self.session, buffers)
    }

    #[inline]
    pub fn holds_bytes(&self) -> bool {
        self.buffers.as_ref().is_some_and(|buffers| !buffers.is_empty())
    }

    /// Gives the buffers back, unless they hold something.
    #[inline]
    pub fn rest(&mut self) {
        self.buffers.take_if(|buffers| buffers.is_empty());
    }

    /// Waits for data. False at the end of the stream.
    pub fn poll_data(
        &mut self,
        stream: &mut TcpStream,
        context: &mut Context<'_>,
    ) -> Poll<Result<bool, Error>> {
        let (session, buffers) = self.parts();
        loop {
            match session.receive(buffers) {
                Ok(true) => return Poll::Ready(Ok(!buffers.data().is_empty())),
                Ok(false) => {
                    match ready!(stream.poll_read(context, buffers.room())).map_err(lost)? {
                        // HTTP's framing tells a message that was cut short.
                        0 => return Poll::Ready(Ok(false)),
                        len => buffers.arrived(len),
                    }
                }
                Err(error) => {
                    self.has_failed = true;
                    return Poll::Ready(Err(lost(error)));
                }
            }
        }
    }

    pub fn poll_read(
        &mut self,
        stream: &mut TcpStream,
        context: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<Result<usize, Error>> {
        ready!(self.poll_data(stream, context))?;
        let (_, buffers) = self.parts();
        let len = buffer.len().min(buffers.data().len());
        buffer[..len].copy_from_slice(&buffers.data()[..len]);
        buffers.taken(len);
        Poll::Ready(Ok(len))
    }

    pub fn poll_write(
        &mut self,
        stream: &mut TcpStream,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<Result<usize, Error>> {
        let (session, buffers) = self.parts();
        loop {
            ready!(send(stream, context, buffers))?;
            match session.write(buffers, bytes).map_err(lost)? {
                0 if !bytes.is_empty() => {}
                len => return Poll::Ready(Ok(len)),
            }
        }
    }

    pub fn poll_flush(
        &mut self,
        stream: &mut TcpStream,
        context: &mut Context<'_>,
    ) -> Poll<Result<(), Error>> {
        let (session, buffers) = self.parts();
        session.flush(buffers);
        send(stream, context, buffers)
    }

    /// Ends the stream, once that is flushed.
    pub fn close(&mut self) {
        let (session, buffers) = self.parts();
        session.close(buffers);
    }
}

fn send(
    stream: &mut TcpStream,
    context: &mut Context<'_>,
    buffers: &mut Buffers,
) -> Poll<Result<(), Error>> {
    while let bytes @ [_, ..] = buffers.outgoing() {
        let len = ready!(stream.poll_write(context, bytes)).map_err(lost)?;
        buffers.sent(len);
    }
    Poll::Ready(Ok(()))
}

pub fn lost<E>(_: E) -> Error {
    Error::Disconnected
}
