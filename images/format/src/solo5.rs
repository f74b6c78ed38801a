//! Solo5's images: an ELF file with a note that names its target, and a manifest of devices.

use std::{fmt, fs::File, str};

use object::{LittleEndian as LE, elf};
use serde::Serialize;

use crate::{
    Access, Error, PAGE, Program, Segment,
    elf::{Headers, ReadRange, find_note},
    program::MAX_END,
};

/// The version of both targets' ABI, since Solo5 0.8.
pub const ABI_VERSION: u32 = 2;
/// No segment of a Solo5 image lies below this address.
pub const LOAD_ADDRESS: u64 = 1 << 20;

const NOTE_NAME: &[u8] = b"Solo5\0";
const NOTE_ABI: u32 = u32::from_le_bytes(*b"ABI1");
const NOTE_MANIFEST: u32 = u32::from_le_bytes(*b"MFT1");
const MANIFEST_VERSION: u32 = 1;
/// The length of a manifest's header, which holds its version and its number of entries.
const MANIFEST_HEADER_LEN: usize = 8;
const MAX_ENTRIES: usize = 64;
const ENTRY_LEN: usize = 104;
// The offsets of an entry's fields. The device's name comes first.
const KIND: usize = 68;
const PROPERTIES: usize = 72;
const DESCRIPTOR: usize = 88;
const ATTACHED: usize = 96;
/// An entry whose type is this or higher is not a device. The first entry is such a placeholder.
const RESERVED: u32 = 1 << 30;

/// The tender that an image was linked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Target {
    /// A virtual machine.
    Hvt,
    /// A process.
    Spt,
}

/// The type of a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum DeviceKind {
    /// A disk.
    Block,
    /// An Ethernet interface.
    Net,
}

/// A device that an image declares.
#[derive(Clone, Debug, Serialize)]
pub struct Device {
    /// The device's index in the manifest, from 1 to 63.
    pub handle: u8,
    /// The device's name, of letters and digits.
    pub name: String,
    /// The device's type.
    #[serde(rename = "type")]
    pub kind: DeviceKind,
}

/// The properties of an attached device, as the guest finds them in its manifest.
#[derive(Clone, Copy, Debug)]
pub enum DeviceProperties {
    /// The properties of a disk.
    Block {
        /// The disk's size in bytes.
        capacity: u64,
        /// The sector size in bytes.
        sector: u16,
    },
    /// The properties of an Ethernet interface.
    Net {
        /// The MAC address.
        mac: [u8; 6],
        /// The largest IP packet that the interface carries.
        mtu: u16,
    },
}

/// A Solo5 image whose notes and layout have been checked.
#[derive(Debug)]
pub struct Image {
    /// The tender that the image was linked for.
    pub target: Target,
    /// The devices that must be attached.
    pub devices: Vec<Device>,
    /// The program, with each segment extended downwards to start on a page.
    pub program: Program,
    manifest: Vec<u8>,
}

/// The SHA-256 of a Solo5 image's file, in hexadecimal.
pub fn hash(file: &File) -> std::io::Result<String> {
    crate::read::sha256(file, file.metadata()?.len())
}

impl Image {
    /// Reads and checks a Solo5 image. Returns `None` if the file has no Solo5 ABI note.
    pub fn open(file: &File) -> Result<Option<Self>, Error> {
        let Ok(headers) = Headers::read(file, file.metadata()?.len()) else { return Ok(None) };
        let notes: Vec<_> = headers.notes(file).filter_map(Result::ok).collect();
        let note = |kind| notes.iter().find_map(|notes| find_note(notes, NOTE_NAME, kind));
        let Some(abi) = note(NOTE_ABI) else { return Ok(None) };
        let (Some(target), Some(version)) = (word(abi, 0), word(abi, 4)) else {
            return Err(Error::Damaged("its Solo5 ABI note is cut short"));
        };
        let target = match target {
            1 => Target::Hvt,
            2 => Target::Spt,
            3 => return Err(Error::Solo5Target("virtio")),
            4 => return Err(Error::Solo5Target("muen")),
            5 => return Err(Error::Solo5Target("genode")),
            6 => return Err(Error::Solo5Target("xen")),
            _ => return Err(Error::Solo5Target("an unknown target")),
        };
        if version != ABI_VERSION {
            return Err(Error::Solo5Version { found: version, known: ABI_VERSION });
        }
        // The note starts with four bytes of padding, which align the manifest.
        let manifest = note(NOTE_MANIFEST).and_then(|note| note.get(4..));
        let manifest = manifest.ok_or(Error::Damaged("it has no Solo5 manifest"))?.to_vec();
        let (devices, program) = (devices(&manifest)?, load(&headers, file)?);
        Ok(Some(Self { target, devices, program, manifest }))
    }

