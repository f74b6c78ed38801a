//! Compiles the stock unikernel, which the `pinnace` binary carries.

use std::{env, error::Error, fs, path::PathBuf};

/// What the unikernel is made from, relative to the workspace.
const SOURCES: [&str; 15] = [
    "Cargo.lock",
    "Cargo.toml",
    "drivers/dma",
    "drivers/ixgbe",
    "drivers/ring",
    "drivers/virtio",
    "images/archive",
    "netstack/stack",
    "netstack/tcp",
    "netstack/time",
    "tender/abi",
    "tender/x86",
    "unikernels/http",
    "unikernels/runtime",
    "unikernels/web",
];

fn main() -> Result<(), Box<dyn Error>> {
    let workspace = PathBuf::from(env::var("CARGO_MANIFEST_DIR")?).join("../..");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    for source in SOURCES {
        println!("cargo::rerun-if-changed={}", workspace.join(source).display());
    }
    // Cargo holds a lock on its own folder. One beside it serves every profile.
    let target = out.ancestors().nth(4).unwrap_or(&out).join("guests");
    let binaries = pinnace_compile::compile(&workspace, &["pinnace-web"], &target)?;
    fs::copy(binaries.join("web"), out.join("web"))?;
    Ok(())
}
