//! Chooses the files of a site. Whatever is left out is reported, and whatever could
//! publish something from elsewhere is an error.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    fmt, fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use pinnace_abi::archive::Encoding;

use crate::{
    error::Error,
    limits::{MAX_ENTRIES, MAX_GIB},
    precompressed,
};

/// A longer file is not searched for a private key.
const MAX_KEY_FILE: u64 = 1 << 20;

/// Why something in the folder is not in the site.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// The file's name starts with a dot, and is not `.well-known`.
    Hidden,
    /// The file is a socket, a pipe or a device.
    Special,
    /// The file is the image being written.
    Output,
    /// The file holds the image's settings.
    Settings,
    /// The file holds a private key.
    Key,
    /// The file holds hashes of passwords.
    Passwords,
    /// The file exists only in a compressed form, from which it cannot be made.
    Compressed,
}

impl fmt::Display for Reason {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Hidden => "hidden",
            Self::Special => "not a regular file",
            Self::Output => "the image being written",
            Self::Settings => "settings",
            Self::Key => "a private key",
            Self::Passwords => "passwords, which `auth` uses and nothing serves",
            Self::Compressed => "its compressed form is damaged, in several parts, or over 32 MiB",
        })
    }
}

/// Which symbolic links are followed. Any other fails the build.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Links {
    /// Those to something in the site.
    Inside,
    /// Also those that leave the site's folder, or point to something hidden.
    Anywhere,
}

pub enum Node {
    Folder,
    /// A file on disk, with its length.
    File(PathBuf, u64),
    /// What a compressed file on disk decompresses to, with the length of that.
    Decompressed(PathBuf, Encoding, u64),
    Bytes(&'static [u8]),
}

impl Node {
    pub fn len(&self) -> u64 {
        match self {
            Self::Folder => 0,
            Self::File(_, len) | Self::Decompressed(.., len) => *len,
            Self::Bytes(bytes) => bytes.len() as u64,
        }
    }
}

/// The files and folders of a site, by their paths in it.
pub struct Tree {
    pub(crate) nodes: BTreeMap<Vec<u8>, Node>,
    /// What was left out, by its path in the folder.
    pub skipped: Vec<(PathBuf, Reason)>,
}

impl Tree {
    /// A site of files that are in memory, all at its top.
    pub fn of(files: &[(&str, &'static [u8])]) -> Self {
        let files = files.iter().map(|&(name, bytes)| (name.into(), Node::Bytes(bytes)));
        Self { nodes: files.chain([(Vec::new(), Node::Folder)]).collect(), skipped: Vec::new() }
    }

    /// The site in `folder`, without the files in `excluded`.
    pub fn walk(
        folder: &Path,
        excluded: &[(PathBuf, Reason)],
        links: Links,
    ) -> Result<Self, Error> {
        let root = folder.canonicalize().map_err(|error| Error::Read(folder.into(), error))?;
        let excluded = excluded
            .iter()
            .filter_map(|(path, why)| Some((path.canonicalize().ok()?, *why)))
            .collect();
        let mut walk = Walk {
            folder,
            open: vec![root.clone()],
            root,
            excluded,
            links,
            tree: Self::of(&[]),
            bytes: 0,
        };
        walk.visit_folder(Path::new(""))?;
        walk.add_decompressed()?;
        walk.tree.skipped.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(walk.tree)
    }

    /// Whether the site has a file at `path`.
    pub fn has_file(&self, path: &str) -> bool {
        self.nodes.get(path.as_bytes()).is_some_and(|node| !matches!(node, Node::Folder))
    }

    /// Whether the site has a folder at `path`.
    pub fn has_folder(&self, path: &str) -> bool {
        matches!(self.nodes.get(path.as_bytes()), Some(Node::Folder))
    }

    /// The total length of the site's files.
    pub fn bytes(&self) -> u64 {
        self.nodes.values().map(Node::len).sum()
    }

    /// How many files the site has.
    pub fn files(&self) -> usize {
        self.nodes.values().filter(|node| !matches!(node, Node::Folder)).count()
    }
}

struct Walk<'a> {
    /// The root as the user wrote it, for messages.
    folder: &'a Path,
    root: PathBuf,
    /// The real paths of the folders being walked, outermost first.
    open: Vec<PathBuf>,
    excluded: Vec<(PathBuf, Reason)>,
    links: Links,
    tree: Tree,
    bytes: u64,
}

impl Walk<'_> {
    /// Walks the innermost open folder, which is at `path` in the site.
    fn visit_folder(&mut self, path: &Path) -> Result<(), Error> {
        let real = self.open.last().cloned().unwrap_or_default();
        let entries = fs::read_dir(real).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        for entry in entries.map_err(|error| Error::Read(self.folder.join(path), error))? {
            self.visit_entry(&path.join(entry.file_name()), &entry)?;
        }
        Ok(())
    }

