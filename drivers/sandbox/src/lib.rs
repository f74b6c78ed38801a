//! What the tender and the switch confine their processes with.

#![deny(unsafe_code)]

mod filter;
mod notify;
pub mod privileges;
#[allow(unsafe_code)]
mod process;

pub use filter::{Argument, Policy, base_policy, confine, trapping_filter, unix_client_policy};
pub use notify::Notifier;
pub use process::{
    Child, ExitStatus, InterruptTimer, Signals, close_all_except, descriptors_except, random,
    release_setup_pages,
};
pub use seccompiler::BpfProgram;
