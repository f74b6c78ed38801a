//! The NIC's statistics registers, which reading clears (8.2.3.23).

use pinnace_dma::Statistics;

use crate::{
    Registers,
    hardware::{Hardware, Result},
    registers::*,
};

impl<R: Registers> Hardware<R> {
    /// Adds the counters to `totals`. The byte counters fill first, in 55 seconds at line rate.
    pub fn add_statistics(&self, totals: &mut Statistics) -> Result<()> {
        for (total, register) in [(&mut totals.received, GPRC), (&mut totals.sent, GPTC)] {
            *total = total.wrapping_add(self.read(register)?.into());
        }
        for (total, registers) in
            [(&mut totals.missed, &[MPC, QPRDC][..]), (&mut totals.damaged, &[CRCERRS, RLEC, ROC])]
        {
            for &register in registers {
                *total = total.wrapping_add(self.read(register)?.into());
            }
        }
        for (total, halves) in [(&mut totals.received_bytes, GORC), (&mut totals.sent_bytes, GOTC)]
        {
            for (register, shift) in halves.all().zip([0, 32]) {
                *total = total.wrapping_add(u64::from(self.read(register)?) << shift);
            }
        }
        Ok(())
    }
}
