//! The tender: runs an image in a sandbox, and supervises it.
//!
//! [`run`] turns the calling process into the *supervisor*, and forks the others:
//!
//! | Process | Job | Module |
//! |---|---|---|
//! | supervisor | handles signals, prints the guest's console, waits for the others | `supervisor` |
//! | guest | a fresh exec with four system calls, or a KVM monitor | `process`, `kvm` |
//! | network helper | moves frames between the guest's ring and a TAP or the published ports | `network_helper` |
//! | agent | replaces that helper behind a switch, and rejoins a switch that restarts | `agent` |
//! | key reader | reads certificates, at the start and after SIGHUP | `key_reader` |
//! | metrics exporter | serves the guest's metrics on the host | `metrics` |
//!
//! A guest that drives a NIC itself has no network helper, and the last two processes exist only
//! on request. Each process gives up its privileges and runs under a seccomp filter from
//! `policy.rs`. None outlives the supervisor.
//!
//! A run has four steps:
//!
//! 1. Open whatever needs privileges (KVM, the site, the network), and start the helpers.
//! 2. Drop privileges, and describe the guest's whole address space in a `LoadPlan`.
//! 3. Fork the guest's process, which maps that plan, confines itself and enters the guest.
//! 4. Confine the supervisor, and report [`Event`]s to the caller until all children have exited.
//!
//! [`solo5::run`] takes the same steps for a Solo5 image, and [`run_replicas`] starts several
//! supervisors as one command.
//!
//! ```no_run
//! use std::{fs::File, time::Duration};
//!
//! use pinnace_image::Image;
//! use pinnace_tender::{Mode, Network, Options, PublishedPort};
//!
//! let image = Image::open(File::open("site.img")?)?;
//! let port = PublishedPort { host: "127.0.0.1:8080".parse()?, guest: 80 };
//! let options = Options {
//!     mode: Mode::Process,
//!     memory_mib: 256,
//!     network: Network::Published(vec![port]),
//!     grace: Duration::from_secs(30),
//!     metrics: None,
//!     environment: Vec::new(),
//!     grants: Vec::new(),
//! };
//! let status = pinnace_tender::run(image, &options, None, None, |event| println!("{event:?}"))?;
//! std::process::exit(status.into());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![deny(unsafe_code)]

mod agent;
mod connector;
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
mod ticket_keys;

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
pub use ticket_keys::TicketKeyReceiver;
// These two parse what a guest says, so the fuzzer drives them.
#[doc(hidden)]
pub use {endpoints::Endpoints, text::LineBuffer};
