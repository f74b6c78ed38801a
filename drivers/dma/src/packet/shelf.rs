//! The buffers of one size, and the list of those that are free.

use alloc::{boxed::Box, rc::Rc, vec::Vec};
use core::{
    any::Any,
    cell::Cell,
    iter,
    mem::{ManuallyDrop, MaybeUninit},
    ptr::NonNull,
};

use super::{BUFFER_LEN, Buffer, FreeList, HEADROOM, Packet, Slot};
use crate::{DmaMemory, Offload};

const END: NonNull<Slot> = NonNull::dangling();

/// Buffers for packets of up to `CAPACITY` bytes. Clones share them.
#[derive(Clone)]
pub struct Shelf<const CAPACITY: usize>(ManuallyDrop<Rc<Stock>>);

/// While it has packets out, it neither moves nor is freed.
struct Stock {
    free: FreeList,
    /// So many buffers have been zeroed, and their slots written.
    made: Cell<usize>,
    count: usize,
    slots: NonNull<Slot>,
    bytes: NonNull<u8>,
    _owners: [Box<dyn Any>; 2],
}

/// Room for `count` values, which lasts as long as the owner that comes with it.
fn allocate<T: 'static>(count: usize) -> (NonNull<T>, Box<dyn Any>) {
    let mut room = Vec::<MaybeUninit<T>>::with_capacity(count);
    (NonNull::new(room.as_mut_ptr().cast()).unwrap_or(NonNull::dangling()), Box::new(room))
}

impl<const CAPACITY: usize> Shelf<CAPACITY> {
    const STRIDE: usize = (HEADROOM + CAPACITY).next_multiple_of(64);

    pub const fn footprint(count: usize) -> usize {
        count.checked_mul(Self::STRIDE).expect("a pool fits in memory").next_multiple_of(4096)
    }

    pub fn on_heap(count: usize) -> Self {
        Self::new(allocate(Self::footprint(count)), count)
    }

    pub fn in_memory(memory: &mut DmaMemory, count: usize) -> Option<Self> {
        Some(Self::new(memory.take(Self::footprint(count))?.into_raw(), count))
    }

    fn new((bytes, owner): (NonNull<u8>, Box<dyn Any>), count: usize) -> Self {
        let (slots, slots_owner) = allocate(count);
        let (free, made, _owners) = (Cell::new(END), Cell::new(0), [owner, slots_owner]);
        Self(ManuallyDrop::new(Stock { free, made, count, slots, bytes, _owners }.into()))
    }

    #[inline]
    pub fn has_any(&self) -> bool {
        self.0.free.get() != END || self.0.made.get() < self.0.count
    }

    #[inline]
    pub fn take(&self, len: usize) -> Option<Packet> {
        let mut packet = if len <= CAPACITY { self.take_stale()? } else { return None };
        let slot = packet.slot_mut();
        (slot.data, slot.len) = (slot.buffer, len);
        (slot.offload, slot.tail) = (Offload::default(), None);
        Some(packet)
    }

    /// A packet as it was when it was dropped.
    #[inline]
    fn take_stale(&self) -> Option<Packet> {
        if self.0.free.get() == END {
            return self.make();
        }
        let packet = Packet(self.0.free.get());
        self.0.free.set(packet.slot().next);
        Some(packet)
    }

    #[cold]
    #[inline(never)]
    fn make(&self) -> Option<Packet> {
        let (stock, index) = (&**self.0, self.0.made.get());
        stock.made.set(index.checked_add(1).filter(|&made| made <= stock.count)?);
        let (home, offload) = (NonNull::from(&stock.free), Offload::default());
        // SAFETY: there is room for `count` buffers and slots, and this pair is unused.
        unsafe {
            let start = stock.bytes.add(index.wrapping_mul(Self::STRIDE));
            let (buffer, slot) = (start.add(HEADROOM), stock.slots.add(index));
            start.write_bytes(0, Self::STRIDE);
            slot.write(Slot { data: buffer, len: 0, offload, tail: None, buffer, home, next: END });
            Some(Packet(slot))
        }
    }
}

impl Shelf<BUFFER_LEN> {
    #[inline]
    pub(crate) fn take_buffer(&self) -> Option<Buffer> {
        self.take_stale().map(Buffer)
    }
}

impl<const CAPACITY: usize> Drop for Shelf<CAPACITY> {
    /// Packets hold no count on their shelf, so that returning one can never call the
    /// allocator. The price is that a shelf which still has packets out is leaked.
    fn drop(&mut self) {
        let listed = |slot| Some(slot).filter(|&slot| slot != END);
        // SAFETY: nothing else has a slot that is on the free list.
        let next = |slot: &NonNull<Slot>| listed(unsafe { slot.as_ref() }.next);
        let free = iter::successors(listed(self.0.free.get()), next);
        if Rc::strong_count(&self.0) > 1 || free.count() == self.0.made.get() {
            // SAFETY: it is dropped once, and frees the stock only if nothing points into it.
            unsafe { ManuallyDrop::drop(&mut self.0) }
        }
    }
}
