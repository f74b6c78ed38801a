//! Decides what answers a request: the health check, the metrics, the redirect to HTTPS, a route or
//! the service's handler. It also counts and logs each response.

use alloc::{boxed::Box, vec::Vec};
use core::{
    cell::{Cell, RefCell},
    fmt,
    net::IpAddr,
    pin::pin,
};

use ipnet::IpNet;
use pinnace_http::{Error, Exchange, Handler, Request, Sent, Status, Transport};
use pinnace_runtime::time::{self, Instant};
use pinnace_settings::{Config, Mistake};

use crate::{
    access::Denial,
    access_log::{AccessLog, LogEntry},
    admission::{Admission, Permit, RouteLoad},
    connection::ListenerKind,
    error_log::{self, ErrorLog},
    linking::linked_if,
    metrics::{Event, Metrics},
    origin::{Origin, Proxies},
    proxy::{Forwarding, Trace, Tunnel},
    route_metrics::{RouteCounts, RouteMetrics},
    routes::{Responder, Routes, Target},
    scratch::Scratch,
    tls::TlsAcceptor,
    url::{self, Location},
};

/// Where a certificate authority looks for its challenge. It may do so before there is HTTPS.
const ACME_PREFIX: &str = "/.well-known/acme-challenge/";

/// The token in the path of a challenge.
fn challenge_token(path: &str) -> Option<&str> {
    let is_token =
        |text: &str| text.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_".contains(&it));
    path.strip_prefix(ACME_PREFIX).filter(|it| is_token(it))
}

/// What all requests share.
pub struct Appliance<H> {
    config: &'static Config,
    routes: Routes,
    handler: H,
    /// The TLS server, if it has an ACME client.
    acme_tls: Option<&'static TlsAcceptor>,
    /// The networks that may fetch the metrics.
    metrics_clients: Vec<IpNet>,
    log: Option<RefCell<AccessLog>>,
    pub proxies: Proxies,
    pub metrics: Metrics,
    pub scratch: Scratch,
    pub admission: Admission,
    /// The requests that no route answers.
    default_load: &'static RouteLoad,
    default_counts: &'static RouteCounts,
    pub route_metrics: RouteMetrics,
    upstream_errors: ErrorLog,
    other_errors: ErrorLog,
}

impl<H: Handler> Appliance<H> {
    pub fn new(config: &'static Config, routes: Routes, handler: H) -> Result<Self, Mistake> {
        let metrics_clients =
            config.metrics.as_ref().map(|it| it.networks()).transpose()?.unwrap_or_default();
        Ok(Self {
            config,
            routes,
            handler,
            acme_tls: None,
            metrics_clients,
            log: config.http.access_log.map(|format| AccessLog::new(format).into()),
            proxies: Proxies::new(&config.http)?,
            metrics: Metrics::default(),
            scratch: Scratch::new(),
            admission: Admission::default(),
            default_load: Box::leak(Box::default()),
            default_counts: Box::leak(Box::new(RouteCounts::new("none".into()))),
            route_metrics: RouteMetrics::default(),
            upstream_errors: ErrorLog::new("failures of upstreams"),
            other_errors: ErrorLog::new("failed requests"),
        })
    }

    /// Has the appliance answer the challenges of this server's ACME client, if it has one.
    pub fn with_tls(self, tls: Option<&'static TlsAcceptor>) -> Self {
        Self { acme_tls: tls.filter(|it| it.acme.is_some()), ..self }
    }

    /// Whether a request over plain HTTP is to be sent on to HTTPS.
    fn may_redirect(&self, request: &Request<'_>) -> bool {
        let awaits = |tls: &TlsAcceptor| {
            tls.awaits_certificate(url::split_host(request).map_or("", |it| it.0))
        };
        challenge_token(request.path()).is_none() && !self.acme_tls.is_some_and(awaits)
    }

