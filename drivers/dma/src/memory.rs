//! Memory that a device reads and writes while the driver runs.

use alloc::{
    alloc::{Layout, alloc_zeroed, handle_alloc_error},
    boxed::Box,
    rc::Rc,
};
use core::{
    any::Any,
    arch::asm,
    ptr::{self, NonNull},
};

use zerocopy::{FromBytes, IntoBytes};

use crate::index::Index;

/// The longest packet in a buffer for ordinary frames.
pub const BUFFER_LEN: usize = 2048;

const PAGE: usize = 4096;

/// Memory that a device can reach. It stays mapped while any clone of this exists.
#[derive(Clone, Debug)]
pub struct Mapping {
    start: usize,
    len: usize,
    /// Added to an address in this process, it gives the bus address.
    bus_offset: u64,
    _owner: Rc<dyn Any>,
}

impl Mapping {
    /// Whether `bytes` lie in the mapping.
    #[inline]
    pub fn holds(&self, bytes: &[u8]) -> bool {
        // No slice reaches across the edge of an allocation.
        bytes.as_ptr().addr().wrapping_sub(self.start) < self.len
    }

    /// The bus address of bytes that the mapping [`holds`](Self::holds).
    #[inline]
    pub fn bus_address(&self, bytes: *const u8) -> u64 {
        self.bus_offset.wrapping_add(bytes.expose_provenance() as u64)
    }
}

/// A part of a [`Mapping`] with one owner, which starts on a page. It is only ever copied
/// from and to, since the device may change it at any moment.
///
/// A method that takes an offset panics if it would reach outside. Fast paths use
/// [`Descriptors`], the receive rings or a [`Pool`](crate::Pool), whose types carry the bounds.
///
/// The mapping stays until the last of its parts is dropped.
#[derive(Debug)]
pub struct DmaMemory {
    base: NonNull<u8>,
    len: usize,
    mapping: Mapping,
}

impl DmaMemory {
    /// Zeroed pages from the heap, for a machine whose heap is at its physical addresses.
    /// They are never freed, so no device can outlive them.
    pub fn new(len: usize) -> Self {
        let layout = Layout::from_size_align(len.max(1), PAGE).expect("a driver's rings are small");
        // SAFETY: the layout is not empty.
        let base = NonNull::new(unsafe { alloc_zeroed(layout) });
        let base = base.unwrap_or_else(|| handle_alloc_error(layout));
        // SAFETY: the allocation is new, aligned and never freed.
        unsafe { Self::mapped(base, len, base.addr().get() as u64, ()) }
    }

    /// Wraps memory that a device reaches at the bus address `bus`.
    ///
    /// # Safety
    /// `len` initialised bytes are at the page-aligned address `base` until `owner` is
    /// dropped, and nothing but the device uses them.
    pub unsafe fn mapped(base: NonNull<u8>, len: usize, bus: u64, owner: impl Any) -> Self {
        let start = base.addr().get();
        let mapping = Mapping {
            start,
            len,
            bus_offset: bus.wrapping_sub(start as u64),
            _owner: Rc::new(owner),
        };
        Self { base, len, mapping }
    }

    /// The mapping that this memory is a part of.
    pub fn mapping(&self) -> &Mapping {
        &self.mapping
    }

    /// Splits off the pages that hold `len` bytes. `None` if there are too few.
    pub fn take(&mut self, len: usize) -> Option<Self> {
        let len = len.checked_next_multiple_of(PAGE)?;
        self.len = self.len.checked_sub(len)?;
        let part = Self { base: self.base, len, mapping: self.mapping.clone() };
        // SAFETY: this is within the memory, or at its end.
        self.base = unsafe { self.base.add(len) };
        Some(part)
    }

    /// Splits off a ring of descriptors.
    pub fn take_descriptors<const N: usize>(&mut self) -> Option<Descriptors<N>> {
        self.take(size_of::<[[u64; 2]; N]>()).map(Descriptors)
    }

    /// Splits off a ring of buffers.
    pub(crate) fn take_buffers<const N: usize>(&mut self) -> Option<Buffers<N>> {
        self.take(size_of::<[[u8; BUFFER_LEN]; N]>()).map(Buffers)
    }

    /// The address of the first byte, and an owner that keeps the memory mapped.
    pub(crate) fn into_raw(self) -> (NonNull<u8>, Box<dyn Any>) {
        (self.base, Box::new(self.mapping))
    }

    /// The bus address of the byte at `offset`.
    pub fn bus_address(&self, offset: usize) -> u64 {
        self.mapping.bus_address(self.at(offset, 0))
    }

