//! A guest's way to other servers: a DNS resolver, a TLS client and an HTTP client.
//!
//! ```no_run
//! use pinnace_client::{Client, Error, Request};
//!
//! async fn notify(client: &Client) -> Result<bool, Error> {
//!     let request = Request::post("https://api.example.com/events")
//!         .header("Content-Type", "application/json")
//!         .body(br#"{"event":"start"}"#.to_vec())?;
//!     Ok(client.send(&request).await?.status().is_success())
//! }
//! ```
//!
//! For another protocol, [`connect`] to a name, and wrap the stream with [`TlsConnector::connect`]. A
//! server's certificate is always verified: against Mozilla's roots, or against those that you give.
//!
//! On published ports a guest has no network of its own. It can then reach only what
//! `pinnace run --grant tcp:HOST:PORT` names, and the host resolves those names.

#![forbid(unsafe_code)]

mod dns;
mod encryption;
mod error;
mod http1;
mod pool;
mod requests;
mod signatures;
mod tls;

pub use dns::{connect, lookup_host};
#[doc(hidden)]
pub use encryption::Encryption;
pub use error::Error;
pub use http::{Request, Response};
pub use requests::Client;
pub use tls::{TlsConnector, TlsStream};
