//! Starts stacks, tracks which one each thread uses, and shuts them down at exit.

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
    wait::{Direction, WaitQueue, block_on, lock},
};

const LEASE_TIMEOUT: Duration = Duration::from_secs(30);

static DEFAULT: Mutex<Option<Stack>> = Mutex::new(None);
static RUNNING: Mutex<Vec<Weak<Shared>>> = Mutex::new(Vec::new());
thread_local!(static ENTERED: RefCell<Option<Stack>> = const { RefCell::new(None) });

/// A TCP/IP stack with one link. Clones are the same stack.
///
/// A process gets one when it first needs it. A test can [`open`](Self::open) others, and
/// [`enter`](Self::enter) them. An opened stack stops when the last of its sockets and clones is
/// dropped, and that drop waits until all written data has been delivered.
#[derive(Clone)]
pub struct Stack(Arc<Shared>);

struct Shared {
    engine: Arc<Engine>,
    thread: Mutex<Option<JoinHandle<()>>>,
    /// The process that started the stack. The child of a fork has no background thread to stop.
    owner_pid: u32,
    /// The addresses that the host had outside the link's networks when the stack started.
    host_addresses: Vec<IpAddr>,
    name_servers: Vec<SocketAddr>,
}

/// While this guard lives, the sockets that its thread creates use the stack that was entered.
#[must_use = "the stack is left again when this is dropped"]
pub struct Entered(Option<Stack>, PhantomData<*const ()>);

impl Stack {
    /// Starts a stack on a link, which is written as in `PINNACE_NET`.
    pub fn open(link: &str) -> io::Result<Self> {
        Ok(Self::start(link.parse().map_err(|reason| StartError::Setting(VARIABLE, reason))?)?)
    }

    /// Returns the stack that this thread has entered, or else the process's stack, which is
    /// started if it is not running yet.
    pub fn current() -> io::Result<Self> {
        if let Ok(Some(stack)) = ENTERED.try_with(|it| it.borrow().clone()) {
            return Ok(stack);
        }
        match &mut *lock(&DEFAULT) {
            Some(stack) => Ok(stack.clone()),
            none => Ok(none.insert(Self::start(Settings::from_environment()?)?).clone()),
        }
    }

    /// Makes this the [`current`](Self::current) stack of the calling thread.
    pub fn enter(&self) -> Entered {
        Entered(ENTERED.replace(Some(self.clone())), PhantomData)
    }

    /// Returns the stack's IP addresses.
    pub fn addresses(&self) -> Vec<IpAddr> {
        self.engine().with(|stack| stack.addresses().iter().map(|net| net.addr()).collect())
    }

    fn start(mut settings: Settings) -> Result<Self, StartError> {
        let engine = Arc::new(Engine::new(&mut settings)?);
        let mut host_addresses = Vec::new();
        for interface in Interface::all()? {
            host_addresses.extend(interface.addresses()?.iter().map(|net| net.addr()));
        }
        host_addresses
            .retain(|address| !settings.addresses.iter().any(|net| net.contains(address)));
        let thread_engine = Arc::clone(&engine);
        let thread = Mutex::new(Some(
            thread::Builder::new()
                .name("pinnace-stack".into())
                .spawn(move || thread_engine.run())?,
        ));
        let (owner_pid, name_servers) = (std::process::id(), settings.name_servers);
        let stack =
            Self(Arc::new(Shared { engine, thread, owner_pid, host_addresses, name_servers }));

        static HOOK: Once = Once::new();
        HOOK.call_once(|| sys::at_exit(shut_down_all));
        let mut running = lock(&RUNNING);
        running.retain(|it| it.strong_count() > 0);
        running.push(Arc::downgrade(&stack.0));
        drop(running);

        let queue = stack.wait_queue(Direction::Read);
        if settings.dhcp {
            block_on(Some(LEASE_TIMEOUT), |context| stack.engine().poll_lease(&queue, context))
                .ok_or(StartError::NoLease)?;
        }
        Ok(stack)
    }

    pub(crate) fn engine(&self) -> &Engine {
        &self.0.engine
    }

    pub(crate) fn wait_queue(&self, direction: Direction) -> WaitQueue {
        WaitQueue::new(&self.engine().pending_wakes, direction)
    }

    pub(crate) fn name_servers(&self) -> &[SocketAddr] {
        &self.0.name_servers
    }

    pub(crate) fn has_address(&self, address: IpAddr) -> bool {
        self.engine().with(|stack| stack.addresses().iter().any(|net| net.addr() == address))
    }

    pub(crate) fn is_host_address(&self, address: IpAddr) -> bool {
        self.0.host_addresses.contains(&address)
    }

    /// Claims a port at the switch, if the link is a switch.
    pub(crate) fn claim(&self, protocol: Protocol, local: SocketAddr) -> io::Result<PortClaim> {
        let address = Some(local.ip().to_canonical()).filter(|it| !it.is_unspecified());
        let rule = Rule { address, ..Rule::new(protocol, local.port()) };
        self.engine().switch.iter().try_for_each(|switch| lock(switch).claim(rule))?;
        Ok(PortClaim(self.clone(), rule))
    }
}

/// A port at the switch, which is released when this is dropped.
pub struct PortClaim(Stack, Rule);

impl Drop for PortClaim {
    fn drop(&mut self) {
        self.0.engine().switch.iter().for_each(|switch| lock(switch).release(self.1));
    }
}

impl Shared {
    fn shut_down(&self) {
        if self.owner_pid != std::process::id() {
            return;
        }
        self.engine.shut_down();
        // The background thread gets here if it drops a waker that owns the last socket. It cannot
        // join itself.
        let thread =
            lock(&self.thread).take().filter(|it| it.thread().id() != thread::current().id());
        // If the thread panicked, the panic has been printed already.
        let _ = thread.map(JoinHandle::join);
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.shut_down();
    }
}

/// Runs at exit. The kernel delivers a process's unsent data after it has exited, but a userspace
/// stack must do so before.
extern "C" fn shut_down_all() {
    let running: Vec<_> = lock(&RUNNING).iter().filter_map(Weak::upgrade).collect();
    running.iter().for_each(|it| it.shut_down());
}

impl Drop for Entered {
    fn drop(&mut self) {
        ENTERED.replace(self.0.take());
    }
}

impl fmt::Debug for Stack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stack").field("addresses", &self.addresses()).finish()
    }
}
