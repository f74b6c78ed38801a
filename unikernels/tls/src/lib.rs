//! A TLS 1.3 and 1.2 server that does no I/O.
//!
//! rustls does the handshake, with a crypto provider made from a [`Backend`]. It then hands
//! over the traffic keys, as it would for kernel TLS, and a [`Session`] encrypts and decrypts the
//! records. That way data is decrypted in place, a request allocates nothing, and an idle
//! connection holds no [`Buffers`].
//!
//! # The order of calls
//!
//! 1. Make one [`Acceptor`], and give it certificates with [`Acceptor::set_identities`].
//! 2. For each connection, call [`Acceptor::accept`]. Call [`Handshake::advance`] whenever bytes
//!    have arrived, and [`Handshake::finish`] once that returns true.
//! 3. To read, call [`Session::receive`], and take the [`Buffers::plaintext`]. To write, call
//!    [`Session::write`] and then [`Session::flush`]. End with [`Session::close`].
//!
//! The caller moves bytes between the socket and the [`Buffers`]: in through
//! [`input_space`](Buffers::input_space), and out through [`outgoing`](Buffers::outgoing). Send
//! what is outgoing even after an error, since it may be an alert.
//!
//! ```
//! # use std::{error::Error, io::{Read, Write}, net::TcpStream};
//! # use pinnace_tls::{Acceptor, Buffers, Session};
//! fn handshake(
//!     acceptor: &Acceptor,
//!     socket: &mut TcpStream,
//!     buffers: &mut Buffers,
//! ) -> Result<Session, Box<dyn Error>> {
//!     let mut handshake = acceptor.accept(socket.local_addr()?.ip());
//!     while let len @ 1.. = socket.read(buffers.input_space())? {
//!         buffers.mark_received(len);
//!         let is_done = handshake.advance(buffers);
//!         socket.write_all(buffers.outgoing())?;
//!         buffers.mark_sent(buffers.outgoing().len());
//!         if is_done? {
//!             return Ok(handshake.finish()?);
//!         }
//!     }
//!     Err("the client closed the connection".into())
//! }
//! ```

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod acceptor;
mod buffers;
mod error;
mod hello;
mod platform;
mod provider;
mod record;
mod resolver;
mod session;
mod signer;
mod tickets;

pub use acceptor::{Acceptor, Handshake};
pub use buffers::Buffers;
pub use error::Error;
pub use pinnace_aead::Backend;
pub use pinnace_keys::{Identity, Key, KeyError};
pub use platform::Platform;
pub use resolver::name_matches;
// For `pinnace-client`, the fuzzer and the simulations.
#[doc(hidden)]
pub use provider::for_client as provider;
pub use session::Session;
