//! Runs the HTTP server on the runtime's sockets: one small task for each connection.

use alloc::boxed::Box;
use core::{num::NonZeroU32, pin::Pin, time::Duration};

use pinnace_http::{Handler, Limits, Server, Transport};
use pinnace_runtime::net::{self, TcpListener, TcpStream};
use pinnace_settings::{Config, Settings};
use pinnace_tls::Buffers;

use crate::{
    appliance::Appliance,
    connection::{Connection, ListenerKind},
    error::Error,
    future_pool::FuturePool,
    proxy::ProxyBuffers,
    routes::Routes,
    slots::RequestSlots,
    tls::{TlsAcceptor, TlsSession},
    websocket,
};

const BACKLOG: usize = 1024;
/// What rustls allocates during a handshake, with a long chain.
const HANDSHAKE_FOOTPRINT: usize = 24 << 10;
/// The most unused buffers of each kind that are kept for reuse.
const MAX_SPARE: usize = 4096;

/// What all connections share. It is leaked, since they outlive [`listen`] during a drain.
struct Shared<H> {
    server: Server,
    appliance: Appliance<H>,
    slots: RequestSlots,
    tls: Option<&'static TlsAcceptor>,
    send_timeout: Duration,
}

/// Opens the ports that `config` names, and accepts connections until the guest drains.
pub async fn listen<const TLS: bool>(
    config: &'static Config,
    routes: Routes,
    handler: impl Handler + 'static,
) -> Result<(), Error> {
    let limits = limits(&config.http);
    let tls = if TLS && config.https.is_some() {
        Some(out_of_line(TlsAcceptor::new(&config.baked_keys, MAX_SPARE)).await?)
    } else {
        None
    };
    let send_timeout = limits.send_timeout;
    let shared = &*Box::leak(Box::new(Shared {
        server: Server::new(limits),
        appliance: Appliance::new(config, routes, handler, MAX_SPARE)?,
        slots: RequestSlots::default(),
        tls,
        send_timeout,
    }));
    pinnace_runtime::metrics::provide(Box::leak(Box::new(move |text: &mut _| {
        let expiries = tls.map(|tls| tls.expiries.borrow());
        shared.appliance.metrics.report(expiries.as_ref().map_or(&[], |it| it), text)
    })));

    // This future is large, so it lives in the pool, and only while its connection has a slot.
    let serve = move |mut connection: Connection<TLS>| async move {
        let outcome = shared.serve(&mut connection).await;
        (connection, outcome)
    };
    let futures = &*Box::leak(Box::new(FuturePool::new(MAX_SPARE)));
    let task = move |(stream, listener): (TcpStream, ListenerKind)| async move {
        let mut connection = Connection::new(stream, listener, &shared.slots);
        shared.server.greet(&mut connection);
        while connection.readable().await == Ok(true) {
            let _slot = shared.slots.acquire_slot().await;
            connection.slot_acquired();
            let outcome;
            (connection, outcome) = futures.run(move || serve(connection)).await;
            connection.slot_released();
            match outcome {
                Ok(true) => {}
                Ok(false) => return,
                Err(_) => return connection.abort(),
            }
        }
        connection.close_now();
    };

    // The memory that connections do not need is divided into request slots.
    let if_tls = |bytes| if tls.is_some() { bytes } else { 0 };
    let max_connections = config.http.max_connections.map(|count| count.get() as usize);
    let idle_footprint = size_of_result(&task) + if_tls(TlsSession::FOOTPRINT);
    let memory = net::limit_connections(max_connections, idle_footprint)?;
    let has_proxy = config.routes.iter().any(|route| route.proxy.is_some());
    let slot_footprint = Server::ANSWER_FOOTPRINT
        + size_of_result(&serve)
        + if_tls(Buffers::FOOTPRINT + HANDSHAKE_FOOTPRINT)
        + if has_proxy { ProxyBuffers::FOOTPRINT } else { 0 };
    let slots = (memory / slot_footprint).max(2);
    shared.slots.set_count(slots);
    shared.appliance.proxy_slots.set_count(slots * 3 / 4);

    let accept = move |mut listener: TcpListener, kind| async move {
        while let Some(mut stream) = listener.accept().await {
            stream.set_user_timeout(Some(send_timeout));
            pinnace_runtime::spawn(task((stream, kind)));
        }
    };
    let http = TcpListener::bind(config.http.port.get(), BACKLOG)?;
    let https = config.https.as_ref().filter(|_| TLS).map(|it| (it.port, ListenerKind::Https));
    let metrics = config.metrics.as_ref().map(|it| (it.port, ListenerKind::Metrics));
    for (port, kind) in https.into_iter().chain(metrics) {
        pinnace_runtime::spawn(accept(TcpListener::bind(port.get(), BACKLOG)?, kind));
    }
    accept(http, ListenerKind::Http).await;
    Ok(())
}

impl<H: Handler> Shared<H> {
    /// Does the work that needs a request slot: a TLS handshake, requests, or a WebSocket's bytes.
    /// Returns whether the connection stays open.
    async fn serve<const TLS: bool>(
        &self,
        connection: &mut Connection<TLS>,
    ) -> Result<bool, pinnace_http::Error> {
        if TLS
            && let (Some(tls), ListenerKind::Https, None) =
                (self.tls, connection.listener, &connection.tls)
        {
            connection.tls =
                out_of_line(tls.handshake(connection, &self.appliance.metrics)).await?;
            self.server.greet(connection);
            if !connection.has_buffered_bytes() {
                return Ok(connection.is_secure());
            }
        }
        loop {
            let stays_open = if let Some(mut upstream) = connection.websocket_upstream.take() {
                let buffers = &mut self.appliance.proxy_buffers.lease(ProxyBuffers::new);
                let is_open =
                    websocket::forward(connection, &mut upstream, buffers, self.send_timeout)
                        .await?;
                connection.set_websocket_upstream(Some(upstream).filter(|_| is_open))
            } else {
                let client = || connection.peer().map(|peer| peer.ip());
                let handler = self.appliance.handler_for(connection.listener, client);
                self.server.answer(connection, &handler).await?
                    || connection.set_websocket_upstream(handler.websocket_upstream.take())
            };
            if !stays_open {
                return connection.close(self.send_timeout).await.map(|()| false);
            } else if !connection.has_buffered_bytes() {
                return Ok(true);
            }
        }
    }
}

fn limits(settings: &Settings) -> Limits {
    let duration = |seconds: NonZeroU32| Duration::from_secs(seconds.get().into());
    let mut limits = Limits::default();
    limits.max_body = settings.max_body;
    limits.header_timeout = duration(settings.header_timeout);
    limits.body_timeout = duration(settings.body_timeout);
    limits.send_timeout = duration(settings.send_timeout);
    limits.keep_alive_timeout = duration(settings.keep_alive_timeout);
    limits
}

/// Boxes a future, which keeps its state out of its caller's. Its code is then linked only into a
/// program that creates it.
fn out_of_line<'a, T>(
    future: impl Future<Output = T> + 'a,
) -> Pin<Box<dyn Future<Output = T> + 'a>> {
    Box::pin(future)
}

/// The size of what a function returns, for futures whose types have no name.
fn size_of_result<A, T>(_: &impl Fn(A) -> T) -> usize {
    size_of::<T>()
}

#[cfg(test)]
mod tests {
    use alloc::format;

    use super::*;

    #[test]
    fn the_default_settings_give_the_default_limits() {
        let (ours, theirs) = (limits(&Settings::default()), Limits::default());
        assert_eq!(format!("{ours:?}"), format!("{theirs:?}"));
    }
}
