//! HTTP services on the runtime. [`serve_project`] runs any [`Handler`] with everything that
//! `pinnace.toml` asks for, and [`Site`] is the handler that serves the files in an image.
//!
//! ```no_run
//! async fn run() -> Result<(), pinnace_web::Error> {
//!     // A service of your own returns its handler here, and may keep the site for other paths.
//!     pinnace_web::serve_project(|site| site).await
//! }
//! ```
//!
//! # The path of a request
//!
//! 1. Each accepted connection gets a small task, which holds no buffer while it is idle.
//! 2. On the HTTPS port, the TLS handshake comes first. Handshakes take turns, one in each
//!    iteration of the event loop, so that they do not hold up established connections.
//! 3. When bytes arrive, `pinnace-http` parses the request, in HTTP/1 or HTTP/2. The health check
//!    and the metrics are answered at once.
//! 4. The routes that match are found, and their `allow`, `rate` and `auth` are applied. The request
//!    must then be admitted: it waits briefly and then gets 503 if its route has used
//!    its share of the memory.
//! 5. The first of these that applies answers it: the redirect to HTTPS, a `[[route]]` (files, a
//!    redirect, a status or the proxy), and the handler.
//! 6. The response is counted and logged, and a failure goes to the error log with its cause.
//!
//! Bytes are taken from a file or an upstream only when the client's TCP window has room for them,
//! so a transfer that waits holds no buffer outside TCP. Steps 3 to 6 work on any protocol version.
//! Permits and buffers are held in guards, so a request can be cancelled at any await.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod access;
mod access_log;
mod admission;
mod appliance;
mod connection;
mod error;
mod error_log;
mod future_pool;
mod handshake;
mod linking;
mod listen;
mod log_text;
mod metrics;
mod origin;
mod proxy;
mod route_metrics;
mod routes;
mod scratch;
mod site;
mod tls;
mod url;
mod wait_queue;
mod websocket;

use alloc::boxed::Box;

pub use error::Error;
use pinnace_abi::archive::Archive;
use pinnace_http::Handler;
#[doc(hidden)]
pub use pinnace_settings as config;
use pinnace_settings::Config;
pub use pinnace_settings::{LogFormat, Settings};
pub use site::Site;

use crate::routes::Routes;

/// Serves as the image's `pinnace.toml` says, until the guest is asked to drain. Requests under
/// way then finish. The handler, which is made from the site, gets those that no route answers.
pub async fn serve_project<H: Handler + 'static>(
    handler: impl FnOnce(Site) -> H,
) -> Result<(), Error> {
    serve_archive::<true, true, H>(handler).await
}

/// [`serve_project`], with a choice of whether TLS and the proxy are compiled in, and the parts that
/// [`Config::needs_full_program`] names. Two of the stock images leave some out.
#[doc(hidden)]
pub async fn serve_archive<const TLS: bool, const FULL: bool, H: Handler + 'static>(
    handler: impl FnOnce(Site) -> H,
) -> Result<(), Error> {
    let archive = Archive::open(pinnace_runtime::archive())?;
    let config = &*Box::leak(Box::new(Config::from_bytes(archive.settings())?));
    listen::listen::<TLS, FULL>(
        config,
        Routes::new::<TLS, FULL>(config, archive)?,
        handler(Site::new(archive, &config.http)),
    )
    .await
}

/// Serves `handler` over plain HTTP with these settings, and reads nothing from the image.
pub async fn serve(settings: &Settings, handler: impl Handler + 'static) -> Result<(), Error> {
    let config = Box::leak(Box::new(Config { http: settings.clone(), ..Config::default() }));
    listen::listen::<false, false>(config, Routes::default(), handler).await
}
