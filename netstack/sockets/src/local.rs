//! Traffic that stays on this host, which the kernel's sockets carry.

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

use crate::stack::Stack;

/// How many ephemeral ports are tried. A port must be free in the stack, at the switch and in the
/// kernel.
const BIND_ATTEMPTS: usize = 16;

pub fn is_loopback(address: SocketAddr) -> bool {
    address.ip().to_canonical().is_loopback()
}

pub fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

/// Writes an address as a socket reports it: an IPv6 socket sees IPv4 peers at mapped addresses.
pub fn to_socket_family(address: SocketAddr, is_ipv6: bool) -> SocketAddr {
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

/// Whether a connection goes through the stack or through the kernel.
pub enum Destination {
    Stack(Stack),
    /// The kernel connects to the first of these addresses that answers.
    Kernel(Vec<SocketAddr>),
}

impl Destination {
    pub fn to(remote: SocketAddr) -> io::Result<Self> {
        if is_loopback(remote) || remote.ip().is_unspecified() {
            return Ok(Self::Kernel(vec![remote]));
        }
        let (stack, address) = (Stack::current()?, remote.ip().to_canonical());
        Ok(if stack.has_address(address) {
            // This library's listeners are also on the loopback. A kernel listener may be at either
            // address.
            Self::Kernel(vec![loopback_for(remote), remote])
        } else if stack.is_host_address(address) {
            Self::Kernel(vec![remote])
        } else {
            Self::Stack(stack)
        })
    }
}

/// Runs `attempt` to bind an address of the current stack. For port 0 it retries until it finds a
/// port that is free everywhere.
pub fn bind<T>(
    address: IpAddr,
    port: u16,
    attempt: impl Fn(&Stack) -> io::Result<T>,
) -> io::Result<T> {
    let stack = Stack::current()?;
    if !address.is_unspecified() && !stack.has_address(address.to_canonical()) {
        return Err(Errno::ADDRNOTAVAIL.into());
    }
    for _ in 0..if port == 0 { BIND_ATTEMPTS } else { 0 } {
        match attempt(&stack) {
            Err(error) if error.kind() == ErrorKind::AddrInUse => {}
            result => return result,
        }
    }
    attempt(&stack)
}

struct Readiness {
    is_ready: AtomicBool,
    queues: Vec<Waker>,
}

impl Wake for Readiness {
    fn wake(self: Arc<Self>) {
        self.is_ready.store(true, SeqCst);
        self.queues.iter().for_each(Waker::wake_by_ref);
    }
}

/// The non-blocking kernel sockets that serve a stack socket's port on the loopback.
pub struct LoopbackSockets<S> {
    pub sockets: Vec<S>,
    readiness: Arc<Readiness>,
    watch_keys: Vec<usize>,
    stack: Stack,
}

impl<S: AsFd> LoopbackSockets<S> {
    /// Binds the loopback for a stack socket at `local`. `queues` are woken when a loopback socket
    /// becomes ready.
    pub fn bind(
        stack: &Stack,
        local: SocketAddr,
        queues: Vec<Waker>,
        bind: impl Fn(SocketAddr) -> io::Result<S>,
    ) -> io::Result<Self> {
        let readiness = Arc::new(Readiness { is_ready: AtomicBool::new(false), queues });
        let mut loopback =
            Self { sockets: Vec::new(), readiness, watch_keys: Vec::new(), stack: stack.clone() };
        let also_ipv4 = (local.ip() == Ipv6Addr::UNSPECIFIED)
            .then_some((Ipv4Addr::LOCALHOST, local.port()).into());
        for address in [Some(loopback_for(local)), also_ipv4].into_iter().flatten() {
            let socket = match bind(address) {
                Ok(socket) => socket,
                // The host has no loopback address of this IP version, so no client can use it.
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
            loopback
                .watch_keys
                .push(stack.engine().watch(&socket, Arc::clone(&loopback.readiness).into())?);
            loopback.sockets.push(socket);
        }
        Ok(loopback)
    }

    /// Runs `attempt` on each socket until one does not block. Unless `force` is set, this is
    /// skipped if no socket has become ready since they all last blocked.
    pub fn poll<T>(
        &self,
        force: bool,
        mut attempt: impl FnMut(&S) -> io::Result<T>,
    ) -> Poll<io::Result<T>> {
        if self.readiness.is_ready.swap(false, SeqCst) || force {
            for socket in &self.sockets {
                let result = attempt(socket);
                if !result.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
                    // More may be queued, and another thread may have found the flag clear
                    // meanwhile.
                    Arc::clone(&self.readiness).wake();
                    self.stack.engine().flush_wakes();
                    return Poll::Ready(result);
                }
            }
        }
        Poll::Pending
    }
}

impl<S> Drop for LoopbackSockets<S> {
    fn drop(&mut self) {
        self.watch_keys.iter().for_each(|&key| self.stack.engine().unwatch(key));
    }
}
