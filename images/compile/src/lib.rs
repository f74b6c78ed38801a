//! Compiles guests with stable Rust and its host target, by running cargo.
//!
//! The flags live here and not in `.cargo/config.toml`, which `cargo install --git`
//! ignores. The same sources and compiler give the same bytes in any folder.

#![forbid(unsafe_code)]

use std::{
    env, io,
    path::{Path, PathBuf},
    process::{Command, ExitStatus},
};

/// Naming the target keeps a guest's flags away from build scripts and macros.
const TARGET: &str = "x86_64-unknown-linux-gnu";

const FLAGS: [&str; 8] = [
    "-Crelocation-model=static",
    "-Clink-arg=-nostartfiles",
    "-Clink-arg=-nostdlib",
    "-Clink-arg=-static",
    "-Clink-arg=-no-pie",
    "-Clink-arg=-Wl,--build-id=none",
    "-Clink-arg=-Wl,-z,norelro",
    "-Clink-arg=-Wl,-T,pinnace-guest.ld",
];

/// Variables that would carry the caller's compiler settings into the guest.
const SCRUBBED: [&str; 7] = [
    "CARGO_BUILD_",
    "CARGO_PROFILE_",
    "CARGO_TARGET_",
    "CARGO_INCREMENTAL",
    "RUSTFLAGS",
    "RUSTC_WRAPPER",
    "RUSTC_WORKSPACE_WRAPPER",
];

/// Why a guest was not compiled.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Cargo did not start.
    #[error("cannot run cargo: {0}; install Rust with rustup")]
    Start(#[from] io::Error),
    /// Cargo failed, and has said why.
    #[error("cargo could not compile the guest ({0})")]
    Failed(ExitStatus),
}

/// Compiles the binaries of `packages` in `workspace` with their `guest` feature, and
/// returns the folder under `target` that holds them.
pub fn compile(workspace: &Path, packages: &[&str], target: &Path) -> Result<PathBuf, Error> {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.current_dir(workspace).args([
        "build",
        "--locked",
        "--bins",
        "--features=guest",
        "--profile=guest",
    ]);
    cargo.args(["--target", TARGET]).arg("--target-dir").arg(target);
    cargo.args(packages.iter().flat_map(|package| ["--package", package]));
    for (name, _) in env::vars_os() {
        if name.to_str().is_some_and(|name| SCRUBBED.iter().any(|prefix| name.starts_with(prefix)))
        {
            cargo.env_remove(name);
        }
    }
    cargo.env(
        "CARGO_ENCODED_RUSTFLAGS",
        [&FLAGS.map(String::from)[..], &remappings()].concat().join("\x1f"),
    );
    match cargo.stdout(io::stderr()).status()? {
        status if status.success() => Ok(target.join(TARGET).join("guest")),
        status => Err(Error::Failed(status)),
    }
}

/// Panic messages hold source paths. The workspace's are relative already; this takes
/// the user's home and the registry's name out of the rest.
fn remappings() -> Vec<String> {
    let home = env::var_os("CARGO_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".cargo")));
    let registries = home
        .and_then(|home| home.join("registry/src").read_dir().ok())
        .into_iter()
        .flatten()
        .flatten();
    let mut flags: Vec<_> = registries
        .map(|registry| format!("--remap-path-prefix={}=crates", registry.path().display()))
        .collect();
    flags.sort();
    flags
}
