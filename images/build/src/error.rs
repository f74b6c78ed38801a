//! The error of a build.

use std::{io, path::PathBuf};

use crate::limits;

/// Why an image cannot be built.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A part of the site cannot be read.
    #[error("cannot read {0:?}: {1}")]
    Read(PathBuf, io::Error),
    /// The image cannot be written.
    #[error("cannot write {0:?}: {1}")]
    Write(PathBuf, io::Error),
    /// The output exists, and is a folder or a device.
    #[error("{0:?} is not a regular file; name a file to write, such as site.img")]
    NotAFile(PathBuf),
    /// A symbolic link points to something that is not part of the site.
    #[error("{link:?} is a symbolic link to {target:?}, which is {why}; {remedy}")]
    Link {
        /// The link.
        link: PathBuf,
        /// The link's target.
        target: PathBuf,
        /// What is wrong with the target.
        why: &'static str,
        /// What the user can do.
        remedy: &'static str,
    },
    /// GRUB's tools did not make a whole ISO or disk.
    #[error(
        "cannot make a file that boots: {0}; on Debian, install grub-common grub-pc-bin grub-efi-amd64-bin xorriso mtools"
    )]
    BootTool(String),
    /// A tool for building a MirageOS project is missing: the tool, and how to install it.
    #[error(
        "the folder has a config.ml, so it is a MirageOS project, and building that needs {0}; {1}"
    )]
    MirageToolMissing(&'static str, &'static str),
    /// This command of a MirageOS build failed, and has printed why.
    #[error("`{0}` failed; what it printed is above")]
    MirageStep(String),
    /// A MirageOS build's `dist` folder holds this many images for the target, instead of one.
    #[error("{0:?} holds {1} images for the target, not one; delete that folder, and build again")]
    MirageImages(PathBuf, usize),
    /// The image, of this many bytes or more, is too large to be loaded whole.
    #[error(
        "the image needs at least {0} bytes, and one that boots by itself may have 1 GiB; use pinnace run, or split the site"
    )]
    TooLargeToBoot(u64),
    /// The site has too many files and folders.
    #[error("{0:?} holds more than {limit} files and folders; split the site", limit = limits::MAX_ENTRIES)]
    TooMany(PathBuf),
    /// The site's files are too large in total.
    #[error("{0:?} holds more than {limit} GiB; split the site", limit = limits::MAX_GIB)]
    TooLarge(PathBuf),
    /// An ISO or a disk serves HTTPS without baked keys, and has no tender to give it any.
    #[error(
        "an ISO or a disk that serves HTTPS needs a certificate; set `domains` in [https], or name the files in [[https.certificate]] and add --bake-keys"
    )]
    NoKeys,
}
