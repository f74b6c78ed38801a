//! The switch's control protocol, and the client's side of it.
//!
//! A client sends one [`Request`] as a datagram to the switch's socket, with descriptors.
//! The first of those is its [`Line`], on which all the rest is said. The endpoint lasts
//! as long as the line. Each message is one JSON value.
//!
//! An unknown field is ignored, except in a [`Rule`], which is refused: the field might narrow the
//! rule, and to ignore it would open a port to more senders than the client intended.

#![forbid(unsafe_code)]

mod client;
mod line;
mod membership;
mod network;
mod protocol;

pub use client::{Connection, Error, status};
pub use line::Line;
#[doc(hidden)]
pub use membership::{Membership, MembershipEvent};
pub use pinnace_linux::{Received, receive_from, send_to};
pub use pinnace_wire::{
    Protocol, Report, Rule,
    address::{is_link_local, stand_in_router},
};
pub use protocol::*;
