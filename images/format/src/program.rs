//! A guest program: the code and data of an image, without its archive.

use std::{fs::File, ops::Range};

use pinnace_abi::{NOTE_ABI, NOTE_THREAD_POINTER, OLDEST_VERSION, VERSION};

use crate::{
    Access, Error, Segment,
    elf::{Elf, ReadRange},
    manifest::NOTE_MANIFEST,
};

/// A program must end below this address, so that reading one takes bounded memory.
pub(crate) const MAX_END: u64 = 512 << 20;

/// A guest program that has been checked and read into memory.
#[derive(Debug)]
pub struct Program {
    pub(crate) entry: u64,
    pub(crate) segments: Vec<(Segment, Vec<u8>)>,
    pub(crate) notes: Vec<u8>,
    pub(crate) abi: u32,
    pub(crate) thread_pointer: Option<u64>,
}

impl ReadRange for &[u8] {
    fn read(&self, range: Range<u64>) -> Result<Vec<u8>, Error> {
        let [start, end] =
            [range.start, range.end].map(|at| usize::try_from(at).unwrap_or(usize::MAX));
        Ok(self.get(start..end).unwrap_or_default().to_vec())
    }
}

impl Program {
    /// Parses and checks a program as the linker wrote it.
    pub fn parse(bytes: &[u8]) -> Result<Self, Error> {
        Self::load(Elf::parse(&bytes, bytes.len() as u64, NOTE_ABI)?, &bytes)
    }

    /// Reads and checks a program from the linker's output file. A finished image is refused.
    pub fn read(file: &File) -> Result<Self, Error> {
        let elf = Elf::parse(file, file.metadata()?.len(), NOTE_ABI)?;
        if elf.note(NOTE_MANIFEST).is_some() {
            return Err(Error::Damaged("it has a manifest already"));
        }
        Self::load(elf, file)
    }

