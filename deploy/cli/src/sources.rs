//! The sources of Pinnace that a user's project is compiled with.

use std::{fs, io, path::Path};

use crate::Error;

/// The folder of a project that holds Pinnace's sources.
const SOURCES_FOLDER: &str = ".pinnace";

static SOURCES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/sources.rs"));

/// Writes this version's sources into a project. A project with no lock file also gets Pinnace's.
pub fn install(folder: &Path) -> Result<(), Error> {
    let sources = folder.join(SOURCES_FOLDER);
    // A symbolic link may point to a checkout of Pinnace, from which nothing may be removed.
    if sources.symlink_metadata().is_ok_and(|it| it.is_dir()) {
        remove_stale(&sources, Path::new("")).map_err(|error| Error::Write(sources, error))?;
    }
    SOURCES.iter().try_for_each(|&(path, bytes)| match path {
        "Cargo.lock" if folder.join(path).exists() => Ok(()),
        "Cargo.lock" => write(&folder.join(path), bytes),
        _ => write(&folder.join(SOURCES_FOLDER).join(path), bytes),
    })
}

/// Removes what another version left under `relative`, which could clash with this version's files.
fn remove_stale(sources: &Path, relative: &Path) -> io::Result<()> {
    for entry in sources.join(relative).read_dir()? {
        let entry = entry?;
        let path = relative.join(entry.file_name());
        let is_current = SOURCES.iter().any(|(source, _)| Path::new(source).starts_with(&path));
        match (entry.file_type()?.is_dir(), is_current) {
            (true, true) => remove_stale(sources, &path)?,
            (true, false) => fs::remove_dir_all(entry.path())?,
            (false, true) => {}
            (false, false) => fs::remove_file(entry.path())?,
        }
    }
    Ok(())
}

/// Writes a file. An unchanged file keeps its modification time, so that cargo does not recompile
/// it.
pub fn write(path: &Path, bytes: &[u8]) -> Result<(), Error> {
    let attempt = || -> io::Result<()> {
        if !fs::read(path).is_ok_and(|old| old == bytes) {
            path.parent().map(fs::create_dir_all).transpose()?;
            fs::write(path, bytes)?;
        }
        Ok(())
    };
    attempt().map_err(|error| Error::Write(path.into(), error))
}
