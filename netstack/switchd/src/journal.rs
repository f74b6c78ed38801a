//! The changes to the host that would outlive a crash. Each is recorded before it is made.

use std::{
    fs::{self, File, OpenOptions, TryLockError},
    io::{self, Write},
    os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use pinnace_linux::{Interface, LoopbackDiversion, Tap};
use serde::{Deserialize, Serialize};

use crate::error::{Error, host_error};

#[derive(Debug, Serialize, Deserialize)]
pub enum Change {
    /// The named macvtap was created.
    Interface(String),
    /// An XDP program was pinned at this path.
    Pin(PathBuf),
    /// This TAP's offloads were turned on.
    Offloads(String),
    /// A socket was bound at this path.
    Socket(PathBuf),
    /// Filters were put on the loopback for the TAP with this index.
    Diversion(u32),
}

/// A file beside the socket, with one change on each line. A running switch holds its lock.
pub struct Journal {
    file: File,
    path: PathBuf,
    changes: Vec<Change>,
}

impl Journal {
    pub fn open(socket: &Path) -> Result<Self, Error> {
        let path = socket.with_added_extension("journal");
        let file_error = |error| Error::File("use the journal", path.clone(), error);
        let mut options = OpenOptions::new();
        let file = options
            .read(true)
            .append(true)
            .create(true)
            .mode(0o600)
            .custom_flags(libc::O_NOFOLLOW)
            .open(&path)
            .map_err(file_error)?;
        // The journal names things to delete, so no other user may have written it.
        if file.metadata().map_err(file_error)?.uid() != rustix::process::geteuid().as_raw() {
            return Err(file_error(io::Error::other("it belongs to another user")));
        }
        file.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::Running(socket.into()),
            TryLockError::Error(error) => file_error(error),
        })?;
        // A line that a crash cut short describes a change that was never made.
        let changes = io::read_to_string(&file)
            .map_err(file_error)?
            .lines()
            .filter_map(|line| serde_json::from_str(line).ok())
            .collect();
        Ok(Self { file, path, changes })
    }

    pub fn record(&mut self, change: Change) -> Result<(), Error> {
        let line = serde_json::to_string(&change).map_err(io::Error::from);
        line.and_then(|line| writeln!(self.file, "{line}"))
            .map_err(|error| Error::File("write", self.path.clone(), error))?;
        self.changes.push(change);
        Ok(())
    }

    pub fn has_pin(&self, pin: &Path) -> bool {
        self.changes.iter().any(|it| matches!(it, Change::Pin(path) if path == pin))
    }

    /// Undoes every change except those to `keep`, the latest first. Returns whether it undid any.
    pub fn undo(&mut self, keep: impl Fn(&Change) -> bool) -> Result<bool, Error> {
        for change in self.changes.iter().rev().filter(|it| !keep(it)) {
            match change {
                Change::Interface(name) => {
                    let deleted = Interface::find(name)
                        .and_then(|found| found.iter().try_for_each(Interface::delete));
                    deleted.map_err(host_error("delete a macvtap"))?;
                }
                Change::Pin(path) if path.exists() => remove(path)?,
                // Closing the TAP turns its offloads off. If it is gone or in use, they are not
                // ours to change.
                Change::Offloads(name) => drop(Tap::open_queues(name, 1)),
                Change::Socket(path)
                    if path.metadata().is_ok_and(|it| it.file_type().is_socket()) =>
                {
                    remove(path)?
                }
                &Change::Diversion(tap) => LoopbackDiversion(tap).remove(),
                Change::Pin(_) | Change::Socket(_) => {}
            }
        }
        self.file.set_len(0).map_err(|error| Error::File("write", self.path.clone(), error))?;
        let (kept, undone): (Vec<_>, Vec<_>) =
            std::mem::take(&mut self.changes).into_iter().partition(keep);
        kept.into_iter().try_for_each(|change| self.record(change))?;
        Ok(!undone.is_empty())
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        if self.changes.is_empty() {
            let _ = fs::remove_file(&self.path);
        }
    }
}

fn remove(path: &Path) -> Result<(), Error> {
    fs::remove_file(path).map_err(|error| Error::File("remove", path.into(), error))
}
