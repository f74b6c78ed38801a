//! Checks the source against the manual: the layout in `docs/architecture.md`, and the tables of
//! `docs/security.md`. A test of a table prints the rows to put there when it fails.

#![cfg(test)]

mod cycles;
mod layout;
mod suites;
mod syscalls;
mod unsafe_lines;

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use proc_macro2::{TokenStream, TokenTree};

fn repository_root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").canonicalize().unwrap()
}

/// What cargo says about the workspace's packages.
fn metadata() -> serde_json::Value {
    let mut cargo = Command::new(env!("CARGO"));
    cargo
        .args(["metadata", "--format-version=1", "--no-deps", "--offline"])
        .current_dir(repository_root());
    serde_json::from_slice(&cargo.output().unwrap().stdout).unwrap()
}

/// Every source file of the product, by its path from the repository's root.
fn sources() -> Vec<PathBuf> {
    fn walk(path: PathBuf) -> Vec<PathBuf> {
        match repository_root().join(&path).read_dir() {
            _ if path.file_stem().is_some_and(|name| name == "tests") => Vec::new(),
            Ok(entries) => {
                entries.flat_map(|entry| walk(path.join(entry.unwrap().file_name()))).collect()
            }
            Err(_) => Vec::from_iter(
                path.extension().is_some_and(|it| it == "rs" || it == "s").then_some(path),
            ),
        }
    }
    ["deploy", "drivers", "images", "netstack", "tender", "unikernels"]
        .into_iter()
        .flat_map(|it| walk(it.into()))
        .collect()
}

/// A file's text, without the unit tests at its end.
fn text(path: &Path) -> String {
    fs::read_to_string(repository_root().join(path))
        .unwrap()
        .split("\n#[cfg(test)]\nmod tests")
        .next()
        .unwrap()
        .into()
}

/// Calls `visitor` for each token, with the tokens that follow it in its group.
fn visit(tokens: TokenStream, visitor: &mut dyn FnMut(&[TokenTree])) {
    let tokens = Vec::from_iter(tokens);
    for (index, token) in tokens.iter().enumerate() {
        visitor(&tokens[index..]);
        if let TokenTree::Group(group) = token {
            visit(group.stream(), visitor);
        }
    }
}

/// The cells of the table under a heading of `docs/security.md`.
fn table(heading: &str) -> Vec<Vec<String>> {
    let page = fs::read_to_string(repository_root().join("docs/security.md")).unwrap();
    let lines =
        page.split_once(heading).unwrap().1.lines().skip_while(|line| !line.starts_with('|'));
    let rows = lines.take_while(|line| line.starts_with('|')).skip(2);
    rows.map(|row| row.trim_matches('|').split('|').map(|cell| cell.trim().into()).collect())
        .collect()
}
