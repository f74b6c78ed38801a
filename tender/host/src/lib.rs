//! The tender: runs an image in a sandbox, and supervises it.
//!
//! [`run`] turns the calling process into the *manager*, and forks the others:
//!
//! | Process | Job | Module |
//! |---|---|---|
//! | manager | handles signals, starts and replaces supervisors, keeps the ports open | `manager` |
//! | pump | moves frames between a TAP and the guests' rings | `pump` |
//! | metrics exporter | serves the guests' metrics on the host | `metrics` |
//! | supervisor | starts one guest and its helpers, prints its console, waits for them | `supervisor` |
//! | guest | a fresh exec with four system calls, or a KVM monitor | `process`, `kvm` |
//! | relay | forwards the published ports to the guest | `relay` |
//! | agent | keeps the guest attached to a switch, and rejoins a switch that restarts | `agent` |
//! | connector | makes the host's side of each connection to a granted upstream | `connector` |
//! | resolver | resolves the names in grants, for the connector | `resolver` |
//! | state helper | keeps the guest's blobs, such as its ACME account, in a folder | `state` |
//! | key reader | reads certificates, at the start and at each reload | `key_reader` |
//!
//! The first three last for the whole run, and the others for one guest. A helper exists only where it
//! is needed. Each process but the manager gives up its privileges, and runs under a seccomp filter
//! from `policy.rs`. None outlives the manager.
//!
//! A supervisor takes four steps:
//!
//! 1. Open whatever needs privileges (KVM, the site, the network), and start the helpers.
//! 2. Drop privileges, and describe the guest's whole address space in a `LoadPlan`.
//! 3. Fork the guest's process, which maps that plan, confines itself and enters the guest.
//! 4. Confine itself, and report [`Event`]s until all its children have exited.
//!
//! The caller gives [`run`] the first [`Guest`], and a [`Source`] from which a reload gets the next.
//! [`Running`] asks a manager in another process for its status, or for a reload.

#![deny(unsafe_code)]

mod agent;
mod connector;
mod console;
mod endpoints;
mod error;
mod event;
mod exit_report;
mod guest;
mod helper;
mod key_reader;
mod kvm;
mod manager;
mod metrics;
mod native;
mod network;
mod network_helper;
mod options;
mod parent;
mod plan;
mod policy;
mod process;
mod pump;
mod readiness;
mod relay;
mod resolver;
mod rings;
mod site;
pub mod solo5;
mod source;
mod state;
mod status;
mod supervisor;
#[allow(unsafe_code)]
mod sys;
mod text;
mod ticket_keys;

pub use error::Error;
pub use event::{Ended, Event};
pub use ipnet::IpNet;
pub use key_reader::Secrets;
pub use manager::run;
pub use options::{
    Address, Addressing, Mode, NameServers, Network, Options, PublishedPort, SwitchOptions,
    guest_arguments,
};
pub use pinnace_dma::Mac;
pub use pinnace_vfio::PciAddress;
pub use pinnace_x86::Fault;
pub use source::{Guest, RunOptions, Source, Watcher};
pub use status::{Outcome, Running, Status};
pub use text::printable;
// These two parse what a guest says, so the fuzzer drives them.
#[doc(hidden)]
pub use {endpoints::Endpoints, text::LineBuffer};
