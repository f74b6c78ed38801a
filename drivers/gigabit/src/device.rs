//! Resetting, opening and stopping one port.

use core::{mem, time::Duration};

use pinnace_dma::{Clock, LinkError, Mapping, NicError, PciId, Statistics};
use pinnace_intel::{Hardware, Registers, StoredFilter};

use crate::{family::Family, phy, registers::*};

/// One port that has been reset. Dropping it stops the port.
pub struct Gigabit<R: Registers> {
    pub(crate) hardware: Hardware<R>,
    pub(crate) family: Family,
    pub(crate) filter: StoredFilter,
    /// The memory that the NIC may be reading or writing.
    pub(crate) dma_memory: Option<Mapping>,
    pub(crate) statistics: Statistics,
    is_stopped: bool,
}

impl<R: Registers> Gigabit<R> {
    /// Resets the port, and starts to bring its link up. The device must be a bus master already, with
    /// its interrupt routed.
    pub fn open(id: PciId, registers: R, clock: Clock) -> Result<Self, NicError> {
        let family = Family::of(id).ok_or(NicError::Unsupported(id))?;
        let hardware = Hardware { registers, clock };
        initialise(&hardware, family)?;
        let filter = StoredFilter::new(family.factory_address(&hardware)?.ok_or(NicError::Eeprom)?);
        let statistics = Statistics::default();
        let nic =
            Self { hardware, family, filter, dma_memory: None, statistics, is_stopped: false };
        nic.write_filter()?;
        Ok(nic)
    }

    /// Resets a running port, which flushes whatever it was sending, and restores all but its rings.
    pub(crate) fn reset(&self) -> Result<(), LinkError> {
        initialise(&self.hardware, self.family).and_then(|()| self.write_filter())
    }

    pub(crate) fn write_filter(&self) -> Result<(), LinkError> {
        self.hardware.write_addresses(&ADDRESSES, &self.filter);
        self.hardware.write_groups(&self.filter.multicast);
        let any = if self.filter.promiscuous { RCTL_ANY_ADDRESS } else { 0 };
        self.hardware.modify(RCTL, RCTL_ANY_ADDRESS, RCTL_BROADCAST | RCTL_STRIP_CRC | any)
    }

    /// Stops the DMA and resets the port. If the NIC does not confirm that its DMA has stopped, its
    /// memory is never freed.
    pub(crate) fn stop(&mut self) -> Result<(), LinkError> {
        if mem::replace(&mut self.is_stopped, true) {
            return Ok(());
        }
        let ended = stop_dma(&self.hardware, self.family);
        if ended.is_err() {
            mem::forget(self.dma_memory.take());
        }
        ended.and(reset(&self.hardware, self.family))
    }
}

impl<R: Registers> Drop for Gigabit<R> {
    fn drop(&mut self) {
        let _ = self.stop();
    }
}

/// Resets a port from any state, and starts its link.
fn initialise<R: Registers>(hardware: &Hardware<R>, family: Family) -> Result<(), LinkError> {
    // The reset itself ends requests that did not finish in time.
    if let Err(LinkError::Vanished) = stop_dma(hardware, family) {
        return Err(LinkError::Vanished);
    }
    reset(hardware, family)?;
    family.finish_reset(hardware)?;
    hardware.write(WUC, 0);
    hardware.modify(RXCSUM, 0, RXCSUM_TRANSPORT)?;
    phy::start(hardware, family)?;
    hardware.add_statistics(&mut Statistics::default(), &MISSED)
}

fn stop_dma<R: Registers>(hardware: &Hardware<R>, family: Family) -> Result<(), LinkError> {
    hardware.write(IMC, u32::MAX);
    hardware.write(RCTL, 0);
    hardware.modify(TCTL, TCTL_ENABLE, 0)?;
    hardware.flush()?;
    hardware.pause(Duration::from_millis(10));
    family.end_dma(hardware)
}

fn reset<R: Registers>(hardware: &Hardware<R>, family: Family) -> Result<(), LinkError> {
    let start =
        || hardware.modify(CTRL, 0, CTRL_RESET).map(|()| hardware.pause(Duration::from_millis(3)));
    // The 82574 must not be reset in the middle of its firmware's access to the PHY.
    if family == Family::E1000e { family.with_phy(hardware, start) } else { start() }?;
    hardware.wait_clear("finish its reset", CTRL, CTRL_RESET)?;
    hardware.write(IMC, u32::MAX);
    hardware.read(ICR).map(drop)
}
