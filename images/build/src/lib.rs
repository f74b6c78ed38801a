//! The build pipeline: it packs a folder and a prebuilt unikernel into an image. No compiler is
//! involved, except for a [`mirage`] project.
//!
//! [`Tree::walk`] chooses the files of the site. A [`Build`] holds that tree with the program and
//! its settings. Each of its `to_` methods compresses the files into an archive, joins that to the
//! program, and writes one kind of output. The same inputs give the same image, byte for byte.
//!
//! ```no_run
//! # use std::{error::Error, path::Path};
//! # use pinnace_build::{Build, Effort, Links, Tree};
//! # fn build(program: &pinnace_image::Program, settings: Vec<u8>) -> Result<(), Box<dyn Error>> {
//! let build = Build {
//!     program,
//!     description: Default::default(),
//!     settings,
//!     tree: &Tree::walk(Path::new("site"), &[], Links::Inside)?,
//!     effort: Effort::Best,
//!     cache: None,
//!     report: &|done| println!("packed {} files", done.files),
//! };
//! build.to_path(Path::new("site.img"))?;
//! # Ok(())
//! # }
//! ```

#![forbid(unsafe_code)]

mod cache;
mod compress;
mod disk;
mod error;
mod grub;
mod image;
mod iso;
mod limits;
mod media_type;
pub mod mirage;
mod oci;
mod output;
mod pack;
mod precompressed;
mod qcow2;
mod tree;

pub use cache::Cache;
pub use compress::Effort;
pub use error::Error;
pub use image::{BootFormat, Build};
pub use output::restore;
pub use pack::Progress;
pub use tree::{Links, Reason, Tree};
