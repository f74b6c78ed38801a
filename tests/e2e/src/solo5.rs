//! Solo5 images, made from the test guest by filling in its notes.

use std::fs;

use crate::{Testbed, target_path};

/// The type of a block device in a Solo5 manifest.
pub const BLOCK: u32 = 1;
/// The type of a network device in a Solo5 manifest.
pub const NET: u32 = 2;

/// The offset of the contents of the ELF note of this type.
pub fn note(image: &[u8], kind: &str) -> usize {
    let head = format!("{kind}Solo5\0\0\0");
    image.windows(head.len()).position(|it| it == head.as_bytes()).unwrap() + head.len()
}

/// Overwrites the little-endian `u32` at an offset.
pub fn set(image: &mut [u8], at: usize, word: u32) {
    image[at..at + 4].copy_from_slice(&word.to_le_bytes());
}

/// Writes an image with these devices, for the target that its name ends in.
pub fn write(bed: &Testbed, name: &str, devices: &[(&str, u32)]) {
    let mut image =
        fs::read(target_path("guests/x86_64-unknown-linux-gnu/guest/solo5-guest")).unwrap();
    let (abi, manifest) = (note(&image, "ABI1"), note(&image, "MFT1"));
    let count = u32::try_from(devices.len() + 1).unwrap();
    set(&mut image, abi, if name.ends_with("hvt") { 1 } else { 2 });
    for (at, word) in [(manifest - 16, 12 + 104 * count), (manifest + 4, 1), (manifest + 8, count)]
    {
        set(&mut image, at, word);
    }
    for (index, (name, kind)) in [("", 1 << 30)].iter().chain(devices).enumerate() {
        let entry = manifest + 12 + 104 * index;
        image[entry..][..name.len()].copy_from_slice(name.as_bytes());
        set(&mut image, entry + 68, *kind);
    }
    bed.write(name, image);
}
