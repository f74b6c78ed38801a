//! The tender: runs an image in a sandbox, and watches over it.
//!
//! [`run`] makes three processes. The caller becomes the supervisor. The guest is a
//! fresh exec with four system calls, or a KVM monitor. The carrier moves the guest's
//! frames, to a TAP or through the relay, and is left out if the guest drives a card
//! itself. A reader of keys and an exporter of metrics join them if they are wanted.
//! All of them end up without privileges and under seccomp,
//! by the lists in `policy.rs`, and none outlives the supervisor. [`solo5::run`] does the
//! same for Solo5's guests.

#![deny(unsafe_code)]

mod agent;
mod console;
mod endpoints;
mod error;
mod event;
mod guest;
mod helper;
mod key_reader;
mod kvm;
mod metrics;
mod native;
mod network;
mod network_helper;
mod options;
mod plan;
mod policy;
mod process;
mod replicas;
mod report;
mod rings;
mod site;
pub mod solo5;
mod supervisor;
#[allow(unsafe_code)]
mod sys;
mod text;

pub use error::Error;
pub use event::{Ended, Event};
pub use ipnet::IpNet;
pub use key_reader::Secrets;
pub use native::run;
pub use options::{
    Address, Addressing, Mode, Network, Options, PublishedPort, SwitchOptions, guest_arguments,
};
pub use pinnace_dma::Mac;
pub use pinnace_vfio::PciAddress;
pub use pinnace_x86::Fault;
pub use replicas::run_replicas;
pub use text::printable;
// These two parse what a guest says, so the fuzzer drives them.
#[doc(hidden)]
pub use {endpoints::Endpoints, text::LineBuffer};
