//! The supervisor's loop: passes on the guest's text and the operator's signals, and
//! sees the other two processes out. It never touches a frame.

use std::{
    io, mem,
    os::fd::{AsFd, BorrowedFd},
    time::{Duration, Instant},
};

use pinnace_abi::{MAX_MESSAGE, ToGuest, ToHost, decode, encode};
use pinnace_linux::{Bell, Waiter};
use pinnace_ring::{Channel, Tag};
use pinnace_sandbox::{Ending, Signals};
use pinnace_vfio::Passthrough;

use crate::{
    Error, Event,
    carrier::{Carrier, News, Order},
    guest::Guest,
    network::{OpenTap, Opened},
    policy, printable,
    reach::Reach,
    text::Lines,
};

/// Records taken from a ring in one turn, so that a guest cannot keep signals waiting.
/// It is as many as the console's ring holds, so one turn empties an exited guest's.
const TURN: usize = 4096;

/// Before a guest that shares its ports is asked to drain, clients that are on their way
/// get this long to arrive, and busy ones to move.
const HANDOVER: Duration = Duration::from_secs(1);

/// By this time after its start, the supervisor has run all the code that it needs only once.
const SETTLED: Duration = Duration::from_millis(250);

type Observer<'a> = &'a mut dyn FnMut(Event<'_>);

pub struct Supervisor {
    guest: Guest,
    /// A guest that has cards needs none.
    carrier: Option<Carrier>,
    tap: Option<OpenTap>,
    /// Dropped after `guest`, so that they are reset when nothing can start them again.
    cards: Option<Passthrough>,
    control: Channel<Bell>,
    console: Channel<Bell>,
    signals: Signals,
    waiter: Waiter,
    lines: Lines,
    reach: Reach,
    link_up: bool,
    link_losses: u64,
    /// When the guest is to be asked to drain.
    drain_at: Option<Instant>,
    /// When the drain must be over.
    deadline: Option<Instant>,
    /// The guest's exit status, once it has one.
    status: Option<u8>,
}

fn lost(error: io::Error) -> Error {
    Error::Setup("watch the guest", error)
}

impl Supervisor {
    pub fn new(
        guest: Guest,
        carrier: Option<Carrier>,
        opened: Opened,
        [control, console]: [Channel<Bell>; 2],
        reach: Reach,
        signals: Signals,
        bell: &Bell,
    ) -> io::Result<Self> {
        let waiter = Waiter::new()?;
        let sources = [bell.as_fd(), signals.as_fd(), guest.child.as_fd()]
            .into_iter()
            .chain(carrier.iter().flat_map(|it| [it.child.as_fd(), it.line.as_fd()]));
        for source in sources.chain(opened.tap.iter().map(|open| open.watch.as_fd())) {
            waiter.watch(source, 0)?;
        }
        Ok(Self {
            guest,
            carrier,
            tap: opened.tap,
            cards: opened.cards,
            control,
            console,
            signals,
            waiter,
            lines: Lines::default(),
            reach,
            link_up: true,
            link_losses: 0,
            drain_at: None,
            deadline: None,
            status: None,
        })
    }

    pub fn confine(&self, guest_bell: BorrowedFd<'_>) -> io::Result<()> {
        let always = [
            policy::host(self.waiter.as_fd(), guest_bell),
            policy::supervisor(self.signals.as_fd()),
            policy::parent(self.guest.child.as_fd()),
        ];
        let carrier = self
            .carrier
            .iter()
            .flat_map(|it| [policy::parent(it.child.as_fd()), policy::line(it.line.as_fd())]);
        let tap =
            self.tap.iter().map(|open| policy::tap_keeper(open.tap.as_fd(), open.watch.as_fd()));
        let cards = self
            .cards
            .iter()
            .flat_map(Passthrough::cards)
            .map(|it| policy::card_keeper(it.as_fd()));
        pinnace_sandbox::confine(always.into_iter().chain(carrier).chain(tap).chain(cards))
    }

    pub fn run(&mut self, grace: Duration, observer: Observer<'_>) -> Result<u8, Error> {
        let mut settled_at = Some(Instant::now() + SETTLED);
        loop {
            // Asked first, so that whatever they said before they ended is heard below.
            let guest =
                if self.status.is_none() { self.guest.child.ending().map_err(lost)? } else { None };
            let carrier = match &self.carrier {
                Some(carrier) => carrier.child.ending().map_err(lost)?,
                None => guest.map(|_| Ending::Exited(0)),
            };
            self.follow_link(observer).map_err(lost)?;
            self.hear_guest(observer)?;
            self.hear_carrier(observer)?;
            if let Some(ending) = guest {
                self.lines.finish(|line| observer(Event::Console(line)));
                self.status = Some(self.guest.outcome(ending)?);
                self.order(&Order::Finish);
                self.deadline.get_or_insert(Instant::now() + grace);
            }
            match (carrier, self.status) {
                (None, _) => {}
                (Some(Ending::Exited(0)), Some(status)) => return Ok(status),
                (Some(Ending::Exited(status)), _) => {
                    return Err(Error::Network(format!(
                        "the network process exited with status {status}"
                    )));
                }
                (Some(Ending::Killed(signal)), _) => {
                    return Err(Error::Network(format!(
                        "the network process was killed by signal {signal}"
                    )));
                }
            }
            self.hear_signals(grace, observer)?;
            if self.drain_at.take_if(|at| *at <= Instant::now()).is_some() {
                self.tell(ToGuest::Drain)?;
            }
            if self.deadline.is_some_and(|deadline| deadline <= Instant::now()) {
                return self
                    .status
                    .filter(|&status| status != 0)
                    .ok_or(Error::GraceOver(grace.as_secs()));
            }
            let has_settled = settled_at.take_if(|at| *at <= Instant::now()).is_some();
            let next = [self.drain_at, self.deadline, settled_at].into_iter().flatten().min();
            let left = next.map(|at| at.saturating_duration_since(Instant::now()));
            let idle = self.control.may_sleep() & self.console.may_sleep();
            if has_settled {
                pinnace_sandbox::shed_setup_pages();
            }
            self.waiter.wait(if idle { left } else { Some(Duration::ZERO) }, drop).map_err(lost)?;
        }
    }

    fn order(&self, order: &Order) {
        self.carrier.iter().for_each(|carrier| carrier.line.send(order));
    }

    /// A guest that leaves its control ring full misses the message, and has only itself to blame.
    fn tell(&mut self, message: ToGuest) -> Result<(), Error> {
        let mut buffer = [0; MAX_MESSAGE];
        let record = encode(&message, &mut buffer).unwrap_or_default();
        self.control
            .send(Tag::default(), record)
            .map(drop)
            .map_err(|why| Error::Corrupt("control", why))
    }

    fn hear_guest(&mut self, observer: Observer<'_>) -> Result<(), Error> {
        let mut buffer = vec![0; self.console.max_record()];
        for _ in 0..TURN {
            let record =
                self.console.receive(&mut buffer).map_err(|why| Error::Corrupt("console", why))?;
            let Some(text) = record else { break };
            self.lines.add(text, |line| observer(Event::Console(line)));
        }
        for _ in 0..TURN {
            let record = self
                .control
                .receive(&mut buffer[..MAX_MESSAGE])
                .map_err(|why| Error::Corrupt("control", why))?;
            let Some(record) = record else { break };
            match decode(record) {
                Some(ToHost::Listening(port)) => self.reach.listening(port, observer),
                Some(ToHost::AddressAdded(address)) => {
                    self.order(&Order::Address(address));
                    self.reach.address_added(address, observer)
                }
                Some(ToHost::AddressRemoved(address)) => {
                    self.reach.address_removed(address, observer)
                }
                Some(ToHost::Counter(name, value)) => {
                    observer(Event::Counter(&printable(name.as_bytes()), value))
                }
                None => {}
            }
        }
        Ok(())
    }

    fn hear_carrier(&mut self, observer: Observer<'_>) -> Result<(), Error> {
        loop {
            let mut buffer = [0; MAX_MESSAGE];
            match self.carrier.as_ref().and_then(|it| it.line.receive(&mut buffer)) {
                Some(News::Switch(up)) => {
                    self.link_losses += u64::from(!up);
                    observer(if up { Event::SwitchBack } else { Event::SwitchLost });
                    self.tell(ToGuest::Link { up })?;
                }
                Some(News::Refused(why)) => {
                    observer(Event::SwitchRefused(&printable(why.as_bytes())))
                }
                Some(News::Counter(name, value)) => {
                    observer(Event::Counter(&printable(name.as_bytes()), value))
                }
                Some(News::Failed(why)) => return Err(Error::Network(printable(why.as_bytes()))),
                None => return Ok(()),
            }
        }
    }

    fn hear_signals(&mut self, grace: Duration, observer: Observer<'_>) -> Result<(), Error> {
        while let Some(signal) = self.signals.next() {
            if signal == libc::SIGUSR1 {
                self.tell(ToGuest::Report)?;
                if self.status.is_none() {
                    self.order(&Order::Report);
                }
                if self.cards.is_none() {
                    observer(Event::Counter("link_losses", self.link_losses));
                }
            } else if self.deadline.is_some() {
                return Err(Error::Interrupted);
            } else {
                let hands_over = self.carrier.as_ref().is_some_and(|it| it.has_successors);
                let drain_at = Instant::now() + if hands_over { HANDOVER } else { Duration::ZERO };
                (self.drain_at, self.deadline) = (Some(drain_at), Some(drain_at + grace));
                self.order(&Order::Drain);
                self.tell(ToGuest::Leave)?;
                observer(Event::Draining);
            }
        }
        Ok(())
    }

    fn follow_link(&mut self, observer: Observer<'_>) -> io::Result<()> {
        while let Some(open) = &self.tap
            && let Some(up) = open.watch.next_state()?
        {
            if mem::replace(&mut self.link_up, up) != up {
                self.link_losses += u64::from(!up);
                observer(if up { Event::LinkUp(&open.name) } else { Event::LinkDown(&open.name) });
                self.tell(ToGuest::Link { up }).map_err(io::Error::other)?;
            }
        }
        Ok(())
    }
}
