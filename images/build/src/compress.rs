//! Which files are compressed, and how.

use std::io::{self, Write};

use brotli::enc::BrotliEncoderParams;
use flate2::{Compression, write::GzEncoder};
use mime_guess::{Mime, mime};
use pinnace_abi::archive::Encoding;

/// A longer file is stored only as it is, and never held in memory whole.
pub const MAX_COMPRESSED: u64 = 32 << 20;
/// Brotli's best setting takes seconds for each MiB, so longer files get a lesser one.
const MAX_BEST_QUALITY_LEN: usize = 1 << 20;
/// A compressed encoding must save at least the bytes of the headers that it costs.
const MIN_SAVING: usize = 64;

/// A file in each encoding that it has.
pub type Encodings = Vec<(Encoding, Vec<u8>)>;

/// How hard to compress.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effort {
    /// For an image that is run once.
    Quick,
    /// For an image that is kept.
    Best,
}

pub fn is_compressible(kind: &Mime) -> bool {
    let subtypes = [
        "javascript",
        "json",
        "xml",
        "wasm",
        "ttf",
        "otf",
        "font-sfnt",
        "x-icon",
        "bmp",
        "yaml",
        "toml",
        "sql",
        "x-ndjson",
        "vnd.apple.mpegurl",
    ];
    kind.type_() == mime::TEXT
        || matches!(kind.suffix(), Some(mime::XML | mime::JSON))
        || subtypes.contains(&kind.subtype().as_str())
}

/// Compresses `bytes` with gzip and brotli, and returns the results that are worth keeping.
pub fn compress(bytes: &[u8], effort: Effort) -> io::Result<Encodings> {
    if bytes.len() <= MIN_SAVING {
        return Ok(Vec::new());
    }
    let (level, quality) = match effort {
        Effort::Quick => (Compression::fast(), 2),
        Effort::Best => {
            (Compression::best(), if bytes.len() <= MAX_BEST_QUALITY_LEN { 11 } else { 9 })
        }
    };
    let mut gzip = GzEncoder::new(Vec::new(), level);
    gzip.write_all(bytes)?;
    // Clearing a window of 4 MiB would take longer than compressing a small file.
    let lgwin = (bytes.len() + 16).next_power_of_two().ilog2().clamp(10, 22).cast_signed();
    let parameters =
        BrotliEncoderParams { quality, lgwin, size_hint: bytes.len(), ..Default::default() };
    let mut brotli = Vec::new();
    brotli::BrotliCompress(&mut { bytes }, &mut brotli, &parameters)?;
    let encodings = [(Encoding::Gzip, gzip.finish()?), (Encoding::Brotli, brotli)];
    Ok(encodings
        .into_iter()
        .filter(|(_, encoded)| encoded.len() + MIN_SAVING <= bytes.len())
        .collect())
}
