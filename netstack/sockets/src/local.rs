//! Traffic that stays on this machine, which is the kernel's to carry.

use std::{
    io::{self, ErrorKind},
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    os::fd::AsFd,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    task::{Poll, Wake, Waker},
};

use rustix::io::Errno;

use crate::Stack;

/// How often port 0 is tried, since the stack, the switch and the kernel must all have it free.
const PORT_SEARCH: usize = 16;

pub fn is_loopback(address: SocketAddr) -> bool {
    address.ip().to_canonical().is_loopback()
}

pub fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

/// An IPv6 socket sees IPv4 peers at mapped addresses.
pub fn as_seen(address: SocketAddr, is_ipv6: bool) -> SocketAddr {
    match address {
        SocketAddr::V4(v4) if is_ipv6 => (v4.ip().to_ipv6_mapped(), v4.port()).into(),
        _ => address,
    }
}

pub fn loopback_for(address: SocketAddr) -> SocketAddr {
    let loopback: IpAddr = if address.ip().to_canonical().is_ipv4() {
        Ipv4Addr::LOCALHOST.into()
    } else {
        Ipv6Addr::LOCALHOST.into()
    };
    SocketAddr::new(loopback, address.port())
}

/// How to reach an address.
pub enum Way {
    Stack(Stack),
    /// Through the kernel, at the first of these that answers.
    Kernel(Vec<SocketAddr>),
}

impl Way {
    pub fn to(remote: SocketAddr) -> io::Result<Self> {
        if is_loopback(remote) || remote.ip().is_unspecified() {
            return Ok(Self::Kernel(vec![remote]));
        }
        let (stack, address) = (Stack::current()?, remote.ip().to_canonical());
        Ok(if stack.has(address) {
            // Listeners of this library are on the loopback. The kernel's may be on either.
            Self::Kernel(vec![loopback_for(remote), remote])
        } else if stack.is_hosts(address) {
            Self::Kernel(vec![remote])
        } else {
            Self::Stack(stack)
        })
    }
}

/// Binds at an address of the current stack. Port 0 is tried until one is free everywhere.
pub fn bind<T>(
    address: IpAddr,
    port: u16,
    attempt: impl Fn(&Stack) -> io::Result<T>,
) -> io::Result<T> {
    let stack = Stack::current()?;
    if !address.is_unspecified() && !stack.has(address.to_canonical()) {
        return Err(Errno::ADDRNOTAVAIL.into());
    }
    for _ in 0..if port == 0 { PORT_SEARCH } else { 0 } {
        match attempt(&stack) {
            Err(error) if error.kind() == ErrorKind::AddrInUse => {}
            outcome => return outcome,
        }
    }
    attempt(&stack)
}

struct Readiness {
    is_ready: AtomicBool,
    gates: Vec<Waker>,
}

impl Wake for Readiness {
    fn wake(self: Arc<Self>) {
        self.is_ready.store(true, SeqCst);
        self.gates.iter().for_each(Waker::wake_by_ref);
    }
}

/// The kernel's sockets on the loopback that go with one of ours. They do not block.
pub struct Twins<S> {
    pub sockets: Vec<S>,
    readiness: Arc<Readiness>,
    numbers: Vec<usize>,
    stack: Stack,
}

impl<S: AsFd> Twins<S> {
    /// For a socket at `local`, whose waiters are behind `gates`.
    pub fn bind(
        stack: &Stack,
        local: SocketAddr,
        gates: Vec<Waker>,
        bind: impl Fn(SocketAddr) -> io::Result<S>,
    ) -> io::Result<Self> {
        let readiness = Arc::new(Readiness { is_ready: AtomicBool::new(false), gates });
        let mut twins =
            Self { sockets: Vec::new(), readiness, numbers: Vec::new(), stack: stack.clone() };
        let both = (local.ip() == Ipv6Addr::UNSPECIFIED)
            .then_some((Ipv4Addr::LOCALHOST, local.port()).into());
        for address in [Some(loopback_for(local)), both].into_iter().flatten() {
            let socket = match bind(address) {
                Ok(socket) => socket,
                // The host has no loopback of this version, so nobody can come by it.
                Err(error)
                    if matches!(
                        Errno::from_io_error(&error),
                        Some(Errno::ADDRNOTAVAIL | Errno::AFNOSUPPORT)
                    ) =>
                {
                    continue;
                }
                Err(error) => return Err(error),
            };
            rustix::io::ioctl_fionbio(&socket, true)?;
            twins.numbers.push(stack.engine().watch(&socket, Arc::clone(&twins.readiness).into())?);
            twins.sockets.push(socket);
        }
        Ok(twins)
    }

    /// Tries each, unless none has had news since they were last found empty.
    pub fn poll<T>(
        &self,
        regardless: bool,
        mut attempt: impl FnMut(&S) -> io::Result<T>,
    ) -> Poll<io::Result<T>> {
        if self.readiness.is_ready.swap(false, SeqCst) || regardless {
            for socket in &self.sockets {
                let outcome = attempt(socket);
                if !outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
                    // Another thread may have looked meanwhile, and there may be more.
                    Arc::clone(&self.readiness).wake();
                    self.stack.engine().wake();
                    return Poll::Ready(outcome);
                }
            }
        }
        Poll::Pending
    }
}

impl<S> Drop for Twins<S> {
    fn drop(&mut self) {
        self.numbers.iter().for_each(|&number| self.stack.engine().forget(number));
    }
}
