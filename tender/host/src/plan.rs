//! What a guest's memory holds, and where. Nothing else is in it.

use std::{borrow::Cow, ops::Range, os::fd::BorrowedFd};

use pinnace_image::{Access, Program};

use crate::site::WriteGuard;

pub const SITE: &str = "its site";
pub const MIB: u64 = 1 << 20;

pub enum Contents<'a> {
    /// These bytes, then zeroes.
    Bytes(Cow<'a, [u8]>),
    /// Part of a file, from this offset, read when it is touched.
    File(BorrowedFd<'a>, u64),
    /// Memory that the host uses too.
    Shared(BorrowedFd<'a>),
    /// A card's registers, from this offset in its descriptor.
    Registers(BorrowedFd<'a>, u64),
}

pub struct Region<'a> {
    /// What to call it in a message.
    pub name: &'static str,
    pub address: u64,
    pub len: u64,
    pub access: Access,
    pub contents: Contents<'a>,
}

#[derive(Default)]
pub struct LoadPlan<'a> {
    pub regions: Vec<Region<'a>>,
    pub entry: u64,
    /// The guest starts just below this, as if a call had pushed its return address.
    pub stack_end: u64,
    /// A fault in here is an overflow of the stack.
    pub stack_guard: Range<u64>,
    pub boot_info: u64,
    pub site: u64,
    /// Zero for a guest that has no clock page.
    pub clock: u64,
    /// The FS base that the guest starts with, if not zero.
    pub thread_pointer: Option<u64>,
    /// The address of the guest's random seed. The guest's own process has the kernel write it
    /// there, so no other process, file or buffer ever holds a copy.
    pub seed: Option<u64>,
    /// The guard of the site's file, which the guest's process arms before the guest runs.
    pub site_guard: Option<&'a WriteGuard>,
}

impl LoadPlan<'_> {
    pub fn stack_pointer(&self) -> u64 {
        self.stack_end - 8
    }
}

pub fn program_regions(program: &Program) -> impl Iterator<Item = Region<'_>> {
    program.segments().iter().map(|(segment, bytes)| Region {
        name: match segment.access {
            Access::Execute => "its code",
            Access::Read => "its constants",
            Access::Write => "its data",
        },
        address: segment.address,
        len: segment.memory_len,
        access: segment.access,
        contents: Contents::Bytes(bytes.into()),
    })
}
