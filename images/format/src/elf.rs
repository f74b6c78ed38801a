//! As much of ELF as an image uses: an entry point, loadable segments and notes.

use std::ops::Range;

use object::{
    LittleEndian as LE, U16, U32, U64,
    elf::{self, FileHeader64, ProgramHeader64},
    pod,
    read::elf::NoteIterator,
};

use crate::Error;

/// The size of a page, to which every segment is aligned.
pub const PAGE: u64 = 4096;

const HEADER_LEN: u16 = 64;
const PROGRAM_HEADER_LEN: u16 = 56;
const MAX_PROGRAM_HEADERS: usize = 32;
pub const MAX_NOTES_LEN: u64 = 4 << 20;

/// The permissions of a segment, as ELF flags. None is both writable and executable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Read-only.
    Read = 4,
    /// Readable and executable.
    Execute = 5,
    /// Readable and writable.
    Write = 6,
}

/// A part of a file that is loaded into memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Segment {
    /// The virtual address at which the segment is loaded.
    pub address: u64,
    /// The segment's length in memory. Bytes beyond those in the file are zero.
    pub memory_len: u64,
    /// The segment's byte range in the file.
    pub file: Range<u64>,
    /// The segment's permissions.
    pub access: Access,
}

impl Segment {
    /// The address of the first page boundary at or after the segment's end.
    pub fn end(&self) -> u64 {
        (self.address + self.memory_len).next_multiple_of(PAGE)
    }
}

/// An ELF file, on disk or in memory. Callers read only ranges that they know to be inside it.
pub(crate) trait ReadRange {
    fn read(&self, range: Range<u64>) -> Result<Vec<u8>, Error>;
}

/// The program headers of an x86-64 executable.
pub(crate) struct Headers {
    pub entry: u64,
    all: Vec<ProgramHeader64<LE>>,
    file_len: u64,
}

/// The range of `size` bytes at `offset`, if a file of `len` bytes holds it.
fn inside(offset: u64, size: u64, len: u64) -> Result<Range<u64>, Error> {
    match offset.saturating_add(size) {
        needed if needed > len => Err(Error::Truncated { len, needed }),
        end => Ok(offset..end),
    }
}

impl Headers {
    /// Reads the headers of a file of `len` bytes.
    pub fn read(source: &impl ReadRange, len: u64) -> Result<Self, Error> {
        if source.read(0..len.min(4))? != elf::ELFMAG {
            return Err(Error::NotAnImage(if len == 0 {
                "it is empty"
            } else {
                "it is not an ELF file"
            }));
        }
        let unreadable = |()| Error::Damaged("its ELF headers cannot be read");
        let bytes = source.read(inside(0, HEADER_LEN.into(), len)?)?;
        let (header, _) = pod::from_bytes::<FileHeader64<LE>>(&bytes).map_err(unreadable)?;
        let count = usize::from(header.e_phnum.get(LE));
        if header.e_machine.get(LE) != elf::EM_X86_64 {
            return Err(Error::NotAnImage("it is an ELF file for another processor than x86-64"));
        } else if (header.e_ident.class, header.e_ident.data) != (elf::ELFCLASS64, elf::ELFDATA2LSB)
            || header.e_type.get(LE) != elf::ET_EXEC
            || header.e_phentsize.get(LE) != PROGRAM_HEADER_LEN
            || count > MAX_PROGRAM_HEADERS
        {
            return Err(Error::NotAnImage("it is some other kind of ELF file"));
        }
        let size = count as u64 * u64::from(PROGRAM_HEADER_LEN);
        let bytes = source.read(inside(header.e_phoff.get(LE), size, len)?)?;
        let (all, _) = pod::slice_from_bytes(&bytes, count).map_err(unreadable)?;
        Ok(Self { entry: header.e_entry.get(LE), all: all.to_vec(), file_len: len })
    }

    pub fn of_kind(&self, kind: elf::ProgramType) -> impl Iterator<Item = &ProgramHeader64<LE>> {
        self.all.iter().filter(move |header| header.p_type.get(LE) == kind)
    }

    /// A segment's byte range in the file.
    pub fn extent(&self, header: &ProgramHeader64<LE>) -> Result<Range<u64>, Error> {
        inside(header.p_offset.get(LE), header.p_filesz.get(LE), self.file_len)
    }

    /// The contents of each `PT_NOTE` segment.
    pub fn notes(&self, source: &impl ReadRange) -> impl Iterator<Item = Result<Vec<u8>, Error>> {
        self.of_kind(elf::PT_NOTE)
            .filter(|header| header.p_filesz.get(LE) <= MAX_NOTES_LEN)
            .map(|header| source.read(self.extent(header)?))
    }
}

/// The contents of the note with this name and type.
pub(crate) fn find_note<'a>(notes: &'a [u8], name: &[u8], kind: u32) -> Option<&'a [u8]> {
    NoteIterator::<FileHeader64<LE>>::new(LE, 4, notes)
        .ok()?
        .map_while(Result::ok)
        .find(|note| note.name_bytes() == name && note.n_type(LE).0 == kind)
        .map(|note| note.desc())
}

