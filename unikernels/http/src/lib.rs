//! An HTTP server (RFC 9110, 9112 and 9113) that does no I/O of its own.
//!
//! # Writing a handler
//!
//! A [`Handler`] gets each [`Request`] with an [`Exchange`]. It may [read](Exchange::read) the
//! request's body, and then calls [`respond`](Exchange::respond) for a [`Response`]. It adds
//! headers to that, and either sends it whole or streams its [`Body`]. Both ways end in a [`Sent`],
//! which the handler returns. The server alone decides the framing, so a handler cannot
//! desynchronize a connection.
//!
//! ```
//! use pinnace_http::{Error, Exchange, Handler, Request, Sent, Status, Transport};
//!
//! struct Echo;
//!
//! impl Handler for Echo {
//!     async fn handle(
//!         &self,
//!         _: &Request<'_>,
//!         exchange: Exchange<'_, impl Transport>,
//!     ) -> Result<Sent, Error> {
//!         let mut body = exchange.respond(Status::OK).stream(None).await?;
//!         let mut buffer = [0; 1024];
//!         while let len @ 1.. = body.read(&mut buffer).await? {
//!             body.write(&buffer[..len]).await?;
//!         }
//!         body.finish().await
//!     }
//! }
//! ```
//!
//! # Running a server
//!
//! `pinnace-web` does this on the runtime's sockets. Any other byte stream can implement
//! [`Transport`]. One [`Server`] serves all connections: call [`greet`](Server::greet) for a new
//! one, and [`answer`](Server::answer) each time that it is readable. An idle connection holds no
//! buffer, and a request allocates nothing once the server has warmed up.
//!
//! ```
//! # use pinnace_http::{Error, Handler, Server, Transport};
//! async fn serve(
//!     server: &Server,
//!     connection: &mut impl Transport,
//!     handler: &impl Handler,
//! ) -> Result<(), Error> {
//!     server.greet(connection);
//!     while connection.readable().await? && server.answer(connection, handler).await? {}
//!     Ok(())
//! }
//! ```
//!
//! # Layers
//!
//! The types that a handler sees hold HTTP's semantics, and know no wire format. A protocol version
//! implements `stream::RequestStream` for one request, and passes it to `dispatch::dispatch`. The
//! `http1` and `http2` modules do so, and no semantic module imports them. These modules are
//! hidden because only Pinnace's own crates use them, and they may change.

#![no_std]
#![forbid(unsafe_code)]
#![expect(async_fn_in_trait, reason = "a guest has one thread, so futures need not be Send")]

extern crate alloc;

#[doc(hidden)]
pub mod dispatch;
mod error;
mod exchange;
#[doc(hidden)]
pub mod forward;
mod handler;
#[doc(hidden)]
pub mod headers;
#[doc(hidden)]
pub mod http1;
#[doc(hidden)]
pub mod http2;
mod limits;
mod request;
mod server_headers;
mod status;
#[doc(hidden)]
pub mod stream;
mod text;
mod transport;

pub use error::Error;
#[doc(hidden)]
pub use exchange::ErrorPage;
pub use exchange::{Body, Exchange, Response, Sent};
pub use handler::Handler;
pub use http1::server::Server;
pub use limits::Limits;
pub use request::Request;
#[doc(hidden)]
pub use request::Version;
pub use status::Status;
pub use transport::Transport;
