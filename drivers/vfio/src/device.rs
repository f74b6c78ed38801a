//! PCI devices, as sysfs describes them.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use pinnace_dma::{Driver, PciId};

use crate::{address::PciAddress, error::Error};

/// The kernel driver that passes devices through to user space.
pub const VFIO_DRIVER: &str = "vfio-pci";

const DEVICES: &str = "/sys/bus/pci/devices";
const NETWORK_CLASS: u32 = 0x02;
/// Kernel drivers that do no DMA of their own. The last drives PCIe bridges.
const DRIVERS_WITHOUT_DMA: [&str; 3] = [VFIO_DRIVER, "pci-stub", "pcieport"];

/// A snapshot of one PCI function.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PciDevice {
    /// The device's PCI address.
    pub address: PciAddress,
    /// The vendor and device IDs.
    pub id: PciId,
    /// Whether the device is a network controller of any kind.
    pub is_network: bool,
    /// The kernel driver that the device is bound to.
    pub driver: Option<String>,
    /// The device's IOMMU group.
    pub group: Option<u32>,
}

impl PciDevice {
    /// Reads the device at `address`.
    pub fn at(address: PciAddress) -> Result<Self, Error> {
        let sysfs_path = Path::new(DEVICES).join(address.to_string());
        let link =
            |name| Some(sysfs_path.join(name).read_link().ok()?.file_name()?.to_str()?.to_owned());
        let number = |name| {
            let text =
                fs::read_to_string(sysfs_path.join(name)).map_err(|error| match error.kind() {
                    io::ErrorKind::NotFound => Error::Missing(address),
                    _ => Error::Other("read about a PCI device", error),
                })?;
            Ok::<_, Error>(
                u32::from_str_radix(text.trim().trim_start_matches("0x"), 16).unwrap_or(0),
            )
        };
        Ok(Self {
            address,
            id: PciId {
                vendor: (number("vendor")? & 0xffff) as u16,
                device: (number("device")? & 0xffff) as u16,
            },
            is_network: number("class")? >> 16 == NETWORK_CLASS,
            driver: link("driver"),
            group: link("iommu_group").and_then(|name| name.parse().ok()),
        })
    }

    /// Reads every device, in the order of their addresses.
    pub fn all() -> Result<Vec<Self>, Error> {
        let entries = match fs::read_dir(DEVICES) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.map_err(|error| Error::Other("list the PCI devices", error))?,
        };
        let mut addresses: Vec<PciAddress> =
            entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect();
        addresses.sort();
        addresses.into_iter().map(Self::at).collect()
    }

    /// The device's directory in sysfs.
    pub fn sysfs_path(&self) -> PathBuf {
        Path::new(DEVICES).join(self.address.to_string())
    }

    /// Our driver for the device, if that can run it through VFIO.
    pub fn nic_driver(&self) -> Result<&'static Driver, Error> {
        let driver =
            pinnace_drivers::find(self.id).ok_or(Error::Unsupported(self.address, self.id))?;
        if driver.has_msi_x { Ok(driver) } else { Err(Error::NoMsiX(self.address, driver.name)) }
    }

    /// Whether the firmware demands that the device reach some of the host's memory.
    pub fn has_reserved_memory(&self) -> bool {
        let regions = fs::read_to_string(self.sysfs_path().join("iommu_group/reserved_regions"));
        regions.is_ok_and(|regions| has_direct_region(&regions))
    }

    /// Whether the device is bound to vfio-pci.
    pub fn is_bound(&self) -> bool {
        self.driver.as_deref() == Some(VFIO_DRIVER)
    }

    /// Returns the device's IOMMU group, after checking that the kernel uses no other device in it.
    pub fn isolated_group(&self) -> Result<u32, Error> {
        let group = self.group.ok_or(Error::NoIommu(self.address))?;
        let describe = |other: Self| {
            let driver =
                other.driver.filter(|driver| !DRIVERS_WITHOUT_DMA.contains(&driver.as_str()))?;
            (other.group == self.group && other.address != self.address)
                .then(|| format!("{} (driver {driver})", other.address))
        };
        let in_use = Vec::from_iter(Self::all()?.into_iter().filter_map(describe));
        if in_use.is_empty() {
            Ok(group)
        } else {
            Err(Error::SharedGroup(self.address, in_use.join(" and ")))
        }
    }
}

/// Whether a list of reserved regions has one that must be mapped one to one. The kernel waives those
/// of USB and graphics devices, which it calls "direct-relaxable".
fn has_direct_region(regions: &str) -> bool {
    regions.lines().any(|line| line.ends_with(" direct"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_region_that_the_kernel_cannot_waive_stands_in_the_way() {
        let msi = "0x00000000fee00000 0x00000000feefffff msi\n";
        let with = |kind| format!("0x00000000bdf6f000 0x00000000bdf7efff {kind}\n{msi}");
        let lists = [msi.into(), with("direct-relaxable"), with("direct")];
        assert_eq!(lists.map(|it| has_direct_region(&it)), [false, false, true]);
    }
}
