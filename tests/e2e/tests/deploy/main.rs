//! What an operator does around an image: projects, containers, the package, and large sites.

#![cfg(test)]

mod container;
mod host;
mod large;
mod project;
mod services;

use std::path::{Path, PathBuf};

/// A file of the repository.
fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}
