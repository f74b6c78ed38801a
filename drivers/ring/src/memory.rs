//! Access to memory that another party may write at any moment.
//!
//! Nothing here makes a Rust reference to a payload. Bytes are copied out, and only the copy is
//! parsed, so a peer that overwrites a record can spoil only its own data.

use alloc::{boxed::Box, rc::Rc};
pub(crate) use core::sync::atomic::fence;
use core::{
    any::Any,
    arch::asm,
    marker::PhantomData,
    ptr::{self, NonNull},
    sync::atomic::AtomicU32,
};

use crate::layout::{CONTROL_LEN, Capacity, HEADER_LEN, Side, Slot, Word};

type Header = [u8; HEADER_LEN as usize];

/// The memory of one channel. Clones refer to the same bytes.
#[derive(Clone)]
pub struct Memory {
    base: NonNull<u8>,
    capacity: Capacity,
    _owner: Rc<dyn Any>,
}

impl Memory {
    /// Wraps shared memory that stays valid as long as `owner` lives.
    ///
    /// # Safety
    /// `base` is aligned to 4 bytes. Until `owner` is dropped, `capacity.memory_len()`
    /// bytes from it are readable and writable, and no Rust reference points to them.
    pub unsafe fn new(base: NonNull<u8>, capacity: Capacity, owner: impl Any) -> Self {
        Self { base, capacity, _owner: Rc::new(owner) }
    }

    /// Memory for a channel whose two ends are in this thread.
    pub fn private(capacity: Capacity) -> Self {
        let words: Rc<Box<[AtomicU32]>> =
            Rc::new((0..capacity.memory_len() / 4).map(|_| AtomicU32::new(0)).collect());
        Self { base: NonNull::from(&**words).cast(), capacity, _owner: words }
    }

    pub(crate) fn capacity(&self) -> Capacity {
        self.capacity
    }

    #[inline]
    pub(crate) fn word(&self, side: Side, word: Word) -> &AtomicU32 {
        // SAFETY: every offset is an aligned one inside the control page, and an
        // atomic is the one type that allows others to write meanwhile.
        unsafe { AtomicU32::from_ptr(self.base.add(word.offset(side)).cast().as_ptr()) }
    }

    /// Where `slot` is in the ring that `writer` writes. A header fits there.
    #[inline]
    fn at(&self, writer: Side, slot: Slot) -> *mut u8 {
        let ring = CONTROL_LEN + writer as usize * self.capacity.bytes() as usize;
        // Masking again keeps this sound for a slot from a larger ring.
        let offset = self.capacity.slot(slot.offset()).offset() as usize;
        self.base.as_ptr().wrapping_add(ring + offset)
    }

    #[inline]
    pub(crate) fn read_header(&self, writer: Side, slot: Slot) -> Header {
        // SAFETY: `at` is in bounds and aligned. The read is volatile so that the
        // compiler cannot fetch the length a second time, after it was checked.
        let words = unsafe { self.at(writer, slot).cast::<[u32; 4]>().read_volatile() };
        let mut header = Header::default();
        for (bytes, word) in header.chunks_exact_mut(4).zip(words) {
            bytes.copy_from_slice(&word.to_ne_bytes());
        }
        header
    }

    #[inline]
    pub(crate) fn write_header(&self, writer: Side, slot: Slot, header: Header) {
        // SAFETY: `at` is in bounds, and bytes need no alignment.
        unsafe { self.at(writer, slot).cast::<Header>().write(header) }
    }

    /// Prefetches the two cache lines at `slot` for writing, since the peer's processor has them.
    #[inline]
    pub(crate) fn prefetch(&self, writer: Side, slot: Slot) {
        // SAFETY: a prefetch changes nothing and cannot fault.
        unsafe {
            asm!("prefetchw [{0}]", "prefetchw [{0} + 64]", in(reg) self.at(writer, slot), options(nostack, readonly, preserves_flags));
        }
    }

    /// The `len` bytes after the header at `slot`, if they end inside the ring.
    #[inline]
    pub(crate) fn payload(&self, writer: Side, slot: Slot, len: u32) -> Option<Span<'_>> {
        let room = self.capacity.bytes().checked_sub(slot.offset() + HEADER_LEN)?;
        (len <= room).then(|| Span {
            start: self.at(writer, slot).wrapping_add(HEADER_LEN as usize),
            len: len as usize,
            memory: PhantomData,
        })
    }
}

/// The payload of a record, in place. It can be copied, or named in a system call.
#[derive(Clone, Copy, Debug)]
pub struct Span<'a> {
    start: *mut u8,
    len: usize,
    memory: PhantomData<&'a Memory>,
}

impl Span<'_> {
    /// The number of bytes.
    pub fn len(self) -> usize {
        self.len
    }

    /// Whether the span has no bytes.
    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    /// The address, which is valid for [`len`](Self::len) bytes of reading and writing.
    pub fn as_ptr(self) -> *mut u8 {
        self.start
    }

    /// Copies as much as fits into `out`, and returns the copy.
    #[inline]
    pub fn copy_to(self, out: &mut [u8]) -> &mut [u8] {
        let len = self.len.min(out.len());
        // SAFETY: both ranges hold `len` bytes, and no reference such as `out` points
        // into a channel. Any byte that a racing writer leaves is a valid `u8`.
        unsafe { ptr::copy_nonoverlapping(self.start, out.as_mut_ptr(), len) };
        pinnace_dma::pin_copy(out);
        &mut out[..len]
    }

    /// Overwrites the bytes with zeroes, so that a secret does not stay in the ring.
    pub fn erase(mut self) {
        while !self.is_empty() {
            self = self.write(&[0; 64]);
        }
    }

    /// Reads the first four words once, and returns them with the rest of the span. Use it for
    /// values that are checked and then trusted. `None` if the span is too short or unaligned.
    #[inline]
    pub(crate) fn read_words(self) -> Option<([u32; 4], Self)> {
        let (head, rest) = self.split_at(size_of::<[u32; 4]>())?;
        let words = Some(head.start.cast::<[u32; 4]>()).filter(|words| words.is_aligned())?;
        // SAFETY: the words are in bounds and aligned. The read is volatile so that the compiler
        // cannot fetch a value a second time, after it was checked.
        Some((unsafe { words.read_volatile() }, rest))
    }

    /// Copies in as much of `bytes` as fits, and returns what follows them.
    #[inline]
    pub(crate) fn write(self, bytes: &[u8]) -> Self {
        let len = self.len.min(bytes.len());
        // SAFETY: as in `copy_to`.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), self.start, len) };
        Self { start: self.start.wrapping_add(len), len: self.len - len, ..self }
    }

    /// Splits off the first `len` bytes. `None` if there are fewer.
    #[inline]
    pub fn split_at(self, len: usize) -> Option<(Self, Self)> {
        let (start, rest) = (self.start.wrapping_add(len), self.len.checked_sub(len)?);
        Some((Self { len, ..self }, Self { start, len: rest, ..self }))
    }
}
