//! The card's counters. Reading clears them, so the totals are kept here (8.2.3.23).

use crate::{
    Registers,
    hardware::{Hardware, Result},
    registers::*,
};

/// What a card has counted since it was opened. Bytes include each frame's CRC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Statistics {
    /// Good frames that passed its filters.
    pub received: u64,
    /// Their bytes.
    pub received_bytes: u64,
    /// Frames put on the wire.
    pub sent: u64,
    /// Their bytes.
    pub sent_bytes: u64,
    /// Frames dropped because the driver was not taking them fast enough.
    pub missed: u64,
    /// Frames dropped for their CRC or their length.
    pub damaged: u64,
}

impl Statistics {
    /// The byte counters are the first to fill, in 55 seconds at the full rate.
    pub(crate) fn gather<R: Registers>(&mut self, hardware: &Hardware<R>) -> Result<()> {
        for (total, register) in [(&mut self.received, GPRC), (&mut self.sent, GPTC)] {
            *total = total.wrapping_add(hardware.read(register)?.into());
        }
        for (total, registers) in
            [(&mut self.missed, &[MPC, QPRDC][..]), (&mut self.damaged, &[CRCERRS, RLEC, ROC])]
        {
            for &register in registers {
                *total = total.wrapping_add(hardware.read(register)?.into());
            }
        }
        for (total, halves) in [(&mut self.received_bytes, GORC), (&mut self.sent_bytes, GOTC)] {
            for (register, shift) in halves.all().zip([0, 32]) {
                *total = total.wrapping_add(u64::from(hardware.read(register)?) << shift);
            }
        }
        Ok(())
    }

    /// Every counter with its name.
    pub fn iter(&self) -> impl Iterator<Item = (&'static str, u64)> {
        [
            ("card_received", self.received),
            ("card_received_bytes", self.received_bytes),
            ("card_sent", self.sent),
            ("card_sent_bytes", self.sent_bytes),
            ("card_dropped_missed", self.missed),
            ("card_dropped_damaged", self.damaged),
        ]
        .into_iter()
    }
}
