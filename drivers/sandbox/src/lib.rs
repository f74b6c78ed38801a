//! Child processes, privileges and seccomp filters, for the tender and the switch.
//!
//! A sandboxed process takes these steps in order, since each removes a right that the steps
//! before it need:
//!
//! ```no_run
//! use std::os::fd::AsFd;
//!
//! use pinnace_sandbox::{Child, allow, base_policy, close_all_except, confine, privileges};
//!
//! fn work() -> std::io::Result<()> {
//!     // Open all that the process will need, and close the rest.
//!     let waiter = pinnace_linux::Waiter::new()?;
//!     close_all_except(&[std::io::stderr().as_fd(), waiter.as_fd()])?;
//!     privileges::drop_all()?;
//!     confine([base_policy(waiter.as_fd()), allow! { SYS_getpid(); }])?;
//!     // Only now touch untrusted input.
//!     Ok(())
//! }
//!
//! let status = Child::fork(|| work().map_or(1, |()| 0))?.wait()?;
//! # Ok::<(), std::io::Error>(())
//! ```

#![deny(unsafe_code)]

mod filter;
mod notify;
#[allow(unsafe_code)]
mod pages;
pub mod privileges;
#[allow(unsafe_code)]
mod process;
#[allow(unsafe_code)]
mod signals;

pub use filter::{
    Argument, Policy, base_policy, confine, confine_after, trapping_filter, unix_client_policy,
};
pub use notify::Notifier;
pub use pages::{RELEASE_SETUP_AFTER, release_free_memory, release_setup_pages};
pub use pinnace_linux::random;
pub use process::{Child, ExitStatus, close_all_except, close_own_except, descriptors_except};
pub use seccompiler::BpfProgram;
pub use signals::{CallTimeout, InterruptTimer, Signals, prepare_for_writes};
