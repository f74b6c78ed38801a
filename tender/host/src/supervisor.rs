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
    Error, Event,
    carrier::{Carrier, LINE_MESSAGE, News, Order},
    guest::Guest,
    network::OpenTap,
    policy, printable,
    text::Lines,
    voice::Voice,
};

/// Before a guest that shares its ports is asked to drain, clients that are on their way
/// get this long to arrive, and busy ones to move.
const HANDOVER: Duration = Duration::from_secs(1);

/// By this time after its start, the supervisor has run all the code that it needs only once.
const SETTLED: Duration = Duration::from_millis(250);

type Observer<'a> = &'a mut dyn FnMut(Event<'_>);

/// How a guest came to its end, if nothing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ended {
    /// By itself, with this status.
    Exited(u8),
    /// This signal asked for it, and the guest's ABI has no way to pass that on.
    Stopped(i32),
}

/// What a supervisor watches over.
pub struct Charges {
    pub guest: Guest,
    pub voice: Voice,
    /// Those that have not ended.
    pub carriers: Vec<Carrier>,
    pub taps: Vec<OpenTap>,
    /// Dropped after `guest`, so that they are reset when nothing can start them again.
    pub cards: Option<Passthrough>,
    /// Whether the guest has started only once it serves on a port.
    pub serves: bool,
}

