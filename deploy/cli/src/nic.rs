//! `pinnace nic`.

use std::env;

use pinnace_nic::{Error, PciDevice, VfioError};
use pinnace_tender::printable;

use crate::{arguments::NicCommand, say};

pub fn run(command: &NicCommand) -> Result<(), Error> {
    match *command {
        NicCommand::List => list()?,
        NicCommand::Bind { address, ref user, force } => {
            let user = user
                .clone()
                .or_else(|| env::var("SUDO_USER").ok())
                .unwrap_or_else(|| "root".into());
            pinnace_nic::bind(address, &user, force)?;
            say!(
                stdout,
                "Bound {address} to vfio-pci for {user}; use it with --net vfio:{address}"
            );
            // The NIC's other port is often bound next, so a shared group is only a warning.
            if let Err(why) = PciDevice::at(address)?.isolated_group() {
                say!(stderr, "warning: {why}");
            }
        }
        NicCommand::Unbind { address } => match pinnace_nic::unbind(address)? {
            Some(driver) => say!(stdout, "Gave {address} back to {driver}"),
            None => say!(stdout, "Left {address} without a driver"),
        },
        NicCommand::Check { address } => {
            if pinnace_nic::check(address, |line| say!(stdout, "{line}"))? {
                say!(stdout, "The driver works on {address}");
            } else {
                say!(
                    stdout,
                    "Loopback works on {address}, but the link is untested; connect the NIC and check again"
                );
            }
        }
    }
    Ok(())
}

fn list() -> Result<(), Error> {
    let nics: Vec<_> = PciDevice::all()?.into_iter().filter(|it| it.is_network).collect();
    if nics.is_empty() {
        say!(stdout, "There is no PCI NIC");
        return Ok(());
    }
    let row = |[address, id, driver, group, names, state]: [&str; 6]| {
        say!(stdout, "{address:12}  {id:9}  {driver:10}  {group:5}  {names:15}  {state}");
    };
    row(["ADDRESS", "ID", "DRIVER", "GROUP", "INTERFACE", "STATE"]);
    for nic in nics {
        let state = match nic.nic_driver().and_then(|_| nic.isolated_group()) {
            Ok(_) if nic.is_bound() => "ready".into(),
            Ok(_) => "can be bound".into(),
            Err(VfioError::SharedGroup(_, others)) => {
                format!("shares its group with {others}")
            }
            Err(VfioError::NoIommu(_)) => "no IOMMU".into(),
            Err(VfioError::Unsupported(..)) => "not supported".into(),
            Err(other) => return Err(other.into()),
        };
        let names = printable(pinnace_nic::interfaces(nic.address)?.join(",").as_bytes());
        row([
            &nic.address.to_string(),
            &nic.id.to_string(),
            nic.driver.as_deref().unwrap_or("-"),
            &nic.group.map_or("-".into(), |group| group.to_string()),
            if names.is_empty() { "-" } else { &names },
            &state,
        ]);
    }
    Ok(())
}
