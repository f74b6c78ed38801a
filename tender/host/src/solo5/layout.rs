//! A Solo5 guest's memory: boot info, the image at 1 MiB, and heap and stack up to the end.

use std::{
    borrow::Cow,
    ffi::OsString,
    os::fd::{AsFd, AsRawFd, BorrowedFd},
};

use pinnace_image::{
    Access, PAGE,
    solo5::{Image, LOAD_ADDRESS, Target},
};
use pinnace_sandbox::Policy;
use zerocopy::IntoBytes;

use super::devices::OpenDevice;
use crate::{
    error::{Error, Solo5Error},
    plan::{Contents, LoadPlan, MIB, Region, program_regions},
    policy,
};

/// Nothing is mapped below this, so that a null pointer faults.
const FIRST: u64 = 0x10000;
const MAX_ARGUMENTS: usize = 8192;
/// Room for the boot info of either target.
const BOOT_INFO_LEN: u64 = 64;
/// The least memory after the image. A guest uses its stack, at the end of memory, before it checks
/// that it fits.
const MIN_HEAP: u64 = 512 << 10;

/// What a guest of either target starts with.
pub struct BootConfig<'a> {
    pub image: &'a Image,
    pub memory: u64,
    pub command_line: Vec<u8>,
    pub devices: &'a [OpenDevice],
    /// The guest's standard output, if that is not the supervisor's.
    pub console: Option<BorrowedFd<'a>>,
}

/// The sizes and addresses that the boot information of both targets holds.
pub struct BootValues {
    pub memory: u64,
    pub image_end: u64,
    pub command_line: u64,
    pub manifest: u64,
}

fn image_end(image: &Image) -> u64 {
    image.program.segments().last().map_or(LOAD_ADDRESS, |(segment, _)| segment.end())
}

/// The guest's memory in bytes, from `given` MiB. For hvt it is rounded down to whole large pages.
pub fn memory_len(image: &Image, given: u32) -> Result<u64, Error> {
    let step = if image.target == Target::Hvt { 2 * MIB } else { MIB };
    let (len, least) = (u64::from(given) * MIB / step * step, image_end(image) + MIN_HEAP);
    if len < least {
        Err(Error::TooLittleMemory { given, needed: least.next_multiple_of(step) / MIB })
    } else if image.target == Target::Hvt && len > 1 << 32 {
        Err(Solo5Error::TooMuchMemory.into())
    } else {
        Ok(len)
    }
}

pub fn command_line(arguments: &[OsString]) -> Result<Vec<u8>, Solo5Error> {
    match arguments.join(" ".as_ref()).into_encoded_bytes() {
        line if line.len() >= MAX_ARGUMENTS => Err(Solo5Error::LongArguments(line.len())),
        line => Ok(line),
    }
}

impl<'a> BootConfig<'a> {
    /// Lays out the guest's memory. `words` makes the target's boot information, which is placed at
    /// the address `boot_info`.
    pub fn plan<const N: usize>(
        &self,
        boot_info: u64,
        words: impl FnOnce(BootValues) -> [u64; N],
    ) -> LoadPlan<'a> {
        let attached =
            self.devices.iter().map(|it| (&it.declared, it.properties, it.file.as_raw_fd()));
        let (manifest, at) = (self.image.manifest(attached), boot_info + BOOT_INFO_LEN);
        let values = BootValues {
            memory: self.memory,
            image_end: image_end(self.image),
            command_line: at + manifest.len() as u64,
            manifest: at,
        };
        let mut low: Vec<u8> = (FIRST..boot_info).map(|_| 0).collect();
        low.extend(words(values).as_bytes());
        low.extend((size_of::<[u64; N]>() as u64..BOOT_INFO_LEN).map(|_| 0));
        low.extend(manifest.iter().chain(&self.command_line));

        let mut regions = vec![Region {
            name: "its boot info",
            address: FIRST,
            len: LOAD_ADDRESS - FIRST,
            access: Access::Read,
            contents: Contents::Bytes(low.into()),
        }];
        let zeroes = |address, end| Region {
            name: "its data",
            address,
            len: end - address,
            access: Access::Write,
            contents: Contents::Bytes(Cow::Borrowed(&[])),
        };
        let mut next = LOAD_ADDRESS;
        for mut region in program_regions(&self.image.program) {
            region.len = region.len.next_multiple_of(PAGE);
            append(&mut regions, zeroes(next, region.address));
            next = region.address + region.len;
            append(&mut regions, region);
        }
        append(&mut regions, zeroes(next, self.memory));
        LoadPlan {
            regions,
            entry: self.image.program.entry(),
            stack_end: self.memory,
            boot_info,
            ..LoadPlan::default()
        }
    }

    /// The descriptors that the guest's process keeps, and the policy for its devices.
    pub fn grants(&self) -> (Vec<BorrowedFd<'a>>, Policy<'a>) {
        let files = self.devices.iter().map(|it| it.file.as_fd());
        let calls =
            self.devices.iter().flat_map(|it| policy::solo5_device(it.file.as_fd(), it.properties));
        (files.chain([rustix::stdio::stdout()]).collect(), calls.collect())
    }
}

/// Adds a region. One of zeroes is merged into the region before it, so that a guest's buffer can
/// span both.
fn append<'a>(regions: &mut Vec<Region<'a>>, region: Region<'a>) {
    let is_blank = matches!(&region.contents, Contents::Bytes(bytes) if bytes.is_empty());
    match regions.last_mut() {
        _ if region.len == 0 => {}
        Some(last) if is_blank && last.access == region.access => last.len += region.len,
        _ => regions.push(region),
    }
}
