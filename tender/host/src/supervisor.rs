//! The supervisor's event loop. It prints the guest's console, carries out orders, passes messages
//! between the guest and the helpers, and waits for all of them to exit. It never touches a frame,
//! and never waits for the reader of its output while they run.

use std::{
    io, mem,
    os::fd::AsFd,
    time::{Duration, Instant},
};

use pinnace_abi::ToGuest;
use pinnace_linux::Waiter;
use pinnace_sandbox::ExitStatus;
use pinnace_vfio::Passthrough;

use crate::{
    console::{DROPPED_LINES, GuestConsole},
    error::Error,
    event::{Ended, Event},
    guest::GuestProcess,
    helper::{FromHelper, Helper, MAX_HELPER_MESSAGE, Role, ToHelper},
    network::OpenTap,
    parent::{Notice, Order, Parent},
    policy,
    readiness::Readiness,
    site::WriteGuard,
    text::{LineBuffer, printable},
};

/// How long a guest that shares its ports keeps serving before it is asked to drain. In this time
/// connections that are being opened arrive, and busy clients move to other guests.
pub const HANDOVER_TIME: Duration = Duration::from_secs(1);

/// After the guest has exited, a reader that takes no output for this long is given up on.
const READER_TIMEOUT: Duration = Duration::from_millis(500);

/// How long a guest that drives a NIC has to reset its connections.
const ABORT_TIMEOUT: Duration = Duration::from_millis(200);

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
}

/// The state of the supervisor's event loop.
pub struct Supervisor {
    children: Children,
    parent: Parent,
    waiter: Waiter,
    readiness: Readiness,
    lines: LineBuffer,
    link_losses: u64,
    /// The signal that started the shutdown.
    stopped_by: Option<i32>,
    /// Whether the guest is draining because another has taken its place.
    is_replaced: bool,
    /// How long the guest has to finish once it is asked to drain.
    grace: Duration,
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
    pub fn new(
        children: Children,
        parent: Parent,
        readiness: Readiness,
        grace: Duration,
    ) -> Result<Self, Error> {
        let (Children { guest, console, helpers, taps, nics, site_guard }, waiter) =
            (&children, Waiter::new().map_err(supervise_error)?);
        let processes = helpers.iter().flat_map(|it| &it.child).chain([&guest.child]);
        let sockets = helpers.iter().map(|it| it.socket.as_fd());
        let sources = (processes.clone().map(AsFd::as_fd))
            .chain(sockets.clone())
            .chain(console.wake_source())
            .chain(taps.iter().map(|open| open.watch.as_fd()));
        for source in sources.chain([parent.as_fd()]) {
            waiter.watch(source, 0).map_err(supervise_error)?;
        }
        pinnace_output::watch(&waiter);
        let always = [
            pinnace_sandbox::base_policy(waiter.as_fd()),
            policy::supervisor(),
            pinnace_output::output_policy(),
            parent.policy(),
            console.policy(),
            site_guard.as_ref().map(|it| policy::site_guard(it.as_fd())).unwrap_or_default(),
        ];
        let policies = (always.into_iter())
            .chain(processes.map(|it| policy::child_control(it.as_fd())))
            .chain(sockets.map(policy::helper_socket))
            .chain(taps.iter().map(|open| policy::tap_watch(open.watch.as_fd())))
            .chain(taps.iter().flat_map(|it| &it.tap).map(|it| policy::tap_offloads(it.as_fd())))
            .chain(nics.iter().flat_map(Passthrough::nics).map(|it| policy::nic_reset(it.as_fd())));
        pinnace_sandbox::confine(policies)
            .map_err(|error| Error::Setup("confine the supervisor", error))?;
        Ok(Self {
            children,
            parent,
            waiter,
            readiness,
            lines: LineBuffer::default(),
            link_losses: 0,
            stopped_by: None,
            is_replaced: false,
            grace,
            drain_at: None,
            deadline: None,
            ended: None,
        })
    }

