//! Finds the blocks of a PEM file (RFC 7468), however it was pasted together.

use base64ct::{Base64, Encoding};

use super::Problem;

const BEGIN: &str = "-----BEGIN ";

pub struct Block {
    pub label: String,
    /// The number of the block's `BEGIN` line, counted from 1.
    pub line: usize,
    pub der: Vec<u8>,
}

/// Decodes every block, or returns a line number and what is wrong there. Text between blocks is
/// ignored, and so is white space inside them.
pub fn blocks(text: &str) -> Result<Vec<Block>, (usize, Problem)> {
    let (mut parts, mut blocks) = (text.split(BEGIN), Vec::new());
    let lines = |text: &str| text.matches('\n').count();
    let mut line = 1 + parts.next().map_or(0, lines);
    for part in parts {
        let (label, rest) = part
            .split_once("-----")
            .filter(|it| !it.0.contains('\n'))
            .ok_or((line, Problem::Unterminated))?;
        let (body, _) = rest
            .split_once(&format!("-----END {label}-----"))
            .ok_or((line, Problem::Unterminated))?;
        if label.starts_with("ENCRYPTED") || body.contains("Proc-Type:") {
            return Err((line, Problem::Encrypted));
        }
        let is_invalid =
            |it: char| !it.is_whitespace() && !it.is_ascii_alphanumeric() && !"+/=".contains(it);
        let invalid_line = body.find(is_invalid).map_or(0, |at| lines(&body[..at]));
        let der = Base64::decode_vec(&body.split_whitespace().collect::<String>());
        blocks.push(Block {
            label: label.into(),
            line,
            der: der.map_err(|_| (line + invalid_line, Problem::NotBase64))?,
        });
        line += lines(part);
    }
    Ok(blocks)
}

#[cfg(test)]
mod tests {
    use super::*;

    const BLOCK: &str = "-----BEGIN X-----\nYWJj\nZA==\n-----END X-----\n";

    #[test]
    fn blocks_are_found_as_people_save_them() {
        for text in [
            BLOCK.replace('\n', "\r\n"),
            BLOCK.replace('\n', "\r"),
            BLOCK.replace('\n', " "),
            BLOCK.replace('\n', "\u{a0}\n    "),
            format!("\u{feff}{BLOCK}"),
            format!("subject=CN = a\n{BLOCK}Regards"),
            BLOCK.trim_end().into(),
        ] {
            let found = blocks(&text.repeat(2)).map_err(|it| it.0).unwrap();
            assert_eq!(found.len(), 2, "{text:?}");
            assert!(found.iter().all(|it| it.label == "X" && it.der == b"abcd"), "{text:?}");
        }
    }

    #[test]
    fn damage_is_named_by_its_line() {
        let fault = |second: &str| blocks(&format!("{BLOCK}{second}")).err().unwrap();
        assert!(matches!(fault(&BLOCK.replace("ZA", "Z?")), (7, Problem::NotBase64)));
        assert!(matches!(fault(&BLOCK.replace("YWJj", "YWJ")), (5, Problem::NotBase64)));
        assert!(matches!(fault(&BLOCK.replace("END X", "END Y")), (5, Problem::Unterminated)));
        assert!(matches!(fault(&BLOCK.replace('X', "ENCRYPTED X")), (5, Problem::Encrypted)));
    }
}
