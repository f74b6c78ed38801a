//! Opens a stack's link, and works out the addresses that go with it.

use std::{io, os::fd::AsFd};

use pinnace_dma::{Filter, Link, Mac};
use pinnace_linux::{FrameLink, Framing, Hop, Interface, Macvtap, Route, Tap, Waiter};

use crate::{
    error::StartError,
    settings::{Device, Settings},
    switch::SwitchClient,
    tokens::LINK,
};

/// Opens the link and registers it with `waiter`. Whatever `settings` leave to the link is filled
/// in.
pub fn open(
    settings: &mut Settings,
    waiter: &Waiter,
) -> Result<(Box<dyn Link>, Option<SwitchClient>), StartError> {
    let link: Box<dyn Link> = match &settings.device {
        Device::Switch(socket) => {
            let (switch, link) = SwitchClient::join(socket.clone(), settings, waiter)?;
            return Ok((Box::new(link), Some(switch)));
        }
        Device::Tap(name) => tap(Tap::open(name)?, settings, waiter)?,
        &Device::NewTap(host) => {
            let new = Tap::create("pinnace%d")?;
            new.interface.bring_up(None)?;
            new.interface.add_address(host)?;
            Route::new(host.trunc(), Hop { interface: new.interface.index, gateway: None }, 0)
                .add()?;
            tap(new, settings, waiter)?
        }
        Device::Macvtap(name) => macvtap(find_interface(name.as_deref())?, settings, waiter)?,
        &Device::Vfio(address) => {
            pinnace_vfio::open_link(address, settings.mac, &Filter::default(), waiter, LINK)?
        }
    };
    settings.dhcp |= settings.addresses.is_empty();
    Ok((link, None))
}

fn frame_link(
    file: impl AsFd + 'static,
    mac: Mac,
    interface: &Interface,
    waiter: &Waiter,
) -> io::Result<Box<dyn Link>> {
    waiter.watch_both_ways(&file, LINK)?;
    Ok(Box::new(FrameLink::new(
        file,
        Framing::Virtio,
        mac,
        u16::try_from(interface.mtu).unwrap_or(u16::MAX),
    )))
}

fn tap(tap: Tap, settings: &Settings, waiter: &Waiter) -> io::Result<Box<dyn Link>> {
    let (mac, interface) = (settings.mac.unwrap_or(tap.peer_mac()), tap.interface.clone());
    frame_link(tap, mac, &interface, waiter)
}

/// Finds the named interface, or else the interface of the default route.
fn find_interface(name: Option<&str>) -> Result<Interface, StartError> {
    let Some(name) = name else {
        let route = Route::all()?
            .into_iter()
            .filter(|it| it.destination.prefix_len() == 0)
            .min_by_key(|it| it.metric);
        let index = route.and_then(|it| Some(it.hops.first()?.interface));
        return Interface::all()?
            .into_iter()
            .find(|it| Some(it.index) == index)
            .ok_or(StartError::NoDefaultRoute);
    };
    Interface::find(name)?.filter(|it| it.mac.is_some()).ok_or(StartError::NoInterface(name.into()))
}

/// Opens an existing macvtap, or creates one on `interface`. Without a `mac` setting, a new macvtap
/// takes over the whole interface, and by default its addresses and gateways.
fn macvtap(
    interface: Interface,
    settings: &mut Settings,
    waiter: &Waiter,
) -> Result<Box<dyn Link>, StartError> {
    let own_mac = interface.mac.ok_or_else(|| StartError::NoInterface(interface.name.clone()))?;
    if interface.is_macvtap {
        return Ok(frame_link(
            Macvtap::open(&interface).map_err(StartError::Macvtap)?,
            own_mac,
            &interface,
            waiter,
        )?);
    }
    if settings.mac.is_none() && settings.addresses.is_empty() && !settings.dhcp {
        settings.addresses = interface.addresses()?;
        let defaults = Route::all()?.into_iter().filter(|it| it.destination.prefix_len() == 0);
        let hops = defaults.flat_map(|it| it.hops).filter(|hop| hop.interface == interface.index);
        settings.gateways.splice(..0, hops.filter_map(|hop| hop.gateway));
    }
    let mac = settings.mac.unwrap_or(own_mac);
    let name = format!("pn{}", mac.to_string().replace(':', ""));
    let created =
        Macvtap::create(&name, &interface, settings.mac).map_err(|error| match error.kind() {
            io::ErrorKind::AlreadyExists => StartError::MacvtapExists(name.clone()),
            _ => StartError::Macvtap(error),
        })?;
    Ok(frame_link(TemporaryMacvtap(created, Interface::find(&name)?), mac, &interface, waiter)?)
}

/// A macvtap whose interface is deleted when this is dropped.
struct TemporaryMacvtap(Macvtap, Option<Interface>);

impl AsFd for TemporaryMacvtap {
    fn as_fd(&self) -> std::os::fd::BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Drop for TemporaryMacvtap {
    fn drop(&mut self) {
        // If this fails, the next start says how to delete the interface.
        let _ = self.1.as_ref().map(Interface::delete);
    }
}
