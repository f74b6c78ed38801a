//! A stack behind a lock, and the thread that feeds it frames and time.
//!
//! A program's thread that writes sends its own frames, and wakes this one only for an earlier timer.
//! But after a burst has woken many, their answers wait for the last of them, and leave together.

use std::{
    io::{self, ErrorKind},
    mem,
    net::IpAddr,
    os::fd::{AsFd, OwnedFd},
    panic::{self, AssertUnwindSafe},
    sync::Mutex,
    task::{Context, Poll, Waker},
    thread::{self, ThreadId},
    time::{self, Duration},
};

use ipnet::IpNet;
use pinnace_dma::{Link, LinkError};
use pinnace_linux::Waiter;
use pinnace_stack::{Config, Stack};
use pinnace_time::Instant;
use rustix::event::{EventfdFlags, eventfd};
use slab::Slab;

use crate::{
    error::StartError,
    link,
    place::Place,
    settings::Settings,
    wait::{Gate, Woken, lock},
};

/// The waiter's tokens. Those after them are for the kernel's sockets.
pub const LINK: u64 = 0;
pub const PLACE: u64 = 1;
const FIRST_WATCHED: u64 = 2;

const MAX_CONNECTIONS: usize = 1 << 18;
const BUFFER_MEMORY: usize = 256 << 20;
/// How often to look at a card.
const TEND_EVERY: Duration = Duration::from_millis(100);
/// How long a FIN or a neighbour is waited for at the end, once all data has been acknowledged.
const LAST_WORD: Duration = Duration::from_secs(1);

/// How many waiters make a burst, and how long its answers wait for one that does not come.
const BURST: usize = 4;
const BURST_LIMIT: Duration = Duration::from_millis(1);

pub struct Core {
    stack: Stack,
    /// Or why it has gone.
    link: Result<Box<dyn Link>, String>,
    /// Until when the engine's thread sleeps, if it does.
    asleep: Option<Instant>,
    /// How many answers to a burst are still expected.
    expected: usize,
    /// The thread that has asked for the end.
    finisher: Option<ThreadId>,
    watched: Slab<Waker>,
    /// Waits for a lease.
    starter: Option<Waker>,
}

pub struct Engine {
    core: Mutex<Core>,
    pub place: Option<Mutex<Place>>,
    pub woken: Woken,
    waiter: Waiter,
    alarm: OwnedFd,
    started: time::Instant,
}

impl Engine {
    pub fn new(settings: &mut Settings) -> Result<Self, StartError> {
        let (waiter, alarm) =
            (Waiter::new()?, eventfd(0, EventfdFlags::CLOEXEC).map_err(io::Error::from)?);
        waiter.watch(&alarm, LINK)?;
        let (link, place) = link::open(settings, &waiter)?;
        let config = Config {
            addresses: settings.addresses.clone(),
            gateways: settings.gateways.clone(),
            dhcp: settings.dhcp,
            slaac: place.is_none() && !settings.addresses.iter().any(|net| net.addr().is_ipv6()),
            max_connections: MAX_CONNECTIONS,
            buffer_memory: BUFFER_MEMORY,
            seed: link::random()?,
        };
        let plain = pinnace_dma::LinkInfo {
            checksum_offload: false,
            segmentation_offload: false,
            ..link.info()
        };
        let stack = match settings.offloads {
            true => Stack::for_link(&config, &*link, Instant::default()),
            false => Stack::new(&config, plain, Instant::default()),
        };
        let core = Core {
            stack,
            link: Ok(link),
            asleep: None,
            expected: 0,
            finisher: None,
            watched: Slab::new(),
            starter: None,
        };
        let (core, place, started) =
            (Mutex::new(core), place.map(Mutex::new), time::Instant::now());
        Ok(Self { core, place, woken: Woken::default(), waiter, alarm, started })
    }

    fn now(&self) -> Instant {
        Instant::default() + self.started.elapsed()
    }

    /// Uses the stack, and sends what comes of that.
    pub fn with<T>(&self, work: impl FnOnce(&mut Stack) -> T) -> T {
        self.with_core(|core| work(&mut core.stack))
    }

    /// The same for work that may have to wait at `gate`.
    pub fn poll<T>(
        &self,
        gate: &Gate,
        context: &Context<'_>,
        work: impl FnOnce(&mut Stack, &Waker) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        self.with_core(|core| {
            // To the other threads the process has ended. They must not take that for the end of a stream.
            if core.finisher.is_some_and(|it| it != thread::current().id()) {
                return Poll::Pending;
            } else if let Err(why) = &core.link {
                return Poll::Ready(Err(io::Error::new(ErrorKind::NetworkDown, why.clone())));
            }
            let poll = work(&mut core.stack, &gate.waker);
            core.expected =
                core.expected.saturating_sub(usize::from(gate.is_for_writers && poll.is_ready()));
            if poll.is_pending() {
                gate.join(context.waker());
            }
            poll
        })
    }

    fn with_core<T>(&self, work: impl FnOnce(&mut Core) -> T) -> T {
        let mut core = lock(&self.core);
        core.stack.set_time(self.now());
        let outcome = work(&mut core);
        let mut is_needed = false;
        // While the thread is awake, it sends for everybody at once.
        if let Core { stack, link: Ok(link), asleep: Some(until), expected: 0, .. } = &mut *core {
            let has_sent = stack.transmit(&mut **link).is_ok() && !stack.has_unsent();
            is_needed = !has_sent || stack.deadline() < *until;
        }
        core.asleep = core.asleep.filter(|_| !is_needed);
        drop(core);
        if is_needed {
            self.ring();
        }
        self.wake();
        outcome
    }

