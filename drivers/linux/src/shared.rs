//! Memory and doorbells to share with another process.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    ptr::{self, NonNull},
    rc::Rc,
};

use pinnace_ring::{Capacity, Doorbell, Memory};
use rustix::{
    event::{EventfdFlags, eventfd},
    fs::{self, MemfdFlags, SealFlags},
    mm::{self, MapFlags, ProtFlags},
};

/// A file of `len` zeroes whose size is sealed, so that no holder can make another's
/// mapping fault.
pub fn sealed_memory(name: &str, len: u64) -> io::Result<OwnedFd> {
    let file = fs::memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
    fs::ftruncate(&file, len)?;
    fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
    Ok(file)
}

/// The memory of a channel, not yet mapped.
#[derive(Debug)]
pub struct SharedRing {
    file: OwnedFd,
    capacity: Capacity,
}

impl SharedRing {
    /// Makes it. `name` shows in the memory map of whoever maps it.
    pub fn new(name: &str, capacity: Capacity) -> io::Result<Self> {
        Ok(Self { file: sealed_memory(name, capacity.memory_len() as u64)?, capacity })
    }

    /// The size of each of its rings.
    pub fn capacity(&self) -> Capacity {
        self.capacity
    }

    /// Maps it into this process.
    pub fn map(&self) -> io::Result<Memory> {
        let (len, access) = (self.capacity.memory_len(), ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: the kernel picks the address, so nothing is replaced.
        let base =
            unsafe { mm::mmap(ptr::null_mut(), len, access, MapFlags::SHARED, &self.file, 0) }?;
        let base = NonNull::new(base.cast()).ok_or(io::ErrorKind::OutOfMemory)?;
        // SAFETY: the mapping is new, page-aligned and cannot shrink, and its owner goes with it.
        Ok(unsafe { Memory::new(base, self.capacity, Mapping { base, len }) })
    }
}

impl AsFd for SharedRing {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

struct Mapping {
    base: NonNull<u8>,
    len: usize,
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the last `Memory` that could reach it is gone.
        let _ = unsafe { mm::munmap(self.base.as_ptr().cast(), self.len) };
    }
}

/// An eventfd. It is waited for edge-triggered and never read, which saves a call.
#[derive(Clone, Debug)]
pub struct Bell(Rc<OwnedFd>);

impl Bell {
    /// Makes one.
    pub fn new() -> io::Result<Self> {
        Ok(Self(Rc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?)))
    }
}

impl Doorbell for Bell {
    fn ring(&self) {
        // It fails only when its count is full, which whoever filled it can live with.
        let _ = rustix::io::write(self, &1u64.to_ne_bytes());
    }
}

impl AsFd for Bell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
