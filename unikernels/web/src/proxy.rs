//! The reverse proxy. Both bodies stream at once, through a buffer each.

mod call;
mod pool;
mod reply;
pub mod tunnel;

use alloc::{boxed::Box, vec, vec::Vec};
use core::{net::SocketAddr, ops::Range};

use pinnace_http::{
    Error, Exchange, Request, Sent, Status, Transport,
    upstream::{self, MAX_REPLY_HEAD, Origin, Upload},
};
use pinnace_runtime::net::TcpStream;
use pinnace_settings::Upstream;

use self::{
    call::{Call, Failure},
    pool::Pool,
};
use crate::{
    routes,
    tally::{Count, Tally},
};

/// The bytes on their way to an upstream and from it.
pub struct Pipes {
    outward: Vec<u8>,
    /// How much of that has gone.
    sent: usize,
    inward: Box<[u8]>,
    unread: Range<usize>,
}

impl Pipes {
    /// The most memory that one takes. A head grows by what is added to it.
    pub const FOOTPRINT: usize = 3 * MAX_REPLY_HEAD;

    fn clear(&mut self) {
        self.outward.clear();
        (self.sent, self.unread) = (0, 0..0);
    }

    fn unread(&self) -> &[u8] {
        &self.inward[self.unread.clone()]
    }
}

impl Default for Pipes {
    fn default() -> Self {
        Self { outward: Vec::new(), sent: 0, inward: vec![0; MAX_REPLY_HEAD].into(), unread: 0..0 }
    }
}

pub struct Proxy {
    upstream: Upstream<'static>,
    /// `None` if it is on the host, and nothing leads there.
    address: Option<SocketAddr>,
    pool: Pool,
}

impl Proxy {
    pub fn new(upstream: Upstream<'static>) -> Self {
        let host = pinnace_runtime::arguments("host").find_map(|alias| alias.parse().ok());
        let ip =
            if upstream.address.ip().is_loopback() { host } else { Some(upstream.address.ip()) };
        let address = ip.map(|ip| SocketAddr::new(ip, upstream.address.port()));
        Self { upstream, address, pool: Pool::default() }
    }

    /// Passes a request on. `rest` is what follows the route's path. With the response comes the
    /// upstream's connection, if that and the client's are now a WebSocket.
    pub async fn pass(
        &'static self,
        request: &Request<'_>,
        rest: &str,
        exchange: Exchange<'_, impl Transport>,
        pipes: &mut Pipes,
        tally: &Tally,
    ) -> Result<(Sent, Option<TcpStream>), Error> {
        self.converse(request, rest, exchange, pipes, tally).await.map_err(|failure| {
            let (count, status) = match failure {
                Failure::Client(error) if error != Error::BadField => return error,
                Failure::Silent => (Count::SilentUpstream, Status::GATEWAY_TIMEOUT),
                _ => (Count::BadUpstream, Status::BAD_GATEWAY),
            };
            tally.count(count);
            status.into()
        })
    }

    async fn converse(
        &'static self,
        request: &Request<'_>,
        rest: &str,
        mut exchange: Exchange<'_, impl Transport>,
        pipes: &mut Pipes,
        tally: &Tally,
    ) -> Result<(Sent, Option<TcpStream>), Failure> {
        let mut call = self.ask(request, rest, &mut exchange, pipes, tally).await?;
        let (response, head) = reply::pass_head(request, exchange, &mut call, pipes).await?;
        if head.is_upgrade {
            let (sent, early) = response.hand_over(pipes.unread()).await?;
            return Ok((sent, Some(call.into_tunnel(early).await?)));
        }
        let sent = reply::pass_body(head, response, &mut call, pipes).await?;
        if let Some(stream) =
            call.finish(pipes).filter(|_| head.keeps_alive && !upstream::is_last(request))
        {
            self.pool.put(stream);
        }
        Ok((sent, None))
    }

    /// Sends the request, until the first bytes of a reply have come.
    async fn ask(
        &self,
        request: &Request<'_>,
        rest: &str,
        exchange: &mut Exchange<'_, impl Transport>,
        pipes: &mut Pipes,
        tally: &Tally,
    ) -> Result<Call, Failure> {
        let Upstream { path, authority: host, timeout, .. } = self.upstream;
        let path = path.map_or([request.path(), ""], |base| routes::join(base, rest));
        let origin = Origin {
            path,
            host,
            client: exchange.peer().map(|it| it.ip()),
            is_secure: exchange.is_secure(),
        };
        let upload = upstream::upload(request);
        let may_repeat = upload == Upload::Nothing
            && matches!(request.method(), "GET" | "HEAD" | "OPTIONS" | "PUT" | "DELETE");
        let mut pooled = self.pool.take();
        loop {
            let is_reused = pooled.is_some();
            tally.count(if is_reused { Count::ReusedUpstream } else { Count::NewUpstream });
            let stream = match pooled.take() {
                Some(stream) => stream,
                None => call::connect(self.address, timeout).await?,
            };
            pipes.clear();
            upstream::write_head(request, &origin, &mut pipes.outward);
            let mut call = Call::new(stream, upload, timeout);
            match call.fill(pipes, exchange).await {
                // The upstream may have closed it while the request was on its way.
                Err(Failure::Closed | Failure::Broken) if is_reused && may_repeat => {}
                outcome => return outcome.map(|()| call),
            }
        }
    }
}
