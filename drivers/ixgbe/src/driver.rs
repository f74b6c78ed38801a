//! The driver's entry for the list of drivers, and the 82599 as a [`Nic`].

use alloc::boxed::Box;

use pinnace_dma::{
    Clock, DmaMemory, Driver, Filter, LinkError, LinkState, Mac, Nic, NicError, NicLink, PciId,
    RegisterSpace, Rss, Statistics,
};

use crate::{REGISTERS_LEN, Registers, device::Ixgbe, link::IxgbeLink, phy::Medium, registers::*};

/// The driver of the Intel 82599, with an SFP+ or a backplane port.
pub const DRIVER: Driver = Driver {
    name: "Intel 82599",
    supports: |id| Medium::of(id).is_some(),
    has_msi_x: true,
    registers_len: REGISTERS_LEN,
    memory_needed: IxgbeLink::memory_needed,
    open,
};

fn open(id: PciId, registers: RegisterSpace, clock: Clock) -> Result<Box<dyn Nic>, NicError> {
    let (bar, medium) =
        registers.into_bar().zip(Medium::of(id)).ok_or(NicError::Unsupported(id))?;
    Ok(Box::new(Ixgbe::<crate::Bar>::open(bar, medium, clock)?))
}

impl<R: Registers> Nic for Ixgbe<R> {
    fn mac(&self) -> Mac {
        self.filter.mac
    }

    fn set_mac(&mut self, mac: Mac) {
        self.filter.mac = mac;
        self.write_filter();
    }

    fn max_queues(&self) -> usize {
        QUEUES
    }

    fn set_filter(&mut self, filter: &Filter<'_>) -> Result<(), NicError> {
        self.filter.set(filter, ADDRESSES.count).map(|()| self.write_filter())
    }

    fn poll_link(&mut self) -> Result<LinkState, LinkError> {
        self.hardware.add_statistics(&mut self.statistics, &MISSED)?;
        self.phy.poll(&self.hardware)
    }

    fn statistics(&self) -> &Statistics {
        &self.statistics
    }

    /// Uses MAC loopback (14.1).
    fn enable_loopback(&mut self) -> Result<(), LinkError> {
        let hardware = &self.hardware;
        hardware.modify(HLREG0, 0, HLREG0_LOOPBACK)?;
        hardware.with_semaphore(SYNC_MAC, || hardware.modify(AUTOC, 0, AUTOC_FORCE_UP))?;
        hardware.wait_set("loop its link back", LINKS, LINKS_UP).map(drop)
    }

    fn start(
        self: Box<Self>,
        memory: &mut DmaMemory,
        rss: &Rss,
    ) -> Result<Box<dyn NicLink>, NicError> {
        Ok(Box::new(IxgbeLink::start(*self, memory, rss)?))
    }
}