    /// Runs until the guest and all helpers have exited, or the grace period of a drain has ended.
    pub fn run(&mut self, observer: Observer<'_>) -> Result<Ended, Error> {
        let outcome = self.supervise(observer);
        if self.ended.is_none() && self.children.nics.is_some() {
            self.abort_guest();
        }
        // The guest's last lines are worth waiting for after a fault too.
        if !matches!(outcome, Err(Error::Interrupted)) {
            self.drain_output(self.deadline.unwrap_or_else(|| Instant::now() + self.grace));
        }
        match outcome {
            Err(Error::GraceExpired(_)) if self.is_replaced => {
                observer(Event::ReplacedGuestCut(self.grace));
                Ok(Ended::Exited(0))
            }
            outcome => outcome,
        }
    }

    /// Has the guest reset its connections. On any other network, the host does that when it has ended.
    fn abort_guest(&mut self) {
        let deadline = Instant::now() + ABORT_TIMEOUT;
        let mut is_running = self.children.console.send_control(ToGuest::Abort).is_ok();
        self.children.console.sleep_limit();
        while is_running && let Some(left) = deadline.checked_duration_since(Instant::now()) {
            is_running = self.waiter.wait(Some(left), drop).is_ok()
                && matches!(self.children.guest.child.try_wait(), Ok(None));
        }
    }

    /// Writes queued output for as long as it is being read, until `deadline` or an order to stop.
    fn drain_output(&mut self, deadline: Instant) {
        let mut last_write = (Instant::now(), pinnace_output::written_bytes());
        while let Some(retry) = pinnace_output::flush() {
            let (now, written) = (Instant::now(), pinnace_output::written_bytes());
            if written != last_write.1 {
                last_write = (now, written);
            }
            let left = deadline.min(last_write.0 + READER_TIMEOUT).saturating_duration_since(now);
            let is_stopped = std::iter::from_fn(|| self.parent.next_order())
                .any(|order| matches!(order, Order::Stop(_) | Order::Abort));
            if left.is_zero()
                || is_stopped
                || self.waiter.wait(Some(left.min(retry)), drop).is_err()
            {
                return;
            }
        }
    }

    fn supervise(&mut self, observer: Observer<'_>) -> Result<Ended, Error> {
        let mut release_at = Some(Instant::now() + pinnace_sandbox::RELEASE_SETUP_AFTER);
        self.parent.notify(Notice::Started);
        if !self.readiness.is_standby {
            broadcast(&self.children.helpers, &ToHelper::Accept);
        }
        loop {
            self.poll_links(observer)?;
            self.poll_guest(observer)?;
            self.poll_helpers(observer)?;
            if let Some(ended) = self.ended.filter(|_| self.children.helpers.is_empty()) {
                return Ok(ended);
            }
            self.poll_orders(observer)?;
            let now = Instant::now();
            if self.readiness.poll(now) && self.deadline.is_none() {
                self.take_clients();
            }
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
                return ended.ok_or(Error::GraceExpired(self.grace.as_secs()));
            }
            let should_release = release_at.take_if(|at| *at <= now).is_some();
            let next = [self.drain_at, self.deadline, release_at, self.readiness.deadline()]
                .into_iter()
                .flatten()
                .min();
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

    /// Gives clients to a guest that has become ready. The manager is told once that has taken effect.
    fn take_clients(&mut self) {
        let helpers = &self.children.helpers;
        if self.readiness.is_standby {
            broadcast(helpers, &ToHelper::Accept);
        }
        if !self.readiness.is_standby || helpers.iter().all(|it| it.role != Role::Network) {
            self.parent.notify(Notice::Ready);
        }
    }

    fn poll_guest(&mut self, observer: Observer<'_>) -> Result<(), Error> {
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
        let mut is_serving = false;
        let mut observe = |event: Event<'_>| {
            observer(event);
            is_serving |= matches!(event, Event::Serving(..));
            if event == Event::Reloaded {
                self.parent.notify(Notice::KeysTaken);
            }
        };
        let to_helpers = |message: &ToHelper<'_>| broadcast(helpers, message);
        console.poll(has_exited, &mut self.lines, &mut self.readiness, &mut observe, to_helpers)?;
        if is_serving {
            self.readiness.serving();
        }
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
        helpers.retain(|it| it.role != Role::Resolver);
        broadcast(helpers, &ToHelper::Finish);
        self.deadline.get_or_insert(Instant::now() + self.grace);
        Ok(())
    }

