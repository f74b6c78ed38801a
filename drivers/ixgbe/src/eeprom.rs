//! The EEPROM, which is only ever read (6).

use core::ops::Range;

use crate::{
    Registers,
    hardware::{Hardware, Result},
    registers::*,
};

/// The words that point to the sections which the checksum covers.
const SECTION_POINTERS: Range<u16> = 0x03..0x0f;
const MODULE_LIST_POINTER: u16 = 0x2b;
const CAPABILITIES: u16 = 0x2c;
const NO_CROSSTALK: u16 = 1 << 7;
const CHECKSUM: u16 = 0x3f;
const SUM: u16 = 0xbaba;
const END: u16 = 0xffff;
/// The number of words that EERD can address. Every list is taken to end there.
const WORDS: u16 = 1 << 14;

impl<R: Registers> Hardware<R> {
    fn eeprom_word(&self, address: u16) -> Result<u16> {
        if address >= WORDS {
            return Ok(END);
        }
        self.write(EERD, u32::from(address) << 2 | EERD_START);
        Ok((self.wait_set("read its EEPROM", EERD, EERD_DONE)? >> 16) as u16)
    }

    /// Reads a pointer or a length. `None` if the word is blank or out of range.
    fn eeprom_field(&self, address: u16) -> Result<Option<u16>> {
        Ok(Some(self.eeprom_word(address)?).filter(|word| (1..WORDS).contains(word)))
    }

    /// Whether the EEPROM's checksum is correct (6.2.10).
    pub fn eeprom_checksum_is_valid(&self) -> Result<bool> {
        let add = |sum: u16, address| self.eeprom_word(address).map(|word| sum.wrapping_add(word));
        let mut sum = (0..=CHECKSUM).try_fold(0, add)?;
        for pointer in SECTION_POINTERS {
            if let Some(section) = self.eeprom_field(pointer)?
                && let Some(len) = self.eeprom_field(section)?
            {
                sum = (section + 1..=section + len).try_fold(sum, add)?;
            }
        }
        Ok(sum == SUM)
    }

    pub fn has_crosstalk(&self) -> Result<bool> {
        Ok(self.eeprom_word(CAPABILITIES)? & NO_CROSSTALK == 0)
    }

    /// Loads the analogue settings for a kind of module. False if the EEPROM has none for it.
    pub fn tune_for_module(&self, kind: u16) -> Result<bool> {
        let Some(list) = self.eeprom_field(MODULE_LIST_POINTER)? else { return Ok(false) };
        // The list and each of its sequences open with a word that is not part of them.
        for entry in (list + 1..WORDS).step_by(2) {
            match self.eeprom_word(entry)? {
                END => break,
                listed if listed != kind => {}
                _ => {
                    let Some(sequence) = self.eeprom_field(entry + 1)? else { break };
                    return self
                        .with_semaphore(SYNC_MAC, || self.copy_tuning(sequence + 1))
                        .map(|()| true);
                }
            }
        }
        Ok(false)
    }

    fn copy_tuning(&self, first: u16) -> Result<()> {
        for address in first..WORDS {
            match self.eeprom_word(address)? {
                END => break,
                word => self.write(CORECTL, word.into()),
            }
        }
        self.flush()
    }
}
