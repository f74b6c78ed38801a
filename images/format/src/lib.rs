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
mod error;
mod manifest;
mod program;
mod read;
pub mod solo5;
mod write;

pub use elf::{Access, PAGE, Segment, executable_headers};
pub use error::Error;
pub use manifest::{Description, FORMAT_VERSION, ListenPort, Manifest};
pub use program::Program;
pub use read::Image;
pub use write::{min_len, write};
