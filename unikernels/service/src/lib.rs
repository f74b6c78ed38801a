//! Everything that a service inside a Pinnace image needs beside `std`.
//!
//! A service is ordinary `async` Rust on one thread. [`main!`] names its first task, which usually
//! calls [`serve_project`] with a [`Handler`](http::Handler). That listens as `pinnace.toml` says,
//! and gives the handler each request that no route answers. When the operator stops the guest,
//! the requests under way finish, `serve_project` returns, and the guest exits.
//!
//! ```no_run
//! use pinnace_service::{
//!     Site,
//!     http::{Error, Exchange, Handler, Request, Sent, Status, Transport},
//! };
//!
//! pinnace_service::main!(run);
//!
//! async fn run() -> Result<(), pinnace_service::Error> {
//!     pinnace_service::serve_project(App).await
//! }
//!
//! struct App(Site);
//!
//! impl Handler for App {
//!     async fn handle(
//!         &self,
//!         request: &Request<'_>,
//!         exchange: Exchange<'_, impl Transport>,
//!     ) -> Result<Sent, Error> {
//!         match request.path() {
//!             "/ping" => exchange.respond(Status::OK).send(b"pong\n").await,
//!             _ => self.0.handle(request, exchange).await,
//!         }
//!     }
//! }
//! # fn main() {}
//! ```
//!
//! The program starts with `#![no_main]`, since the image has an entry point of its own.
//!
//! Collections, clocks, random numbers, floats, thread-locals, `println!` and panics work as on
//! Linux. Threads, files, processes and `std::net` return errors: use [`spawn`] for concurrency and
//! [`net`] for sockets. A task that computes or blocks stops the network too, so wait with
//! [`time::sleep`], not with `std::thread::sleep`.

#![forbid(unsafe_code)]

#[doc(inline)]
pub use pinnace_runtime::{exit, is_draining, is_leaving, main, net, random, spawn, time};
#[doc(inline)]
pub use pinnace_web::{Error, LogFormat, Settings, Site, serve, serve_project};

/// Handlers, with their requests and responses.
pub mod http {
    #[doc(inline)]
    pub use pinnace_http::{
        Body, Error, Exchange, Handler, Limits, Request, Response, Sent, Status, Transport,
    };
}
