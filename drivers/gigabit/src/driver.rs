//! A port as a [`Nic`].

use alloc::boxed::Box;

use pinnace_dma::{
    DmaMemory, Filter, LinkError, LinkState, Mac, Nic, NicError, NicLink, Rss, Statistics,
};
use pinnace_intel::Registers;

use crate::{device::Gigabit, link::GigabitLink, phy, registers::*};

impl<R: Registers> Nic for Gigabit<R> {
    fn mac(&self) -> Mac {
        self.filter.mac
    }

    fn set_mac(&mut self, mac: Mac) {
        self.filter.mac = mac;
        self.hardware.write_addresses(&ADDRESSES, &self.filter);
    }

    fn max_queues(&self) -> usize {
        1
    }

    fn set_filter(&mut self, filter: &Filter<'_>) -> Result<(), NicError> {
        self.filter.set(filter, ADDRESSES.count)?;
        Ok(self.write_filter()?)
    }

    fn poll_link(&mut self) -> Result<LinkState, LinkError> {
        self.hardware.add_statistics(&mut self.statistics, &MISSED)?;
        phy::link_state(&self.hardware)
    }

    fn statistics(&self) -> &Statistics {
        &self.statistics
    }

    fn enable_loopback(&mut self) -> Result<(), LinkError> {
        phy::enable_loopback(&self.hardware, self.family)
    }

    fn start(
        self: Box<Self>,
        memory: &mut DmaMemory,
        rss: &Rss,
    ) -> Result<Box<dyn NicLink>, NicError> {
        if rss.queues != 1 {
            return Err(NicError::Limit(1, "queues"));
        }
        Ok(Box::new(GigabitLink::start(*self, memory)?))
    }
}
