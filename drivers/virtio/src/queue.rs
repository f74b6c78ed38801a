//! A split virtqueue (virtio 1.2, section 2.7), with buffers of its own.
//!
//! Which descriptors the device holds is kept privately, and whatever it returns is
//! checked against that.

use alloc::{vec, vec::Vec};
use core::sync::atomic::{Ordering, fence};

use pinnace_dma::DmaMemory;

use crate::Error;

pub const BUFFER_LEN: usize = 2048;

const DESCRIPTOR_LEN: usize = 16;
const NEXT: u16 = 1;
const DEVICE_WRITES: u16 = 2;
/// In either ring's flags: the ring's writer wants no notifications.
const NO_NOTIFY: u16 = 1;
/// Offsets from the start of either ring.
const INDEX: usize = 2;
const ENTRIES: usize = 4;

/// A chain that the device has finished with.
#[derive(Debug)]
pub struct Used {
    head: u16,
    /// The number of bytes that the device wrote, which fit the buffer.
    pub len: usize,
}

/// One part of a request, of at most [`BUFFER_LEN`] bytes.
#[derive(Clone, Copy)]
pub enum Part<'a> {
    /// The device reads these bytes.
    Sent(&'a [u8]),
    /// The device writes so many bytes.
    Received(usize),
}

#[derive(Clone, Copy, Default)]
struct DescriptorState {
    next: Option<u16>,
    /// Set on the head of a chain that the device owns: how many bytes the device may write.
    writable_len: Option<usize>,
}

pub struct Queue {
    rings: DmaMemory,
    buffers: DmaMemory,
    size: u16,
    /// The bytes at the start of a chain that get a descriptor of their own. The rest of buffer `n`
    /// then has the descriptor `n` past the last buffer's.
    header_len: usize,
    available_ring: usize,
    used_ring: usize,
    states: Vec<DescriptorState>,
    free: Vec<u16>,
    available: u16,
    published: u16,
    used: u16,
}

impl Queue {
    /// Makes a queue whose `size` is a power of two, in the layout that legacy devices require. It
    /// has `buffers` buffers, or at most half as many as its size if `header_len` is not zero.
    pub fn new(
        size: u16,
        buffers: u16,
        header_len: usize,
        memory: impl Fn(usize) -> DmaMemory,
    ) -> Self {
        let count = usize::from(size);
        let available_ring = count * DESCRIPTOR_LEN;
        let used_ring = (available_ring + ENTRIES + 2 * count + 2).next_multiple_of(4096);
        let queue = Self {
            rings: memory(used_ring + ENTRIES + 8 * count + 2),
            buffers: memory(usize::from(buffers) * BUFFER_LEN),
            size,
            header_len,
            available_ring,
            used_ring,
            states: vec![DescriptorState::default(); buffers.into()],
            free: (0..buffers).collect(),
            available: 0,
            published: 0,
            used: 0,
        };
        queue.disable_interrupts();
        queue
    }

    /// The bus addresses of the descriptor table, the available ring and the used ring.
    pub fn addresses(&self) -> [u64; 3] {
        [0, self.available_ring, self.used_ring].map(|offset| self.rings.bus_address(offset))
    }

    /// Gives the device an empty buffer to fill. False if no buffer is free.
    pub fn offer(&mut self, len: usize) -> bool {
        let Some(head) = self.free.pop() else { return false };
        self.describe(head, len, true, DEVICE_WRITES, None);
        self.make_available(head, len);
        true
    }

    /// Gives the device a copy of a short header and a body. False if there is no room.
    pub fn send(&mut self, header: &[u8], mut body: &[u8]) -> bool {
        let Some(first) =
            self.free.len().checked_sub((header.len() + body.len()).div_ceil(BUFFER_LEN))
        else {
            return false;
        };
        let mut before = header;
        for position in first..self.free.len() {
            let (id, piece) = (self.free[position], body.len().min(BUFFER_LEN - before.len()));
            self.buffers.copy_in(usize::from(id) * BUFFER_LEN, before);
            self.buffers.copy_in(usize::from(id) * BUFFER_LEN + before.len(), &body[..piece]);
            self.describe(
                id,
                before.len() + piece,
                position == first,
                0,
                self.free.get(position + 1).copied(),
            );
            (before, body) = (&[], &body[piece..]);
        }
        self.make_available(self.free[first], 0);
        self.free.truncate(first);
        true
    }