    /// The manifest as the guest gets it, with each device's properties and descriptor.
    pub fn manifest<'a>(
        &self,
        attached: impl Iterator<Item = (&'a Device, DeviceProperties, i32)>,
    ) -> Vec<u8> {
        let mut manifest = self.manifest.clone();
        let (entries, _) = manifest[MANIFEST_HEADER_LEN..].as_chunks_mut::<ENTRY_LEN>();
        entries.iter_mut().for_each(|entry| entry[PROPERTIES..].fill(0));
        for (device, properties, descriptor) in attached {
            let entry = &mut entries[usize::from(device.handle)];
            let properties = match properties {
                DeviceProperties::Block { capacity, sector } => {
                    [&capacity.to_le_bytes()[..], &sector.to_le_bytes()].concat()
                }
                DeviceProperties::Net { mac, mtu } => [&mac[..], &mtu.to_le_bytes()].concat(),
            };
            entry[PROPERTIES..][..properties.len()].copy_from_slice(&properties);
            entry[DESCRIPTOR..][..4].copy_from_slice(&descriptor.to_le_bytes());
            entry[ATTACHED] = 1;
        }
        manifest
    }
}

fn word(bytes: &[u8], offset: usize) -> Option<u32> {
    bytes.get(offset..)?.first_chunk().copied().map(u32::from_le_bytes)
}

fn devices(manifest: &[u8]) -> Result<Vec<Device>, Error> {
    let damaged = |why| Err(Error::Damaged(why));
    let (entries, rest) =
        manifest.get(MANIFEST_HEADER_LEN..).unwrap_or_default().as_chunks::<ENTRY_LEN>();
    if word(manifest, 0) != Some(MANIFEST_VERSION) {
        return damaged("its Solo5 manifest is not of version 1");
    } else if !rest.is_empty() || word(manifest, 4) != u32::try_from(entries.len()).ok() {
        return damaged("its Solo5 manifest's length does not match its number of entries");
    } else if entries.len() > MAX_ENTRIES {
        return damaged("its Solo5 manifest has more than 64 entries");
    } else if entries.first().and_then(|first| word(first, KIND)) != Some(RESERVED) {
        return damaged("its Solo5 manifest does not start with a placeholder");
    }
    let mut devices = Vec::<Device>::new();
    for (handle, entry) in (0..).zip(entries) {
        let kind = match word(entry, KIND) {
            Some(1) => DeviceKind::Block,
            Some(2) => DeviceKind::Net,
            Some(RESERVED..) => continue,
            _ => return damaged("its Solo5 manifest has a device of an unknown type"),
        };
        let name = entry[..KIND].split(|&byte| byte == 0).next().unwrap_or_default();
        let is_name = (1..KIND).contains(&name.len()) && name.iter().all(u8::is_ascii_alphanumeric);
        match str::from_utf8(name).ok().filter(|_| is_name) {
            None => {
                return damaged(
                    "its Solo5 manifest has a name that is not 1 to 67 letters and digits",
                );
            }
            Some(name) if devices.iter().any(|it| it.name == name && it.kind == kind) => {
                return damaged("its Solo5 manifest names a device twice");
            }
            Some(name) => devices.push(Device { handle, name: name.into(), kind }),
        }
    }
    Ok(devices)
}

fn load(headers: &Headers, file: &File) -> Result<Program, Error> {
    let mut segments = Vec::<(Segment, Vec<u8>)>::new();
    for header in headers.of_kind(elf::PT_LOAD).filter(|it| it.p_memsz.get(LE) > 0) {
        let (start, len) = (header.p_vaddr.get(LE), header.p_memsz.get(LE));
        let (address, end) = (start & !(PAGE - 1), start.saturating_add(len));
        let extent = headers.extent(header)?;
        // The read flag is ignored: hvt's code is execute-only, which x86 pages cannot express.
        let access = match header.p_flags.get(LE).0 & 3 {
            0 => Access::Read,
            1 => Access::Execute,
            2 => Access::Write,
            _ => return Err(Error::Damaged("a segment is both writable and executable")),
        };
        if end > MAX_END {
            return Err(Error::Damaged("its program is over 510 MiB"));
        } else if extent.end - extent.start > len {
            return Err(Error::Damaged("a segment is longer in the file than in memory"));
        }
        match segments.last_mut().map(|(last, _)| last) {
            // A BSS segment may start on the last page of the data segment, and then extends it.
            Some(last)
                if extent.is_empty()
                    && [access, last.access] == [Access::Write; 2]
                    && (last.address + last.memory_len..last.end()).contains(&start) =>
            {
                last.memory_len = end - last.address;
            }
            last if address < last.as_ref().map_or(LOAD_ADDRESS, |it| it.end()) => {
                return Err(Error::Damaged("a segment overlaps another, or lies below 1 MiB"));
            }
            _ => {
                let mut bytes = file.read(extent.clone())?;
                bytes.splice(..0, (address..start).map(|_| 0));
                segments.push((
                    Segment { address, memory_len: end - address, file: extent, access },
                    bytes,
                ));
            }
        }
    }
    Program::check_entry(headers.entry, segments.iter().map(|(segment, _)| segment))?;
    Ok(Program {
        entry: headers.entry,
        segments,
        notes: Vec::new(),
        abi: ABI_VERSION,
        thread_pointer: None,
    })
}

impl fmt::Display for Target {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(if *self == Self::Hvt { "hvt" } else { "spt" })
    }
}

impl fmt::Display for DeviceKind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(if *self == Self::Block { "block" } else { "net" })
    }
}
