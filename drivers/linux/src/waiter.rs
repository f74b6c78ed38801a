//! Sleeps until one of several descriptors is ready.

use std::{
    io,
    mem::MaybeUninit,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    time::Duration,
};

use rustix::{
    event::{
        Timespec,
        epoll::{self, CreateFlags, EventData, EventFlags},
    },
    io::Errno,
};

const INTERRUPT: u64 = u64::MAX;

/// Why a wait ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Woken {
    /// A watched descriptor is ready, the timeout has passed, or a signal has come.
    Normally,
    /// The descriptor given to [`Waiter::interrupt_on`] is readable.
    Interrupted,
}

/// An epoll descriptor.
#[derive(Debug)]
pub struct Waiter(OwnedFd);

impl Waiter {
    /// Makes a waiter that watches nothing yet.
    pub fn new() -> io::Result<Self> {
        Ok(Self(epoll::create(CreateFlags::CLOEXEC)?))
    }

    /// Reports `token` each time that more can be read from `source`.
    pub fn watch(&self, source: impl AsFd, token: u64) -> io::Result<()> {
        self.add(source, token, EventFlags::IN | EventFlags::ET)
    }

    /// Reports `token` each time that more can be read from or written to `source`.
    pub fn watch_both_ways(&self, source: impl AsFd, token: u64) -> io::Result<()> {
        self.add(source, token, EventFlags::IN | EventFlags::OUT | EventFlags::ET)
    }

    /// Reports `token` each time that more can be written to `sink`.
    pub fn watch_writable(&self, sink: impl AsFd, token: u64) -> io::Result<()> {
        self.add(sink, token, EventFlags::OUT | EventFlags::ET)
    }

    /// Ends every wait as [`Woken::Interrupted`] while `source` is readable.
    pub fn interrupt_on(&self, source: impl AsFd) -> io::Result<()> {
        self.add(source, INTERRUPT, EventFlags::IN)
    }

    /// Stops watching `source`. Closing it is not enough while another process has it too.
    pub fn forget(&self, source: impl AsFd) {
        let _ = epoll::delete(&self.0, source);
    }

    fn add(&self, source: impl AsFd, token: u64, flags: EventFlags) -> io::Result<()> {
        Ok(epoll::add(&self.0, source, EventData::new_u64(token), flags)?)
    }

    /// Waits for at most `timeout`, and calls `ready` with the token of each ready descriptor.
    pub fn wait(&self, timeout: Option<Duration>, mut ready: impl FnMut(u64)) -> io::Result<Woken> {
        // Longer waits than `epoll_pwait` takes would need another system call.
        let timeout = timeout
            .and_then(|timeout| Timespec::try_from(timeout.min(Duration::from_secs(86_400))).ok());
        let mut events = [MaybeUninit::uninit(); 64];
        let events = match epoll::wait(&self.0, &mut events, timeout.as_ref()) {
            Ok((events, _)) => events,
            Err(Errno::INTR) => &mut [],
            Err(error) => return Err(error.into()),
        };
        let mut woken = Woken::Normally;
        for event in events {
            match { event.data }.u64() {
                INTERRUPT => woken = Woken::Interrupted,
                token => ready(token),
            }
        }
        Ok(woken)
    }
}

impl AsFd for Waiter {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
