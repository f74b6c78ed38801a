//! Four-level page tables (Intel SDM volume 3, "4-Level Paging").

use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The size of a page.
pub const PAGE: u64 = 4 << 10;
/// The size of a large page, which is used wherever both addresses allow.
pub const LARGE_PAGE: u64 = 2 << 20;

const PRESENT: u64 = 1;
const WRITABLE: u64 = 1 << 1;
const USER: u64 = 1 << 2;
const UNCACHED: u64 = 3 << 3;
/// Set from the start, so that the processor never writes to a table.
const ACCESSED: u64 = 1 << 5;
const DIRTY: u64 = 1 << 6;
const LARGE: u64 = 1 << 7;
const NO_EXECUTE: u64 = 1 << 63;
const ADDRESS: u64 = (1 << 52) - PAGE;

/// The access rights of a page. None is both writable and executable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Permission {
    /// Ring 3 may read it.
    Read,
    /// Ring 3 may read and write it.
    Write,
    /// Ring 3 may read and run it.
    Execute,
    /// Ring 3 may read and write it, uncached.
    Device,
    /// Only ring 0 may read and write it.
    KernelWrite,
    /// Only ring 0 may read and run it.
    KernelExecute,
}

impl Permission {
    fn bits(self) -> u64 {
        PRESENT
            | ACCESSED
            | DIRTY
            | match self {
                Self::Read => USER | NO_EXECUTE,
                Self::Write => USER | WRITABLE | NO_EXECUTE,
                Self::Execute => USER,
                Self::Device => USER | WRITABLE | NO_EXECUTE | UNCACHED,
                Self::KernelWrite => WRITABLE | NO_EXECUTE,
                Self::KernelExecute => 0,
            }
    }
}

/// A page table of any level.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Table([u64; 512]);

impl Table {
    /// A table that maps nothing.
    pub const EMPTY: Self = Self([0; 512]);
}

/// An address cannot be mapped: it has another mapping, is too high, or needs more tables than
/// there are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot map the address {0:#x}")]
pub struct Unmappable(pub u64);

/// Builds an address space in a fixed supply of tables. The first is its root.
pub struct PageTables<'a> {
    tables: &'a mut [Table],
    physical: u64,
    used: usize,
}

impl<'a> PageTables<'a> {
    /// Enough tables to map `ranges` ranges of `bytes` in all, if each range's two
    /// addresses are a multiple of [`LARGE_PAGE`] apart.
    pub fn needed(ranges: usize, bytes: u64) -> usize {
        let gibibytes = usize::try_from(bytes >> 30).unwrap_or(usize::MAX);
        (1 + 6 * ranges).saturating_add(gibibytes).saturating_add(gibibytes / 512)
    }

    /// Starts an empty address space. `tables` is not empty, and lies at the page-aligned physical
    /// address `physical`.
    pub fn new(tables: &'a mut [Table], physical: u64) -> Self {
        tables[0] = Table::EMPTY;
        Self { tables, physical, used: 1 }
    }

    /// The tables that are in use.
    pub fn tables(&self) -> &[Table] {
        &self.tables[..self.used]
    }

    /// Maps the pages that hold `len` bytes at `address` to those at `physical`.
    /// Mapping a page again in the same way does nothing.
    pub fn map(
        &mut self,
        address: u64,
        physical: u64,
        len: u64,
        permission: Permission,
    ) -> Result<(), Unmappable> {
        let end =
            address.checked_add(len).filter(|&end| end <= 1 << 47).ok_or(Unmappable(address))?;
        let (mut address, mut physical) = (address & !(PAGE - 1), physical & !(PAGE - 1));
        while address < end {
            let large =
                (address | physical).is_multiple_of(LARGE_PAGE) && end - address >= LARGE_PAGE;
            let (size, flag) = if large { (LARGE_PAGE, LARGE) } else { (PAGE, 0) };
            let wanted = physical | permission.bits() | flag;
            let entry = self.entry(address, size).filter(|entry| **entry == 0 || **entry == wanted);
            *entry.ok_or(Unmappable(address))? = wanted;
            (address, physical) = (address + size, physical + size);
        }
        Ok(())
    }

