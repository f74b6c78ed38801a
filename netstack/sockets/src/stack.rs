//! A process's stack, others for tests, and their end.

use std::{
    cell::RefCell,
    fmt, io,
    marker::PhantomData,
    net::{IpAddr, SocketAddr},
    sync::{Arc, Mutex, Once, Weak},
    thread::{self, JoinHandle},
    time::Duration,
};

use pinnace_attach::{Protocol, Rule};
use pinnace_linux::Interface;

use crate::{
    engine::Engine,
    error::StartError,
    settings::{Settings, VARIABLE},
    sys,
    wait::{Direction, Gate, block, lock},
};

const LEASE_LIMIT: Duration = Duration::from_secs(30);

static DEFAULT: Mutex<Option<Stack>> = Mutex::new(None);
static RUNNING: Mutex<Vec<Weak<Shared>>> = Mutex::new(Vec::new());
thread_local!(static ENTERED: RefCell<Option<Stack>> = const { RefCell::new(None) });

/// A TCP/IP stack with one link. Clones are the same stack.
///
/// A process gets one when it first needs it. A test can [`open`](Self::open) others, and
/// [`enter`](Self::enter) them. Such a one ends with the last of its sockets and clones, whose drop
/// waits until all that was written has been delivered.
#[derive(Clone)]
pub struct Stack(Arc<Shared>);

struct Shared {
    engine: Arc<Engine>,
    thread: Mutex<Option<JoinHandle<()>>>,
    /// A copy that a fork has made has no thread.
    process: u32,
    /// The host's addresses on other networks than the link's, when the stack started.
    host: Vec<IpAddr>,
    name_servers: Vec<SocketAddr>,
}

/// While this lives, the sockets that its thread makes are on the stack that was entered.
#[must_use = "the stack is left again when this is dropped"]
pub struct Entered(Option<Stack>, PhantomData<*const ()>);

impl Stack {
    /// Starts one on a link, which is written as in `PINNACE_NET`.
    pub fn open(link: &str) -> io::Result<Self> {
        Ok(Self::start(link.parse().map_err(|why| StartError::Setting(VARIABLE, why))?)?)
    }

    /// The one that this thread has entered, or else the process's, which this starts if need be.
    pub fn current() -> io::Result<Self> {
        if let Ok(Some(stack)) = ENTERED.try_with(|it| it.borrow().clone()) {
            return Ok(stack);
        }
        match &mut *lock(&DEFAULT) {
            Some(stack) => Ok(stack.clone()),
            none => Ok(none.insert(Self::start(Settings::from_environment()?)?).clone()),
        }
    }

    /// Makes it the [`current`](Self::current) one of this thread.
    pub fn enter(&self) -> Entered {
        Entered(ENTERED.replace(Some(self.clone())), PhantomData)
    }

    /// Its addresses.
    pub fn addresses(&self) -> Vec<IpAddr> {
        self.engine().with(|stack| stack.addresses().iter().map(|net| net.addr()).collect())
    }

    fn start(mut settings: Settings) -> Result<Self, StartError> {
        let engine = Arc::new(Engine::new(&mut settings)?);
        let mut host = Vec::new();
        for interface in Interface::all()? {
            host.extend(interface.addresses()?.iter().map(|net| net.addr()));
        }
        host.retain(|address| !settings.addresses.iter().any(|net| net.contains(address)));
        let driven = Arc::clone(&engine);
        let thread = Mutex::new(Some(
            thread::Builder::new().name("pinnace-stack".into()).spawn(move || driven.run())?,
        ));
        let (process, name_servers) = (std::process::id(), settings.name_servers);
        let stack = Self(Arc::new(Shared { engine, thread, process, host, name_servers }));

        static HOOK: Once = Once::new();
        HOOK.call_once(|| sys::at_exit(finish_all));
        let mut running = lock(&RUNNING);
        running.retain(|it| it.strong_count() > 0);
        running.push(Arc::downgrade(&stack.0));
        drop(running);

        let gate = stack.gate(Direction::Read);
        if settings.dhcp {
            block(Some(LEASE_LIMIT), |context| stack.engine().poll_lease(&gate, context))
                .ok_or(StartError::NoLease)?;
        }
        Ok(stack)
    }

    pub(crate) fn engine(&self) -> &Engine {
        &self.0.engine
    }

    pub(crate) fn gate(&self, direction: Direction) -> Gate {
        Gate::new(&self.engine().woken, direction)
    }

    pub(crate) fn name_servers(&self) -> &[SocketAddr] {
        &self.0.name_servers
    }

    pub(crate) fn has(&self, address: IpAddr) -> bool {
        self.engine().with(|stack| stack.addresses().iter().any(|net| net.addr() == address))
    }

    pub(crate) fn is_hosts(&self, address: IpAddr) -> bool {
        self.0.host.contains(&address)
    }

    /// Takes a port at the switch, if there is one.
    pub(crate) fn claim(&self, protocol: Protocol, local: SocketAddr) -> io::Result<Claim> {
        let address = Some(local.ip().to_canonical()).filter(|it| !it.is_unspecified());
        let rule = Rule { address, ..Rule::new(protocol, local.port()) };
        self.engine().place.iter().try_for_each(|place| lock(place).claim(rule))?;
        Ok(Claim(self.clone(), rule))
    }
}

/// A port at the switch, until this is dropped.
pub struct Claim(Stack, Rule);

impl Drop for Claim {
    fn drop(&mut self) {
        self.0.engine().place.iter().for_each(|place| lock(place).release(self.1));
    }
}

impl Shared {
    fn finish(&self) {
        if self.process != std::process::id() {
            return;
        }
        self.engine.finish();
        // A waker that the stack's own thread drops can hold the last socket.
        let thread =
            lock(&self.thread).take().filter(|it| it.thread().id() != thread::current().id());
        // A panic of that thread has been printed.
        let _ = thread.map(JoinHandle::join);
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.finish();
    }
}

/// The kernel would deliver what a process has written, after its end. This stack must do so before.
extern "C" fn finish_all() {
    let running: Vec<_> = lock(&RUNNING).iter().filter_map(Weak::upgrade).collect();
    running.iter().for_each(|it| it.finish());
}

impl Drop for Entered {
    fn drop(&mut self) {
        ENTERED.replace(self.0.take());
    }
}

impl fmt::Debug for Stack {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Stack").field("addresses", &self.addresses()).finish()
    }
}
