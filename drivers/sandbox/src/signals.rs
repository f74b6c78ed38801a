//! Signals: those that a supervisor reads, and timers that interrupt blocking calls.

use std::{
    io, mem,
    os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd},
    ptr,
    time::Duration,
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

    /// Keeps SIGHUP pending until [`take`](Self::take), so that an early one does not end the process.
    pub fn defer_hangup() {
        // SAFETY: zeroes are an empty set, and each call gets a valid pointer to it.
        unsafe {
            let mut set = mem::zeroed();
            libc::sigaddset(&raw mut set, libc::SIGHUP);
            libc::sigprocmask(libc::SIG_BLOCK, &raw const set, ptr::null_mut());
        }
    }

    /// In a forked child, lets signals have their usual effect again.
    pub fn unblock() {
        // SAFETY: zeroes are an empty set, which the call only reads.
        unsafe { libc::sigprocmask(libc::SIG_SETMASK, &mem::zeroed(), ptr::null_mut()) };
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

/// Makes a write past the limit on file size fail, where it would kill the process. Also unblocks
/// the signal of [`CallTimeout`], which a parent may have left blocked.
pub fn prepare_for_writes() {
    // SAFETY: zeroes are an empty set, and each call gets a valid pointer to it.
    unsafe {
        let mut set = mem::zeroed();
        libc::sigaddset(&raw mut set, libc::SIGALRM);
        libc::sigprocmask(libc::SIG_UNBLOCK, &raw const set, ptr::null_mut());
        libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
    }
}

/// While this lives, a signal that does nothing arrives every few milliseconds. That interrupts a
/// `close` which blocks because an untrusted peer has set the socket to linger.
pub struct InterruptTimer(());

impl InterruptTimer {
    /// Starts the timer. System calls that can be restarted are restarted.
    pub fn start() -> Self {
        catch_alarm(libc::SA_RESTART);
        repeat_alarm(5000);
        Self(())
    }
}

impl Drop for InterruptTimer {
    fn drop(&mut self) {
        repeat_alarm(0);
    }
}

/// While this lives, a system call that blocks soon returns what it has done, or fails with `EINTR`.
/// It suspends an [`InterruptTimer`] for that time.
pub struct CallTimeout {
    suspended_micros: i64,
}

impl CallTimeout {
    /// Limits each call to `limit`, which is under a second.
    pub fn start(limit: Duration) -> Self {
        catch_alarm(0);
        Self { suspended_micros: repeat_alarm(limit.subsec_micros().into()) }
    }
}

impl Drop for CallTimeout {
    fn drop(&mut self) {
        if self.suspended_micros != 0 {
            catch_alarm(libc::SA_RESTART);
        }
        repeat_alarm(self.suspended_micros);
    }
}

/// Gives SIGALRM a handler that does nothing, with these `SA_` flags.
fn catch_alarm(flags: i32) {
    extern "C" fn ignore(_: i32) {}
    let handler = ignore as extern "C" fn(i32) as usize;
    // SAFETY: zeroes are a valid `sigaction`, which the call only reads. The handler does nothing.
    unsafe {
        let action = libc::sigaction { sa_sigaction: handler, sa_flags: flags, ..mem::zeroed() };
        libc::sigaction(libc::SIGALRM, &raw const action, ptr::null_mut());
    }
}

/// Has SIGALRM sent at this interval, or never if it is 0. Returns the previous interval.
fn repeat_alarm(micros: i64) -> i64 {
    let every = libc::timeval { tv_sec: 0, tv_usec: micros };
    let timer = libc::itimerval { it_interval: every, it_value: every };
    let mut previous = timer;
    // SAFETY: the call reads one `itimerval`, and writes another.
    unsafe { libc::setitimer(libc::ITIMER_REAL, &raw const timer, &raw mut previous) };
    previous.it_interval.tv_usec
}
