//! The guest's environment variables, from `--env-file` and `--env`.
//!
//! The file has the syntax of a `.env` file, but nothing in it is expanded. The usual parsers put the
//! host's variables in place of `$NAME`, which would change a password and leak the host's own.

use std::{
    collections::BTreeMap,
    env,
    ffi::{OsStr, OsString},
    fs::File,
    io::{self, Read},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use pinnace_abi::MAX_ENVIRONMENT;

use crate::Error;

/// The longest file, with its comments.
const MAX_FILE_LEN: usize = 1 << 20;
const BAD_NAME: &str = "write NAME=VALUE, with a name of letters, digits, _, . and -";

/// The variables as the guest gets them. A later one replaces an earlier one of the same name.
pub fn encode(files: &[PathBuf], flags: &[OsString]) -> Result<Vec<u8>, Error> {
    let mut variables = BTreeMap::new();
    for path in files {
        let text = read(path).map_err(|error| Error::EnvFile(path.clone(), error.to_string()))?;
        let pairs = parse(&text)
            .map_err(|(line, why)| Error::EnvFile(path.clone(), format!("line {line}: {why}")))?;
        variables.extend(pairs.into_iter().map(|(name, value)| (name, OsString::from(value))));
    }
    for flag in flags {
        let mut parts = flag.as_bytes().splitn(2, |&byte| byte == b'=');
        let name = parts.next().and_then(|name| str::from_utf8(name).ok()).filter(|it| is_name(it));
        let name = name.ok_or_else(|| Error::Usage(format!("for --env, {BAD_NAME}")))?;
        let value =
            parts.next().map(|it| OsStr::from_bytes(it).into()).or_else(|| env::var_os(name));
        let unset = || Error::Usage(format!("{name} is not set here; write --env {name}=VALUE"));
        variables.insert(name.into(), value.ok_or_else(unset)?);
    }
    let entries =
        variables.iter().flat_map(|(name, value)| [name.as_bytes(), b"=", value.as_bytes(), b"\0"]);
    match Vec::from_iter(entries).concat() {
        bytes if bytes.len() <= MAX_ENVIRONMENT => Ok(bytes),
        _ => Err(Error::Usage(format!(
            "the environment variables may have {} KiB in all; give fewer",
            MAX_ENVIRONMENT >> 10
        ))),
    }
}

fn read(path: &Path) -> io::Result<String> {
    let text = io::read_to_string(File::open(path)?.take(MAX_FILE_LEN as u64 + 1))?;
    if text.len() > MAX_FILE_LEN {
        Err(io::Error::other("it is longer than 1 MiB"))
    } else {
        Ok(text)
    }
}

fn is_name(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|it| it.is_ascii_alphanumeric() || b"_.-".contains(&it))
}

/// The names and values in a file, or the number of a wrong line and its remedy. No error quotes the
/// file, which holds secrets.
fn parse(text: &str) -> Result<Vec<(String, String)>, (usize, &'static str)> {
    let (mut lines, mut pairs) =
        ((1..).zip(text.trim_start_matches('\u{feff}').lines()), Vec::new());
    while let Some((number, line)) = lines.next() {
        let line = line.trim_start();
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let pair = line
            .strip_prefix("export")
            .filter(|it| it.starts_with([' ', '\t']))
            .unwrap_or(line)
            .split_once('=');
        let (name, rest) =
            pair.filter(|(name, _)| is_name(name.trim())).ok_or((number, BAD_NAME))?;
        let value = match rest.trim_start().split_at_checked(1) {
            Some((quote @ ("\"" | "'"), first)) => {
                let further = lines.by_ref().map(|(_, line)| line);
                unquote(quote == "\"", [first].into_iter().chain(further))
                    .map_err(|why| (number, why))?
            }
            _ => {
                let comment = [" #", "\t#"].iter().filter_map(|mark| rest.find(mark)).min();
                rest[..comment.unwrap_or(rest.len())].trim().into()
            }
        };
        if value.contains('\0') {
            return Err((number, "a value cannot hold a zero byte"));
        }
        pairs.push((name.trim().into(), value));
    }
    Ok(pairs)
}

/// Reads a quoted value from as many `lines` as it takes. The first starts after the opening quote.
fn unquote<'a>(
    is_double: bool,
    lines: impl Iterator<Item = &'a str>,
) -> Result<String, &'static str> {
    let (mut value, quote) = (String::new(), if is_double { '"' } else { '\'' });
    for line in lines {
        let mut characters = line.chars().peekable();
        while let Some(character) = characters.next() {
            if character == quote {
                return match characters.find(|it| !it.is_whitespace()) {
                    None | Some('#') => Ok(value),
                    Some(_) => Err("text follows the closing quote; put the whole value in quotes"),
                };
            }
            let escaped =
                characters.next_if(|it| is_double && character == '\\' && "n\"\\$".contains(*it));
            value.push(escaped.map_or(character, |it| if it == 'n' { '\n' } else { it }));
        }
        value.push('\n');
    }
    Err("its quote is never closed")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_read_as_people_write_it_and_nothing_is_expanded() {
        for (text, value) in [
            ("A=b", "b"),
            ("\u{feff}# note\r\n\r\n  export A = b c \r\n", "b c"),
            ("A=", ""),
            ("A=$HOME${B}=\\n#1 # note", "$HOME${B}=\\n#1"),
            ("A=it's", "it's"),
            ("A=é", "é"),
            ("A=' \\n\" # ' # note", " \\n\" # "),
            ("A=\"\\n\\\"\\\\\\d$B\"", "\n\"\\\\d$B"),
            ("A=\"one\r\n\r\n# two\"\r\n", "one\n\n# two"),
        ] {
            assert_eq!(parse(text), Ok(vec![("A".into(), value.into())]), "{text:?}");
        }
    }

    #[test]
    fn a_wrong_line_is_named_by_its_number() {
        for (text, words) in [
            ("A", "NAME=VALUE"),
            ("A: b", "NAME=VALUE"),
            ("=b", "NAME=VALUE"),
            ("A B=c", "NAME=VALUE"),
            ("A=\"b\nC=d", "never closed"),
            ("A='b' c", "closing quote"),
            ("A=b\0", "zero byte"),
        ] {
            let (line, why) = parse(&format!("# note\n{text}")).unwrap_err();
            assert!(line == 2 && why.contains(words), "{text:?}: {line}, {why}");
        }
    }

    #[test]
    fn the_variables_may_have_128_kib() {
        let flags = |len| ["A=replaced".into(), format!("A={}", "b".repeat(len)).into()];
        assert_eq!(encode(&[], &flags(MAX_ENVIRONMENT - 3)).unwrap().len(), MAX_ENVIRONMENT);
        let error = encode(&[], &flags(MAX_ENVIRONMENT - 2)).unwrap_err().to_string();
        assert!(error.contains("128 KiB"), "{error}");
    }
}
