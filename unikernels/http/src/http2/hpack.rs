//! Header compression (RFC 7541).
//!
//! The decoder is complete. The encoder uses only the static table and no Huffman code, so it keeps
//! no state, a block can be built before its turn to be sent, and no secret can leak by its length.

mod huffman;
mod table;

use alloc::vec::Vec;

use self::table::Table;
use super::frame::ErrorCode;

/// The most bytes that a block may expand to. References to one long entry could otherwise make a
/// small block cost much work.
const MAX_DECODED_LEN: usize = 128 << 10;

/// Begins an encoder's first block, and says that it has no dynamic table. Whatever size the peer
/// allows later then needs no answer.
pub const NO_DYNAMIC_TABLE: u8 = 0x20;

/// Indexes of the static table.
pub mod index {
    pub const AUTHORITY: u8 = 1;
    pub const METHOD: u8 = 2;
    pub const PATH: u8 = 4;
    pub const SCHEME: u8 = 6;
    /// This entry's value is 200.
    pub const STATUS: u8 = 8;
    pub const CONTENT_LENGTH: u8 = 28;
    pub const DATE: u8 = 33;
    pub const SERVER: u8 = 54;
}

/// The names in the static table that responses often have.
const COMMON_NAMES: [(&str, u8); 8] = [
    ("accept-ranges", 18),
    ("cache-control", 24),
    ("content-encoding", 26),
    ("content-type", 31),
    ("etag", 34),
    ("set-cookie", 55),
    ("strict-transport-security", 56),
    ("vary", 59),
];

/// Decodes the header blocks of one connection, which must all pass through it in order.
#[derive(Default)]
pub struct Decoder {
    table: Table,
}

impl Decoder {
    /// Calls `emit` with the name and value of each header in `block`. `scratch` is working memory.
    #[inline]
    pub fn decode(
        &mut self,
        mut block: &[u8],
        scratch: &mut Vec<u8>,
        emit: &mut dyn FnMut(&[u8], &[u8]),
    ) -> Result<(), ErrorCode> {
        const MALFORMED: ErrorCode = ErrorCode::COMPRESSION_ERROR;
        while block.first().is_some_and(|first| first & 0xe0 == 0x20) {
            let size = take_integer(&mut block, 5).filter(|&size| size <= table::MAX_SIZE);
            self.table.set_max_size(size.ok_or(MALFORMED)?);
        }
        let mut total = 0;
        while !block.is_empty() {
            let (name, value) = self.take_header(&mut block, scratch).ok_or(MALFORMED)?;
            total += name.len() + value.len();
            if total > MAX_DECODED_LEN {
                return Err(ErrorCode::ENHANCE_YOUR_CALM);
            }
            emit(name, value);
        }
        Ok(())
    }

    #[inline]
    fn take_header<'a>(
        &'a mut self,
        block: &mut &[u8],
        scratch: &'a mut Vec<u8>,
    ) -> Option<(&'a [u8], &'a [u8])> {
        let (prefix_len, is_inserted) = match block.first()? {
            0x80.. => return self.table.get(take_integer(block, 7)?),
            0x40.. => (6, true),
            // The table's size may change only at the start of a block.
            0x20.. => return None,
            _ => (4, false),
        };
        scratch.clear();
        match take_integer(block, prefix_len)? {
            0 => take_string(block, scratch)?,
            index => scratch.extend_from_slice(self.table.get(index)?.0),
        }
        let name_len = scratch.len();
        take_string(block, scratch)?;
        let (name, value) = scratch.split_at(name_len);
        if is_inserted {
            self.table.insert(name, value);
        }
        Some((name, value))
    }
}

