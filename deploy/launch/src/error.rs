//! Why an image was not run.

use std::{io, path::PathBuf};

use pinnace_image::solo5::Target;

/// Why an image was not run, or how its run failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The flags contradict each other, which clap cannot see.
    #[error("{0}")]
    Usage(String),
    /// The file is missing or unreadable.
    #[error("cannot open {0:?}: {1}; check the path")]
    Open(PathBuf, io::Error),
    /// A file of environment variables cannot be used.
    #[error("cannot use {0:?} for --env-file: {1}")]
    EnvFile(PathBuf, String),
    /// The file is not a usable image.
    #[error("{0:?} {1}")]
    Image(PathBuf, pinnace_image::Error),
    /// A published port is forwarded to a port on which the image does not listen.
    #[error(
        "the image does not listen on port {asked}; publish its port {port}, as in --publish {host}:{port}"
    )]
    NotListening {
        /// The guest's port that was named.
        asked: u16,
        /// A port on which the image does listen.
        port: u16,
        /// The host's port that was named.
        host: u16,
    },
    /// The image serves HTTPS and has no certificate. The text suggests flags that supply one.
    #[error(
        "the image serves HTTPS, and holds no keys; name its `domains` in [https], or give it a certificate, as in {0}"
    )]
    NoCertificate(String),
    /// The image was built for the other Solo5 target, which is given.
    #[error(
        "{0:?} is a Solo5 image for {1}; run it with solo5-{1}, or with `pinnace run` and no --mode"
    )]
    OtherTender(PathBuf, Target),
    /// A Solo5 tender was asked to run a file that is not a Solo5 image.
    #[error("{0:?} is not a Solo5 image for x86-64; name one that was built for this tender")]
    NotSolo5(PathBuf),
    /// The tender failed.
    #[error(transparent)]
    Run(#[from] pinnace_tender::Error),
}

impl Error {
    /// Prints the error, and returns the status to exit with.
    pub fn report(self) -> u8 {
        crate::say!(stderr, "error: {self}");
        if matches!(self, Self::Usage(_)) { 2 } else { 1 }
    }
}
