//! Makes a raw disk that boots an image on BIOS and on UEFI, with the user's own GRUB and mtools.
//!
//! The disk has a GPT with three partitions: GRUB's core for BIOS, an EFI system partition with GRUB
//! and the image, and an empty one for state. The same image and tools give the same bytes.

use std::{
    fs::{self, File},
    io::{self, Seek},
    os::unix::fs::FileExt,
    path::Path,
    process::Command,
};

use gptman::{GPT, GPTPartitionEntry};
use sha2::{Digest, Sha256};

use crate::{
    error::Error,
    grub::{self, run},
};

const SECTOR: u64 = 512;
/// The sectors in a mebibyte. Every partition starts on one, and the disk has a whole number.
const MIB: u64 = 2048;
const CORE_START: u64 = MIB;
const SYSTEM_START: u64 = 2 * MIB;
/// The system partition has this much besides the image, which is enough for FAT32's smallest size.
const SYSTEM_SPARE: u64 = 40 * MIB;
const STATE_LEN: u64 = 16 * MIB;

/// The partition types, in the byte order of the disk.
const BIOS_BOOT: [u8; 16] = *b"Hah!IdontNeedEFI";
const EFI_SYSTEM: [u8; 16] = 0x3bc9_3ec9_a000_4bba_11d2_f81f_c12a_7328_u128.to_le_bytes();

const BOOT_SECTOR: &str = "/usr/lib/grub/i386-pc/boot.img";
/// The bytes of the boot sector that come before the disk's signature and partitions.
const BOOT_CODE_LEN: usize = 440;
/// Where the boot sector has the sector of the core, and where the core has that of its own rest.
const CORE_POINTER: u64 = 0x5c;
const REST_POINTER: u64 = 500;
const MODULES: [&str; 10] = [
    "part_gpt",
    "fat",
    "normal",
    "multiboot2",
    "boot",
    "serial",
    "terminal",
    "echo",
    "sleep",
    "test",
];

/// Writes the disk to `out`, whose name in messages is `name`.
pub fn write(mut image: File, arguments: &[String], out: &Path, name: &Path) -> Result<(), Error> {
    let failed = |error| Error::Write(name.into(), error);
    let folder = tempfile::tempdir().map_err(failed)?;
    let (root, out) = (folder.path(), std::path::absolute(out).map_err(failed)?);
    grub::lay_out(&mut image, arguments, root).map_err(failed)?;
    fs::create_dir_all(root.join("EFI/BOOT")).map_err(failed)?;
    for (platform, module, file) in
        [("i386-pc", "biosdisk", "core.img"), ("x86_64-efi", "efi_gop", "EFI/BOOT/BOOTX64.EFI")]
    {
        let flags = ["-O", platform, "-p", "(,gpt2)/boot/grub", "-o", file, module];
        run(Command::new("grub-mkimage").current_dir(root).args(flags).args(MODULES))?;
    }
    let boot_sector = fs::read(BOOT_SECTOR)
        .map_err(|error| Error::BootTool(format!("cannot read {BOOT_SECTOR}: {error}")))?;

    let len = image.metadata().map_err(failed)?.len().div_ceil(SECTOR);
    let system_len = (len + len / 16).next_multiple_of(MIB) + SYSTEM_SPARE;
    let mut write_table = || {
        let mut disk = File::options().read(true).write(true).open(&out)?;
        partition(&mut disk, system_len, identity(&mut image, arguments)?)?;
        install_core(&disk, &boot_sector, &fs::read(root.join("core.img"))?)
    };
    write_table().map_err(failed)?;

    // mtools reads "@@" in a name as an offset, so it is given a link with a plain name.
    std::os::unix::fs::symlink(&out, root.join("disk")).map_err(failed)?;
    let mtools = |tool: &str, flags: &str| {
        let mut command = Command::new(tool);
        command.current_dir(root).envs([("SOURCE_DATE_EPOCH", "315532800"), ("TZ", "UTC")]);
        run(command
            .args(["-i", &format!("disk@@{}", SYSTEM_START * SECTOR)])
            .args(flags.split(' ')))
    };
    mtools(
        "mformat",
        &format!("-F -T {system_len} -h 64 -s 32 -H {SYSTEM_START} -N 0 -v PINNACE ::"),
    )?;
    mtools("mmd", "::EFI ::EFI/BOOT ::boot ::boot/grub")?;
    ["EFI/BOOT/BOOTX64.EFI", "boot/grub/grub.cfg", "boot/pinnace.img"]
        .into_iter()
        .try_for_each(|file| mtools("mcopy", &format!("{file} ::{file}")).map(drop))
}

/// A GUID that differs between disks that differ.
fn identity(image: &mut File, arguments: &[String]) -> io::Result<[u8; 16]> {
    let (mut hash, mut buffer) = (Sha256::new_with_prefix(arguments.join(" ")), vec![0; 1 << 16]);
    image.rewind()?;
    while let len @ 1.. = io::Read::read(image, &mut buffer)? {
        hash.update(&buffer[..len]);
    }
    let mut guid = [0; 16];
    guid.copy_from_slice(&hash.finalize()[..16]);
    // The version and the variant of a random GUID.
    (guid[7], guid[8]) = (guid[7] & 0x0f | 0x40, guid[8] & 0x3f | 0x80);
    Ok(guid)
}

/// Sizes the disk, and writes its partition table.
fn partition(disk: &mut File, system_len: u64, guid: [u8; 16]) -> io::Result<()> {
    let state_start = SYSTEM_START + system_len;
    // The last mebibyte holds the table's second copy.
    disk.set_len((state_start + STATE_LEN + MIB) * SECTOR)?;
    let mut table = GPT::new_from(disk, SECTOR, guid).map_err(io::Error::other)?;
    for (number, kind, start, len, name) in [
        (1, BIOS_BOOT, CORE_START, MIB, "grub"),
        (2, EFI_SYSTEM, SYSTEM_START, system_len, "pinnace-boot"),
        (3, pinnace_abi::state::PARTITION_TYPE, state_start, STATE_LEN, "pinnace-state"),
    ] {
        let mut unique = guid;
        unique[15] ^= number;
        table[number.into()] = GPTPartitionEntry {
            partition_type_guid: kind,
            unique_partition_guid: unique,
            starting_lba: start,
            ending_lba: start + len - 1,
            attribute_bits: 0,
            partition_name: name.into(),
        };
    }
    table.write_into(disk).map_err(io::Error::other)?;
    GPT::write_protective_mbr_into(disk, SECTOR).map_err(io::Error::other)
}

/// Writes GRUB's boot sector and its core, and tells each where the next part is.
fn install_core(disk: &File, boot_sector: &[u8], core: &[u8]) -> io::Result<()> {
    let start = CORE_START * SECTOR;
    disk.write_all_at(&boot_sector[..boot_sector.len().min(BOOT_CODE_LEN)], 0)?;
    disk.write_all_at(&CORE_START.to_le_bytes(), CORE_POINTER)?;
    disk.write_all_at(core, start)?;
    disk.write_all_at(&(CORE_START + 1).to_le_bytes(), start + REST_POINTER)
}
