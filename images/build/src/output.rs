//! Writes an output file so that an interruption leaves the old one in place.

use std::{
    fs::{File, Permissions},
    io,
    os::{
        fd::AsRawFd,
        unix::fs::{MetadataExt, PermissionsExt, fchown},
    },
    path::Path,
};

use crate::error::Error;

/// The folder of the output `path`. It is an error if `path` exists and is not a regular file.
pub fn folder_of(path: &Path) -> Result<&Path, Error> {
    if path.metadata().is_ok_and(|existing| !existing.is_file()) {
        return Err(Error::NotAFile(path.into()));
    }
    Ok(path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new(".")))
}

/// Has `write` fill a new file, which then replaces `path`. Call this last,
/// since the new file has a name on disk that an interruption could leave behind.
pub fn replace(
    path: &Path,
    is_secret: bool,
    write: impl FnOnce(&tempfile::NamedTempFile) -> Result<(), Error>,
) -> Result<(), Error> {
    let failed = |error| Error::Write(path.into(), error);
    let out = tempfile::Builder::new()
        .permissions(Permissions::from_mode(if is_secret { 0o600 } else { 0o666 }))
        .tempfile_in(folder_of(path)?)
        .map_err(failed)?;
    write(&out)?;
    File::open(out.path()).and_then(|written| written.sync_all()).map_err(failed)?;
    out.persist(path).map(drop).map_err(|error| failed(error.error))
}

/// Replaces the file at `path` by a copy of `earlier`, with the same permissions and owner.
pub fn restore(earlier: &File, path: &Path) -> Result<(), Error> {
    replace(path, true, |out| {
        let copy = || {
            // Other processes may share this descriptor's position.
            let mut earlier = File::open(format!("/proc/self/fd/{}", earlier.as_raw_fd()))?;
            let metadata = earlier.metadata()?;
            io::copy(&mut earlier, &mut out.as_file())?;
            // Only root may give a file away.
            let _ = fchown(out, Some(metadata.uid()), Some(metadata.gid()));
            out.as_file().set_permissions(Permissions::from_mode(metadata.mode() & 0o777))
        };
        copy().map_err(|error| Error::Write(path.into(), error))
    })
}
