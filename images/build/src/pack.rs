//! Writes a site as an archive, with each file's type, digest and compressed encodings.

use std::{
    ffi::OsStr,
    fs::{self, File},
    io::{self, BufWriter, Read, Seek, Write},
    num::NonZero,
    os::unix::{ffi::OsStrExt, fs::FileExt},
    path::Path,
    sync::{
        OnceLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    thread,
};

use pinnace_abi::archive::{Encoding, Entry, Header, MAGIC, Span};
use sha2::{Digest, Sha256};
use zerocopy::IntoBytes;

use crate::{
    cache::Cache,
    compress::{Effort, Encodings, MAX_COMPRESSED, compress, is_compressible},
    error::Error,
    media_type::{CHARSET, longest_content_type, media_type, needs_charset},
    precompressed,
    tree::{Node, Tree},
};

/// Files are read and compressed in batches of at most this many, and of `MAX_COMPRESSED` bytes.
const MAX_BATCH_FILES: usize = 256;
/// A batch of fewer bytes is not worth a thread.
const MIN_PARALLEL_BYTES: u64 = 64 << 10;
/// A file that is too large to compress is copied this many bytes at a time.
const COPY_CHUNK: u64 = 1 << 20;

/// How much of a site has been packed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    /// The number of files.
    pub files: usize,
    /// The files' bytes, before compression.
    pub bytes: u64,
}

/// A file's digest and its bytes in each encoding.
type EncodedFile = (Sha256, Encodings);
/// How hard to compress, and a cache of the results.
type Compression<'a> = (Effort, Option<&'a Cache>);
/// A file's path in the site, where it comes from, and its entry.
type Item<'a> = (&'a [u8], &'a Node, &'a mut Entry);

struct Writer<'a> {
    tree: &'a Tree,
    out: BufWriter<&'a File>,
    len: u64,
    /// What to call the output in a message.
    name: &'a Path,
    done: Progress,
    report: &'a dyn Fn(Progress),
}

impl Writer<'_> {
    fn append(&mut self, bytes: &[u8]) -> Result<Span, Error> {
        self.out.write_all(bytes).map_err(|error| self.failed(error))?;
        let span = Span { offset: self.len.into(), len: (bytes.len() as u64).into() };
        self.len += bytes.len() as u64;
        Ok(span)
    }

    fn failed(&self, error: io::Error) -> Error {
        Error::Write(self.name.into(), error)
    }

    fn advance(&mut self, files: usize, bytes: u64) {
        self.done = Progress { files: self.done.files + files, bytes: self.done.bytes + bytes };
        (self.report)(self.done);
    }

    fn append_large_file(
        &mut self,
        name: &[u8],
        path: &Path,
        entry: &mut Entry,
    ) -> Result<(), Error> {
        let unreadable = |error| Error::Read(path.into(), error);
        let (source, start) = (File::open(path).map_err(unreadable)?, self.len);
        let (mut digest, mut chunk) = (Sha256::new(), Vec::new());
        while (&source).take(COPY_CHUNK).read_to_end(&mut chunk).map_err(unreadable)? > 0 {
            if self.len == start {
                settle_charset(entry, name, &chunk);
            }
            digest.update(&chunk);
            self.append(&chunk)?;
            self.advance(0, chunk.len() as u64);
            chunk.clear();
        }
        entry.contents[Encoding::Identity as usize] =
            Span { offset: start.into(), len: (self.len - start).into() };
        set_digest(entry, digest);
        self.advance(1, 0);
        Ok(())
    }

    /// Compresses a batch of files on every core, and appends them in their own order.
    fn append_batch(
        &mut self,
        items: &mut [Item<'_>],
        compression: Compression<'_>,
    ) -> Result<(), Error> {
        let (next, results) =
            (AtomicUsize::new(0), Vec::from_iter(items.iter().map(|_| OnceLock::new())));
        let tree = self.tree;
        let work = || {
            let indices = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
            for ((path, node, _), result) in
                indices.map_while(|index| items.get(index).zip(results.get(index)))
            {
                result.get_or_init(|| encode_file(tree, path, node, compression));
            }
        };
        let is_parallel =
            items.len() > 1 && items.iter().map(|it| it.1.len()).sum::<u64>() >= MIN_PARALLEL_BYTES;
        let cores =
            if is_parallel { thread::available_parallelism().map_or(1, NonZero::get) } else { 1 };
        thread::scope(|scope| {
            // If a thread cannot start, this one does its share.
            (1..cores).for_each(|_| drop(thread::Builder::new().spawn_scoped(scope, work)));
            work();
        });
        for ((path, node, entry), result) in
            items.iter_mut().zip(results.into_iter().filter_map(OnceLock::into_inner))
        {
            let (digest, encodings) = result?;
            set_digest(entry, digest);
            settle_charset(entry, path, &encodings[0].1);
            for (encoding, bytes) in encodings {
                entry.contents[encoding as usize] = self.append(&bytes)?;
            }
            self.advance(1, node.len());
        }
        Ok(())
    }
}

