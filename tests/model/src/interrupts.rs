//! Causes, masks and MSI-X. Throttling is left out, so every cause is signalled at once.

use crate::{Model, Rule, Violation, registers::*, require};

pub const LINK_CHANGED: u32 = 1 << 20;
const OTHERS: u32 = 0x7fff_0000;
const MSI_X_MODE: u32 = 1 << 4;
const AUTO_MASK: u32 = 1 << 30;
const VALID: u32 = 0x80;

/// The first 16 queue vectors also show in the registers of the other causes.
#[derive(Default)]
pub struct Interrupts {
    pub others: u32,
    others_mask: u32,
    queues: u64,
    queues_mask: u64,
    auto_mask: u64,
    /// What was signalled, and has been neither cleared nor masked since.
    signalled: (u32, u64),
}

fn low_16(bits: u64) -> u32 {
    (bits & 0xffff) as u32
}

impl Model {
    pub(crate) fn queue_event(&mut self, queue: Queue) {
        let (number, shift) = match queue {
            Queue::Receive(number) => (number, 0),
            Queue::Transmit(number) => (number, 8),
        };
        let entry = self.get(IVAR + number / 2 * 4) >> (number % 2 * 16 + shift);
        if entry & VALID != 0 {
            self.interrupts.queues |= 1 << (entry & 0x3f);
        }
    }

    pub(crate) fn read_interrupt_register(&mut self, offset: usize) -> Option<u32> {
        let state = &mut self.interrupts;
        match offset {
            EICR => {
                let causes = std::mem::take(&mut state.others) | low_16(state.queues);
                state.queues &= !0xffff;
                Some(causes)
            }
            EICS => Some(state.others | low_16(state.queues)),
            EIMS => Some(state.others_mask | low_16(state.queues_mask)),
            _ => None,
        }
    }

    /// Writes an interrupt register. False if `offset` is not one.
    pub(crate) fn write_interrupt_register(&mut self, offset: usize, value: u32) -> bool {
        let state = &mut self.interrupts;
        let (others, queues, width) = match offset {
            EICR | EICS | EIMS | EIMC | EIAM => (value & OTHERS, u64::from(value & 0xffff), 0xffff),
            _ => (0, u64::from(value) << (offset % 8 * 8), u64::from(u32::MAX) << (offset % 8 * 8)),
        };
        match if offset >= EICS_EX { offset & !4 } else { offset } {
            EICR => (state.others, state.queues) = (state.others & !others, state.queues & !queues),
            EICS | EICS_EX => {
                (state.others, state.queues) = (state.others | others, state.queues | queues)
            }
            EIMS | EIMS_EX => {
                (state.others_mask, state.queues_mask) =
                    (state.others_mask | others, state.queues_mask | queues)
            }
            EIMC | EIMC_EX => {
                (state.others_mask, state.queues_mask) =
                    (state.others_mask & !others, state.queues_mask & !queues)
            }
            EIAM | EIAM_EX => state.auto_mask = state.auto_mask & !width | queues,
            _ => return false,
        }
        true
    }

    pub(crate) fn deliver_interrupts(&mut self) -> Result<(), Violation> {
        let (general, misc, auto_clear) =
            (self.get(GPIE), self.get(IVAR_MISC) >> 8, u64::from(self.get(EIAC)) | !0xffff);
        let state = &mut self.interrupts;
        let (others, queues) = (state.others & state.others_mask, state.queues & state.queues_mask);
        let mut vectors = queues & !state.signalled.1;
        state.queues &= !(vectors & auto_clear);
        state.queues_mask &=
            !(vectors & if general & AUTO_MASK == 0 { 0 } else { state.auto_mask });
        let other = others & !state.signalled.0 != 0;
        if general & MSI_X_MODE == 0 {
            // Every cause shares the first vector.
            vectors = u64::from(other || vectors != 0);
        } else if other && misc & VALID != 0 {
            vectors |= 1 << (misc & 0x3f);
        }
        state.signalled = (others, state.queues & state.queues_mask);
        if vectors != 0 {
            require(self.config.has_msi_x(), Rule::NotModelled, || {
                "an interrupt without MSI-X".into()
            })?;
            self.require_bus_master()?;
            self.signalled.extend((0..64).filter(|vector| vectors >> vector & 1 != 0));
        }
        Ok(())
    }
}
