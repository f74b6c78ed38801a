//! The reverse proxy. A request's body and its response stream at the same time. Each is read from
//! its source only as far as its destination has room, so TCP's windows carry the back pressure and
//! the proxy holds no buffer while it waits.

mod h2c;
mod pool;
mod response;
mod upstream;

use alloc::boxed::Box;
use core::net::SocketAddr;

use pinnace_http::{
    Error, Exchange, Request, Sent, Status, Transport, forward::ForwardedRequest, http1::client,
};
use pinnace_runtime::net::TcpStream;
use pinnace_settings::Upstream;

use self::{
    h2c::Http2Connection,
    pool::ConnectionPool,
    upstream::{Failure, UpstreamCall},
};
use crate::{
    metrics::{Event, Metrics},
    scratch::Scratch,
    url,
};

/// Forwards a route's requests to its upstream.
pub struct Proxy {
    upstream: Upstream<'static>,
    /// The address to connect to. `None` if the upstream is on the host, and the guest has not been
    /// given an address for the host.
    address: Option<SocketAddr>,
    pool: ConnectionPool<TcpStream>,
    http2_pool: ConnectionPool<Http2Connection>,
}

impl Proxy {
    pub fn new(upstream: Upstream<'static>) -> Self {
        let host = pinnace_runtime::arguments("host").find_map(|alias| alias.parse().ok());
        let ip =
            if upstream.address.ip().is_loopback() { host } else { Some(upstream.address.ip()) };
        let address = ip.map(|ip| SocketAddr::new(ip, upstream.address.port()));
        Self { upstream, address, pool: ConnectionPool::new(), http2_pool: ConnectionPool::new() }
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
        scratch: &Scratch,
        metrics: &Metrics,
    ) -> Result<(Sent, Option<TcpStream>), Error> {
        self.try_forward(request, rest, exchange, scratch, metrics).await.map_err(|failure| {
            let (event, status) = match failure {
                Failure::Client(error) if error != Error::BadField => return error,
                Failure::Busy(event) => (event, Status::SERVICE_UNAVAILABLE),
                Failure::TimedOut => (Event::UpstreamTimeout, Status::GATEWAY_TIMEOUT),
                _ => (Event::UpstreamError, Status::BAD_GATEWAY),
            };
            metrics.count(event);
            status.into()
        })
    }

    async fn try_forward(
        &'static self,
        request: &Request<'_>,
        rest: &str,
        mut exchange: Exchange<'_, impl Transport>,
        scratch: &Scratch,
        metrics: &Metrics,
    ) -> Result<(Sent, Option<TcpStream>), Failure> {
        if self.upstream.is_http2 {
            // The box keeps this future's state out of that of every other request.
            let call = Box::pin(self.forward_http2(request, rest, exchange, scratch, metrics));
            return Ok((call.await?, None));
        }
        let mut call = self.send_request(request, rest, &mut exchange, scratch, metrics).await?;
        let (response, head) = response::forward_head(request, exchange, &mut call).await?;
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
                Err(Failure::Closed | Failure::Broken) if is_reused && may_repeat(request) => {}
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
        let connected = upstream::connect(self.address, self.upstream.timeout).await;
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
