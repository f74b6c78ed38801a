//! What the tender and the switch confine their processes with.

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

pub use filter::{Argument, Policy, base_policy, confine, trapping_filter, unix_client_policy};
pub use notify::Notifier;
pub use pages::release_setup_pages;
pub use process::{Child, ExitStatus, close_all_except, descriptors_except, random};
pub use seccompiler::BpfProgram;
pub use signals::{InterruptTimer, Signals};
