//! Opens an image and checks it.

use std::{fs::File, io, ops::Range, os::unix::fs::FileExt};

use crate::{
    Access, Error, Manifest, Program, Segment,
    elf::{Elf, Source},
    manifest::NOTE_MANIFEST,
};

/// An image whose layout, versions and program have been checked.
#[derive(Debug)]
pub struct Image {
    /// Its manifest.
    pub manifest: Manifest,
    /// Its program.
    pub program: Program,
    /// Where its archive is. Opening does not read that, so its size costs no time.
    pub archive: Segment,
    /// The file.
    pub file: File,
}

impl Source for File {
    fn read(&self, range: Range<u64>) -> Result<Vec<u8>, Error> {
        let len = usize::try_from(range.end - range.start).map_err(io::Error::other)?;
        let mut bytes = vec![0; len];
        self.read_exact_at(&mut bytes, range.start)?;
        Ok(bytes)
    }
}

impl Image {
    /// Checks a file as an image.
    pub fn open(file: File) -> Result<Self, Error> {
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Err(Error::Foreign("it is not a regular file"));
        }
        let mut elf = Elf::parse(&file, metadata.len(), NOTE_MANIFEST)?;
        let manifest = Manifest::parse(elf.note(NOTE_MANIFEST).unwrap_or_default())?;
        let archive = elf
            .segments
            .pop()
            .filter(|last| {
                last.access == Access::Read && last.file.end - last.file.start == last.memory_len
            })
            .ok_or(Error::Damaged("its last segment is not an archive"))?;
        let program = Program::load(elf, &file)?;
        if program.crc32() != manifest.program_crc32 {
            return Err(Error::Damaged("its program does not match its checksum"));
        }
        Ok(Self { manifest, program, archive, file })
    }

    /// Reads the whole archive, and compares it with its checksum.
    pub fn check_archive(&self) -> Result<(), Error> {
        if crc32(&self.file, self.archive.file.clone())? == self.manifest.archive_crc32 {
            Ok(())
        } else {
            Err(Error::Damaged("its archive does not match its checksum"))
        }
    }

    /// Reads the first `len` bytes of the archive, or all if it is shorter.
    pub fn read_archive(&self, len: u64) -> Result<Vec<u8>, Error> {
        let start = self.archive.file.start;
        self.file.read(start..start + len.min(self.archive.memory_len))
    }
}

pub(crate) fn crc32(file: &File, range: Range<u64>) -> io::Result<u32> {
    let (mut crc, mut buffer) = (crc32fast::Hasher::new(), vec![0; 1 << 16]);
    for offset in range.clone().step_by(buffer.len()) {
        buffer.truncate(usize::try_from(range.end - offset).unwrap_or(usize::MAX));
        file.read_exact_at(&mut buffer, offset)?;
        crc.update(&buffer);
    }
    Ok(crc.finalize())
}