fn encode_file(
    tree: &Tree,
    path: &[u8],
    node: &Node,
    compression: Compression<'_>,
) -> Result<EncodedFile, Error> {
    let mut given = Encodings::new();
    let bytes = match node {
        Node::File(source, _) => {
            fs::read(source).map_err(|error| Error::Read(source.clone(), error))?
        }
        Node::Decompressed(source, encoding, _) => {
            let changed =
                || Error::Read(source.clone(), io::Error::other("it has changed during the build"));
            let (compressed, plain) = precompressed::read(source, *encoding).ok_or_else(changed)?;
            given.push((*encoding, compressed));
            plain
        }
        Node::Bytes(bytes) => bytes.to_vec(),
        Node::Folder => Vec::new(),
    };
    // A compressed form that is left over from an older file is not used.
    for (suffix, encoding) in precompressed::SUFFIXES {
        if let Some(Node::File(source, _)) = tree.nodes.get(&[path, suffix].concat())
            && given.iter().all(|it| it.0 != encoding)
        {
            given.extend(
                precompressed::read(source, encoding)
                    .filter(|it| it.1 == bytes)
                    .map(|it| (encoding, it.0)),
            );
        }
    }
    let digest = Sha256::new_with_prefix(&bytes);
    let encodings = match compression {
        _ if given.len() == precompressed::SUFFIXES.len()
            || !is_compressible(&media_type(path)) =>
        {
            Ok(Vec::new())
        }
        (_, Some(cache)) => cache.compress(&bytes, &digest.clone().finalize()),
        (effort, None) => compress(&bytes, effort),
    };
    let mut encodings =
        encodings.map_err(|error| Error::Read(OsStr::from_bytes(path).into(), error))?;
    encodings.retain(|(ours, _)| given.iter().all(|it| it.0 != *ours));
    encodings.splice(..0, [(Encoding::Identity, bytes)].into_iter().chain(given));
    Ok((digest, encodings))
}

/// Takes the charset off a file's type, unless its first bytes call for it. The types are written before any file is read.
fn settle_charset(entry: &mut Entry, path: &[u8], start: &[u8]) {
    let kind = media_type(path);
    if entry.media_type.len.get() > kind.as_ref().len() as u64 && !needs_charset(&kind, start) {
        entry.media_type.len -= CHARSET.len() as u64;
    }
}

/// Stores the first half of the digest, in hexadecimal.
fn set_digest(entry: &mut Entry, digest: Sha256) {
    let half =
        digest.finalize().iter().take(16).fold(0, |half, &byte| half << 8 | u128::from(byte));
    entry.digest.copy_from_slice(format!("{half:032x}").as_bytes());
}

/// The length of the archive without its compressed encodings, for which no file need be read.
pub fn min_len(tree: &Tree, settings: &[u8]) -> u64 {
    let names = tree.nodes.iter().map(|(path, node)| match node {
        Node::Folder => path.len(),
        _ => path.len() + longest_content_type(path).len(),
    });
    index_len(tree) + (names.sum::<usize>() + settings.len()) as u64 + tree.bytes()
}

fn index_len(tree: &Tree) -> u64 {
    (size_of::<Header>() + tree.nodes.len() * size_of::<Entry>()) as u64
}

/// Writes the archive into the empty file `out`, whose name in messages is `name`.
pub fn pack(
    tree: &Tree,
    settings: &[u8],
    compression: Compression<'_>,
    report: &dyn Fn(Progress),
    out: &File,
    name: &Path,
) -> Result<(), Error> {
    let index_len = index_len(tree);
    let mut writer = Writer {
        tree,
        out: BufWriter::new(out),
        len: index_len,
        name,
        done: Progress::default(),
        report,
    };
    writer.out.seek(io::SeekFrom::Start(index_len)).map_err(|error| writer.failed(error))?;
    // Names lie together ahead of the contents, so that a lookup touches few pages.
    let mut entries = Vec::with_capacity(tree.nodes.len());
    for (path, node) in &tree.nodes {
        let mut entry = Entry { path: writer.append(path)?, ..Entry::default() };
        if !matches!(node, Node::Folder) {
            entry.media_type = writer.append(longest_content_type(path).as_bytes())?;
        }
        entries.push(entry);
    }
    let settings = writer.append(settings)?;
    let (mut batch, mut batch_bytes) = (Vec::new(), 0);
    for ((path, node), entry) in tree.nodes.iter().zip(&mut entries) {
        if batch.len() == MAX_BATCH_FILES || batch_bytes + node.len() > MAX_COMPRESSED {
            writer.append_batch(&mut batch, compression)?;
            (batch, batch_bytes) = (Vec::new(), 0);
        }
        match node {
            Node::Folder => {}
            Node::File(source, len) if *len > MAX_COMPRESSED => {
                writer.append_large_file(path, source, entry)?
            }
            _ => {
                batch_bytes += node.len();
                batch.push((&path[..], node, entry));
            }
        }
    }
    writer.append_batch(&mut batch, compression)?;
    let header = Header {
        magic: MAGIC,
        len: writer.len.into(),
        entries: (entries.len() as u64).into(),
        settings,
    };
    writer
        .out
        .flush()
        .and_then(|()| out.write_all_at(header.as_bytes(), 0))
        .and_then(|()| out.write_all_at(entries.as_bytes(), pinnace_abi::archive::HEADER_LEN))
        .map_err(|error| writer.failed(error))
}
