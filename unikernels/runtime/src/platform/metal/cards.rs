//! Finds the Intel 82599s, and readies them as a tender would.

use alloc::vec::Vec;

use pinnace_abi::{DMA_PER_NIC, MAX_NICS};
use pinnace_dma::DmaMemory;
use pinnace_ixgbe::{Bar, Medium, REGISTERS_LEN};
use virtio_drivers::transport::pci::bus::DeviceFunction;

use super::{
    apic::Apic,
    pci::{self, Bus},
    serial,
};
use crate::platform::Network;

/// `None` if there is none that can be used.
pub fn find(bus: &Bus, apic: &Apic) -> Option<Network> {
    let cards = bus.0.iter().filter_map(|&(at, ref info)| {
        let medium = Medium::of(info.vendor_id, info.device_id)?;
        let warn =
            |why| serial::print_line(format_args!("warning: cannot use the card at {at}: {why}"));
        Some((ready(bus, at, apic).map_err(warn).ok()?, medium))
    });
    let cards: Vec<_> = cards.take(MAX_NICS).collect();
    let len = cards.len() * DMA_PER_NIC;
    (len > 0).then(|| Network::Cards(cards, DmaMemory::new(len), None))
}

fn ready(bus: &Bus, at: DeviceFunction, apic: &Apic) -> Result<Bar, pci::Error> {
    let registers = pci::map_bar(at, 0, 0, REGISTERS_LEN as u64)?;
    bus.enable(at);
    pci::route_msi_x(at, apic.message())?;
    // SAFETY: the registers are mapped for good, and go to the driver.
    Ok(unsafe { Bar::new(registers.base, ()) })
}
