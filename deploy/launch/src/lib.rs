//! The work of `pinnace run`: its flags, the certificates that they name, and what it prints.
//! The static tender of an OCI archive is this and nothing else.

#![forbid(unsafe_code)]

pub mod certificates;
mod error;
mod events;
mod flags;
mod open;
mod run;
pub mod solo5;

pub use error::Error;
pub use flags::{MAX_MEMORY_MIB, Run, address, check_addresses, local_address};
pub use open::{Opened, open, open_image};
pub use run::Launch;

/// Prints a line. Unlike `println!` it survives a closed pipe, as a server must.
#[macro_export]
macro_rules! say {
    ($stream:ident, $($argument:tt)*) => {{
        let line = format!("{}\n", format_args!($($argument)*));
        let _ = std::io::Write::write_all(&mut std::io::$stream(), line.as_bytes());
    }};
}
