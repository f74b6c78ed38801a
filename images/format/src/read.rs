//! Opens an image and checks it.

use std::{fs::File, io, ops::Range, os::unix::fs::FileExt};

use pinnace_abi::archive::{self, Archive};
use sha2::{Digest, Sha256};

use crate::{
    Access, Error, Manifest, Program, Segment,
    elf::{Elf, ReadRange},
    manifest::NOTE_MANIFEST,
};

/// An image whose layout, versions and program have been checked.
#[derive(Debug)]
pub struct Image {
    /// The image's manifest.
    pub manifest: Manifest,
    /// The guest program, read into memory.
    pub program: Program,
    /// The location of the archive, which [`open`](Self::open) does not read.
    pub archive: Segment,
    /// The image file.
    pub file: File,
}

impl ReadRange for File {
    fn read(&self, range: Range<u64>) -> Result<Vec<u8>, Error> {
        let len = usize::try_from(range.end - range.start).map_err(io::Error::other)?;
        let mut bytes = vec![0; len];
        self.read_exact_at(&mut bytes, range.start)?;
        Ok(bytes)
    }
}

impl Image {
    /// Reads an image's headers, manifest and program, and checks them.
    pub fn open(file: File) -> Result<Self, Error> {
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Err(Error::NotAnImage("it is not a regular file"));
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

    /// The SHA-256, in hexadecimal, of the file up to the end of the archive's index. That has a digest of
    /// each of the site's files, so the hash covers them and yet is quick for a large site.
    pub fn hash(&self) -> io::Result<String> {
        let header = self.read_archive(archive::HEADER_LEN).map_err(io::Error::other)?;
        let index_len = Archive::index_len(&header).min(self.archive.memory_len);
        sha256(&self.file, self.archive.file.start + index_len)
    }

    /// Reads the first `len` bytes of the archive, or all if it is shorter.
    pub fn read_archive(&self, len: u64) -> Result<Vec<u8>, Error> {
        let start = self.archive.file.start;
        self.file.read(start..start + len.min(self.archive.memory_len))
    }
}

/// The CRC-32 of a range of a file.
pub(crate) fn crc32(file: &File, range: Range<u64>) -> io::Result<u32> {
    let mut crc = crc32fast::Hasher::new();
    for_each_chunk(file, range, |chunk| crc.update(chunk))?;
    Ok(crc.finalize())
}

/// The SHA-256 of the first `len` bytes of a file, in hexadecimal.
pub(crate) fn sha256(file: &File, len: u64) -> io::Result<String> {
    let mut hash = Sha256::new();
    for_each_chunk(file, 0..len, |chunk| hash.update(chunk))?;
    Ok(hash.finalize().iter().map(|byte| format!("{byte:02x}")).collect())
}

fn for_each_chunk(file: &File, range: Range<u64>, mut take: impl FnMut(&[u8])) -> io::Result<()> {
    let mut buffer = vec![0; 1 << 16];
    for offset in range.clone().step_by(buffer.len()) {
        buffer.truncate(usize::try_from(range.end - offset).unwrap_or(usize::MAX));
        file.read_exact_at(&mut buffer, offset)?;
        take(&buffer);
    }
    Ok(())
}
