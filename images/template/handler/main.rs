//! `pinnace run .` compiles this and serves it. pinnace.toml adds HTTPS, routes and logs.

#![forbid(unsafe_code)]

use std::cell::Cell;

use pinnace_service::{
    Site,
    http::{Error, Exchange, Handler, Request, Sent, Status, Transport},
};

pinnace_service::main!(run);

async fn run() -> Result<(), pinnace_service::Error> {
    pinnace_service::serve_project(|site| App { site, visits: Cell::new(0) }).await
}

/// What all requests share. There is one thread, so a `Cell` is enough.
struct App {
    site: Site,
    visits: Cell<u64>,
}

impl Handler for App {
    async fn handle(
        &self,
        request: &Request<'_>,
        exchange: Exchange<'_, impl Transport>,
    ) -> Result<Sent, Error> {
        match request.path() {
            "/hello" => {
                self.visits.update(|visits| visits + 1);
                let text = format!("Hello, visitor {}\n", self.visits.get());
                let response = exchange.respond(Status::OK).header("Content-Type", "text/plain");
                response.send(text.as_bytes()).await
            }
            _ => self.site.handle(request, exchange).await,
        }
    }
}
