//! Runs the HTTP server on the runtime's sockets: one small task for each connection.

use alloc::boxed::Box;
use core::{pin::pin, time::Duration};

use pinnace_http::{Handler, Limits, Server, Transport, http2};
use pinnace_runtime::{
    memory::{self, Level},
    net::{TcpListener, TcpStream},
};
use pinnace_settings::{Config, Https};

use crate::{
    admission::Permit,
    appliance::Appliance,
    connection::{Connection, ListenerKind, WebSocket},
    error::Error,
    future_pool::FuturePool,
    linking::{linked_if, out_of_line},
    metrics::Gauges,
    origin::Origin,
    routes::{self, Routes},
    tls::{TlsAcceptor, TlsSession, acme},
    websocket,
};

const BACKLOG: usize = 1024;
/// A response with more than this still to be delivered goes on counting against its route.
const LONG_RESPONSE_LEN: usize = 8 << 10;

/// What all connections share. It is leaked, since they outlive [`listen`] during a drain.
struct Shared<H> {
    server: Server,
    http2: http2::Server,
    appliance: Appliance<H>,
    tls: Option<&'static TlsAcceptor>,
    send_timeout: Duration,
}

/// Opens the ports that `config` names, and accepts connections until the guest drains.
pub async fn listen<const TLS: bool, const FULL: bool>(
    config: &'static Config,
    routes: Routes,
    handler: impl Handler + 'static,
) -> Result<(), Error> {
    let mut limits = routes::limits(&config.http);
    // Once a request's route is known, it lowers this to its own.
    let of_routes = config.routes.iter().filter_map(|it| it.max_body);
    limits.max_body = of_routes.fold(limits.max_body, |most, it| most.max(it.0));
    // Unused buffers of each kind are kept for reuse, up to a few hundredths of the memory.
    let max_spare = (memory::heap_len() >> 20).min(4096);
    let tls = match &config.https {
        Some(https) if TLS => Some(out_of_line(open_tls::<FULL>(config, https, max_spare)).await?),
        _ => None,
    };
    let Limits { send_timeout, header_timeout, .. } = limits;
    let shared = &*Box::leak(Box::new(Shared {
        server: Server::with_max_spare(limits, max_spare),
        http2: http2::Server::new(limits, max_spare),
        appliance: Appliance::new(config, routes, handler)?.with_tls(tls),
        tls,
        send_timeout,
    }));
    pinnace_runtime::metrics::provide(Box::leak(Box::new(move |text: &mut _| {
        let expiries = tls.map(|tls| tls.expiries.borrow());
        let gauges = Gauges {
            active_requests: shared.appliance.admission.active(),
            waiting_requests: shared.appliance.admission.waiting(),
            waiting_handshakes: tls.map_or(0, |tls| tls.turns.waiting()),
        };
        shared.appliance.metrics.report(&gauges, expiries.as_ref().map_or(&[], |it| it), text);
        shared.appliance.route_metrics.report(text);
        tls.and_then(|it| it.acme).inspect(|it| it.report(text));
    })));

    // This future is large, so it lives in the pool, and only while its connection has work.
    let serve = move |mut connection: Connection<TLS>| async move {
        let outcome = shared.serve(&mut connection).await;
        (connection, outcome)
    };
    let futures = &*Box::leak(Box::new(FuturePool::new(max_spare)));
    let task = move |(stream, listener): (TcpStream, ListenerKind)| async move {
        let mut connection = Connection::new(stream, listener, &shared.appliance.metrics);
        connection.may_begin_h2c = listener == ListenerKind::Http && config.http.h2c;
        let Appliance { proxies, scratch, .. } = &shared.appliance;
        connection.awaits_proxy_header = listener != ListenerKind::Metrics
            && (proxies.is_relayed || proxies.sends_header(connection.peer()));
        shared.server.greet(&mut connection);
        while connection.readable().await == Ok(true) {
            connection.set_busy(true);
            let outcome;
            if connection.awaits_proxy_header {
                outcome = out_of_line(proxies.read_headers(&mut connection, scratch)).await;
            } else if let Some(tls) = shared.tls.filter(|_| TLS && connection.needs_handshake()) {
                outcome = out_of_line(tls.handshake(&mut connection, header_timeout)).await;
                shared.server.greet(&mut connection);
            } else if connection.http2.is_some() {
                outcome = out_of_line(shared.serve_http2(&mut connection)).await;
            } else {
                (connection, outcome) = futures.run(move || serve(connection)).await;
            }
            connection.set_busy(false);
            match outcome {
                Ok(true) => {}
                Ok(false) => return,
                Err(_) => return connection.abort(),
            }
        }
        connection.close_now();
    };

    let idle_footprint = size_of_result(&task) + tls.map_or(0, |_| TlsSession::FOOTPRINT);
    memory::share(config.http.max_connections.map(|count| count.get() as usize), idle_footprint)?;

    let accept = move |mut listener: TcpListener, kind| async move {
        while let Some(mut stream) = listener.accept().await {
            stream.set_user_timeout(Some(send_timeout));
            stream.follow_window();
            pinnace_runtime::spawn(task((stream, kind)));
        }
    };
    let http = TcpListener::bind_for_proxy_headers(config.http.port.get(), BACKLOG)?;
    let https = config.https.as_ref().filter(|_| TLS).map(|it| (it.port, ListenerKind::Https));
    let metrics = config.metrics.as_ref().map(|it| (it.port, ListenerKind::Metrics));
    for (port, kind) in https.into_iter().chain(metrics) {
        let bind = if kind == ListenerKind::Https {
            TcpListener::bind_for_proxy_headers
        } else {
            TcpListener::bind
        };
        let listener = bind(port.get(), BACKLOG)?;
        if kind == ListenerKind::Https {
            memory::accept_down_to(&listener, Level::TlsConnections);
        }
        pinnace_runtime::spawn(accept(listener, kind));
    }
    accept(http, ListenerKind::Http).await;
    Ok(())
}

