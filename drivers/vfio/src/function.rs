//! What the kernel says about a PCI function.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use pinnace_ixgbe::Medium;

use crate::{Error, PciAddress};

/// The driver that lends devices to programs.
pub const VFIO_DRIVER: &str = "vfio-pci";

const DEVICES: &str = "/sys/bus/pci/devices";
const NETWORK_CLASS: u32 = 0x02;
/// Drivers that do no DMA of their own. The last is that of PCIe bridges.
const HARMLESS: [&str; 3] = [VFIO_DRIVER, "pci-stub", "pcieport"];

/// A PCI function, as it was when asked about.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Function {
    /// Where it is.
    pub address: PciAddress,
    /// Its maker's number.
    pub vendor: u16,
    /// Its own.
    pub device: u16,
    /// Whether it is a network card of any kind.
    pub is_network: bool,
    /// The kernel's driver that has it.
    pub driver: Option<String>,
    /// Its IOMMU group.
    pub group: Option<u32>,
}

impl Function {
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
            vendor: (number("vendor")? & 0xffff) as u16,
            device: (number("device")? & 0xffff) as u16,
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

    /// What its port is wired to, if our driver can run it.
    pub fn medium(&self) -> Result<Medium, Error> {
        Medium::of(self.vendor, self.device).ok_or_else(|| Error::Unsupported(self.clone()))
    }

    /// Whether vfio-pci has it.
    pub fn is_bound(&self) -> bool {
        self.driver.as_deref() == Some(VFIO_DRIVER)
    }

    /// Checks that the IOMMU can keep it apart from all that the kernel is using, and
    /// returns its group.
    pub fn isolated_group(&self) -> Result<u32, Error> {
        let group = self.group.ok_or(Error::NoIommu(self.address))?;
        let mut blockers = Self::all()?;
        blockers.retain(|other| {
            let in_use = other.driver.as_deref().is_some_and(|driver| !HARMLESS.contains(&driver));
            in_use && other.group == self.group && other.address != self.address
        });
        if blockers.is_empty() { Ok(group) } else { Err(Error::NotViable(self.address, blockers)) }
    }

    /// Each of these with its driver, for a message.
    pub fn describe(functions: &[Self]) -> String {
        let each = |it: &Self| {
            format!("{} (driver {})", it.address, it.driver.as_deref().unwrap_or("none"))
        };
        functions.iter().map(each).collect::<Vec<_>>().join(" and ")
    }
}
