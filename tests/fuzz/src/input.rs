//! Reads an input from its front, so that a small change to it makes a small change in a run.

use std::{fs::File, io::Write, os::unix::fs::FileExt};

use arbitrary::{Arbitrary, Unstructured};
use rustix::fs::{MemfdFlags, memfd_create};

/// The unread bytes of a fuzzer's input.
pub struct Input<'a>(Unstructured<'a>);

impl<'a> Input<'a> {
    /// Starts to read `bytes` from the front.
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(Unstructured::new(bytes))
    }

    /// Reads the byte that chooses the next step. `None` at the end of the input.
    pub(crate) fn step(&mut self) -> Option<u8> {
        (!self.0.is_empty()).then(|| self.take())
    }

    /// Reads a value. Past the end of the input, it reads zeroes.
    pub(crate) fn take<T: Arbitrary<'a> + Default>(&mut self) -> T {
        self.0.arbitrary().unwrap_or_default()
    }

    /// Reads a 16-bit length, and then that many bytes.
    pub(crate) fn chunk(&mut self) -> &'a [u8] {
        let len = usize::from(self.take::<u16>()).min(self.0.len());
        self.0.bytes(len).unwrap()
    }

    pub(crate) fn rest(&mut self) -> &'a [u8] {
        self.0.bytes(self.0.len()).unwrap()
    }
}

/// Encodes a step and its chunk of bytes, for a seed.
pub fn step(kind: u8, chunk: &[u8]) -> Vec<u8> {
    [&[kind][..], &u16::try_from(chunk.len()).unwrap().to_le_bytes(), chunk].concat()
}

/// Makes an in-memory file that holds `bytes`.
pub fn file(bytes: &[u8]) -> File {
    let mut file = File::from(memfd_create("fuzz", MemfdFlags::CLOEXEC).unwrap());
    file.write_all(bytes).unwrap();
    file
}

/// Reads the whole of a file.
pub fn contents(file: &File) -> Vec<u8> {
    let mut bytes = vec![0; file.metadata().unwrap().len().try_into().unwrap()];
    file.read_exact_at(&mut bytes, 0).unwrap();
    bytes
}
