//! The manager: the first process of a run, which starts every supervisor.
//!
//! It keeps the rights that the command was started with, since a reload opens files, KVM and the
//! switch anew. So it takes nothing from a guest or from the network. Its inputs are signals, exit
//! statuses, the operator's files, and one-byte [notices](crate::parent::Notice) from the supervisors.

mod reload;
mod replica;
mod shared;
mod version;

use std::{
    io,
    os::fd::AsFd,
    path,
    time::{Duration, Instant, SystemTime},
};

use pinnace_image::Description;
use pinnace_linux::Waiter;
use pinnace_sandbox::{ExitStatus, Notifier, Signals};

use self::{
    reload::Reload,
    replica::{Slot, Spawner, SupervisorProcess},
    shared::Shared,
    version::Version,
};
use crate::{
    error::Error,
    event::Event,
    parent::Order,
    source::{Guest, RunOptions, Source, Watcher},
    status::{Status, StatusSocket},
    ticket_keys::TicketKeys,
};

fn manage_error(error: io::Error) -> Error {
    Error::Setup("manage the guests", error)
}

/// Runs `guest`, and those that replace it, until the last has ended. Returns the first exit status
/// of a serving guest that is not 0.
///
/// This forks and takes over the signals. Call it from a program with one thread.
pub fn run(
    guest: Guest,
    options: &RunOptions,
    source: &dyn Source,
    watcher: Option<Box<dyn Watcher>>,
) -> Result<u8, Error> {
    let (signals, waiter) =
        (Signals::take().map_err(manage_error)?, Waiter::new().map_err(manage_error)?);
    pinnace_output::share_with_children().map_err(manage_error)?;
    let mut guest = Some(guest);
    let shared = Shared::open(&mut guest, options, &waiter, &|event| {
        source.show(event, &Description::default(), 0)
    })?;
    let socket = StatusSocket::listen().map_err(manage_error)?;
    for source in
        [signals.as_fd(), socket.as_fd()].into_iter().chain(watcher.as_deref().map(AsFd::as_fd))
    {
        waiter.watch(source, 0).map_err(manage_error)?;
    }
    let mut spawner = Spawner { source, waiter, shared, ticket_keys: TicketKeys::default() };
    let start = |replica| spawner.spawn(&mut guest, replica, false).map(Slot::running);
    let slots = (0..options.replicas).map(start).collect::<Result<_, _>>()?;
    // The image is hashed while the guests boot.
    let current = guest.as_ref().map(Version::of).unwrap_or(Err(io::ErrorKind::NotFound.into()));
    drop(guest);
    let mut manager = Manager {
        options,
        slots,
        retired: Vec::new(),
        reload: None,
        spawner,
        signals,
        socket,
        watcher,
        notifier: Notifier::connect(),
        current: current.map_err(manage_error)?,
        previous: None,
        has_signal: false,
        changed_at: None,
        release_at: None,
        counts: Status::default(),
        is_stopping: false,
        exit_status: 0,
    };
    manager.export();
    while !manager.poll()? {}
    manager.spawner.shared.close();
    Ok(manager.exit_status)
}

struct Manager<'a> {
    options: &'a RunOptions,
    /// The replicas of the image that serves.
    slots: Vec<Slot>,
    /// The supervisors of guests that have been replaced, or whose reload has failed.
    retired: Vec<SupervisorProcess>,
    reload: Option<Reload>,
    spawner: Spawner<'a>,
    signals: Signals,
    socket: StatusSocket,
    watcher: Option<Box<dyn Watcher>>,
    /// The service manager, until it has been told that start-up is complete.
    notifier: Option<Notifier>,
    current: Version,
    previous: Option<Version>,
    /// Whether SIGHUP has come since the last reload began.
    has_signal: bool,
    /// When the watcher first saw a change since the last reload began.
    changed_at: Option<Instant>,
    release_at: Option<Instant>,
    /// The counts of reloads and restarts.
    counts: Status,
    is_stopping: bool,
    exit_status: u8,
}

