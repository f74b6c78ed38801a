//! The image format: a guest program, a manifest and an archive in one ELF64 file.
//!
//! In file order come the ELF headers, the program's segments, the notes, and last the
//! archive, as a read-only segment on the page after the program's memory. The
//! [`Manifest`] is JSON in a note. Nothing in an image depends on when or where it was made.
//!
//! To make an image, load the linker's output with [`Program::read`] or [`Program::parse`], and
//! pass it to [`write()`] with a [`Description`] and an archive. To use one, call [`Image::open`].
//! That checks the layout, the versions and the program, and reads none of the archive, so it is
//! as quick for a large site as for a small one. [`solo5::Image`] reads Solo5's images.
//!
//! ```no_run
//! use std::fs::File;
//!
//! use pinnace_image::{Description, Image, Program};
//!
//! let program = Program::read(&File::open("guest")?)?;
//! let (archive, out) = (File::open("archive")?, File::create_new("site.img")?);
//! pinnace_image::write(&program, Description::default(), &archive, &out)?;
//!
//! let image = Image::open(File::open("site.img")?)?;
//! image.check_archive()?;
//! println!("guest ABI {}", image.manifest.abi);
//! # Ok::<(), pinnace_image::Error>(())
//! ```

#![forbid(unsafe_code)]

mod elf;
mod manifest;
mod program;
mod read;
pub mod solo5;
mod write;

use std::io;

pub use elf::{Access, PAGE, Segment, executable_headers};
pub use manifest::{Description, FORMAT_VERSION, ListenPort, Manifest};
pub use program::Program;
pub use read::Image;
pub use write::{min_len, write};

/// Why a file cannot be used as an image. Each message follows the file's name.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The file cannot be read.
    #[error("cannot be read: {0}")]
    Io(#[from] io::Error),
    /// The file is of some other kind, for the reason given.
    #[error("is not a Pinnace image: {0}; make one with `pinnace build FOLDER -o FILE`")]
    NotAnImage(&'static str),
    /// The end of the file is missing.
    #[error("is cut short: it has {len} bytes of at least {needed}; copy or build it again")]
    Truncated {
        /// The file's length.
        len: u64,
        /// The length that its headers call for.
        needed: u64,
    },
    /// The file contradicts itself or the format, in the way given.
    #[error("is damaged: {0}; copy or build it again")]
    Damaged(&'static str),
    /// The file is a Solo5 image for the named target, which runs without a tender.
    #[error("is a Solo5 image for {0}; build it for spt or hvt")]
    Solo5Target(&'static str),
    /// The file is a Solo5 image with an unsupported version of Solo5's ABI.
    #[error(
        "needs version {0} of Solo5's ABI, and this pinnace has version {known}; build it with Solo5 0.8 to 0.12",
        known = solo5::ABI_VERSION
    )]
    Solo5Version(u32),
    /// The image needs a version of the format or the guest ABI that this build does not have.
    #[error(
        "needs {what} version {found}, and this pinnace has version {known}; use a newer pinnace"
    )]
    Version {
        /// Which version differs: "image format" or "guest ABI".
        what: &'static str,
        /// The image's version.
        found: u32,
        /// The newest version that this build has.
        known: u32,
    },
}
