//! What stands between a request and the handler: health, the way to HTTPS, routes and the log.

use alloc::{boxed::Box, vec::Vec};
use core::{
    cell::{Cell, RefCell},
    net::IpAddr,
};

use ipnet::IpNet;
use pinnace_http::{Error, Exchange, Handler, Request, Sent, Status, Transport};
use pinnace_runtime::{
    net::TcpStream,
    time::{self, Instant},
};
use pinnace_settings::Config;

use crate::{
    log::{Entry, Log},
    proxy::Pipes,
    routes::{self, Answer, Location, Routes},
    spares::Spares,
    tally::Tally,
};

/// Where a certificate authority looks for its challenge. It may do so before there is HTTPS.
const ACME: &str = "/.well-known/acme-challenge/";

fn is_challenge(path: &str) -> bool {
    let is_token =
        |text: &str| text.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_".contains(&it));
    path.strip_prefix(ACME).is_some_and(is_token)
}

/// Which of the listeners a client came to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Port {
    Http,
    Https,
    Metrics,
}

pub struct Appliance<H> {
    config: &'static Config,
    routes: Routes,
    handler: H,
    /// Who may have the metrics.
    observers: Vec<IpNet>,
    log: Option<RefCell<Log>>,
    pub tally: Tally,
    pub pipes: Spares<Pipes>,
    /// How many more requests may wait for upstreams. They must leave desks for the rest.
    pub free_calls: Cell<usize>,
}

impl<H: Handler> Appliance<H> {
    pub fn new(config: &'static Config, routes: Routes, handler: H) -> Result<Self, crate::Error> {
        let observers =
            config.metrics.as_ref().map(|it| it.networks()).transpose()?.unwrap_or_default();
        let log = config.http.access_log.map(|format| Log::new(format).into());
        Ok(Self {
            config,
            routes,
            handler,
            observers,
            log,
            tally: Tally::default(),
            pipes: Spares::default(),
            free_calls: Cell::new(0),
        })
    }

    #[inline]
    pub fn visit(&self, port: Port, transport: &impl Transport) -> Visit<'_, H> {
        let client = self.log.as_ref().and_then(|_| transport.peer()).map(|it| it.ip());
        Visit {
            appliance: self,
            port,
            client,
            began: Cell::new(Instant::NEVER),
            tunnel: Cell::new(None),
        }
    }

    async fn send_metrics(
        &self,
        request: &Request<'_>,
        exchange: Exchange<'_, impl Transport>,
    ) -> Result<Sent, Error> {
        let is_observer = |address: IpAddr| self.observers.iter().any(|it| it.contains(&address));
        if !exchange.peer().map(|it| it.ip()).is_some_and(is_observer) {
            return Err(Status::FORBIDDEN.into());
        } else if request.path() != "/metrics" {
            return Err(Status::NOT_FOUND.into());
        }
        let response =
            exchange.respond(Status::OK).header("Content-Type", pinnace_metrics::MEDIA_TYPE);
        response.send(pinnace_runtime::metrics::text().as_bytes()).await
    }
}

async fn lead_to_https(
    request: &Request<'_>,
    port: u16,
    exchange: Exchange<'_, impl Transport>,
) -> Result<Sent, Error> {
    let (host, asked) = routes::split_host(request).ok_or(Status::BAD_REQUEST)?;
    let (port, mut digits) = (secure_port(asked, port), itoa::Buffer::new());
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

/// The port of HTTPS as this client would reach it. One that came by a published port
/// needs the other published port.
fn secure_port(asked: Option<&str>, port: u16) -> u16 {
    let published = pinnace_runtime::arguments("published").filter_map(|pair| {
        let (outer, inner) = pair.split_once(':')?;
        outer.parse().ok().filter(|_| inner.parse() == Ok(port))
    });
    published.take(usize::from(asked.is_some())).next().unwrap_or(port)
}

/// The handler for one stay at a desk.
pub struct Visit<'a, H> {
    appliance: &'a Appliance<H>,
    port: Port,
    client: Option<IpAddr>,
    began: Cell<Instant>,
    /// The upstream of a connection that has become a WebSocket.
    pub tunnel: Cell<Option<Box<TcpStream>>>,
}

impl<H: Handler> Handler for Visit<'_, H> {
    async fn handle(
        &self,
        request: &Request<'_>,
        mut exchange: Exchange<'_, impl Transport>,
    ) -> Result<Sent, Error> {
        let Appliance { config, routes, handler, tally, pipes, free_calls, .. } = self.appliance;
        self.began.set(time::now());
        if config.http.health.as_deref() == Some(request.path()) {
            let status = if pinnace_runtime::is_leaving() {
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
        match (self.port, &config.https) {
            (Port::Metrics, _) => return self.appliance.send_metrics(request, exchange).await,
            (Port::Http, Some(https)) if https.redirect && !is_challenge(request.path()) => {
                return lead_to_https(request, https.port.get(), exchange).await;
            }
            _ => {}
        }
        match routes.find(request, &mut exchange)? {
            None => handler.handle(request, exchange).await,
            Some((Answer::Files(site), _)) => site.handle(request, exchange).await,
            Some((&Answer::Refuse(status), _)) => exchange.respond(status).send_reason().await,
            Some((&Answer::Redirect(status, to), prefix)) => {
                let location = Location {
                    to,
                    rest: routes.below(prefix, request.path())?,
                    query: request.query(),
                };
                exchange.respond(status).header_display("Location", location).send_reason().await
            }
            Some((Answer::Proxy(proxy), prefix)) => {
                let rest = routes.below(prefix, request.path())?;
                free_calls.set(free_calls.get().checked_sub(1).ok_or(Status::SERVICE_UNAVAILABLE)?);
                let outcome = proxy.pass(request, rest, exchange, &mut pipes.borrow(), tally).await;
                free_calls.update(|free| free + 1);
                let (sent, tunnel) = outcome?;
                self.tunnel.set(tunnel.map(Box::new));
                Ok(sent)
            }
        }
    }

    #[inline]
    fn answered(&self, request: Option<&Request<'_>>, status: Option<Status>, bytes: u64) {
        let duration = time::now().since(self.began.replace(Instant::NEVER));
        if self.port == Port::Metrics {
            return;
        }
        self.appliance.tally.response(status, bytes, duration);
        self.appliance.handler.answered(request, status, bytes);
        if let Some(log) = &self.appliance.log {
            let (client, is_secure, unix_time) =
                (self.client, self.port == Port::Https, time::unix_time());
            let entry = Entry { request, client, is_secure, status, bytes, duration, unix_time };
            pinnace_runtime::log(log.borrow_mut().line(&entry));
        }
    }
}
