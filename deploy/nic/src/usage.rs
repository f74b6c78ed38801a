//! What the host is using a NIC for.

use pinnace_linux::{Interface, Route};
use pinnace_vfio::PciAddress;

use crate::Error;

fn all() -> Result<Vec<Interface>, Error> {
    Interface::all().map_err(|error| Error::Host("list the network interfaces", error))
}

/// The names of a NIC's interfaces in this network namespace.
pub fn interfaces(nic: PciAddress) -> Result<Vec<String>, Error> {
    let own = all()?.into_iter().filter(|it| it.device == Some(nic.to_string()));
    Ok(own.map(|it| it.name).collect())
}

/// Fails if a route goes through the NIC, or through a VLAN, bond or bridge on it.
pub fn check_unused(nic: PciAddress) -> Result<(), Error> {
    let (mut dependent, mut others): (Vec<_>, Vec<_>) =
        all()?.into_iter().partition(|it| it.device == Some(nic.to_string()));
    let mut routes = Route::all().map_err(|error| Error::Host("list the routes", error))?;
    // The widest route says most about what would be lost.
    routes.sort_by_key(|route| route.destination.prefix_len());
    while let Some(below) = dependent.pop() {
        if let Some(route) =
            routes.iter().find(|route| route.hops.iter().any(|hop| hop.interface == below.index))
        {
            return Err(Error::InUse {
                network: route.destination.to_string(),
                interface: below.name,
            });
        }
        dependent.extend(others.extract_if(.., |it| {
            it.lower == Some(below.index) || below.controller == Some(it.index)
        }));
    }
    Ok(())
}