    fn ring(&self) {
        // Its count cannot fill.
        let _ = rustix::io::write(&self.alarm, &1u64.to_ne_bytes());
    }

    pub fn wake(&self) {
        let woken = mem::take(&mut *lock(&self.woken));
        woken.into_iter().for_each(Waker::wake);
    }

    /// Ready once the stack has an IPv4 address.
    pub fn poll_lease(&self, gate: &Gate, context: &Context<'_>) -> Poll<()> {
        self.with_core(|core| {
            if core.stack.addresses().iter().any(|net| net.addr().is_ipv4()) {
                return Poll::Ready(());
            }
            gate.join(context.waker());
            core.starter = Some(gate.waker.clone());
            Poll::Pending
        })
    }

    /// Has `waker` woken when one of the kernel's sockets has news, until its number is forgotten.
    pub fn watch(&self, socket: impl AsFd, waker: Waker) -> io::Result<usize> {
        let number = lock(&self.core).watched.insert(waker);
        self.waiter
            .watch_both_ways(socket, FIRST_WATCHED + number as u64)
            .inspect_err(|_| self.forget(number))?;
        Ok(number)
    }

    pub fn forget(&self, number: usize) {
        lock(&self.core).watched.remove(number);
    }

    /// Ends every stream, and asks the thread to end once they have been delivered.
    pub fn finish(&self) {
        self.with_core(|core| {
            core.finisher = Some(thread::current().id());
            core.stack.tcp().shut_down_all();
        });
        self.ring();
    }

    /// The life of the thread.
    pub fn run(&self) {
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| self.drive()));
        let why = outcome
            .ok()
            .and_then(Result::err)
            .unwrap_or_else(|| "the network stack has ended".into());
        let mut core = lock(&self.core);
        core.link = Err(why);
        core.stack.wake_all();
        drop(core);
        self.wake();
    }

    fn drive(&self) -> Result<(), String> {
        let (mut tokens, mut chores) = (Vec::new(), Chores::default());
        loop {
            if tokens.contains(&PLACE) || chores.rejoin_at <= self.now() {
                self.keep_place(&mut chores).map_err(|error| error.to_string())?;
            }
            let Some(limit) =
                self.turn(&mut tokens, &mut chores).map_err(|error| error.to_string())?
            else {
                return Ok(());
            };
            self.wake();
            self.waiter
                .wait(Some(limit), |token| tokens.push(token))
                .map_err(|error| error.to_string())?;
        }
    }

    fn keep_place(&self, chores: &mut Chores) -> Result<(), StartError> {
        chores.rejoin_at = Instant::NEVER;
        let Some(mut place) = self.place.as_ref().map(lock) else { return Ok(()) };
        if let Some(addresses) = &mut place.membership.request.addresses {
            // A lease that the last switch saw is news to the next.
            let own = self.with(|stack| Vec::from_iter(stack.addresses().iter().map(IpNet::addr)));
            *addresses = own
                .into_iter()
                .filter(|it| it.is_ipv4() || addresses.contains(it))
                .collect::<Vec<IpAddr>>();
        }
        if place.poll(&self.waiter)? {
            self.with(Stack::link_restored);
        }
        if let Some(timeout) = place.membership.timeout() {
            chores.rejoin_at = self.now() + timeout;
        }
        Ok(())
    }

    /// Returns how long to sleep, or `None` at the end.
    fn turn(
        &self,
        tokens: &mut Vec<u64>,
        chores: &mut Chores,
    ) -> Result<Option<Duration>, LinkError> {
        let mut core = lock(&self.core);
        let Core { stack, link: Ok(link), asleep, expected, finisher, watched, starter } =
            &mut *core
        else {
            return Ok(None);
        };
        let (link, now) = (&mut **link, self.now());
        link.awake();
        for number in tokens
            .drain(..)
            .filter_map(|token| usize::try_from(token.checked_sub(FIRST_WATCHED)?).ok())
        {
            watched.get(number).into_iter().for_each(Waker::wake_by_ref);
        }
        if chores.tend_at <= now {
            let state = link.poll_link()?;
            chores.tend_at = if state.is_some() { now + TEND_EVERY } else { Instant::NEVER };
            let is_up = state.is_none_or(|it| it.is_up());
            if !mem::replace(&mut chores.was_up, is_up) && is_up && state.is_some() {
                stack.link_restored();
            }
        }
        stack.receive(link, now)?;
        stack.transmit(link)?;
        if stack.take_address_change() {
            link.join_multicast(&stack.multicast_macs());
            starter.take().into_iter().for_each(Waker::wake);
        }
        if finisher.is_some() && stack.is_flushed() {
            chores.end_at = chores.end_at.min(now + LAST_WORD);
            if chores.end_at <= now || stack.tcp().has_delivered_all() && !stack.awaits_neighbours()
            {
                return link.finish().map(|()| None);
            }
        }
        let until = stack.deadline().min(chores.tend_at).min(chores.rejoin_at).min(chores.end_at);
        *expected = Some(lock(&self.woken).len()).filter(|&woken| woken >= BURST).unwrap_or(0);
        let until = if *expected > 0 { until.min(now + BURST_LIMIT) } else { until };
        *asleep = link.may_sleep().then_some(until);
        Ok(Some(asleep.map_or(Duration::ZERO, |until| until.since(now))))
    }
}

/// What the thread does besides moving frames, and when.
struct Chores {
    tend_at: Instant,
    was_up: bool,
    rejoin_at: Instant,
    end_at: Instant,
}

impl Default for Chores {
    fn default() -> Self {
        Self {
            tend_at: Instant::default(),
            was_up: false,
            rejoin_at: Instant::NEVER,
            end_at: Instant::NEVER,
        }
    }
}
