//! Keeps compressed files by their content, so that a rebuild compresses only what has changed.
//!
//! An entry is a file with a checksum, the length of the gzip encoding, and both encodings. Its name is
//! a hash of the content and of what the compressors make of a sample, so another version of either
//! gets other entries. The cache only saves time: any failure to use it is a miss.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, Read, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::SystemTime,
};

use pinnace_abi::archive::Encoding;
use sha2::{Digest, Sha256};

use crate::compress::{Effort, Encodings, MAX_COMPRESSED, compress};

/// The folder of this layout of entries, inside the cache's.
const LAYOUT: &str = "compressed-1";
/// The most disk space that the entries take after a build.
const MAX_LEN: u64 = 1 << 30;

/// A cache of the best compression.
pub struct Cache {
    folder: PathBuf,
    /// A hash that has been given what identifies the compressors.
    compressors: Sha256,
    has_grown: AtomicBool,
}

impl Cache {
    /// Opens the cache in `folder`, which is made for its owner alone, since it holds sites' text.
    pub fn open(folder: &Path) -> io::Result<Self> {
        let folder = folder.join(LAYOUT);
        DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        let mut compressors = Sha256::new_with_prefix(env!("CARGO_PKG_VERSION"));
        for (_, bytes) in compress(include_bytes!("compress.rs"), Effort::Best)? {
            compressors.update(bytes);
        }
        Ok(Self { folder, compressors, has_grown: false.into() })
    }

    /// Compresses `bytes`, whose hash is `digest`, unless that has been done before.
    pub(crate) fn compress(&self, bytes: &[u8], digest: &[u8]) -> io::Result<Encodings> {
        let key = self.compressors.clone().chain_update(digest).finalize();
        let path =
            self.folder.join(String::from_iter(key.iter().map(|byte| format!("{byte:02x}"))));
        if let Some(encodings) = load(&path, &key) {
            return Ok(encodings);
        }
        let encodings = compress(bytes, Effort::Best)?;
        self.has_grown.fetch_or(self.store(&path, &key, &encodings).is_ok(), Relaxed);
        Ok(encodings)
    }

    fn store(&self, path: &Path, key: &[u8], encodings: &Encodings) -> io::Result<()> {
        let of = |wanted| encodings.iter().find(|it| it.0 == wanted).map_or(&[][..], |it| &it.1);
        let (gzip, brotli) = (of(Encoding::Gzip), of(Encoding::Brotli));
        let contents = [&gzip.len().to_le_bytes(), gzip, brotli].concat();
        let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
        file.write_all(&[&checksum(key, &contents), &contents[..]].concat())?;
        file.persist(path).map(drop).map_err(|failure| failure.error)
    }

    /// Removes the entries that were used longest ago, if the cache has grown past its limit.
    pub(crate) fn trim(&self) {
        if self.has_grown.swap(false, Relaxed) {
            self.trim_to(MAX_LEN);
        }
    }

    fn trim_to(&self, limit: u64) {
        let files = self.folder.read_dir().into_iter().flatten().flatten();
        let mut entries = Vec::from_iter(files.filter_map(|file| {
            let metadata = file.metadata().ok()?;
            Some((
                metadata.modified().ok()?,
                metadata.len().max(512 * metadata.blocks()),
                file.path(),
            ))
        }));
        entries.sort_unstable();
        let mut total: u64 = entries.iter().map(|it| it.1).sum();
        for (_, len, path) in entries {
            if total <= limit {
                break;
            }
            // Another build may have removed it.
            let _ = fs::remove_file(path);
            total -= len;
        }
    }
}

fn checksum(key: &[u8], contents: &[u8]) -> [u8; 32] {
    Sha256::new_with_prefix(key).chain_update(contents).finalize().into()
}

/// Reads an entry, and marks it as used. Returns `None` if it is missing or damaged.
fn load(path: &Path, key: &[u8]) -> Option<Encodings> {
    let (file, mut bytes) = (File::open(path).ok()?, Vec::new());
    (&file).take(3 * MAX_COMPRESSED).read_to_end(&mut bytes).ok()?;
    let (_, contents) =
        bytes.split_first_chunk().filter(|(sum, contents)| **sum == checksum(key, contents))?;
    let (len, both) = contents.split_first_chunk()?;
    let (gzip, brotli) = both.split_at_checked(usize::from_le_bytes(*len))?;
    let _ = file.set_modified(SystemTime::now());
    let encodings = [(Encoding::Gzip, gzip.to_vec()), (Encoding::Brotli, brotli.to_vec())];
    Some(encodings.into_iter().filter(|(_, bytes)| !bytes.is_empty()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_entries_that_were_used_longest_ago_go_first() {
        let folder = tempfile::tempdir().unwrap();
        let (cache, text) = (Cache::open(folder.path()).unwrap(), [b'a'; 1000]);
        let files =
            || Vec::from_iter(cache.folder.read_dir().unwrap().map(|it| it.unwrap().path()));
        let first = cache.compress(&text, b"1").unwrap();
        let kept = files();
        cache.compress(&text, b"2").unwrap();
        for file in files() {
            File::open(file).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        }
        // The content is not looked at when its hash is known.
        assert_eq!(cache.compress(b"", b"1").unwrap(), first);
        let metadata = kept[0].metadata().unwrap();
        cache.trim_to(metadata.len().max(512 * metadata.blocks()));
        assert_eq!(files(), kept);
    }
}
