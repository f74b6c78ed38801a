//! The static and the dynamic table of headers (RFC 7541, 2.3 and 4).

use alloc::{collections::VecDeque, vec::Vec};

/// The largest dynamic table that a peer may use. It is the protocol's default.
pub const MAX_SIZE: usize = 4096;
/// What an entry counts as besides its name and value.
const ENTRY_OVERHEAD: usize = 32;

/// The static table, from index 1 (RFC 7541, appendix A).
static STATIC: [(&str, &str); 61] = [
    (":authority", ""),
    (":method", "GET"),
    (":method", "POST"),
    (":path", "/"),
    (":path", "/index.html"),
    (":scheme", "http"),
    (":scheme", "https"),
    (":status", "200"),
    (":status", "204"),
    (":status", "206"),
    (":status", "304"),
    (":status", "400"),
    (":status", "404"),
    (":status", "500"),
    ("accept-charset", ""),
    ("accept-encoding", "gzip, deflate"),
    ("accept-language", ""),
    ("accept-ranges", ""),
    ("accept", ""),
    ("access-control-allow-origin", ""),
    ("age", ""),
    ("allow", ""),
    ("authorization", ""),
    ("cache-control", ""),
    ("content-disposition", ""),
    ("content-encoding", ""),
    ("content-language", ""),
    ("content-length", ""),
    ("content-location", ""),
    ("content-range", ""),
    ("content-type", ""),
    ("cookie", ""),
    ("date", ""),
    ("etag", ""),
    ("expect", ""),
    ("expires", ""),
    ("from", ""),
    ("host", ""),
    ("if-match", ""),
    ("if-modified-since", ""),
    ("if-none-match", ""),
    ("if-range", ""),
    ("if-unmodified-since", ""),
    ("last-modified", ""),
    ("link", ""),
    ("location", ""),
    ("max-forwards", ""),
    ("proxy-authenticate", ""),
    ("proxy-authorization", ""),
    ("range", ""),
    ("referer", ""),
    ("refresh", ""),
    ("retry-after", ""),
    ("server", ""),
    ("set-cookie", ""),
    ("strict-transport-security", ""),
    ("transfer-encoding", ""),
    ("user-agent", ""),
    ("vary", ""),
    ("via", ""),
    ("www-authenticate", ""),
];

/// Both tables. The dynamic one takes only as much memory as its entries need.
pub struct Table {
    /// The name and value of each entry, the oldest first.
    bytes: Vec<u8>,
    /// The newest entry first.
    entries: VecDeque<Entry>,
    /// How many bytes have been evicted, modulo 2^16.
    evicted: u16,
    max_size: usize,
}

#[derive(Clone, Copy)]
struct Entry {
    /// How many bytes were inserted before this entry's, modulo 2^16.
    start: u16,
    name_len: u16,
    len: u16,
}

impl Default for Table {
    fn default() -> Self {
        Self { bytes: Vec::new(), entries: VecDeque::new(), evicted: 0, max_size: MAX_SIZE }
    }
}

impl Table {
    /// The name and value at `index`.
    #[inline]
    pub fn get(&self, index: usize) -> Option<(&[u8], &[u8])> {
        let index = index.checked_sub(1)?;
        if let Some((name, value)) = STATIC.get(index) {
            return Some((name.as_bytes(), value.as_bytes()));
        }
        let entry = self.entries.get(index - STATIC.len())?;
        let bytes = &self.bytes[entry.start.wrapping_sub(self.evicted).into()..];
        Some(bytes[..entry.len.into()].split_at(entry.name_len.into()))
    }

    /// Adds an entry. One that is larger than the table empties it.
    #[expect(clippy::cast_possible_truncation, reason = "no length exceeds the table's size")]
    pub fn insert(&mut self, name: &[u8], value: &[u8]) {
        let len = name.len() + value.len();
        let room = self.max_size.checked_sub(len + ENTRY_OVERHEAD);
        self.evict_to(room.unwrap_or(0));
        if room.is_some() {
            let start = self.evicted.wrapping_add(self.bytes.len() as u16);
            self.entries.push_front(Entry { start, name_len: name.len() as u16, len: len as u16 });
            self.bytes
                .reserve_exact((self.bytes.len() + len).next_multiple_of(256) - self.bytes.len());
            self.bytes.extend_from_slice(name);
            self.bytes.extend_from_slice(value);
        }
    }

    pub fn set_max_size(&mut self, size: usize) {
        self.max_size = size;
        self.evict_to(size);
    }

    fn evict_to(&mut self, size: usize) {
        let mut len = 0;
        while self.bytes.len() - usize::from(len) + self.entries.len() * ENTRY_OVERHEAD > size
            && let Some(oldest) = self.entries.pop_back()
        {
            len += oldest.len;
        }
        self.bytes.drain(..usize::from(len));
        self.evicted = self.evicted.wrapping_add(len);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_entries_make_room_however_many_have_passed() {
        let mut table = Table::default();
        // Four such entries fill the table exactly.
        (0..=255).for_each(|byte| table.insert(b"ab", &[byte; 990]));
        let firsts =
            [62, 65, 66].map(|index| table.get(index).map(|(name, value)| (name, value[0])));
        assert_eq!(firsts, [Some((&b"ab"[..], 255)), Some((b"ab", 252)), None]);
        assert!(table.bytes.capacity() <= MAX_SIZE);
        table.insert(b"a", &[0; MAX_SIZE - ENTRY_OVERHEAD]);
        assert_eq!(table.get(62), None);
    }
}