    pub(crate) fn load(elf: Elf, source: &impl ReadRange) -> Result<Self, Error> {
        let abi = elf.note(NOTE_ABI).and_then(|note| note.try_into().ok()).map(u32::from_le_bytes);
        let abi = abi.ok_or(Error::Damaged("its program names no guest ABI"))?;
        if !(OLDEST_VERSION..=VERSION).contains(&abi) {
            return Err(Error::Version { what: "guest ABI", found: abi, known: VERSION });
        }
        let thread_pointer = if abi >= 2 { thread_pointer(&elf)? } else { None };
        Self::check_entry(elf.entry, elf.segments.iter())?;
        if elf.segments.iter().any(|segment| segment.end() > MAX_END) {
            return Err(Error::Damaged("its program is over 510 MiB"));
        }
        let read =
            |segment: Segment| source.read(segment.file.clone()).map(|bytes| (segment, bytes));
        let segments = elf.segments.into_iter().map(read).collect::<Result<_, _>>()?;
        Ok(Self { entry: elf.entry, segments, notes: elf.notes, abi, thread_pointer })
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

    /// The address of the program's first instruction.
    pub fn entry(&self) -> u64 {
        self.entry
    }

    /// The version of the ABI that the program needs: ours, or Solo5's for a Solo5 image.
    pub fn abi(&self) -> u32 {
        self.abi
    }

    /// The FS base that the program asks to start with.
    pub fn thread_pointer(&self) -> Option<u64> {
        self.thread_pointer
    }

    /// The program's segments in address order, each with its bytes.
    pub fn segments(&self) -> &[(Segment, Vec<u8>)] {
        &self.segments
    }

    /// The memory that the program's segments take, in bytes.
    pub fn memory_len(&self) -> u64 {
        self.segments.iter().map(|(segment, _)| segment.end() - segment.address).sum()
    }

    /// The checksum that a manifest records: of the entry point, the layout and the bytes.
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

/// The address in the optional thread-pointer note, which must lie in a writable segment.
fn thread_pointer(elf: &Elf) -> Result<Option<u64>, Error> {
    let Some(note) = elf.note(NOTE_THREAD_POINTER) else { return Ok(None) };
    let bytes = note.try_into().map_err(|_| Error::Damaged("its thread pointer is not 8 bytes"))?;
    let address = u64::from_le_bytes(bytes);
    let holds_it = |segment: &Segment| {
        segment.access == Access::Write
            && (segment.address..segment.address + segment.memory_len).contains(&address)
    };
    if elf.segments.iter().any(holds_it) {
        Ok(Some(address))
    } else {
        Err(Error::Damaged("its thread pointer is outside its writable data"))
    }
}

#[cfg(test)]
mod tests {
    use pinnace_abi::{LOAD_ADDRESS, NOTE_NAME};

    use super::*;
    use crate::{PAGE, executable_headers};

    const DATA: u64 = LOAD_ADDRESS + PAGE;

    /// A program with one page of code and 64 bytes of data.
    fn parse(abi: u32, thread_pointer: Option<&[u8]>) -> Result<Program, Error> {
        parse_with_data(abi, thread_pointer, DATA..DATA + 64, 0)
    }

    /// The same with its data at these addresses, and at `offset` in the file.
    fn parse_with_data(
        abi: u32,
        thread_pointer: Option<&[u8]>,
        data: Range<u64>,
        offset: u64,
    ) -> Result<Program, Error> {
        let note = |kind: u32, value: &[u8]| {
            let header = [8, u32::try_from(value.len()).unwrap(), kind].map(u32::to_le_bytes);
            [header.as_flattened(), &NOTE_NAME, value].concat()
        };
        let mut notes = note(NOTE_ABI, &abi.to_le_bytes());
        notes.extend(thread_pointer.iter().flat_map(|value| note(NOTE_THREAD_POINTER, value)));
        let segments = [(LOAD_ADDRESS..DATA, 0, Access::Execute), (data, offset, Access::Write)]
            .map(|(memory, offset, access)| Segment {
                address: memory.start,
                memory_len: memory.end - memory.start,
                file: offset..offset,
                access,
            });
        let mut file =
            executable_headers(LOAD_ADDRESS, &segments, Some(512..512 + notes.len() as u64));
        file.resize(512, 0);
        file.extend(notes);
        Program::parse(&file)
    }

    #[test]
    fn both_abi_versions_are_accepted_and_no_other() {
        assert_eq!(parse(1, None).unwrap().abi(), 1);
        assert_eq!(parse(2, None).unwrap().abi(), 2);
        for abi in [0, 3] {
            assert!(matches!(parse(abi, None), Err(Error::Version { found, .. }) if found == abi));
        }
    }

    #[test]
    fn a_segment_starts_on_a_page_and_ends_within_the_limit() {
        let refusal =
            |data, offset| parse_with_data(2, None, data, offset).err().map(|it| it.to_string());
        assert_eq!(refusal(DATA..MAX_END, 0), None);
        assert!(refusal(DATA..MAX_END + PAGE, 0).unwrap().contains("over 510 MiB"));
        for (address, offset) in [(DATA + 8, 0), (DATA, 8)] {
            assert!(refusal(address..address + 64, offset).unwrap().contains("start on a page"));
        }
    }

    #[test]
    fn a_thread_pointer_is_optional_and_counts_from_version_2() {
        let note = (DATA + 56).to_le_bytes();
        assert_eq!(parse(2, Some(&note)).unwrap().thread_pointer(), Some(DATA + 56));
        assert_eq!(parse(2, None).unwrap().thread_pointer(), None);
        assert_eq!(parse(1, Some(&note)).unwrap().thread_pointer(), None);
    }

    #[test]
    fn a_thread_pointer_must_be_an_address_in_writable_data() {
        for address in [0, LOAD_ADDRESS, DATA - 1, DATA + 64, u64::MAX] {
            assert!(matches!(parse(2, Some(&address.to_le_bytes())), Err(Error::Damaged(_))));
        }
        assert!(matches!(parse(2, Some(&[0; 4])), Err(Error::Damaged(_))));
    }
}
