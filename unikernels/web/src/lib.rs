//! HTTP services on the runtime. [`serve`] runs any [`Handler`](pinnace_http::Handler),
//! and [`Site`] is the one that serves the files in an image.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod connection;
mod desks;
mod listen;
mod settings;
mod site;

pub use listen::serve;
use pinnace_runtime::net;
pub use settings::Settings;
pub use site::Site;

/// Why a service cannot start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The image's archive or settings cannot be read.
    #[error(transparent)]
    Damaged(#[from] pinnace_archive::Damaged),
    /// `max_connections` does not fit.
    #[error(transparent)]
    Memory(#[from] net::TooLittleMemory),
    /// The port cannot be opened.
    #[error("cannot listen: {0}")]
    Listen(#[from] net::Error),
}
