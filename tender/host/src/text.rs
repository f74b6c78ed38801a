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

/// Collects console output into lines.
#[derive(Default)]
pub struct LineBuffer(Vec<u8>);

impl LineBuffer {
    /// Appends output, and calls `line` with each line that it completes, escaped.
    pub fn add(&mut self, bytes: &[u8], mut line: impl FnMut(&str)) {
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
    fn lines_are_joined_bounded_and_escaped() {
        let (mut lines, mut seen) = (LineBuffer::default(), Vec::new());
        for part in [&b"caf\xc3"[..], b"\xa9\n\x1b[2J\r\xff\n", &[b'x'; MAX_LINE + 1]] {
            lines.add(part, |line| seen.push(line.to_owned()));
        }
        lines.finish(|line| seen.push(line.to_owned()));
        assert_eq!(seen, ["café", "\\u{1b}[2J\\r\u{fffd}", &"x".repeat(MAX_LINE), "x"]);
    }
}
