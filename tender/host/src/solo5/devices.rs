//! Matches flags to a manifest's devices, and opens each of them.

use std::{
    fs::File,
    io::{self, Seek, SeekFrom},
    mem,
    os::fd::{AsFd, OwnedFd},
    path::Path,
};

use pinnace_dma::{LinkInfo, Mac};
use pinnace_image::solo5::{Device, DeviceKind, DeviceProperties, Image};
use pinnace_linux::Tap;

use super::{DeviceSetting, Options, network};
use crate::{
    error::{Error, Solo5Error},
    event::Event,
    helper::Helper,
    network::OpenTap,
    options::{Addressing, Network},
    sys,
};

const DEFAULT_SECTOR: u16 = 512;
/// The MTU of a device that is an inherited descriptor, which cannot be asked for one.
const DEFAULT_MTU: u16 = 1500;

/// A device that is attached.
pub struct OpenDevice {
    /// The device's entry in the manifest.
    pub declared: Device,
    /// The properties that the guest is told.
    pub properties: DeviceProperties,
    /// The descriptor that backs the device.
    pub file: OwnedFd,
}

/// A guest's devices, with the TAPs and the helpers behind them.
#[derive(Default)]
pub struct Attached {
    pub devices: Vec<OpenDevice>,
    pub taps: Vec<OpenTap>,
    pub helpers: Vec<Helper>,
}

impl DeviceSetting {
    fn kind(&self) -> DeviceKind {
        if matches!(self, Self::Disk(_) | Self::SectorSize(_)) {
            DeviceKind::Block
        } else {
            DeviceKind::Net
        }
    }

    fn attaches(&self) -> bool {
        matches!(self, Self::Tap(_) | Self::Descriptor(_) | Self::Disk(_))
    }
}

/// The flags for one device: what backs it, and its MAC address or sector size.
struct DeviceFlags<'a> {
    declared: &'a Device,
    backing: Option<&'a DeviceSetting>,
    detail: Option<&'a DeviceSetting>,
}

/// Matches the flags to the manifest's devices, and checks them without opening anything.
fn wanted<'a>(image: &'a Image, options: &'a Options) -> Result<Vec<DeviceFlags<'a>>, Solo5Error> {
    let mut all: Vec<_> = image
        .devices
        .iter()
        .map(|declared| DeviceFlags { declared, backing: None, detail: None })
        .collect();
    for (name, setting) in &options.devices {
        let named = |it: &&mut DeviceFlags<'_>| {
            (&it.declared.name, it.declared.kind) == (name, setting.kind())
        };
        let device = all
            .iter_mut()
            .find(named)
            .ok_or_else(|| Solo5Error::Undeclared(setting.kind(), name.clone()))?;
        let slot = if setting.attaches() { &mut device.backing } else { &mut device.detail };
        if slot.replace(setting).is_some() {
            return Err(Solo5Error::Twice(name.clone()));
        }
    }
    let lacking = |kind| {
        all.iter()
            .filter(move |it| it.backing.is_none() && it.declared.kind == kind)
            .map(|it| it.declared.name.clone())
    };
    let mut nets: Vec<_> = lacking(DeviceKind::Net).collect();
    match (lacking(DeviceKind::Block).next(), &options.network) {
        (Some(name), _) => Err(Solo5Error::NoDisk(name)),
        (_, Some(_)) if nets.len() != 1 => Err(Solo5Error::NotOneNet(nets.len())),
        (_, None) if !nets.is_empty() => Err(Solo5Error::NoNet(mem::take(&mut nets[0]))),
        _ => Ok(all),
    }
}

