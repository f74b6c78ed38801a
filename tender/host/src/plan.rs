//! The load plan: a guest's whole address space and first registers, for either mode to set up.

use std::{borrow::Cow, ops::Range, os::fd::BorrowedFd};

use pinnace_image::{Access, Program};

use crate::site::WriteGuard;

/// The name of the region that holds the site.
pub const SITE: &str = "its site";
pub const MIB: u64 = 1 << 20;

/// What a region is mapped from.
pub enum Contents<'a> {
    /// These bytes, then zeroes.
    Bytes(Cow<'a, [u8]>),
    /// Part of a file, from this offset, read when it is touched.
    File(BorrowedFd<'a>, u64),
    /// Memory that the host uses too.
    Shared(BorrowedFd<'a>),
    /// A NIC's registers, from this offset in its descriptor.
    Registers(BorrowedFd<'a>, u64),
}

/// A range of the guest's address space.
pub struct Region<'a> {
    /// The region's name in a message about a fault, such as "its stack".
    pub name: &'static str,
    pub address: u64,
    pub len: u64,
    pub access: Access,
    pub contents: Contents<'a>,
}

/// Everything that is mapped for a guest, and the addresses that it starts with.
#[derive(Default)]
pub struct LoadPlan<'a> {
    pub regions: Vec<Region<'a>>,
    pub entry: u64,
    /// The guest starts just below this, as if a call had pushed its return address.
    pub stack_end: u64,
    /// A fault in here is an overflow of the stack.
    pub stack_guard: Range<u64>,
    /// The address of the boot information, which is the entry point's argument.
    pub boot_info: u64,
    /// The address of the site.
    pub site: u64,
    /// The address of the clock page, or zero if the guest has none.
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

/// One region for each of the program's segments.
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
