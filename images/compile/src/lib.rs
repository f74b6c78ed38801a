//! Compiles guests and the static tender with stable Rust and its host target, by running cargo.
//!
//! The flags live here and not in `.cargo/config.toml`, which `cargo install --git`
//! ignores. The same sources and compiler give the same bytes in any folder.

#![forbid(unsafe_code)]

use std::{
    env, io,
    path::{Path, PathBuf},
    process::{Command, ExitStatus, Stdio},
};

use serde_json::Value;

/// Naming the target keeps a guest's flags away from build scripts and macros.
const TARGET: &str = "x86_64-unknown-linux-gnu";

const GUEST_FLAGS: &[&str] = &[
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

/// Why a program was not compiled.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Cargo did not start.
    #[error("cannot run cargo: {0}; install Rust with rustup")]
    Start(#[from] io::Error),
    /// Cargo failed, and has said why.
    #[error("cargo could not compile it ({0}); what it printed is above")]
    Failed(ExitStatus),
    /// The crate has not one program, but this many.
    #[error("the crate has {0} programs; give it one `[[bin]]`")]
    Programs(usize),
}

/// Compiles the binaries of `packages` in `workspace` with their `guest` feature, and
/// returns the folder under `target` that holds them.
pub fn guests(workspace: &Path, packages: &[&str], target: &Path) -> Result<PathBuf, Error> {
    let mut cargo = cargo(workspace, GUEST_FLAGS);
    cargo.args(["--locked", "--features=guest", "--profile=guest", "--target-dir"]).arg(target);
    cargo.args(packages.iter().flat_map(|package| ["--package", package]));
    programs(cargo).map(|_| target.join(TARGET).join("guest"))
}

/// Compiles the tender so that it needs no other file, and returns its path.
pub fn static_tender(workspace: &Path, target: &Path) -> Result<PathBuf, Error> {
    let mut cargo = cargo(workspace, &["-Ctarget-feature=+crt-static"]);
    cargo
        .args(["--locked", "--package=pinnace-launch", "--profile=tender", "--target-dir"])
        .arg(target);
    only(programs(cargo)?)
}

/// Compiles a user's crate as a guest, and returns its program's path.
pub fn project(folder: &Path) -> Result<PathBuf, Error> {
    let mut cargo = cargo(folder, GUEST_FLAGS);
    cargo.arg("--release");
    only(programs(cargo)?)
}

fn cargo(folder: &Path, flags: &[&str]) -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.current_dir(folder).args([
        "build",
        "--bins",
        "--target",
        TARGET,
        "--message-format=json-render-diagnostics",
    ]);
    for (name, _) in env::vars_os() {
        if name.to_str().is_some_and(|name| SCRUBBED.iter().any(|prefix| name.starts_with(prefix)))
        {
            cargo.env_remove(name);
        }
    }
    let flags: Vec<_> = flags.iter().copied().map(String::from).chain(remappings()).collect();
    cargo.env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
    cargo
}

fn programs(mut cargo: Command) -> Result<Vec<PathBuf>, Error> {
    let output = cargo.stdin(Stdio::null()).stderr(Stdio::inherit()).output()?;
    let messages = output
        .stdout
        .split(|&byte| byte == b'\n')
        .filter_map(|line| serde_json::from_slice::<Value>(line).ok());
    let programs = messages.filter_map(|message| message["executable"].as_str().map(PathBuf::from));
    if output.status.success() { Ok(programs.collect()) } else { Err(Error::Failed(output.status)) }
}

fn only(programs: Vec<PathBuf>) -> Result<PathBuf, Error> {
    <[_; 1]>::try_from(programs).map(|[program]| program).map_err(|all| Error::Programs(all.len()))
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
