//! Files that come compressed: `a.js.gz`, `a.js.br` and `a.svgz`.

use std::{fs, io::Read, path::Path};

use pinnace_abi::archive::Encoding;

use crate::compress::MAX_COMPRESSED;

/// What is added to a file's name for each of its compressed forms.
pub const SUFFIXES: [(&[u8], Encoding); 2] = [(b".gz", Encoding::Gzip), (b".br", Encoding::Brotli)];
/// The files that a page may load, and that are made from a compressed form if only that exists. Other
/// compressed files are downloads.
const ASSETS: [&str; 9] =
    [".css", ".htm", ".html", ".js", ".json", ".map", ".mjs", ".svg", ".wasm"];

/// The path of the file that the one at `path` is a compressed form of, if browsers expect that.
pub fn plain_path(path: &[u8]) -> Option<(&[u8], Encoding)> {
    if path.to_ascii_lowercase().ends_with(b".svgz") {
        return Some((path, Encoding::Gzip));
    }
    let plain = SUFFIXES
        .iter()
        .find_map(|&(suffix, encoding)| Some((path.strip_suffix(suffix)?, encoding)));
    plain.filter(|(plain, _)| ASSETS.iter().any(|it| plain.ends_with(it.as_bytes())))
}

/// A file's bytes and what they decompress to, unless it is damaged or either is over [`MAX_COMPRESSED`].
pub fn read(source: &Path, encoding: Encoding) -> Option<(Vec<u8>, Vec<u8>)> {
    source.metadata().ok().filter(|it| it.len() <= MAX_COMPRESSED)?;
    let (compressed, mut plain) = (fs::read(source).ok()?, Vec::new());
    let mut rest = &compressed[..];
    let decoder: Box<dyn Read> = match encoding {
        Encoding::Brotli => Box::new(brotli::Decompressor::new(&mut rest, 4096)),
        _ => Box::new(flate2::bufread::GzDecoder::new(&mut rest)),
    };
    decoder.take(MAX_COMPRESSED + 1).read_to_end(&mut plain).ok()?;
    (rest.is_empty() && plain.len() as u64 <= MAX_COMPRESSED).then_some((compressed, plain))
}
