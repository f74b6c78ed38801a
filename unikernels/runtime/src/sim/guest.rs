//! One simulated guest, and the tender's side of its console and control channels.

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    panic::{self, AssertUnwindSafe},
    pin::Pin,
    rc::Rc,
    time::Duration,
};

use pinnace_abi::{MAX_MESSAGE, MessagePart, SEED_LEN, TicketKey, ToGuest, ToHost};
use pinnace_ring::{Capacity, Memory, Side, Tag};
use pinnace_time::Instant;

use super::{
    GUEST_ADDRESS,
    ethernet::{VirtualLink, VirtualNic},
    store::Store,
};
use crate::{
    platform::{
        Channel, Devices, Doorbell, Network,
        simulated::{self, Clock, Exit, heap},
    },
    system::{Next, System, try_system},
    time,
};

/// What a simulated guest is started with.
pub struct Options {
    /// The guest's arguments, such as `ip=10.0.0.3/24`. The default gives it [`GUEST_ADDRESS`].
    pub arguments: String,
    /// The image's archive of files and settings. The default is none.
    pub archive: &'static [u8],
    /// The size of the guest's heap. The default is 64 MiB.
    pub heap_len: usize,
    /// The store that the tender keeps for the guest. The default is none.
    pub store: Option<Store>,
}

impl Default for Options {
    fn default() -> Self {
        let arguments = format!("ip={GUEST_ADDRESS}/24 ip=fd00::2/64");
        Self { arguments, archive: &[], heap_len: 64 << 20, store: None }
    }
}

/// A handle on a simulated guest, with what a tender can do to it.
#[derive(Clone)]
pub struct Guest(Rc<State>);

struct State {
    /// `None` if the guest could not start.
    system: Option<&'static System>,
    nic: Rc<VirtualNic>,
    console: RefCell<Channel>,
    control: RefCell<Channel>,
    printed: RefCell<Vec<u8>>,
    errors: RefCell<Vec<u8>>,
    store: Option<Store>,
    store_request: RefCell<Vec<u8>>,
    unsent_messages: RefCell<VecDeque<Vec<u8>>>,
    unstarted_tasks: RefCell<Vec<Pin<Box<dyn Future<Output = ()>>>>>,
    status: Cell<Option<u8>>,
    iteration_time: Cell<Duration>,
    heap: Cell<heap::Usage>,
}

/// The guest's end and the tender's end of a new channel.
fn channel() -> (Channel, RefCell<Channel>) {
    let memory = Memory::private(Capacity::new(256 << 10).expect("it is a power of two"));
    let tender = Channel::new(memory.clone(), Side::Host, Doorbell::Simulated);
    (Channel::new(memory, Side::Guest, Doorbell::Simulated), RefCell::new(tender))
}

impl Guest {
    pub(super) fn new(options: Options, clock: Clock, link: VirtualLink) -> Self {
        let ((guest_console, console), (guest_control, control)) = (channel(), channel());
        let (nic, seed) = (Rc::clone(&link.nic), Box::leak(Box::new([0; SEED_LEN])));
        seed[..6].copy_from_slice(&nic.mac.0);
        let devices = Devices {
            console: Some(guest_console),
            control: Some(guest_control),
            connector: None,
            network: Network::Link(Box::new(link)),
            seed,
            arguments: options.arguments + if options.store.is_some() { " state=yes" } else { "" },
        };
        let platform = simulated::open(clock, options.archive, options.heap_len);
        let usage = Cell::default();
        let system = heap::charge(&usage, || System::new(platform, devices, false));
        Self(Rc::new(State {
            system,
            nic,
            console,
            control,
            printed: RefCell::default(),
            errors: RefCell::default(),
            store: options.store,
            store_request: RefCell::default(),
            unsent_messages: RefCell::default(),
            unstarted_tasks: RefCell::default(),
            iteration_time: Cell::default(),
            status: Cell::new(system.is_none().then_some(1)),
            heap: usage,
        }))
    }

