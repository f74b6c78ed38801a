//! A virtual machine's memory: the plan, ring 0's few pages, and the page tables for both.

use std::{fs::File, io};

use kvm_ioctls::VmFd;
use pinnace_image::Access;
use pinnace_x86::{LARGE_PAGE, PAGE, PageTables, Permission, Table};
use vm_memory::{Bytes, FileOffset, MmapRegion, VolatileMemory, VolatileSlice};
use zerocopy::IntoBytes;

use super::{CpuMode, vcpu};
use crate::{
    plan::{Contents, LoadPlan},
    sys,
};

/// The guest-physical address of the page tables, above the addresses that are special on a PC. The
/// memory of a guest in ring 3 follows them. A kernel's memory lies below.
const FIRST: u64 = 1 << 32;

/// The monitor's mappings of the guest's memory.
pub struct Memory {
    /// Each region's virtual address in the guest, its mapping here, and the guest's permission.
    regions: Vec<(u64, &'static MmapRegion, Permission)>,
    /// The physical address of the page tables, which the guest does not see.
    pub tables: u64,
}

impl Memory {
    pub fn new(vm: &VmFd, plan: &LoadPlan<'_>, cpu_mode: CpuMode) -> io::Result<Self> {
        let mut wanted = Vec::new();
        for region in &plan.regions {
            let permission = match region.access {
                _ if matches!(region.contents, Contents::Registers(..)) => Permission::Device,
                Access::Read => Permission::Read,
                Access::Write => Permission::Write,
                Access::Execute => Permission::Execute,
            };
            wanted.push((region.address, map(region.len, &region.contents)?, permission));
        }
        for (address, bytes, permission) in
            (cpu_mode == CpuMode::User).then(vcpu::kernel_pages).into_iter().flatten()
        {
            wanted.push((
                address,
                map(bytes.len() as u64, &Contents::Bytes(bytes.into()))?,
                permission,
            ));
        }

        let count = PageTables::needed(
            wanted.len(),
            wanted.iter().map(|(_, mapping, _)| mapping.size() as u64).sum(),
        );
        let mut supply = vec![Table::EMPTY; count];
        let (mut tables, mut next) =
            (PageTables::new(&mut supply, FIRST), FIRST + count as u64 * PAGE);
        for (slot, &(address, mapping, permission)) in (1..).zip(&wanted) {
            // The same offset in a large page on both sides lets the tables use large pages.
            let placed = next.next_multiple_of(LARGE_PAGE) + address % LARGE_PAGE;
            let (physical, len) =
                (if cpu_mode == CpuMode::Kernel { address } else { placed }, mapping.size() as u64);
            tables.map(address, physical, len, permission).map_err(io::Error::other)?;
            sys::add_memory(
                vm,
                slot,
                physical,
                mapping,
                matches!(
                    permission,
                    Permission::Write | Permission::Device | Permission::KernelWrite
                ),
            )?;
            next = physical + len;
        }
        let bytes = tables.tables().as_bytes();
        sys::add_memory(
            vm,
            0,
            FIRST,
            map(bytes.len() as u64, &Contents::Bytes(bytes.into()))?,
            true,
        )?;
        let memory = Self { regions: wanted, tables: FIRST };
        if let Some(address) = plan.seed {
            let seed = memory.find(address, pinnace_abi::SEED_LEN);
            sys::fill_with_random(&seed.ok_or(io::ErrorKind::InvalidInput)?)?;
        }
        Ok(memory)
    }

    /// The `len` bytes at one of the guest's addresses, if they all lie in one region.
    pub fn find(&self, address: u64, len: usize) -> Option<VolatileSlice<'_>> {
        self.find_where(address, len, |_| true)
    }

    /// The `len` bytes at `address`, if they all lie in one region that the guest may write.
    pub fn find_writable(&self, address: u64, len: usize) -> Option<VolatileSlice<'_>> {
        self.find_where(address, len, |permission| permission == Permission::Write)
    }

    fn find_where(
        &self,
        address: u64,
        len: usize,
        allowed: fn(Permission) -> bool,
    ) -> Option<VolatileSlice<'_>> {
        self.regions.iter().filter(|it| allowed(it.2)).find_map(|(start, mapping, _)| {
            mapping.get_slice(usize::try_from(address.checked_sub(*start)?).ok()?, len).ok()
        })
    }

    pub fn read<const N: usize>(&self, address: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.find(address, N)?.read_slice(&mut bytes, 0).ok().map(|()| bytes)
    }

    /// Writes to guest memory, whatever the guest's permission. Use it only for an address that the
    /// tender chose.
    pub fn write(&self, address: u64, bytes: &[u8]) {
        self.find(address, bytes.len()).inspect(|target| target.copy_from(bytes));
    }
}

/// Maps a region into the monitor, for good. None of it is executable there.
fn map(len: u64, contents: &Contents<'_>) -> io::Result<&'static MmapRegion> {
    let len = usize::try_from(len).map_err(io::Error::other)?;
    let both = libc::PROT_READ | libc::PROT_WRITE;
    let (file, protection, flags) = match *contents {
        Contents::Bytes(_) => {
            (None, both, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE)
        }
        Contents::File(fd, offset) => (Some((fd, offset)), libc::PROT_READ, libc::MAP_PRIVATE),
        Contents::Registers(fd, offset) => (Some((fd, offset)), both, libc::MAP_SHARED),
        Contents::Shared(fd) => (Some((fd, 0)), both, libc::MAP_SHARED),
    };
    let file = file
        .map(|(fd, offset)| {
            fd.try_clone_to_owned().map(|fd| FileOffset::new(File::from(fd), offset))
        })
        .transpose()?;
    let mapping =
        MmapRegion::build(file, len, protection, flags).map_err(|_| io::Error::last_os_error())?;
    if let Contents::Bytes(bytes) = contents {
        mapping.as_volatile_slice().copy_from(bytes);
    }
    Ok(Box::leak(Box::new(mapping)))
}
