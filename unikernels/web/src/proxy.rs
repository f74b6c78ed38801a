//! The reverse proxy. A request's body and its response stream at the same time. Each is read from
//! its source only as far as its destination has room, so TCP's windows carry the back pressure and
//! the proxy holds no buffer while it waits.

mod pool;
mod response;
mod upstream;

use core::net::SocketAddr;

use pinnace_http::{
    Error, Exchange, Request, Sent, Status, Transport,
    forward::ForwardedRequest,
    http1::client::{self, Framing},
};
use pinnace_runtime::net::TcpStream;
use pinnace_settings::Upstream;

use self::{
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
    pool: ConnectionPool,
}

impl Proxy {
    pub fn new(upstream: Upstream<'static>) -> Self {
        let host = pinnace_runtime::arguments("host").find_map(|alias| alias.parse().ok());
        let ip =
            if upstream.address.ip().is_loopback() { host } else { Some(upstream.address.ip()) };
        let address = ip.map(|ip| SocketAddr::new(ip, upstream.address.port()));
        Self { upstream, address, pool: ConnectionPool::default() }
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
        let mut call = self.send_request(request, rest, &mut exchange, scratch, metrics).await?;
        let (response, head) = response::forward_head(request, exchange, &mut call).await?;
        if head.is_upgrade {
            let (sent, early) = response.upgrade().await?;
            return Ok((sent, Some(call.into_websocket(early).await?)));
        }
        let (sent, has_excess) = response::forward_body(head, response, &mut call).await?;
        let may_keep = head.keep_alive && !has_excess && !client::must_close_after(request);
        if let Some(mut stream) = call.finish().filter(|_| may_keep)
            && pool::is_reusable(&mut stream)
        {
            self.pool.put(stream);
        }
        Ok((sent, None))
    }

    /// Sends the request, until the first bytes of a response have arrived.
    async fn send_request<'a>(
        &self,
        request: &Request<'_>,
        rest: &str,
        exchange: &mut Exchange<'_, impl Transport>,
        scratch: &'a Scratch,
        metrics: &Metrics,
    ) -> Result<UpstreamCall<'a>, Failure> {
        let Upstream { path, authority: default_host, timeout, .. } = self.upstream;
        let path = path.map_or([request.path(), ""], |base| url::join(base, rest));
        let forwarded = ForwardedRequest {
            request,
            path,
            default_host,
            client: exchange.peer().map(|it| it.ip()),
            is_secure: exchange.is_secure(),
        };
        let framing = Framing::of(request);
        let may_retry = framing == Framing::Empty
            && matches!(request.method(), "GET" | "HEAD" | "OPTIONS" | "PUT" | "DELETE");
        let mut pooled = self.pool.take();
        loop {
            let is_reused = pooled.is_some();
            metrics.count(if is_reused {
                Event::ReusedUpstreamConnection
            } else {
                Event::NewUpstreamConnection
            });
            let stream = match pooled.take() {
                Some(stream) => stream,
                None => upstream::connect(self.address, timeout)
                    .await
                    .map_err(|it| it.for_client(exchange))?,
            };
            let mut call = UpstreamCall::new(stream, framing, timeout, scratch);
            call.send_head(&forwarded).await?;
            match call.receive(exchange).await {
                // The upstream may have closed an idle connection while the request was on its way.
                Err(Failure::Closed | Failure::Broken) if is_reused && may_retry => {}
                outcome => return outcome.map(|_| call),
            }
        }
    }
}
