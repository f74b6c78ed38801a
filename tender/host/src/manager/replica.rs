//! The manager's handle on a supervisor, and the slot that starts one again when it dies.

use std::{
    io,
    os::fd::AsFd,
    time::{Duration, Instant},
};

use pinnace_image::Description;
use pinnace_linux::Waiter;
use pinnace_sandbox::{Child, ExitStatus};

use super::shared::Shared;
use crate::{
    error::Error,
    event::Ended,
    helper::HelperSocket,
    native::{self, Inherited},
    parent::{Notice, Order, Parent},
    solo5,
    source::{Guest, Source},
    ticket_keys::TicketKeys,
};

/// The delay before a restart doubles from the first of these to the second. It is reset by a guest
/// that runs for as long as the second.
const MIN_DELAY: Duration = Duration::from_millis(100);
const MAX_DELAY: Duration = Duration::from_secs(30);

/// A running supervisor. Dropping this ends it.
pub struct SupervisorProcess {
    socket: HelperSocket,
    child: Child,
    since: Instant,
    pub is_started: bool,
    pub is_ready: bool,
    pub has_all_keys: bool,
    /// Whether the guest has taken new keys, once it has answered an order to reload them.
    pub took_keys: Option<bool>,
}

/// What is needed to start supervisors.
pub struct Spawner<'a> {
    pub source: &'a dyn Source,
    pub waiter: Waiter,
    pub shared: Shared,
    pub ticket_keys: TicketKeys,
}

impl Spawner<'_> {
    /// Forks the supervisor of one replica.
    pub fn spawn(
        &mut self,
        guest: &mut Option<Guest>,
        replica: u8,
        is_standby: bool,
    ) -> Result<SupervisorProcess, Error> {
        let failed = |error| Error::Setup("start the supervisor", error);
        let (socket, theirs) = HelperSocket::pair().map_err(failed)?;
        let missing = || failed(io::ErrorKind::NotFound.into());
        let (network, exporter) = self.shared.lend(guest.as_ref().ok_or_else(missing)?, replica)?;
        let inherited =
            Inherited { parent: Parent::Manager(theirs), network, exporter, is_standby };
        let child = Child::fork(|| {
            self.ticket_keys.erase();
            pinnace_output::forget_inherited();
            // The child takes its own copy, and the manager's stays for the next replica.
            let outcome = guest.take().map(|it| supervise(it, inherited, self.source, replica));
            let status = match outcome.unwrap_or_else(|| Err(missing())) {
                Ok(Ended::Exited(status)) => status,
                Ok(Ended::Stopped(_)) => 0,
                Err(error) => self.source.report(error),
            };
            pinnace_output::finish();
            status
        });
        let child = child.map_err(failed)?;
        self.waiter.watch(&child, 0).and(self.waiter.watch(&socket, 0)).map_err(failed)?;
        self.ticket_keys.current().for_each(|key| socket.send(&Order::TicketKey(key)));
        let since = Instant::now();
        Ok(SupervisorProcess {
            socket,
            child,
            since,
            is_started: false,
            is_ready: false,
            has_all_keys: false,
            took_keys: None,
        })
    }
}

/// The supervisor's main function.
fn supervise(
    guest: Guest,
    inherited: Inherited<'_>,
    source: &dyn Source,
    replica: u8,
) -> Result<Ended, Error> {
    let Inherited { parent, network, exporter, .. } = &inherited;
    let mut kept = vec![parent.as_fd(), guest.file().as_fd()];
    kept.extend(network.listeners.iter().map(|(listener, _)| listener.as_fd()));
    kept.extend(network.tap.iter().map(|(_, pump)| pump).chain(exporter).map(AsFd::as_fd));
    pinnace_sandbox::close_own_except(&kept)
        .and_then(|()| Ok(rustix::thread::set_name(c"pinnace-super")?))
        .map_err(|error| Error::Setup("start the supervisor", error))?;
    match guest {
        Guest::Native { image, options, mut secrets } => {
            let description = image.manifest.description.clone();
            let secrets = secrets.as_deref_mut().map(|it| it as _);
            native::supervise(*image, &options, secrets, inherited, |event| {
                source.show(event, &description, replica)
            })
        }
        Guest::Solo5 { image, options, file, .. } => {
            drop(file);
            solo5::supervise(image, &options, inherited.parent, |event| {
                source.show(event, &Description::default(), replica)
            })
        }
    }
}

impl SupervisorProcess {
    pub fn order(&self, order: Order) {
        self.socket.send(&order);
    }

    /// Takes the supervisor's notices, and returns how it has ended, if it has.
    pub fn poll(&mut self) -> Option<ExitStatus> {
        // The status is read first, so that the last notices are not missed.
        let status = self.child.try_wait().unwrap_or(Some(ExitStatus::Exited(1)));
        while let Some(notice) = Notice::receive(&self.socket) {
            match notice {
                Notice::Started => self.is_started = true,
                Notice::Ready => self.is_ready = true,
                Notice::HasAllKeys => self.has_all_keys = true,
                Notice::KeysTaken => self.took_keys = Some(true),
                Notice::KeysKept => self.took_keys = Some(false),
            }
        }
        status
    }
}

/// The place of one replica of the image that serves.
#[derive(Default)]
pub struct Slot {
    pub process: Option<SupervisorProcess>,
    /// When to start a guest in this slot, which is empty.
    pub start_at: Option<Instant>,
    /// The delay before the latest restart, or zero if there has been none.
    pub delay: Duration,
}

impl Slot {
    pub fn running(process: SupervisorProcess) -> Self {
        Self { process: Some(process), ..Self::default() }
    }

    /// Empties the slot, and sets when to fill it again. Returns the delay.
    pub fn back_off(&mut self) -> Duration {
        let ran_long = self.process.take().is_some_and(|it| it.since.elapsed() >= MAX_DELAY);
        self.delay =
            if ran_long { MIN_DELAY } else { (2 * self.delay).clamp(MIN_DELAY, MAX_DELAY) };
        self.start_at = Some(Instant::now() + self.delay);
        self.delay
    }
}
