//! The guest's state, and the event loop that turns frames and time into running tasks.

use std::{
    cell::{Cell, RefCell},
    fmt::Display,
    ops::ControlFlow,
    task::Waker,
    time::Duration,
};

use pinnace_abi::{ToGuest, ToHost};
use pinnace_dma::LinkError;
use pinnace_stack::Stack;
use pinnace_time::Instant;

use crate::{
    arguments,
    budget::Budget,
    connector::Connector,
    console::Console,
    control::Control,
    counters,
    executor::Executor,
    interface::{Interface, Nics, Opener},
    platform::{self, Channel, Devices, Platform, WakeTask},
    random::Generator,
    timers::TimerQueue,
};

/// The time that a serial port takes to empty its FIFO.
const SERIAL_FIFO_TIME: Duration = Duration::from_micros(1400);
/// The longest that a guest which is ending waits for its link to take the resets.
const RESET_TIMEOUT: Duration = Duration::from_secs(1);

type WaitInterceptor = fn(Option<Duration>);

thread_local! {
    /// A guest sets this once. A simulation sets it to each of its guests in turn.
    static CURRENT: Cell<Option<&'static System>> = const { Cell::new(None) };
}

/// The state of the guest that is running.
#[inline]
pub fn system() -> &'static System {
    try_system().expect("pinnace-runtime works only inside a guest or a simulation")
}

/// The state of the guest that is running, unless it is still starting.
#[inline]
pub fn try_system() -> Option<&'static System> {
    CURRENT.get()
}

/// Wakes the task that waits for a NIC's interrupt, since any sleep may have been ended by one.
fn wake_interrupt_task() {
    try_system().and_then(|it| it.interrupt_waker.take()).into_iter().for_each(Waker::wake);
}

pub struct System {
    pub platform: &'static Platform,
    pub console: Console,
    pub control: RefCell<Control>,
    /// `None` for a guest that has no grant.
    pub connector: Option<RefCell<Connector>>,
    pub executor: Executor,
    /// See [`foreign_executor`](crate::foreign_executor) for these two.
    pub foreign_executor: Cell<Option<fn() -> Instant>>,
    pub wait_interceptor: Cell<Option<WaitInterceptor>>,
    pub timers: RefCell<TimerQueue>,
    pub stack: RefCell<Stack>,
    pub memory: Budget,
    pub random: RefCell<Generator>,
    /// The time at which this iteration of the event loop began.
    pub now: Cell<Instant>,
    /// When the time of day was last read, and what it was.
    wall_clock: Cell<(Instant, Duration)>,
    pub draining: Cell<bool>,
    pub leaving: Cell<bool>,
    pub replaced: Cell<bool>,
    /// The NICs of a guest that drives them itself, until it takes them.
    pub nics: Cell<Option<Nics>>,
    /// The task that waits for a NIC's interrupt.
    pub interrupt_waker: Cell<Option<Waker>>,
    arguments: String,
    pub service_metrics: Cell<Option<counters::Source>>,
    pub interface: RefCell<Interface>,
}

/// What the event loop should do after one iteration.
pub enum Next {
    /// There is more work already.
    Continue,
    /// There is no work before this time, unless a frame or a control message comes.
    SleepUntil(Instant),
    /// Every task has finished, and all data has been delivered.
    Exit,
}

impl WakeTask for System {
    fn wake(task: usize) {
        system().executor.wake(task);
    }
}

