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
/// A guest's stack starts at the end of its memory, before it has checked that it fits.
const MIN_HEAP: u64 = 512 << 10;

/// What a guest of either target starts with.
pub struct Start<'a> {
    pub image: &'a Image,
    pub memory: u64,
    pub command_line: Vec<u8>,
    pub devices: &'a [OpenDevice],
    /// What becomes its standard output, if not ours.
    pub console: Option<BorrowedFd<'a>>,
}

/// What the boot info of either target tells.
pub struct Places {
    pub memory: u64,
    pub image_end: u64,
    pub command_line: u64,
    pub manifest: u64,
}

fn image_end(image: &Image) -> u64 {
    image.program.segments().last().map_or(LOAD_ADDRESS, |(segment, _)| segment.end())
}

/// An hvt guest's is a whole number of large pages.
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

impl<'a> Start<'a> {
    /// `words` gives the target's boot info, which goes to the address `boot_info`.
    pub fn plan<const N: usize>(
        &self,
        boot_info: u64,
        words: impl FnOnce(Places) -> [u64; N],
    ) -> LoadPlan<'a> {
        let attached =
            self.devices.iter().map(|it| (&it.declared, it.properties, it.file.as_raw_fd()));
        let (manifest, at) = (self.image.manifest(attached), boot_info + BOOT_INFO_LEN);
        let places = Places {
            memory: self.memory,
            image_end: image_end(self.image),
            command_line: at + manifest.len() as u64,
            manifest: at,
        };
        let mut low: Vec<u8> = (FIRST..boot_info).map(|_| 0).collect();
        low.extend(words(places).as_bytes());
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

    /// The descriptors that either target needs, with what may be done with the devices.
    pub fn grants(&self) -> (Vec<BorrowedFd<'a>>, Policy<'a>) {
        let files = self.devices.iter().map(|it| it.file.as_fd());
        let calls =
            self.devices.iter().flat_map(|it| policy::solo5_device(it.file.as_fd(), it.properties));
        (files.chain([rustix::stdio::stdout()]).collect(), calls.collect())
    }
}

/// Zeroes join the data in front of them, so that a buffer can reach across.
fn append<'a>(regions: &mut Vec<Region<'a>>, region: Region<'a>) {
    let is_blank = matches!(&region.contents, Contents::Bytes(bytes) if bytes.is_empty());
    match regions.last_mut() {
        _ if region.len == 0 => {}
        Some(last) if is_blank && last.access == region.access => last.len += region.len,
        _ => regions.push(region),
    }
}
