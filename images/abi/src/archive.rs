//! The archive of files and settings inside an image, read in place.
//!
//! A [`Header`] comes first, then one [`Entry`] for each file and folder, sorted by
//! path, then the paths, media types and settings. That much is the index. The files'
//! contents follow. Numbers are little-endian.
//! Opening reads only the header, so a large site costs nothing until it is asked for.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned, little_endian::U64};

/// The first bytes of an archive. The digit is its version.
pub const MAGIC: [u8; 8] = *b"PNCSITE1";

/// The length of a [`Header`].
pub const HEADER_LEN: u64 = size_of::<Header>() as u64;

/// A range of the archive.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Span {
    /// The offset from the start of the archive.
    pub offset: U64,
    /// The length in bytes.
    pub len: U64,
}

/// The start of an archive.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Header {
    /// [`MAGIC`].
    pub magic: [u8; 8],
    /// The length of the whole archive.
    pub len: U64,
    /// How many entries follow.
    pub entries: U64,
    /// The service's settings, in a form that only the service knows. They end the index.
    pub settings: Span,
}

/// The forms in which a file may be stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// Not compressed.
    Identity = 0,
    /// Compressed by gzip.
    Gzip = 1,
    /// Compressed by brotli.
    Brotli = 2,
}

/// A file or a folder.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Entry {
    /// The path from the root, with `/` between names. It need not be UTF-8. The root's is empty.
    pub path: Span,
    /// The media type, which is empty for a folder and only for a folder.
    pub media_type: Span,
    /// The first half of the file's SHA-256, in hexadecimal.
    pub digest: [u8; 32],
    /// The file's bytes in each [`Encoding`]. An empty compressed form means that there is none.
    pub contents: [Span; 3],
}

/// The error for bytes that are not a valid archive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the image's archive is damaged; build the image again")]
pub struct Damaged;

/// An open archive. A span that points outside it reads as empty.
#[derive(Clone, Copy)]
pub struct Archive<'a> {
    bytes: &'a [u8],
    settings: Span,
    entries: &'a [Entry],
}

impl<'a> Archive<'a> {
    /// Opens the archive that is exactly `bytes`.
    pub fn open(bytes: &'a [u8]) -> Result<Self, Damaged> {
        let whole = Header::ref_from_prefix(bytes)
            .is_ok_and(|(header, _)| header.len.get() == bytes.len() as u64);
        if whole { Self::open_index(bytes) } else { Err(Damaged) }
    }

    /// The length of the index of the archive that starts with `header`.
    pub fn index_len(header: &[u8]) -> u64 {
        let settings =
            Header::ref_from_prefix(header).map_or(Span::default(), |(header, _)| header.settings);
        settings.offset.get().saturating_add(settings.len.get())
    }

    /// Opens an archive from its index alone, to list it. Contents read as empty.
    pub fn open_index(bytes: &'a [u8]) -> Result<Self, Damaged> {
        let (header, rest) = Header::ref_from_prefix(bytes).map_err(|_| Damaged)?;
        if header.magic != MAGIC {
            return Err(Damaged);
        }
        let count = usize::try_from(header.entries.get()).map_err(|_| Damaged)?;
        let (entries, _) =
            <[Entry]>::ref_from_prefix_with_elems(rest, count).map_err(|_| Damaged)?;
        Ok(Self { bytes, settings: header.settings, entries })
    }

    /// The service's settings.
    pub fn settings(&self) -> &'a [u8] {
        self.read(self.settings)
    }

    /// Every file and folder, sorted by path.
    pub fn files(&self) -> impl Iterator<Item = File<'a>> {
        self.entries.iter().map(|entry| self.file(entry))
    }

    /// The files and folders that are directly in `folder`, sorted by name. Its path ends in a slash,
    /// unless it is the root.
    pub fn children<'b>(self, folder: &'b [u8]) -> impl Iterator<Item = File<'a>> + use<'a, 'b> {
        let mut rest =
            &self.entries[self.entries.partition_point(|it| self.read(it.path) <= folder)..];
        core::iter::from_fn(move || {
            loop {
                let file = self.file(rest.first()?);
                let Some(slash) = file.path.strip_prefix(folder)?.iter().position(|&it| it == b'/')
                else {
                    rest = &rest[1..];
                    return Some(file);
                };
                let inner = &file.path[..=folder.len() + slash];
                rest = &rest
                    [rest.partition_point(|it| self.read(it.path).starts_with(inner)).max(1)..];
            }
        })
    }

    /// The file or folder at exactly this path.
    #[inline]
    pub fn find(&self, path: &[u8]) -> Option<File<'a>> {
        // Unlike `binary_search_by`, this stops at a match, which spares a comparison of paths.
        let mut entries = self.entries;
        loop {
            let (before, rest) = entries.split_at(entries.len() / 2);
            let (middle, after) = rest.split_first()?;
            entries = match self.read(middle.path).cmp(path) {
                core::cmp::Ordering::Less => after,
                core::cmp::Ordering::Equal => return Some(self.file(middle)),
                core::cmp::Ordering::Greater => before,
            };
        }
    }

    #[inline]
    fn file(&self, entry: &'a Entry) -> File<'a> {
        File {
            path: self.read(entry.path),
            media_type: self.read(entry.media_type),
            digest: &entry.digest,
            contents: entry.contents.map(|span| self.read(span)),
            entry,
        }
    }

    #[inline]
    fn read(&self, span: Span) -> &'a [u8] {
        let size = |number: u64| usize::try_from(number).unwrap_or(usize::MAX);
        let (offset, len) = (size(span.offset.get()), size(span.len.get()));
        // A sum that wraps gives a range that ends before it starts, which `get` refuses.
        self.bytes.get(offset..offset.wrapping_add(len)).unwrap_or_default()
    }
}

/// An [`Entry`] with its spans looked up.
#[derive(Clone, Copy, Debug)]
pub struct File<'a> {
    /// See [`Entry::path`].
    pub path: &'a [u8],
    /// See [`Entry::media_type`].
    pub media_type: &'a [u8],
    /// See [`Entry::digest`].
    pub digest: &'a [u8; 32],
    contents: [&'a [u8]; 3],
    entry: &'a Entry,
}

impl<'a> File<'a> {
    /// Whether this entry is a folder.
    pub fn is_folder(&self) -> bool {
        self.media_type.is_empty()
    }

    /// The file's length in `encoding` according to the index, or zero if it has no such form.
    pub fn stored_len(&self, encoding: Encoding) -> u64 {
        self.entry.contents[encoding as usize].len.get()
    }

    /// The file's uncompressed bytes.
    pub fn bytes(&self) -> &'a [u8] {
        self.contents[Encoding::Identity as usize]
    }

    /// The file's bytes in `encoding`, if it has that form.
    pub fn encoded(&self, encoding: Encoding) -> Option<&'a [u8]> {
        Some(self.contents[encoding as usize])
            .filter(|bytes| encoding == Encoding::Identity || !bytes.is_empty())
    }
}
