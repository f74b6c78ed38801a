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
//! ```
//!
//! With the `axum` feature, `serve_service` runs an axum `Router` in the same way, `SiteService` serves
//! the static files in it, and tokio's tasks and timers work. The `tower` feature gives the first two
//! for any tower service, and the `tokio` feature gives the last alone.
//!
//! `pinnace build` and `pinnace run` turn on the `guest` feature, which makes the program a guest.
//! Without it the program is one for the host, so `cargo test` runs the project's unit tests.
//!
//! Collections, clocks, random numbers, floats, thread-locals, `println!` and panics work as on
//! Linux. Threads, files, processes and `std::net` return errors: use [`spawn`] for concurrency,
//! [`net`] for sockets and [`client`] for other servers. A task that computes or blocks stops the network too, so wait with
//! [`time::sleep`], not with `std::thread::sleep`.

#![forbid(unsafe_code)]

#[cfg(feature = "tokio")]
mod tokio_driver;

#[doc(inline)]
pub use pinnace_runtime::{exit, is_draining, is_leaving, net, random, spawn, time};
#[cfg(feature = "tower")]
#[doc(inline)]
pub use pinnace_tower::{RequestBody, ServiceHandler, SiteBody, SiteService};
#[doc(inline)]
pub use pinnace_web::{Error, LogFormat, Settings, Site, serve, serve_project};

/// Serves a tower service, such as an axum `Router`, as `pinnace.toml` says. The service gets the
/// requests that no route answers.
#[cfg(feature = "tower")]
pub async fn serve_service<S: 'static>(service: S) -> Result<(), Error>
where
    ServiceHandler<S>: http::Handler,
{
    serve_project(|_| ServiceHandler(service)).await
}

/// Names the guest's first task: an `async fn() -> Result<(), impl Display>`.
/// An error is printed, and ends the guest with status 1.
///
/// It also defines `fn main`, which only a build for the host calls, to say how to run the service.
#[macro_export]
macro_rules! main {
    ($task:path) => {
        $crate::guest_main!(@ false, {
            $crate::prepare();
            $task()
        });

        #[allow(dead_code, reason = "a program with `#![no_main]` does not use it")]
        fn main() {
            $crate::host_main()
        }
    };
}

#[doc(hidden)]
pub use pinnace_runtime::main as guest_main;

#[doc(hidden)]
pub fn prepare() {
    #[cfg(feature = "tokio")]
    tokio_driver::start();
}

#[doc(hidden)]
pub fn host_main() -> ! {
    eprintln!("error: this service runs inside an image; start it with `pinnace run .`");
    std::process::exit(2)
}

/// Clients for DNS, TLS and HTTP.
pub mod client {
    #[doc(inline)]
    pub use pinnace_client::{
        Client, Error, Request, Response, TlsConnector, TlsStream, connect, lookup_host,
    };
}

/// Handlers, with their requests and responses.
pub mod http {
    #[doc(inline)]
    pub use pinnace_http::{
        Body, Error, Exchange, Handler, Limits, Request, Response, Sent, Status, Transport,
    };
}
