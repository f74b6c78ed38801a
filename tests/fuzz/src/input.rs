//! Reads an input from its front, so that a small change to it makes a small change in a run.

use std::{fs::File, io::Write, os::unix::fs::FileExt};

use arbitrary::{Arbitrary, Unstructured};
use rustix::fs::{MemfdFlags, memfd_create};

/// The bytes that are left.
pub struct Input<'a>(Unstructured<'a>);

impl<'a> Input<'a> {
    /// All of these.
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(Unstructured::new(bytes))
    }

    /// The byte that chooses the next step, while there is one.
    pub(crate) fn step(&mut self) -> Option<u8> {
        (!self.0.is_empty()).then(|| self.take())
    }

    /// Past the end there are zeroes.
    pub(crate) fn take<T: Arbitrary<'a> + Default>(&mut self) -> T {
        self.0.arbitrary().unwrap_or_default()
    }

    /// Bytes that follow their length.
    pub(crate) fn piece(&mut self) -> &'a [u8] {
        let len = usize::from(self.take::<u16>()).min(self.0.len());
        self.0.bytes(len).unwrap()
    }

    pub(crate) fn rest(&mut self) -> &'a [u8] {
        self.0.bytes(self.0.len()).unwrap()
    }
}

/// A step with a piece, for a seed.
pub fn step(kind: u8, piece: &[u8]) -> Vec<u8> {
    [&[kind][..], &u16::try_from(piece.len()).unwrap().to_le_bytes(), piece].concat()
}

/// These bytes, for code that wants a file.
pub fn file(bytes: &[u8]) -> File {
    let mut file = File::from(memfd_create("fuzz", MemfdFlags::CLOEXEC).unwrap());
    file.write_all(bytes).unwrap();
    file
}

/// The reverse.
pub fn contents(file: &File) -> Vec<u8> {
    let mut bytes = vec![0; file.metadata().unwrap().len().try_into().unwrap()];
    file.read_exact_at(&mut bytes, 0).unwrap();
    bytes
}
