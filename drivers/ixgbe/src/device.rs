//! Resetting, opening and stopping one port (4.6.3).

use core::{mem, time::Duration};

use pinnace_dma::{Clock, LinkError, Mapping, NicError, Statistics};
use pinnace_intel::StoredFilter;

use crate::{
    Bar, Registers,
    hardware::Hardware,
    phy::{Medium, Phy},
    registers::*,
};

/// One port of an 82599 that has been reset. Dropping it stops the port.
pub struct Ixgbe<R: Registers = Bar> {
    pub(crate) hardware: Hardware<R>,
    pub(crate) filter: StoredFilter,
    pub(crate) statistics: Statistics,
    /// The memory that the NIC may be reading or writing.
    pub(crate) dma_memory: Option<Mapping>,
    pub(crate) phy: Phy,
    stopped: bool,
}

impl<R: Registers> Ixgbe<R> {
    /// Resets the port, and starts to bring its link up. The device must be a bus master already,
    /// with MSI-X vector 0 routed.
    pub fn open(registers: R, medium: Medium, clock: Clock) -> Result<Self, NicError> {
        let hardware = Hardware(pinnace_intel::Hardware { registers, clock });
        hardware.initialise()?;
        let (mac, is_intact) =
            (hardware.first_address(&ADDRESSES)?, hardware.eeprom_checksum_is_valid()?);
        let filter = StoredFilter::new(mac.filter(|_| is_intact).ok_or(NicError::Eeprom)?);
        let (phy, statistics) = (Phy::new(medium), Statistics::default());
        let mut nic = Self { hardware, filter, statistics, dma_memory: None, phy, stopped: false };
        nic.write_filter();
        nic.phy.start(&nic.hardware)?;
        Ok(nic)
    }

    /// Resets a running port, which flushes whatever it was sending, and restores all but its queues.
    pub(crate) fn reset(&mut self) -> Result<(), LinkError> {
        self.hardware.initialise()?;
        self.write_filter();
        self.phy.start(&self.hardware)
    }

    /// Programs the receive address filters (7.1.1.1).
    pub(crate) fn write_filter(&self) {
        self.hardware.write_addresses(&ADDRESSES, &self.filter);
        self.hardware.write_groups(&self.filter.multicast);
        self.hardware.write(MCSTCTRL, MCSTCTRL_ENABLE);
        let any = if self.filter.promiscuous { FCTRL_ANY_ADDRESS } else { 0 };
        self.hardware.write(FCTRL, FCTRL_BROADCAST | any);
    }

    /// Stops the DMA and resets the port. If the NIC does not confirm that its DMA has stopped, its
    /// memory is never freed.
    pub fn stop(mut self) -> Result<(), LinkError> {
        self.shut_down()
    }

    fn shut_down(&mut self) -> Result<(), LinkError> {
        if mem::replace(&mut self.stopped, true) {
            return Ok(());
        }
        let ended = self.hardware.stop_dma();
        if ended.is_err() {
            mem::forget(self.dma_memory.take());
        }
        ended.and(self.hardware.reset()).and_then(|()| self.phy.stop(&self.hardware))
    }
}

impl<R: Registers> Drop for Ixgbe<R> {
    fn drop(&mut self) {
        let _ = self.shut_down();
    }
}

impl<R: Registers> Hardware<R> {
    /// Asks for one interrupt, on the vector whose bit is given. What happened before this returns
    /// causes none, so the caller checks its rings afterwards.
    pub fn arm_interrupt(&self, vector: u32) {
        self.write(EICR, vector);
        self.write(EIMS, vector);
        // The next `poll_link` reports a NIC that has gone.
        let _ = self.flush();
    }

    /// Makes both directions of each queue signal the vector of the same number.
    pub fn use_a_vector_for_each_queue(&self, queues: usize) {
        for (pair, register) in (0..).zip(IVAR.all()) {
            self.write(register, IVAR_ALL_TO_VECTOR_0 | (0x0101_0000 + pair * 0x0202_0202));
        }
        [EIAC, EIAM].into_iter().for_each(|register| self.write(register, (1 << queues) - 1));
    }

    /// Resets the port from any state, and sets up its interrupt.
    fn initialise(&self) -> Result<(), LinkError> {
        // Requests that never finish take two resets to clear (5.2.5.3.2).
        if let Err(LinkError::TimedOut(_)) = self.stop_dma() {
            self.reset()?;
        }
        self.reset()?;
        self.wait_set("load its EEPROM", EEC, EEC_LOADED)?;
        self.wait_set("prepare its DMA", RDRXCTL, RDRXCTL_READY)?;
        self.modify(CTRL_EXT, 0, CTRL_EXT_ALWAYS_SNOOP | CTRL_EXT_DRIVER_LOADED)?;
        // Every queue signals one vector, which then stays masked until the next sleep (7.3).
        self.write(GPIE, GPIE_MSI_X | GPIE_AUTO_MASK);
        IVAR.all().for_each(|register| self.write(register, IVAR_ALL_TO_VECTOR_0));
        self.write(EIAC, VECTOR_0);
        self.write(EIAM, VECTOR_0);
        self.add_statistics(&mut Statistics::default(), &MISSED)
    }

    fn stop_dma(&self) -> Result<(), LinkError> {
        self.write(EIMC, EVERY_CAUSE);
        self.modify(RXCTRL, RXCTRL_ENABLE, 0)?;
        EVERY_QUEUE_CONTROL
            .into_iter()
            .flat_map(Array::all)
            .for_each(|register| self.write(register, 0));
        self.flush()?;
        self.pause(Duration::from_millis(2));
        self.modify(CTRL, 0, CTRL_MASTER_DISABLE)?;
        self.wait_clear("end its DMA", STATUS, STATUS_MASTERING)
    }

    fn reset(&self) -> Result<(), LinkError> {
        // A link that is up may be carrying a management controller's traffic.
        let link = if self.has_link()? || self.is_link_vetoed()? { 0 } else { CTRL_LINK_RESET };
        self.write(CTRL, CTRL_RESET | link);
        // No register may be accessed for a millisecond, and the NIC needs ten more afterwards.
        self.pause(Duration::from_millis(1));
        self.wait_clear("finish its reset", CTRL, CTRL_RESET | CTRL_LINK_RESET)?;
        self.pause(Duration::from_millis(10));
        self.write(EIMC, EVERY_CAUSE);
        Ok(())
    }
}
