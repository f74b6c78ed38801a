//! The buffers of one size, and the list of those that are free.

use alloc::{boxed::Box, rc::Rc, vec::Vec};
use core::{
    any::Any,
    cell::Cell,
    iter,
    mem::{ManuallyDrop, MaybeUninit},
    ptr::NonNull,
};

use super::{BUFFER_LEN, Buffer, FreeList, HEADROOM, Metadata, Packet};
use crate::{DmaMemory, Offload};

const END: NonNull<Metadata> = NonNull::dangling();

/// Buffers for packets of up to `CAPACITY` bytes. Clones share them.
#[derive(Clone)]
pub struct SizeClass<const CAPACITY: usize>(ManuallyDrop<Rc<Storage>>);

/// The buffers and their metadata. It neither moves nor is freed while any packet is in use.
struct Storage {
    free: FreeList,
    /// The number of buffers that have been zeroed and given metadata. That is done on first use.
    initialised: Cell<usize>,
    count: usize,
    in_dma_memory: bool,
    metadata: NonNull<Metadata>,
    bytes: NonNull<u8>,
    _owners: [Box<dyn Any>; 2],
}

/// Allocates room for `count` values, which lasts as long as the returned owner.
fn allocate<T: 'static>(count: usize) -> (NonNull<T>, Box<dyn Any>) {
    let mut room = Vec::<MaybeUninit<T>>::with_capacity(count);
    (NonNull::new(room.as_mut_ptr().cast()).unwrap_or(NonNull::dangling()), Box::new(room))
}

impl<const CAPACITY: usize> SizeClass<CAPACITY> {
    const STRIDE: usize = (HEADROOM + CAPACITY).next_multiple_of(64);

    pub const fn footprint(count: usize) -> usize {
        count.checked_mul(Self::STRIDE).expect("a pool fits in memory").next_multiple_of(4096)
    }

    pub fn on_heap(count: usize) -> Self {
        Self::new(allocate(Self::footprint(count)), count, false)
    }

    pub fn in_memory(memory: &mut DmaMemory, count: usize) -> Option<Self> {
        Some(Self::new(memory.take(Self::footprint(count))?.into_raw(), count, true))
    }

    fn new((bytes, owner): (NonNull<u8>, Box<dyn Any>), count: usize, in_dma_memory: bool) -> Self {
        let (metadata, metadata_owner) = allocate(count);
        let (free, initialised, _owners) = (Cell::new(END), Cell::new(0), [owner, metadata_owner]);
        Self(ManuallyDrop::new(
            Storage { free, initialised, count, in_dma_memory, metadata, bytes, _owners }.into(),
        ))
    }

    #[inline]
    pub fn has_free(&self) -> bool {
        self.0.free.get() != END || self.0.initialised.get() < self.0.count
    }

    #[inline]
    pub fn take(&self, len: usize) -> Option<Packet> {
        let mut packet = if len <= CAPACITY { self.take_unreset()? } else { return None };
        let meta = packet.meta_mut();
        (meta.data, meta.len) = (meta.buffer, len);
        (meta.offload, meta.tail) = (Offload::default(), None);
        Some(packet)
    }

    /// Takes a free buffer, whose metadata is still that of its last packet.
    #[inline]
    fn take_unreset(&self) -> Option<Packet> {
        if self.0.free.get() == END {
            return self.initialise_next();
        }
        let packet = Packet(self.0.free.get());
        self.0.free.set(packet.meta().next);
        Some(packet)
    }

    #[cold]
    #[inline(never)]
    fn initialise_next(&self) -> Option<Packet> {
        let (storage, index) = (&**self.0, self.0.initialised.get());
        storage
            .initialised
            .set(index.checked_add(1).filter(|&initialised| initialised <= storage.count)?);
        let (free_list, offload) = (NonNull::from(&storage.free), Offload::default());
        // SAFETY: there is room for `count` buffers and their metadata, and this pair is unused.
        unsafe {
            let start = storage.bytes.add(index.wrapping_mul(Self::STRIDE));
            let (buffer, meta) = (start.add(HEADROOM), storage.metadata.add(index));
            start.write_bytes(0, Self::STRIDE);
            meta.write(Metadata {
                data: buffer,
                len: 0,
                offload,
                in_dma_memory: storage.in_dma_memory,
                tail: None,
                buffer,
                free_list,
                next: END,
            });
            Some(Packet(meta))
        }
    }
}

impl SizeClass<BUFFER_LEN> {
    #[inline]
    pub(crate) fn take_buffer(&self) -> Option<Buffer> {
        self.take_unreset().map(Buffer)
    }
}

impl<const CAPACITY: usize> Drop for SizeClass<CAPACITY> {
    /// Packets hold no reference count, so that dropping one can never call the allocator. The
    /// price is that a size class is leaked if some of its packets are still in use.
    fn drop(&mut self) {
        let listed = |meta| Some(meta).filter(|&meta| meta != END);
        // SAFETY: nothing else refers to metadata that is on the free list.
        let next = |meta: &NonNull<Metadata>| listed(unsafe { meta.as_ref() }.next);
        let free = iter::successors(listed(self.0.free.get()), next);
        if Rc::strong_count(&self.0) > 1 || free.count() == self.0.initialised.get() {
            // SAFETY: this runs once, and frees the storage only if nothing points into it.
            unsafe { ManuallyDrop::drop(&mut self.0) }
        }
    }
}
