//! `pinnace switch`: the L4 switch on a Linux host.
//!
//! Each uplink has a process that touches its packets, without privileges and under
//! seccomp. The caller becomes the control process, which sees no packet. It talks to
//! clients, and undoes the changes to the host.

#![forbid(unsafe_code)]

mod control;
mod error;
mod journal;
mod metrics;
mod options;
mod packets;
mod plan;
mod settings;
mod ssh;

use std::{net::SocketAddr, path::Path};

// For the fuzzer.
#[doc(hidden)]
pub use control::usnetd;
pub use error::Error;
pub use options::{Options, Uplink, Vm, parse_pool};
use pinnace_attach::Network;
use pinnace_sandbox::{Notifier, Signals};
pub use pinnace_switch::AddressPool;

use crate::{
    control::Control,
    error::failed,
    journal::{Change, Journal},
};

/// Something that the operator may want to know.
#[derive(Clone, Copy, Debug)]
pub enum Event<'a> {
    /// An earlier switch had left changes, and they have been undone.
    Recovered,
    /// The uplink of this name is being served, with this interface for the host.
    Serving(&'a str, &'a Network, Option<&'a str>),
    /// Its metrics can be had at this address.
    Exporting(SocketAddr),
    /// Clients can join.
    Ready,
    /// Something has happened on the uplink of this name. The text may be a client's.
    Notice(&'a str, &'a str),
}

/// Runs the switch until a signal ends it.
///
/// This forks and takes over the signals. Call it from a program with one thread.
pub fn run(options: &Options, mut observer: impl FnMut(Event<'_>)) -> Result<(), Error> {
    let signals = Signals::take().map_err(failed("take over the signals"))?;
    let mut journal = Journal::open(&options.socket)?;
    // An uplink that was left shut stays so through any failure.
    let is_pin = |change: &Change| matches!(change, Change::Pin(path) if path.exists());
    if journal.undo(is_pin)? {
        observer(Event::Recovered);
    }
    let plans = plan::make(options)?;
    let exporter = options.metrics.map(|address| metrics::start(address, &options.socket));
    let exporter = exporter.transpose().map_err(failed("listen at the address of --metrics"))?;
    exporter.iter().for_each(|(_, address)| observer(Event::Exporting(*address)));
    let wanted: Vec<_> =
        plans.iter().filter(|_| options.fail_closed).map(plan::Plan::pin).collect();
    let outcome =
        Control::start(options, plans, &mut journal, &mut observer).and_then(|mut control| {
            journal
                .undo(|change| !matches!(change, Change::Pin(path) if !wanted.contains(path)))?;
            observer(Event::Ready);
            Notifier::connect().into_iter().for_each(Notifier::ready);
            control.run(&signals, &mut observer)
        });
    let undone = journal.undo(|change| outcome.is_err() && is_pin(change));
    outcome.and(undone.map(drop))
}

/// Undoes what a switch with this socket has left on the host. False if there was nothing.
pub fn clean_up(socket: &Path) -> Result<bool, Error> {
    Journal::open(socket)?.undo(|_| false)
}
