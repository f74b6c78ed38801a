//! The receive address filters (7.1.1.1).

use pinnace_dma::{Filter, Index, LinkError, Mac, NicError};

use crate::{Registers, hardware::Hardware, registers::*};

const MAX_ADDRESSES: usize = 128;

impl<R: Registers> Hardware<R> {
    pub fn set_filter(&self, filter: &Filter<'_>) -> Result<(), NicError> {
        if filter.unicast.len() >= MAX_ADDRESSES {
            return Err(NicError::Limit(MAX_ADDRESSES, "unicast addresses"));
        }
        let mut addresses = filter.unicast.iter().copied();
        Index::all().skip(1).for_each(|index| self.set_address(index, addresses.next()));
        self.set_groups(filter.multicast);
        let any = if filter.promiscuous { FCTRL_ANY_ADDRESS } else { 0 };
        self.write(FCTRL, FCTRL_BROADCAST | any);
        Ok(())
    }

    /// The first receive address, which a reset loads from the EEPROM.
    pub fn first_address(&self) -> Result<Mac, LinkError> {
        let [a, b, c, d] = self.read(RAL.nth(Index::default()))?.to_le_bytes();
        let [e, f, ..] = self.read(RAH.nth(Index::default()))?.to_le_bytes();
        Ok(Mac([a, b, c, d, e, f]))
    }

    /// Sets or clears a receive address. The entry is invalid while only half of it is written.
    pub fn set_address(&self, index: Index<MAX_ADDRESSES>, address: Option<Mac>) {
        self.write(RAH.nth(index), 0);
        if let Some(Mac([a, b, c, d, e, f])) = address {
            self.write(RAL.nth(index), u32::from_le_bytes([a, b, c, d]));
            self.write(RAH.nth(index), u32::from_le_bytes([e, f, 0, 0]) | RAH_VALID);
        }
    }

    pub fn set_groups(&self, groups: &[Mac]) {
        let mut table = [0; 128];
        for &Mac([.., e, f]) in groups {
            let hash = usize::from(u16::from_le_bytes([e, f]) >> 4);
            table[hash / 32] |= 1 << (hash % 32);
        }
        MTA.all().zip(table).for_each(|(register, bits)| self.write(register, bits));
        self.write(MCSTCTRL, MCSTCTRL_ENABLE);
    }
}