impl Manager<'_> {
    /// Handles what has happened, and waits for more. Returns true when the run is over.
    fn poll(&mut self) -> Result<bool, Error> {
        self.poll_signals();
        self.poll_children();
        self.poll_reload();
        self.start_due_guests();
        if self.slots.iter().all(|it| it.process.as_ref().is_some_and(|it| it.is_ready)) {
            self.notifier.take().into_iter().for_each(Notifier::ready);
        }
        let is_empty = self.slots.iter().all(|it| it.process.is_none() && it.start_at.is_none());
        if is_empty && self.reload.is_none() && self.retired.is_empty() {
            return Ok(true);
        }
        let has_clients = self.answer_clients();
        let key_interval = self.poll_ticket_keys()?;
        let now = Instant::now();
        if self.release_at.take_if(|at| *at <= now).is_some() {
            pinnace_sandbox::release_free_memory();
            pinnace_sandbox::release_setup_pages();
        }
        let starts = self.slots.iter().filter_map(|it| it.start_at).filter(|_| self.may_start());
        let next = starts.chain(self.release_at).chain(self.reload_deadline()).min();
        let limits = [
            next.map(|at| at.saturating_duration_since(now)),
            has_clients.then_some(Duration::ZERO),
            key_interval,
            pinnace_output::flush(),
        ];
        self.spawner.waiter.wait(limits.into_iter().flatten().min(), drop).map_err(manage_error)?;
        Ok(false)
    }

    fn show(&self, event: Event<'_>) {
        self.spawner.source.show(event, &Description::default(), 0);
    }

    fn serving(&self) -> impl Iterator<Item = &SupervisorProcess> {
        self.slots.iter().flat_map(|it| &it.process)
    }

    fn poll_signals(&mut self) {
        while let Some(signal) = self.signals.next() {
            match signal {
                libc::SIGHUP if self.is_stopping => {
                    self.socket.begin_reload();
                    self.cancel_reload();
                }
                libc::SIGHUP => self.ask_for_reload(),
                libc::SIGUSR1 => self.serving().for_each(|it| it.order(Order::Report)),
                _ if self.is_stopping => {
                    self.serving().chain(&self.retired).for_each(|it| it.order(Order::Abort))
                }
                _ => self.stop(signal),
            }
        }
        if self.watcher.as_mut().is_some_and(|it| it.has_changed()) {
            self.changed_at.get_or_insert_with(Instant::now);
        }
    }

    /// Drains every guest, and starts no other.
    fn stop(&mut self, signal: i32) {
        if std::mem::replace(&mut self.is_stopping, true) {
            return;
        }
        self.cancel_reload();
        self.spawner.shared.keep_ports(0);
        self.slots.iter_mut().for_each(|it| it.start_at = None);
        self.serving().for_each(|it| it.order(Order::Stop(signal)));
    }

    /// Ends the run with `status`, so that a service manager sees the failure.
    fn fail(&mut self, status: u8) {
        self.exit_status = if self.exit_status == 0 { status } else { self.exit_status };
        self.stop(libc::SIGTERM);
    }

    fn poll_children(&mut self) {
        if let Some((helper, status)) = self.spawner.shared.ended_helper() {
            // One that has exited has said why.
            if let ExitStatus::Killed(_) = status {
                self.spawner.source.report(helper.failure(status));
            }
            self.fail(1);
        }
        self.retired.retain_mut(|it| it.poll().is_none());
        for index in 0..self.slots.len() {
            let slot = &mut self.slots[index];
            let Some(process) = &mut slot.process else { continue };
            let Some(status) = process.poll() else { continue };
            // A mistake in the flags or the host's set-up would only be repeated.
            let has_run = process.is_started || !slot.delay.is_zero();
            match status {
                ExitStatus::Exited(0) => slot.process = None,
                ExitStatus::Exited(status) => self.handle_death(index, status, has_run),
                ExitStatus::Killed(signal) => {
                    let error =
                        Error::Helper(format!("the supervisor was killed by signal {signal}"));
                    let status = self.spawner.source.report(error);
                    self.handle_death(index, status, true);
                }
            }
        }
    }

    fn handle_death(&mut self, index: usize, status: u8, may_restart: bool) {
        if self.options.restarts && may_restart && !self.is_stopping {
            let delay = self.slots[index].back_off();
            self.show(Event::Restarting(delay));
        } else {
            self.slots[index].process = None;
            self.fail(status);
        }
    }

    /// Whether a guest of the current image can start, since no other may hold its devices.
    fn may_start(&self) -> bool {
        !self.current.is_exclusive || self.reload.is_none() && self.retired.is_empty()
    }

    fn start_due_guests(&mut self) {
        for (index, replica) in (0..self.slots.len()).zip(0..) {
            let is_due = |at: &mut Instant| *at <= Instant::now();
            if !self.may_start() || self.slots[index].start_at.take_if(is_due).is_none() {
                continue;
            }
            let guest = self.current.prepare(self.spawner.source).map_err(Error::Helper);
            match guest.and_then(|guest| self.restart(guest, replica)) {
                Ok(process) => self.slots[index].process = Some(process),
                Err(error) => {
                    let status = self.spawner.source.report(error);
                    self.handle_death(index, status, true);
                }
            }
        }
    }

    fn restart(&mut self, guest: Guest, replica: u8) -> Result<SupervisorProcess, Error> {
        let version = Version::of(&guest).map_err(manage_error)?;
        if version.hash != self.current.hash {
            return Err(Error::Helper(
                "the image file has been written over; reload to serve what it holds now".into(),
            ));
        }
        self.current.start_time = version.start_time;
        let process = self.spawner.spawn(&mut Some(guest), replica, true)?;
        self.counts.restarts += 1;
        self.export();
        Ok(process)
    }

    /// Gives replicas the keys that let each resume the others' TLS sessions. Returns when to call again.
    fn poll_ticket_keys(&mut self) -> Result<Option<Duration>, Error> {
        if self.options.replicas < 2 {
            return Ok(None);
        }
        let starting = self.reload.iter().flat_map(Reload::candidates);
        let all = self.slots.iter().flat_map(|it| &it.process).chain(starting);
        let all = Vec::from_iter(all);
        let send = |key| all.iter().for_each(|it| it.order(Order::TicketKey(key)));
        self.spawner.ticket_keys.poll(SystemTime::now(), send).map_err(manage_error)?;
        Ok(Some(TicketKeys::POLL_INTERVAL))
    }

    fn status(&self) -> Status {
        Status {
            name: self.current.name.clone(),
            hash: self.current.hash.clone(),
            start_time: self.current.start_time,
            path: self
                .options
                .path
                .as_ref()
                .and_then(|it| Some(path::absolute(it).ok()?.to_str()?.into())),
            previous_hash: self.previous.as_ref().map(|it| it.hash.clone()),
            guests: self.serving().count(),
            draining: self.retired.len(),
            ..self.counts.clone()
        }
    }

    fn answer_clients(&mut self) -> bool {
        let versions = [&self.current].into_iter().chain(&self.previous);
        let (status, files) = (self.status(), Vec::from_iter(versions.map(|it| it.file.as_fd())));
        self.socket.answer(&status, &files)
    }

    /// Brings the manager's own metrics up to date, after a start or a reload.
    fn export(&mut self) {
        self.spawner.shared.export(&self.status());
        self.release_at = Some(Instant::now() + pinnace_sandbox::RELEASE_SETUP_AFTER);
    }
}
