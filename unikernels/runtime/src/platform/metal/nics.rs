//! Finds the machine's NICs, and prepares those that have a driver as a tender would.

use pinnace_dma::{Driver, PciId, RegisterSpace};
use pinnace_drivers::{DRIVERS, SupportedNics};
use virtio_drivers::transport::pci::bus::DeviceFunction;

use super::{
    console::print_line,
    pci::{self, Bus},
    virtio::VirtioDevices,
};
use crate::platform::{FoundNic, NicDevice};

const MAX_NICS: usize = 8;

#[derive(Debug, thiserror::Error)]
#[error("there is no supported NIC; add a virtio-net one, or an {SupportedNics}. {0}")]
pub struct NoNic<'a>(&'a Bus);

/// The NICs that can be used, in the order in which they are preferred: the fastest kind first, then
/// virtio, which is a hypervisor's best, and then the others.
pub fn find<'a>(devices: &VirtioDevices<'a>) -> Result<Vec<FoundNic>, NoNic<'a>> {
    let listed = |drivers: &'static [Driver]| {
        devices.bus.0.iter().filter_map(move |&(at, ref info)| {
            let id = PciId { vendor: info.vendor_id, device: info.device_id };
            let driver = drivers.iter().find(|driver| (driver.supports)(id))?;
            let warn = |why| print_line(format_args!("warning: cannot use the NIC at {at}: {why}"));
            let device = NicDevice::Listed(id, prepare(devices, at, driver).map_err(warn).ok()?);
            Some(FoundNic { pci_address: Some([at.bus, at.device, at.function]), device })
        })
    };
    let (fastest, others) = DRIVERS.split_at(1);
    let nics = Vec::from_iter(
        listed(fastest).chain(devices.start_nics()).chain(listed(others)).take(MAX_NICS),
    );
    if nics.is_empty() { Err(NoNic(devices.bus)) } else { Ok(nics) }
}

fn prepare(
    devices: &VirtioDevices<'_>,
    at: DeviceFunction,
    driver: &Driver,
) -> Result<RegisterSpace, pci::Error> {
    let registers = pci::map_bar(at, 0, 0, driver.registers_len as u64)?;
    devices.bus.keep_link_awake(at);
    devices.bus.enable(at);
    match driver.has_msi_x {
        true => pci::route_msi_x(at, devices.machine.apic.msi_message())?,
        false => devices.machine.route_line(at),
    }
    // SAFETY: the registers are mapped permanently, and go to the driver.
    Ok(unsafe { RegisterSpace::new(registers.base, driver.registers_len, ()) })
}
