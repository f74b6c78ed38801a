//! Which frames the card takes from the wire (7.1.1.1).

use pinnace_dma::{Index, LinkError, Mac};

use crate::{Card, Error, Registers, hardware::Hardware, registers::*};

const MAX_ADDRESSES: usize = 128;

/// Which frames a card takes, besides broadcasts and those to its own address.
#[derive(Clone, Copy, Debug, Default)]
pub struct Filter<'a> {
    /// Those to these addresses.
    pub unicast: &'a [Mac],
    /// Those to these groups, and to any other that ends in the same 12 bits.
    pub multicast: &'a [Mac],
    /// Every frame.
    pub promiscuous: bool,
}

impl<R: Registers> Card<R> {
    /// Answers to `mac` in place of the EEPROM's address, which stays as it is.
    pub fn set_mac(&mut self, mac: Mac) {
        self.mac = mac;
        self.hardware.set_address(Index::default(), Some(mac));
    }

    /// Replaces its filters.
    pub fn set_filter(&mut self, filter: &Filter<'_>) -> Result<(), Error> {
        if filter.unicast.len() >= MAX_ADDRESSES {
            return Err(Error::Limit(MAX_ADDRESSES, "unicast addresses"));
        }
        let mut addresses = filter.unicast.iter().copied();
        Index::all().skip(1).for_each(|index| self.hardware.set_address(index, addresses.next()));
        self.hardware.set_groups(filter.multicast);
        let any = if filter.promiscuous { FCTRL_ANY_ADDRESS } else { 0 };
        self.hardware.write(FCTRL, FCTRL_BROADCAST | any);
        Ok(())
    }
}

impl<R: Registers> Hardware<R> {
    /// A reset loads it from the EEPROM.
    pub fn first_address(&self) -> Result<Mac, LinkError> {
        let [a, b, c, d] = self.read(RAL.nth(Index::default()))?.to_le_bytes();
        let [e, f, ..] = self.read(RAH.nth(Index::default()))?.to_le_bytes();
        Ok(Mac([a, b, c, d, e, f]))
    }

    /// The entry is off while half of it is written.
    fn set_address(&self, index: Index<MAX_ADDRESSES>, address: Option<Mac>) {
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