/// Reads an integer that starts in the low `prefix_len` bits of the first byte (RFC 7541, 5.1).
#[inline]
fn take_integer(block: &mut &[u8], prefix_len: u32) -> Option<usize> {
    let full = (1 << prefix_len) - 1;
    let mut value = usize::from(*block.split_off_first()?) & full;
    if value < full {
        return Some(value);
    }
    for shift in [0, 7, 14, 21] {
        let byte = *block.split_off_first()?;
        value += usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

fn take_string(block: &mut &[u8], out: &mut Vec<u8>) -> Option<()> {
    let (is_coded, len) = (*block.first()? >= 0x80, take_integer(block, 7)?);
    let bytes = block.split_off(..len)?;
    if is_coded {
        return huffman::decode(bytes, out);
    }
    out.extend_from_slice(bytes);
    Some(())
}

/// Appends the header that is at `index` of the static table, with its value there.
#[inline]
pub fn put_indexed(block: &mut Vec<u8>, index: u8) {
    block.push(0x80 | index);
}

/// Appends a header that has the name at `index` of the static table.
#[inline]
pub fn put_with_index(block: &mut Vec<u8>, index: u8, value: &[u8]) {
    put_integer(block, index.into(), 4);
    put_string(block, value);
}

/// Appends a header of any name, which is made lowercase.
pub fn put(block: &mut Vec<u8>, name: &[u8], value: &[u8]) {
    let start = begin_header(block, name);
    block.extend_from_slice(value);
    end_header(block, start);
}

/// Appends a header's name, and returns the offset at which its value is to be appended.
pub fn begin_header(block: &mut Vec<u8>, name: &[u8]) -> usize {
    match COMMON_NAMES.iter().find(|(common, _)| name.eq_ignore_ascii_case(common.as_bytes())) {
        Some(&(_, index)) => put_integer(block, index.into(), 4),
        None => {
            block.push(0);
            put_string(block, name);
            let start = block.len() - name.len();
            block[start..].make_ascii_lowercase();
        }
    }
    // Most values need one byte for their length.
    block.push(0);
    block.len()
}

/// Ends the header whose value began at `start`. HTTP/2 allows no blanks around a value.
#[inline]
pub fn end_header(block: &mut Vec<u8>, start: usize) {
    let value = &block[start..];
    match u8::try_from(value.len()) {
        Ok(len @ ..127) if value.trim_ascii().len() == value.len() => block[start - 1] = len,
        _ => {
            let value = value.trim_ascii().to_vec();
            block.truncate(start - 1);
            put_string(block, &value);
        }
    }
}

#[inline]
fn put_string(block: &mut Vec<u8>, bytes: &[u8]) {
    put_integer(block, bytes.len(), 7);
    block.extend_from_slice(bytes);
}

/// Appends an integer, with zeroes above its prefix.
#[inline]
#[expect(clippy::cast_possible_truncation, reason = "each byte takes seven bits at most")]
fn put_integer(block: &mut Vec<u8>, value: usize, prefix_len: u32) {
    let full = (1 << prefix_len) - 1;
    block.push(value.min(full) as u8);
    if let Some(mut rest) = value.checked_sub(full) {
        while rest >= 0x80 {
            block.push(0x80 | rest as u8);
            rest >>= 7;
        }
        block.push(rest as u8);
    }
}

#[cfg(test)]
mod tests {
    use alloc::{format, string::String, vec};

    use super::*;

    fn decoded(decoder: &mut Decoder, block: &[u8]) -> Result<Vec<String>, ErrorCode> {
        let mut lines = Vec::new();
        decoder.decode(block, &mut Vec::new(), &mut |name, value| {
            lines.push(format!("{}: {}", name.escape_ascii(), value.escape_ascii()));
        })?;
        Ok(lines)
    }

    #[test]
    fn what_is_encoded_is_decoded_in_lowercase_and_without_blanks() {
        for len in [0, 126, 127, 128, 254, 255, 20_000] {
            let (mut block, value) = (vec![NO_DYNAMIC_TABLE], "v".repeat(len));
            put(&mut block, b"X-Own", value.as_bytes());
            put(&mut block, b"ETag", format!(" {value}\t").as_bytes());
            let expected = [format!("x-own: {value}"), format!("etag: {value}")];
            assert_eq!(decoded(&mut Decoder::default(), &block).unwrap(), expected);
        }
    }

    #[test]
    fn the_encoder_has_the_static_table_s_indexes() {
        for (name, index) in COMMON_NAMES {
            assert_eq!(Table::default().get(index.into()).unwrap().0, name.as_bytes());
        }
    }

    #[test]
    fn a_block_may_expand_to_128_kib() {
        let (mut decoder, mut entry) = (Decoder::default(), vec![0x40, 1, b'a']);
        put_string(&mut entry, &[b'b'; 2047]);
        decoded(&mut decoder, &entry).unwrap();
        assert_eq!(decoded(&mut decoder, &[0x80 | 62; 64]).unwrap().len(), 64);
        assert_eq!(decoded(&mut decoder, &[0x80 | 62; 65]), Err(ErrorCode::ENHANCE_YOUR_CALM));
    }
}
