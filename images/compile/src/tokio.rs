//! Refuses a project that uses a part of tokio which cannot work in a guest, and says why. It would
//! otherwise fail to link with no explanation, or panic at the first request that reaches that part.

use std::{fmt, process::Command};

/// The features that cannot work, each with the reason and the remedy.
const FEATURES: [(&str, &str); 7] = [
    ("full", "it includes files, processes, signals and threads, and an image has none of those"),
    ("fs", "an image has no files; serve them with SiteService, or embed them with include_bytes!"),
    ("io-std", "it needs threads, and an image has one; print with println!"),
    ("parking_lot", "its locks would block the image's only thread, and with it the network"),
    ("process", "an image has no other processes"),
    (
        "rt-multi-thread",
        "an image has one thread; use pinnace_service::main! in place of #[tokio::main]",
    ),
    (
        "signal",
        "an image gets no signals; the server drains by itself, and is_draining() tells of that",
    ),
];

/// Source files of tokio whose paths a program holds, for panic messages, only if it can reach their
/// code. Their features cannot be refused, since axum turns those on.
const SOURCES: [(&str, &str, &str); 2] = [
    (
        "/src/runtime/io/registration.rs",
        "tokio::net",
        "an image has no kernel sockets; listen with serve_service, and connect with pinnace_service::net",
    ),
    (
        "/src/runtime/blocking/schedule.rs",
        "tokio's spawn_blocking",
        "an image has one thread; call the function directly",
    ),
];

/// A part of tokio's message when there is no runtime, which any use of its tasks or timers can reach.
const NEEDS_RUNTIME: &str = "there is no reactor running";

/// A use of tokio that cannot work in an image.
#[derive(Debug, PartialEq, Eq)]
pub enum Unsupported {
    /// A feature is turned on. The text says why that cannot work.
    Feature(&'static str, &'static str),
    /// The program can reach this part. The text says why that cannot work.
    Part(&'static str, &'static str),
    /// The program uses tasks or timers, and nothing runs them.
    NoRuntime,
}

impl fmt::Display for Unsupported {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Feature(name, why) => write!(
                out,
                "tokio's feature `{name}` cannot work here: {why}. Keep to io-util, macros, rt, sync and time; \
                 `cargo tree -e features -i tokio` shows what turns on the others"
            ),
            Self::Part(name, why) => {
                write!(
                    out,
                    "the program or one of its crates uses {name}, which cannot work here: {why}"
                )
            }
            Self::NoRuntime => out.write_str(
                "the program uses tokio's tasks or timers, and nothing would run them; \
                 in Cargo.toml, give pinnace-service features = [\"tokio\"]",
            ),
        }
    }
}

impl std::error::Error for Unsupported {}

/// Checks the features of tokio before anything is compiled. `tree` is the project's `cargo tree`.
pub fn check_features(mut tree: Command) -> Result<(), Unsupported> {
    tree.args(["--edges=normal,no-proc-macro", "--prefix=none", "--format={lib} {f}"]);
    // If this fails, so will the build, which says why.
    let listing = tree.output().map(|output| output.stdout).unwrap_or_default();
    let listing = String::from_utf8_lossy(&listing);
    let features = listing.lines().find_map(|line| line.strip_prefix("tokio "));
    let is_on = |name| features.unwrap_or_default().split([',', ' ']).any(|it| it == name);
    FEATURES
        .iter()
        .find(|(name, _)| is_on(*name))
        .map_or(Ok(()), |(name, why)| Err(Unsupported::Feature(name, why)))
}

/// Checks the `constants` of a linked program, which `has_runtime` for tokio or not.
pub fn check_program(constants: &[u8], has_runtime: bool) -> Result<(), Unsupported> {
    let text = String::from_utf8_lossy(constants);
    let reaches = |path| {
        let is_version = |it: char| it.is_ascii_digit() || it == '.';
        text.match_indices(path).any(|(at, _)| {
            text[..at].trim_end_matches(is_version).trim_end_matches('-').ends_with("/tokio")
        })
    };
    match SOURCES.iter().find(|(path, ..)| reaches(*path)) {
        Some((_, name, why)) => Err(Unsupported::Part(name, why)),
        None if !has_runtime && text.contains(NEEDS_RUNTIME) => Err(Unsupported::NoRuntime),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_tokio_s_own_sources_count() {
        let [net, blocking] = SOURCES.map(|(path, ..)| format!("crates/tokio-1.55.0{path}"));
        for (constants, has_runtime, words) in [
            (net.as_str(), true, "tokio::net"),
            ("vendor/tokio/src/runtime/io/registration.rs", true, "tokio::net"),
            (&blocking, true, "spawn_blocking"),
            (NEEDS_RUNTIME, false, "features = [\"tokio\"]"),
        ] {
            let error = check_program(constants.as_bytes(), has_runtime).unwrap_err().to_string();
            assert!(error.contains(words), "{error}");
        }
        assert_eq!(check_program(net.replace("tokio", "other").as_bytes(), false), Ok(()));
        assert_eq!(check_program(NEEDS_RUNTIME.as_bytes(), true), Ok(()));
    }
}
