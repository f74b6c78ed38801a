//! Converts between the paths of URLs and those of the archive.

use alloc::vec::Vec;
use core::fmt;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};

/// Decodes `target` into `path`, with dot segments and repeated slashes resolved. The result
/// has no leading slash, and ends in one if a folder is meant. `None` if it climbs out of
/// the root or holds a NUL.
pub fn resolve(target: &str, path: &mut Vec<u8>) -> Option<()> {
    path.clear();
    // Most targets have nothing to decode or to resolve.
    let needs_work = |&[before, byte]: &[u8; 2]| {
        byte <= b'/' && matches!([before, byte], [_, b'%' | 0] | [b'/', b'/' | b'.'])
    };
    if let whole @ [b'/', plain @ ..] = target.as_bytes()
        && !whole.array_windows().any(needs_work)
    {
        path.extend_from_slice(plain);
        return Some(());
    }
    let mut start = 0;
    for byte in percent_decode_str(target) {
        match byte {
            0 => return None,
            b'/' => {
                if resolve_segment(path, start)? {
                    path.push(b'/');
                }
                start = path.len();
            }
            _ => path.push(byte),
        }
    }
    resolve_segment(path, start).map(drop)
}

/// Resolves the last segment of `path`, which starts at `start`, if it is empty, `.` or `..`.
/// Returns true if it is an ordinary name instead, and `None` if it climbs out of the root.
fn resolve_segment(path: &mut Vec<u8>, start: usize) -> Option<bool> {
    let end = match &path[start..] {
        b"" | b"." => start,
        b".." => path[..start.checked_sub(1)?]
            .iter()
            .rposition(|&byte| byte == b'/')
            .map_or(0, |slash| slash + 1),
        _ => return Some(true),
    };
    path.truncate(end);
    Some(false)
}

/// What follows the last slash.
pub fn file_name(path: &[u8]) -> &[u8] {
    path.rsplit(|&byte| byte == b'/').next().unwrap_or(path)
}

/// A decoded path as it is written in a URL.
pub fn encode(path: &[u8]) -> impl fmt::Display {
    const ESCAPED: &AsciiSet =
        &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    percent_encode(path, ESCAPED)
}

/// The URL of a folder below `prefix`, with its trailing slash.
pub struct FolderUrl<'a> {
    pub prefix: &'a str,
    pub folder: &'a [u8],
    pub query: Option<&'a str>,
}

impl fmt::Display for FolderUrl<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut parts =
            [self.prefix.as_bytes(), self.folder].into_iter().filter(|it| !it.is_empty());
        parts.try_for_each(|part| write!(out, "/{}", encode(part)))?;
        out.write_str("/")?;
        self.query.map_or(Ok(()), |query| write!(out, "?{query}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn targets_resolve_inside_the_root_or_not_at_all() {
        for (target, expected) in [
            ("/", Some("")),
            ("//a///b", Some("a/b")),
            ("/a/./b/../c/", Some("a/c/")),
            ("/a/b/..", Some("a/")),
            ("/a/%2e%2E", Some("")),
            ("/.../..a", Some(".../..a")),
            ("/100%25+%zz", Some("100%+%zz")),
            ("/..", None),
            ("/a/..%2f..%2fb", None),
            ("/a%00", None),
        ] {
            let mut path = Vec::new();
            let resolved = resolve(target, &mut path).map(|()| &path[..]);
            assert_eq!(resolved, expected.map(str::as_bytes), "{target}");
        }
    }
}
