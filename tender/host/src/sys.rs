//! The tender's unsafe code: exec, leases, KVM's memory, and the launcher's machine code.

pub mod launcher;

use std::{
    ffi::CStr,
    io,
    os::fd::{AsRawFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd},
    ptr,
};

use kvm_bindings::{KVM_MEM_READONLY, kvm_userspace_memory_region};
use kvm_ioctls::{VcpuFd, VmFd};
use rustix::io::Errno;
use vm_memory::{MmapRegion, VolatileSlice};
use vmm_sys_util::eventfd::EventFd;

/// Executes the program in `file`, with an empty environment. It returns only on failure.
pub fn execute(file: BorrowedFd<'_>, name: &CStr) -> io::Error {
    let (arguments, environment) = ([name.as_ptr(), ptr::null()], [ptr::null()]);
    // SAFETY: both lists end in a null, and hold only C strings.
    unsafe { libc::fexecve(file.as_raw_fd(), arguments.as_ptr(), environment.as_ptr()) };
    io::Error::last_os_error()
}

/// Takes a read lease on `file`, which must be open for reading only.
pub fn take_read_lease(file: BorrowedFd<'_>) -> io::Result<()> {
    fcntl(file, libc::F_SETLEASE, libc::F_RDLCK).map(drop)
}

/// Whether `file` has a read lease that nobody has started to break.
pub fn holds_read_lease(file: BorrowedFd<'_>) -> bool {
    fcntl(file, libc::F_GETLEASE, 0).is_ok_and(|lease| lease == libc::F_RDLCK)
}

/// Chooses the signal that announces a broken lease or new input on `file`, in place of SIGIO.
pub fn set_io_signal(file: BorrowedFd<'_>, signal: i32) -> io::Result<()> {
    const F_SETSIG: i32 = 10;
    fcntl(file, F_SETSIG, signal).map(drop)
}

/// Makes this process the one that receives the signals of `file`.
pub fn own_io_signal(file: BorrowedFd<'_>) -> io::Result<()> {
    fcntl(file, libc::F_SETOWN, std::process::id().cast_signed()).map(drop)
}

fn fcntl(file: BorrowedFd<'_>, command: i32, argument: i32) -> io::Result<i32> {
    // SAFETY: the four commands above take an integer, use no memory and open or close nothing.
    match unsafe { libc::fcntl(file.as_raw_fd(), command, argument) } {
        -1 => Err(io::Error::last_os_error()),
        result => Ok(result),
    }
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

/// Has the kernel write random bytes straight into guest memory, which leaves no copy of them.
pub fn fill_with_random(memory: &VolatileSlice<'_>) -> io::Result<()> {
    let guard = memory.ptr_guard_mut();
    // SAFETY: the kernel writes at most `len` bytes, all inside the slice, and no reference
    // points into volatile memory.
    let written = unsafe { libc::getrandom(guard.as_ptr().cast(), memory.len(), 0) };
    if usize::try_from(written) == Ok(memory.len()) {
        Ok(())
    } else {
        Err(io::Error::last_os_error())
    }
}

/// A copy of an eventfd, in the type that KVM's crate takes.
pub fn kvm_eventfd(bell: BorrowedFd<'_>) -> io::Result<EventFd> {
    // SAFETY: the copy is new, and nothing else owns it.
    Ok(unsafe { EventFd::from_raw_fd(bell.try_clone_to_owned()?.into_raw_fd()) })
}

/// Duplicates a descriptor that this process was started with.
pub fn inherited(number: i32) -> io::Result<OwnedFd> {
    // SAFETY: this only asks about the number. Those that we open are closed on exec,
    // so one that is not belongs to no value, and stays open.
    match unsafe { libc::fcntl(number, libc::F_GETFD) } {
        // SAFETY: the descriptor is open and has no owner that could close it.
        0 => unsafe { BorrowedFd::borrow_raw(number) }.try_clone_to_owned(),
        _ => Err(Errno::BADF.into()),
    }
}

/// The vCPU's descriptor.
pub fn vcpu_fd(vcpu: &VcpuFd) -> BorrowedFd<'_> {
    // SAFETY: it is open for as long as `vcpu` lives.
    unsafe { BorrowedFd::borrow_raw(vcpu.as_raw_fd()) }
}
