//! The logic of the L4 switch: which of many stacks on one address gets each packet.
//! It does no I/O, and is handed its links and its clock.
//!
//! Port 0 is the uplink, and every other is an endpoint that is not trusted. A packet for
//! an endpoint goes by its flow, or else by a [`Rule`], or else nowhere.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod claims;
mod config;
mod drops;
mod endpoint;
mod flows;
mod fragments;
mod hash;
mod packet;
mod port;
mod rate_limit;
mod route;
mod switch;
mod tx_queue;

pub use config::{AddressPool, Config};
pub use drops::{DropReason, Drops};
pub use endpoint::{EndpointConfig, EndpointError};
pub use pinnace_wire::{Protocol, Report, Rule};
pub use port::PortId;
pub use switch::Switch;
