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
//! 2. When bytes arrive, the task waits for a request slot. There are as many slots as the memory
//!    can serve at once, so that load cannot exhaust the heap.
//! 3. On the HTTPS port, the TLS handshake comes first. `pinnace-http` then parses the request.
//! 4. The first of these that applies answers it: the health check, the metrics, the redirect to
//!    HTTPS, a `[[route]]` (files, a redirect, a status or the proxy), and the handler.
//! 5. The response is counted and logged, and the slot is released.
//!
//! Steps 4 and 5 work on any protocol version. Slots and buffers are held in guards, so a request
//! can be cancelled at any await.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod access_log;
mod appliance;
mod connection;
mod error;
mod future_pool;
mod listen;
mod metrics;
mod proxy;
mod routes;
mod site;
mod slots;
mod tls;
mod url;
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
    serve_archive::<true, H>(handler).await
}

/// [`serve_project`], with a choice of whether TLS is compiled in. The plain stock image leaves
/// it out.
#[doc(hidden)]
pub async fn serve_archive<const TLS: bool, H: Handler + 'static>(
    handler: impl FnOnce(Site) -> H,
) -> Result<(), Error> {
    let archive = Archive::open(pinnace_runtime::archive())?;
    let config = &*Box::leak(Box::new(Config::from_bytes(archive.settings())?));
    listen::listen::<TLS>(
        config,
        Routes::new(config, archive)?,
        handler(Site::new(archive, &config.http)),
    )
    .await
}

/// Serves `handler` over plain HTTP with these settings, and reads nothing from the image.
pub async fn serve(settings: &Settings, handler: impl Handler + 'static) -> Result<(), Error> {
    let config = Box::leak(Box::new(Config { http: settings.clone(), ..Config::default() }));
    listen::listen::<false>(config, Routes::default(), handler).await
}
