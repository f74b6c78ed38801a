//! The site of a running guest.

use std::{io, ops::Range};

use pinnace_abi::archive::Archive;
use pinnace_image::{Image, PAGE};

/// The part of the archive from which a guest's frames may borrow. It leaves out the pages of the
/// index, whose settings may hold keys.
pub fn lendable(image: &Image) -> io::Result<Range<u64>> {
    let header = image.read_archive(pinnace_abi::archive::HEADER_LEN).map_err(io::Error::other)?;
    let (index, end) = (Archive::index_len(&header), image.archive.memory_len);
    Ok(index.min(end).next_multiple_of(PAGE).min(end)..end)
}
