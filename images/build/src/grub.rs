//! What an ISO and a disk share: the files that GRUB boots from, and running the user's own tools.

use std::{
    fs::{self, File},
    io::{self, Seek},
    path::Path,
    process::{Command, Stdio},
};

use crate::error::Error;

/// With no tender the whole image is loaded into one piece of memory below 4 GiB.
const MAX_LEN: u64 = 1 << 30;

/// Checks that an image of `len` bytes can boot by itself.
pub fn check_len(len: u64) -> Result<(), Error> {
    if len > MAX_LEN { Err(Error::TooLargeToBoot(len)) } else { Ok(()) }
}

/// Puts the image and GRUB's script under `root`. `arguments` become the guest's command line, and hold
/// no quote.
pub fn lay_out(image: &mut File, arguments: &[String], root: &Path) -> io::Result<()> {
    let script = format!(
        "if serial --unit=0 --speed=115200; then terminal_output --append serial; fi\n\
         echo 'Starting Pinnace.'\n\
         if multiboot2 /boot/pinnace.img {}; then\n\
         \x20   if [ $grub_platform = efi ]; then insmod efi_gop; else set gfxpayload=text; fi\n\
         \x20   boot\n\
         fi\n\
         echo 'error: the image could not be loaded; give the machine at least {} MiB of memory'\n\
         sleep --interruptible 86400\n",
        Vec::from_iter(arguments.iter().map(|word| format!("'{word}'"))).join(" "),
        // Room for the image twice, and for UEFI firmware.
        2 * (image.metadata()?.len() >> 20) + 128,
    );
    fs::create_dir_all(root.join("boot/grub"))?;
    fs::write(root.join("boot/grub/grub.cfg"), &script)?;
    image.rewind()?;
    io::copy(image, &mut File::create(root.join("boot/pinnace.img"))?).map(drop)
}

/// Runs a tool, and returns what it printed.
pub fn run(command: &mut Command) -> Result<String, Error> {
    let program = command.get_program().display().to_string();
    let output = command
        .stdin(Stdio::null())
        .output()
        .map_err(|error| Error::BootTool(format!("cannot run {program}: {error}")))?;
    if output.status.success() {
        return Ok(String::from_utf8_lossy(&output.stdout).into());
    }
    let stderr = String::from_utf8_lossy(&output.stderr);
    Err(Error::BootTool(format!(
        "{program} failed: {:?}",
        stderr.lines().rfind(|line| !line.is_empty()).unwrap_or_default()
    )))
}
