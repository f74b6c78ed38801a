//! Compiles guests and the static tender with stable Rust and its host target, by running cargo.
//!
//! The flags live here and not in `.cargo/config.toml`, which `cargo install --git`
//! ignores. The same sources and compiler give the same bytes in any folder.

#![forbid(unsafe_code)]

#[cfg(feature = "project")]
mod tokio;

use std::{
    env, fs, io,
    path::{Path, PathBuf},
    process::{Command, ExitStatus, Stdio},
};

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
    /// The target folder cannot be written.
    #[error("cannot write {0:?}: {1}")]
    Write(PathBuf, io::Error),
    /// Cargo failed, and has said why.
    #[error("cargo could not compile it ({0}); what it printed is above")]
    Failed(ExitStatus),
    /// The crate has this many programs, and not exactly one.
    #[error("the crate has {0} programs; give it one `[[bin]]`")]
    Programs(usize),
    /// The program that cargo made cannot be read.
    #[error("cannot read {0:?}: {1}")]
    Read(PathBuf, io::Error),
    /// The project uses a part of tokio that cannot work in an image.
    #[cfg(feature = "project")]
    #[error(transparent)]
    Tokio(#[from] tokio::Unsupported),
}

/// Compiles the binaries of `packages` in `workspace` with their `guest` feature, and
/// returns the folder under `target` that holds them.
pub fn guests(workspace: &Path, packages: &[&str], target: &Path) -> Result<PathBuf, Error> {
    let mut cargo = cargo("build", workspace, guest_flags(target)?);
    cargo.args(["--bins", "--locked", "--features=guest", "--profile=guest", "--target-dir"]);
    cargo.arg(target).args(packages.iter().flat_map(|package| ["--package", package]));
    run(cargo).map(|_| target.join(TARGET).join("guest"))
}

/// What a program that the command embeds is linked as.
#[derive(Clone, Copy)]
pub enum Linkage {
    /// A guest, with no C library.
    Guest,
    /// A Linux program that needs no other file.
    Static,
}

/// Compiles one program of `pinnace-embedded`, and returns its path.
///
/// Only the program itself gets the flags of its linkage, so all share their compiled dependencies.
/// Those hold no machine code, which link-time optimisation generates under the program's flags.
pub fn embedded(
    workspace: &Path,
    name: &str,
    linkage: Linkage,
    target: &Path,
) -> Result<PathBuf, Error> {
    let mut cargo = cargo("rustc", workspace, Vec::new());
    cargo.args(["--locked", "--package=pinnace-embedded", "--features=guest", "--profile=guest"]);
    cargo.args(["--bin", name, "--target-dir"]).arg(target).arg("--");
    match linkage {
        Linkage::Guest => cargo.args(guest_flags(target)?),
        Linkage::Static => {
            cargo.args(["-Ctarget-feature=+crt-static", "-Copt-level=1", "-Cstrip=symbols"])
        }
    };
    run(cargo).map(|_| target.join(TARGET).join("guest").join(name))
}

/// Compiles a user's crate as a guest, with these features, and returns its program's path.
#[cfg(feature = "project")]
pub fn project(folder: &Path, features: &[&str]) -> Result<PathBuf, Error> {
    use object::{Object, ObjectSection};

    let flags = guest_flags(&folder.join("target"))?;
    let [tree, mut build] = ["tree", "build"].map(|subcommand| {
        let mut cargo = cargo(subcommand, folder, flags.clone());
        cargo.args(features.iter().flat_map(|feature| ["--features", feature]));
        cargo
    });
    tokio::check_features(tree)?;
    build.args(["--bins", "--release", "--message-format=json-render-diagnostics"]);
    let output = run(build)?;
    let lines = output.split(|&byte| byte == b'\n');
    let messages = Vec::from_iter(lines.flat_map(serde_json::from_slice::<serde_json::Value>));
    let programs = Vec::from_iter(
        messages.iter().filter_map(|it| it["executable"].as_str().map(PathBuf::from)),
    );
    let [program] = <[_; 1]>::try_from(programs).map_err(|all| Error::Programs(all.len()))?;

    let has_runtime = messages.iter().any(|it| {
        it["target"]["name"] == "pinnace_service"
            && it["features"].as_array().is_some_and(|all| all.contains(&"tokio".into()))
    });
    let bytes = fs::read(&program).map_err(|error| Error::Read(program.clone(), error))?;
    // A program that is no ELF file is refused when it is packed.
    let elf = object::File::parse(&*bytes).ok();
    let constants = elf.as_ref().and_then(|elf| elf.section_by_name(".rodata")?.data().ok());
    tokio::check_program(constants.unwrap_or_default(), has_runtime)?;
    Ok(program)
}

/// The flags of a guest. `std` asks the linker for C libraries, so this puts empty ones in a folder
/// under `target`, and the runtime defines the functions that `std` calls in them.
fn guest_flags(target: &Path) -> Result<Vec<String>, Error> {
    const EMPTY_ARCHIVE: &str = "!<arch>\n";
    let folder = target.join("empty-libraries");
    let write = || {
        fs::create_dir_all(&folder)?;
        for name in ["c", "dl", "gcc_s", "m", "pthread", "rt", "util"] {
            let path = folder.join(format!("lib{name}.a"));
            // Another build may be reading it.
            if !path.exists() {
                fs::write(path, EMPTY_ARCHIVE)?;
            }
        }
        folder.canonicalize()
    };
    let folder = write().map_err(|error| Error::Write(folder.clone(), error))?;
    let search = format!("-Lnative={}", folder.display());
    Ok(GUEST_FLAGS.iter().copied().map(String::from).chain([search]).collect())
}

/// A cargo command that compiles every crate with `flags`, and with none of the caller's.
fn cargo(subcommand: &str, folder: &Path, flags: Vec<String>) -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.current_dir(folder).args([subcommand, "--target", TARGET]);
    for (name, _) in env::vars_os() {
        if name.to_str().is_some_and(|name| SCRUBBED.iter().any(|prefix| name.starts_with(prefix)))
        {
            cargo.env_remove(name);
        }
    }
    cargo.env("CARGO_ENCODED_RUSTFLAGS", [flags, remappings()].concat().join("\x1f"));
    cargo
}

/// Runs cargo, and returns its standard output.
fn run(mut cargo: Command) -> Result<Vec<u8>, Error> {
    let output = cargo.stdin(Stdio::null()).stderr(Stdio::inherit()).output()?;
    if output.status.success() { Ok(output.stdout) } else { Err(Error::Failed(output.status)) }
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
