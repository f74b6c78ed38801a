//! Joins the HTTP server to the runtime's sockets: one small task for each connection.

use alloc::boxed::Box;
use core::{pin::Pin, time::Duration};

use pinnace_http::{Handler, Limits, Server, Transport};
use pinnace_runtime::net::{self, TcpListener, TcpStream};
use pinnace_settings::{Config, Settings};
use pinnace_tls::Buffers;

use crate::{
    Error,
    appliance::{Appliance, Port},
    connection::Connection,
    desks::{Desks, Queue},
    proxy::{Pipes, tunnel},
    routes::Routes,
    secure::{Gate, Secure},
};

const BACKLOG: usize = 1024;
/// What rustls allocates during a handshake, with a long chain.
const HANDSHAKE_FOOTPRINT: usize = 24 << 10;

/// What connections share. They outlive the call that made it, and the guest ends with them.
struct Shared<H> {
    server: Server,
    appliance: Appliance<H>,
    queue: Queue,
    gate: Option<&'static Gate>,
    send_timeout: Duration,
}

pub async fn listen<const TLS: bool>(
    config: &'static Config,
    routes: Routes,
    handler: impl Handler + 'static,
) -> Result<(), Error> {
    let limits = limits(&config.http);
    let gate = if TLS && config.https.is_some() {
        Some(apart(Gate::open(&config.baked_keys)).await?)
    } else {
        None
    };
    let (server, appliance) = (Server::new(limits), Appliance::new(config, routes, handler)?);
    let send_timeout = limits.send_timeout;
    let shared = &*Box::leak(Box::new(Shared {
        server,
        appliance,
        queue: Queue::default(),
        gate,
        send_timeout,
    }));
    pinnace_runtime::metrics::provide(Box::leak(Box::new(move |text: &mut _| {
        shared.appliance.tally.report(gate, text)
    })));

    let work = move |mut connection: Connection<TLS>| async move {
        let outcome = shared.attend(&mut connection).await;
        (connection, outcome)
    };
    let desks = &*Box::leak(Box::new(Desks::new()));
    let task = move |(stream, port): (TcpStream, Port)| async move {
        let mut connection = Connection::new(stream, port, &shared.queue);
        shared.server.greet(&mut connection);
        while connection.readable().await == Ok(true) {
            shared.queue.enter().await;
            connection.sit_down();
            let outcome;
            (connection, outcome) = desks.run(move || work(connection)).await;
            connection.get_up();
            shared.queue.leave();
            match outcome {
                Ok(true) => {}
                Ok(false) => return,
                Err(_) => return connection.abort(),
            }
        }
        connection.part();
    };

    let if_secure = |bytes| if gate.is_some() { bytes } else { 0 };
    let count = config.http.max_connections.map(|count| count.get() as usize);
    let memory =
        net::limit_connections(count, size_of_result(&task) + if_secure(Secure::FOOTPRINT))?;
    let desk = Server::ANSWER_FOOTPRINT
        + size_of_result(&work)
        + if_secure(Buffers::FOOTPRINT + HANDSHAKE_FOOTPRINT)
        + if config.routes.iter().any(|route| route.proxy.is_some()) {
            Pipes::FOOTPRINT
        } else {
            0
        };
    let count = (memory / desk).max(2);
    shared.queue.open(count);
    shared.appliance.free_calls.set(count * 3 / 4);

    let accept = move |mut listener: TcpListener, port| async move {
        while let Some(mut stream) = listener.accept().await {
            stream.set_user_timeout(Some(send_timeout));
            pinnace_runtime::spawn(task((stream, port)));
        }
    };
    let plain = TcpListener::bind(config.http.port.get(), BACKLOG)?;
    let secure = config.https.as_ref().filter(|_| TLS).map(|it| (it.port, Port::Https));
    for (number, port) in
        secure.into_iter().chain(config.metrics.as_ref().map(|it| (it.port, Port::Metrics)))
    {
        pinnace_runtime::spawn(accept(TcpListener::bind(number.get(), BACKLOG)?, port));
    }
    accept(plain, Port::Http).await;
    Ok(())
}

impl<H: Handler> Shared<H> {
    /// Does what a connection needs a desk for. False if it is then to be closed.
    async fn attend<const TLS: bool>(
        &self,
        connection: &mut Connection<TLS>,
    ) -> Result<bool, pinnace_http::Error> {
        if TLS
            && let (Some(gate), Port::Https, None) =
                (self.gate, connection.port, &connection.secure)
        {
            connection.secure = apart(gate.shake_hands(connection, &self.appliance.tally)).await?;
            self.server.greet(connection);
            if !connection.holds_bytes() {
                return Ok(connection.is_secure());
            }
        }
        loop {
            let goes_on = if let Some(mut upstream) = connection.tunnel.take() {
                let pipes = &mut self.appliance.pipes.borrow();
                let is_open =
                    tunnel::pump(connection, &mut upstream, pipes, self.send_timeout).await?;
                connection.lead_to(Some(upstream).filter(|_| is_open))
            } else {
                let visit = self.appliance.visit(connection.port, connection);
                self.server.answer(connection, &visit).await?
                    || connection.lead_to(visit.tunnel.take())
            };
            if !goes_on {
                return connection.close(self.send_timeout).await.map(|()| false);
            } else if !connection.holds_bytes() {
                return Ok(true);
            }
        }
    }
}

fn limits(settings: &Settings) -> Limits {
    let duration = |seconds: core::num::NonZeroU32| Duration::from_secs(seconds.get().into());
    let mut limits = Limits::default();
    limits.max_body = settings.max_body;
    limits.header_timeout = duration(settings.header_timeout);
    limits.body_timeout = duration(settings.body_timeout);
    limits.send_timeout = duration(settings.send_timeout);
    limits.keep_alive_timeout = duration(settings.keep_alive_timeout);
    limits
}

/// Keeps a future's code out of its caller's, and so out of a program that never makes one.
fn apart<'a, T>(future: impl Future<Output = T> + 'a) -> Pin<Box<dyn Future<Output = T> + 'a>> {
    Box::pin(future)
}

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
