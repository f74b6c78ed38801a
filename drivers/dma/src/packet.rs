//! Packet buffers. A packet is one pointer, so that rings and batches move it cheaply.
//!
//! What describes a buffer is kept on the heap, where no device can change it.

use alloc::{boxed::Box, rc::Rc, vec::Vec};
use core::{
    any::Any,
    cell::Cell,
    fmt, iter,
    mem::{ManuallyDrop, MaybeUninit},
    ops::{Deref, DerefMut},
    ptr::NonNull,
    slice,
};

use crate::{DmaMemory, Offload};

/// Bytes in front of a new packet, for headers to be prepended into.
pub const HEADROOM: usize = 64;

/// The longest packet in a buffer for ordinary frames.
pub const BUFFER_LEN: usize = 2048;

/// The longest frame: an Ethernet header, an IPv6 header and the largest payload.
pub const MAX_FRAME: usize = 14 + 40 + 65_535;

type FreeList = Cell<Option<NonNull<Slot>>>;

/// One buffer. It belongs to one [`Packet`], or is on its shelf's free list.
struct Slot {
    /// The packet, which lies within the buffer and its headroom.
    data: NonNull<u8>,
    len: usize,
    offload: Offload,
    /// Where the headroom ends.
    buffer: NonNull<u8>,
    home: NonNull<FreeList>,
    next: Option<NonNull<Slot>>,
}

/// The buffers of one size. It does not move while it has packets, nor is it freed.
struct Stock {
    free: FreeList,
    /// So many buffers have been zeroed, and their slots written.
    made: Cell<usize>,
    slots: NonNull<MaybeUninit<Slot>>,
    count: usize,
    bytes: NonNull<u8>,
    capacity: usize,
    _owners: [Box<dyn Any>; 2],
}

pub(crate) struct Shelf(ManuallyDrop<Rc<Stock>>);

/// Room for `count` values, which lasts as long as the owner that comes with it.
fn allocate<T: 'static>(count: usize) -> (NonNull<MaybeUninit<T>>, Box<dyn Any>) {
    let mut room = Vec::<MaybeUninit<T>>::with_capacity(count);
    (NonNull::new(room.as_mut_ptr()).unwrap_or(NonNull::dangling()), Box::new(room))
}

const fn stride(capacity: usize) -> usize {
    HEADROOM.wrapping_add(capacity).wrapping_add(63) & !63
}

impl Shelf {
    pub const fn footprint(count: usize, capacity: usize) -> usize {
        (count * stride(capacity)).next_multiple_of(4096)
    }

    pub fn on_heap(count: usize, capacity: usize) -> Self {
        let (bytes, owner) = allocate::<u8>(Self::footprint(count, capacity));
        Self::new((bytes.cast(), owner), count, capacity)
    }

    pub fn in_memory(memory: &mut DmaMemory, count: usize, capacity: usize) -> Option<Self> {
        Some(Self::new(memory.take(Self::footprint(count, capacity))?.into_raw(), count, capacity))
    }

    fn new((bytes, owner): (NonNull<u8>, Box<dyn Any>), count: usize, capacity: usize) -> Self {
        let (slots, slots_owner) = allocate(count);
        let (free, made, _owners) = (Cell::new(None), Cell::new(0), [owner, slots_owner]);
        Self(ManuallyDrop::new(Stock { free, made, slots, count, bytes, capacity, _owners }.into()))
    }

    #[inline]
    pub fn has_any(&self) -> bool {
        self.0.free.get().is_some() || self.0.made.get() < self.0.count
    }

    #[inline]
    pub fn take(&self, len: usize) -> Option<Packet> {
        if len > self.0.capacity {
            return None;
        }
        let mut packet = Packet(self.0.free.get().or_else(|| self.make())?);
        let slot = packet.slot_mut();
        self.0.free.set(slot.next);
        (slot.data, slot.len, slot.offload) = (slot.buffer, len, Offload::default());
        Some(packet)
    }

    #[cold]
    fn make(&self) -> Option<NonNull<Slot>> {
        let stock = &**self.0;
        let (index, stride) = (stock.made.get(), stride(stock.capacity));
        stock.made.set(index.checked_add(1).filter(|&made| made <= stock.count)?);
        // SAFETY: there is room for `count` buffers and slots, and this pair is unused.
        unsafe {
            let (start, slot) =
                (stock.bytes.add(index.wrapping_mul(stride)), stock.slots.add(index).cast());
            start.write_bytes(0, stride);
            let (buffer, home, offload) =
                (start.add(HEADROOM), NonNull::from(&stock.free), Offload::default());
            slot.write(Slot { data: buffer, len: 0, offload, buffer, home, next: None });
            Some(slot)
        }
    }
}

