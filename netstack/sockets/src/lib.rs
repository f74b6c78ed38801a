//! The sockets of `std::net`, on a memory-safe TCP/IP stack that runs in this process.
//!
//! ```no_run
//! use std::io::Write;
//!
//! use pinnace_sockets::TcpListener;
//!
//! for stream in TcpListener::bind("0.0.0.0:8080")?.incoming() {
//!     stream?.write_all(b"hello\n")?;
//! }
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! The variable `PINNACE_NET` says which link the [`Stack`] has; by default it joins the switch.
//! Only local traffic uses the kernel's sockets. A method does what its namesake in std does.

#![deny(unsafe_code)]

mod dns;
mod either;
mod engine;
mod error;
mod link;
mod local;
mod place;
mod settings;
mod stack;
#[allow(unsafe_code)]
mod sys;
mod tcp;
#[cfg(feature = "tokio")]
pub mod tokio;
mod udp;
mod usnet;
mod wait;

pub use std::net::{
    AddrParseError, IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, SocketAddrV4, SocketAddrV6,
    ToSocketAddrs,
};

pub use dns::lookup_host;
pub use stack::{Entered, Stack};
pub use tcp::{Incoming, TcpListener, TcpStream};
pub use udp::UdpSocket;
