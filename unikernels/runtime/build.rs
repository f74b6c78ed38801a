//! Puts the guest's linker scripts on the link path, with empty stand-ins for the C libraries that
//! `std` asks the linker for. The runtime defines the functions that `std` calls in them.

use std::{env, error::Error, fs, path::PathBuf};

const C_LIBRARIES: [&str; 7] = ["c", "dl", "gcc_s", "m", "pthread", "rt", "util"];
const EMPTY_ARCHIVE: &str = "!<arch>\n";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=link");
    // A host test that uses this crate needs the real libraries.
    if env::var_os("CARGO_FEATURE_GUEST").is_some() {
        let out = PathBuf::from(env::var("OUT_DIR")?);
        for name in C_LIBRARIES {
            fs::write(out.join(format!("lib{name}.a")), EMPTY_ARCHIVE)?;
        }
        println!("cargo::rustc-link-search=native={}", out.display());
        println!("cargo::rustc-link-search={}/link", env::var("CARGO_MANIFEST_DIR")?);
    }
    Ok(())
}