/// An executable whose segments are inside the file, aligned, sorted and disjoint.
pub(crate) struct Elf {
    pub entry: u64,
    pub segments: Vec<Segment>,
    pub notes: Vec<u8>,
}

impl Elf {
    /// Parses a file of `len` bytes, which must have a Pinnace note of type `required`.
    pub fn parse(source: &impl ReadRange, len: u64, required: u32) -> Result<Self, Error> {
        let headers = Headers::read(source, len)?;
        if let Some(last) = headers.of_kind(elf::PT_LOAD).last() {
            headers.extent(last)?;
        }
        let notes = headers.notes(source).next().transpose()?.unwrap_or_default();
        let mut parsed = Self { entry: headers.entry, segments: Vec::new(), notes };
        parsed
            .note(required)
            .ok_or(Error::NotAnImage("it is an ELF file without Pinnace's note"))?;
        for header in headers.of_kind(elf::PT_LOAD).filter(|header| header.p_memsz.get(LE) > 0) {
            parsed.add_segment(header, headers.extent(header)?)?;
        }
        Ok(parsed)
    }

    fn add_segment(&mut self, header: &ProgramHeader64<LE>, file: Range<u64>) -> Result<(), Error> {
        let access = [Access::Read, Access::Execute, Access::Write]
            .into_iter()
            .find(|&access| access as u32 == header.p_flags.get(LE).0)
            .ok_or(Error::Damaged("a segment is both writable and executable, or unreadable"))?;
        let (address, memory_len) = (header.p_vaddr.get(LE), header.p_memsz.get(LE));
        let lowest = self.segments.last().map_or(pinnace_abi::LOAD_ADDRESS, Segment::end);
        if !(address | file.start).is_multiple_of(PAGE) {
            Err(Error::Damaged("a segment does not start on a page"))
        } else if address < lowest || address.saturating_add(memory_len) > pinnace_abi::LOAD_LIMIT {
            Err(Error::Damaged("a segment overlaps another, or lies outside a guest's memory"))
        } else if file.end - file.start > memory_len {
            Err(Error::Damaged("a segment is longer in the file than in memory"))
        } else {
            self.segments.push(Segment { address, memory_len, file, access });
            Ok(())
        }
    }

    /// The contents of Pinnace's note of this type.
    pub fn note(&self, kind: u32) -> Option<&[u8]> {
        find_note(&self.notes, &pinnace_abi::NOTE_NAME, kind)
    }
}

/// The headers that start an x86-64 executable with these segments, and notes at `notes`.
pub fn executable_headers(entry: u64, segments: &[Segment], notes: Option<Range<u64>>) -> Vec<u8> {
    let header = |kind, segment: &Segment, align| ProgramHeader64 {
        p_type: U32::new(LE, kind),
        p_flags: U32::new(LE, elf::ProgramFlags(segment.access as u32)),
        p_offset: U64::new(LE, segment.file.start),
        p_vaddr: U64::new(LE, segment.address),
        p_paddr: U64::new(LE, segment.address),
        p_filesz: U64::new(LE, segment.file.end - segment.file.start),
        p_memsz: U64::new(LE, segment.memory_len),
        p_align: U64::new(LE, align),
    };
    let notes = notes.map(|file| Segment { address: 0, memory_len: 0, file, access: Access::Read });
    let loads = segments.iter().map(|segment| header(elf::PT_LOAD, segment, PAGE));
    let headers: Vec<_> = loads.chain(notes.map(|notes| header(elf::PT_NOTE, &notes, 4))).collect();
    let file = FileHeader64 {
        e_ident: elf::Ident {
            magic: elf::ELFMAG,
            class: elf::ELFCLASS64,
            data: elf::ELFDATA2LSB,
            version: elf::EV_CURRENT,
            os_abi: elf::ELFOSABI_NONE,
            abi_version: 0,
            padding: [0; 7],
        },
        e_type: U16::new(LE, elf::ET_EXEC),
        e_machine: U16::new(LE, elf::EM_X86_64),
        e_version: U32::new(LE, 1),
        e_entry: U64::new(LE, entry),
        e_phoff: U64::new(LE, HEADER_LEN.into()),
        e_shoff: U64::default(),
        e_flags: U32::default(),
        e_ehsize: U16::new(LE, HEADER_LEN),
        e_phentsize: U16::new(LE, PROGRAM_HEADER_LEN),
        e_phnum: U16::new(LE, u16::try_from(headers.len()).unwrap_or(u16::MAX)),
        e_shentsize: U16::default(),
        e_shnum: U16::default(),
        e_shstrndx: U16::default(),
    };
    [pod::bytes_of(&file), pod::bytes_of_slice(&headers)].concat()
}
