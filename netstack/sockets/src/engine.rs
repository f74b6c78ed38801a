//! A stack behind a lock, and the background thread that feeds it frames and runs its timers.
//!
//! A program's thread that writes transmits its own frames, and wakes the background thread only if
//! a timer has moved earlier. The exception is a burst: when one batch of frames wakes many
//! waiters, their writes are held until the last of them has written, and leave as one batch.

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
use pinnace_dma::{Link, LinkError, LinkInfo};
use pinnace_linux::{Waiter, random};
use pinnace_stack::{Config, Stack};
use pinnace_time::Instant;
use rustix::event::{EventfdFlags, eventfd};
use slab::Slab;

use crate::{
    error::StartError,
    link,
    settings::Settings,
    switch::SwitchClient,
    sys::{Callback, Isolated},
    tokens,
    wait::{PendingWakes, WaitQueue, lock},
};

const MAX_CONNECTIONS: usize = 1 << 18;
const BUFFER_MEMORY: usize = 256 << 20;
/// How often a NIC's link state is polled.
const LINK_POLL_INTERVAL: Duration = Duration::from_millis(100);
/// How long shutdown waits for a FIN or a neighbour's address, once all data is acknowledged.
const LINGER: Duration = Duration::from_secs(1);

/// The number of waiters, woken together, that makes a burst.
const MIN_BURST: usize = 4;
/// The longest that a burst's writes are held for a waiter that does not write.
const BURST_TIMEOUT: Duration = Duration::from_millis(1);

pub struct Engine {
    core: Mutex<Isolated<Core>>,
    /// Present if the link is a switch. Whoever needs both locks takes this one first.
    pub switch: Option<Mutex<SwitchClient>>,
    pub pending_wakes: PendingWakes,
    waiter: Waiter,
    /// An eventfd that wakes the background thread.
    wakeup: OwnedFd,
    started: time::Instant,
}

/// The state under the engine's lock.
struct Core {
    stack: Stack,
    /// The link, or the reason why the engine has stopped.
    link: Result<Box<dyn Link>, String>,
    /// When the background thread will wake by itself. `None` while it is awake.
    asleep_until: Option<Instant>,
    /// How many of the current burst's waiters have yet to write.
    awaited_writes: usize,
    /// The thread that has asked for shutdown.
    shutdown_by: Option<ThreadId>,
    /// The wakers of the kernel's loopback sockets, by key.
    kernel_sockets: Slab<Waker>,
    /// Wakes the thread that is waiting for the first DHCP lease.
    lease_waker: Option<Waker>,
}

/// When the background thread has work other than frames and the stack's own timers.
struct Schedule {
    poll_link_at: Instant,
    /// The link's state at the last poll.
    link_was_up: bool,
    rejoin_at: Instant,
    linger_until: Instant,
}

impl Engine {
    /// Opens the link. Whatever `settings` leave to the link is filled in.
    pub fn new(settings: &mut Settings) -> Result<Self, StartError> {
        let waiter = Waiter::new()?;
        let wakeup = eventfd(0, EventfdFlags::CLOEXEC).map_err(io::Error::from)?;
        waiter.watch(&wakeup, tokens::LINK)?;
        let (core, switch) = Isolated::new(|| {
            let (link, switch) = link::open(settings, &waiter)?;
            Ok::<_, StartError>((Core::new(settings, link, switch.is_some())?, switch))
        })?;
        Ok(Self {
            core: Mutex::new(core),
            switch: switch.map(Mutex::new),
            pending_wakes: PendingWakes::default(),
            waiter,
            wakeup,
            started: time::Instant::now(),
        })
    }

    fn now(&self) -> Instant {
        Instant::default() + self.started.elapsed()
    }

    /// Runs `work` on the stack, and transmits any frames that result.
    pub fn with<T: Send>(&self, work: impl FnOnce(&mut Stack) -> T + Send) -> T {
        self.with_core(&mut (), |core, ()| work(&mut core.stack))
    }

    /// Runs a socket operation on the stack. If it is pending, the caller joins `queue`.
    pub fn poll<T: Send>(
        &self,
        queue: &WaitQueue,
        context: &Context<'_>,
        work: impl FnOnce(&mut Stack, &Waker) -> Poll<io::Result<T>> + Send,
    ) -> Poll<io::Result<T>> {
        self.poll_with_callback(queue, context, &mut (), |stack, waker, ()| work(stack, waker))
    }