    /// The handler for requests from one client.
    #[inline]
    pub fn handler_for<const PROXY: bool>(
        &self,
        listener: ListenerKind,
        peer: Origin,
    ) -> ClientHandler<'_, H, PROXY> {
        ClientHandler {
            appliance: self,
            listener,
            peer,
            client: Cell::new(peer),
            target: Cell::new(None),
            trace: Trace::default(),
            started: Cell::new(Instant::NEVER),
            permit: Cell::new(None),
            websocket_upstream: Cell::new(None),
        }
    }

    async fn send_metrics(
        &self,
        request: &Request<'_>,
        exchange: Exchange<'_, impl Transport>,
    ) -> Result<Sent, Error> {
        let is_allowed =
            |address: IpAddr| self.metrics_clients.iter().any(|it| it.contains(&address));
        if !exchange.peer().map(|it| it.ip()).is_some_and(is_allowed) {
            return Err(Status::FORBIDDEN.into());
        } else if request.path() != "/metrics" {
            return Err(Status::NOT_FOUND.into());
        }
        let response =
            exchange.respond(Status::OK).header("Content-Type", pinnace_metrics::MEDIA_TYPE);
        response.send(pinnace_runtime::metrics::text().as_bytes()).await
    }
}

async fn redirect_to_https(
    request: &Request<'_>,
    port: u16,
    exchange: Exchange<'_, impl Transport>,
) -> Result<Sent, Error> {
    let (host, asked) = url::split_host(request).ok_or(Status::BAD_REQUEST)?;
    let (port, mut digits) = (public_https_port(asked, port), itoa::Buffer::new());
    let [colon, port] = if port == 443 { ["", ""] } else { [":", digits.format(port)] };
    let rest =
        Location { to: "", rest: request.path().trim_start_matches('*'), query: request.query() };
    let status = match request.method() {
        "GET" | "HEAD" => Status::MOVED_PERMANENTLY,
        _ => Status::PERMANENT_REDIRECT,
    };
    let response = exchange
        .respond(status)
        .header_display("Location", format_args!("https://{host}{colon}{port}{rest}"));
    response.send_reason().await
}

fn deny(
    denial: Denial,
    exchange: Exchange<'_, impl Transport>,
) -> impl Future<Output = Result<Sent, Error>> {
    let response = exchange.respond(denial.status);
    let response = match denial.retry_after {
        Some(wait) => response
            .header_display("Retry-After", wait.as_secs() + u64::from(wait.subsec_nanos() > 0)),
        None if denial.status == Status::UNAUTHORIZED => {
            response.header("WWW-Authenticate", "Basic realm=\"Restricted\", charset=\"UTF-8\"")
        }
        None => response,
    };
    response.send_reason()
}

/// The HTTPS port as this client can reach it. A client that named a port (`asked`) probably came
/// through a published one, and so needs the host's port that is published for HTTPS.
fn public_https_port(asked: Option<&str>, port: u16) -> u16 {
    let published = pinnace_runtime::arguments("published").filter_map(|pair| {
        let (host_port, guest_port) = pair.split_once(':')?;
        host_port.parse().ok().filter(|_| guest_port.parse() == Ok(port))
    });
    published.take(usize::from(asked.is_some())).next().unwrap_or(port)
}

/// The appliance as the handler of one HTTP/1 connection's requests, or of one HTTP/2 stream's.
/// If `PROXY` is false, no route forwards, and the proxy is not linked.
pub struct ClientHandler<'a, H, const PROXY: bool> {
    appliance: &'a Appliance<H>,
    listener: ListenerKind,
    /// The other end of the connection, and the client of the current request.
    peer: Origin,
    client: Cell<Origin>,
    /// When the current request reached the handler, or `NEVER`.
    started: Cell<Instant>,
    /// The route that answers the current request.
    target: Cell<Option<&'static Target>>,
    trace: Trace,
    /// The permit of the last request, which the connection may need to keep.
    pub permit: Cell<Option<Permit<'a>>>,
    /// The upstream connection, if the last request has become a WebSocket.
    pub websocket_upstream: Cell<Option<Box<Tunnel>>>,
}

