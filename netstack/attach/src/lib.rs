//! The switch's control protocol, and the client's side of it.
//!
//! A client sends one [`Request`] as a datagram to the switch's socket, with descriptors.
//! The first of those is its [`Line`], on which all the rest is said. The endpoint lasts
//! as long as the line. Each message is one JSON value; a field that is not known is ignored.

#![forbid(unsafe_code)]

mod client;
mod line;
mod network;
mod protocol;

pub use client::{Connection, Error, status};
pub use line::{Line, Received, receive_from, send_to};
pub use network::is_link_local;
pub use pinnace_switch::{Protocol, Report, Rule, stand_in_router};
pub use protocol::*;
