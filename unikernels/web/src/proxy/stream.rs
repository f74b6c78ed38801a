//! A connection to an upstream, with or without TLS.

use alloc::boxed::Box;
use core::{
    future::poll_fn,
    task::{Context, Poll, ready},
};

use pinnace_client::Encryption;
use pinnace_runtime::{
    net::{CloseMode, Error, TcpStream},
    time::Instant,
};

/// Its methods are those of a [`TcpStream`], on the decrypted bytes.
pub struct UpstreamStream {
    pub tcp: TcpStream,
    tls: Option<Box<dyn Encryption>>,
    /// After this it takes no further request.
    pub expires_at: Instant,
}

impl UpstreamStream {
    pub fn new(mut tcp: TcpStream, tls: Option<Box<dyn Encryption>>, expires_at: Instant) -> Self {
        tcp.follow_window();
        tcp.set_close_mode(CloseMode::ResetOnInput);
        Self { tcp, tls, expires_at }
    }

    pub fn poll_unread(&mut self, context: &mut Context<'_>) -> Poll<Result<usize, Error>> {
        match &mut self.tls {
            None => self.tcp.poll_unread(context),
            Some(tls) => tls.poll_plaintext(&mut self.tcp, context).map_ok(<[u8]>::len),
        }
    }

    pub fn poll_peek(
        &mut self,
        context: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<Result<usize, Error>> {
        let Some(tls) = &mut self.tls else { return self.tcp.poll_peek(context, buffer) };
        let plaintext = ready!(tls.poll_plaintext(&mut self.tcp, context))?;
        let len = plaintext.len().min(buffer.len());
        buffer[..len].copy_from_slice(&plaintext[..len]);
        Poll::Ready(Ok(len))
    }

    pub fn skip(&mut self, len: usize) {
        match &mut self.tls {
            None => self.tcp.skip(len),
            Some(tls) => tls.consume(len),
        }
    }

    pub fn poll_read(
        &mut self,
        context: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<Result<usize, Error>> {
        match self.tls {
            None => self.tcp.poll_read(context, buffer),
            Some(_) => {
                self.poll_peek(context, buffer).map(|read| read.inspect(|&len| self.skip(len)))
            }
        }
    }

    pub fn read(&mut self, buffer: &mut [u8]) -> impl Future<Output = Result<usize, Error>> {
        poll_fn(|context| self.poll_read(context, buffer))
    }

    pub fn poll_reserve(
        &mut self,
        context: &mut Context<'_>,
        wanted: usize,
    ) -> Poll<Result<usize, Error>> {
        if let Some(tls) = &mut self.tls {
            ready!(tls.poll_flush(&mut self.tcp, context))?;
        }
        self.tcp.poll_reserve(context, wanted)
    }

    /// What TLS adds to the bytes may have to wait, until the stream is next polled in either direction.
    pub fn write_reserved(&mut self, bytes: &[u8]) -> Result<(), Error> {
        match &mut self.tls {
            None => self.tcp.write_reserved(bytes),
            Some(tls) => tls.encrypt(bytes),
        }
    }

    pub fn poll_write(
        &mut self,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<Result<usize, Error>> {
        if self.tls.is_none() {
            return self.tcp.poll_write(context, bytes);
        }
        let len = ready!(self.poll_reserve(context, bytes.len()))?.min(bytes.len());
        Poll::Ready(self.write_reserved(&bytes[..len]).map(|()| len))
    }

    pub async fn write_all(&mut self, mut bytes: &[u8]) -> Result<(), Error> {
        while !bytes.is_empty() {
            bytes = &bytes[poll_fn(|context| self.poll_write(context, bytes)).await?..];
        }
        Ok(())
    }
}
