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
//! [`TcpListener`], [`TcpStream`] and [`UdpSocket`] have the methods of their namesakes in std, with
//! the same meaning. The feature `tokio` adds async types in a module of that name, and the feature
//! `axum` lets axum serve on them. [`lookup_host`] resolves names without the C library.
//!
//! # The life of a stack
//!
//! 1. The first socket that needs the network starts the process's [`Stack`]. The variable
//!    `PINNACE_NET` names its link, as in `tap:tap0,ip=10.0.0.2/24`; by default it joins the switch.
//!    If the link cannot be opened, that call fails. It never falls back to the kernel.
//! 2. A background thread receives frames and runs timers. A socket call locks the stack, does its
//!    work, and usually transmits the resulting frames itself. Behind a switch, `bind` claims the
//!    port and dropping the socket releases it. The stack rejoins a switch that restarts.
//! 3. When `main` returns or calls `exit`, the process waits until its peers have received what it
//!    wrote, since no kernel will deliver that afterwards.
//!
//! A test can [`open`](Stack::open) more stacks, and [`enter`](Stack::enter) one to put a thread's
//! new sockets on it.
//!
//! # Local traffic
//!
//! Traffic that stays on this host uses the kernel's sockets. A socket that is bound or connected to
//! a loopback address is a plain std socket. Any other listener or UDP socket also binds its port on
//! the kernel's loopback, so `curl localhost:8080` reaches the example above.

#![deny(unsafe_code)]

mod backend;
mod dns;
mod engine;
mod error;
mod link;
mod local;
mod settings;
mod stack;
mod switch;
#[allow(unsafe_code)]
mod sys;
mod tcp;
mod tokens;
#[cfg(feature = "tokio")]
pub mod tokio;
mod ttl;
mod udp;
mod wait;

pub use std::net::{
    AddrParseError, IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, SocketAddrV4, SocketAddrV6,
    ToSocketAddrs,
};

pub use dns::lookup_host;
pub use stack::{Entered, Stack};
pub use tcp::{Incoming, TcpListener, TcpStream};
pub use udp::UdpSocket;
