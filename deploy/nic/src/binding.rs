//! Moves a NIC between its kernel driver and vfio-pci.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::chown,
    path::{Path, PathBuf},
    process::Command,
    thread,
    time::{Duration, Instant},
};

use nix::unistd::{Uid, User};
use pinnace_vfio::{PciAddress, PciDevice, VFIO_DRIVER};

use crate::{Error, usage};

/// Holds each bound NIC's previous driver. Like the binding itself, it lasts until a reboot.
const RECORDS: &str = "/run/pinnace/nic";
const DRIVERS: &str = "/sys/bus/pci/drivers";
const DEVICE_FILE_TIMEOUT: Duration = Duration::from_secs(2);

/// Binds a NIC to vfio-pci, and gives it to `user`. On failure it is left as it was.
pub fn bind(address: PciAddress, user: &str, force: bool) -> Result<(), Error> {
    let device = PciDevice::at(address)?;
    device.nic_driver()?;
    let group = device.group.ok_or(pinnace_vfio::Error::NoIommu(address))?;
    let owner = user.parse().ok().or_else(|| Some(User::from_name(user).ok()??.uid.as_raw()));
    let owner = owner.filter(|&id| id != u32::MAX).ok_or_else(|| Error::NoUser(user.into()))?;
    require_root()?;
    if device.is_bound() {
        return give_to(owner, group);
    } else if !force {
        usage::check_unused(address)?;
    }
    load(VFIO_DRIVER).ok_or(Error::NoModule)?;
    fs::create_dir_all(RECORDS).map_err(|error| Error::Write(RECORDS.into(), error))?;
    write(record(address), device.driver.as_deref().unwrap_or_default())?;
    let outcome = rebind(address, Some(VFIO_DRIVER)).and_then(|()| give_to(owner, group));
    if outcome.is_err() {
        // The first failure is the one to report.
        let _ = restore(address);
    }
    outcome
}

/// Makes `owner` the owner of a group's device file, which udev may take a moment to create.
fn give_to(owner: u32, group: u32) -> Result<(), Error> {
    let (file, start) = (group_file(group), Instant::now());
    while !file.exists() {
        if start.elapsed() > DEVICE_FILE_TIMEOUT {
            return Err(Error::NoDeviceFile(file));
        }
        thread::sleep(Duration::from_millis(20));
    }
    chown(&file, Some(owner), None).map_err(|error| Error::Write(file, error))
}

/// Gives a NIC back to its previous driver, and returns the driver that has it afterwards.
pub fn unbind(address: PciAddress) -> Result<Option<String>, Error> {
    let device = PciDevice::at(address)?;
    // A record without a binding is left by a `bind` that was killed halfway.
    if !device.is_bound() && !record(address).exists() {
        return Err(Error::NotBound(address));
    }
    require_root()?;
    // The kernel would make the unbinding wait, for ever if need be, until the NIC is closed.
    let probe = device
        .group
        .filter(|_| device.is_bound())
        .map(|group| File::open(group_file(group)).map(drop));
    if matches!(probe, Some(Err(error)) if error.kind() == io::ErrorKind::ResourceBusy) {
        return Err(pinnace_vfio::Error::Busy(address).into());
    }
    restore(address)?;
    Ok(PciDevice::at(address)?.driver)
}

fn restore(address: PciAddress) -> Result<(), Error> {
    let Ok(driver) = fs::read_to_string(record(address)) else {
        // Another tool bound it, so the kernel chooses.
        rebind(address, None)?;
        return write("/sys/bus/pci/drivers_probe".into(), &address.to_string());
    };
    load(&driver);
    rebind(address, Some(driver.as_str()).filter(|name| !name.is_empty()))?;
    write(PciDevice::at(address)?.sysfs_path().join("driver_override"), "\n")?;
    fs::remove_file(record(address)).map_err(|error| Error::Write(record(address), error))
}

/// Unbinds the NIC from whichever driver has it, and binds it to `driver`.
fn rebind(address: PciAddress, driver: Option<&str>) -> Result<(), Error> {
    let (device, name) = (PciDevice::at(address)?, address.to_string());
    write(device.sysfs_path().join("driver_override"), driver.unwrap_or("\n"))?;
    if device.driver.is_some() {
        write(device.sysfs_path().join("driver/unbind"), &name)?;
    }
    let Some(driver) = driver else { return Ok(()) };
    write(Path::new(DRIVERS).join(driver).join("bind"), &name)
        .map_err(|_| Error::Refused(address, driver.into()))
}

fn load(driver: &str) -> Option<()> {
    let loaded = || Path::new(DRIVERS).join(driver).exists();
    (loaded() || Command::new("modprobe").args(["--", driver]).output().is_ok() && loaded())
        .then_some(())
}

fn require_root() -> Result<(), Error> {
    if Uid::effective().is_root() { Ok(()) } else { Err(Error::NotRoot) }
}

fn record(address: PciAddress) -> PathBuf {
    Path::new(RECORDS).join(address.to_string())
}

fn group_file(group: u32) -> PathBuf {
    format!("/dev/vfio/{group}").into()
}

fn write(file: PathBuf, text: &str) -> Result<(), Error> {
    fs::write(&file, text).map_err(|error| Error::Write(file, error))
}
