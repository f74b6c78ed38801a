//! A channel's memory as loom's atomics and cells. A record's payload is its first byte alone.

use std::{rc::Rc, sync::atomic::Ordering};

pub use loom::sync::atomic::fence;
use loom::{cell::Cell, sync::atomic::AtomicU32};

use crate::layout::{Capacity, HEADER_LEN, Side, Slot, Word};

pub const CAPACITY: Capacity = Capacity::new(4096).unwrap();
/// The tests' records start at multiples of this.
pub const SPACING: u32 = 2048;

type Header = [u8; HEADER_LEN as usize];

#[derive(Clone, Default)]
pub struct Memory(Rc<[Half; 2]>);

/// What one side writes. Loom fails if a cell is read or written without ordering.
#[derive(Default)]
struct Half {
    words: [ControlWord; 4],
    records: [(Cell<Header>, Cell<u8>); 2],
}

/// An atomic whose stores are swaps. Loom does not keep a swap next to the store that it has read,
/// as the memory model does, and so would let a later store of the other side come before it.
#[derive(Default)]
pub struct ControlWord(AtomicU32);

impl ControlWord {
    pub fn load(&self, order: Ordering) -> u32 {
        self.0.load(order)
    }

    pub fn store(&self, value: u32, order: Ordering) {
        self.swap(value, order);
    }

    pub fn swap(&self, value: u32, order: Ordering) -> u32 {
        self.0.swap(value, order)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Span<'a>(&'a Cell<u8>);

impl Memory {
    pub fn capacity(&self) -> Capacity {
        CAPACITY
    }

    pub fn word(&self, side: Side, word: Word) -> &ControlWord {
        &self.0[side as usize].words[word as usize]
    }

    fn record(&self, writer: Side, slot: Slot) -> &(Cell<Header>, Cell<u8>) {
        assert_eq!(slot.offset() % SPACING, 0);
        &self.0[writer as usize].records[(slot.offset() / SPACING) as usize]
    }

    pub fn read_header(&self, writer: Side, slot: Slot) -> Header {
        self.record(writer, slot).0.get()
    }

    pub fn write_header(&self, writer: Side, slot: Slot, header: Header) {
        self.record(writer, slot).0.set(header);
    }

    pub fn prefetch(&self, _: Side, _: Slot) {}

    pub fn payload(&self, writer: Side, slot: Slot, _: u32) -> Option<Span<'_>> {
        Some(Span(&self.record(writer, slot).1))
    }
}

impl Span<'_> {
    pub fn write(self, bytes: &[u8]) {
        self.0.set(bytes[0]);
    }

    pub fn copy_to(self, out: &mut [u8]) -> &mut [u8] {
        out[0] = self.0.get();
        out
    }
}
