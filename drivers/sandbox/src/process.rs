//! Forking, descriptors and signals.

use std::{
    io, mem,
    os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
    panic::{self, AssertUnwindSafe},
    ptr, slice,
};

use rustix::{
    io::Errno,
    process::{self, Pid, PidfdFlags, Signal, WaitId, WaitIdOptions},
};

/// Bytes from the kernel's generator.
pub fn random<const N: usize>() -> io::Result<[u8; N]> {
    // Only requests of more than 256 bytes can come back short.
    const { assert!(N <= 256) };
    let mut bytes = [0; N];
    rustix::rand::getrandom(&mut bytes[..], rustix::rand::GetRandomFlags::empty())?;
    Ok(bytes)
}

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExitStatus {
    /// With this status.
    Exited(u8),
    /// By this signal.
    Killed(i32),
}

/// A child process. It is killed when this is dropped, and when its parent dies.
pub struct Child(OwnedFd);

impl Child {
    /// Runs `work` in a copy of this process, which exits with what it returns.
    pub fn fork(work: impl FnOnce() -> u8) -> io::Result<Self> {
        let parent = process::getpid();
        // SAFETY: the caller has one thread, so no lock is held in the copy.
        let pid = unsafe { libc::fork() };
        if pid != 0 {
            let pid = Pid::from_raw(pid.max(0)).ok_or_else(io::Error::last_os_error)?;
            return Ok(Self(process::pidfd_open(pid, PidfdFlags::empty())?));
        }
        let tied = process::set_parent_process_death_signal(Some(Signal::KILL)).is_ok()
            && process::getppid() == Some(parent);
        let status =
            if tied { panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or(101) } else { 1 };
        // SAFETY: this ends the copy without running what belongs to the parent.
        unsafe { libc::_exit(status.into()) }
    }

    /// How it ended, if it has. This is told once.
    pub fn try_wait(&self) -> io::Result<Option<ExitStatus>> {
        self.reap(WaitIdOptions::NOHANG)
    }

    /// Sends it a signal, unless it has ended.
    pub fn signal(&self, signal: i32) {
        let Some(signal) = Signal::from_named_raw(signal) else { return };
        // A parent that has become nobody must wait for a new child to do the same.
        while process::pidfd_send_signal(&self.0, signal) == Err(Errno::PERM)
            && matches!(self.reap(WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT), Ok(None))
        {
            std::thread::yield_now();
        }
    }

    /// Waits for it to end.
    pub fn wait(&self) -> io::Result<ExitStatus> {
        self.reap(WaitIdOptions::empty())?.ok_or_else(|| Errno::CHILD.into())
    }

    fn reap(&self, options: WaitIdOptions) -> io::Result<Option<ExitStatus>> {
        let status =
            process::waitid(WaitId::PidFd(self.0.as_fd()), options | WaitIdOptions::EXITED)?;
        Ok(status.map(|status| {
            match status.exit_status().and_then(|code| u8::try_from(code).ok()) {
                Some(code) => ExitStatus::Exited(code),
                None => ExitStatus::Killed(status.terminating_signal().unwrap_or(0)),
            }
        }))
    }
}

impl AsFd for Child {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        // Both fail if it has been reaped already.
        self.signal(libc::SIGKILL);
        let _ = self.wait();
    }
}

/// The ranges of descriptor numbers that lie around `kept`.
pub fn descriptors_except(kept: &[BorrowedFd<'_>]) -> Vec<[u32; 2]> {
    let mut kept: Vec<u32> = kept.iter().map(|fd| fd.as_raw_fd().unsigned_abs()).collect();
    kept.sort_unstable();
    let firsts = [0].into_iter().chain(kept.iter().map(|fd| fd + 1));
    let ends = kept.iter().copied().chain([u32::MAX]);
    firsts
        .zip(ends)
        .filter(|(first, end)| first < end)
        .map(|(first, end)| [first, end - 1])
        .collect()
}

/// Closes all other descriptors. Only for the work of [`Child::fork`], whose copies of
/// the parent's values are never used or dropped.
pub fn close_all_except(kept: &[BorrowedFd<'_>]) -> io::Result<()> {
    for [first, last] in descriptors_except(kept) {
        // SAFETY: as above, nothing uses these descriptors again.
        if unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) } != 0 {
            return Err(io::Error::last_os_error());
        }
    }
    Ok(())
}

/// The signals that a supervisor acts on. They are blocked in its children too, so
/// that one sent to the whole group, as Ctrl-C is, still lets the guest drain.
pub struct Signals(OwnedFd);

impl Signals {
    /// Takes over SIGTERM, SIGINT, SIGHUP and SIGUSR1.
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

    /// The next that has come.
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

/// While this lives, a signal that does nothing comes every few milliseconds. That ends the
/// wait of closing a socket which a stranger has set to linger.
pub struct InterruptTimer(());

impl InterruptTimer {
    /// Starts the signals. Calls that can be restarted are.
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
        // SAFETY: it reads one `itimerval`.
        unsafe { libc::setitimer(libc::ITIMER_REAL, &raw const timer, ptr::null_mut()) };
    }
}

impl Drop for InterruptTimer {
    fn drop(&mut self) {
        Self::repeat(0);
    }
}

/// Unmaps the pages of code and constants that this process has used so far. A process
/// that has finished setting up needs few of them again, and finds those in their files.
pub fn release_setup_pages() {
    extern "C" fn shed(object: *mut libc::dl_phdr_info, _: usize, _: *mut libc::c_void) -> i32 {
        // SAFETY: the loader passes one object's description, with that many headers.
        let (base, headers) = unsafe {
            let libc::dl_phdr_info { dlpi_addr, dlpi_phdr, dlpi_phnum, .. } = *object;
            (dlpi_addr, slice::from_raw_parts(dlpi_phdr, dlpi_phnum.into()))
        };
        for it in headers.iter().filter(|it| it.p_type == libc::PT_LOAD) {
            let start = (base + it.p_vaddr).next_multiple_of(4096);
            let len = (base + it.p_vaddr + it.p_memsz).saturating_sub(start) & !4095;
            if it.p_flags & libc::PF_W == 0 {
                // SAFETY: these pages were never written, so they read the same afterwards.
                unsafe { libc::syscall(libc::SYS_madvise, start, len, libc::MADV_DONTNEED) };
            }
        }
        0
    }
    // SAFETY: `shed` has the signature that it calls, and ignores the null.
    unsafe { libc::dl_iterate_phdr(Some(shed), ptr::null_mut()) };
}
