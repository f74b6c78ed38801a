//! Lets the linker find `pinnace-guest.ld`, wherever this crate's source is.

fn main() {
    println!("cargo::rustc-link-search={}/link", env!("CARGO_MANIFEST_DIR"));
    println!("cargo::rerun-if-changed=link");
}
