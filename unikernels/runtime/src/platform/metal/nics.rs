//! Finds the NICs that have a driver, and prepares them as a tender would.

use pinnace_abi::{DMA_PER_NIC, MAX_NICS};
use pinnace_dma::{DmaMemory, PciId, RegisterSpace};
use virtio_drivers::transport::pci::bus::DeviceFunction;

use super::{
    apic::Apic,
    pci::{self, Bus},
    serial,
};
use crate::platform::Network;

/// The NICs on the bus, or `None` if there is none that can be used.
pub fn find(bus: &Bus, apic: &Apic) -> Option<Network> {
    let nics = bus.0.iter().filter_map(|&(at, ref info)| {
        let id = PciId { vendor: info.vendor_id, device: info.device_id };
        let len = pinnace_drivers::find(id)?.registers_len;
        let warn =
            |why| serial::print_line(format_args!("warning: cannot use the NIC at {at}: {why}"));
        Some((id, prepare(bus, at, apic, len).map_err(warn).ok()?))
    });
    let nics: Vec<_> = nics.take(MAX_NICS).collect();
    let len = nics.len() * DMA_PER_NIC;
    (len > 0).then(|| Network::Nics(nics, DmaMemory::new(len), None))
}

fn prepare(
    bus: &Bus,
    at: DeviceFunction,
    apic: &Apic,
    len: usize,
) -> Result<RegisterSpace, pci::Error> {
    let registers = pci::map_bar(at, 0, 0, len as u64)?;
    bus.enable(at);
    pci::route_msi_x(at, apic.msi_message())?;
    // SAFETY: the registers are mapped permanently, and go to the driver.
    Ok(unsafe { RegisterSpace::new(registers.base, len, ()) })
}
