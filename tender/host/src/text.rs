//! Splits a guest's console output into lines, and escapes it for display.

/// A line of more bytes than this is split.
const MAX_LINE: usize = 4096;

/// Turns `bytes` into text that cannot control a terminal or forge a line in a log.
pub fn printable(bytes: &[u8]) -> String {
    let mut text = String::new();
    for character in String::from_utf8_lossy(bytes).chars() {
        if character.is_control() && character != '\t' {
            text.extend(character.escape_default());
        } else {
            text.push(character);
        }
    }
    text
}

/// The length of the start of `bytes` that is printable ASCII. It tests eight bytes at a time.
fn printable_ascii_len(bytes: &[u8]) -> usize {
    const ONES: u64 = u64::from_ne_bytes([1; 8]);
    let mut rest = bytes;
    while let Some((word, after)) = rest.split_first_chunk() {
        let word = u64::from_ne_bytes(*word);
        // A byte gets its top bit from the subtraction if it is below a space, and from the
        // addition if it is DEL.
        if (word | word.wrapping_sub(ONES * 0x20) | word.wrapping_add(ONES)) & (ONES * 0x80) != 0 {
            break;
        }
        rest = after;
    }
    bytes.len() - rest.len() + rest.iter().take_while(|byte| matches!(byte, b' '..=b'~')).count()
}

/// Collects console output into lines.
#[derive(Default)]
pub struct LineBuffer(Vec<u8>);

impl LineBuffer {
    /// Appends output, and calls `line` with each line that it completes, escaped.
    pub fn add(&mut self, mut bytes: &[u8], mut line: impl FnMut(&str)) {
        // Lines of an access log are whole and need no escaping, so they are not copied.
        while self.0.is_empty()
            && let (plain, [b'\n', rest @ ..]) = bytes.split_at(printable_ascii_len(bytes))
            && plain.len() <= MAX_LINE
            && let Ok(text) = str::from_utf8(plain)
        {
            line(text);
            bytes = rest;
        }
        for &byte in bytes {
            if byte == b'\n' || self.0.len() == MAX_LINE {
                line(&printable(&self.0));
                self.0.clear();
            }
            if byte != b'\n' {
                self.0.push(byte);
            }
        }
    }

    /// Passes a last, unterminated line to `line`.
    pub fn finish(&mut self, line: impl FnMut(&str)) {
        if !self.0.is_empty() {
            self.add(b"\n", line);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_whole_line_is_escaped_whatever_byte_it_has_in_whatever_place() {
        for (byte, at) in (0..=u8::MAX).flat_map(|byte| (0..19).map(move |at| (byte, at))) {
            let (mut text, mut seen) = (*b"~ a line of text ~ \n", Vec::new());
            text[at] = byte;
            LineBuffer::default().add(&text, |line| seen.push(line.to_owned()));
            let expected = text[..19].split(|&byte| byte == b'\n').map(printable);
            assert_eq!(seen, Vec::from_iter(expected));
        }
    }

    #[test]
    fn lines_are_joined_bounded_and_escaped() {
        let (mut lines, mut seen) = (LineBuffer::default(), Vec::new());
        for part in [&b"caf\xc3"[..], b"\xa9\n\x1b[2J\r\xff\n", &[b'x'; MAX_LINE + 1]] {
            lines.add(part, |line| seen.push(line.to_owned()));
        }
        lines.finish(|line| seen.push(line.to_owned()));
        assert_eq!(seen, ["café", "\\u{1b}[2J\\r\u{fffd}", &"x".repeat(MAX_LINE), "x"]);
    }
}
