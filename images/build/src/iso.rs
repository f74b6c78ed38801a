//! Wraps an image in a hybrid ISO, by running the user's own GRUB tools.

use std::{
    fs::{self, File},
    io::{self, Seek},
    path::Path,
    process::{Command, Stdio},
};

use crate::error::Error;

/// With no tender the whole image is loaded into one piece of memory below 4 GiB.
const MAX_LEN: u64 = 1 << 30;

pub fn check_len(len: u64) -> Result<(), Error> {
    if len > MAX_LEN { Err(Error::TooLargeToBoot(len)) } else { Ok(()) }
}

/// Writes the ISO to `out`, whose name in messages is `name`.
///
/// `arguments` become the guest's command line. They are words that GRUB takes as they are.
pub fn write(mut image: File, arguments: &[String], out: &Path, name: &Path) -> Result<(), Error> {
    let failed = |error| Error::Write(name.into(), error);
    let len = image.metadata().map_err(failed)?.len();
    check_len(len)?;
    let root = tempfile::tempdir().map_err(failed)?;
    let script = format!(
        "serial --unit=0 --speed=115200\n\
         terminal_output --append serial\n\
         echo 'Starting Pinnace. Its console is the first serial port.'\n\
         if multiboot2 /boot/pinnace.img {}; then boot; fi\n\
         echo 'error: the image could not be loaded; give the machine at least {} MiB of memory'\n\
         sleep --interruptible 86400\n",
        arguments.join(" "),
        // Room for the image twice, and for UEFI firmware.
        2 * (len >> 20) + 128,
    );
    let mut lay_out = || -> io::Result<u64> {
        fs::create_dir_all(root.path().join("boot/grub"))?;
        fs::write(root.path().join("boot/grub/grub.cfg"), &script)?;
        image.rewind()?;
        io::copy(&mut image, &mut File::create(root.path().join("boot/pinnace.img"))?)
    };
    lay_out().map_err(failed)?;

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
        Some(firmware) => Err(Error::Iso(format!("GRUB has no files for {firmware}"))),
        None => Ok(()),
    }
}

fn run(command: &mut Command) -> Result<String, Error> {
    let program = command.get_program().display().to_string();
    let output = command
        .stdin(Stdio::null())
        .output()
        .map_err(|error| Error::Iso(format!("cannot run {program}: {error}")))?;
    if output.status.success() {
        return Ok(String::from_utf8_lossy(&output.stdout).into());
    }
    let stderr = String::from_utf8_lossy(&output.stderr);
    Err(Error::Iso(format!(
        "{program} failed: {:?}",
        stderr.lines().rfind(|line| !line.is_empty()).unwrap_or_default()
    )))
}
