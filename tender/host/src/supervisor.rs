//! The supervisor's event loop. It prints the guest's console, acts on signals, passes messages
//! between the guest and the helpers, and waits for all of them to exit. It never touches a frame,
//! and never waits for the reader of its output while they run.

use std::{
    io, mem,
    os::fd::AsFd,
    time::{Duration, Instant},
};

use pinnace_abi::ToGuest;
use pinnace_linux::Waiter;
use pinnace_sandbox::{ExitStatus, Notifier, Signals};
use pinnace_vfio::Passthrough;

use crate::{
    console::{DROPPED_LINES, GuestConsole},
    error::Error,
    event::{Ended, Event},
    guest::GuestProcess,
    helper::{FromHelper, Helper, MAX_HELPER_MESSAGE, Role, ToHelper},
    network::OpenTap,
    policy,
    site::WriteGuard,
    text::{LineBuffer, printable},
    ticket_keys::TicketKeyReceiver,
};

/// How long a guest that shares its ports keeps serving before it is asked to drain. In this time
/// connections that are being opened arrive, and busy clients move to other guests.
const HANDOVER_TIME: Duration = Duration::from_secs(1);

/// How long after its start the supervisor releases the pages of its set-up code.
const RELEASE_SETUP_AFTER: Duration = Duration::from_millis(250);

/// After the guest has exited, a reader that takes no output for this long is given up on.
const READER_TIMEOUT: Duration = Duration::from_millis(500);

