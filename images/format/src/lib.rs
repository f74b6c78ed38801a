//! The image format: a guest program, a manifest and an archive in one ELF64 file.
//!
//! In file order: the ELF headers, the program's segments, the notes, and last the
//! archive as a read-only segment on the page after the program's memory. The
//! [`Manifest`] is JSON in a note. Nothing in an image depends on when or where it was made.

#![forbid(unsafe_code)]

mod elf;
mod manifest;
mod program;
mod read;
pub mod solo5;
mod write;

use std::io;

pub use elf::{Access, PAGE, Segment, executable_headers};
pub use manifest::{Description, FORMAT_VERSION, Manifest, Port};
pub use program::Program;
pub use read::Image;
pub use write::{least_len, write};

/// Why a file cannot be used as an image. Each message follows the file's name.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The file cannot be read.
    #[error("cannot be read: {0}")]
    Io(#[from] io::Error),
    /// It is some other kind of file.
    #[error("is not a Pinnace image: {0}; make one with `pinnace build FOLDER -o FILE`")]
    Foreign(&'static str),
    /// Its end is missing.
    #[error("is cut short: it has {len} bytes of at least {needed}; copy or build it again")]
    Truncated {
        /// Its length.
        len: u64,
        /// The length that its headers call for.
        needed: u64,
    },
    /// It contradicts itself or the format.
    #[error("is damaged: {0}; copy or build it again")]
    Damaged(&'static str),
    /// It is Solo5's, for a target that is not a tender's.
    #[error("is a Solo5 image for {0}; build it for spt or hvt")]
    Solo5Target(&'static str),
    /// It is Solo5's, with this version of the ABI.
    #[error(
        "needs version {0} of Solo5's ABI, and this pinnace has version {known}; build it with Solo5 0.8 to 0.12",
        known = solo5::ABI_VERSION
    )]
    Solo5Version(u32),
    /// It was made for another version of Pinnace.
    #[error(
        "needs {what} version {found}, and this pinnace has version {known}; use a newer pinnace"
    )]
    Version {
        /// The image format or the guest ABI.
        what: &'static str,
        /// The image's version.
        found: u32,
        /// Ours.
        known: u32,
    },
}
