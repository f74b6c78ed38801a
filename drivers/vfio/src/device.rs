//! What the kernel says about a PCI function.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use pinnace_dma::{Driver, PciId};

use crate::{address::PciAddress, error::Error};

/// The driver that lends devices to programs.
pub const VFIO_DRIVER: &str = "vfio-pci";

const DEVICES: &str = "/sys/bus/pci/devices";
const NETWORK_CLASS: u32 = 0x02;
/// Drivers that do no DMA of their own. The last is that of PCIe bridges.
const HARMLESS: [&str; 3] = [VFIO_DRIVER, "pci-stub", "pcieport"];

/// A PCI function, as it was when asked about.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PciDevice {
    /// Where it is.
    pub address: PciAddress,
    /// The vendor and device IDs.
    pub id: PciId,
    /// Whether it is a network card of any kind.
    pub is_network: bool,
    /// The kernel's driver that has it.
    pub driver: Option<String>,
    /// Its IOMMU group.
    pub group: Option<u32>,
}

impl PciDevice {
    /// The one at `address`.
    pub fn at(address: PciAddress) -> Result<Self, Error> {
        let folder = Path::new(DEVICES).join(address.to_string());
        let link =
            |name| Some(folder.join(name).read_link().ok()?.file_name()?.to_str()?.to_owned());
        let number = |name| {
            let text =
                fs::read_to_string(folder.join(name)).map_err(|error| match error.kind() {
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

    /// Every one, in the order of their addresses.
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

    /// Its folder in sysfs.
    pub fn folder(&self) -> PathBuf {
        Path::new(DEVICES).join(self.address.to_string())
    }

    /// Our driver for the device.
    pub fn nic_driver(&self) -> Result<&'static Driver, Error> {
        pinnace_drivers::find(self.id).ok_or(Error::Unsupported(self.address, self.id))
    }

    /// Whether vfio-pci has it.
    pub fn is_bound(&self) -> bool {
        self.driver.as_deref() == Some(VFIO_DRIVER)
    }

    /// Checks that the IOMMU can keep it apart from all that the kernel is using, and
    /// returns its group.
    pub fn isolated_group(&self) -> Result<u32, Error> {
        let group = self.group.ok_or(Error::NoIommu(self.address))?;
        let describe = |other: Self| {
            let driver = other.driver.filter(|driver| !HARMLESS.contains(&driver.as_str()))?;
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
