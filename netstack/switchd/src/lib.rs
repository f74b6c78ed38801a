//! `pinnace switch`: the L4 switch on a Linux host.
//!
//! Each uplink has a process that touches its packets, without privileges and under
//! seccomp. The caller becomes the control process, which sees no packet. It talks to
//! clients, and undoes the changes to the host.

#![forbid(unsafe_code)]

mod control;
mod error;
mod journal;
mod options;
mod packets;
mod plan;
mod settings;
mod ssh;

use std::path::Path;

pub use error::Error;
pub use options::{Options, Uplink, Vm, interface_name, parse_pool};
use pinnace_attach::Network;
use pinnace_sandbox::Signals;
pub use pinnace_switch::AddressPool;

use crate::{control::Control, error::failed, journal::Journal};

/// Something that the operator may want to know.
#[derive(Clone, Copy, Debug)]
pub enum Event<'a> {
    /// An earlier switch had left changes, and they have been undone.
    Recovered,
    /// The uplink of this name is being served, with this interface for the host.
    Serving(&'a str, &'a Network, Option<&'a str>),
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
    // Checked first, so that a mistake in the options leaves a closed uplink closed.
    let plans = plan::make(options)?;
    let (recovered, hooks) = journal.undo()?;
    if recovered {
        observer(Event::Recovered);
    }
    let started = Control::start(options, plans, hooks, &mut journal, &mut observer);
    let outcome = started.and_then(|mut control| control.run(&signals, &mut observer));
    if outcome.is_err() && options.fail_closed && journal.has_pins() {
        return outcome;
    }
    let undone = journal.undo().map(drop);
    outcome.and(undone)
}

/// Undoes what a switch with this socket has left on the host. False if there was nothing.
pub fn clean_up(socket: &Path) -> Result<bool, Error> {
    Journal::open(socket)?.undo().map(|(recovered, _)| recovered)
}
