//! The guest's state, and the loop that turns frames and time into running tasks.

use alloc::boxed::Box;
use core::{
    cell::{Cell, RefCell},
    time::Duration,
};

use pinnace_abi::{ToGuest, ToHost};
use pinnace_dma::{Link, LinkError};
use pinnace_stack::Stack;
use pinnace_time::Instant;
use rand_chacha::{
    ChaCha20Rng,
    rand_core::{Rng, SeedableRng},
};

use crate::{
    arguments::{self, BadArgument},
    console::Console,
    control::Control,
    executor::Executor,
    platform::{self, Channel, Devices, Platform},
    time::Sleepers,
};

pub struct System {
    pub platform: Platform,
    pub console: Console,
    pub control: RefCell<Control>,
    pub executor: Executor,
    pub sleepers: RefCell<Sleepers>,
    pub stack: RefCell<Stack>,
    pub random: RefCell<ChaCha20Rng>,
    pub now: Cell<Instant>,
    /// The time of day, and when it was read.
    pub wall_clock: Cell<(Instant, Duration)>,
    pub draining: Cell<bool>,
    link: RefCell<Box<dyn Link>>,
}

impl System {
    /// `None` once the reason has been printed.
    pub fn new(platform: Platform, devices: Devices) -> Option<Self> {
        let console = Console::new(devices.console);
        let mut random = ChaCha20Rng::from_seed(devices.seed);
        let mut seed = [0; 32];
        random.fill_bytes(&mut seed);
        let complain =
            |error: &BadArgument<'_>| console.print_line(format_args!("error: {error}"), || false);
        let mut config = arguments::network(&devices.arguments, seed).inspect_err(complain).ok()?;
        config.max_connections = platform.heap_len / 2 / Stack::CONNECTION_FOOTPRINT;
        let now = platform.now();
        Some(Self {
            platform,
            console,
            control: RefCell::new(Control::new(devices.control)),
            executor: Executor::default(),
            sleepers: RefCell::default(),
            stack: RefCell::new(Stack::new(&config, devices.link.info(), now)),
            random: RefCell::new(random),
            now: Cell::new(now),
            wall_clock: Cell::default(),
            draining: Cell::new(false),
            link: RefCell::new(devices.link),
        })
    }

    /// Runs until every task has finished and its data has been delivered.
    pub fn run(&self) -> Result<(), LinkError> {
        let link = &mut **self.link.borrow_mut();
        // The first task gets to listen before the first frame is looked at.
        self.executor.run_round();
        loop {
            let now = self.platform.now();
            self.now.set(now);
            self.stack.borrow_mut().receive(link, now)?;
            self.sleepers.borrow_mut().wake_due(now);
            self.obey()?;
            self.executor.run_round();

            let (mut stack, mut control) = (self.stack.borrow_mut(), self.control.borrow_mut());
            stack.transmit(link)?;
            if stack.take_address_change() {
                control.report_addresses(stack.addresses());
            }
            control.channel.iter_mut().for_each(Channel::flush);
            if self.executor.tasks() == 0 && stack.is_settled() {
                return Ok(());
            }
            if self.executor.is_idle()
                && link.may_sleep()
                && control.channel.as_mut().is_none_or(Channel::may_sleep)
            {
                self.platform
                    .sleep(now, stack.deadline().min(self.sleepers.borrow().timers.next()));
            }
            link.awake();
        }
    }

    fn obey(&self) -> Result<(), LinkError> {
        let mut control = self.control.borrow_mut();
        while let Some(order) = control.receive()? {
            match order {
                ToGuest::Drain => {
                    self.draining.set(true);
                    self.executor.wake_all();
                }
                ToGuest::Link { up: true } => self.stack.borrow_mut().link_restored(),
                ToGuest::Link { up: false } => {}
                ToGuest::Report => self.report(&mut control),
            }
        }
        Ok(())
    }

    fn report(&self, control: &mut Control) {
        let mut stack = self.stack.borrow_mut();
        for (name, value) in [
            ("heap_allocations", platform::allocations()),
            ("tasks", self.executor.tasks() as u64),
            ("tcp_connections", stack.tcp().connections() as u64),
            ("console_lines_dropped", self.console.dropped_lines.get()),
        ] {
            control.send(ToHost::Counter(name, value));
        }
        for (name, value) in stack.drops().iter() {
            control.send(ToHost::Counter(name, value));
        }
    }
}