impl<H, const PROXY: bool> ClientHandler<'_, H, PROXY> {
    /// Says in the error log why a request got `code`, or was cut short after that.
    #[cold]
    fn log_failure(&self, request: Option<&Request<'_>>, code: u16, target: Option<&Target>) {
        let Appliance { config, upstream_errors, other_errors, .. } = self.appliance;
        let (failure, backend) = (self.trace.failure.take(), self.trace.backend.get());
        // These statuses are what the settings ask for.
        if request.is_some_and(|it| config.http.health.as_deref() == Some(it.path())) {
            return;
        }
        let permit = self.permit.take();
        let was_admitted = request.is_some() && permit.is_some();
        self.permit.set(permit);
        if was_admitted && matches!(target, Some(Target { responder: Responder::Status(_), .. })) {
            return;
        }
        let subject = fmt::from_fn(|out| {
            let is_cut = failure
                .is_some_and(|it| it.outcome().is_ok_and(|(status, _)| status.code() != code));
            write!(out, "{code}{} for ", if is_cut { " cut short" } else { "" })?;
            out.write_str(&request.map_or("a request".into(), error_log::describe))?;
            self.client
                .get()
                .address
                .iter()
                .try_for_each(|client| write!(out, " from {client}"))?;
            write!(out, ", route {}", target.map_or("none", |it| &it.counts.name))?;
            backend.iter().try_for_each(|it| write!(out, ", upstream {}", it.upstream.url))
        });
        match (backend.filter(|_| PROXY), failure) {
            (Some(backend), Some(failure)) => {
                upstream_errors.write(format_args!("{subject}: {}", backend.explain(failure)));
            }
            (Some(_), None) => {
                upstream_errors.write(format_args!("{subject}: the upstream returned this status"))
            }
            (None, _) if was_admitted => {
                other_errors.write(format_args!("{subject}: the handler returned this status"))
            }
            (None, _) => other_errors.write(format_args!(
                "{subject}: memory is short, or the route has used its share; raise --mem"
            )),
        }
    }
}

