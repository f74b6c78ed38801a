//! `pinnace run --watch`: notices changes in a project's folder.
//!
//! This uses inotify directly. The usual crates start a thread, and a process with one cannot fork.

use std::{
    collections::BTreeSet,
    ffi::OsString,
    mem::MaybeUninit,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    path::{Path, PathBuf},
};

use pinnace_tender::Watcher;
use rustix::{
    fs::inotify::{self, CreateFlags, WatchFlags},
    io::Errno,
};

use crate::{Error, say, settings::Settings};

/// A write counts once its file is closed, so that a log which is kept in the folder causes no reloads.
const CHANGES: WatchFlags = WatchFlags::CLOSE_WRITE
    .union(WatchFlags::CREATE)
    .union(WatchFlags::DELETE)
    .union(WatchFlags::MOVE);
/// How the folder itself comes back, after a generator has removed it.
const ARRIVALS: WatchFlags = WatchFlags::CREATE.union(WatchFlags::MOVED_TO);

pub struct FolderWatcher {
    inotify: OwnedFd,
    folder: PathBuf,
    /// The watch on the folder's parent, and the folder's name there.
    parent: Option<(i32, OsString)>,
    follows_links: bool,
    /// The watches that have been added or renewed since the last refresh began.
    seen: BTreeSet<i32>,
    is_full: bool,
}

impl FolderWatcher {
    pub fn new(folder: &Path, follows_links: bool) -> Result<Self, Error> {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)
            .map_err(|error| Error::Watch(error.into()))?;
        let parent = folder.parent().zip(folder.file_name()).and_then(|(parent, name)| {
            Some((
                inotify::add_watch(&inotify, Path::new(".").join(parent), ARRIVALS).ok()?,
                name.into(),
            ))
        });
        let folder = folder.into();
        let mut watcher =
            Self { inotify, folder, parent, follows_links, seen: BTreeSet::new(), is_full: false };
        watcher.refresh();
        Ok(watcher)
    }

    /// Watches one folder or the target of one link, and returns its watch. One that has just been removed needs none.
    fn watch(&mut self, folder: &Path) -> Option<i32> {
        let added = inotify::add_watch(&self.inotify, folder, CHANGES);
        if added == Err(Errno::NOSPC) && !std::mem::replace(&mut self.is_full, true) {
            say!(
                stderr,
                "warning: not every folder can be watched; raise the sysctl fs.inotify.max_user_watches"
            );
        }
        added.ok()
    }

    /// Watches `top` and the folders below it, apart from those that `is_skipped` names.
    fn watch_tree(&mut self, top: PathBuf, is_skipped: fn(&[u8]) -> bool) {
        // A generator may remove the folder, and make it again.
        let project = self.folder.clone();
        for parent in top.ancestors().take_while(|it| it.starts_with(&project)) {
            self.watch(parent);
        }
        let mut pending = vec![top];
        while let Some(folder) = pending.pop() {
            // A link can lead to a folder that has been seen.
            if !self.watch(&folder).is_some_and(|watch| self.seen.insert(watch)) {
                continue;
            }
            let entries = folder.read_dir().into_iter().flatten().flatten();
            let entries = entries.filter(|it| !is_skipped(it.file_name().as_encoded_bytes()));
            let folders = entries.filter(|entry| {
                entry
                    .file_type()
                    .is_ok_and(|it| it.is_dir() || it.is_symlink() && self.follows_links)
            });
            pending.extend(folders.map(|it| it.path()));
        }
    }
}

fn is_hidden(name: &[u8]) -> bool {
    name.starts_with(b".") && name != b".well-known"
}

impl Watcher for FolderWatcher {
    fn has_changed(&mut self) -> bool {
        let (mut buffer, mut has_changed) = ([MaybeUninit::uninit(); 4096], false);
        let mut events = inotify::Reader::new(&self.inotify, &mut buffer);
        // Which of the folder's files have changed does not matter, since the image's hash decides.
        while let Ok(event) = events.next() {
            has_changed |= self.parent.as_ref().is_none_or(|(watch, name)| {
                event.wd() != *watch
                    || event.file_name().is_some_and(|it| it.to_bytes() == name.as_encoded_bytes())
            });
        }
        has_changed
    }

    fn refresh(&mut self) {
        let folder = self.folder.clone();
        self.seen.clear();
        self.watch(&folder);
        // The reload reports a mistake in the settings.
        let Ok(Settings { site, package, .. }) = Settings::load(&folder) else { return };
        if site.is_some() || package.is_none() {
            self.watch_tree(folder.join(site.unwrap_or_default()), is_hidden);
        }
        if let Some(package) = package {
            self.watch_tree(folder.join(package), |name| is_hidden(name) || name == b"target");
        }
    }
}

impl AsFd for FolderWatcher {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.inotify.as_fd()
    }
}
