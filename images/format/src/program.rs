//! A guest program: the code and data of an image, without its archive.

use std::{fs::File, ops::Range};

use pinnace_abi::{NOTE_ABI, VERSION};

use crate::{
    Access, Error, Segment,
    elf::{Elf, Source},
    manifest::NOTE_MANIFEST,
};

/// A program ends below this, so that reading one takes bounded memory.
pub(crate) const MAX_END: u64 = 512 << 20;

/// A guest program that has been checked and read into memory.
#[derive(Debug)]
pub struct Program {
    pub(crate) entry: u64,
    pub(crate) segments: Vec<(Segment, Vec<u8>)>,
    pub(crate) notes: Vec<u8>,
}

impl Source for &[u8] {
    fn read(&self, range: Range<u64>) -> Result<Vec<u8>, Error> {
        let [start, end] =
            [range.start, range.end].map(|at| usize::try_from(at).unwrap_or(usize::MAX));
        Ok(self.get(start..end).unwrap_or_default().to_vec())
    }
}

impl Program {
    /// Reads a guest as the linker wrote it.
    pub fn parse(bytes: &[u8]) -> Result<Self, Error> {
        Self::load(Elf::parse(&bytes, bytes.len() as u64, NOTE_ABI)?, &bytes)
    }

    /// The same, from a file.
    pub fn read(file: &File) -> Result<Self, Error> {
        let elf = Elf::parse(file, file.metadata()?.len(), NOTE_ABI)?;
        if elf.note(NOTE_MANIFEST).is_some() {
            return Err(Error::Damaged("it has a manifest already"));
        }
        Self::load(elf, file)
    }

    pub(crate) fn load(elf: Elf, source: &impl Source) -> Result<Self, Error> {
        let abi = elf.note(NOTE_ABI).and_then(|note| note.try_into().ok()).map(u32::from_le_bytes);
        match abi.ok_or(Error::Damaged("its program names no guest ABI"))? {
            VERSION => {}
            found => return Err(Error::Version { what: "guest ABI", found, known: VERSION }),
        }
        Self::check_entry(elf.entry, elf.segments.iter())?;
        if elf.segments.iter().any(|segment| segment.end() > MAX_END) {
            return Err(Error::Damaged("its program is over 510 MiB"));
        }
        let read =
            |segment: Segment| source.read(segment.file.clone()).map(|bytes| (segment, bytes));
        let segments = elf.segments.into_iter().map(read).collect::<Result<_, _>>()?;
        Ok(Self { entry: elf.entry, segments, notes: elf.notes })
    }

    pub(crate) fn check_entry<'a>(
        entry: u64,
        mut segments: impl Iterator<Item = &'a Segment>,
    ) -> Result<(), Error> {
        let runs =
            |it: &Segment| it.access == Access::Execute && (it.address..it.end()).contains(&entry);
        segments
            .any(runs)
            .then_some(())
            .ok_or(Error::Damaged("its entry point is outside its code"))
    }

    /// The address of its first instruction.
    pub fn entry(&self) -> u64 {
        self.entry
    }

    /// Its segments in address order, each with its bytes.
    pub fn segments(&self) -> &[(Segment, Vec<u8>)] {
        &self.segments
    }

    /// The memory that its segments take.
    pub fn memory_len(&self) -> u64 {
        self.segments.iter().map(|(segment, _)| segment.end() - segment.address).sum()
    }

    pub(crate) fn crc32(&self) -> u32 {
        let mut crc = crc32fast::Hasher::new();
        crc.update(&self.entry.to_le_bytes());
        for (segment, bytes) in &self.segments {
            for number in [segment.address, segment.memory_len, segment.access as u64] {
                crc.update(&number.to_le_bytes());
            }
            crc.update(bytes);
        }
        crc.finalize()
    }
}
