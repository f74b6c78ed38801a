//! One request on an HTTP/2 connection: reads its body, and encodes its response (RFC 9113, 8.1).

use alloc::vec::Vec;
use core::{
    cell::RefCell,
    future::poll_fn,
    net::SocketAddr,
    task::{Context, Poll, ready},
};

use super::{
    connection::Connection,
    frame::HEADER_LEN,
    head::is_connection_specific,
    hpack::{self, index},
    socket::Socket,
    stream_state::Progress,
};
use crate::{
    error::Error,
    headers::{HeaderList, Headers},
    limits::Limits,
    server_headers::{SERVER, ServerHeaders},
    status::Status,
    stream::{BodyLength, Data, RequestStream},
};

/// The most that is added to a head after its headers: its frame's header and its length.
const HEAD_OVERHEAD: usize = HEADER_LEN + 24;
/// The most memory that the block keeps once it has been sent.
const KEPT_BLOCK_LEN: usize = 512;

pub struct Http2Stream<'a, 'c, S> {
    connection: &'a RefCell<Connection<'c, S>>,
    server_headers: &'a ServerHeaders,
    id: u32,
    /// The response's head until it has been sent, and later its trailers.
    block: &'a mut Vec<u8>,
    /// Where in `block` the header that is being added starts, and where its value does. The latter
    /// is `None` for a header that HTTP/2 does not have.
    header: (usize, Option<usize>),
    /// How many bytes of the response's body are still to be sent, if that is known.
    remaining: Option<u64>,
    /// Whether the client waits for `100 Continue`.
    expects_continue: bool,
}

impl<'a, 'c, S: Socket> Http2Stream<'a, 'c, S> {
    #[inline]
    pub fn new(
        connection: &'a RefCell<Connection<'c, S>>,
        server_headers: &'a ServerHeaders,
        id: u32,
        block: &'a mut Vec<u8>,
        expects_continue: bool,
    ) -> Self {
        Self {
            connection,
            server_headers,
            id,
            block,
            header: (0, None),
            remaining: None,
            expects_continue,
        }
    }

    fn send_block(&mut self, progress: Progress) -> impl Future<Output = Result<(), Error>> {
        poll_fn(move |context| {
            let mut connection = self.connection.borrow_mut();
            ready!(connection.poll_headers(context, self.id, self.block, progress))?;
            self.block.clear();
            self.block.shrink_to(KEPT_BLOCK_LEN);
            Poll::Ready(Ok(()))
        })
    }
}

impl<S: Socket> RequestStream for Http2Stream<'_, '_, S> {
    fn peer(&self) -> Option<SocketAddr> {
        self.connection.borrow().socket.peer()
    }

    fn is_secure(&self) -> bool {
        self.connection.borrow().socket.is_secure()
    }

    /// The handler of a stream that is reset is cancelled, so it never sees that.
    fn poll_gone(&mut self, _: &mut Context<'_>) -> Poll<()> {
        Poll::Pending
    }

    fn set_limits(&mut self, limits: &Limits) {
        self.connection.borrow_mut().set_limits(self.id, limits);
    }

    fn send_interim(&mut self) -> impl Future<Output = Result<(), Error>> {
        self.send_block(Progress::NotBegun)
    }

    fn send_continue(&mut self) -> impl Future<Output = Result<(), Error>> {
        poll_fn(|context| {
            if self.expects_continue {
                let (mut block, mut connection) = (Vec::new(), self.connection.borrow_mut());
                hpack::put_with_index(&mut block, index::STATUS, b"100");
                ready!(connection.poll_headers(context, self.id, &block, Progress::NotBegun))?;
                self.expects_continue = false;
            }
            Poll::Ready(Ok(()))
        })
    }

    async fn read_body(&mut self, buffer: &mut [u8]) -> Result<usize, Error> {
        self.send_continue().await?;
        poll_fn(|context| self.connection.borrow_mut().poll_read(context, self.id, buffer)).await
    }

