//! Finds the virtio devices, on PCI or not, and hands them to their drivers.

use std::{ptr::NonNull, time::Duration};

use pinnace_dma::{Link, Mac};
use pinnace_virtio::{Block, Disk, Host, LegacyTransport, Net, Ports};
use pinnace_x86::Unmappable;
use virtio_drivers::{
    BufferDirection, Hal, PhysAddr,
    transport::{
        DeviceType, SomeTransport,
        mmio::{MmioError, MmioTransport},
        pci::{
            PciTransport, VirtioPciError,
            bus::{ConfigurationAccess, DeviceFunction, PciRoot},
            virtio_device_type,
        },
    },
};

use super::{
    Metal, apic,
    clock::Clock,
    console::print_line,
    pci::{self, Bus, ConfigPorts, MAX_CAPABILITIES},
    space::Registers,
};
use crate::{
    firmware::{MachineInfo, MmioDevice},
    platform::{FoundNic, NicDevice, port},
};

const MMIO_DEVICE_ID: u64 = 8;
const VENDOR_CAPABILITY: u8 = 9;
const COMMON_CONFIGURATION: u16 = 1;
const QUEUE_SELECT: u64 = 22;
const QUEUE_VECTOR: u64 = 26;
const QUEUE_ADDRESSES: u64 = 32;
const COMMON_LEN: u64 = 56;
/// The MAC address of a NIC that has no address of its own.
const DEFAULT_MAC: Mac = Mac([2, 0, 0, 0, 0, 1]);

