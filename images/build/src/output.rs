//! Writes an output file so that an interruption leaves the old one in place.

use std::{
    fs::{File, Permissions},
    os::unix::fs::PermissionsExt,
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
