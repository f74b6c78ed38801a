//! The unsafe part: mappings and descriptors.

use std::{
    io,
    os::fd::{AsRawFd, BorrowedFd, FromRawFd, IntoRawFd},
};

use pinnace_dma::{DmaMemory, RegisterSpace};
use pinnace_linux::Mmap;
use vfio_ioctls::{VfioContainer, VfioDevice};
use vmm_sys_util::eventfd::EventFd;

/// Maps the file of a NIC's DMA memory, which the NIC knows by the address `bus`.
///
/// Nothing but the NIC may be able to write the file, so this is not public.
pub fn map_dma(file: BorrowedFd<'_>, len: usize, bus: u64) -> io::Result<DmaMemory> {
    let mapped = Mmap::shared(file, 0, len)?;
    // SAFETY: the mapping is new and page-aligned, and its owner goes with it. The one caller
    // has sealed the file at `len` bytes, and shown it to nobody.
    Ok(unsafe { DmaMemory::mapped(mapped.base(), len, bus, mapped) })
}

/// Maps the file into the container's IOMMU at the address `bus`. This process keeps no mapping of
/// it.
pub fn pin(
    container: &VfioContainer,
    file: BorrowedFd<'_>,
    len: usize,
    bus: u64,
) -> io::Result<()> {
    let mapped = Mmap::shared(file, 0, len)?;
    // SAFETY: the kernel pins the pages, which are the file's and no memory of Rust's.
    unsafe { container.vfio_dma_map(bus, len, mapped.base().as_ptr()) }.map_err(io::Error::other)
}

pub fn map_registers(nic: BorrowedFd<'_>, offset: u64, len: usize) -> io::Result<RegisterSpace> {
    let mapped = Mmap::shared(nic, offset, len)?;
    // SAFETY: these are a NIC's registers, and their owner goes with them.
    Ok(unsafe { RegisterSpace::new(mapped.base(), len, mapped) })
}

/// A copy of an eventfd, in the type that VFIO's crate takes.
pub fn event(bell: BorrowedFd<'_>) -> io::Result<EventFd> {
    // SAFETY: the copy is new, and nothing else owns it.
    Ok(unsafe { EventFd::from_raw_fd(bell.try_clone_to_owned()?.into_raw_fd()) })
}

pub fn borrow(device: &VfioDevice) -> BorrowedFd<'_> {
    // SAFETY: the descriptor is open for as long as `device` lives.
    unsafe { BorrowedFd::borrow_raw(device.as_raw_fd()) }
}
