//! The NIC's view of memory: only what the IOMMU maps, and only as it allows.

use std::{
    collections::BTreeMap,
    fs::File,
    io,
    ops::Range,
    os::unix::fs::{FileExt, MetadataExt},
    sync::Arc,
};

use crate::{Rule, Violation};

#[derive(Clone)]
struct Mapping {
    end: u64,
    file: Arc<File>,
    offset: u64,
    writable: bool,
}

/// Mappings by the bus address at which they start.
#[derive(Default)]
pub struct Memory {
    mappings: BTreeMap<u64, Mapping>,
    /// Thousands of mappings share a few files, and each comes with a new descriptor.
    files: BTreeMap<(u64, u64), Arc<File>>,
}

impl Memory {
    /// Lets the NIC reach `file`, from `offset`, at these addresses.
    pub fn map(
        &mut self,
        addresses: Range<u64>,
        file: File,
        offset: u64,
        writable: bool,
    ) -> io::Result<()> {
        let metadata = file.metadata()?;
        let file =
            Arc::clone(self.files.entry((metadata.dev(), metadata.ino())).or_insert(file.into()));
        self.unmap(addresses.clone());
        self.mappings
            .insert(addresses.start, Mapping { end: addresses.end, file, offset, writable });
        Ok(())
    }

    /// How many bytes the NIC can reach.
    pub fn mapped_len(&self) -> u64 {
        self.mappings.iter().map(|(start, mapping)| mapping.end - start).sum()
    }

    /// Unmaps a range of bus addresses.
    pub fn unmap(&mut self, Range { start, end }: Range<u64>) {
        while let Some((&first, mapping)) =
            self.mappings.range(..end).next_back().filter(|(_, it)| it.end > start && start < end)
        {
            let mapping = mapping.clone();
            self.mappings.remove(&first);
            if mapping.end > end {
                self.mappings.insert(
                    end,
                    Mapping { offset: mapping.offset + (end - first), ..mapping.clone() },
                );
            }
            if first < start {
                self.mappings.insert(first, Mapping { end: start, ..mapping });
            }
        }
    }

    /// Calls `act` with each mapped piece of `len` bytes from `address`.
    fn each(
        &self,
        address: u64,
        len: usize,
        writing: bool,
        mut act: impl FnMut(&File, u64, Range<usize>) -> io::Result<()>,
    ) -> Result<(), Violation> {
        let mut done = 0;
        while done < len {
            let at = address.wrapping_add(done as u64);
            let refused = || {
                Violation(
                    Rule::Iommu,
                    format!("a {} at {at:#x}", if writing { "write" } else { "read" }),
                )
            };
            let found = self.mappings.range(..=at).next_back();
            let (first, mapping) = found
                .filter(|(_, it)| at < it.end && (it.writable || !writing))
                .ok_or_else(refused)?;
            let piece = usize::try_from(mapping.end - at).unwrap_or(usize::MAX).min(len - done);
            act(&mapping.file, mapping.offset + (at - first), done..done + piece)
                .map_err(|_| refused())?;
            done += piece;
        }
        Ok(())
    }

    pub(crate) fn read(&self, address: u64, bytes: &mut [u8]) -> Result<(), Violation> {
        self.each(address, bytes.len(), false, |file, offset, part| {
            file.read_exact_at(&mut bytes[part], offset)
        })
    }

    pub(crate) fn write(&self, address: u64, bytes: &[u8]) -> Result<(), Violation> {
        self.each(address, bytes.len(), true, |file, offset, part| {
            file.write_all_at(&bytes[part], offset)
        })
    }

    /// Checks that the NIC could write there.
    pub(crate) fn probe(&self, address: u64, len: usize) -> Result<(), Violation> {
        self.each(address, len, true, |_, _, _| Ok(()))
    }

    pub(crate) fn read_descriptor(&self, address: u64) -> Result<[u64; 2], Violation> {
        let mut bytes = [[0; 8]; 2];
        self.read(address, bytes.as_flattened_mut()).map(|()| bytes.map(u64::from_le_bytes))
    }
}
