//! Memory that a device reads and writes while the driver runs.

use alloc::alloc::{Layout, alloc_zeroed, handle_alloc_error};
use core::ptr::{self, NonNull};

use zerocopy::{FromBytes, IntoBytes};

/// Memory shared with a device. It is only ever copied from and to, since the device
/// may change it at any moment. Clones refer to the same bytes.
///
/// Every method panics if it would reach outside, so a driver checks what the device
/// wrote before it uses that as an offset.
#[derive(Clone, Debug)]
pub struct DmaMemory {
    base: NonNull<u8>,
    len: usize,
}

impl DmaMemory {
    /// Zeroed pages from the heap, for a machine whose heap is at its physical addresses.
    /// They are never freed, so no device can outlive them.
    pub fn new(len: usize) -> Self {
        let layout = Layout::from_size_align(len.max(1), 4096).expect("a driver's rings are small");
        // SAFETY: the layout is not empty.
        let base = NonNull::new(unsafe { alloc_zeroed(layout) });
        Self { base: base.unwrap_or_else(|| handle_alloc_error(layout)), len }
    }

    /// The address by which the device knows the byte at `offset`.
    pub fn bus_address(&self, offset: usize) -> u64 {
        self.at(offset, 0).expose_provenance() as u64
    }

    #[inline]
    fn at(&self, offset: usize, len: usize) -> *mut u8 {
        assert!(len <= self.len && offset <= self.len - len);
        self.base.as_ptr().wrapping_add(offset)
    }

    #[inline]
    fn aligned<T>(&self, offset: usize) -> *mut T {
        let place = self.at(offset, size_of::<T>()).cast::<T>();
        assert!(place.is_aligned());
        place
    }

    /// Reads an aligned value, once.
    #[inline]
    pub fn read<T: FromBytes>(&self, offset: usize) -> T {
        // SAFETY: it is in bounds and aligned, and any bytes are a `T`.
        unsafe { self.aligned::<T>(offset).read_volatile() }
    }

    /// Writes an aligned value.
    #[inline]
    pub fn write<T: IntoBytes>(&self, offset: usize, value: T) {
        // SAFETY: it is in bounds and aligned, and a `T` has no padding to leave undefined.
        unsafe { self.aligned::<T>(offset).write_volatile(value) }
    }

    /// Fills `bytes` from `offset` on.
    #[inline]
    pub fn copy_out(&self, offset: usize, bytes: &mut [u8]) {
        // SAFETY: it is in bounds, and no reference such as `bytes` points into this memory.
        unsafe {
            ptr::copy_nonoverlapping(self.at(offset, bytes.len()), bytes.as_mut_ptr(), bytes.len())
        }
    }

    /// Writes `bytes` from `offset` on.
    #[inline]
    pub fn copy_in(&self, offset: usize, bytes: &[u8]) {
        // SAFETY: as in `copy_out`.
        unsafe {
            ptr::copy_nonoverlapping(bytes.as_ptr(), self.at(offset, bytes.len()), bytes.len())
        }
    }
}
