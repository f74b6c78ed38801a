//! Why an image was not run.

use std::{io, path::PathBuf};

use pinnace_image::solo5::Target;

/// Why an image was not run, or how its run failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The flags contradict each other, which clap cannot see.
    #[error("{0}")]
    Usage(String),
    /// The file is not there, or not ours to read.
    #[error("cannot open {0:?}: {1}; check the path")]
    Open(PathBuf, io::Error),
    /// It is no image.
    #[error("{0:?} {1}")]
    Image(PathBuf, pinnace_image::Error),
    /// A published port leads nowhere.
    #[error(
        "the image does not listen on port {asked}; publish its port {port}, as in --publish {host}:{port}"
    )]
    NotListening {
        /// The guest's port that was named.
        asked: u16,
        /// One that it has.
        port: u16,
        /// The host's port that was named.
        host: u16,
    },
    /// It serves HTTPS, and these flags would do.
    #[error("the image serves HTTPS, and holds no keys; give it a certificate, as in {0}")]
    NoCertificate(String),
    /// It is for Solo5's other tender.
    #[error(
        "{0:?} is a Solo5 image for {1}; run it with solo5-{1}, or with `pinnace run` and no --mode"
    )]
    OtherTender(PathBuf, Target),
    /// It is not for Solo5 at all.
    #[error("{0:?} is not a Solo5 image for x86-64; name one that was built for this tender")]
    NotSolo5(PathBuf),
    /// The tender failed.
    #[error(transparent)]
    Run(#[from] pinnace_tender::Error),
}

impl Error {
    /// Prints it, and returns the status to exit with.
    pub fn report(self) -> u8 {
        crate::say!(stderr, "error: {self}");
        if matches!(self, Self::Usage(_)) { 2 } else { 1 }
    }
}