    #[inline]
    fn at(&self, offset: usize, len: usize) -> *mut u8 {
        assert!(len <= self.len && offset <= self.len - len);
        self.base.as_ptr().wrapping_add(offset)
    }

    #[inline]
    fn aligned<T>(&self, offset: usize) -> *mut T {
        let pointer = self.at(offset, size_of::<T>()).cast::<T>();
        assert!(pointer.is_aligned());
        pointer
    }

    /// Reads an aligned value, once.
    #[inline]
    pub fn read<T: FromBytes>(&self, offset: usize) -> T {
        // SAFETY: the pointer is in bounds and aligned, and any bytes are a `T`.
        unsafe { self.aligned::<T>(offset).read_volatile() }
    }

    /// Writes an aligned value.
    #[inline]
    pub fn write<T: IntoBytes>(&self, offset: usize, value: T) {
        // SAFETY: the pointer is in bounds and aligned, and a `T` has no padding.
        unsafe { self.aligned::<T>(offset).write_volatile(value) }
    }

    /// Fills `bytes` from `offset` on.
    #[inline]
    pub fn copy_out(&self, offset: usize, bytes: &mut [u8]) {
        // SAFETY: the range is in bounds, and no reference such as `bytes` points into this memory.
        unsafe {
            ptr::copy_nonoverlapping(self.at(offset, bytes.len()), bytes.as_mut_ptr(), bytes.len());
        }
        pin_copy(bytes);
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

/// Makes later reads of `copy` use the copy. Without this, the compiler may read the copy's
/// source again instead, which is wrong if a device or another process has changed the source.
#[inline]
pub fn pin_copy(copy: &mut [u8]) {
    // SAFETY: there are no instructions. The compiler must assume that they change `copy`.
    unsafe { asm!("/* {} */", in(reg) copy.as_mut_ptr(), options(nostack, preserves_flags)) };
}

/// A ring of `N` descriptors of two words each.
#[derive(Debug)]
pub struct Descriptors<const N: usize>(DmaMemory);

impl<const N: usize> Descriptors<N> {
    /// The bus address of the first descriptor.
    pub fn bus_address(&self) -> u64 {
        self.0.bus_address(0)
    }

    #[inline]
    fn words(&self, index: Index<N>) -> [*mut u64; 2] {
        let first = self.0.base.as_ptr().cast::<u64>().wrapping_add(2 * index.get() as usize);
        [first, first.wrapping_add(1)]
    }

    /// Reads a descriptor's second word, once.
    #[inline]
    pub fn status(&self, index: Index<N>) -> u64 {
        // SAFETY: the memory is aligned and holds `N` descriptors.
        unsafe { self.words(index)[1].read_volatile() }
    }

    /// Writes a descriptor.
    #[inline]
    pub fn write(&mut self, index: Index<N>, first: u64, second: u64) {
        // SAFETY: the memory is aligned and holds `N` descriptors.
        unsafe { self.words(index)[0].write_volatile(first) };
        self.set_status(index, second);
    }

    /// Writes a receive descriptor for the empty buffer at `buffer`, which is in the same mapping.
    #[inline]
    pub(crate) fn post(&mut self, index: Index<N>, buffer: *const u8) {
        self.write(index, self.0.mapping.bus_address(buffer), 0);
    }

    /// Writes a descriptor's second word.
    #[inline]
    pub fn set_status(&mut self, index: Index<N>, word: u64) {
        // SAFETY: the memory is aligned and holds `N` descriptors.
        unsafe { self.words(index)[1].write_volatile(word) }
    }
}

/// The `N` packet buffers of a [`FixedRxRing`](crate::FixedRxRing).
#[derive(Debug)]
pub(crate) struct Buffers<const N: usize>(DmaMemory);

impl<const N: usize> Buffers<N> {
    #[inline]
    fn start(&self, index: Index<N>) -> *mut u8 {
        self.0.base.as_ptr().wrapping_add(BUFFER_LEN * index.get() as usize)
    }

    /// The bus address of a buffer.
    #[inline]
    pub fn bus_address(&self, index: Index<N>) -> u64 {
        self.0.mapping.bus_address(self.start(index))
    }

    /// The bytes of a buffer. The caller has seen that the device has handed it back.
    #[inline]
    pub fn get_mut(&mut self, index: Index<N>) -> &mut [u8; BUFFER_LEN] {
        // SAFETY: the memory is initialised and holds `N` buffers, and the device has finished with
        // this one.
        unsafe { &mut *self.start(index).cast() }
    }
}
