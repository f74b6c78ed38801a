//! Wraps an image in a hybrid ISO, by running the user's own GRUB tools.

use std::{fs::File, path::Path, process::Command};

use crate::{
    error::Error,
    grub::{self, run},
};

/// Writes the ISO to `out`, whose name in messages is `name`.
pub fn write(mut image: File, arguments: &[String], out: &Path, name: &Path) -> Result<(), Error> {
    let failed = |error| Error::Write(name.into(), error);
    let root = tempfile::tempdir().map_err(failed)?;
    grub::lay_out(&mut image, arguments, root.path()).map_err(failed)?;
    let out = std::path::absolute(out).map_err(failed)?;
    run(Command::new("grub-mkrescue")
        .args(["--fonts=", "--locales=", "--themes=", "-o"])
        .arg(&out)
        .arg(root.path()))?;
    // GRUB leaves out a kind of firmware whose files it lacks, and does not say so.
    let report =
        run(Command::new("xorriso").arg("-indev").arg(&out).args(["-report_el_torito", "plain"]))?;
    match ["BIOS", "UEFI"].into_iter().find(|firmware| {
        !report.lines().any(|line| line.contains("boot img") && line.contains(firmware))
    }) {
        Some(firmware) => Err(Error::BootTool(format!("GRUB has no files for {firmware}"))),
        None => Ok(()),
    }
}
