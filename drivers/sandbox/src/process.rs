//! Child processes, and the descriptors that they inherit.

use std::{
    fs, io,
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
    panic::{self, AssertUnwindSafe},
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::{Duration, Instant},
};

use rustix::{
    io::Errno,
    process::{self, Pid, PidfdFlags, Resource, Signal, WaitId, WaitIdOptions},
};

const THREAD_EXIT_TIMEOUT: Duration = Duration::from_secs(2);
/// Without `/proc`, descriptor numbers are probed one by one up to this.
const MAX_PROBED: u32 = 1 << 14;

/// Whether [`Child::fork`] made this process.
static IS_CHILD: AtomicBool = AtomicBool::new(false);

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExitStatus {
    /// The process exited with this status.
    Exited(u8),
    /// The process was killed by this signal.
    Killed(i32),
}

/// A child process. It is killed when this is dropped, and when its parent dies.
pub struct Child(OwnedFd);

impl Child {
    /// Runs `work` in a copy of this process, which exits with what it returns.
    ///
    /// It fails if the process has another thread, whose locks and half-made changes the copy
    /// would inherit.
    pub fn fork(work: impl FnOnce() -> u8) -> io::Result<Self> {
        require_one_thread()?;
        let parent = process::getpid();
        // SAFETY: this is the only thread, so no lock is held in the copy.
        let pid = unsafe { libc::fork() };
        if pid != 0 {
            let pid = Pid::from_raw(pid.max(0)).ok_or_else(io::Error::last_os_error)?;
            return Ok(Self(process::pidfd_open(pid, PidfdFlags::empty())?));
        }
        IS_CHILD.store(true, Ordering::Relaxed);
        let tied = process::set_parent_process_death_signal(Some(Signal::KILL)).is_ok()
            && process::getppid() == Some(parent);
        let status =
            if tied { panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or(101) } else { 1 };
        // SAFETY: this ends the copy without running what belongs to the parent.
        unsafe { libc::_exit(status.into()) }
    }

    /// Reaps the child and returns its status, if it has ended. A child can be reaped only once.
    pub fn try_wait(&self) -> io::Result<Option<ExitStatus>> {
        self.reap(WaitIdOptions::NOHANG)
    }

    /// Sends the child a signal, unless it has ended.
    pub fn signal(&self, signal: i32) {
        let Some(signal) = Signal::from_named_raw(signal) else { return };
        // A parent that has become nobody must wait for a new child to do the same.
        while process::pidfd_send_signal(&self.0, signal) == Err(Errno::PERM)
            && matches!(self.reap(WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT), Ok(None))
        {
            thread::yield_now();
        }
    }

    /// Waits for the child to end, and reaps it.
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
        // Both calls fail if the child has been reaped already.
        self.signal(libc::SIGKILL);
        let _ = self.wait();
    }
}

/// The inclusive ranges of all descriptor numbers other than `kept`.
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

/// Closes every file that this process has open, apart from `kept`. It fails unless the process
/// is a [`Child`].
///
/// Values that own the other descriptors may still exist. So that none of them can ever act on
/// a file that is opened later, their numbers stay taken: each refers to an empty placeholder,
/// `/memfd:pinnace-closed`, which cannot be written.
pub fn close_all_except(kept: &[BorrowedFd<'_>]) -> io::Result<()> {
    close_where(kept, |flags| flags >= 0)
}

/// Like [`close_all_except`], but also keeps the descriptors that the program was started with, such
/// as the standard streams.
pub fn close_own_except(kept: &[BorrowedFd<'_>]) -> io::Result<()> {
    // The program sets this flag on all that it opens, and an exec has closed all that had it.
    close_where(kept, |flags| flags == libc::FD_CLOEXEC)
}

/// Closes the descriptors whose flags `is_closed` accepts, apart from `kept`.
fn close_where(kept: &[BorrowedFd<'_>], is_closed: fn(i32) -> bool) -> io::Result<()> {
    if !IS_CHILD.load(Ordering::Relaxed) {
        return Err(io::Error::other("only a forked child may close its descriptors"));
    }
    let placeholder = pinnace_linux::sealed_memory("pinnace-closed", 0)?;
    let table_len = status_field("FDSize:").unwrap_or_else(|| {
        let limit = process::getrlimit(Resource::Nofile).maximum;
        limit.and_then(|it| u32::try_from(it).ok()).unwrap_or(u32::MAX).min(MAX_PROBED)
    });
    for [first, last] in descriptors_except(&[kept, &[placeholder.as_fd()]].concat()) {
        for number in (first..=last).take_while(|&it| it < table_len).map(u32::cast_signed) {
            // SAFETY: the first call only asks about the number. After the second, the number
            // is still open, so its owner can use and close it.
            let failed = unsafe {
                is_closed(libc::fcntl(number, libc::F_GETFD))
                    && libc::dup3(placeholder.as_raw_fd(), number, libc::O_CLOEXEC) < 0
            };
            if failed {
                return Err(io::Error::last_os_error());
            }
        }
        let beyond = first.max(table_len);
        // SAFETY: no value has such a number. With `/proc` none is even open, and without it
        // only one that the process was started with can be so high.
        if beyond <= last && unsafe { libc::syscall(libc::SYS_close_range, beyond, last, 0) } != 0 {
            return Err(io::Error::last_os_error());
        }
    }
    Ok(())
}

/// Fails unless this is the process's only thread.
fn require_one_thread() -> io::Result<()> {
    let is_alone = || match status_field("Threads:") {
        Some(threads) => threads == 1,
        // SAFETY: this changes nothing in a process of one thread, and fails in any other.
        None => unsafe { libc::unshare(libc::CLONE_THREAD) == 0 },
    };
    // The kernel still counts a thread for a moment after it has been joined.
    let start = Instant::now();
    loop {
        let late = start.elapsed() > THREAD_EXIT_TIMEOUT;
        if is_alone() {
            return Ok(());
        } else if late {
            return Err(io::Error::other("cannot fork a process that may have several threads"));
        }
        thread::sleep(Duration::from_millis(1));
    }
}

/// A number from `/proc/self/status`. `None` where `/proc` is not mounted.
fn status_field(name: &str) -> Option<u32> {
    let status = fs::read("/proc/self/status").ok()?;
    let status = String::from_utf8_lossy(&status);
    status.lines().find_map(|line| line.strip_prefix(name))?.trim().parse().ok()
}