async fn open_tls<const FULL: bool>(
    config: &'static Config,
    https: &'static Https,
    max_spare: usize,
) -> Result<&'static TlsAcceptor, Error> {
    let acme = match https.domains.is_empty() {
        true => None,
        false if FULL => Some(out_of_line(acme::open(https)).await?),
        false => return Err(Error::NoKeys),
    };
    TlsAcceptor::new(&config.baked_keys, acme, https.http2, max_spare).await
}

impl<H: Handler> Shared<H> {
    /// Answers the streams of an HTTP/2 connection. Returns whether it stays open.
    fn serve_http2<const TLS: bool>(
        &self,
        connection: &mut Connection<TLS>,
    ) -> impl Future<Output = Result<bool, pinnace_http::Error>> {
        let (listener, client) = (connection.listener, Origin::of(connection));
        let new_handler = move || self.appliance.handler_for::<TLS>(listener, client);
        connection.serve_http2(&self.http2, self.send_timeout, new_handler)
    }

    /// Answers the requests that have arrived, or forwards a WebSocket's bytes. Returns whether the
    /// connection stays open.
    async fn serve<const TLS: bool>(
        &self,
        connection: &mut Connection<TLS>,
    ) -> Result<bool, pinnace_http::Error> {
        loop {
            let stays_open = if let Some(mut websocket) = connection.websocket.take() {
                let (upstream, scratch) = (&mut websocket.upstream.stream, &self.appliance.scratch);
                let is_open = linked_if::<TLS, _>(pin!(websocket::forward(
                    connection,
                    upstream,
                    scratch,
                    self.send_timeout
                )))
                .await?;
                if is_open {
                    connection.set_websocket(websocket);
                }
                is_open
            } else {
                let handler =
                    self.appliance.handler_for::<TLS>(connection.listener, Origin::of(connection));
                let keeps_alive = self.server.answer(connection, &handler).await?;
                let token = || handler.permit.take().map(Permit::into_token);
                if let Some(upstream) = handler.websocket_upstream.take() {
                    connection.set_websocket(WebSocket::new(*upstream, token()));
                } else if connection.stream.unacknowledged() > LONG_RESPONSE_LEN
                    && let Some(token) = token()
                {
                    connection.stream.keep_until_delivered(token);
                }
                keeps_alive || connection.websocket.is_some()
            };
            if !stays_open {
                return connection.close(self.send_timeout).await.map(|()| false);
            } else if !connection.has_buffered_bytes() {
                return Ok(true);
            }
        }
    }
}

/// The size of what a function returns, for futures whose types have no name.
fn size_of_result<A, T>(_: &impl Fn(A) -> T) -> usize {
    size_of::<T>()
}