    /// Gives the device a chain of the parts that are not empty, of which the first must be one.
    /// Returns each part's buffer, or `None` if too few are free.
    pub fn request<const N: usize>(&mut self, parts: [Part<'_>; N]) -> Option<[u16; N]> {
        let (ids, mut next) = (*self.free.last_chunk::<N>()?, None);
        for (&id, part) in ids.iter().zip(parts).rev() {
            // What the device is to write starts as ones, so that it cannot pass for a success.
            let (bytes, flags) = match part {
                Part::Sent(bytes) => (bytes, 0),
                Part::Received(len) => (&[0xff; BUFFER_LEN][..len], DEVICE_WRITES),
            };
            if !bytes.is_empty() {
                self.buffers.copy_in(usize::from(id) * BUFFER_LEN, bytes);
                self.describe(id, bytes.len(), false, flags, next.replace(id));
                self.free.retain(|&it| it != id);
            }
        }
        // Devices differ in the length that they report for such a chain, and it is not used.
        self.make_available(next?, 0);
        Some(ids)
    }

    /// Copies from the start of one buffer of a chain that has been returned.
    pub fn copy_from(&self, buffer: u16, bytes: &mut [u8]) {
        self.buffers.copy_out(usize::from(buffer) * BUFFER_LEN, bytes);
    }

    fn describe(&mut self, id: u16, len: usize, is_head: bool, flags: u16, next: Option<u16>) {
        let (index, count) = (usize::from(id), self.states.len());
        self.states[index].next = next;
        let write = |index: usize, offset: usize, len: usize, next: Option<usize>| {
            let flags = flags | if next.is_some() { NEXT } else { 0 };
            let rest = len as u64 | u64::from(flags) << 32 | (next.unwrap_or(0) as u64) << 48;
            self.rings.write(index * DESCRIPTOR_LEN, [self.buffers.bus_address(offset), rest]);
        };
        let (offset, next, header_len) =
            (index * BUFFER_LEN, next.map(usize::from), self.header_len);
        if is_head && (1..len).contains(&header_len) {
            write(index, offset, header_len, Some(count + index));
            write(count + index, offset + header_len, len - header_len, next);
        } else {
            write(index, offset, len, next);
        }
    }

    fn make_available(&mut self, head: u16, writable: usize) {
        self.states[usize::from(head)].writable_len = Some(writable);
        self.rings.write(
            self.available_ring + ENTRIES + 2 * usize::from(self.available % self.size),
            head,
        );
        self.available = self.available.wrapping_add(1);
    }

    /// Publishes the new chains to the device. True if it must be notified.
    pub fn publish(&mut self) -> bool {
        if core::mem::replace(&mut self.published, self.available) == self.available {
            return false;
        }
        fence(Ordering::Release);
        self.rings.write(self.available_ring + INDEX, self.available);
        fence(Ordering::SeqCst);
        self.rings.read::<u16>(self.used_ring) & NO_NOTIFY == 0
    }

    /// The oldest chain that the device has returned. It stays until it is released.
    pub fn peek(&self) -> Result<Option<Used>, Error> {
        if self.rings.read::<u16>(self.used_ring + INDEX) == self.used {
            return Ok(None);
        }
        fence(Ordering::Acquire);
        let [id, len] = self
            .rings
            .read::<[u32; 2]>(self.used_ring + ENTRIES + 8 * usize::from(self.used % self.size));
        let head = u16::try_from(id).map_err(|_| Error::Corrupt)?;
        match self.states.get(usize::from(head)).and_then(|slot| slot.writable_len) {
            // Legacy devices report any length for a chain that they only read.
            Some(0) => Ok(Some(Used { head, len: 0 })),
            Some(writable) if len as usize <= writable => {
                Ok(Some(Used { head, len: len as usize }))
            }
            _ => Err(Error::Corrupt),
        }
    }

    /// Copies from a returned buffer.
    pub fn read(&self, used: &Used, offset: usize, bytes: &mut [u8]) {
        self.buffers.copy_out(usize::from(used.head) * BUFFER_LEN + offset, bytes);
    }

    /// Overwrites the bytes that the device wrote into a returned buffer.
    pub fn erase(&mut self, used: &Used) {
        let zeroes = &[0; BUFFER_LEN][..used.len.min(BUFFER_LEN)];
        self.buffers.copy_in(usize::from(used.head) * BUFFER_LEN, zeroes);
    }

    pub fn release(&mut self, used: Used) {
        let mut next = Some(used.head);
        while let Some(id) = next {
            next = core::mem::take(&mut self.states[usize::from(id)]).next;
            self.free.push(id);
        }
        self.used = self.used.wrapping_add(1);
    }

    /// Asks for an interrupt when a chain returns. False if one has already.
    pub fn enable_interrupt(&self) -> bool {
        self.rings.write(self.available_ring, 0u16);
        fence(Ordering::SeqCst);
        self.rings.read::<u16>(self.used_ring + INDEX) == self.used
    }

    pub fn disable_interrupts(&self) {
        self.rings.write(self.available_ring, NO_NOTIFY);
    }
}

#[cfg(test)]
mod tests;
