//! The reverse proxy. A request's body and its response stream at the same time. Each is read from
//! its source only as far as its destination has room, so TCP's windows carry the back pressure and
//! the proxy holds no buffer while it waits.

mod backend;
mod balancer;
mod compress;
mod dialer;
mod failure;
mod h2c;
mod health;
mod http1;
mod pool;
mod response;
mod rewrite;
mod stream;

use alloc::{
    boxed::Box,
    format,
    rc::Rc,
    string::{String, ToString},
    vec::Vec,
};
use core::{cell::Cell, time::Duration};

use pinnace_http::{
    Error, Exchange, Request, Sent, Status, Transport,
    forward::{self, ForwardedRequest, Value},
    http1::client,
};
use pinnace_runtime::time::{self, Instant};
use pinnace_settings::{Config, Mistake, Protocol, Route, Upstream, VARIABLES};

pub use self::stream::UpstreamStream;
use self::{
    backend::{Backend, InUse, Login},
    balancer::Balancer,
    compress::Compressor,
    dialer::Dialers,
    failure::{Failure, may_repeat},
    http1::{UpstreamCall, WaitLimits},
    response::Editor,
    rewrite::Rewriter,
};
use crate::{
    error_log::ErrorLog,
    metrics::{Event, Metrics},
    scratch::Scratch,
    site::path,
    url,
};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
/// How long connecting may take, with one upstream and when there are others to try.
const CONNECT_TIMEOUTS: [Duration; 2] = [Duration::from_secs(10), Duration::from_secs(3)];

/// What the proxies of all routes share.
pub struct Shared {
    dialers: Dialers,
    compressor: Option<Rc<dyn Compressor>>,
    default_upgrades: &'static [String],
}

impl Shared {
    pub fn new(config: &'static Config) -> Self {
        let default_upgrades = Box::leak(Box::new(["websocket".into()]));
        Self { dialers: Dialers::new(config), compressor: None, default_upgrades }
    }
}

/// Forwards a route's requests to its upstreams.
pub struct Proxy {
    route: &'static Route,
    /// The route's path as it is in a URL, with a slash at each end.
    folder: String,
    balancer: Balancer,
    timeout: Duration,
    upgrades: &'static [String],
    replacements: Vec<(&'static str, Value<'static>)>,
    compressor: Option<Rc<dyn Compressor>>,
}

/// An upstream connection that has switched protocols.
pub struct Tunnel {
    pub stream: UpstreamStream,
    _in_use: InUse,
}

/// What a request has besides its exchange, while it is forwarded.
#[derive(Clone, Copy)]
pub struct Forwarding<'a> {
    pub scratch: &'a Scratch,
    pub metrics: &'a Metrics,
    pub trace: &'a Trace,
    pub errors: &'a ErrorLog,
}

