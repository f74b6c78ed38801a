//! Packet buffers. A packet is one pointer, so that rings and batches move it cheaply.
//!
//! What describes a buffer is kept on the heap, where no device can change it.

mod batch;
mod shelf;

use core::{
    cell::Cell,
    fmt,
    ops::{Deref, DerefMut},
    ptr::NonNull,
    slice,
};

pub use batch::Batch;
pub(crate) use shelf::Shelf;

use crate::{
    memory::BUFFER_LEN,
    offload::{Checksum, Offload},
};

/// Bytes in front of a new packet, for headers to be prepended into.
pub const HEADROOM: usize = 64;

/// The longest frame: an Ethernet header, an IPv6 header and the largest payload.
pub const MAX_FRAME: usize = 14 + 40 + 65_535;

/// The first free slot of a shelf. A dangling pointer ends the list.
type FreeList = Cell<NonNull<Slot>>;

/// One buffer. It belongs to one [`Packet`] or [`Batch`], or is on its shelf's free list.
struct Slot {
    /// The packet, which lies within the buffer and its headroom.
    data: NonNull<u8>,
    len: usize,
    offload: Offload,
    tail: Option<&'static [u8]>,
    /// Where the headroom ends.
    buffer: NonNull<u8>,
    home: NonNull<FreeList>,
    next: NonNull<Slot>,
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
#[repr(transparent)]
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

    /// Bytes that follow the buffer's on the wire, and stay where they are.
    #[inline]
    pub fn tail(&self) -> &'static [u8] {
        self.slot().tail.unwrap_or_default()
    }

    /// Gives it a tail. Only a link that [gathers](crate::Link::gathers) sends that.
    #[inline]
    pub fn set_tail(&mut self, tail: &'static [u8]) {
        self.slot_mut().tail = Some(tail);
    }

    /// Its length with its tail.
    #[inline]
    pub fn wire_len(&self) -> usize {
        self.len() + self.tail().len()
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

/// A buffer of [`BUFFER_LEN`] bytes, for a device to fill. Until then it cannot be read.
#[derive(Debug)]
pub(crate) struct Buffer(Packet);

impl Buffer {
    /// Where the frame goes.
    #[inline]
    pub fn as_ptr(&self) -> *const u8 {
        self.0.slot().buffer.as_ptr()
    }

    /// The frame that the device has put there.
    #[inline]
    pub fn into_packet(mut self, len: usize, verified: bool) -> Packet {
        let checksum = if verified { Checksum::Verified } else { Checksum::Unverified };
        let slot = self.0.slot_mut();
        (slot.data, slot.len) = (slot.buffer, len.min(BUFFER_LEN));
        (slot.offload, slot.tail) = (Offload { checksum, segmentation: None }, None);
        self.0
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
        self.slot_mut().next = home.replace(self.0);
    }
}

impl fmt::Debug for Packet {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Packet({} bytes, {:?})", self.len(), self.offload())
    }
}