    /// The access rights at `address`, if it is mapped.
    pub fn permission(&self, address: u64) -> Option<Permission> {
        let mut table = 0;
        for shift in [39, 30, 21, 12] {
            let entry = Some(self.tables[table].0[(address >> shift & 511) as usize])
                .filter(|&entry| entry != 0)?;
            if shift == 12 || entry & LARGE != 0 {
                use Permission::{Device, Execute, KernelExecute, KernelWrite, Read, Write};
                let all = [Read, Write, Execute, Device, KernelWrite, KernelExecute];
                return all.into_iter().find(|it| it.bits() == entry & !(ADDRESS | LARGE));
            }
            table = usize::try_from(((entry & ADDRESS) - self.physical) / PAGE).ok()?;
        }
        None
    }

    fn entry(&mut self, address: u64, size: u64) -> Option<&mut u64> {
        let index = |shift: u32| (address >> shift & 511) as usize;
        let mut table = 0;
        for shift in [39, 30, 21].into_iter().filter(|shift| 1 << shift > size) {
            if self.tables[table].0[index(shift)] == 0 {
                *self.tables.get_mut(self.used)? = Table::EMPTY;
                let next = self.physical + self.used as u64 * PAGE;
                self.tables[table].0[index(shift)] = next | PRESENT | WRITABLE | USER | ACCESSED;
                self.used += 1;
            }
            let entry =
                Some(self.tables[table].0[index(shift)]).filter(|entry| entry & LARGE == 0)?;
            table = usize::try_from(((entry & ADDRESS) - self.physical) / PAGE).ok()?;
        }
        Some(&mut self.tables[table].0[index(size.trailing_zeros())])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BASE: u64 = 1 << 32;

    /// Walks the tables as the processor does: the physical address, and the leaf's flags.
    fn translate(tables: &[Table], address: u64) -> Option<(u64, u64)> {
        let mut table = BASE;
        for shift in [39, 30, 21, 12] {
            let entry = tables[usize::try_from((table - BASE) / PAGE).unwrap()].0
                [(address >> shift & 511) as usize];
            if entry & PRESENT == 0 {
                break;
            }
            table = entry & ADDRESS;
            if shift == 12 || entry & LARGE != 0 {
                return Some((table + address % (1 << shift), entry & !ADDRESS));
            }
        }
        None
    }

    #[test]
    fn a_range_is_mapped_to_its_edges_and_no_further() {
        let (start, len) = ((1 << 39) - LARGE_PAGE - PAGE, 3 << 30);
        let mut supply = [Table::EMPTY; 10];
        assert_eq!(PageTables::needed(1, len), supply.len());
        let mut space = PageTables::new(&mut supply, BASE);
        space.map(start, LARGE_PAGE - PAGE, len, Permission::Write).unwrap();
        for offset in [0, PAGE, LARGE_PAGE + PAGE + 5, len - 1] {
            let (physical, flags) = translate(space.tables(), start + offset).unwrap();
            assert_eq!(
                (physical, flags & !LARGE),
                (LARGE_PAGE - PAGE + offset, Permission::Write.bits())
            );
        }
        assert_eq!(
            [start - 1, start + len].map(|address| translate(space.tables(), address)),
            [None; 2]
        );
    }

    #[test]
    fn a_conflict_and_a_lack_of_tables_are_errors() {
        let mut supply = [Table::EMPTY; 4];
        let mut space = PageTables::new(&mut supply, BASE);
        space.map(PAGE, 0, 1, Permission::Execute).unwrap();
        assert_eq!(space.map(PAGE, 0, 1, Permission::Execute), Ok(()));
        assert_eq!(space.map(PAGE, 0, 1, Permission::Write), Err(Unmappable(PAGE)));
        assert_eq!(space.map(1 << 30, 0, 1, Permission::Read), Err(Unmappable(1 << 30)));
    }
}
