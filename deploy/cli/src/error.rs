//! Why a command failed.

use std::{io, path::PathBuf};

use pinnace_image::solo5::Target;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The flags contradict each other, which clap cannot see.
    #[error("{0}")]
    Usage(String),
    #[error("cannot open {0:?}: {1}; check the path")]
    Open(PathBuf, io::Error),
    #[error("{0:?} is not a folder; name the folder that holds the site")]
    NotAFolder(PathBuf),
    #[error("{0:?} {1}")]
    Image(PathBuf, pinnace_image::Error),
    #[error(
        "{0:?} is not a guest program; compile one with pinnace-compile, and name the file that it prints"
    )]
    Unikernel(PathBuf, #[source] pinnace_image::Error),
    #[error("cannot read {0:?}: {1}; it must be a file of UTF-8 text, at most 64 KiB")]
    SettingsUnreadable(PathBuf, io::Error),
    #[error("in {0:?}: {1}")]
    Settings(PathBuf, String),
    #[error(
        "the image does not listen on port {asked}; publish its port {port}, as in --publish {host}:{port}"
    )]
    NotListening { asked: u16, port: u16, host: u16 },
    #[error(
        "{0:?} is a Solo5 image for {1}; run it with solo5-{1}, or with `pinnace run` and no --mode"
    )]
    OtherTender(PathBuf, Target),
    #[error("{0:?} is not a Solo5 image for x86-64; name one that was built for this tender")]
    NotSolo5(PathBuf),
    #[error(
        "{0:?} has a config.ml, so it is a MirageOS project; build it with `pinnace build FOLDER -o app.spt` and run that, or add a pinnace.toml to serve its files"
    )]
    Unbuilt(PathBuf),
    #[error(transparent)]
    Build(#[from] pinnace_build::Error),
    #[error(transparent)]
    Nic(#[from] pinnace_nic::Error),
    #[error(transparent)]
    Switch(#[from] pinnace_switchd::Error),
    #[error(transparent)]
    Status(#[from] pinnace_attach::Error),
    #[error(transparent)]
    Run(#[from] pinnace_tender::Error),
}

impl Error {
    /// Prints it, and returns the status to exit with.
    pub fn report(self) -> u8 {
        crate::say!(stderr, "error: {self}");
        if matches!(self, Self::Usage(_) | Self::Switch(pinnace_switchd::Error::Usage(_))) {
            2
        } else {
            1
        }
    }
}