#[derive(Debug, thiserror::Error)]
enum DeviceError {
    #[error(transparent)]
    VirtioPci(#[from] VirtioPciError),
    #[error(transparent)]
    Mmio(#[from] MmioError),
    #[error(transparent)]
    Pci(#[from] pci::Error),
    #[error(transparent)]
    Apic(#[from] apic::Error),
    #[error(transparent)]
    Map(#[from] Unmappable),
    #[error(transparent)]
    Driver(#[from] pinnace_virtio::Error),
}

#[derive(Clone, Copy)]
enum Location {
    Mmio(MmioDevice),
    Pci(DeviceFunction),
}

/// The transport of a device: `virtio-drivers`' for MMIO and modern PCI, or ours for legacy PCI.
enum Opened {
    Standard(SomeTransport<'static>),
    Legacy(LegacyTransport<DevicePorts>),
}

pub struct VirtioDevices<'a> {
    pub info: &'a MachineInfo,
    pub bus: &'a Bus,
    pub machine: &'static Metal,
}

impl VirtioDevices<'_> {
    /// Starts each NIC, and warns of one that cannot be used.
    pub fn start_nics(&self) -> impl Iterator<Item = FoundNic> {
        self.find(DeviceType::Network).filter_map(|location| {
            let warn = |why| print_line(format_args!("warning: cannot use a virtio NIC: {why}"));
            let link = self.start_nic(location).map_err(warn).ok()?;
            let (info, on_off) = (link.info(), |on| if on { "on" } else { "off" });
            print_line(format_args!(
                "virtio-net {}, checksum offload {}, TSO {}",
                info.mac,
                on_off(info.checksum_offload),
                on_off(info.segmentation_offload),
            ));
            let pci_address = if let Location::Pci(at) = location {
                Some([at.bus, at.device, at.function])
            } else {
                None
            };
            Some(FoundNic { pci_address, device: NicDevice::Virtio(link) })
        })
    }

    /// Fills `bytes` from virtio-rng. Returns false if there is no such device that works.
    pub fn read_entropy(&self, bytes: &mut [u8]) -> bool {
        let Some(location) = self.find(DeviceType::EntropySource).next() else { return false };
        let read = self.open(location, DeviceType::EntropySource).and_then(|opened| {
            let host = self.host(location, &opened, false)?;
            match opened {
                Opened::Standard(transport) => {
                    pinnace_virtio::read_entropy(transport, &host, bytes)
                }
                Opened::Legacy(transport) => pinnace_virtio::read_entropy(transport, &host, bytes),
            }
            .map_err(DeviceError::from)
        });
        read.map_err(|why| print_line(format_args!("warning: cannot use virtio-rng: {why}")))
            .is_ok()
    }

    /// Starts each disk, and warns of one that cannot be used.
    pub fn start_disks(&self) -> Vec<Box<dyn Disk>> {
        let start = |location| -> Result<Box<dyn Disk>, DeviceError> {
            let opened = self.open(location, DeviceType::Block)?;
            let host = self.host(location, &opened, false)?;
            Ok(match opened {
                Opened::Standard(transport) => Box::new(Block::new(transport, host)?),
                Opened::Legacy(transport) => Box::new(Block::new(transport, host)?),
            })
        };
        let warn = |why| print_line(format_args!("warning: cannot use a virtio disk: {why}"));
        self.find(DeviceType::Block).filter_map(|it| start(it).map_err(warn).ok()).collect()
    }

    fn find(&self, kind: DeviceType) -> impl Iterator<Item = Location> {
        let has_kind = move |device: &&MmioDevice| {
            let registers = Registers::map(device.address, 0x100)
                .ok()
                .filter(|_| device.address.is_multiple_of(4));
            registers.is_some_and(|registers| registers.read(MMIO_DEVICE_ID) == kind as u32)
        };
        let on_bus =
            self.bus.0.iter().filter(move |(_, info)| virtio_device_type(info) == Some(kind));
        let elsewhere = self.info.mmio_devices.iter().filter(has_kind).copied();
        elsewhere.map(Location::Mmio).chain(on_bus.map(|&(at, _)| Location::Pci(at)))
    }

    fn open(&self, location: Location, kind: DeviceType) -> Result<Opened, DeviceError> {
        let at = match location {
            Location::Pci(at) => at,
            Location::Mmio(device) => {
                let (registers, len) = (
                    Registers::map(device.address, device.len)?,
                    crate::platform::address(device.len),
                );
                // SAFETY: the registers are mapped permanently, and each device is opened once.
                let transport = unsafe { MmioTransport::new(registers.base.cast(), len) }?;
                return Ok(Opened::Standard(transport.into()));
            }
        };
        self.bus.enable(at);
        Ok(match PciTransport::new::<Mapper, _>(&mut PciRoot::new(ConfigPorts), at) {
            Err(VirtioPciError::MissingCommonConfig) => {
                let ports = DevicePorts(pci::first_port(at)?);
                Opened::Legacy(LegacyTransport { ports, kind, has_msi_x: false })
            }
            modern => Opened::Standard(modern?.into()),
        })
    }

    fn start_nic(&self, location: Location) -> Result<Box<dyn Link>, DeviceError> {
        let (opened, apic) = (self.open(location, DeviceType::Network)?, &self.machine.apic);
        let has_msi_x = match location {
            Location::Mmio(device) => {
                apic.route(device.line, &self.info.io_apics).map(|()| false)?
            }
            Location::Pci(at) => pci::route_msi_x(at, apic.msi_message())
                .inspect_err(|_| self.machine.route_line(at))
                .is_ok(),
        };
        let mut host = self.host(location, &opened, has_msi_x)?;
        Ok(match opened {
            Opened::Legacy(transport) => {
                let transport = LegacyTransport { has_msi_x, ..transport };
                Box::new(Net::new(transport, &mut host, !has_msi_x, DEFAULT_MAC)?)
            }
            Opened::Standard(transport) => {
                Box::new(Net::new(transport, &mut host, !has_msi_x, DEFAULT_MAC)?)
            }
        })
    }

    fn host(
        &self,
        location: Location,
        opened: &Opened,
        has_msi_x: bool,
    ) -> Result<VirtioHost<'static>, pci::Error> {
        let common = match (location, opened) {
            (Location::Pci(at), Opened::Standard(_)) => Some(common_configuration(at)?),
            _ => None,
        };
        Ok(VirtioHost { clock: &self.machine.clock, common, has_msi_x })
    }
}

/// The I/O ports of a legacy device, from this one on.
struct DevicePorts(u16);

impl Ports for DevicePorts {
    fn read(&self, offset: u8, width: usize) -> u32 {
        let port = self.0.saturating_add(offset.into());
        match width {
            1 => port::read8(port).into(),
            2 => port::read16(port).into(),
            _ => port::read32(port),
        }
    }

    fn write(&self, offset: u8, width: usize, value: u32) {
        let (port, [low, high, ..]) = (self.0.saturating_add(offset.into()), value.to_le_bytes());
        match width {
            1 => port::write8(port, low),
            2 => port::write16(port, u16::from_le_bytes([low, high])),
            _ => port::write32(port, value),
        }
    }
}

/// Maps a device's common configuration registers. They are needed for the steps that
/// `virtio-drivers` leaves out.
fn common_configuration(at: DeviceFunction) -> Result<Registers, pci::Error> {
    let root = PciRoot::new(ConfigPorts);
    let mut capabilities =
        root.capabilities(at).take(MAX_CAPABILITIES).filter(|it| it.offset <= 0xf0);
    let found = capabilities
        .find(|it| it.id == VENDOR_CAPABILITY && it.private_header >> 8 == COMMON_CONFIGURATION);
    let capability = found.ok_or(pci::Error::NoBar)?.offset;
    pci::map_bar(
        at,
        ConfigPorts.read_word(at, capability + 4) & 0xff,
        ConfigPorts.read_word(at, capability + 8),
        COMMON_LEN,
    )
}

struct VirtioHost<'a> {
    clock: &'a Clock,
    common: Option<Registers>,
    has_msi_x: bool,
}

impl Host for VirtioHost<'_> {
    fn uptime(&self) -> Duration {
        self.clock.uptime()
    }

    fn route_interrupt(&mut self, queue: u16) -> bool {
        self.common.filter(|_| self.has_msi_x).is_none_or(|common| {
            common.write(QUEUE_SELECT, queue);
            common.write(QUEUE_VECTOR, 0u16);
            common.read_16(QUEUE_VECTOR) == 0
        })
    }

    fn write_addresses(&self, queue: u16, addresses: [u64; 3]) {
        let Some(common) = self.common else { return };
        common.write(QUEUE_SELECT, queue);
        let halves = addresses.into_iter().flat_map(|it| [it & 0xffff_ffff, it >> 32]);
        for (offset, half) in (QUEUE_ADDRESSES..).step_by(4).zip(halves) {
            common.write(offset, u32::try_from(half).unwrap_or_default());
        }
    }
}

/// The hardware abstraction that a PCI transport asks for. It only maps registers with it.
struct Mapper;

// SAFETY: the one method that returns gives a mapping that lasts.
unsafe impl Hal for Mapper {
    unsafe fn mmio_phys_to_virt(address: PhysAddr, len: usize) -> NonNull<u8> {
        Registers::map(address, len as u64).unwrap_or_else(|why| super::fail(why)).base
    }

    fn dma_alloc(_: usize, _: BufferDirection) -> (PhysAddr, NonNull<u8>) {
        unreachable!()
    }

    unsafe fn dma_dealloc(_: PhysAddr, _: NonNull<u8>, _: usize) -> i32 {
        unreachable!()
    }

    unsafe fn share(_: NonNull<[u8]>, _: BufferDirection) -> PhysAddr {
        unreachable!()
    }

    unsafe fn unshare(_: PhysAddr, _: NonNull<[u8]>, _: BufferDirection) {
        unreachable!()
    }
}
