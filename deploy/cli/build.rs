//! Builds what the `pinnace` binary embeds: the stock unikernels, the static tender, and the
//! sources that a user's own unikernel is compiled with.

use std::{
    env,
    error::Error,
    fs, io,
    path::{Path, PathBuf},
};

use pinnace_compile::{Linkage, embedded};

/// The sources of a guest, relative to the workspace.
const GUEST_SOURCES: &[&str] = &[
    "Cargo.lock",
    "Cargo.toml",
    "LICENSE-APACHE",
    "LICENSE-MIT",
    "drivers/dma",
    "drivers/gigabit",
    "drivers/intel",
    "drivers/ixgbe",
    "drivers/list",
    "drivers/ring",
    "drivers/virtio",
    "netstack/discovery",
    "netstack/dns",
    "netstack/stack",
    "netstack/tcp",
    "netstack/time",
    "netstack/wire",
    "images/abi",
    "images/keys",
    "images/settings",
    "netstack/metrics",
    "drivers/x86",
    "unikernels/acme",
    "unikernels/aead",
    "unikernels/client",
    "unikernels/http",
    "unikernels/runtime",
    "unikernels/service",
    "unikernels/tls",
    "unikernels/tower",
    "unikernels/web",
];

/// The further sources of the static tender.
const TENDER_SOURCES: &[&str] = &[
    "deploy/embedded",
    "deploy/launch",
    "drivers/linux",
    "drivers/output",
    "drivers/sandbox",
    "drivers/vfio",
    "images/format",
    "netstack/attach",
    "tender",
];

fn main() -> Result<(), Box<dyn Error>> {
    let workspace = PathBuf::from(env::var("CARGO_MANIFEST_DIR")?).join("../..");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    for source in GUEST_SOURCES.iter().chain(TENDER_SOURCES) {
        println!("cargo::rerun-if-changed={}", workspace.join(source).display());
    }
    // Linting needs the files to exist, and nothing in them.
    println!("cargo::rerun-if-env-changed=PINNACE_CARRY_NOTHING");
    if env::var_os("PINNACE_CARRY_NOTHING").is_some() {
        ["web", "web-tls", "web-full", "tender"]
            .iter()
            .try_for_each(|name| fs::write(out.join(name), ""))?;
        return Ok(fs::write(out.join("sources.rs"), "&[]")?);
    }
    // Cargo locks its own target folder, so these are built in one beside it, for every profile.
    let target = out.ancestors().nth(4).unwrap_or(&out).join("embedded");
    for name in ["web", "web-tls", "web-full"] {
        fs::copy(embedded(&workspace, name, Linkage::Guest, &target)?, out.join(name))?;
    }
    let tender = embedded(&workspace, "pinnace-tender", Linkage::Static, &target).map_err(|error| {
        format!("{error}; the tender needs the static C library, which is in libc6-dev or glibc-static")
    });
    fs::copy(tender?, out.join("tender"))?;

    let mut entries = Vec::new();
    GUEST_SOURCES
        .iter()
        .try_for_each(|source| list_sources(&workspace, Path::new(source), &mut entries))?;
    entries.sort();
    Ok(fs::write(out.join("sources.rs"), format!("&[{}]", entries.concat()))?)
}

/// Adds an `include_bytes!` entry for each file under `path`, apart from tests.
fn list_sources(workspace: &Path, path: &Path, entries: &mut Vec<String>) -> io::Result<()> {
    let absolute = workspace.join(path);
    if !absolute.is_dir() {
        entries.push(format!("({path:?}, include_bytes!({absolute:?})),\n"));
    } else if !path.ends_with("tests") {
        for entry in absolute.read_dir()? {
            list_sources(workspace, &path.join(entry?.file_name()), entries)?;
        }
    }
    Ok(())
}
