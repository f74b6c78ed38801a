//! Forwards a request to an upstream that speaks HTTP/2 without TLS, as gRPC servers do.

use alloc::boxed::Box;
use core::{
    future::poll_fn,
    pin::{Pin, pin},
    task::{Context, Poll, Waker, ready},
};

use pinnace_http::{
    Error, Exchange, Request, Sent, Transport,
    forward::{self, ForwardedRequest},
    headers::HeaderList,
    http2::client::{Client, DATA_HEADER_LEN, Event, ResponseHead},
};
use pinnace_runtime::{
    net::CloseMode,
    time::{self, Sleep},
};

use super::{
    failure::Failure,
    http1::{WaitLimits, write_available},
    pool::Idle,
    response::{Editor, early_hints, finish, forward_part, may_keep, send_hints},
    stream::UpstreamStream,
};
use crate::scratch::{SCRATCH_LEN, Scratch};

/// A connection to the upstream.
pub struct Http2Connection {
    stream: UpstreamStream,
    client: Box<Client>,
}

impl Idle for Http2Connection {
    fn stream(&mut self) -> &mut UpstreamStream {
        &mut self.stream
    }

    /// Answers the pings and settings that have come since the last request.
    fn is_reusable(&mut self) -> bool {
        let (mut context, mut buffer) = (Context::from_waker(Waker::noop()), [0; 256]);
        while let Poll::Ready(read) = self.stream.poll_read(&mut context, &mut buffer) {
            let Ok(len @ 1..) = read else { return false };
            if !matches!(self.client.receive(&mut &buffer[..len], time::now()), Ok(None)) {
                return false;
            }
        }
        write_available(&mut self.stream, &mut context, self.client.output()).is_ok()
            && self.client.is_reusable()
    }
}

impl From<UpstreamStream> for Http2Connection {
    fn from(stream: UpstreamStream) -> Self {
        Self { stream, client: Box::default() }
    }
}

/// Moves the body's bytes to the front of `bytes`, over their framing, and returns their number.
fn decode_in_place(
    client: &mut Client,
    bytes: &mut [u8],
    trailers: &mut HeaderList,
) -> Result<usize, Failure> {
    let (mut used, mut kept) = (0, 0);
    while used < bytes.len() {
        let mut rest = &bytes[used..];
        let event = client.receive(&mut rest, time::now())?;
        used = bytes.len() - rest.len();
        match event {
            Some(Event::Data(len)) => {
                bytes.copy_within(used - len..used, kept);
                kept += len;
            }
            Some(Event::Trailers(all)) => *trailers = forward::response_trailers(all.as_headers()),
            Some(Event::Head(_) | Event::EarlyHints(_)) | None => {}
        }
    }
    Ok(kept)
}

/// A request in flight. Dropping it resets the connection, which cancels the request.
pub struct Call<'a> {
    connection: Http2Connection,
    request: &'a Request<'a>,
    scratch: &'a Scratch,
    /// Whether some of the request's body is yet to be read from the client.
    is_sending: bool,
    /// The upstream took no more of the request. It may still have answered.
    write_failed: bool,
    /// The head of the response, from when it has come until it is passed on.
    head: Option<Box<ResponseHead>>,
    wait_limits: WaitLimits,
    timer: Sleep,
}

impl<'a> Call<'a> {
    pub fn new(
        mut connection: Http2Connection,
        forwarded: &ForwardedRequest<'a>,
        wait_limits: WaitLimits,
        scratch: &'a Scratch,
    ) -> Box<Self> {
        connection.client.begin_request(forwarded, &mut scratch.head());
        connection.stream.tcp.set_close_mode(CloseMode::Reset);
        let request = forwarded.request;
        let (is_sending, timer) = (request.body_len() != Some(0), time::sleep(wait_limits.timeout));
        Box::new(Self {
            connection,
            request,
            scratch,
            is_sending,
            write_failed: false,
            head: None,
            wait_limits,
            timer,
        })
    }