    fn poll_helpers(&mut self, observer: Observer<'_>) -> Result<(), Error> {
        for helper in mem::take(&mut self.children.helpers) {
            // The status is read first, so that the helper's last messages are not missed.
            let status = helper.try_wait().map_err(supervise_error)?;
            while let Some(message) = helper.socket.receive(&mut [0; MAX_HELPER_MESSAGE]) {
                self.handle_helper_message(&helper, message, observer)?;
            }
            match status {
                None => self.children.helpers.push(helper),
                Some(ExitStatus::Exited(0)) if self.ended.is_some() => {}
                Some(status) => return Err(helper.failure(status)),
            }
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
            FromHelper::NotReloaded(why) => {
                observer(Event::Warning(&printable(why.as_bytes())));
                self.parent.notify(Notice::KeysKept);
            }
            // A guest that asks before it has read the last reply gets no more.
            FromHelper::State(_) if self.children.console.is_backed_up() => {}
            FromHelper::State(part) => self.children.console.send_control(ToGuest::State(part))?,
            FromHelper::HasAllKeys => self.parent.notify(Notice::HasAllKeys),
            FromHelper::Accepting if self.readiness.is_standby => self.parent.notify(Notice::Ready),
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
            FromHelper::Scrape | FromHelper::Checked | FromHelper::Accepting => {}
        }
        Ok(())
    }

    fn poll_orders(&mut self, observer: Observer<'_>) -> Result<(), Error> {
        while let Some(order) = self.parent.next_order() {
            let Children { console, helpers, .. } = &mut self.children;
            match order {
                Order::Abort => return Err(Error::Interrupted),
                Order::Report => self.report(observer)?,
                Order::TicketKey(key) => console.send_control(ToGuest::TicketKey(key))?,
                Order::Stop(_) | Order::Retire { .. } | Order::ReloadKeys
                    if self.deadline.is_some() => {}
                Order::ReloadKeys if console.is_backed_up() => self.parent.notify(Notice::KeysKept),
                Order::ReloadKeys => broadcast(helpers, &ToHelper::Reload),
                Order::Stop(signal) => {
                    let hands_over = helpers.iter().any(|it| it.shares_ports);
                    if console.has_control_channel() {
                        observer(Event::Draining);
                    }
                    self.drain(signal, if hands_over { HANDOVER_TIME } else { Duration::ZERO })?;
                }
                Order::Retire { handover, grace } => {
                    (self.is_replaced, self.grace) = (true, grace);
                    self.drain(libc::SIGHUP, handover)?;
                }
            }
        }
        Ok(())
    }

    /// Sends new clients elsewhere, and has the guest drain after `handover`.
    fn drain(&mut self, signal: i32, handover: Duration) -> Result<(), Error> {
        let (Children { console, helpers, .. }, drain_at) =
            (&mut self.children, Instant::now() + handover);
        (self.drain_at, self.deadline) = (Some(drain_at), Some(drain_at + self.grace));
        self.stopped_by = Some(signal);
        broadcast(helpers, &ToHelper::Drain);
        if self.is_replaced {
            console.send_control(ToGuest::Replaced)?;
            // The exporter keeps these counts if the guest does not send its last ones.
            console.send_control(ToGuest::Scrape)?;
        }
        console.send_control(ToGuest::Leave)
    }

    fn report(&mut self, observer: Observer<'_>) -> Result<(), Error> {
        let Children { console, helpers, nics, .. } = &mut self.children;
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