type Observer<'a> = &'a mut dyn FnMut(Event<'_>);

/// The processes that a supervisor waits for, and the resources that must outlive them.
pub struct Children {
    pub guest: GuestProcess,
    pub console: GuestConsole,
    /// The helpers that are still running.
    pub helpers: Vec<Helper>,
    pub taps: Vec<OpenTap>,
    /// Dropped after `guest`, so that the NICs are reset only when nothing can start them again.
    pub nics: Option<Passthrough>,
    /// Dropped after `guest` and `helpers`, since dropping it lets a writer change the image file.
    pub site_guard: Option<WriteGuard>,
    /// For a replica, where its guest's ticket keys come from.
    pub ticket_keys: Option<TicketKeyReceiver>,
    /// Whether start-up is complete only once the guest listens on a port.
    pub serves: bool,
}

/// The state of the supervisor's event loop.
pub struct Supervisor {
    children: Children,
    signals: Signals,
    waiter: Waiter,
    /// The service manager, until it has been told that start-up is complete.
    notifier: Option<Notifier>,
    lines: LineBuffer,
    link_losses: u64,
    /// The signal that started the shutdown.
    stopped_by: Option<i32>,
    /// When the guest is to be asked to drain.
    drain_at: Option<Instant>,
    /// When the drain must be over.
    deadline: Option<Instant>,
    ended: Option<Ended>,
}

fn supervise_error(error: io::Error) -> Error {
    Error::Setup("watch the guest", error)
}

/// Sends `message` to each helper that it concerns.
fn broadcast(helpers: &[Helper], message: &ToHelper<'_>) {
    helpers.iter().filter(|it| it.role.accepts(message)).for_each(|it| it.socket.send(message));
}

impl Supervisor {
    /// Confines this process to the system calls that supervising `children` needs.
    pub fn new(children: Children, signals: Signals) -> Result<Self, Error> {
        let (Children { guest, console, helpers, taps, nics, site_guard, ticket_keys, .. }, waiter) =
            (&children, Waiter::new().map_err(supervise_error)?);
        let notifier = Notifier::connect();
        let sources = [signals.as_fd(), guest.child.as_fd()]
            .into_iter()
            .chain(console.wake_source())
            .chain(ticket_keys.as_ref().map(AsFd::as_fd))
            .chain(helpers.iter().flat_map(|it| [it.child.as_fd(), it.socket.as_fd()]));
        for source in sources.chain(taps.iter().map(|open| open.watch.as_fd())) {
            waiter.watch(source, 0).map_err(supervise_error)?;
        }
        pinnace_output::watch(&waiter);
        let always = [
            pinnace_sandbox::base_policy(waiter.as_fd()),
            policy::supervisor(signals.as_fd()),
            pinnace_output::output_policy(),
            policy::child_control(guest.child.as_fd()),
            console.policy(),
            site_guard.as_ref().map(|it| policy::site_guard(it.as_fd())).unwrap_or_default(),
            ticket_keys.as_ref().map(|it| policy::helper_socket(it.as_fd())).unwrap_or_default(),
            notifier.as_ref().map(|it| policy::doorbell(it.as_fd())).unwrap_or_default(),
        ];
        let helpers = helpers.iter().flat_map(|it| {
            [policy::child_control(it.child.as_fd()), policy::helper_socket(it.socket.as_fd())]
        });
        let taps = taps.iter().map(|open| policy::tap_watch(open.tap.as_fd(), open.watch.as_fd()));
        let nics = nics.iter().flat_map(Passthrough::nics).map(|it| policy::nic_reset(it.as_fd()));
        pinnace_sandbox::confine(always.into_iter().chain(helpers).chain(taps).chain(nics))
            .map_err(|error| Error::Setup("confine the supervisor", error))?;
        Ok(Self {
            children,
            signals,
            waiter,
            notifier,
            lines: LineBuffer::default(),
            link_losses: 0,
            stopped_by: None,
            drain_at: None,
            deadline: None,
            ended: None,
        })
    }

    /// Runs until the guest and all helpers have exited. After SIGTERM or SIGINT they have `grace`
    /// to do so.
    pub fn run(&mut self, grace: Duration, observer: Observer<'_>) -> Result<Ended, Error> {
        let outcome = self.supervise(grace, observer);
        // The guest's last lines are worth waiting for after a fault too.
        if !matches!(outcome, Err(Error::Interrupted)) {
            self.drain_output(self.deadline.unwrap_or_else(|| Instant::now() + grace));
        }
        outcome
    }

    /// Writes queued output for as long as it is being read, until `deadline` or a signal to stop.
    fn drain_output(&mut self, deadline: Instant) {
        let mut last_write = (Instant::now(), pinnace_output::written_bytes());
        while let Some(retry) = pinnace_output::flush() {
            let (now, written) = (Instant::now(), pinnace_output::written_bytes());
            if written != last_write.1 {
                last_write = (now, written);
            }
            let left = deadline.min(last_write.0 + READER_TIMEOUT).saturating_duration_since(now);
            let is_stopped = std::iter::from_fn(|| self.signals.next())
                .any(|signal| matches!(signal, libc::SIGTERM | libc::SIGINT));
            if left.is_zero()
                || is_stopped
                || self.waiter.wait(Some(left.min(retry)), drop).is_err()
            {
                return;
            }
        }
    }

    fn supervise(&mut self, grace: Duration, observer: Observer<'_>) -> Result<Ended, Error> {
        let mut release_at = Some(Instant::now() + RELEASE_SETUP_AFTER);
        let mut notifier = self.notifier.take();
        notifier.take_if(|_| !self.children.serves).into_iter().for_each(Notifier::ready);
        let observer = &mut |event: Event<'_>| {
            observer(event);
            notifier
                .take_if(|_| matches!(event, Event::Serving(..)))
                .into_iter()
                .for_each(Notifier::ready);
        };
        loop {
            self.poll_links(observer)?;
            self.poll_guest(grace, observer)?;
            self.poll_ticket_keys()?;
            self.poll_helpers(observer)?;
            if let Some(ended) = self.ended.filter(|_| self.children.helpers.is_empty()) {
                return Ok(ended);
            }
            self.poll_signals(grace, observer)?;
            let now = Instant::now();
            if self.drain_at.take_if(|at| *at <= now).is_some() {
                self.children.console.send_control(ToGuest::Drain)?;
                if !self.children.console.has_control_channel() {
                    self.children.guest.child.signal(libc::SIGKILL);
                    // The grace period starts again, for the helpers, when the guest has exited.
                    self.deadline = None;
                }
            }
            if self.deadline.is_some_and(|deadline| deadline <= now) {
                let ended = self.ended.filter(|&ended| ended != Ended::Exited(0));
                return ended.ok_or(Error::GraceExpired(grace.as_secs()));
            }
            let should_release = release_at.take_if(|at| *at <= now).is_some();
            let next = [self.drain_at, self.deadline, release_at].into_iter().flatten().min();
            let retry = pinnace_output::flush();
            self.children.console.report_lost_lines()?;
            let left = next.map(|at| at.saturating_duration_since(now));
            let left =
                [left, retry, self.children.console.sleep_limit()].into_iter().flatten().min();
            if should_release {
                pinnace_sandbox::release_setup_pages();
            }
            self.waiter.wait(left, drop).map_err(supervise_error)?;
        }
    }

    fn poll_guest(&mut self, grace: Duration, observer: Observer<'_>) -> Result<(), Error> {
        let Children { guest, console, helpers, site_guard, .. } = &mut self.children;
        // The status is read first, so that the poll below sees the guest's last output.
        let status = if self.ended.is_none() {
            guest.child.try_wait().map_err(supervise_error)?
        } else {
            None
        };
        if status.is_some() {
            pinnace_output::expect_last_lines();
        }
        let has_exited = status.is_some() || self.ended.is_some();
        console
            .poll(has_exited, &mut self.lines, observer, |message| broadcast(helpers, message))?;
        let Some(status) = status else { return Ok(()) };
        self.lines.finish(|line| observer(Event::Console(line)));
        self.ended = Some(match (status, self.stopped_by) {
            (ExitStatus::Killed(libc::SIGKILL), Some(signal)) if !console.has_control_channel() => {
                Ended::Stopped(signal)
            }
            (ExitStatus::Killed(libc::SIGKILL), _)
                if site_guard.as_ref().is_some_and(WriteGuard::has_fired) =>
            {
                return Err(Error::ImageChanged);
            }
            _ => Ended::Exited(guest.outcome(status)?),
        });
        broadcast(helpers, &ToHelper::Finish);
        self.deadline.get_or_insert(Instant::now() + grace);
        Ok(())
    }

    fn poll_ticket_keys(&mut self) -> Result<(), Error> {
        let Children { ticket_keys, console, .. } = &mut self.children;
        while let Some(key) = ticket_keys.as_ref().and_then(TicketKeyReceiver::receive) {
            console.send_control(ToGuest::TicketKey(key))?;
        }
        Ok(())
    }

    fn poll_helpers(&mut self, observer: Observer<'_>) -> Result<(), Error> {
        for helper in mem::take(&mut self.children.helpers) {
            // The status is read first, so that the helper's last messages are not missed.
            let status = helper.child.try_wait().map_err(supervise_error)?;
            while let Some(message) = helper.socket.receive(&mut [0; MAX_HELPER_MESSAGE]) {
                self.handle_helper_message(&helper, message, observer)?;
            }
            let how = match status {
                None => {
                    self.children.helpers.push(helper);
                    continue;
                }
                Some(ExitStatus::Exited(0)) if self.ended.is_some() => continue,
                Some(ExitStatus::Exited(status)) => format!("exited with status {status}"),
                Some(ExitStatus::Killed(signal)) => format!("was killed by signal {signal}"),
            };
            return Err(Error::Helper(format!("the {} {how}", helper.role.name())));
        }
        Ok(())
    }

    fn handle_helper_message(
        &mut self,
        sender: &Helper,
        message: FromHelper<'_>,
        observer: Observer<'_>,
    ) -> Result<(), Error> {
        match message {
            FromHelper::Switch(up) => {
                self.link_losses += u64::from(!up);
                observer(if up { Event::SwitchBack } else { Event::SwitchLost });
                self.children.console.send_control(ToGuest::Link { up })?;
            }
            FromHelper::Refused(why) => observer(Event::SwitchRefused(&printable(why.as_bytes()))),
            FromHelper::Counter(name, value) => {
                observer(Event::Counter(&printable(name.as_bytes()), value))
            }
            FromHelper::Failed(why) => return Err(Error::Helper(printable(why.as_bytes()))),
            FromHelper::Warning(text) => observer(Event::Warning(&printable(text.as_bytes()))),
            FromHelper::Secrets(part) => {
                self.children.console.send_control(ToGuest::Secrets(part))?
            }
            FromHelper::Scrape
                if sender.role == Role::Metrics && !self.children.console.is_backed_up() =>
            {
                pinnace_output::flush();
                self.children.console.report_lost_lines()?;
                let uncounted = self.children.console.uncounted_lines();
                sender.socket.send(&ToHelper::UncountedLines(uncounted));
                self.children.console.send_control(ToGuest::Scrape)?
            }
            FromHelper::Scrape | FromHelper::Checked => {}
        }
        Ok(())
    }

    fn poll_signals(&mut self, grace: Duration, observer: Observer<'_>) -> Result<(), Error> {
        let Children { console, helpers, nics, .. } = &mut self.children;
        while let Some(signal) = self.signals.next() {
            if signal == libc::SIGHUP {
                if self.deadline.is_none() && !console.is_backed_up() {
                    broadcast(helpers, &ToHelper::Reload);
                }
            } else if signal == libc::SIGUSR1 {
                pinnace_output::flush();
                console.report_lost_lines()?;
                console.send_control(ToGuest::Report)?;
                if !console.has_control_channel() {
                    observer(Event::Counter(DROPPED_LINES, console.uncounted_lines()));
                }
                if self.ended.is_none() {
                    broadcast(helpers, &ToHelper::Report);
                }
                if nics.is_none() {
                    observer(Event::Counter("link_losses", self.link_losses));
                }
            } else if self.deadline.is_some() {
                return Err(Error::Interrupted);
            } else {
                let hands_over = helpers.iter().any(|it| it.shares_ports);
                let drain_at =
                    Instant::now() + if hands_over { HANDOVER_TIME } else { Duration::ZERO };
                (self.drain_at, self.deadline) = (Some(drain_at), Some(drain_at + grace));
                self.stopped_by = Some(signal);
                broadcast(helpers, &ToHelper::Drain);
                console.send_control(ToGuest::Leave)?;
                if console.has_control_channel() {
                    observer(Event::Draining);
                }
            }
        }
        Ok(())
    }

    fn poll_links(&mut self, observer: Observer<'_>) -> Result<(), Error> {
        for OpenTap { name, watch, is_up, .. } in &mut self.children.taps {
            while let Some(up) = watch.next_state().map_err(supervise_error)? {
                if mem::replace(is_up, up) != up {
                    self.link_losses += u64::from(!up);
                    observer(if up { Event::LinkUp(name) } else { Event::LinkDown(name) });
                    self.children.console.send_control(ToGuest::Link { up })?;
                }
            }
        }
        Ok(())
    }
}
