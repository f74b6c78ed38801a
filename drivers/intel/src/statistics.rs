//! The NIC's statistics registers, which reading clears.

use pinnace_dma::Statistics;

use crate::{Array, Hardware, Register, Registers, Result};

const CRCERRS: Register = Register::at(0x4000);
const RLEC: Register = Register::at(0x4040);
const GPRC: Register = Register::at(0x4074);
const GPTC: Register = Register::at(0x4080);
const GORC: Array<2> = Register::at(0x4088).repeated(4);
const GOTC: Array<2> = Register::at(0x4090).repeated(4);
const ROC: Register = Register::at(0x40ac);

impl<R: Registers> Hardware<R> {
    /// Adds the counters to `totals`. The registers that count `missed` frames differ between NICs.
    /// The 82599's byte counters fill first, in 55 seconds at line rate.
    pub fn add_statistics(&self, totals: &mut Statistics, missed: &[Register]) -> Result<()> {
        for (total, register) in [(&mut totals.received, GPRC), (&mut totals.sent, GPTC)] {
            *total = total.wrapping_add(self.read(register)?.into());
        }
        for (total, registers) in
            [(&mut totals.missed, missed), (&mut totals.damaged, &[CRCERRS, RLEC, ROC])]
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