    /// Like [`poll`](Self::poll), for an operation that calls one of the program's closures.
    pub fn poll_with_callback<C: Callback + ?Sized, T: Send>(
        &self,
        queue: &WaitQueue,
        context: &Context<'_>,
        callback: &mut C,
        work: impl FnOnce(&mut Stack, &Waker, &mut C) -> Poll<io::Result<T>> + Send,
    ) -> Poll<io::Result<T>> {
        let caller = context.waker();
        self.with_core(callback, |core, callback| {
            // The process is exiting, and its other threads must not mistake that for the end of a
            // stream. They wait for good.
            if core.shutdown_by.is_some_and(|it| it != thread::current().id()) {
                return Poll::Pending;
            } else if let Err(reason) = &core.link {
                return Poll::Ready(Err(io::Error::new(ErrorKind::NetworkDown, reason.clone())));
            }
            let poll = work(&mut core.stack, &queue.waker, callback);
            if poll.is_pending() {
                queue.register(caller);
            } else if queue.is_for_writers {
                core.awaited_writes = core.awaited_writes.saturating_sub(1);
            }
            poll
        })
    }

    fn with_core<C: Callback + ?Sized, T: Send>(
        &self,
        callback: &mut C,
        work: impl FnOnce(&mut Core, &mut C) -> T + Send,
    ) -> T {
        let (result, needs_thread) = lock(&self.core).with_callback(callback, |core, callback| {
            core.stack.set_time(self.now());
            (work(core, callback), core.transmit_directly())
        });
        if needs_thread {
            self.wake_thread();
        }
        self.flush_wakes();
        result
    }

    fn wake_thread(&self) {
        // The write fails only if the 64-bit count is full, which it never is.
        let _ = rustix::io::write(&self.wakeup, &1u64.to_ne_bytes());
    }

    /// Wakes the waiters whose sockets have become ready. Call it without the engine's lock.
    pub fn flush_wakes(&self) {
        let wakers = mem::take(&mut *lock(&self.pending_wakes));
        wakers.into_iter().for_each(Waker::wake);
    }

    /// Ready once the stack has an IPv4 address.
    pub fn poll_lease(&self, queue: &WaitQueue, context: &Context<'_>) -> Poll<()> {
        let caller = context.waker();
        self.with_core(&mut (), |core, ()| {
            if core.stack.addresses().iter().any(|net| net.addr().is_ipv4()) {
                return Poll::Ready(());
            }
            queue.register(caller);
            core.lease_waker = Some(queue.waker.clone());
            Poll::Pending
        })
    }

    /// Wakes `waker` whenever a kernel socket becomes readable or writable. Returns the key for
    /// [`unwatch`](Self::unwatch).
    pub fn watch(&self, socket: impl AsFd, waker: Waker) -> io::Result<usize> {
        let key = lock(&self.core).with(|core| core.kernel_sockets.insert(waker));
        self.waiter
            .watch_both_ways(socket, tokens::FIRST_KERNEL_SOCKET + key as u64)
            .inspect_err(|_| self.unwatch(key))?;
        Ok(key)
    }

    pub fn unwatch(&self, key: usize) {
        lock(&self.core).with(|core| drop(core.kernel_sockets.remove(key)));
    }

    /// Ends every stream, and asks the background thread to stop once their data is delivered.
    pub fn shut_down(&self) {
        self.with_core(&mut (), |core, ()| {
            core.shutdown_by = Some(thread::current().id());
            core.stack.tcp().shut_down_all();
        });
        self.wake_thread();
    }

    /// The body of the background thread. Once it returns, every socket operation fails.
    pub fn run(&self) {
        let reason = match panic::catch_unwind(AssertUnwindSafe(|| self.event_loop())) {
            Ok(Err(error)) => error.to_string(),
            _ => "the network stack has stopped".into(),
        };
        lock(&self.core).with(|core| {
            core.link = Err(reason);
            core.stack.wake_all();
        });
        self.flush_wakes();
    }

    fn event_loop(&self) -> Result<(), Box<dyn std::error::Error>> {
        let mut ready = Vec::new();
        let mut schedule = Schedule {
            poll_link_at: Instant::default(),
            link_was_up: false,
            rejoin_at: Instant::NEVER,
            linger_until: Instant::NEVER,
        };
        loop {
            if ready.contains(&tokens::SWITCH) || schedule.rejoin_at <= self.now() {
                schedule.rejoin_at = self.poll_switch()?;
            }
            let timeout = lock(&self.core)
                .with(|core| core.step(self.now(), &ready, &mut schedule, &self.pending_wakes))?;
            let Some(timeout) = timeout else { return Ok(()) };
            self.flush_wakes();
            ready.clear();
            self.waiter.wait(Some(timeout), |token| ready.push(token))?;
        }
    }