impl Drop for Shelf {
    /// Packets hold no count on their shelf, so that returning one can never call the
    /// allocator. The price is that a shelf which still has packets out is leaked.
    fn drop(&mut self) {
        // SAFETY: no packet has a slot that is on the free list.
        let free = iter::successors(self.0.free.get(), |slot| unsafe { slot.as_ref() }.next);
        if free.count() == self.0.made.get() {
            // SAFETY: nothing points into it any more, and it is dropped once.
            unsafe { ManuallyDrop::drop(&mut self.0) }
        }
    }
}

/// A frame in a buffer of its own, which returns to its pool when dropped.
///
/// Sending it gives it away:
///
/// ```
/// # use pinnace_dma::*;
/// # fn show(link: &mut dyn Link, batch: &mut Batch, mut packet: Packet) {
/// packet[0] = 1;
/// batch.push(packet);
/// link.transmit(batch);
/// # }
/// ```
///
/// ```compile_fail,E0382
/// # use pinnace_dma::*;
/// # fn show(link: &mut dyn Link, batch: &mut Batch, mut packet: Packet) {
/// batch.push(packet);
/// link.transmit(batch);
/// packet[0] = 1; // The device may be reading it.
/// # }
/// ```
///
/// Nor can its bytes be kept:
///
/// ```
/// # use pinnace_dma::*;
/// # fn show(link: &mut dyn Link, batch: &mut Batch) -> Option<u8> {
/// let bytes: &[u8] = batch.front()?;
/// let first = bytes[0];
/// link.transmit(batch);
/// # Some(first) }
/// ```
///
/// ```compile_fail,E0502
/// # use pinnace_dma::*;
/// # fn show(link: &mut dyn Link, batch: &mut Batch) -> Option<u8> {
/// let bytes: &[u8] = batch.front()?;
/// link.transmit(batch);
/// let first = bytes[0]; // It may be another packet's by now.
/// # Some(first) }
/// ```
pub struct Packet(NonNull<Slot>);

impl Packet {
    #[inline]
    fn slot(&self) -> &Slot {
        // SAFETY: the slot is this packet's alone, and its shelf outlasts it.
        unsafe { self.0.as_ref() }
    }

    #[inline]
    fn slot_mut(&mut self) -> &mut Slot {
        // SAFETY: as above.
        unsafe { self.0.as_mut() }
    }

    /// Checksum and segmentation work that travels with the frame.
    #[inline]
    pub fn offload(&self) -> &Offload {
        &self.slot().offload
    }

    /// The same, to change.
    #[inline]
    pub fn offload_mut(&mut self) -> &mut Offload {
        &mut self.slot_mut().offload
    }

    /// Grows the packet at the front, and returns the new bytes.
    ///
    /// # Panics
    /// If less than `len` of the [`HEADROOM`] is left.
    #[inline]
    pub fn prepend(&mut self, len: usize) -> &mut [u8] {
        let slot = self.slot_mut();
        assert!(len <= slot.data.addr().get() + HEADROOM - slot.buffer.addr().get());
        // SAFETY: that is within the headroom.
        (slot.data, slot.len) = (unsafe { slot.data.sub(len) }, slot.len + len);
        &mut self[..len]
    }

    /// Turns up to `len` bytes at the front into headroom.
    #[inline]
    pub fn strip(&mut self, len: usize) {
        let slot = self.slot_mut();
        let len = len.min(slot.len);
        // SAFETY: that is within the packet, or at its end.
        (slot.data, slot.len) = (unsafe { slot.data.add(len) }, slot.len - len);
    }

    /// Shortens the packet to at most `len` bytes.
    #[inline]
    pub fn truncate(&mut self, len: usize) {
        let slot = self.slot_mut();
        slot.len = len.min(slot.len);
    }
}

impl Deref for Packet {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes are initialised, and are this packet's alone.
        unsafe { slice::from_raw_parts(self.slot().data.as_ptr(), self.slot().len) }
    }
}

impl DerefMut for Packet {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above.
        unsafe { slice::from_raw_parts_mut(self.slot().data.as_ptr(), self.slot().len) }
    }
}

impl Drop for Packet {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the shelf outlasts its packets, and neither leaves its thread.
        let home = unsafe { self.slot().home.as_ref() };
        self.slot_mut().next = home.replace(Some(self.0));
    }
}

impl fmt::Debug for Packet {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Packet({} bytes, {:?})", self.len(), self.offload())
    }
}