impl<H: Handler, const PROXY: bool> Handler for ClientHandler<'_, H, PROXY> {
    async fn handle(
        &self,
        request: &Request<'_>,
        mut exchange: Exchange<'_, impl Transport>,
    ) -> Result<Sent, Error> {
        let Appliance {
            config, routes, handler, metrics, scratch, admission, default_load, ..
        } = self.appliance;
        self.started.set(time::now());
        self.permit.set(None);
        if self.appliance.proxies.are_any_trusted() && self.listener != ListenerKind::Metrics {
            let client = self.appliance.proxies.client_of(request, self.peer);
            if let Some((peer, address)) = exchange.peer().zip(client.address) {
                exchange.set_origin((address, peer.port()).into(), client.is_secure);
            }
            self.client.set(client);
        }
        if config.http.health.as_deref() == Some(request.path()) {
            let status = if pinnace_runtime::is_leaving() && !pinnace_runtime::is_replaced() {
                Status::SERVICE_UNAVAILABLE
            } else {
                Status::OK
            };
            return exchange
                .respond(status)
                .header("Cache-Control", "no-store")
                .send_reason()
                .await;
        }
        if let Some(acme) = self.appliance.acme_tls.and_then(|it| it.acme)
            && let Some(((host, _), token)) =
                challenge_token(request.path()).and_then(|it| Some((url::split_host(request)?, it)))
            && let Some(answer) = acme.http_answer(host, token).await
        {
            let response =
                exchange.respond(Status::OK).header("Content-Type", "application/octet-stream");
            return response.send(answer.as_bytes()).await;
        }
        let https_port = match (self.listener, &config.https) {
            (ListenerKind::Metrics, _) => {
                return self.appliance.send_metrics(request, exchange).await;
            }
            (ListenerKind::Http, Some(https))
                if https.redirect
                    && !exchange.is_secure()
                    && self.appliance.may_redirect(request) =>
            {
                Some(https.port.get())
            }
            _ => None,
        };
        let mut target = None;
        if https_port.is_none() && !routes.is_empty() {
            target = routes.find(request, &mut exchange)?;
            self.target.set(target);
            if let Some(access) = &routes.access {
                let verdict = match access.check(
                    request,
                    self.client.get().address,
                    routes.destination(target),
                ) {
                    Ok(Some(verification)) => verification.await,
                    verdict => verdict.map(drop),
                };
                if let Err(denial) = verdict {
                    return deny(denial, exchange).await;
                }
            }
        }
        let load = target.map_or(*default_load, |it| &it.load);
        let permit = match admission.try_admit(load) {
            None => admission.wait(load).await,
            permit => permit,
        };
        if permit.is_none() {
            metrics.count(Event::RefusedRequest);
            return Err(exchange.refuse_as_busy());
        }
        self.permit.set(permit);
        if let Some(port) = https_port {
            return redirect_to_https(request, port, exchange).await;
        }
        let Some(Target { route, responder, .. }) = target else {
            return handler.handle(request, exchange).await;
        };
        let rest = || {
            routes
                .strip_prefix(route.prefix(), request.path())
                .map(|it| if route.exact { "" } else { it })
        };
        let (status, location) = match responder {
            Responder::Files(site) => return site.handle(request, exchange).await,
            &Responder::Status(status) => return exchange.respond(status).send_reason().await,
            &Responder::Redirect(status, to) => {
                (status, Location { to, rest: rest()?, query: request.query() })
            }
            Responder::Proxy(proxy) => {
                let rest = rest()?;
                let Some(to) = proxy.folder_redirect(request, rest) else {
                    let forwarding = Forwarding {
                        scratch,
                        metrics,
                        trace: &self.trace,
                        errors: &self.appliance.upstream_errors,
                    };
                    let future = pin!(proxy.forward(request, rest, exchange, forwarding));
                    let (sent, tunnel) = linked_if::<PROXY, _>(future).await?;
                    self.websocket_upstream.set(tunnel);
                    return Ok(sent);
                };
                (Status::MOVED_PERMANENTLY, Location { to, rest: "", query: request.query() })
            }
        };
        exchange.respond(status).header_display("Location", location).send_reason().await
    }

    #[inline]
    fn answered(&self, request: Option<&Request<'_>>, status: Option<Status>, bytes: u64) {
        let duration = time::now().since(self.started.replace(Instant::NEVER));
        if self.listener == ListenerKind::Metrics {
            return;
        }
        self.appliance.metrics.count_response(status, bytes, duration);
        let (target, code) = (self.target.take(), status.map_or(499, Status::code));
        let counts = target.map_or(self.appliance.default_counts, |it| &it.counts);
        self.appliance.route_metrics.count(counts, code);
        if matches!(code, 502..=504) || self.trace.failure.get().is_some() {
            self.log_failure(request, code, target);
        }
        self.appliance.handler.answered(request, status, bytes);
        let (Origin { address: client, is_secure }, backend) =
            (self.client.replace(self.peer), self.trace.backend.take());
        if let Some(log) = &self.appliance.log {
            let unix_time = time::unix_time();
            let upstream = backend.map(|it| it.address_text.as_str()).zip(self.trace.take_time());
            let access = self.appliance.routes.access.as_ref();
            let entry = LogEntry {
                request,
                client,
                user: access.zip(request).and_then(|(access, request)| access.user(request)),
                is_secure,
                status,
                bytes,
                duration,
                unix_time,
                upstream,
            };
            pinnace_runtime::log(log.borrow_mut().line(&entry));
        }
    }
}

#[cfg(test)]
mod tests;
