//! Why a command failed.

use std::{
    io,
    path::{Path, PathBuf},
};

use pinnace_attach::DEFAULT_SOCKET;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot write {0:?}: {1}")]
    Write(PathBuf, io::Error),
    #[error("{0:?} is there already; choose another name")]
    Exists(PathBuf),
    #[error("{0:?} is not a folder; name the folder that holds the site")]
    NotAFolder(PathBuf),
    #[error("{0:?} is not a guest program; start one with `pinnace new`")]
    Unikernel(PathBuf, #[source] pinnace_image::Error),
    #[error("cannot read {0:?}: {1}; it must be a file of UTF-8 text, at most 2 MiB")]
    SettingsUnreadable(PathBuf, io::Error),
    #[error("in {0:?}: {1}")]
    Settings(PathBuf, String),
    #[error(
        "{0:?} has a config.ml, so it is a MirageOS project; build it with `pinnace build FOLDER -o app.spt` and run that, or add a pinnace.toml to serve its files"
    )]
    UnbuiltMirageProject(PathBuf),
    #[error("cannot watch the folder: {0}; raise the sysctl fs.inotify.max_user_instances")]
    Watch(io::Error),
    #[error("no image is running, and no switch is listening at {DEFAULT_SOCKET:?}")]
    NothingRuns,
    #[error(transparent)]
    Reload(#[from] crate::reload::Error),
    #[error(transparent)]
    Build(#[from] pinnace_build::Error),
    #[error(transparent)]
    Nic(#[from] pinnace_nic::Error),
    #[error(transparent)]
    Switch(#[from] pinnace_switchd::Error),
    #[error(transparent)]
    Status(#[from] pinnace_attach::Error),
    #[error(transparent)]
    Compile(#[from] pinnace_compile::Error),
    #[error(transparent)]
    Certificate(#[from] pinnace_launch::certificates::Error),
    #[error(transparent)]
    Launch(#[from] pinnace_launch::Error),
}

impl Error {
    /// A usage error that clap cannot detect, such as flags that contradict each other.
    pub fn usage(why: impl Into<String>) -> Self {
        pinnace_launch::Error::Usage(why.into()).into()
    }

    pub fn open(path: &Path, error: io::Error) -> Self {
        pinnace_launch::Error::Open(path.into(), error).into()
    }

    /// Prints the error, and returns the status to exit with.
    pub fn report(self) -> u8 {
        if let Self::Launch(error) = self {
            return error.report();
        }
        crate::say!(stderr, "error: {self}");
        match self {
            Self::Switch(pinnace_switchd::Error::Usage(_)) => 2,
            Self::Switch(pinnace_switchd::Error::Unconfirmed(_)) => 3,
            _ => 1,
        }
    }
}
