//! The receive address filters: a table of exact addresses, and a hash table for multicast groups.

use alloc::vec::Vec;

use pinnace_dma::{Filter, Index, Mac, NicError};

use crate::{Array, Hardware, Registers, Result};

const MTA: Array<128> = crate::Register::at(0x5200).repeated(4);
const RAH_VALID: u32 = 1 << 31;

/// Where a NIC has its table of exact addresses.
#[derive(Clone, Copy, Debug)]
pub struct FilterRegisters<const N: usize> {
    /// The registers of each address's first four bytes.
    pub low: Array<N>,
    /// The registers of each address's last two bytes.
    pub high: Array<N>,
    /// How many entries may be used.
    pub count: usize,
}

/// The filter that a NIC was given. A reset clears the NIC's, so the driver keeps a copy.
#[derive(Clone, Debug)]
pub struct StoredFilter {
    /// The NIC's own address.
    pub mac: Mac,
    unicast: Vec<Mac>,
    /// The multicast groups.
    pub multicast: Vec<Mac>,
    /// Whether to accept every frame.
    pub promiscuous: bool,
}

impl StoredFilter {
    /// A filter for `mac` and for broadcasts.
    pub fn new(mac: Mac) -> Self {
        Self { mac, unicast: Vec::new(), multicast: Vec::new(), promiscuous: false }
    }

    /// Takes over `filter`, for a NIC that has room for `count` addresses with its own.
    pub fn set(&mut self, filter: &Filter<'_>, count: usize) -> core::result::Result<(), NicError> {
        if filter.unicast.len() >= count {
            return Err(NicError::Limit(count, "unicast addresses"));
        }
        (self.unicast, self.multicast) = (filter.unicast.into(), filter.multicast.into());
        self.promiscuous = filter.promiscuous;
        Ok(())
    }
}

impl<R: Registers> Hardware<R> {
    /// The first receive address, which a reset loads from the EEPROM. `None` if it is no NIC's.
    pub fn first_address<const N: usize>(&self, table: &FilterRegisters<N>) -> Result<Option<Mac>> {
        let [a, b, c, d] = self.read(table.low.nth(Index::default()))?.to_le_bytes();
        let [e, f, ..] = self.read(table.high.nth(Index::default()))?.to_le_bytes();
        Ok(Some(Mac([a, b, c, d, e, f])).filter(|mac| !mac.is_multicast() && mac.0 != [0; 6]))
    }

    /// Writes the exact addresses of `filter`. An entry is invalid while only half of it is written.
    pub fn write_addresses<const N: usize>(
        &self,
        table: &FilterRegisters<N>,
        filter: &StoredFilter,
    ) {
        let mut addresses = [&filter.mac].into_iter().chain(&filter.unicast);
        for index in Index::all().take(table.count) {
            self.write(table.high.nth(index), 0);
            if let Some(&Mac([a, b, c, d, e, f])) = addresses.next() {
                self.write(table.low.nth(index), u32::from_le_bytes([a, b, c, d]));
                self.write(table.high.nth(index), u32::from_le_bytes([e, f, 0, 0]) | RAH_VALID);
            }
        }
    }

    /// Writes the multicast table, whose hash is the last twelve bits of an address.
    pub fn write_groups(&self, groups: &[Mac]) {
        let mut table = [0; 128];
        for &Mac([.., e, f]) in groups {
            let hash = usize::from(u16::from_le_bytes([e, f]) >> 4);
            table[hash / 32] |= 1 << (hash % 32);
        }
        MTA.all().zip(table).for_each(|(register, bits)| self.write(register, bits));
    }
}
