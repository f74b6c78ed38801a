//! The `Content-Type` of a file.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt, path::Path};

use mime_guess::{Mime, mime};

/// What is added to the type of a file that is UTF-8.
pub const CHARSET: &str = "; charset=utf-8";
/// A file declares its charset within so many bytes, or browsers do not look for it.
const DECLARATION_LEN: usize = 1024;

/// The types that `mime_guess` lacks, or has in a form that IANA and browsers have left behind.
const CORRECTIONS: [(&str, &[&str]); 32] = [
    ("application/json", &["map", "topojson"]),
    ("application/sql", &["sql"]),
    ("application/toml", &["toml"]),
    ("application/vnd.apple.mpegurl", &["m3u8"]),
    ("application/vnd.debian.binary-package", &["deb", "udeb"]),
    ("application/vnd.sqlite3", &["sqlite", "sqlite3"]),
    ("application/gzip", &["tgz"]),
    ("application/x-apple-diskimage", &["dmg"]),
    ("application/x-ipynb+json", &["ipynb"]),
    ("application/x-iso9660-image", &["iso"]),
    ("application/x-ndjson", &["ndjson", "jsonl"]),
    ("application/x-rpm", &["rpm"]),
    ("application/xslt+xml", &["xslt"]),
    ("application/zstd", &["zst"]),
    ("audio/mp4", &["m4a"]),
    ("font/otf", &["otf"]),
    ("font/woff", &["woff"]),
    ("image/ktx2", &["ktx2"]),
    ("image/x-icon", &["cur"]),
    ("model/stl", &["stl"]),
    ("model/vnd.usdz+zip", &["usdz"]),
    ("text/javascript", &["cjs", "mjs"]),
    ("text/markdown", &["mdx"]),
    ("text/plain", &["md5", "sha1", "sha256", "sha512", "tsx", "vue"]),
    ("text/vcard", &["vcf"]),
    ("text/x-component", &["rsc"]),
    ("text/x-diff", &["diff", "patch"]),
    ("text/x-rst", &["rst"]),
    ("application/yaml", &["yaml", "yml"]),
    ("video/iso.segment", &["m4s"]),
    ("video/mp2t", &["ts", "mts", "m2ts"]),
    ("video/mp4", &["m4v"]),
];

/// The type of the file at `path`, by its extension in any letter case.
pub fn media_type(path: &[u8]) -> Mime {
    let path = Path::new(OsStr::from_bytes(path));
    let has = |known: &&str| path.extension().is_some_and(|it| it.eq_ignore_ascii_case(known));
    let corrected =
        CORRECTIONS.iter().find(|it| it.1.iter().any(has)).and_then(|it| it.0.parse().ok());
    corrected.unwrap_or_else(|| mime_guess::from_path(path).first_or_octet_stream())
}

/// The type with [`CHARSET`] if it is one of text. Whether a file keeps that is for [`needs_charset`] to say.
pub fn longest_content_type(path: &[u8]) -> String {
    let kind = media_type(path);
    format!("{kind}{}", if kind.type_() == mime::TEXT { CHARSET } else { "" })
}

/// Whether a file of text is UTF-8, and its header has to say so. `start` is all of it, or its first megabyte.
pub fn needs_charset(kind: &Mime, start: &[u8]) -> bool {
    let is_utf8 = str::from_utf8(start)
        .err()
        .is_none_or(|it| it.error_len().is_none() && start.len() >= 1 << 20);
    // What is around a declaration, and the word before the name.
    let (open, word, close) = match kind.subtype() {
        mime::HTML => ("<meta", "charset", '>'),
        mime::XML => ("<?xml", "encoding", '>'),
        mime::CSS => ("@", "charset", ';'),
        _ => return is_utf8,
    };
    let head = start[..start.len().min(DECLARATION_LEN)].to_ascii_lowercase();
    let head = String::from_utf8_lossy(&head);
    let tags = head.split(open).skip(1).flat_map(|it| it.split(close).next());
    let values = tags.flat_map(|it| it.split(word).skip(1)).map(str::trim_start);
    let mut names = values
        .filter(|it| it.starts_with(['=', '"', '\'']))
        .map(|it| it.trim_start_matches(['=', ' ', '"', '\'']));
    is_utf8
        && !start.is_ascii()
        && names.all(|it| it.starts_with("utf-8") || it.starts_with("utf8"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_charset_is_sent_only_for_utf_8_that_names_no_other() {
        for (name, text, expected) in [
            ("a.css", "a::after { content: '→' }".as_bytes(), true),
            ("a.css", b"a { color: red }", false),
            ("a.css", "@charset \"iso-8859-1\"; /* é */".as_bytes(), false),
            ("a.html", "<p>On charset and encoding: é".as_bytes(), true),
            ("a.html", "<meta charset=UTF-8>é".as_bytes(), true),
            ("a.html", "<meta content='text/html; charset = windows-1252'>é".as_bytes(), false),
            ("a.html", "<code>open(f, encoding='latin-1')</code> é".as_bytes(), true),
            ("a.css", "/* data:font/woff;charset=binary → */".as_bytes(), true),
            ("a.xml", "<?xml version='1.0'?><a encoding='base64'>é".as_bytes(), true),
            ("a.html", b"caf\xe9", false),
            ("a.xml", "<?xml version='1.0' encoding='Shift_JIS'?>é".as_bytes(), false),
            ("a.txt", b"charset=latin1", true),
            ("a.txt", b"caf\xe9", false),
            ("a.js", b"\xff\xfea\0", false),
        ] {
            assert_eq!(
                needs_charset(&media_type(name.as_bytes()), text),
                expected,
                "{name} {text:?}"
            );
        }
    }

    #[test]
    fn every_correction_is_a_valid_type() {
        for (kind, extensions) in CORRECTIONS {
            assert_eq!(media_type(format!("a.{}", extensions[0].to_uppercase()).as_bytes()), kind);
        }
    }
}
