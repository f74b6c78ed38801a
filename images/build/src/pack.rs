//! Writes a site as an archive, with each file's type, digest and compressed forms.

use std::{
    ffi::OsStr,
    fs::File,
    io::{self, BufWriter, Read, Seek, Write},
    os::unix::{ffi::OsStrExt, fs::FileExt},
    path::Path,
};

use brotli::enc::BrotliEncoderParams;
use flate2::{Compression, write::GzEncoder};
use mime_guess::{Mime, mime};
use pinnace_archive::{Encoding, Entry, Header, MAGIC, Span};
use sha2::{Digest, Sha256};
use zerocopy::IntoBytes;

use crate::{Error, Tree, walk::Node};

/// A longer file is stored only as it is, and never held in memory whole.
const MAX_COMPRESSED: usize = 32 << 20;
/// Brotli's best setting takes seconds for each MiB, so longer files get a lesser one.
const MAX_BEST: usize = 1 << 20;
/// A compressed form must save at least the header fields that it costs.
const MIN_SAVING: usize = 64;

/// How hard to compress.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effort {
    /// For an image that is run once.
    Quick,
    /// For an image that is kept.
    Best,
}

struct Writer<'a> {
    out: BufWriter<&'a File>,
    len: u64,
    /// What to call the output in a message.
    name: &'a Path,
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

    /// Stores a file, and fills in all of its entry but the path.
    fn file(
        &mut self,
        entry: &mut Entry,
        mut source: impl Read,
        path: &Path,
        kind: &Mime,
        effort: Effort,
    ) -> Result<(), Error> {
        let (start, mut digest, mut piece) = (self.len, Sha256::new(), Vec::new());
        loop {
            piece.clear();
            let read = source.by_ref().take(MAX_COMPRESSED as u64 + 1).read_to_end(&mut piece);
            read.map_err(|error| Error::Read(path.into(), error))?;
            digest.update(&piece);
            self.append(&piece)?;
            if piece.len() <= MAX_COMPRESSED {
                break;
            }
        }
        let len = self.len - start;
        entry.contents[Encoding::Identity as usize] =
            Span { offset: start.into(), len: len.into() };
        let half =
            digest.finalize().iter().take(16).fold(0, |half, &byte| half << 8 | u128::from(byte));
        entry.digest.copy_from_slice(format!("{half:032x}").as_bytes());
        if len == piece.len() as u64 && compresses(kind) {
            for (encoding, bytes) in compress(&piece, effort).map_err(|error| self.failed(error))? {
                if bytes.len() + MIN_SAVING <= piece.len() {
                    entry.contents[encoding as usize] = self.append(&bytes)?;
                }
            }
        }
        Ok(())
    }
}

/// Writes the archive into the empty file `out`, whose name in messages is `name`.
pub fn pack(
    tree: &Tree,
    settings: &[u8],
    effort: Effort,
    out: &File,
    name: &Path,
) -> Result<(), Error> {
    let index_len = (size_of::<Header>() + tree.nodes.len() * size_of::<Entry>()) as u64;
    let mut writer = Writer { out: BufWriter::new(out), len: index_len, name };
    writer.out.seek(io::SeekFrom::Start(index_len)).map_err(|error| writer.failed(error))?;
    // Names lie together ahead of the contents, so that a lookup touches few pages.
    let mut entries = Vec::new();
    for (path, node) in &tree.nodes {
        let mut entry = Entry { path: writer.append(path)?, ..Entry::default() };
        if !matches!(node, Node::Folder) {
            entry.media_type = writer.append(content_type(&media_type(path)).as_bytes())?;
        }
        entries.push(entry);
    }
    let settings = writer.append(settings)?;
    for ((path, node), entry) in tree.nodes.iter().zip(&mut entries) {
        match node {
            Node::Folder => {}
            Node::Bytes(bytes) => writer.file(entry, *bytes, name, &media_type(path), effort)?,
            Node::File(source) => {
                let file =
                    File::open(source).map_err(|error| Error::Read(source.clone(), error))?;
                writer.file(entry, file, source, &media_type(path), effort)?;
            }
        }
    }
    let header = Header {
        magic: MAGIC,
        len: writer.len.into(),
        entries: (entries.len() as u64).into(),
        settings,
    };
    let index = [header.as_bytes(), entries.as_bytes()].concat();
    writer
        .out
        .flush()
        .and_then(|()| out.write_all_at(&index, 0))
        .map_err(|error| writer.failed(error))
}

fn media_type(path: &[u8]) -> Mime {
    mime_guess::from_path(OsStr::from_bytes(path)).first_or_octet_stream()
}

/// HTML, XML and CSS name their own encoding. Other text cannot, and is taken for UTF-8.
fn content_type(kind: &Mime) -> String {
    let names_its_own = [mime::HTML, mime::XML, mime::CSS].contains(&kind.subtype());
    if kind.type_() == mime::TEXT && !names_its_own {
        format!("{kind}; charset=utf-8")
    } else {
        kind.to_string()
    }
}

fn compresses(kind: &Mime) -> bool {
    let subtypes =
        ["javascript", "json", "xml", "wasm", "ttf", "otf", "font-sfnt", "x-icon", "bmp"];
    kind.type_() == mime::TEXT
        || matches!(kind.suffix(), Some(mime::XML | mime::JSON))
        || subtypes.contains(&kind.subtype().as_str())
}

fn compress(mut bytes: &[u8], effort: Effort) -> io::Result<[(Encoding, Vec<u8>); 2]> {
    let (level, quality) = match effort {
        Effort::Quick => (Compression::fast(), 2),
        Effort::Best => (Compression::best(), if bytes.len() <= MAX_BEST { 11 } else { 9 }),
    };
    let mut gzip = GzEncoder::new(Vec::new(), level);
    gzip.write_all(bytes)?;
    let mut brotli = Vec::new();
    let parameters = BrotliEncoderParams { quality, size_hint: bytes.len(), ..Default::default() };
    brotli::BrotliCompress(&mut bytes, &mut brotli, &parameters)?;
    Ok([(Encoding::Gzip, gzip.finish()?), (Encoding::Brotli, brotli)])
}
