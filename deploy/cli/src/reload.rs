//! `pinnace reload` and `pinnace rollback`.

use std::{
    fs, io,
    path::{self, Path},
};

use pinnace_launch::{AnyImage, open_image, read_image};
use pinnace_tender::{Running, printable};
use rustix::process::{Pid, Signal};

use crate::say;

/// Why a running command was not reloaded.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot list the running images: {0}")]
    List(io::Error),
    #[error(
        "no `pinnace run` of this user or of root {0}; `pinnace status` has an Image line for each that has started"
    )]
    NotRunning(String),
    #[error("several images match; name one by its process ID: {0}")]
    Ambiguous(String),
    #[error("cannot reload process {0}: {1}")]
    Unreachable(i32, io::Error),
    #[error("the reload of process {1} has failed, and the old image stays: {0}")]
    Failed(String, i32),
    #[error("cannot roll back: {0}")]
    NoRollback(&'static str),
    #[error("cannot read the earlier image: {0}")]
    Unreadable(io::Error),
    #[error(transparent)]
    Write(#[from] pinnace_build::Error),
}

pub fn reload(target: Option<&str>) -> Result<(), Error> {
    match (find(target), target.and_then(release_0_1_process)) {
        (Err(Error::NotRunning(_)), Some(pid)) => {
            rustix::process::kill_process(pid, Signal::HUP)
                .map_err(|error| Error::Unreachable(pid.as_raw_pid(), error.into()))?;
            say!(
                stderr,
                "note: process {} cannot report on a reload, and may take only certificates; restart it",
                pid.as_raw_pid()
            );
            Ok(())
        }
        (running, _) => ask(running?),
    }
}

/// The process of this ID if it is a `pinnace run` of release 0.1.0, as a unit's may be after an upgrade.
/// Such a one is the parent of its guest, or of its replicas.
fn release_0_1_process(id: &str) -> Option<Pid> {
    let pid = Pid::from_raw(id.parse::<u32>().ok()?.try_into().ok()?)?;
    let name = |id: &str| fs::read_to_string(format!("/proc/{id}/comm")).unwrap_or_default();
    let children = fs::read_to_string(format!("/proc/{id}/task/{id}/children")).ok()?;
    let names = Vec::from_iter(children.split_whitespace().map(name));
    let has = |wanted: &str| names.iter().any(|it| it.trim_end() == wanted);
    (name(id) == "pinnace\n" && !has("pinnace-super") && (has("pinnace-guest") || has("pinnace")))
        .then_some(pid)
}

/// Puts back the image that served before the one in the file, and reloads.
pub fn rollback(target: Option<&str>) -> Result<(), Error> {
    let running = find(target)?;
    let status = &running.status;
    let path = status.path.as_deref().map(Path::new).filter(|it| !it.is_dir());
    let path =
        path.ok_or(Error::NoRollback("it runs no image file; restore the folder, and reload"))?;
    if !running.is_trusted() || running.files.is_empty() {
        return Err(Error::NoRollback("it belongs to another user; do this as that user"));
    }
    // After a reload that has failed, the file has an image that never served.
    let on_disk = open_image(path).ok().and_then(hash_if_whole);
    let (file, hash) = match on_disk.as_ref() == Some(&status.hash) {
        true => running.files.get(1).zip(status.previous_hash.as_ref()),
        false => running.files.first().zip(Some(&status.hash)),
    }
    .ok_or(Error::NoRollback("no other image has served since the command started"))?;
    let copy = file.try_clone().map_err(Error::Unreadable)?;
    if read_image(copy, path).ok().and_then(hash_if_whole).as_ref() != Some(hash) {
        return Err(Error::NoRollback(
            "the earlier image was written over; publish by renaming, as `mv` and `pinnace build` do",
        ));
    }
    pinnace_build::restore(file, path)?;
    say!(stderr, "Restored {}", printable(path.as_os_str().as_encoded_bytes()));
    ask(running)
}

fn hash_if_whole(image: AnyImage) -> Option<String> {
    image.check_files().ok().and_then(|()| image.hash().ok())
}

/// The one running command that `target` names by its process ID, its image's name or its path.
fn find(target: Option<&str>) -> Result<Running, Error> {
    let mut all = Running::all().map_err(Error::List)?;
    // The file may be missing, which is a reason to roll back.
    let resolve = |text: &str| fs::canonicalize(text).or_else(|_| path::absolute(text)).ok();
    all.retain(|it| match target {
        Some(target) if target == it.pid().to_string() => true,
        // Any user can claim any name.
        _ if !it.is_trusted() => false,
        Some(target) => {
            target == it.status.name
                || it.status.path.as_deref().is_some_and(|it| resolve(it) == resolve(target))
        }
        None => true,
    });
    if all.len() > 1 {
        let each = all.iter().map(|it| format!("{} ({})", it.pid(), it.status.name));
        return Err(Error::Ambiguous(printable(Vec::from_iter(each).join(", ").as_bytes())));
    }
    let what = target.map_or("is running".into(), |it| format!("matches {it:?}"));
    all.pop().ok_or(Error::NotRunning(what))
}

fn ask(running: Running) -> Result<(), Error> {
    let pid = running.pid();
    let outcome = running.reload().map_err(|error| Error::Unreachable(pid, error))?;
    let done = outcome.map_err(|why| Error::Failed(printable(why.as_bytes()), pid))?;
    say!(stdout, "{}", printable(done.as_bytes()));
    Ok(())
}
