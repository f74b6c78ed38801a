//! The tender's unsafe code: forking, executing, signals, KVM's memory, and the launcher's code.

use std::{
    ffi::CStr,
    io, mem,
    os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd},
    panic::{self, AssertUnwindSafe},
    ptr::{self, NonNull},
    slice,
    sync::atomic::{AtomicU64, Ordering},
};

use kvm_bindings::{KVM_MEM_READONLY, kvm_userspace_memory_region};
use kvm_ioctls::{VcpuFd, VmFd};
use rustix::{
    io::Errno,
    mm::{self, MapFlags, ProtFlags},
    process::{self, Pid, PidfdFlags, Signal, WaitId, WaitIdOptions},
};
use vm_memory::MmapRegion;
use vmm_sys_util::eventfd::EventFd;

use crate::process::launcher;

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
pub enum Ending {
    Exited(u8),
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
    pub fn ending(&self) -> io::Result<Option<Ending>> {
        self.reap(WaitIdOptions::NOHANG)
    }

    pub fn wait(&self) -> io::Result<Ending> {
        self.reap(WaitIdOptions::empty())?.ok_or_else(|| Errno::CHILD.into())
    }

    fn reap(&self, options: WaitIdOptions) -> io::Result<Option<Ending>> {
        let status =
            process::waitid(WaitId::PidFd(self.0.as_fd()), options | WaitIdOptions::EXITED)?;
        Ok(status.map(|status| {
            match status.exit_status().and_then(|code| u8::try_from(code).ok()) {
                Some(code) => Ending::Exited(code),
                None => Ending::Killed(status.terminating_signal().unwrap_or(0)),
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
        let _ = process::pidfd_send_signal(&self.0, Signal::KILL);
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

/// Becomes the program in `file`, with an empty environment. It returns only on failure.
pub fn execute(file: BorrowedFd<'_>, name: &CStr) -> io::Error {
    let (arguments, environment) = ([name.as_ptr(), ptr::null()], [ptr::null()]);
    // SAFETY: both lists end in a null, and hold only C strings.
    unsafe { libc::fexecve(file.as_raw_fd(), arguments.as_ptr(), environment.as_ptr()) };
    io::Error::last_os_error()
}

/// The signals that the supervisor acts on. They are blocked in its children too, so
/// that one sent to the whole group, as Ctrl-C is, still lets the guest drain.
pub struct Signals(OwnedFd);

impl Signals {
    pub fn take() -> io::Result<Self> {
        // SAFETY: zeroes are an empty set, and each call gets a valid pointer to it.
        // `signalfd` returns a descriptor that nothing else owns.
        unsafe {
            let mut set = mem::zeroed();
            for signal in [libc::SIGTERM, libc::SIGINT, libc::SIGUSR1] {
                libc::sigaddset(&raw mut set, signal);
            }
            libc::sigprocmask(libc::SIG_BLOCK, &raw const set, ptr::null_mut());
            // As for any server, losing its terminal is no reason to stop.
            libc::signal(libc::SIGHUP, libc::SIG_IGN);
            // If our parent ignored this, the kernel would reap our children for us.
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            match libc::signalfd(-1, &raw const set, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) {
                -1 => Err(io::Error::last_os_error()),
                fd => Ok(Self(OwnedFd::from_raw_fd(fd))),
            }
        }
    }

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

/// Words at the start of a sealed file that another process writes. It stays mapped for good.
pub fn shared_words<const N: usize>(file: BorrowedFd<'_>) -> io::Result<&'static [AtomicU64; N]> {
    let access = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: the kernel picks the address, so nothing is replaced.
    let base = unsafe { mm::mmap(ptr::null_mut(), N * 8, access, MapFlags::SHARED, file, 0) }?;
    // SAFETY: it is aligned, never unmapped, and atomics allow others to write.
    NonNull::new(base)
        .map(|base| unsafe { base.cast().as_ref() })
        .ok_or_else(|| Errno::NOMEM.into())
}

/// A copy of such words.
pub fn snapshot<const N: usize>(words: &[AtomicU64; N]) -> [u64; N] {
    words.each_ref().map(|word| word.load(Ordering::Acquire))
}

/// Gives a virtual machine the pages of `mapping`, at the guest-physical address `physical`.
pub fn add_memory(
    vm: &VmFd,
    slot: u32,
    physical: u64,
    mapping: &'static MmapRegion,
    writable: bool,
) -> io::Result<()> {
    let region = kvm_userspace_memory_region {
        slot,
        flags: if writable { 0 } else { KVM_MEM_READONLY },
        guest_phys_addr: physical,
        memory_size: (mapping.size() as u64).next_multiple_of(pinnace_image::PAGE),
        userspace_addr: mapping.as_ptr().expose_provenance() as u64,
    };
    // SAFETY: the mapping lasts for good, covers whole pages, and is only used as volatile memory.
    Ok(unsafe { vm.set_user_memory_region(region) }?)
}

/// A copy of an eventfd, in the type that KVM's crate takes.
pub fn event(bell: BorrowedFd<'_>) -> io::Result<EventFd> {
    // SAFETY: the copy is new, and nothing else owns it.
    Ok(unsafe { EventFd::from_raw_fd(bell.try_clone_to_owned()?.into_raw_fd()) })
}

pub fn borrow(vcpu: &VcpuFd) -> BorrowedFd<'_> {
    // SAFETY: it is open for as long as `vcpu` lives.
    unsafe { BorrowedFd::borrow_raw(vcpu.as_raw_fd()) }
}

std::arch::global_asm!(
    include_str!("process/launcher.s"),
    script = const launcher::SCRIPT,
    report = const launcher::REPORT,
    handler = const launcher::HANDLER_OFFSET,
    len = const launcher::CODE_LEN,
);

/// The launcher's machine code.
pub fn launcher_code() -> &'static [u8] {
    unsafe extern "C" {
        static pinnace_launcher: u8;
    }
    // SAFETY: the assembly pads itself to this many read-only bytes.
    unsafe { slice::from_raw_parts(&raw const pinnace_launcher, launcher::CODE_LEN) }
}