/// What the logs say of a request's upstream.
#[derive(Default)]
pub struct Trace {
    /// The last upstream that was tried.
    pub backend: Cell<Option<&'static Backend>>,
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

/// A request to which an upstream has begun to respond.
enum Started<'a> {
    Http1(UpstreamCall<'a>),
    /// The box keeps this state out of that of every other request.
    Http2(Box<h2c::Call<'a>>),
}

impl Proxy {
    /// Unless `FULL` is set, the resolver, the TLS client and the compressor are not linked.
    pub fn new<const FULL: bool>(
        route: &'static Route,
        upstreams: Vec<Upstream<'static>>,
        shared: &mut Shared,
    ) -> Result<Self, Mistake> {
        let timeout = route.timeout.map_or(DEFAULT_TIMEOUT, |it| it.get());
        let connect_timeout = timeout.min(CONNECT_TIMEOUTS[usize::from(upstreams.len() > 1)]);
        let mut backends = Vec::with_capacity(upstreams.len());
        for upstream in upstreams {
            let dialer = if FULL && upstream.needs_client() {
                Some(shared.dialers.for_route(route)?)
            } else {
                None
            };
            backends.push(Backend::new(upstream, dialer, connect_timeout));
        }
        let replacements = route.request_headers.iter().map(|(name, value)| {
            let variable = VARIABLES
                .iter()
                .zip([Value::Client, Value::Host, Value::Scheme])
                .find(|it| it.0 == value);
            (name.as_str(), variable.map_or(Value::Text(value), |it| it.1))
        });
        let prefix = path::encode(route.prefix().as_bytes()).to_string();
        Ok(Self {
            route,
            folder: if prefix.is_empty() { "/".into() } else { format!("/{prefix}/") },
            balancer: Balancer::new(backends),
            timeout,
            upgrades: route.upgrades.as_ref().map_or(shared.default_upgrades, |it| it),
            replacements: replacements.collect(),
            compressor: if FULL && route.compress {
                Some(shared.compressor.get_or_insert_with(compress::new).clone())
            } else {
                None
            },
        })
    }

    /// Starts a task for each upstream, if the route has a health check.
    pub fn start_health_checks(&'static self) {
        for backend in self.balancer.backends.iter().filter(|_| self.route.health_check.is_some()) {
            pinnace_runtime::spawn(health::watch(backend, self.route, &self.replacements));
        }
    }

    /// Where to send a client that has asked for the route's own path without a slash, if the upstream
    /// would take that for a folder. Relative links would otherwise leave the route.
    pub fn folder_redirect(&self, request: &Request<'_>, rest: &str) -> Option<&str> {
        let is_folder = |it: &Backend| it.upstream.path.is_some_and(|path| path.ends_with('/'));
        let is_due = rest.is_empty()
            && !self.route.exact
            && self.balancer.backends.iter().any(is_folder)
            && matches!(request.method(), "GET" | "HEAD")
            && forward::upgrade(request, self.upgrades).is_none();
        is_due.then_some(&self.folder)
    }

    /// Forwards a request, and its response. `rest` is what follows the route's path. If the request
    /// has switched protocols, this also returns the upstream connection.
    ///
    /// Dropping the future ends the upstream connection, which is in an unknown state.
    pub async fn forward(
        &'static self,
        request: &Request<'_>,
        rest: &str,
        exchange: Exchange<'_, impl Transport>,
        forwarding: Forwarding<'_>,
    ) -> Result<(Sent, Option<Box<Tunnel>>), Error> {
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
    ) -> Result<(Sent, Option<Box<Tunnel>>), Failure> {
        let Forwarding { trace, errors, metrics, .. } = forwarding;
        let (logs_in, upgrade) =
            (forward::logs_connection_in(request), forward::upgrade(request, self.upgrades));
        let login_client = logs_in.then(|| exchange.peer()).flatten();
        let mut tried = 0;
        let (started, in_use) = loop {
            let in_use = self.balancer.choose(&mut tried, login_client);
            let backend = in_use.0;
            trace.backend.set(Some(backend));
            let forwarded = ForwardedRequest {
                request,
                path: backend
                    .upstream
                    .path
                    .map_or([request.path(), ""], |base| url::join(base, rest)),
                default_host: backend.upstream.authority,
                client: exchange.peer().map(|it| it.ip()),
                is_secure: exchange.is_secure(),
                upgrade,
                replacements: &self.replacements,
            };
            let failure =
                match self.start(backend, &forwarded, logs_in, &mut exchange, forwarding).await {
                    Ok(started) => break (started, in_use),
                    Err(failure) => failure,
                };
            if failure.is_upstream_fault() {
                backend.note_failure();
            }
            if !self.balancer.has_untried(tried) || !failure.allows_next_upstream(request) {
                return Err(failure.for_client(&mut exchange));
            }
            failure.outcome().inspect(|&(_, event)| metrics.count(event))?;
            let (url, why) = (backend.upstream.url, backend.explain(failure));
            errors.write(format_args!("upstream {url} has failed, so the next is tried: {why}"));
        };
        let backend = in_use.0;
        backend.note_success();
        let rewriter = Rewriter {
            route: self.route,
            folder: &self.folder,
            upstream: &backend.upstream,
            request,
            is_secure: exchange.is_secure(),
        };
        let editor = Editor {
            rewriter,
            compressor: self.compressor.as_deref(),
            may_upgrade: upgrade.is_some(),
        };
        let mut call = match started {
            Started::Http1(call) => call,
            Started::Http2(call) => {
                trace.stop_clock();
                let (sent, connection) = Box::pin(call.forward_response(editor, exchange)).await?;
                connection
                    .filter(|_| !logs_in)
                    .into_iter()
                    .for_each(|it| backend.http2_pool.put(it));
                return Ok((sent, None));
            }
        };
        let (response, head) = response::forward_head(editor, exchange, &mut call).await?;
        trace.stop_clock();
        if head.code == 101 {
            let (sent, early) = response.upgrade().await?;
            return Ok((
                sent,
                Some(Box::new(Tunnel { stream: call.into_tunnel(early).await?, _in_use: in_use })),
            ));
        }
        let may_keep = head.keep_alive && !client::must_close_after(request);
        let is_challenge = head.code == Status::UNAUTHORIZED.code();
        let (sent, has_excess) = response::forward_body(head, response, &mut call).await?;
        match (call.finish().filter(|_| may_keep && !has_excess), login_client) {
            (Some(stream), _) if !logs_in => backend.pool.put(stream),
            (Some(stream), Some(client)) if is_challenge => {
                backend.logins.put(Login { stream, client })
            }
            _ => {}
        }
        Ok((sent, None))
    }

    /// Sends the request to one upstream, until the first bytes of a response have arrived.
    async fn start<'a>(
        &self,
        backend: &'static Backend,
        forwarded: &ForwardedRequest<'a>,
        logs_in: bool,
        exchange: &mut Exchange<'_, impl Transport>,
        Forwarding { scratch, metrics, .. }: Forwarding<'a>,
    ) -> Result<Started<'a>, Failure> {
        let request = forwarded.request;
        let wait_limits =
            WaitLimits { timeout: self.timeout, ignores_half_close: self.route.ignore_half_close };
        if backend.upstream.protocol == Protocol::H2c {
            let started =
                Box::pin(start_http2(backend, forwarded, wait_limits, exchange, scratch, metrics));
            return started.await.map(Started::Http2);
        }
        let login = exchange.peer().filter(|_| logs_in).and_then(|it| backend.take_login(it));
        let mut pooled = login.or_else(|| backend.pool.take());
        loop {
            let is_reused = pooled.is_some();
            metrics.count(connection_event(is_reused));
            let stream = match pooled.take() {
                Some(stream) => stream,
                // The box keeps this state out of that of every other request.
                None => Box::pin(backend.connect()).await?,
            };
            let mut call = UpstreamCall::new(stream, request, wait_limits, scratch);
            call.send_head(forwarded).await?;
            match call.receive(exchange, false).await {
                // The upstream may have closed an idle connection while the request was on its way.
                Err(failure) if failure.may_be_stale() && is_reused && may_repeat(request) => {}
                outcome => return outcome.map(|_| Started::Http1(call)),
            }
        }
    }
}

