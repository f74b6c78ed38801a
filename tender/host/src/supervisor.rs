//! The supervisor's loop: passes on the guest's text and the operator's signals, and
//! sees the other processes out. It never touches a frame.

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
    console::GuestConsole,
    error::Error,
    event::{Ended, Event},
    guest::GuestProcess,
    helper::{FromHelper, Helper, MAX_HELPER_MESSAGE, ToHelper},
    network::OpenTap,
    policy,
    site::WriteGuard,
    text::{LineBuffer, printable},
};

/// Before a guest that shares its ports is asked to drain, clients that are on their way
/// get this long to arrive, and busy ones to move.
const HANDOVER: Duration = Duration::from_secs(1);

/// By this time after its start, the supervisor has run all the code that it needs only once.
const SETTLED: Duration = Duration::from_millis(250);

type Observer<'a> = &'a mut dyn FnMut(Event<'_>);

/// What a supervisor watches over.
pub struct Children {
    pub guest: GuestProcess,
    pub console: GuestConsole,
    /// Those that have not ended.
    pub helpers: Vec<Helper>,
    pub taps: Vec<OpenTap>,
    /// Dropped after `guest`, so that they are reset when nothing can start them again.
    pub cards: Option<Passthrough>,
    /// Dropped after `guest` and `helpers`, since dropping it lets a writer change the image file.
    pub site_guard: Option<WriteGuard>,
    /// Whether the guest has started only once it serves on a port.
    pub serves: bool,
}

pub struct Supervisor {
    children: Children,
    signals: Signals,
    waiter: Waiter,
    /// Until it has been told that the guest has started.
    notifier: Option<Notifier>,
    lines: LineBuffer,
    link_losses: u64,
    /// The signal that asked for the end.
    stopped_by: Option<i32>,
    /// When the guest is to be asked to drain.
    drain_at: Option<Instant>,
    /// When the drain must be over.
    deadline: Option<Instant>,
    ended: Option<Ended>,
}

fn lost(error: io::Error) -> Error {
    Error::Setup("watch the guest", error)
}

fn broadcast(helpers: &[Helper], order: &ToHelper<'_>) {
    helpers.iter().filter(|it| it.role.takes(order)).for_each(|it| it.line.send(order));
}

impl Supervisor {
    /// Confines this process to supervising.
    pub fn new(children: Children, signals: Signals) -> Result<Self, Error> {
        let (Children { guest, console, helpers, taps, cards, site_guard, .. }, waiter) =
            (&children, Waiter::new().map_err(lost)?);
        let notifier = Notifier::connect();
        let sources = [signals.as_fd(), guest.child.as_fd()]
            .into_iter()
            .chain(console.source())
            .chain(helpers.iter().flat_map(|it| [it.child.as_fd(), it.line.as_fd()]));
        for source in sources.chain(taps.iter().map(|open| open.watch.as_fd())) {
            waiter.watch(source, 0).map_err(lost)?;
        }
        let always = [
            pinnace_sandbox::base_policy(waiter.as_fd()),
            policy::supervisor(signals.as_fd()),
            policy::child_control(guest.child.as_fd()),
            console.policy(),
            site_guard.as_ref().map(|it| policy::site_guard(it.as_fd())).unwrap_or_default(),
            notifier.as_ref().map(|it| policy::doorbell(it.as_fd())).unwrap_or_default(),
        ];
        let helpers = helpers.iter().flat_map(|it| {
            [policy::child_control(it.child.as_fd()), policy::helper_socket(it.line.as_fd())]
        });
        let taps = taps.iter().map(|open| policy::tap_watch(open.tap.as_fd(), open.watch.as_fd()));
        let cards =
            cards.iter().flat_map(Passthrough::nics).map(|it| policy::nic_reset(it.as_fd()));
        pinnace_sandbox::confine(always.into_iter().chain(helpers).chain(taps).chain(cards))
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

    pub fn run(&mut self, grace: Duration, observer: Observer<'_>) -> Result<Ended, Error> {
        let mut settled_at = Some(Instant::now() + SETTLED);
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
            self.poll_helpers(observer)?;
            if let Some(ended) = self.ended.filter(|_| self.children.helpers.is_empty()) {
                return Ok(ended);
            }
            self.poll_signals(grace, observer)?;
            let now = Instant::now();
            if self.drain_at.take_if(|at| *at <= now).is_some() {
                self.children.console.tell(ToGuest::Drain)?;
                if !self.children.console.listens() {
                    self.children.guest.child.signal(libc::SIGKILL);
                    // It is the helpers that get the grace.
                    self.deadline = None;
                }
            }
            if self.deadline.is_some_and(|deadline| deadline <= now) {
                let ended = self.ended.filter(|&ended| ended != Ended::Exited(0));
                return ended.ok_or(Error::GraceExpired(grace.as_secs()));
            }
            let has_settled = settled_at.take_if(|at| *at <= now).is_some();
            let next = [self.drain_at, self.deadline, settled_at].into_iter().flatten().min();
            let left = match self.children.console.may_sleep() {
                true => next.map(|at| at.saturating_duration_since(now)),
                false => Some(Duration::ZERO),
            };
            if has_settled {
                pinnace_sandbox::release_setup_pages();
            }
            self.waiter.wait(left, drop).map_err(lost)?;
        }
    }

    fn poll_guest(&mut self, grace: Duration, observer: Observer<'_>) -> Result<(), Error> {
        let Children { guest, console, helpers, site_guard, .. } = &mut self.children;
        // Asked first, so that whatever it said before it ended is heard below.
        let ending =
            if self.ended.is_none() { guest.child.try_wait().map_err(lost)? } else { None };
        console.hear(&mut self.lines, observer, |order| broadcast(helpers, order))?;
        let Some(ending) = ending else { return Ok(()) };
        self.lines.finish(|line| observer(Event::Console(line)));
        self.ended = Some(match (ending, self.stopped_by) {
            (ExitStatus::Killed(libc::SIGKILL), Some(signal)) if !console.listens() => {
                Ended::Stopped(signal)
            }
            (ExitStatus::Killed(libc::SIGKILL), _)
                if site_guard.as_ref().is_some_and(WriteGuard::has_fired) =>
            {
                return Err(Error::ImageChanged);
            }
            _ => Ended::Exited(guest.outcome(ending)?),
        });
        broadcast(helpers, &ToHelper::Finish);
        self.deadline.get_or_insert(Instant::now() + grace);
        Ok(())
    }

    fn poll_helpers(&mut self, observer: Observer<'_>) -> Result<(), Error> {
        for carrier in mem::take(&mut self.children.helpers) {
            // Likewise.
            let ending = carrier.child.try_wait().map_err(lost)?;
            while let Some(news) = carrier.line.receive(&mut [0; MAX_HELPER_MESSAGE]) {
                self.handle_helper_message(news, observer)?;
            }
            let how = match ending {
                None => {
                    self.children.helpers.push(carrier);
                    continue;
                }
                Some(ExitStatus::Exited(0)) if self.ended.is_some() => continue,
                Some(ExitStatus::Exited(status)) => format!("exited with status {status}"),
                Some(ExitStatus::Killed(signal)) => format!("was killed by signal {signal}"),
            };
            return Err(Error::Helper(format!("the {} {how}", carrier.role.name())));
        }
        Ok(())
    }

    fn handle_helper_message(
        &mut self,
        news: FromHelper<'_>,
        observer: Observer<'_>,
    ) -> Result<(), Error> {
        match news {
            FromHelper::Switch(up) => {
                self.link_losses += u64::from(!up);
                observer(if up { Event::SwitchBack } else { Event::SwitchLost });
                self.children.console.tell(ToGuest::Link { up })?;
            }
            FromHelper::Refused(why) => observer(Event::SwitchRefused(&printable(why.as_bytes()))),
            FromHelper::Counter(name, value) => {
                observer(Event::Counter(&printable(name.as_bytes()), value))
            }
            FromHelper::Failed(why) => return Err(Error::Helper(printable(why.as_bytes()))),
            FromHelper::Warning(text) => observer(Event::Warning(&printable(text.as_bytes()))),
            FromHelper::Secrets(piece) => self.children.console.tell(ToGuest::Secrets(piece))?,
            FromHelper::Scrape if !self.children.console.is_backed_up() => {
                self.children.console.tell(ToGuest::Scrape)?
            }
            FromHelper::Scrape | FromHelper::Checked => {}
        }
        Ok(())
    }

    fn poll_signals(&mut self, grace: Duration, observer: Observer<'_>) -> Result<(), Error> {
        let Children { console, helpers, cards, .. } = &mut self.children;
        while let Some(signal) = self.signals.next() {
            if signal == libc::SIGHUP {
                if self.deadline.is_none() && !console.is_backed_up() {
                    broadcast(helpers, &ToHelper::Reload);
                }
            } else if signal == libc::SIGUSR1 {
                console.tell(ToGuest::Report)?;
                if self.ended.is_none() {
                    broadcast(helpers, &ToHelper::Report);
                }
                if cards.is_none() {
                    observer(Event::Counter("link_losses", self.link_losses));
                }
            } else if self.deadline.is_some() {
                return Err(Error::Interrupted);
            } else {
                let hands_over = helpers.iter().any(|it| it.shares_ports);
                let drain_at = Instant::now() + if hands_over { HANDOVER } else { Duration::ZERO };
                (self.drain_at, self.deadline) = (Some(drain_at), Some(drain_at + grace));
                self.stopped_by = Some(signal);
                broadcast(helpers, &ToHelper::Drain);
                console.tell(ToGuest::Leave)?;
                if console.listens() {
                    observer(Event::Draining);
                }
            }
        }
        Ok(())
    }

    fn poll_links(&mut self, observer: Observer<'_>) -> Result<(), Error> {
        for OpenTap { name, watch, is_up, .. } in &mut self.children.taps {
            while let Some(up) = watch.next_state().map_err(lost)? {
                if mem::replace(is_up, up) != up {
                    self.link_losses += u64::from(!up);
                    observer(if up { Event::LinkUp(name) } else { Event::LinkDown(name) });
                    self.children.console.tell(ToGuest::Link { up })?;
                }
            }
        }
        Ok(())
    }
}
