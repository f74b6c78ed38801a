//! The implementation of `pinnace run`: its flags, the certificates that they name, and its output.
//!
//! This crate turns a command line into a call of `pinnace-tender`. It cannot build an image, which
//! keeps it small enough to be the static tender in an OCI archive.
//!
//! Clap parses the flags into [`Run`]. [`Launch::new`] checks them against each other,
//! [`open_image`] reads a Pinnace or Solo5 image, and [`Launch::run`] checks the flags against that
//! image and runs it until it ends. [`certificates`] reads the files behind `--cert`, and [`solo5`]
//! accepts the command line of Solo5's own tenders.
//!
//! A run queues what it prints, so a program calls [`output::finish`] before it exits.
//!
//! ```no_run
//! use pinnace_launch::{Error, Launch, Run, open_image};
//!
//! fn run(flags: &Run) -> Result<u8, Error> {
//!     let launch = Launch::new(flags)?;
//!     launch.run(open_image("site.img".as_ref())?, None)
//! }
//! ```

#![forbid(unsafe_code)]

pub mod certificates;
mod device_flags;
mod environment;
mod error;
mod events;
mod flags;
mod grants;
mod name_servers;
mod open;
mod run;
mod say;
pub mod solo5;
mod state;

pub use error::Error;
pub use flags::{MAX_MEMORY_MIB, Run, address, check_addresses, local_address};
pub use open::{AnyImage, open, open_image, read_image};
pub use pinnace_output as output;
pub use run::{Folder, Launch};