/// Sends the request to an HTTP/2 upstream, until the head of a response has arrived.
async fn start_http2<'a>(
    backend: &'static Backend,
    forwarded: &ForwardedRequest<'a>,
    wait_limits: WaitLimits,
    exchange: &mut Exchange<'_, impl Transport>,
    scratch: &'a Scratch,
    metrics: &Metrics,
) -> Result<Box<h2c::Call<'a>>, Failure> {
    let (request, mut pooled, mut is_first_try) =
        (forwarded.request, backend.http2_pool.take(), true);
    loop {
        let is_reused = pooled.is_some();
        metrics.count(connection_event(is_reused));
        let connection = match pooled.take() {
            Some(connection) => connection,
            None => backend.connect().await?.into(),
        };
        let mut call = h2c::Call::new(connection, forwarded, wait_limits, scratch);
        match call.receive_head(exchange).await {
            Err(Failure::Unprocessed) if is_first_try && request.body_len() == Some(0) => {}
            Err(failure) if failure.may_be_stale() && is_reused && may_repeat(request) => {}
            outcome => return outcome.map(|()| call),
        }
        is_first_try = false;
    }
}

fn connection_event(is_reused: bool) -> Event {
    if is_reused { Event::ReusedUpstreamConnection } else { Event::NewUpstreamConnection }
}
