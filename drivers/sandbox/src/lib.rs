//! What the tender and the switch confine their processes with.

#![deny(unsafe_code)]

mod filter;
mod notify;
pub mod privileges;
#[allow(unsafe_code)]
mod process;

pub use filter::{Argument, Policy, basics, confine, local_client, trapping_filter};
pub use notify::Notifier;
pub use process::{
    Child, Ending, Impatience, Signals, close_all_except, descriptors_except, random,
    shed_setup_pages,
};
pub use seccompiler::BpfProgram;
