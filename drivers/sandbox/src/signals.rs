//! Signals: those that a supervisor reads, and a timer that interrupts blocking calls.

use std::{
    io, mem,
    os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd},
    ptr,
};

/// A signalfd for the signals that a supervisor acts on. They are blocked in its children too, so
/// that one sent to the whole process group, as Ctrl-C is, still lets the guest drain.
pub struct Signals(OwnedFd);

impl Signals {
    /// Blocks SIGTERM, SIGINT, SIGHUP and SIGUSR1, and makes them readable here.
    pub fn take() -> io::Result<Self> {
        // SAFETY: zeroes are an empty set, and each call gets a valid pointer to it.
        // `signalfd` returns a descriptor that nothing else owns.
        unsafe {
            let mut set = mem::zeroed();
            for signal in [libc::SIGTERM, libc::SIGINT, libc::SIGHUP, libc::SIGUSR1] {
                libc::sigaddset(&raw mut set, signal);
            }
            libc::sigprocmask(libc::SIG_BLOCK, &raw const set, ptr::null_mut());
            // If our parent ignored this, the kernel would reap our children for us.
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            match libc::signalfd(-1, &raw const set, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) {
                -1 => Err(io::Error::last_os_error()),
                fd => Ok(Self(OwnedFd::from_raw_fd(fd))),
            }
        }
    }

    /// The next pending signal, if there is one.
    pub fn next(&self) -> Option<i32> {
        let mut info = [0; size_of::<libc::signalfd_siginfo>()];
        rustix::io::read(&self.0, &mut info).ok()?;
        info.first_chunk().copied().map(i32::from_ne_bytes)
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// While this lives, a signal that does nothing arrives every few milliseconds. That interrupts a
/// `close` which blocks because an untrusted peer has set the socket to linger.
pub struct InterruptTimer(());

impl InterruptTimer {
    /// Starts the timer. System calls that can be restarted are restarted.
    pub fn start() -> Self {
        extern "C" fn ignore(_: i32) {}
        // SAFETY: the handler does nothing.
        unsafe { libc::signal(libc::SIGALRM, ignore as extern "C" fn(i32) as usize) };
        Self::repeat(5000);
        Self(())
    }

    fn repeat(micros: i64) {
        let every = libc::timeval { tv_sec: 0, tv_usec: micros };
        let timer = libc::itimerval { it_interval: every, it_value: every };
        // SAFETY: the call reads one `itimerval`.
        unsafe { libc::setitimer(libc::ITIMER_REAL, &raw const timer, ptr::null_mut()) };
    }
}

impl Drop for InterruptTimer {
    fn drop(&mut self) {
        Self::repeat(0);
    }
}
