//! The sockets of `tokio::net`. A method does what its namesake there does.
//!
//! They take std's [`ToSocketAddrs`], which blocks while it resolves a name. Resolve names with
//! [`lookup_host`] first.

#![expect(missing_docs, reason = "these methods are documented in tokio")]

mod halves;
mod tcp;
mod udp;

use std::{
    io,
    net::{SocketAddr, ToSocketAddrs},
};

pub use self::{
    halves::{OwnedReadHalf, OwnedWriteHalf},
    tcp::{TcpListener, TcpStream},
    udp::UdpSocket,
};
use crate::{dns, error::no_address, stack::Stack};

/// Runs [`crate::lookup_host`] on one of tokio's blocking threads.
pub async fn lookup_host(host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    let (host, stack) = (host.to_owned(), Stack::current()?);
    let lookup = move || {
        let _entered = stack.enter();
        dns::lookup_host(&host, port)
    };
    tokio::task::spawn_blocking(lookup).await?
}

/// Tries each address, and returns the first success or the last error.
async fn try_each<T, F: Future<Output = io::Result<T>>>(
    addresses: impl ToSocketAddrs,
    attempt: impl Fn(SocketAddr) -> F,
) -> io::Result<T> {
    let (addresses, mut result) = (Vec::from_iter(addresses.to_socket_addrs()?), Err(no_address()));
    for address in addresses {
        result = attempt(address).await;
        if result.is_ok() {
            break;
        }
    }
    result
}
