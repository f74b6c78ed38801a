//! A TCP/IP stack that does no I/O: it is handed a [`Link`](pinnace_dma::Link) and the time.
//!
//! smoltcp does the wire formats, neighbours, ICMP, reassembly, UDP input and DHCP. TCP is
//! `pinnace-tcp`'s: a hash table finds the connection, and only those with work to do are visited.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod addresses;
mod config;
mod dhcp;
mod drops;
mod egress;
mod error;
mod hops;
mod icmp;
mod ingress;
mod interface;
mod network;
mod ports;
mod slaac;
mod stack;
mod tcp;
mod udp;

pub use config::Config;
pub use drops::{DropReason, Drops};
pub use error::Error;
pub use ipnet::IpNet;
pub use network::SendOptions;
pub use pinnace_tcp::{KeepAlive, Options};
pub use stack::Stack;
pub use tcp::{ConnectionId, ListenerId, Tcp};
pub use udp::UdpId;