    fn visit_entry(&mut self, path: &Path, entry: &fs::DirEntry) -> Result<(), Error> {
        if path.file_name().is_some_and(is_hidden) {
            self.tree.skipped.push((path.into(), Reason::Hidden));
            return Ok(());
        }
        // The folder's listing says which are links, so each entry costs one system call.
        let real = match entry.file_type() {
            Ok(kind) if !kind.is_symlink() => entry.path(),
            _ => self.follow(path, &entry.path())?,
        };
        let metadata =
            real.metadata().map_err(|error| Error::Read(self.folder.join(path), error))?;
        let (kind, len) = (metadata.file_type(), metadata.len());
        let suspect = (!kind.is_dir() && !kind.is_file())
            .then_some(Reason::Special)
            .or_else(|| is_key(path, &real, len).then_some(Reason::Key))
            .or_else(|| path.extension().filter(|it| *it == "htpasswd").map(|_| Reason::Passwords));
        let excluded =
            self.excluded.iter().find(|(excluded, _)| *excluded == real).map(|&(_, why)| why);
        if let Some(why) = excluded.or(suspect) {
            self.tree.skipped.push((path.into(), why));
            return Ok(());
        }
        if self.tree.nodes.len() > MAX_ENTRIES {
            return Err(Error::TooMany(self.folder.into()));
        }
        let key = path.as_os_str().as_bytes().to_vec();
        if kind.is_file() {
            self.bytes = self.bytes.saturating_add(len);
            if self.bytes > MAX_GIB << 30 {
                return Err(Error::TooLarge(self.folder.into()));
            }
            self.tree.nodes.insert(key, Node::File(real, len));
        } else {
            self.tree.nodes.insert(key, Node::Folder);
            self.open.push(real);
            self.visit_folder(path)?;
            self.open.pop();
        }
        Ok(())
    }

    /// Adds the files of which the site has only a compressed form.
    fn add_decompressed(&mut self) -> Result<(), Error> {
        let mut added = BTreeMap::new();
        for (path, node) in &self.tree.nodes {
            if let (Node::File(source, _), Some((plain, encoding))) =
                (node, precompressed::plain_path(path))
                && (plain == path
                    || !self.tree.nodes.contains_key(plain) && !added.contains_key(plain))
            {
                let Some((_, bytes)) = precompressed::read(source, encoding) else {
                    let missing = (plain != path).then(|| OsStr::from_bytes(plain).into());
                    self.tree.skipped.extend(missing.map(|it| (it, Reason::Compressed)));
                    continue;
                };
                added.insert(
                    plain.to_vec(),
                    Node::Decompressed(source.clone(), encoding, bytes.len() as u64),
                );
                self.bytes += bytes.len() as u64;
                if self.bytes > MAX_GIB << 30 {
                    return Err(Error::TooLarge(self.folder.into()));
                }
            }
        }
        self.tree.nodes.append(&mut added);
        Ok(())
    }

    /// Resolves a symbolic link, unless it would publish something from outside the site or loop.
    fn follow(&self, path: &Path, link: &Path) -> Result<PathBuf, Error> {
        const REMOVE: &str = "fix or remove the link";
        const FOLLOW: &str = "add --follow-links to publish it, or remove the link";
        let refuse = |target, why, remedy| {
            Err(Error::Link { link: self.folder.join(path), target, why, remedy })
        };
        let Ok(target) = link.canonicalize() else {
            return refuse(link.read_link().unwrap_or_default(), "missing or out of reach", REMOVE);
        };
        match (target.strip_prefix(&self.root), self.links) {
            (Err(_), Links::Inside) => refuse(target, "outside the site folder", FOLLOW),
            (Ok(inside), Links::Inside) if inside.iter().any(is_hidden) => {
                refuse(target, "hidden", FOLLOW)
            }
            _ if self.open.iter().any(|open| open.starts_with(&target)) => {
                refuse(target, "a folder that holds the link", REMOVE)
            }
            _ => Ok(target),
        }
    }
}

/// Whether a file holds a private key, which must not be published with the pages beside it.
fn is_key(path: &Path, real: &Path, len: u64) -> bool {
    [path, real].iter().any(|name| name.extension().is_some_and(|it| it == "pem" || it == "key"))
        && len <= MAX_KEY_FILE
        && fs::read(real).is_ok_and(|bytes| {
            bytes.starts_with(b"pinnace-acme ")
                || String::from_utf8_lossy(&bytes).contains("PRIVATE KEY-----")
        })
}

fn is_hidden(name: &OsStr) -> bool {
    name.as_bytes().starts_with(b".") && name != ".well-known"
}
