//! The address space on bare metal: everything at its physical address, but for the
//! stack, and nothing both writable and executable.

use std::{
    cell::RefCell,
    ops::Range,
    ptr::{self, NonNull},
    slice,
};

use pinnace_abi::archive::Header;
use pinnace_abi::{MIN_HEAP, STACK_LEN};
use pinnace_x86::{PAGE, PageTables, Permission, Unmappable};

use crate::platform::address;

/// The stack lies far from all else, so the unmapped memory below it is its guard.
pub const STACK: Range<u64> = 0x7f00_0000_0000..0x7f00_0000_0000 + STACK_LEN;
pub const GUARD: Range<u64> = STACK.start - (1 << 20)..STACK.start;
/// The lowest address that is mapped. Memory below it is the firmware's, and leaving it unmapped
/// catches null pointers.
const LOWEST_ADDRESS: u64 = 1 << 20;
/// The end of the memory that `boot.s` maps.
pub const EARLY_LIMIT: u64 = 1 << 32;
/// The number of register ranges for which page tables are reserved.
const DEVICE_RANGES: usize = 24;

unsafe extern "C" {
    safe static pinnace_code: u8;
    safe static pinnace_constants: u8;
    safe static pinnace_data: u8;
    safe static pinnace_site: Header;
}

thread_local! {
    static TABLES: RefCell<Option<PageTables<'static>>> = const { RefCell::new(None) };
}

pub struct Layout {
    pub site: &'static [u8],
    pub heap_len: usize,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the image does not fit in this machine's memory; give it at least {0} MiB")]
    TooLittleMemory(u64),
    #[error(
        "the image's site was not loaded; give the machine more memory, or build the image again"
    )]
    NoSite,
    #[error("the firmware's memory map cannot be used: {0}")]
    Map(#[from] Unmappable),
}

fn address_of<T>(symbol: &'static T) -> u64 {
    ptr::from_ref(symbol).expose_provenance() as u64
}

pub fn code() -> Range<u64> {
    address_of(&pinnace_code)..address_of(&pinnace_constants)
}

fn image() -> [(&'static str, Range<u64>, Permission); 4] {
    let site = address_of(&pinnace_site);
    [
        ("its code", code(), Permission::Execute),
        (
            "its constants",
            address_of(&pinnace_constants)..address_of(&pinnace_data),
            Permission::Read,
        ),
        ("its data", address_of(&pinnace_data)..site, Permission::Write),
        ("its site", site..site.saturating_add(pinnace_site.len.get()), Permission::Read),
    ]
}

/// Names the region that holds `address`, for the report of a fault.
pub fn region_name(address: u64) -> Option<&'static str> {
    let part =
        image().into_iter().find(|(_, range, _)| range.contains(&address)).map(|(name, ..)| name);
    let mapped = TABLES.with(|it| Some(it.try_borrow().ok()?.as_ref()?.permission(address)))?;
    part.or(STACK.contains(&address).then_some("its stack"))
        .or((mapped == Some(Permission::Write)).then_some("its heap"))
}

