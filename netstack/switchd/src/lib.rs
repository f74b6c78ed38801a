//! `pinnace switch`: runs the L4 switch of `pinnace-switch` on a Linux host.
//!
//! The switch lets the host's kernel, guests, programs and VMs share an uplink and its IP
//! addresses. Each of them is an *endpoint*, and gets only the packets for its own ports and flows.
//!
//! # Processes
//!
//! - Each uplink has a *packet process*, which forwards its frames without privileges and under
//!   seccomp. With `--workers` it has several, each with some of its queues.
//! - The caller of [`run`] becomes the *control process*, which sees no packet. It follows the
//!   host's addresses and routes, serves clients on a Unix socket, in the protocol of `pinnace-attach` or of usnetd, and turns their requests into
//!   commands for the packet processes.
//! - With `--metrics`, a confined *exporter* asks for the status as any client does, and serves it
//!   to Prometheus.
//!
//! # Order of calls
//!
//! Build [`Options`], add usnetd's settings with [`Options::add_settings`], and call [`run`], which:
//!
//! 1. locks the journal beside the socket, and undoes what a crashed switch has left;
//! 2. plans each uplink, and refuses what cannot work before it changes anything;
//! 3. starts the processes, and records each change to the host in the journal before it is made;
//! 4. reports [`Event::Ready`], and serves until `SIGTERM`, `SIGINT` or the failure of an uplink;
//! 5. saves the flows for the next switch, and undoes the changes in the journal.
//!
//! [`clean_up`] does only the first step, and also opens an uplink that was left closed.

#![forbid(unsafe_code)]

mod connections;
mod control;
mod error;
mod event;
mod host;
mod journal;
mod metrics;
mod options;
mod packets;
mod plan;
mod settings;
mod ssh;
mod uplink_kind;

use std::path::Path;

// For the fuzzer.
#[doc(hidden)]
pub use control::usnetd;
pub use error::Error;
pub use event::Event;
pub use options::{Options, Uplink, Vm, parse_pool};
use pinnace_sandbox::{Notifier, Signals};
pub use pinnace_switch::AddressPool;

use crate::{
    control::Control,
    error::host_error,
    journal::{Change, Journal},
};

/// Runs the switch until a signal ends it.
///
/// This forks, and takes over signal handling. Call it from a program that has one thread.
pub fn run(options: &Options, mut observer: impl FnMut(Event<'_>)) -> Result<(), Error> {
    let signals = Signals::take().map_err(host_error("take over the signals"))?;
    let mut journal = Journal::open(&options.socket)?;
    // An uplink that `--fail-closed` left closed stays closed, even if this start fails.
    let is_pin = |change: &Change| matches!(change, Change::Pin(path) if path.exists());
    if journal.undo(is_pin)? {
        observer(Event::Recovered);
    }
    let mut uplinks = options.uplinks.clone();
    let choices = uplinks.iter_mut().map(|uplink| uplink_kind::resolve(uplink, options));
    let choices = choices.collect::<Result<Vec<_>, _>>()?;
    let options = &Options { uplinks, ..options.clone() };
    let plans = plan::plan_all(options)?;
    choices.iter().flatten().for_each(|choice| observer(Event::Chosen(choice)));
    let exporter = options.metrics.map(|address| metrics::start(address, &options.socket));
    let exporter =
        exporter.transpose().map_err(host_error("listen at the address of --metrics"))?;
    exporter.iter().for_each(|(_, address)| observer(Event::Exporting(*address)));
    let wanted_pins: Vec<_> =
        plans.iter().filter(|_| options.fail_closed).map(plan::Plan::pin_path).collect();
    let result =
        Control::start(options, plans, &mut journal, &mut observer).and_then(|mut control| {
            journal.undo(
                |change| !matches!(change, Change::Pin(path) if !wanted_pins.contains(path)),
            )?;
            observer(Event::Ready);
            Notifier::connect().into_iter().for_each(Notifier::ready);
            let result = control.run(&signals, &mut observer);
            control.hand_over(&mut observer);
            result
        });
    let has_failed = !matches!(result, Ok(()) | Err(Error::Unconfirmed(_)));
    let undone = journal.undo(|change| has_failed && is_pin(change));
    result.and(undone.map(drop))
}

/// Undoes what a switch with this socket has left on the host. Returns whether there was anything.
pub fn clean_up(socket: &Path) -> Result<bool, Error> {
    let mut journal = Journal::open(socket)?;
    control::remove_saved_flows(socket);
    journal.undo(|_| false)
}