    /// Sends the client the response whose head has come. Also returns the connection, if it can be reused.
    pub async fn forward_response(
        mut self: Box<Self>,
        editor: Editor<'_>,
        mut exchange: Exchange<'_, impl Transport>,
    ) -> Result<(Sent, Option<Http2Connection>), Failure> {
        let Some(head) = self.head.take().filter(|it| may_keep(it.size())) else {
            return Err(Failure::NoMemory.for_client(&mut exchange));
        };
        // gRPC needs a response that is only a head to stay one.
        let is_empty = self.connection.client.has_ended() && self.request.method() != "HEAD";
        let len = if is_empty { Some(0) } else { head.body_len() };
        let response = exchange.respond(head.status);
        let (response, mut gzip) =
            editor.copy_headers((head.status.code(), len), head.headers(), response);
        drop(head);
        let (mut body, mut trailers) =
            (response.stream(len.filter(|_| gzip.is_none())).await?, HeaderList::default());
        while !self.connection.client.has_ended() {
            let arrived = self.receive(body.exchange(), true).await?;
            let Http2Connection { stream, client } = &mut self.connection;
            let decode = |bytes: &mut [u8]| decode_in_place(client, bytes, &mut trailers);
            forward_part(stream, arrived, self.scratch, decode, &mut gzip, &mut body).await?;
        }
        let connection = self.finish();
        Ok((finish(body, gzip, trailers.as_headers()).await?, connection))
    }

    pub async fn receive_head(
        &mut self,
        exchange: &mut Exchange<'_, impl Transport>,
    ) -> Result<(), Failure> {
        while self.head.is_none() {
            self.receive(exchange, false).await?;
            let (Http2Connection { stream, client }, mut buffer) =
                (&mut self.connection, self.scratch.buffer());
            let len = poll_fn(|context| stream.poll_peek(context, &mut buffer)).await?;
            let mut rest = &buffer[..len];
            let event = client.receive(&mut rest, time::now())?;
            stream.skip(len - rest.len());
            drop(buffer);
            match event {
                Some(Event::Head(head)) => self.head = Some(head),
                Some(Event::EarlyHints(it)) => {
                    send_hints(early_hints(it.size(), it.headers()), exchange).await?
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Waits for the upstream's bytes, and meanwhile sends it the request. Returns how many have come.
    ///
    /// Until the response `has_begun`, a slow client has a timeout of its own. After that the request
    /// may be a conversation, which times out when both sides are silent.
    async fn receive(
        &mut self,
        exchange: &mut Exchange<'_, impl Transport>,
        has_begun: bool,
    ) -> Result<usize, Failure> {
        self.timer.reset(time::now() + self.wait_limits.timeout);
        poll_fn(|context| {
            let waits_for_client = self.send(context, exchange)?.is_pending();
            match self.connection.stream.poll_unread(context)? {
                Poll::Ready(0) => Poll::Ready(Err(Failure::Closed)),
                Poll::Ready(len) => Poll::Ready(Ok(len)),
                Poll::Pending
                    if !waits_for_client && self.wait_limits.is_client_gone(context, exchange) =>
                {
                    Poll::Ready(Err(Error::Disconnected.into()))
                }
                Poll::Pending if waits_for_client && !has_begun => Poll::Pending,
                Poll::Pending => {
                    Pin::new(&mut self.timer).poll(context).map(|()| Err(Failure::TimedOut))
                }
            }
        })
        .await
    }

    /// Sends as much as the upstream takes. `Pending` means waiting for the client.
    fn send(
        &mut self,
        context: &mut Context<'_>,
        exchange: &mut Exchange<'_, impl Transport>,
    ) -> Poll<Result<(), Error>> {
        let Http2Connection { stream, client } = &mut self.connection;
        while !self.write_failed {
            self.write_failed = write_available(stream, context, client.output()).is_err();
            let most = (DATA_HEADER_LEN + client.window()).min(SCRATCH_LEN);
            if !client.output().is_empty() {
                break;
            }
            client.output().shrink_to(0);
            if !self.is_sending || most == DATA_HEADER_LEN {
                break;
            }
            let Poll::Ready(Ok(room)) = stream.poll_reserve(context, most) else { break };
            let mut buffer = self.scratch.buffer();
            let space = &mut buffer[DATA_HEADER_LEN..room.min(most)];
            let len = ready!(pin!(exchange.read(space)).poll(context))?;
            match len {
                0 => {
                    let trailers = exchange.take_trailers();
                    client.end_request(
                        forward::request_trailers(self.request, trailers.as_headers()).as_headers(),
                    );
                    self.is_sending = false;
                }
                len => {
                    buffer[..DATA_HEADER_LEN].copy_from_slice(&client.data_header(len));
                    self.write_failed =
                        stream.write_reserved(&buffer[..DATA_HEADER_LEN + len]).is_err();
                }
            }
            self.timer.reset(time::now() + self.wait_limits.timeout);
        }
        Poll::Ready(Ok(()))
    }

    /// Ends the call after a whole response. Returns the connection if the whole request was sent.
    fn finish(mut self) -> Option<Http2Connection> {
        self.connection.stream.tcp.set_close_mode(CloseMode::ResetOnInput);
        (!self.is_sending && !self.write_failed).then_some(self.connection)
    }
}
