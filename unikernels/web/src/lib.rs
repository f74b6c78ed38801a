//! HTTP services on the runtime. [`serve_project`] runs any [`Handler`] with all that
//! `pinnace.toml` asks for, and [`Site`] is the one that serves the files in an image.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod appliance;
mod connection;
mod desks;
mod listen;
mod log;
mod proxy;
mod routes;
mod secure;
mod site;
mod spares;
mod tally;

use alloc::boxed::Box;

use pinnace_abi::archive::Archive;
use pinnace_http::Handler;
use pinnace_runtime::net;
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

/// The same, where the stock program that has no TLS says so.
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

/// Why a service cannot start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The image's archive cannot be read.
    #[error(transparent)]
    Damaged(#[from] pinnace_abi::archive::Damaged),
    /// The image's settings are damaged, or of a later version than this program.
    #[error(transparent)]
    UnreadableSettings(#[from] config::DecodeError),
    /// `max_connections` does not fit.
    #[error(transparent)]
    Memory(#[from] net::TooLittleMemory),
    /// The port cannot be opened.
    #[error("cannot listen: {0}")]
    Listen(#[from] net::Error),
    /// A setting is wrong.
    #[error(transparent)]
    Setting(#[from] config::Mistake),
    /// HTTPS is on, and there is no certificate.
    #[error("HTTPS has no certificate; run the image with --cert, or build it with --bake-keys")]
    NoKeys,
    /// The certificates are of a kind that came after this image.
    #[error("this image cannot use the certificates that it was given; build it again")]
    BadKeys,
}
