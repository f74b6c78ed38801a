//! Runs a [tower](tower_service) service, such as an axum `Router`, as a handler. The service then
//! has the same HTTP versions, TLS, routes, limits and logs as any other, and its bodies stream.
//!
//! A [`ServiceHandler`] turns each request into an [`http::Request`] with a [`RequestBody`], and
//! sends the [`http::Response`] that the service returns. [`SiteService`] goes the other way: it is
//! the handler for an image's static files as a tower service.

#![forbid(unsafe_code)]

mod handler;
mod request;
mod site;

pub use handler::ServiceHandler;
pub use request::RequestBody;
pub use site::{SiteBody, SiteService};
