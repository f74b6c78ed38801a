//! The guest's state, and the loop that turns frames and time into running tasks.

use alloc::{boxed::Box, string::String};
use core::{
    cell::{Cell, RefCell},
    fmt::Display,
    task::Waker,
    time::Duration,
};

use pinnace_abi::{MessagePart, ToGuest, ToHost};
use pinnace_dma::LinkError;
use pinnace_stack::Stack;
use pinnace_time::Instant;
use rand_chacha::{
    ChaCha20Rng,
    rand_core::{Rng, SeedableRng},
};

use crate::{
    arguments,
    cards::Cards,
    console::Console,
    control::Control,
    executor::Executor,
    metrics,
    platform::{Channel, Devices, Platform},
    time::Sleepers,
    wire::{self, Wire},
};

/// The time that a serial port takes to empty its queue.
const SERIAL_PACE: Duration = Duration::from_micros(1400);

pub struct System {
    pub platform: &'static Platform,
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
    pub leaving: Cell<bool>,
    /// For a guest that drives them itself, until it takes them.
    pub cards: Cell<Option<Cards>>,
    /// The task that waits for a card's interrupt.
    pub interruptible: Cell<Option<Waker>>,
    pub arguments: String,
    pub metrics: Cell<Option<metrics::Source>>,
    pub wire: RefCell<Wire>,
}

impl System {
    /// `None` once the reason has been printed.
    pub fn new(platform: Platform, devices: Devices, drives_cards: bool) -> Option<Self> {
        let (platform, console) = (&*Box::leak(Box::new(platform)), Console::new(devices.console));
        let mut random = ChaCha20Rng::from_seed(devices.seed);
        let mut seed = [0; 32];
        random.fill_bytes(&mut seed);
        let complain =
            |error: &dyn Display| console.print_line(format_args!("error: {error}"), || false);
        let mut config =
            arguments::network(&devices.arguments, seed).map_err(|why| complain(&why)).ok()?;
        let mut control = Control::new(devices.control);
        let (wire, cards) =
            wire::open(devices.network, drives_cards, platform, &console, &mut control)
                .map_err(|why| complain(&why))
                .ok()?;
        config.buffer_memory = platform.heap_len / 4;
        config.max_connections = platform.heap_len / 4 / Stack::CONNECTION_FOOTPRINT;
        let now = platform.now();
        let mut stack = Stack::for_link(&config, &*wire.link, now);
        if cards.is_some() {
            // Its link-local address leads nowhere, and is no news.
            stack.take_address_change();
        }
        Some(Self {
            platform,
            console,
            control: RefCell::new(control),
            executor: Executor::default(),
            sleepers: RefCell::default(),
            stack: RefCell::new(stack),
            random: RefCell::new(random),
            now: Cell::new(now),
            wall_clock: Cell::default(),
            draining: Cell::new(false),
            leaving: Cell::new(false),
            cards: Cell::new(cards),
            interruptible: Cell::new(None),
            arguments: devices.arguments,
            metrics: Cell::new(None),
            wire: RefCell::new(wire),
        })
    }

    /// Runs until every task has finished and its data has been delivered.
    pub fn run(&self) -> Result<(), LinkError> {
        // The first task gets to listen before the first frame is looked at.
        self.executor.run_round();
        loop {
            let now = self.platform.now();
            self.now.set(now);
            if self.wire.borrow().due <= now {
                self.tend()?;
            }
            self.stack.borrow_mut().receive(&mut *self.wire.borrow_mut().link, now)?;
            self.sleepers.borrow_mut().wake_due(now);
            self.obey()?;
            self.executor.run_round();

            let (mut stack, mut control) = (self.stack.borrow_mut(), self.control.borrow_mut());
            let Wire { link, due, .. } = &mut *self.wire.borrow_mut();
            let link = &mut **link;
            stack.transmit(link)?;
            if stack.take_address_change() {
                link.join_multicast(&stack.multicast_macs());
                control.report_addresses(stack.addresses());
            }
            control.channel.iter_mut().for_each(Channel::flush);
            let has_logged_all = self.console.flush();
            if self.executor.tasks() == 0 && stack.is_flushed() {
                return link.finish();
            }
            if self.executor.is_idle()
                && link.may_sleep()
                && control.channel.as_mut().is_none_or(Channel::may_sleep)
            {
                let timers = self.sleepers.borrow().timers.next();
                let serial = if has_logged_all { Instant::NEVER } else { now + SERIAL_PACE };
                self.platform.sleep(now, stack.deadline().min(timers).min(*due).min(serial));
                self.interruptible.take().into_iter().for_each(Waker::wake);
            }
            link.awake();
        }
    }

    fn tend(&self) -> Result<(), LinkError> {
        if let Some(state) = self.wire.borrow_mut().tend(self.now.get())? {
            self.console.print_line(format_args!("The link is {state}"), || false);
            if state.is_up() {
                self.stack.borrow_mut().link_restored();
            }
        }
        Ok(())
    }

    fn obey(&self) -> Result<(), LinkError> {
        let mut control = self.control.borrow_mut();
        while let Some(order) = control.receive()? {
            match order {
                ToGuest::Leave => self.leaving.set(true),
                ToGuest::Drain => {
                    self.leaving.set(true);
                    self.draining.set(true);
                    self.executor.wake_all();
                }
                ToGuest::Link { up: true } => self.stack.borrow_mut().link_restored(),
                ToGuest::Link { up: false } | ToGuest::Secrets(_) => {}
                ToGuest::Report => {
                    self.tend()?;
                    self.report(&mut |name, value| control.send(ToHost::Counter(name, value)));
                }
                ToGuest::Scrape => MessagePart::split(metrics::text().as_bytes())
                    .for_each(|piece| control.send(ToHost::Metrics(piece))),
            }
        }
        Ok(())
    }

    fn report(&self, tell: &mut dyn FnMut(&str, u64)) {
        self.wire.borrow().link.counters(&mut |name, value| tell(name, value));
        metrics::own(self).into_iter().for_each(|(name, _, _, value)| tell(name, value));
        self.stack.borrow().drops().iter().for_each(|(name, value)| tell(name, value));
    }
}