/// Switches to the real page tables, and gives all spare memory to `add_heap`.
///
/// # Safety
/// This is called once, from `boot.s`'s address space. `ram` is free but for the image.
pub unsafe fn map_memory(
    ram: &[Range<u64>],
    add_heap: unsafe fn(*mut u8, usize),
) -> Result<Layout, Error> {
    if pinnace_site.magic != pinnace_abi::archive::MAGIC {
        return Err(Error::NoSite);
    }
    let [.., (_, site, _)] = image();
    let image_range = code().start..site.end.min(EARLY_LIMIT).next_multiple_of(PAGE);
    let too_little = || Error::TooLittleMemory((image_range.end >> 20) + 8);
    ram.iter()
        .find(|range| range.start <= image_range.start && site.end <= range.end.min(EARLY_LIMIT))
        .ok_or_else(too_little)?;

    let mut free = heapless::Vec::<Range<u64>, 129>::new();
    for range in ram {
        let (start, end) = (
            range.start.clamp(LOWEST_ADDRESS, GUARD.start).next_multiple_of(PAGE),
            range.end.min(GUARD.start) & !(PAGE - 1),
        );
        for piece in [start..end.min(image_range.start), start.max(image_range.end)..end]
            .into_iter()
            .filter(|piece| !piece.is_empty())
        {
            let _ = free.push(piece);
        }
    }
    let count = PageTables::needed(
        free.len() + 6 + DEVICE_RANGES,
        free.iter().map(|range| range.end - range.start).sum(),
    );
    let reserved_len = count as u64 * PAGE + STACK_LEN;
    let source_range = free
        .iter_mut()
        .find(|range| range.start + reserved_len < range.end.min(EARLY_LIMIT))
        .ok_or_else(too_little)?;
    let (root, stack) = (source_range.start, source_range.start + count as u64 * PAGE);
    source_range.start += reserved_len;

    // SAFETY: this is free, mapped, page-aligned memory, and any bytes are a table.
    let frames = unsafe {
        slice::from_raw_parts_mut(ptr::with_exposed_provenance_mut(address(root)), count)
    };
    let mut tables = PageTables::new(frames, root);
    tables.map(STACK.start, stack, STACK_LEN, Permission::Write)?;
    let writable =
        free.iter().cloned().chain(Some(root..stack)).map(|range| (range, Permission::Write));
    for (range, permission) in
        writable.chain(image().map(|(_, range, permission)| (range, permission)))
    {
        tables.map(range.start, range.start, range.end - range.start, permission)?;
    }
    // The interrupt handler writes to the local APIC.
    if let Some(apic) = super::apic::address() {
        tables.map(apic, apic, PAGE, Permission::Device)?;
    }
    TABLES.set(Some(tables));
    // SAFETY: the new tables map the image, and so this code and its stack, where it was.
    unsafe { super::ring_0::load_tables(root) };
    super::screen::remap();

    let mut heap_len = 0;
    for range in free {
        // SAFETY: it is mapped, and nothing else has it.
        unsafe {
            add_heap(
                ptr::with_exposed_provenance_mut(address(range.start)),
                address(range.end - range.start),
            )
        };
        heap_len += range.end - range.start;
    }
    // SAFETY: the site is mapped read-only permanently.
    let site = unsafe {
        slice::from_raw_parts(
            ptr::with_exposed_provenance(address(site.start)),
            address(site.end - site.start),
        )
    };
    if heap_len < 2 * MIN_HEAP {
        Err(too_little())
    } else {
        Ok(Layout { site, heap_len: address(heap_len) })
    }
}

/// A device's memory-mapped registers.
#[derive(Clone, Copy)]
pub struct Registers {
    pub base: NonNull<u8>,
    len: u64,
}

impl Registers {
    /// Maps `len` bytes of registers. An address that is already mapped as memory is refused.
    pub fn map(physical: u64, len: u64) -> Result<Self, Unmappable> {
        TABLES.with_borrow_mut(|tables| {
            tables.as_mut().ok_or(Unmappable(physical))?.map(
                physical,
                physical,
                len,
                Permission::Device,
            )
        })?;
        let base = NonNull::new(ptr::with_exposed_provenance_mut(address(physical)));
        Ok(Self { base: base.ok_or(Unmappable(physical))?, len })
    }

    /// Registers below [`EARLY_LIMIT`], before there are page tables to add them to.
    ///
    /// # Safety
    /// They are no memory of Rust's, and the result is used only in `boot.s`'s address space.
    pub unsafe fn early(physical: u64, len: u64) -> Option<Self> {
        let base = NonNull::new(ptr::with_exposed_provenance_mut(address(physical)))?;
        (physical.checked_add(len)? <= EARLY_LIMIT).then_some(Self { base, len })
    }

    fn at<T>(self, offset: u64) -> *mut T {
        let register = self.base.as_ptr().wrapping_add(address(offset)).cast::<T>();
        assert!(offset + size_of::<T>() as u64 <= self.len && register.is_aligned());
        register
    }

    pub fn read(self, offset: u64) -> u32 {
        // SAFETY: it is mapped and aligned, and is no memory of Rust's.
        unsafe { self.at::<u32>(offset).read_volatile() }
    }

    pub fn read_16(self, offset: u64) -> u16 {
        // SAFETY: it is mapped and aligned, and is no memory of Rust's.
        unsafe { self.at::<u16>(offset).read_volatile() }
    }

    pub fn read_8(self, offset: u64) -> u8 {
        // SAFETY: it is mapped, and is no memory of Rust's.
        unsafe { self.at::<u8>(offset).read_volatile() }
    }

    pub fn write<T: Into<u32>>(self, offset: u64, value: T) {
        // SAFETY: it is mapped and aligned, and is no memory of Rust's.
        unsafe { self.at::<T>(offset).write_volatile(value) }
    }
}
