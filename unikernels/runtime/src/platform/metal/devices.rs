//! Finds the virtio devices, on PCI or not, and hands them to their drivers.

use alloc::boxed::Box;
use core::{ptr::NonNull, time::Duration};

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
    pci::{self, Bus, MAX_CAPABILITIES, Ports},
    serial,
    space::Registers,
};
use crate::firmware::{Machine, MmioDevice};

const MMIO_DEVICE_ID: u64 = 8;
const VENDOR_CAPABILITY: u8 = 9;
const COMMON_CONFIGURATION: u16 = 1;
const QUEUE_SELECT: u64 = 22;
const QUEUE_VECTOR: u64 = 26;
/// For a card that has no address of its own.
const SPARE_MAC: Mac = Mac([2, 0, 0, 0, 0, 1]);

#[derive(Debug, thiserror::Error)]
pub enum Error<'a> {
    #[error(
        "there is no supported network card; add an Intel 82599 or a virtio one, in QEMU with `-device virtio-net-pci` (on microvm, virtio-net-device). {0}"
    )]
    NoCard(&'a Bus),
    #[error("cannot use the virtio network card: {0}")]
    Card(Cause),
}

#[derive(Debug, thiserror::Error)]
pub enum Cause {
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
enum Place {
    Mmio(MmioDevice),
    Pci(DeviceFunction),
}

pub struct Inventory<'a> {
    pub machine: &'a Machine,
    pub bus: &'a Bus,
    pub clock: &'a Clock,
    pub apic: &'a Apic,
}

impl<'a> Inventory<'a> {
    /// Starts the first network card.
    pub fn open_card(&self) -> Result<Box<dyn Link>, Error<'a>> {
        let place = self.find(DeviceType::Network).ok_or(Error::NoCard(self.bus))?;
        let link = self.card(place).map_err(Error::Card)?;
        let (info, said) = (link.info(), |on| if on { "on" } else { "off" });
        serial::print_line(format_args!(
            "virtio-net {}, checksum offload {}, TSO {}",
            info.mac,
            said(info.checksum_offload),
            said(info.segmentation_offload),
        ));
        Ok(link)
    }

    /// False if there is no entropy device that works.
    pub fn read_entropy(&self, bytes: &mut [u8]) -> bool {
        let Some(place) = self.find(DeviceType::EntropySource) else { return false };
        let host = Wiring { clock: self.clock, common: None };
        let read = self
            .transport(place)
            .and_then(|transport| Ok(pinnace_virtio::read_entropy(transport, &host, bytes)?));
        read.map_err(|why| {
            serial::print_line(format_args!("warning: cannot use virtio-rng: {why}"))
        })
        .is_ok()
    }

    fn find(&self, kind: DeviceType) -> Option<Place> {
        let is_it = |device: &&MmioDevice| {
            let registers = Registers::map(device.address, 0x100)
                .ok()
                .filter(|_| device.address.is_multiple_of(4));
            registers.is_some_and(|registers| registers.read(MMIO_DEVICE_ID) == kind as u32)
        };
        let on_bus = self.bus.0.iter().find(|(_, info)| virtio_device_type(info) == Some(kind));
        self.machine
            .mmio_devices
            .iter()
            .find(is_it)
            .map(|&device| Place::Mmio(device))
            .or(on_bus.map(|(at, _)| Place::Pci(*at)))
    }

    fn transport(&self, place: Place) -> Result<SomeTransport<'static>, Cause> {
        Ok(match place {
            Place::Mmio(device) => {
                let registers = Registers::map(device.address, device.len)?;
                // SAFETY: the registers are mapped for good, and each device is opened once.
                unsafe {
                    MmioTransport::new(registers.base.cast(), crate::platform::address(device.len))
                }?
                .into()
            }
            Place::Pci(at) => {
                self.bus.enable(at);
                PciTransport::new::<Mapper, _>(&mut PciRoot::new(Ports), at)?.into()
            }
        })
    }

    fn card(&self, place: Place) -> Result<Box<dyn Link>, Cause> {
        let transport = self.transport(place)?;
        let common = match place {
            Place::Mmio(device) => {
                self.apic.route(device.line, &self.machine.io_apics).map(|()| None)?
            }
            Place::Pci(at) => Some(
                pci::route_msi_x(at, self.apic.message())
                    .and_then(|()| common_configuration(at))?,
            ),
        };
        Ok(Box::new(Net::new(
            transport,
            &mut Wiring { clock: self.clock, common },
            common.is_none(),
            SPARE_MAC,
        )?))
    }
}

/// `virtio-drivers` does not set up MSI-X, so these registers are needed beside its transport.
fn common_configuration(at: DeviceFunction) -> Result<Registers, pci::Error> {
    let root = PciRoot::new(Ports);
    let mut capabilities =
        root.capabilities(at).take(MAX_CAPABILITIES).filter(|it| it.offset <= 0xf0);
    let found = capabilities
        .find(|it| it.id == VENDOR_CAPABILITY && it.private_header >> 8 == COMMON_CONFIGURATION);
    let capability = found.ok_or(pci::Error::NoBar)?.offset;
    pci::map_bar(
        at,
        Ports.read_word(at, capability + 4) & 0xff,
        Ports.read_word(at, capability + 8),
        QUEUE_VECTOR + 2,
    )
}

struct Wiring<'a> {
    clock: &'a Clock,
    common: Option<Registers>,
}

impl Host for Wiring<'_> {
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

/// A PCI transport takes one of these, and only maps registers with it.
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
