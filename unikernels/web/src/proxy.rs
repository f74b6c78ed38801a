//! The reverse proxy. A request's body and its response stream at the same time. Each is read from
//! its source only as far as its destination has room, so TCP's windows carry the back pressure and
//! the proxy holds no buffer while it waits.

mod failure;
mod h2c;
mod pool;
mod response;
mod upstream;

use alloc::{
    boxed::Box,
    string::{String, ToString},
};
use core::{cell::Cell, time::Duration};

use pinnace_abi::connector::Grant;
use pinnace_http::{
    Error, Exchange, Request, Sent, Transport, forward::ForwardedRequest, http1::client,
};
use pinnace_runtime::{
    net::TcpStream,
    time::{self, Instant},
};
use pinnace_settings::Upstream;

use self::{failure::Failure, h2c::Http2Connection, pool::ConnectionPool, upstream::UpstreamCall};
use crate::{
    metrics::{Event, Metrics},
    scratch::Scratch,
    url,
};

/// Forwards a route's requests to its upstream.
pub struct Proxy {
    pub upstream: Upstream<'static>,
    /// The upstream's address, for the access log.
    pub address_text: String,
    pool: ConnectionPool<TcpStream>,
    http2_pool: ConnectionPool<Http2Connection>,
}

/// What a request has besides its exchange, while it is forwarded.
#[derive(Clone, Copy)]
pub struct Forwarding<'a> {
    pub scratch: &'a Scratch,
    pub metrics: &'a Metrics,
    pub trace: &'a Trace,
}

/// What the logs say of a request's upstream.
#[derive(Default)]
pub struct Trace {
    /// When forwarding began, and when the response began or forwarding failed.
    times: Cell<Option<(Instant, Option<Instant>)>>,
    pub failure: Cell<Option<Failure>>,
}

impl Trace {
    fn stop_clock(&self) {
        self.times.update(|times| times.map(|(start, end)| (start, end.or(Some(time::now())))));
    }

    /// How long the upstream took, if the request was forwarded. This resets the clock.
    pub fn take_time(&self) -> Option<Duration> {
        self.times.take().map(|(start, end)| end.unwrap_or_else(time::now).since(start))
    }
}

impl Proxy {
    pub fn new(upstream: Upstream<'static>) -> Self {
        let address_text = match upstream.address {
            Grant::Tcp(address) => address.to_string(),
            unix => unix.to_string(),
        };
        Self {
            upstream,
            address_text,
            pool: ConnectionPool::new(),
            http2_pool: ConnectionPool::new(),
        }
    }

    /// Forwards a request, and its response. `rest` is what follows the route's path. If the request
    /// has become a WebSocket, this also returns the upstream connection.
    ///
    /// Dropping the future ends the upstream connection, which is in an unknown state.
    pub async fn forward(
        &'static self,
        request: &Request<'_>,
        rest: &str,
        exchange: Exchange<'_, impl Transport>,
        forwarding: Forwarding<'_>,
    ) -> Result<(Sent, Option<TcpStream>), Error> {
        forwarding.trace.times.set(Some((time::now(), None)));
        let failure = match self.try_forward(request, rest, exchange, forwarding).await {
            Ok(outcome) => return Ok(outcome),
            Err(failure) => failure,
        };
        let (status, event) = failure.outcome()?;
        forwarding.metrics.count(event);
        forwarding.trace.stop_clock();
        forwarding.trace.failure.set(Some(failure));
        Err(status.into())
    }

    async fn try_forward(
        &'static self,
        request: &Request<'_>,
        rest: &str,
        mut exchange: Exchange<'_, impl Transport>,
        forwarding: Forwarding<'_>,
    ) -> Result<(Sent, Option<TcpStream>), Failure> {
        if self.upstream.is_http2 {
            // The box keeps this future's state out of that of every other request.
            let call = Box::pin(self.forward_http2(request, rest, exchange, forwarding));
            return Ok((call.await?, None));
        }
        let Forwarding { scratch, metrics, trace } = forwarding;
        let mut call = self.send_request(request, rest, &mut exchange, scratch, metrics).await?;
        let (response, head) = response::forward_head(request, exchange, &mut call).await?;
        trace.stop_clock();
        if head.is_upgrade {
            let (sent, early) = response.upgrade().await?;
            return Ok((sent, Some(call.into_websocket(early).await?)));
        }
        let (sent, has_excess) = response::forward_body(head, response, &mut call).await?;
        let may_keep = head.keep_alive && !has_excess && !client::must_close_after(request);
        if let Some(stream) = call.finish().filter(|_| may_keep) {
            self.pool.put(stream);
        }
        Ok((sent, None))
    }

    /// Sends the request, until the first bytes of a response have arrived.
    async fn send_request<'a>(
        &self,
        request: &'a Request<'a>,
        rest: &str,
        exchange: &mut Exchange<'_, impl Transport>,
        scratch: &'a Scratch,
        metrics: &Metrics,
    ) -> Result<UpstreamCall<'a>, Failure> {
        let (forwarded, timeout) = (self.forwarded(request, rest, exchange), self.upstream.timeout);
        let mut pooled = self.pool.take();
        loop {
            let is_reused = pooled.is_some();
            metrics.count(connection_event(is_reused));
            let stream = match pooled.take() {
                Some(stream) => stream,
                None => self.connect(exchange).await?,
            };
            let mut call = UpstreamCall::new(stream, request, timeout, scratch);
            call.send_head(&forwarded).await?;
            match call.receive(exchange, false).await {
                // The upstream may have closed an idle connection while the request was on its way.
                Err(failure) if failure.may_be_stale() && is_reused && may_repeat(request) => {}
                outcome => return outcome.map(|_| call),
            }
        }
    }

    /// The request as the upstream is to see it.
    fn forwarded<'a>(
        &self,
        request: &'a Request<'a>,
        rest: &'a str,
        exchange: &Exchange<'_, impl Transport>,
    ) -> ForwardedRequest<'a> {
        ForwardedRequest {
            request,
            path: self.upstream.path.map_or([request.path(), ""], |base| url::join(base, rest)),
            default_host: self.upstream.authority,
            client: exchange.peer().map(|it| it.ip()),
            is_secure: exchange.is_secure(),
        }
    }

    async fn connect(
        &self,
        exchange: &mut Exchange<'_, impl Transport>,
    ) -> Result<TcpStream, Failure> {
        let connected = upstream::connect(self.upstream.address, self.upstream.timeout).await;
        connected.map_err(|failure| failure.for_client(exchange))
    }
}

/// Whether a request can be sent again, even if the upstream may have acted on it.
fn may_repeat(request: &Request<'_>) -> bool {
    request.body_len() == Some(0)
        && matches!(request.method(), "GET" | "HEAD" | "OPTIONS" | "PUT" | "DELETE")
}

fn connection_event(is_reused: bool) -> Event {
    if is_reused { Event::ReusedUpstreamConnection } else { Event::NewUpstreamConnection }
}
