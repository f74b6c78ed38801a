//! Compresses an upstream's response with gzip (RFC 1952), as it streams.
//!
//! Each part is compressed on its own and ends in a flush. So nothing is held back, and one compressor
//! serves all responses: a response that waits keeps only a checksum and a length.

use alloc::{boxed::Box, rc::Rc, vec::Vec};
use core::cell::RefCell;

use miniz_oxide::{
    DataFormat,
    deflate::core::{CompressionStrategy, CompressorOxide, TDEFLFlush, compress_to_output},
};
use pinnace_http::headers::items;

const LEVEL: u8 = 3;
const WINDOW_BITS: u8 = 15;
/// The header of a stream with no name and no date.
const HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];
/// An empty block that is marked as the last.
const LAST_BLOCK: [u8; 2] = [3, 0];
/// A shorter body would hardly shrink.
const MIN_LEN: u64 = 256;

/// Compresses parts of responses. It is a trait, so that a program which compresses nothing does not link it.
pub trait Compressor {
    /// Appends the compressed `part` to `out`, and returns `checksum` continued over the part.
    fn compress(&self, part: &[u8], checksum: u32, out: &mut Vec<u8>) -> u32;
}

pub fn new() -> Rc<dyn Compressor> {
    let deflate = CompressorOxide::with_params(
        DataFormat::Raw,
        LEVEL,
        CompressionStrategy::Default,
        WINDOW_BITS,
    );
    Rc::new(RefCell::new(Box::new(deflate)))
}

impl Compressor for RefCell<Box<CompressorOxide>> {
    fn compress(&self, part: &[u8], checksum: u32, out: &mut Vec<u8>) -> u32 {
        // A full flush forgets the part, so the next may be another client's.
        compress_to_output(&mut self.borrow_mut(), part, TDEFLFlush::Full, |bytes| {
            out.extend_from_slice(bytes);
            true
        });
        let mut hasher = crc32fast::Hasher::new_with_initial(checksum);
        hasher.update(part);
        hasher.finalize()
    }
}

/// One response's stream.
pub struct Gzip<'a> {
    compressor: &'a dyn Compressor,
    checksum: u32,
    len: u64,
}

impl<'a> Gzip<'a> {
    pub fn new(compressor: &'a dyn Compressor) -> Self {
        Self { compressor, checksum: 0, len: 0 }
    }

    /// Appends the next part to `out`.
    pub fn write(&mut self, part: &[u8], out: &mut Vec<u8>) {
        if !part.is_empty() {
            out.extend_from_slice(self.header());
            self.checksum = self.compressor.compress(part, self.checksum, out);
            self.len += part.len() as u64;
        }
    }

    /// The stream's last bytes.
    pub fn finish(self) -> Vec<u8> {
        [self.header(), &LAST_BLOCK, &self.checksum.to_le_bytes(), &self.len.to_le_bytes()[..4]]
            .concat()
    }

    fn header(&self) -> &'static [u8] {
        if self.len == 0 { &HEADER } else { &[] }
    }
}

/// Whether a response may be compressed, and is worth it. An event stream is not.
pub fn suits<'a>(
    code: u16,
    len: Option<u64>,
    headers: impl Iterator<Item = (&'a str, &'a [u8])>,
) -> bool {
    let mut is_text = false;
    for (name, value) in headers {
        let is = |known: &str| name.eq_ignore_ascii_case(known);
        if is("content-type") {
            is_text = is_compressible(
                value.split(|&byte| byte == b';').next().unwrap_or_default().trim_ascii(),
            );
        } else if ["content-encoding", "content-range", "content-digest", "content-md5"]
            .into_iter()
            .any(is)
            || is("cache-control")
                && items(value).any(|it| it.eq_ignore_ascii_case(b"no-transform"))
        {
            return false;
        }
    }
    is_text && !matches!(code, ..200 | 204..=206 | 304) && len.is_none_or(|len| len >= MIN_LEN)
}

fn is_compressible(media_type: &[u8]) -> bool {
    let kind = media_type.to_ascii_lowercase();
    let ends = ["json", "xml", "javascript", "/wasm", "yaml", "/ttf", "/otf"];
    kind.starts_with(b"text/") && kind != b"text/event-stream"
        || !kind.starts_with(b"application/grpc")
            && ends.iter().any(|it| kind.ends_with(it.as_bytes()))
}