    /// Starts a further task inside this guest.
    pub fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        self.0.unstarted_tasks.borrow_mut().push(Box::pin(task));
    }

    /// Sends a control message, such as [`ToGuest::Drain`].
    pub fn send(&self, message: ToGuest<'_>) {
        let record = pinnace_abi::encode(&message, &mut [0; MAX_MESSAGE]).map(<[u8]>::to_vec);
        self.0.unsent_messages.borrow_mut().push_back(record.expect("the message is too long"));
    }

    /// Asks the guest to finish its work and exit, as SIGTERM does.
    pub fn drain(&self) {
        self.send(ToGuest::Drain);
    }

    /// Gives the guest new keys. Its arguments must include `secrets=yes`.
    pub fn send_secrets(&self, secrets: &[u8]) {
        MessagePart::split(secrets).for_each(|part| self.send(ToGuest::Secrets(part)));
    }

    /// Gives the guest a ticket key, as the tender does to each replica.
    pub fn send_ticket_key(&self, key: TicketKey) {
        self.send(ToGuest::TicketKey(key));
    }

    /// Plugs the guest's cable in or pulls it out. Nobody is told: frames just vanish.
    pub fn set_connected(&self, is_connected: bool) {
        self.0.nic.is_connected.set(is_connected);
    }

    /// All that the guest has printed and logged.
    pub fn console(&self) -> String {
        self.read_channels();
        String::from_utf8_lossy(&self.0.printed.borrow()).into()
    }

    /// The lines that the guest has written to the error log since the last call.
    pub fn take_errors(&self) -> Vec<String> {
        self.read_channels();
        String::from_utf8_lossy(&self.0.errors.take()).lines().map(String::from).collect()
    }

    /// The guest's metrics, in Prometheus's text format.
    pub fn metrics(&self) -> String {
        let (caller, system) = (try_system(), self.0.system.expect("the guest did not start"));
        system.enter();
        let text = heap::charge(&self.0.heap.clone(), || system.metrics_text());
        caller.inspect(|caller| caller.enter());
        text
    }

    /// The guest's exit status, once it has exited.
    pub fn status(&self) -> Option<u8> {
        self.0.status.get()
    }

    /// Waits until the guest has exited, to within 10 ms, and returns its status.
    pub async fn exited(&self) -> u8 {
        loop {
            match self.status() {
                Some(status) => return status,
                None => time::sleep(Duration::from_millis(10)).await,
            }
        }
    }

    pub(super) fn has_work(&self) -> bool {
        let is_idle = self.0.unsent_messages.borrow().is_empty()
            && self.0.unstarted_tasks.borrow().is_empty();
        !is_idle && self.status().is_none()
    }

    /// Makes each iteration of the event loop that leaves work to do take this long. By default it takes no time.
    pub fn set_iteration_time(&self, time: Duration) {
        self.0.iteration_time.set(time);
    }

    /// Runs one iteration of the guest's event loop, and returns when it needs the next.
    pub(super) fn poll(&self) -> Instant {
        let Some(system) = self.0.system.filter(|_| self.status().is_none()) else {
            self.0.nic.incoming.take();
            return Instant::NEVER;
        };
        system.enter();
        self.write_control();
        let tasks = self.0.unstarted_tasks.take();
        tasks.into_iter().for_each(|task| system.executor.spawn(task));
        let poll = || panic::catch_unwind(AssertUnwindSafe(|| system.poll()));
        let next = heap::charge(&self.0.heap, poll);
        let heap_len = system.platform.heap_len.cast_signed();
        assert!(self.0.heap.get().peak <= heap_len, "a guest has run out of memory");
        self.read_channels();
        let status = match next.map(|next| next.expect("a virtual link cannot fail")) {
            Ok(Next::Continue) => return system.platform.now() + self.0.iteration_time.get(),
            Ok(Next::SleepUntil(deadline)) => return deadline,
            Ok(Next::Exit) => 0,
            Err(panic) => panic.downcast::<Exit>().unwrap_or_else(|it| panic::resume_unwind(it)).0,
        };
        self.0.status.set(Some(status));
        self.0.store.iter().for_each(|it| it.release_locks(self.0.nic.mac.0));
        Instant::NEVER
    }

    fn write_control(&self) {
        let (mut control, mut unsent) =
            (self.0.control.borrow_mut(), self.0.unsent_messages.borrow_mut());
        while unsent.front().is_some_and(|record| control.send(Tag::default(), record) == Ok(true))
        {
            unsent.pop_front();
        }
        control.flush();
    }

    /// Keeps the console's text and the error log, answers for the store, and discards the other control messages.
    fn read_channels(&self) {
        let (mut console, mut control) = (self.0.console.borrow_mut(), self.0.control.borrow_mut());
        let mut printed = self.0.printed.borrow_mut();
        while let Ok(Some(())) = console.receive_with(|record| {
            printed.extend_from_slice(record.payload.copy_to(&mut vec![0; record.payload.len()]));
            Some(())
        }) {}
        while let Ok(Some(record)) = control.receive(&mut [0; MAX_MESSAGE]) {
            match (pinnace_abi::decode(record), &self.0.store) {
                (Some(ToHost::ErrorLog(MessagePart { bytes, is_last })), _) => {
                    self.0.errors.borrow_mut().extend(bytes.iter().chain(is_last.then_some(&b'\n')))
                }
                (Some(ToHost::State(MessagePart { bytes, is_last })), Some(store)) => {
                    self.0.store_request.borrow_mut().extend_from_slice(bytes);
                    if is_last {
                        let reply = store.answer(self.0.nic.mac.0, &self.0.store_request.take());
                        MessagePart::split(&reply).for_each(|it| self.send(ToGuest::State(it)));
                    }
                }
                _ => {}
            }
        }
        console.flush();
        control.flush();
    }
}
