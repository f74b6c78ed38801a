//! Why a file cannot be used as an image.

use std::io;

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
        "needs version {found} of Solo5's ABI, and this pinnace has version {known}; build it with Solo5 0.8 to 0.12"
    )]
    Solo5Version {
        /// The image's version.
        found: u32,
        /// The version that this build has.
        known: u32,
    },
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