pub struct Supervisor {
    charges: Charges,
    signals: Signals,
    waiter: Waiter,
    /// Until it has been told that the guest has started.
    notifier: Option<Notifier>,
    lines: Lines,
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

fn order_all(carriers: &[Carrier], order: &Order<'_>) {
    carriers.iter().filter(|it| it.job.takes(order)).for_each(|it| it.line.send(order));
}

impl Supervisor {
    /// Confines this process to supervising.
    pub fn new(charges: Charges, signals: Signals) -> Result<Self, Error> {
        let (Charges { guest, voice, carriers, taps, cards, .. }, waiter) =
            (&charges, Waiter::new().map_err(lost)?);
        let notifier = Notifier::connect();
        let sources = [signals.as_fd(), guest.child.as_fd()]
            .into_iter()
            .chain(voice.source())
            .chain(carriers.iter().flat_map(|it| [it.child.as_fd(), it.line.as_fd()]));
        for source in sources.chain(taps.iter().map(|open| open.watch.as_fd())) {
            waiter.watch(source, 0).map_err(lost)?;
        }
        let always = [
            pinnace_sandbox::base_policy(waiter.as_fd()),
            policy::supervisor(signals.as_fd()),
            policy::parent(guest.child.as_fd()),
            voice.policy(),
            notifier.as_ref().map(|it| policy::ringer(it.as_fd())).unwrap_or_default(),
        ];
        let carriers = carriers
            .iter()
            .flat_map(|it| [policy::parent(it.child.as_fd()), policy::line(it.line.as_fd())]);
        let taps = taps.iter().map(|open| policy::tap_keeper(open.tap.as_fd(), open.watch.as_fd()));
        let cards =
            cards.iter().flat_map(Passthrough::nics).map(|it| policy::card_keeper(it.as_fd()));
        pinnace_sandbox::confine(always.into_iter().chain(carriers).chain(taps).chain(cards))
            .map_err(|error| Error::Setup("confine the supervisor", error))?;
        Ok(Self {
            charges,
            signals,
            waiter,
            notifier,
            lines: Lines::default(),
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
        notifier.take_if(|_| !self.charges.serves).into_iter().for_each(Notifier::ready);
        let observer = &mut |event: Event<'_>| {
            observer(event);
            notifier
                .take_if(|_| matches!(event, Event::Serving(..)))
                .into_iter()
                .for_each(Notifier::ready);
        };
        loop {
            self.follow_links(observer)?;
            self.hear_guest(grace, observer)?;
            self.hear_carriers(observer)?;
            if let Some(ended) = self.ended.filter(|_| self.charges.carriers.is_empty()) {
                return Ok(ended);
            }
            self.hear_signals(grace, observer)?;
            let now = Instant::now();
            if self.drain_at.take_if(|at| *at <= now).is_some() {
                self.charges.voice.tell(ToGuest::Drain)?;
                if !self.charges.voice.listens() {
                    self.charges.guest.child.signal(libc::SIGKILL);
                    // It is the carriers that get the grace.
                    self.deadline = None;
                }
            }
            if self.deadline.is_some_and(|deadline| deadline <= now) {
                let ended = self.ended.filter(|&ended| ended != Ended::Exited(0));
                return ended.ok_or(Error::GraceOver(grace.as_secs()));
            }
            let has_settled = settled_at.take_if(|at| *at <= now).is_some();
            let next = [self.drain_at, self.deadline, settled_at].into_iter().flatten().min();
            let left = match self.charges.voice.may_sleep() {
                true => next.map(|at| at.saturating_duration_since(now)),
                false => Some(Duration::ZERO),
            };
            if has_settled {
                pinnace_sandbox::release_setup_pages();
            }
            self.waiter.wait(left, drop).map_err(lost)?;
        }
    }

    fn hear_guest(&mut self, grace: Duration, observer: Observer<'_>) -> Result<(), Error> {
        let Charges { guest, voice, carriers, .. } = &mut self.charges;
        // Asked first, so that whatever it said before it ended is heard below.
        let ending =
            if self.ended.is_none() { guest.child.try_wait().map_err(lost)? } else { None };
        voice.hear(&mut self.lines, observer, |order| order_all(carriers, order))?;
        let Some(ending) = ending else { return Ok(()) };
        self.lines.finish(|line| observer(Event::Console(line)));
        self.ended = Some(match (ending, self.stopped_by) {
            (ExitStatus::Killed(libc::SIGKILL), Some(signal)) if !voice.listens() => {
                Ended::Stopped(signal)
            }
            _ => Ended::Exited(guest.outcome(ending)?),
        });
        order_all(carriers, &Order::Finish);
        self.deadline.get_or_insert(Instant::now() + grace);
        Ok(())
    }

    fn hear_carriers(&mut self, observer: Observer<'_>) -> Result<(), Error> {
        for carrier in mem::take(&mut self.charges.carriers) {
            // Likewise.
            let ending = carrier.child.try_wait().map_err(lost)?;
            while let Some(news) = carrier.line.news(&mut [0; LINE_MESSAGE]) {
                self.hear_news(news, observer)?;
            }
            let how = match ending {
                None => {
                    self.charges.carriers.push(carrier);
                    continue;
                }
                Some(ExitStatus::Exited(0)) if self.ended.is_some() => continue,
                Some(ExitStatus::Exited(status)) => format!("exited with status {status}"),
                Some(ExitStatus::Killed(signal)) => format!("was killed by signal {signal}"),
            };
            return Err(Error::Helper(format!("the {} {how}", carrier.job.name())));
        }
        Ok(())
    }

    fn hear_news(&mut self, news: News<'_>, observer: Observer<'_>) -> Result<(), Error> {
        match news {
            News::Switch(up) => {
                self.link_losses += u64::from(!up);
                observer(if up { Event::SwitchBack } else { Event::SwitchLost });
                self.charges.voice.tell(ToGuest::Link { up })?;
            }
            News::Refused(why) => observer(Event::SwitchRefused(&printable(why.as_bytes()))),
            News::Counter(name, value) => {
                observer(Event::Counter(&printable(name.as_bytes()), value))
            }
            News::Failed(why) => return Err(Error::Helper(printable(why.as_bytes()))),
            News::Warning(text) => observer(Event::Warning(&printable(text.as_bytes()))),
            News::Secrets(piece) => self.charges.voice.tell(ToGuest::Secrets(piece))?,
            News::Scrape if !self.charges.voice.is_backed_up() => {
                self.charges.voice.tell(ToGuest::Scrape)?
            }
            News::Scrape | News::Checked => {}
        }
        Ok(())
    }

    fn hear_signals(&mut self, grace: Duration, observer: Observer<'_>) -> Result<(), Error> {
        let Charges { voice, carriers, cards, .. } = &mut self.charges;
        while let Some(signal) = self.signals.next() {
            if signal == libc::SIGHUP {
                if self.deadline.is_none() && !voice.is_backed_up() {
                    order_all(carriers, &Order::Reload);
                }
            } else if signal == libc::SIGUSR1 {
                voice.tell(ToGuest::Report)?;
                if self.ended.is_none() {
                    order_all(carriers, &Order::Report);
                }
                if cards.is_none() {
                    observer(Event::Counter("link_losses", self.link_losses));
                }
            } else if self.deadline.is_some() {
                return Err(Error::Interrupted);
            } else {
                let hands_over = carriers.iter().any(|it| it.has_successors);
                let drain_at = Instant::now() + if hands_over { HANDOVER } else { Duration::ZERO };
                (self.drain_at, self.deadline) = (Some(drain_at), Some(drain_at + grace));
                self.stopped_by = Some(signal);
                order_all(carriers, &Order::Drain);
                voice.tell(ToGuest::Leave)?;
                if voice.listens() {
                    observer(Event::Draining);
                }
            }
        }
        Ok(())
    }

    fn follow_links(&mut self, observer: Observer<'_>) -> Result<(), Error> {
        for OpenTap { name, watch, is_up, .. } in &mut self.charges.taps {
            while let Some(up) = watch.next_state().map_err(lost)? {
                if mem::replace(is_up, up) != up {
                    self.link_losses += u64::from(!up);
                    observer(if up { Event::LinkUp(name) } else { Event::LinkDown(name) });
                    self.charges.voice.tell(ToGuest::Link { up })?;
                }
            }
        }
        Ok(())
    }
}
