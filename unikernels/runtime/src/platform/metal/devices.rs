//! Finds the virtio devices, on PCI or not, and hands them to their drivers.

use std::{ptr::NonNull, time::Duration};

use pinnace_dma::{Link, Mac};
use pinnace_virtio::{Host, Net};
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
    apic::{self, Apic},
    clock::Clock,
    pci::{self, Bus, ConfigPorts, MAX_CAPABILITIES},
    serial,
    space::Registers,
};
use crate::firmware::{MachineInfo, MmioDevice};

const MMIO_DEVICE_ID: u64 = 8;
const VENDOR_CAPABILITY: u8 = 9;
const COMMON_CONFIGURATION: u16 = 1;
const QUEUE_SELECT: u64 = 22;
const QUEUE_VECTOR: u64 = 26;
/// The MAC address of a NIC that has no address of its own.
const DEFAULT_MAC: Mac = Mac([2, 0, 0, 0, 0, 1]);

#[derive(Debug, thiserror::Error)]
pub enum Error<'a> {
    #[error(
        "there is no supported NIC; add an Intel 82599 or a virtio one, in QEMU with `-device virtio-net-pci` (on microvm, virtio-net-device). {0}"
    )]
    NoNic(&'a Bus),
    #[error("cannot use the virtio NIC: {0}")]
    Nic(DeviceError),
}

#[derive(Debug, thiserror::Error)]
pub enum DeviceError {
    #[error("{0} In QEMU, leave its `disable-modern` off")]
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

pub struct VirtioDevices<'a> {
    pub machine: &'a MachineInfo,
    pub bus: &'a Bus,
    pub clock: &'a Clock,
    pub apic: &'a Apic,
}

impl<'a> VirtioDevices<'a> {
    /// Starts the first NIC.
    pub fn open_nic(&self) -> Result<Box<dyn Link>, Error<'a>> {
        let location = self.find(DeviceType::Network).ok_or(Error::NoNic(self.bus))?;
        let link = self.start_nic(location).map_err(Error::Nic)?;
        let (info, on_off) = (link.info(), |on| if on { "on" } else { "off" });
        serial::print_line(format_args!(
            "virtio-net {}, checksum offload {}, TSO {}",
            info.mac,
            on_off(info.checksum_offload),
            on_off(info.segmentation_offload),
        ));
        Ok(link)
    }

    /// Fills `bytes` from virtio-rng. Returns false if there is no such device that works.
    pub fn read_entropy(&self, bytes: &mut [u8]) -> bool {
        let Some(location) = self.find(DeviceType::EntropySource) else { return false };
        let host = VirtioHost { clock: self.clock, common: None };
        let read = self
            .transport(location)
            .and_then(|transport| Ok(pinnace_virtio::read_entropy(transport, &host, bytes)?));
        read.map_err(|why| {
            serial::print_line(format_args!("warning: cannot use virtio-rng: {why}"))
        })
        .is_ok()
    }

    fn find(&self, kind: DeviceType) -> Option<Location> {
        let has_kind = |device: &&MmioDevice| {
            let registers = Registers::map(device.address, 0x100)
                .ok()
                .filter(|_| device.address.is_multiple_of(4));
            registers.is_some_and(|registers| registers.read(MMIO_DEVICE_ID) == kind as u32)
        };
        let on_bus = self.bus.0.iter().find(|(_, info)| virtio_device_type(info) == Some(kind));
        self.machine
            .mmio_devices
            .iter()
            .find(has_kind)
            .map(|&device| Location::Mmio(device))
            .or(on_bus.map(|(at, _)| Location::Pci(*at)))
    }

    fn transport(&self, location: Location) -> Result<SomeTransport<'static>, DeviceError> {
        Ok(match location {
            Location::Mmio(device) => {
                let registers = Registers::map(device.address, device.len)?;
                // SAFETY: the registers are mapped permanently, and each device is opened once.
                unsafe {
                    MmioTransport::new(registers.base.cast(), crate::platform::address(device.len))
                }?
                .into()
            }
            Location::Pci(at) => {
                self.bus.enable(at);
                PciTransport::new::<Mapper, _>(&mut PciRoot::new(ConfigPorts), at)?.into()
            }
        })
    }

    fn start_nic(&self, location: Location) -> Result<Box<dyn Link>, DeviceError> {
        let transport = self.transport(location)?;
        let common = match location {
            Location::Mmio(device) => {
                self.apic.route(device.line, &self.machine.io_apics).map(|()| None)?
            }
            Location::Pci(at) => Some(
                pci::route_msi_x(at, self.apic.msi_message())
                    .and_then(|()| common_configuration(at))?,
            ),
        };
        Ok(Box::new(Net::new(
            transport,
            &mut VirtioHost { clock: self.clock, common },
            common.is_none(),
            DEFAULT_MAC,
        )?))
    }
}

/// Maps a device's common configuration registers. They are needed to assign MSI-X vectors,
/// which `virtio-drivers` does not do.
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
        QUEUE_VECTOR + 2,
    )
}

struct VirtioHost<'a> {
    clock: &'a Clock,
    common: Option<Registers>,
}

impl Host for VirtioHost<'_> {
    fn uptime(&self) -> Duration {
        self.clock.uptime()
    }

    fn route_interrupt(&mut self, queue: u16) -> bool {
        self.common.is_none_or(|common| {
            common.write(QUEUE_SELECT, queue);
            common.write(QUEUE_VECTOR, 0u16);
            common.read_16(QUEUE_VECTOR) == 0
        })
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
