//! Packet buffers. A packet is one pointer, so that rings and batches move it cheaply.
//!
//! A buffer's metadata is kept on the heap, where no device can change it.

mod batch;
mod size_class;

use core::{
    cell::Cell,
    fmt,
    ops::{Deref, DerefMut},
    ptr::NonNull,
    slice,
};

pub use batch::Batch;
pub(crate) use size_class::SizeClass;

use crate::{
    memory::{BUFFER_LEN, pin_copy},
    offload::{Checksum, Offload},
};

/// Bytes in front of a new packet, for headers to be prepended into.
pub const HEADROOM: usize = 64;

/// The longest frame: an Ethernet header, an IPv6 header and the largest payload.
pub const MAX_FRAME: usize = 14 + 40 + 65_535;

/// The head of a size class's list of free buffers. A dangling pointer ends the list.
type FreeList = Cell<NonNull<Metadata>>;

/// Describes one buffer, which belongs to a [`Packet`], a [`Batch`] or its size class's free list.
struct Metadata {
    /// The packet, which lies within the buffer and its headroom.
    data: NonNull<u8>,
    len: usize,
    offload: Offload,
    in_dma_memory: bool,
    tail: Option<&'static [u8]>,
    /// Where the headroom ends.
    buffer: NonNull<u8>,
    free_list: NonNull<FreeList>,
    next: NonNull<Metadata>,
}

/// A frame in a buffer of its own, which returns to its pool when dropped.
///
/// Sending a packet gives it away:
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
/// A reference to its bytes cannot be kept either:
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
pub struct Packet(NonNull<Metadata>);

impl Packet {
    #[inline]
    fn meta(&self) -> &Metadata {
        // SAFETY: the metadata is this packet's alone, and its size class outlives the packet.
        unsafe { self.0.as_ref() }
    }

    #[inline]
    fn meta_mut(&mut self) -> &mut Metadata {
        // SAFETY: as in `meta`.
        unsafe { self.0.as_mut() }
    }

    /// Whether a device can reach the packet's buffer.
    ///
    /// The device has finished with the buffer, but a faulty one could still write to it. So
    /// check only a copy of its headers: see [`copy_head`](Self::copy_head) and
    /// [`Pool::copy`](crate::Pool::copy).
    #[inline]
    pub fn is_in_dma_memory(&self) -> bool {
        self.meta().in_dma_memory
    }

    /// Copies as many of the first bytes as fit into `buffer`, and returns the copy.
    #[inline]
    pub fn copy_head<'a, const N: usize>(&self, buffer: &'a mut [u8; N]) -> &'a [u8] {
        let len = self.len().min(N);
        buffer[..len].copy_from_slice(&self[..len]);
        pin_copy(buffer);
        &buffer[..len]
    }

    /// Checksum and segmentation work that travels with the frame.
    #[inline]
    pub fn offload(&self) -> &Offload {
        &self.meta().offload
    }

    /// The frame's checksum and segmentation offload, to change.
    #[inline]
    pub fn offload_mut(&mut self) -> &mut Offload {
        &mut self.meta_mut().offload
    }

    /// Static bytes that follow the buffer's bytes on the wire, and are not copied into the buffer.
    #[inline]
    pub fn tail(&self) -> &'static [u8] {
        self.meta().tail.unwrap_or_default()
    }

    /// Sets the [tail](Self::tail). Only a link that [gathers](crate::Link::gathers) sends one.
    #[inline]
    pub fn set_tail(&mut self, tail: &'static [u8]) {
        self.meta_mut().tail = Some(tail);
    }

    /// The length of the frame, including its tail.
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
        let meta = self.meta_mut();
        assert!(len <= meta.data.addr().get() + HEADROOM - meta.buffer.addr().get());
        // SAFETY: that is within the headroom.
        (meta.data, meta.len) = (unsafe { meta.data.sub(len) }, meta.len + len);
        &mut self[..len]
    }

    /// Turns up to `len` bytes at the front into headroom.
    #[inline]
    pub fn strip(&mut self, len: usize) {
        let meta = self.meta_mut();
        let len = len.min(meta.len);
        // SAFETY: that is within the packet, or at its end.
        (meta.data, meta.len) = (unsafe { meta.data.add(len) }, meta.len - len);
    }

    /// Shortens the packet to at most `len` bytes.
    #[inline]
    pub fn truncate(&mut self, len: usize) {
        let meta = self.meta_mut();
        meta.len = len.min(meta.len);
    }
}

/// A buffer of [`BUFFER_LEN`] bytes, for a device to fill. Until then it cannot be read.
#[derive(Debug)]
pub(crate) struct Buffer(Packet);

impl Buffer {
    /// Where the device writes the frame.
    #[inline]
    pub fn as_ptr(&self) -> *const u8 {
        self.0.meta().buffer.as_ptr()
    }

    /// Turns the buffer into a packet. The caller has seen that the device has handed it back.
    #[inline]
    pub fn into_packet(mut self, len: usize, verified: bool) -> Packet {
        let checksum = if verified { Checksum::Verified } else { Checksum::Unverified };
        let meta = self.0.meta_mut();
        (meta.data, meta.len) = (meta.buffer, len.min(BUFFER_LEN));
        (meta.offload, meta.tail) = (Offload { checksum, segmentation: None }, None);
        self.0
    }
}

impl Deref for Packet {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes are initialised, and are this packet's alone.
        unsafe { slice::from_raw_parts(self.meta().data.as_ptr(), self.meta().len) }
    }
}

impl DerefMut for Packet {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`.
        unsafe { slice::from_raw_parts_mut(self.meta().data.as_ptr(), self.meta().len) }
    }
}

impl Drop for Packet {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the size class outlives its packets, and neither leaves its thread.
        let free_list = unsafe { self.meta().free_list.as_ref() };
        self.meta_mut().next = free_list.replace(self.0);
    }
}

impl fmt::Debug for Packet {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Packet({} bytes, {:?})", self.len(), self.offload())
    }
}
