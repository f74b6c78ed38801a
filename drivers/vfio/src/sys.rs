//! The unsafe part: mappings and descriptors.

use std::{
    io,
    os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd},
    ptr::{self, NonNull},
};

use pinnace_dma::{DmaMemory, RegisterSpace};
use rustix::{
    fs::{self, MemfdFlags, SealFlags},
    mm::{self, MapFlags, ProtFlags},
};
use vfio_ioctls::{VfioContainer, VfioDevice};
use vmm_sys_util::eventfd::EventFd;

struct Mapped {
    base: NonNull<u8>,
    len: usize,
}

impl Mapped {
    fn new(file: BorrowedFd<'_>, offset: u64, len: usize) -> io::Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks the address, so nothing is replaced.
        let base =
            unsafe { mm::mmap(ptr::null_mut(), len, access, MapFlags::SHARED, file, offset) }?;
        Ok(Self { base: NonNull::new(base.cast()).ok_or(io::ErrorKind::OutOfMemory)?, len })
    }
}

impl Drop for Mapped {
    fn drop(&mut self) {
        // SAFETY: whatever could reach it owned this, and is gone.
        let _ = unsafe { mm::munmap(self.base.as_ptr().cast(), self.len) };
    }
}

/// A file of `len` zeroes that cannot shrink. With `huge` it is of 2 MiB pages, and
/// fails if the host has too few.
pub fn dma_file(len: usize, huge: bool) -> io::Result<OwnedFd> {
    let pages = if huge { MemfdFlags::HUGETLB | MemfdFlags::HUGE_2MB } else { MemfdFlags::empty() };
    let file =
        fs::memfd_create("pinnace-dma", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING | pages)?;
    fs::ftruncate(&file, len as u64)?;
    fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
    // The first mapping reserves huge pages for the file.
    Mapped::new(file.as_fd(), 0, len).map(|_| file)
}

/// DMA memory for a model of a device, and the file through which the model reaches it.
pub fn memory_for_model(len: usize, bus: u64) -> io::Result<(DmaMemory, OwnedFd)> {
    let file = dma_file(len, false)?;
    Ok((map_dma(file.try_clone()?, bus)?, file))
}

/// Maps a [`dma_file`] that nothing else uses but a device, which knows it by the address `bus`.
pub fn map_dma(file: OwnedFd, bus: u64) -> io::Result<DmaMemory> {
    let len = usize::try_from(fs::fstat(&file)?.st_size).map_err(io::Error::other)?;
    let mapped = Mapped::new(file.as_fd(), 0, len)?;
    // SAFETY: the mapping is new and page-aligned, and its owner goes with it.
    Ok(unsafe { DmaMemory::mapped(mapped.base, len, bus, mapped) })
}

/// Lets the container's cards reach the file. This process keeps no mapping of it.
pub fn pin(
    container: &VfioContainer,
    file: BorrowedFd<'_>,
    len: usize,
    bus: u64,
) -> io::Result<()> {
    let mapped = Mapped::new(file, 0, len)?;
    // SAFETY: the kernel pins the pages, which are the file's and no memory of Rust's.
    unsafe { container.vfio_dma_map(bus, len, mapped.base.as_ptr()) }.map_err(io::Error::other)
}

pub fn map_registers(nic: BorrowedFd<'_>, offset: u64, len: usize) -> io::Result<RegisterSpace> {
    let mapped = Mapped::new(nic, offset, len)?;
    // SAFETY: these are a card's registers, and their owner goes with them.
    Ok(unsafe { RegisterSpace::new(mapped.base, len, mapped) })
}

/// A copy of an eventfd, in the type that VFIO's crate takes.
pub fn event(bell: BorrowedFd<'_>) -> io::Result<EventFd> {
    // SAFETY: the copy is new, and nothing else owns it.
    Ok(unsafe { EventFd::from_raw_fd(bell.try_clone_to_owned()?.into_raw_fd()) })
}

pub fn borrow(device: &VfioDevice) -> BorrowedFd<'_> {
    // SAFETY: it is open for as long as `device` lives.
    unsafe { BorrowedFd::borrow_raw(device.as_raw_fd()) }
}