    /// Checks the connection to the switch, or tries to rejoin. Returns when to try next.
    fn poll_switch(&self) -> Result<Instant, StartError> {
        let Some(mut switch) = self.switch.as_ref().map(lock) else { return Ok(Instant::NEVER) };
        if let Some(addresses) = &mut switch.membership.request.addresses {
            // A new switch has not seen the DHCP exchange, so the request must name the lease.
            let own = self.with(|stack| Vec::from_iter(stack.addresses().iter().map(IpNet::addr)));
            *addresses = own
                .into_iter()
                .filter(|it| it.is_ipv4() || addresses.contains(it))
                .collect::<Vec<IpAddr>>();
        }
        if switch.poll(&self.waiter)? {
            self.with(Stack::link_restored);
        }
        Ok(switch.membership.timeout().map_or(Instant::NEVER, |timeout| self.now() + timeout))
    }
}

impl Core {
    fn new(settings: &Settings, link: Box<dyn Link>, is_switch: bool) -> io::Result<Self> {
        let config = Config {
            addresses: settings.addresses.clone(),
            gateways: settings.gateways.clone(),
            dhcp: settings.dhcp,
            slaac: !is_switch && !settings.addresses.iter().any(|net| net.addr().is_ipv6()),
            max_connections: MAX_CONNECTIONS,
            buffer_memory: BUFFER_MEMORY,
            probes: !is_switch,
            ..Config::new(random()?)
        };
        let stack = if settings.offloads {
            Stack::for_link(&config, &*link, Instant::default())
        } else {
            let info =
                LinkInfo { checksum_offload: false, segmentation_offload: false, ..link.info() };
            Stack::new(&config, info, Instant::default())
        };
        Ok(Self {
            stack,
            link: Ok(link),
            asleep_until: None,
            awaited_writes: 0,
            shutdown_by: None,
            kernel_sockets: Slab::new(),
            lease_waker: None,
        })
    }

    /// Transmits from a program's thread. Returns whether the background thread must be woken,
    /// because frames are left over or a timer has moved earlier.
    fn transmit_directly(&mut self) -> bool {
        // While the background thread is awake, it transmits for everybody in one batch.
        let Self { stack, link: Ok(link), asleep_until: Some(until), awaited_writes: 0, .. } = self
        else {
            return false;
        };
        let has_sent = stack.transmit(&mut **link).is_ok() && !stack.has_unsent();
        let needs_thread = !has_sent || stack.deadline() < *until;
        if needs_thread {
            self.asleep_until = None;
        }
        needs_thread
    }

    /// One iteration of the background thread. Returns how long to sleep, or `None` to stop.
    fn step(
        &mut self,
        now: Instant,
        ready: &[u64],
        schedule: &mut Schedule,
        pending_wakes: &PendingWakes,
    ) -> Result<Option<Duration>, LinkError> {
        let Self { stack, link: Ok(link), .. } = self else { return Ok(None) };
        let link = &mut **link;
        link.awake();
        let key =
            |token: &u64| usize::try_from(token.checked_sub(tokens::FIRST_KERNEL_SOCKET)?).ok();
        for waker in ready.iter().filter_map(|token| self.kernel_sockets.get(key(token)?)) {
            waker.wake_by_ref();
        }
        if schedule.poll_link_at <= now {
            let state = link.poll_link()?;
            schedule.poll_link_at =
                if state.is_some() { now + LINK_POLL_INTERVAL } else { Instant::NEVER };
            let is_up = state.is_none_or(|it| it.is_up());
            if !mem::replace(&mut schedule.link_was_up, is_up) && is_up && state.is_some() {
                stack.link_restored();
            }
        }
        stack.receive(link, now)?;
        stack.transmit(link)?;
        if stack.take_address_change() {
            link.join_multicast(&stack.multicast_macs());
            self.lease_waker.take().into_iter().for_each(Waker::wake);
        }
        if self.shutdown_by.is_some() && stack.is_flushed() {
            schedule.linger_until = schedule.linger_until.min(now + LINGER);
            if schedule.linger_until <= now
                || stack.tcp().has_delivered_all() && !stack.awaits_neighbours()
            {
                return link.finish().map(|()| None);
            }
        }
        let mut until = stack
            .deadline()
            .min(schedule.poll_link_at)
            .min(schedule.rejoin_at)
            .min(schedule.linger_until);
        let woken = lock(pending_wakes).len();
        self.awaited_writes = if woken >= MIN_BURST { woken } else { 0 };
        if self.awaited_writes > 0 {
            until = until.min(now + BURST_TIMEOUT);
        }
        self.asleep_until = link.may_sleep().then_some(until);
        Ok(Some(self.asleep_until.map_or(Duration::ZERO, |until| until.since(now))))
    }
}
