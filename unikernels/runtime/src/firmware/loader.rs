//! The boot information of PVH (`hvm_start_info`) and of multiboot2 (its section 3.6).

use std::{ffi::CStr, ops::Range};

use super::{Display, Error, Framebuffer, MachineInfo, Reader, u32_at, u64_at};

pub const PVH: u32 = 0x336e_c578;
pub const MULTIBOOT2: u32 = 0x36d7_6289;

/// Both protocols describe memory as a start, a length and a type, in this many bytes.
const MAP_ENTRY_LEN: usize = 24;
const USABLE: u32 = 1;

const TAG_COMMAND_LINE: u32 = 1;
const TAG_MEMORY_MAP: u32 = 6;
const TAG_FRAMEBUFFER: u32 = 8;
const TAG_EFI: u32 = 12;
const TAG_OLD_ACPI: u32 = 14;
const TAG_NEW_ACPI: u32 = 15;

/// Fills in the memory and the command line, and returns ACPI's root pointer.
pub fn parse<'a>(
    machine: &mut MachineInfo,
    magic: u32,
    info: u64,
    read: Reader<'a>,
) -> Result<Option<&'a [u8]>, Error> {
    let found = match magic {
        PVH => pvh(info, read),
        MULTIBOOT2 => multiboot2(info, read),
        _ => None,
    };
    let BootFields { map, entry_len, command_line, acpi, display } =
        found.ok_or(Error::NoMemoryMap)?;
    machine.display = display;
    // Entries may overlap, and come in any order. What any of them reserves is not used.
    let entries = map.chunks_exact(entry_len.max(MAP_ENTRY_LEN)).filter_map(map_entry);
    entries.clone().filter(|it| it.1 == USABLE).for_each(|(range, _)| add_ram(machine, range));
    entries.filter(|it| it.1 != USABLE).for_each(|(range, _)| remove_ram(machine, &range));
    if let Display::Pixels(Framebuffer { address, pitch, height, .. }) = display {
        remove_ram(machine, &(address..address.saturating_add(pitch * height)));
    }
    if let Some(bytes) = command_line {
        let text = CStr::from_bytes_until_nul(bytes).ok().and_then(|text| text.to_str().ok());
        machine.command_line =
            text.and_then(|text| text.try_into().ok()).ok_or(Error::CommandLine)?;
    }
    if machine.ram.is_empty() { Err(Error::NoMemoryMap) } else { Ok(acpi) }
}

/// Parses one entry of the memory map into its range and its type.
fn map_entry(entry: &[u8]) -> Option<(Range<u64>, u32)> {
    let start = u64_at(entry, 0)?;
    let range = start..start.saturating_add(u64_at(entry, 8)?);
    Some((range, u32_at(entry, 16)?)).filter(|(range, _)| !range.is_empty())
}

/// Adds usable memory. Ranges that touch are merged, since the image must lie within one.
fn add_ram(MachineInfo { ram, .. }: &mut MachineInfo, mut new: Range<u64>) {
    ram.retain(|known| {
        let is_apart = known.end < new.start || new.end < known.start;
        if !is_apart {
            new = new.start.min(known.start)..new.end.max(known.end);
        }
        is_apart
    });
    let _ = ram.push(new);
}

/// Removes a reserved range from the usable memory.
fn remove_ram(MachineInfo { ram, .. }: &mut MachineInfo, hole: &Range<u64>) {
    let mut above = None;
    ram.retain_mut(|known| {
        if known.start < hole.start {
            if hole.end < known.end {
                above = Some(hole.end..known.end);
            }
            known.end = known.end.min(hole.start);
        } else {
            known.start = known.start.max(hole.end);
        }
        !known.is_empty()
    });
    if let Some(above) = above {
        let _ = ram.push(above);
    }
}

/// The parts of the boot information that both protocols supply.
#[derive(Default)]
struct BootFields<'a> {
    map: &'a [u8],
    entry_len: usize,
    command_line: Option<&'a [u8]>,
    acpi: Option<&'a [u8]>,
    display: Display,
}

fn pvh(info: u64, read: Reader<'_>) -> Option<BootFields<'_>> {
    // The memory map came with version 1.
    let info = read(info, 56).filter(|info| u32_at(info, 4) >= Some(1))?;
    let pointed = |offset, len| read(u64_at(info, offset).filter(|&address| address != 0)?, len);
    Some(BootFields {
        map: pointed(40, u32_at(info, 48)? as usize * MAP_ENTRY_LEN)?,
        entry_len: MAP_ENTRY_LEN,
        command_line: pointed(24, 4096),
        acpi: pointed(32, 36),
        display: Display::Text,
    })
}

fn multiboot2(info: u64, read: Reader<'_>) -> Option<BootFields<'_>> {
    let mut tags = read(info, u32_at(read(info, 4)?, 0)? as usize)?.get(8..)?;
    let mut found = BootFields::default();
    while let (Some(kind @ 1..), Some(len)) = (u32_at(tags, 0), u32_at(tags, 4)) {
        let body = tags.get(8..len as usize)?;
        match kind {
            TAG_COMMAND_LINE => found.command_line = Some(body),
            TAG_MEMORY_MAP => {
                (found.entry_len, found.map) = (u32_at(body, 0)? as usize, body.get(8..)?)
            }
            TAG_FRAMEBUFFER => found.display = display(body).unwrap_or(Display::Unusable),
            TAG_EFI if found.display == Display::Text => found.display = Display::Unusable,
            TAG_OLD_ACPI | TAG_NEW_ACPI => found.acpi = Some(body),
            _ => {}
        }
        tags = tags.get((len as usize).next_multiple_of(8)..)?;
    }
    Some(found)
}

/// Parses multiboot2's description of the screen. `None` if it has a palette, or makes no sense.
fn display(tag: &[u8]) -> Option<Display> {
    const DIRECT_COLOUR: u8 = 1;
    const TEXT: u8 = 2;
    let [pitch, width, height] = [8, 12, 16].map(|offset| u32_at(tag, offset).unwrap_or(0).into());
    match *tag.get(20..22)? {
        [_, TEXT] => Some(Display::Text),
        [bits @ 15..=32, DIRECT_COLOUR] => {
            let (address, pixel_len) = (u64_at(tag, 0)?, u64::from(bits.div_ceil(8)));
            let is_aligned = pixel_len != 4 || (address | pitch) % 4 == 0;
            let is_sane = is_aligned && width * pixel_len <= pitch && pitch * height <= 1 << 28;
            is_sane.then_some(Display::Pixels(Framebuffer {
                address,
                pitch,
                width,
                height,
                pixel_len,
            }))
        }
        _ => None,
    }
}