    fn take_trailers(&mut self) -> HeaderList {
        let session = &mut *self.connection.borrow_mut().session;
        let trailers =
            session.find(self.id).and_then(|it| session.streams[it].inbound.trailers.take());
        trailers.map(|it| *it).unwrap_or_default()
    }

    /// Whatever is left of a request is discarded when its handler returns.
    fn abandon_request(&mut self) {}

    #[inline]
    fn begin_head(&mut self, status: Status) {
        let date = self.server_headers.date(self.connection.borrow().socket.unix_time());
        self.block.clear();
        match status {
            Status::OK => hpack::put_indexed(self.block, index::STATUS),
            _ => {
                let mut digits = itoa::Buffer::new();
                hpack::put_with_index(
                    self.block,
                    index::STATUS,
                    digits.format(status.code()).as_bytes(),
                );
            }
        }
        hpack::put_with_index(self.block, index::SERVER, SERVER);
        hpack::put_with_index(self.block, index::DATE, &date);
    }

    fn begin_header(&mut self, name: &[u8]) -> &mut Vec<u8> {
        let start = self.block.len();
        let value = (!is_connection_specific(name)).then(|| hpack::begin_header(self.block, name));
        self.header = (start, value);
        self.block
    }

    fn end_header(&mut self) {
        match self.header {
            (_, Some(value)) => hpack::end_header(self.block, value),
            (start, None) => self.block.truncate(start),
        }
    }

    #[inline]
    fn end_head(&mut self, length: BodyLength, has_body: bool) {
        self.expects_continue = false;
        self.remaining = (!has_body).then_some(0);
        if let BodyLength::Known(len) = length {
            let mut digits = itoa::Buffer::new();
            hpack::put_with_index(self.block, index::CONTENT_LENGTH, digits.format(len).as_bytes());
            self.remaining.get_or_insert(len);
        }
    }

    fn send_head(&mut self) -> impl Future<Output = Result<(), Error>> {
        self.send_block(if self.remaining == Some(0) { Progress::Ended } else { Progress::Begun })
    }

    fn reserve(&mut self, wanted: usize) -> impl Future<Output = Result<usize, Error>> {
        poll_fn(move |context| {
            let head_len = if self.block.is_empty() { 0 } else { self.block.len() + HEAD_OVERHEAD };
            let mut connection = self.connection.borrow_mut();
            if wanted == 0 || !connection.has_window(self.id) {
                return Poll::Ready(Ok(0));
            }
            match connection.poll_capacity(context, self.id, head_len, wanted) {
                // A head does not wait in the queue for its body's sake.
                Poll::Pending if head_len > 0 => Poll::Ready(Ok(0)),
                poll => poll,
            }
        })
    }

    #[inline]
    fn send_data(&mut self, data: Data<'_>) -> impl Future<Output = Result<(), Error>> {
        let mut bytes = data.bytes();
        poll_fn(move |context| {
            let mut connection = self.connection.borrow_mut();
            while !bytes.is_empty() {
                let len = ready!(connection.poll_capacity(context, self.id, 0, bytes.len()))?;
                self.remaining = self.remaining.map(|left| left.saturating_sub(len as u64));
                connection.put_data(self.id, &bytes[..len], self.remaining == Some(0))?;
                bytes = &bytes[len..];
            }
            Poll::Ready(Ok(()))
        })
    }

    async fn end_body(&mut self, trailers: Headers<'_>) -> Result<(), Error> {
        for (name, value) in trailers.iter().filter(|(name, _)| !is_connection_specific(name)) {
            hpack::put(self.block, name, value);
        }
        if self.block.is_empty() {
            return self.connection.borrow_mut().put_data(self.id, &[], true);
        }
        self.send_block(Progress::Ended).await
    }

    /// The connection writes its output once every handler has had its turn.
    fn flush(&mut self) -> impl Future<Output = Result<(), Error>> {
        core::future::ready(Ok(()))
    }

    /// A request cannot have the headers that ask for an upgrade, so this is never due.
    async fn upgrade(&mut self) -> Result<&[u8], Error> {
        Err(Error::BadField)
    }
}
