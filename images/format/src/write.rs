//! Joins a program, a description and an archive into an image.

use std::{
    fs::File,
    io::{self, Seek, SeekFrom, Write},
    os::unix::fs::FileExt,
};

use crate::{
    Access, Description, FORMAT_VERSION, Manifest, PAGE, Program, Segment, executable_headers,
    manifest::NOTE_MANIFEST, read::crc32,
};

/// A lower bound on the length of an image of this program and archive. The image is longer if its
/// notes, which include the manifest, take more than one page.
pub fn min_len(program: &Program, archive_len: u64) -> u64 {
    let padded =
        program.segments.iter().map(|(_, bytes)| (bytes.len() as u64).next_multiple_of(PAGE));
    PAGE + padded.sum::<u64>() + PAGE + archive_len
}

/// Writes an image into the empty file `out`.
pub fn write(
    program: &Program,
    description: Description,
    mut archive: &File,
    mut out: &File,
) -> io::Result<()> {
    let (mut segments, mut offset) = (Vec::new(), PAGE);
    for (segment, bytes) in &program.segments {
        let file = offset..offset + bytes.len() as u64;
        out.write_all_at(bytes, offset)?;
        offset = file.end.next_multiple_of(PAGE);
        segments.push(Segment { file, ..*segment });
    }

    let archive_len = archive.metadata()?.len();
    let manifest = serde_json::to_vec(&Manifest {
        format: FORMAT_VERSION,
        abi: program.abi,
        description,
        program_crc32: program.crc32(),
        archive_crc32: crc32(archive, 0..archive_len)?,
    })?;
    let mut notes = program.notes.clone();
    for number in [8, u32::try_from(manifest.len()).map_err(io::Error::other)?, NOTE_MANIFEST] {
        notes.extend(number.to_le_bytes());
    }
    notes.extend(pinnace_abi::NOTE_NAME.iter().chain(&manifest));
    notes.resize(notes.len().next_multiple_of(4), 0);
    if notes.len() as u64 > crate::elf::MAX_NOTES_LEN {
        return Err(io::Error::other("its manifest would be over 4 MiB; shorten the routes"));
    }
    out.write_all_at(&notes, offset)?;
    let notes = offset..offset + notes.len() as u64;

    let start = notes.end.next_multiple_of(PAGE);
    segments.push(Segment {
        address: segments.last().map_or(0, Segment::end),
        memory_len: archive_len,
        file: start..start + archive_len,
        access: Access::Read,
    });
    out.write_all_at(&executable_headers(program.entry, &segments, Some(notes)), 0)?;
    out.seek(SeekFrom::Start(start))?;
    archive.rewind()?;
    io::copy(&mut archive, &mut out)?;
    out.flush()
}