impl System {
    /// Starts the link and the stack. On failure it prints the reason and returns `None`.
    pub fn new(platform: Platform, devices: Devices, drives_nics: bool) -> Option<&'static Self> {
        let platform = &*Box::leak(Box::new(platform));
        let console = Console::new(devices.console, platform, wake_interrupt_task);
        let (mut random, mut stack_seed) = (Generator::new(devices.seed), [0; 32]);
        random.fill(&mut stack_seed);
        let report = |error: &dyn Display| console.print_line(format_args!("error: {error}"));
        let mut settings =
            arguments::parse(&devices.arguments, stack_seed).map_err(|why| report(&why)).ok()?;
        settings.network.buffer_memory = platform.heap_len / 4;
        settings.network.max_connections = platform.heap_len / 4 / Stack::CONNECTION_FOOTPRINT;
        let mut control = Control::new(devices.control);
        let opener =
            Opener { settings: &settings, platform, console: &console, control: &mut control };
        let (interface, mut stack, nics) =
            opener.open(devices.network, drives_nics).map_err(|why| report(&why)).ok()?;
        let now = platform.now();
        if nics.is_some() {
            // The stack has no real link, so its link-local address is not worth reporting.
            stack.take_address_change();
        }
        Some(Box::leak(Box::new(Self {
            platform,
            console,
            control: RefCell::new(control),
            connector: devices
                .connector
                .map(|(channel, grants)| Connector::new(channel, grants).into()),
            executor: Executor::default(),
            foreign_executor: Cell::new(None),
            wait_interceptor: Cell::new(None),
            timers: RefCell::default(),
            stack: RefCell::new(stack),
            memory: Budget::default(),
            random: RefCell::new(random),
            now: Cell::new(now),
            wall_clock: Cell::default(),
            draining: Cell::new(false),
            leaving: Cell::new(false),
            replaced: Cell::new(false),
            nics: Cell::new(nics),
            interrupt_waker: Cell::new(None),
            arguments: devices.arguments,
            service_metrics: Cell::new(None),
            interface: RefCell::new(interface),
        })))
    }

    /// Makes this the guest that [`system`] returns.
    pub fn enter(&'static self) {
        CURRENT.set(Some(self));
    }

    /// The value of each `name=VALUE` among the guest's arguments.
    pub fn arguments(&self, name: &str) -> impl Iterator<Item = &str> {
        let words = self.arguments.split_ascii_whitespace();
        words.filter_map(move |word| word.strip_prefix(name)?.strip_prefix('='))
    }

    /// The time since 1970 began in UTC, as of `now`.
    #[inline]
    pub fn unix_time(&self, now: Instant) -> Duration {
        let (mut read_at, mut reading) = self.wall_clock.get();
        // The host's clock can be set, so it is read again each second.
        if reading.is_zero() || now.since(read_at).as_secs() > 0 {
            (read_at, reading) = (now, self.platform.unix_time());
            self.wall_clock.set((read_at, reading));
        }
        reading + now.since(read_at)
    }

    /// Polls each task that is ready, once.
    #[inline]
    fn run_tasks(&self) {
        self.executor.run_round(platform::waker::<Self>);
    }

    /// Runs until every task has finished and its data has been delivered.
    pub fn run(&self) -> Result<(), LinkError> {
        // The first task gets to listen before the first frame is read.
        self.run_tasks();
        loop {
            match self.poll()? {
                Next::Continue => {}
                Next::SleepUntil(deadline) => {
                    self.platform.sleep(self.now.get(), deadline);
                    wake_interrupt_task();
                }
                Next::Exit => return Ok(()),
            }
        }
    }

    /// One iteration of the event loop: receives frames, fires timers, runs tasks and transmits.
    #[inline]
    pub fn poll(&self) -> Result<Next, LinkError> {
        let now = self.platform.now();
        self.now.set(now);
        if self.interface.borrow().next_poll <= now {
            self.poll_link()?;
        }
        {
            let link = &mut *self.interface.borrow_mut().link;
            link.awake();
            let stack = &mut *self.stack.borrow_mut();
            self.memory.update(stack, now);
            stack.receive(link, now)?;
        }
        self.timers.borrow_mut().wake_due(now);
        if let Some(mut connector) = self.connector.as_ref().map(RefCell::borrow_mut) {
            connector.receive()?;
            self.memory.promised_to_host.set(connector.promised());
        }
        if self.handle_control()?.is_break() {
            self.reset_connections();
            return Ok(Next::Exit);
        }
        self.run_tasks();
        let foreign_deadline = self.foreign_executor.get().map_or(Instant::NEVER, |run| run());

        let (mut stack, mut control) = (self.stack.borrow_mut(), self.control.borrow_mut());
        let Interface { link, next_poll, .. } = &mut *self.interface.borrow_mut();
        let link = &mut **link;
        stack.transmit(link)?;
        if stack.take_address_change() {
            link.join_multicast(&stack.multicast_macs());
            control.report_addresses(stack.addresses());
        }
        while let Some(event) = stack.take_event() {
            self.console.print_line(format_args!("{event}"));
        }
        control.flush();
        let console_is_empty = self.console.flush();
        let mut connector = self.connector.as_ref().map(RefCell::borrow_mut);
        connector.iter_mut().for_each(|it| it.flush());
        if self.executor.tasks() == 0
            && stack.is_flushed()
            && connector.as_ref().is_none_or(|it| it.is_flushed())
        {
            return link.finish().map(|()| Next::Exit);
        }
        let may_sleep = self.executor.is_idle()
            && link.may_sleep()
            && control.channel.as_mut().is_none_or(Channel::may_sleep)
            && connector.as_mut().is_none_or(|it| it.may_sleep());
        if !may_sleep {
            return Ok(Next::Continue);
        }
        let timers = self.timers.borrow().next_deadline().min(foreign_deadline);
        let serial = if console_is_empty { Instant::NEVER } else { now + SERIAL_FIFO_TIME };
        Ok(Next::SleepUntil(stack.deadline().min(timers).min(*next_poll).min(serial)))
    }

    /// Sends what has been written and then resets every connection, so that no peer is left waiting
    /// for a guest that has ended. It does nothing if the guest has failed inside the stack or the link.
    #[cold]
    pub fn reset_connections(&self) {
        let (Ok(mut stack), Ok(mut interface)) =
            (self.stack.try_borrow_mut(), self.interface.try_borrow_mut())
        else {
            return;
        };
        let (link, deadline) = (&mut *interface.link, self.platform.now() + RESET_TIMEOUT);
        // A link that has failed can tell nobody.
        let mut is_working = stack.transmit(link).is_ok();
        stack.tcp().abort_all();
        while is_working && !stack.is_flushed() && self.platform.now() < deadline {
            is_working = stack.transmit(link).is_ok();
        }
        let _ = link.finish();
    }

    /// Looks at the link's state and at the power button.
    fn poll_link(&self) -> Result<(), LinkError> {
        let (mut interface, now) = (self.interface.borrow_mut(), self.now.get());
        let (was_down, button) = (interface.is_down(), self.platform.poll_power_button());
        if let Some(state) = interface.poll_link(button.is_some(), now)? {
            self.console.print_line(format_args!("The link is {state}"));
            if was_down && state.is_up() {
                let mut stack = self.stack.borrow_mut();
                stack.set_time(now);
                stack.link_restored();
            }
        }
        if button == Some(true) && !self.draining.get() {
            self.drain();
        }
        Ok(())
    }

    fn drain(&self) {
        self.leaving.set(true);
        self.draining.set(true);
        self.executor.wake_all();
    }

    /// Breaks if the guest must end at once.
    fn handle_control(&self) -> Result<ControlFlow<()>, LinkError> {
        let mut control = self.control.borrow_mut();
        while let Some(message) = control.receive()? {
            match message {
                ToGuest::Abort => return Ok(ControlFlow::Break(())),
                ToGuest::Leave => self.leaving.set(true),
                ToGuest::Drain => self.drain(),
                ToGuest::Link { up: true } => self.stack.borrow_mut().link_restored(),
                ToGuest::Link { up: false }
                | ToGuest::Secrets(_)
                | ToGuest::TicketKey(_)
                | ToGuest::State(_) => {}
                ToGuest::LinesLost(count) => self.console.lost_by_tender.set(count),
                ToGuest::Report => {
                    self.poll_link()?;
                    self.counters().report(&mut |name, value| {
                        control.send(ToHost::Counter(name, value));
                    });
                }
                ToGuest::Scrape => control.send_metrics(&self.metrics_text()),
                ToGuest::Replaced => self.replaced.set(true),
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    /// Gives the tender the final counts, to which it adds those of the next guest.
    pub fn send_last_metrics(&self) {
        let mut control = self.control.borrow_mut();
        if self.replaced.get() {
            control.send_metrics(&self.metrics_text());
            control.flush();
        }
    }

    /// The runtime's metrics and the service's, in Prometheus's text format.
    pub fn metrics_text(&self) -> String {
        let mut text = self.counters().exposition();
        self.service_metrics.get().inspect(|source| source(&mut text));
        text.into()
    }

    fn counters(&self) -> counters::Counters<'_> {
        let memory = self.memory.usage(&self.stack.borrow_mut().tcp(), self.platform.heap_len);
        counters::Counters {
            memory,
            stack: &self.stack,
            interface: &self.interface,
            tasks: self.executor.tasks(),
            dropped_lines: self.console.dropped_lines(),
        }
    }
}
