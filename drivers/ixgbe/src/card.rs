//! One port's life: reset, interrupts, upkeep and the stop (4.6.3).

use alloc::boxed::Box;
use core::{mem, time::Duration};

use pinnace_dma::{LinkError, LinkState, Mac, Mapping};

use crate::{
    Bar, Error, Medium, Registers, Statistics, hardware::Hardware, link::Wire, registers::*,
};

/// One port of a card, reset and with its link starting. Dropping it stops it.
pub struct Card<R: Registers = Bar> {
    pub(crate) hardware: Hardware<R>,
    pub(crate) mac: Mac,
    pub(crate) statistics: Statistics,
    /// The memory that it may be using.
    pub(crate) lent: Option<Mapping>,
    wire: Wire,
    stopped: bool,
}

impl<R: Registers> Card<R> {
    /// Resets the port. It must be a bus master already, with MSI-X vector 0 led somewhere.
    /// `clock` is any that never goes back.
    pub fn open(
        registers: R,
        medium: Medium,
        clock: impl Fn() -> Duration + 'static,
    ) -> Result<Self, Error> {
        let hardware = Hardware { registers, clock: Box::new(clock) };
        // Requests that never finish take two resets to clear (5.2.5.3.2).
        if let Err(LinkError::TimedOut(_)) = hardware.end_dma() {
            hardware.reset()?;
        }
        hardware.reset()?;
        hardware.wait_set("load its EEPROM", EEC, EEC_LOADED)?;
        hardware.wait_set("prepare its DMA", RDRXCTL, RDRXCTL_READY)?;
        let mac = hardware.first_address()?;
        if !hardware.eeprom_is_sound()? || mac.is_multicast() || mac.0 == [0; 6] {
            return Err(Error::Eeprom);
        }
        hardware.change(CTRL_EXT, 0, CTRL_EXT_ALWAYS_SNOOP | CTRL_EXT_DRIVER_LOADED)?;
        // Every queue signals one vector, which then stays masked until the next sleep (7.3).
        hardware.write(GPIE, GPIE_MSI_X | GPIE_AUTO_MASK);
        IVAR.all().for_each(|register| hardware.write(register, IVAR_ALL_TO_VECTOR_0));
        hardware.write(EIAC, VECTOR_0);
        hardware.write(EIAM, VECTOR_0);
        Statistics::default().gather(&hardware)?;

        let (wire, statistics) = (Wire::new(medium), Statistics::default());
        let mut card = Self { hardware, mac, statistics, lent: None, wire, stopped: false };
        card.set_filter(&Default::default())?;
        card.wire.start(&card.hardware)?;
        Ok(card)
    }

    /// The address that it answers to: the EEPROM's, unless another has been set.
    pub fn mac(&self) -> Mac {
        self.mac
    }

    /// Follows the link and gathers the counters. Call it a few times a second.
    pub fn tend(&mut self) -> Result<LinkState, LinkError> {
        self.statistics.gather(&self.hardware)?;
        self.wire.follow(&self.hardware)
    }

    /// The counters, as of the last [`tend`](Self::tend).
    pub fn statistics(&self) -> &Statistics {
        &self.statistics
    }

    /// Leads all that it sends back to itself, and nothing to the wire, until it stops (14.1).
    pub fn loop_back(&mut self) -> Result<(), LinkError> {
        let hardware = &self.hardware;
        hardware.change(HLREG0, 0, HLREG0_LOOPBACK)?;
        hardware.holding(SYNC_MAC, || hardware.change(AUTOC, 0, AUTOC_FORCE_UP))?;
        hardware.wait_set("loop its link back", LINKS, LINKS_UP).map(drop)
    }

    /// Asks for one interrupt. What happened before this returns causes none, so the
    /// caller looks at its rings afterwards.
    pub(crate) fn arm(&self) {
        self.hardware.write(EICR, VECTOR_0);
        self.hardware.write(EIMS, VECTOR_0);
        // The next `tend` reports a card that has gone.
        let _ = self.hardware.flush();
    }

    /// Ends its DMA and resets it. If the card does not confirm the first, the memory
    /// that it was lent is never freed.
    pub fn stop(mut self) -> Result<(), LinkError> {
        self.halt()
    }

    fn halt(&mut self) -> Result<(), LinkError> {
        if mem::replace(&mut self.stopped, true) {
            return Ok(());
        }
        let ended = self.hardware.end_dma();
        if ended.is_err() {
            mem::forget(self.lent.take());
        }
        ended.and(self.hardware.reset()).and_then(|()| self.wire.stop(&self.hardware))
    }
}

impl<R: Registers> Drop for Card<R> {
    fn drop(&mut self) {
        let _ = self.halt();
    }
}

impl<R: Registers> Hardware<R> {
    fn end_dma(&self) -> Result<(), LinkError> {
        self.write(EIMC, EVERY_CAUSE);
        self.change(RXCTRL, RXCTRL_ENABLE, 0)?;
        EVERY_QUEUE_CONTROL
            .into_iter()
            .flat_map(Array::all)
            .for_each(|register| self.write(register, 0));
        self.flush()?;
        self.pause(Duration::from_millis(2));
        self.change(CTRL, 0, CTRL_MASTER_DISABLE)?;
        self.wait_clear("end its DMA", STATUS, STATUS_MASTERING)
    }

    fn reset(&self) -> Result<(), LinkError> {
        let link = if self.link_is_managed()? { 0 } else { CTRL_LINK_RESET };
        self.write(CTRL, CTRL_RESET | link);
        // It must not even be read for a millisecond, and needs ten more afterwards.
        self.pause(Duration::from_millis(1));
        self.wait_clear("finish its reset", CTRL, CTRL_RESET | CTRL_LINK_RESET)?;
        self.pause(Duration::from_millis(10));
        self.write(EIMC, EVERY_CAUSE);
        Ok(())
    }
}