/// Opens every device that the image declares.
pub fn attach(
    image: &Image,
    options: &Options,
    observer: &mut dyn FnMut(Event<'_>),
) -> Result<Attached, Error> {
    let (mut attached, mut wanted) = (Attached::default(), wanted(image, options)?);
    // Opening `options.network` prints its addresses, so it comes last, when nothing else can fail.
    wanted.sort_by_key(|it| it.backing.is_none());
    for DeviceFlags { declared, backing, detail } in wanted {
        let mac = if let Some(&DeviceSetting::Mac(mac)) = detail { Some(mac) } else { None };
        let (file, properties) = match (backing, &options.network) {
            (Some(DeviceSetting::Disk(path)), _) => disk(
                path,
                if let Some(&DeviceSetting::SectorSize(size)) = detail {
                    size
                } else {
                    DEFAULT_SECTOR
                },
            )?,
            (Some(&DeviceSetting::Descriptor(number)), _) => {
                descriptor(number, mac).map_err(|error| Solo5Error::Descriptor(number, error))?
            }
            (Some(DeviceSetting::Tap(name)), _) => attached.tap(name, mac)?,
            (_, Some(Network::Tap(name, addressing))) => {
                attached.tap(name, mac.or(addressing.mac))?
            }
            (_, Some(Network::Published(ports))) => {
                let mac = mac.or(options.addressing.mac);
                network::publish(
                    &declared.name,
                    ports,
                    &options.addressing,
                    mac,
                    &mut attached.helpers,
                    observer,
                )
                .map(net)?
            }
            (_, Some(Network::Switch(switch, addressing))) => {
                let addressing = Addressing { mac: mac.or(addressing.mac), ..addressing.clone() };
                network::join(&declared.name, switch, &addressing, &mut attached.helpers, observer)
                    .map(net)?
            }
            (_, Some(Network::Vfio(..))) => return Err(Solo5Error::NicPassthrough.into()),
            (_, None) => return Err(Solo5Error::NoNet(declared.name.clone()).into()),
        };
        attached.devices.push(OpenDevice { declared: declared.clone(), properties, file });
    }
    Ok(attached)
}

fn net((file, link): (OwnedFd, LinkInfo)) -> (OwnedFd, DeviceProperties) {
    (file, DeviceProperties::Net { mac: link.mac.0, mtu: link.mtu })
}

impl Attached {
    /// Opens a TAP, which the guest reads and writes directly.
    fn tap(&mut self, name: &str, mac: Option<Mac>) -> Result<(OwnedFd, DeviceProperties), Error> {
        let tap = Tap::open_bare(name)?;
        let (open, link) = OpenTap::new(name, &tap, mac)?;
        let file = tap.as_fd().try_clone_to_owned();
        self.taps.push(OpenTap { tap: Some(tap), ..open });
        Ok(net((file.map_err(|error| Error::Setup("open the TAP", error))?, link)))
    }
}

fn descriptor(number: i32, mac: Option<Mac>) -> io::Result<(OwnedFd, DeviceProperties)> {
    let file = sys::inherited(number)?;
    if rustix::net::sockopt::socket_type(&file) == Ok(rustix::net::SocketType::STREAM) {
        return Err(io::Error::other("a stream does not keep frames apart"));
    }
    pinnace_linux::Waiter::new()?
        .watch(&file, 0)
        .map_err(|_| io::Error::other("it cannot be waited on"))?;
    rustix::io::ioctl_fionbio(&file, true)?;
    let mac = mac.unwrap_or(Mac::local(pinnace_sandbox::random()?));
    Ok((file, DeviceProperties::Net { mac: mac.0, mtu: DEFAULT_MTU }))
}

fn disk(path: &Path, sector: u16) -> Result<(OwnedFd, DeviceProperties), Solo5Error> {
    if sector < DEFAULT_SECTOR || !sector.is_power_of_two() {
        return Err(Solo5Error::SectorSize(sector));
    }
    let failed = |error| Solo5Error::Disk(path.into(), error);
    let mut file = File::options().read(true).write(true).open(path).map_err(failed)?;
    // A block device's metadata has no length, so seek to find it.
    let capacity = file.seek(SeekFrom::End(0)).map_err(failed)?;
    if capacity == 0 || !capacity.is_multiple_of(sector.into()) {
        return Err(Solo5Error::DiskSize(path.into(), capacity, sector));
    }
    Ok((file.into(), DeviceProperties::Block { capacity, sector }))
}
