//! PCI, through the configuration ports. The firmware has numbered the buses and placed the BARs.

use std::fmt;

use pinnace_x86::Unmappable;
use virtio_drivers::transport::pci::bus::{
    BarInfo, Command, ConfigurationAccess, DeviceFunction, DeviceFunctionInfo, HeaderType, PciRoot,
};

use super::{apic::Apic, space::Registers};
use crate::platform::port;

const ADDRESS: u16 = 0xcf8;
const DATA: u16 = 0xcfc;
const BUS_NUMBERS: u8 = 0x18;
const INTERRUPT: u8 = 0x3c;
const EXPRESS: u8 = 0x10;
/// The offset of the link control register in that capability, and its bits that allow power saving.
const LINK_CONTROL: u8 = 0x10;
const LINK_POWER_SAVING: u32 = 3;
const MSI_X: u8 = 0x11;
const MSI_X_ENABLE: u32 = 1 << 31;
const MSI_X_MASK_ALL: u32 = 1 << 30;
/// A list of capabilities that is longer than this has a loop.
pub const MAX_CAPABILITIES: usize = 48;

#[derive(Clone, Copy)]
pub struct ConfigPorts;

impl ConfigPorts {
    fn select(at: DeviceFunction, register: u8) {
        let [bus, device, function, register] =
            [at.bus, at.device, at.function, register].map(u32::from);
        port::write32(ADDRESS, 1 << 31 | bus << 16 | device << 11 | function << 8 | register & !3);
    }
}

impl ConfigurationAccess for ConfigPorts {
    fn read_word(&self, at: DeviceFunction, register: u8) -> u32 {
        Self::select(at, register);
        port::read32(DATA)
    }

    fn write_word(&mut self, at: DeviceFunction, register: u8, value: u32) {
        Self::select(at, register);
        port::write32(DATA, value);
    }

    unsafe fn unsafe_clone(&self) -> Self {
        Self
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it has no MSI-X")]
    NoMsiX,
    #[error("the firmware gave its registers no address")]
    NoBar,
    #[error(transparent)]
    Map(#[from] Unmappable),
}

/// Every PCI function of the machine, on all buses.
#[derive(Debug)]
pub struct Bus(pub Vec<(DeviceFunction, DeviceFunctionInfo)>);

impl Bus {
    pub fn scan() -> Self {
        // Trying every bus also finds those of a second host bridge, which no bridge points to.
        // Each try is slow in a virtual machine, so a bus with no function 0 is skipped.
        let in_use = |&bus: &u8| {
            (0..32).any(|device| {
                ConfigPorts.read_word(DeviceFunction { bus, device, function: 0 }, 0) != u32::MAX
            })
        };
        port::write32(ADDRESS, 1 << 31);
        let buses = (0..=u8::MAX).take(if port::read32(ADDRESS) == 1 << 31 { 256 } else { 0 });
        let functions =
            buses.filter(in_use).flat_map(|bus| PciRoot::new(ConfigPorts).enumerate_bus(bus));
        let bus = Self(functions.collect());
        // A device that the firmware has left running must not hold up a line that a NIC shares.
        bus.0.iter().for_each(|&(at, _)| change_command(at, |it| it | Command::INTERRUPT_DISABLE));
        bus
    }

    /// The bridges above a function, from the top down.
    fn bridges_above(&self, at: DeviceFunction) -> impl Iterator<Item = DeviceFunction> {
        let above = self.0.iter().filter(move |(bridge, info)| {
            let [_, first, last, _] = ConfigPorts.read_word(*bridge, BUS_NUMBERS).to_le_bytes();
            info.header_type == HeaderType::PciPciBridge
                && first != 0
                && (first..=last).contains(&at.bus)
        });
        above.map(|(bridge, _)| *bridge)
    }

    /// Turns power saving (ASPM) off at both ends of a function's link. With it, an 82574 can hang.
    pub fn keep_link_awake(&self, at: DeviceFunction) {
        for end in [at].into_iter().chain(self.bridges_above(at).last()) {
            if let Some(control) =
                capability(end, EXPRESS, LINK_CONTROL).map(|it| it + LINK_CONTROL)
            {
                // The upper half has status bits, which a one would clear.
                let value = ConfigPorts.read_word(end, control) & 0xffff;
                ConfigPorts.write_word(end, control, value & !LINK_POWER_SAVING);
            }
        }
    }

    /// Enables address decoding and bus mastering for a function, and for each bridge above it.
    pub fn enable(&self, at: DeviceFunction) {
        for function in self.bridges_above(at).chain([at]) {
            change_command(function, |it| {
                it | Command::IO_SPACE | Command::MEMORY_SPACE | Command::BUS_MASTER
            });
        }
    }
}

/// The offset of a function's capability, if there is room for its register at `last`.
fn capability(at: DeviceFunction, id: u8, last: u8) -> Option<u8> {
    let root = PciRoot::new(ConfigPorts);
    let found = root.capabilities(at).take(MAX_CAPABILITIES).find(|it| it.id == id)?;
    found.offset.checked_add(last).map(|_| found.offset)
}

fn change_command(at: DeviceFunction, change: impl FnOnce(Command) -> Command) {
    let mut root = PciRoot::new(ConfigPorts);
    let (_, command) = root.get_status_command(at);
    root.set_command(at, change(command));
}

impl fmt::Display for Bus {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() {
            return out.write_str("There are no PCI devices.");
        }
        out.write_str("The PCI devices are:")?;
        self.0.iter().try_for_each(
            |(at, DeviceFunctionInfo { vendor_id, device_id, class, subclass, .. })| {
                let note = if *class == 2 { ", a NIC" } else { "" };
                write!(
                    out,
                    "\n  {at} {vendor_id:04x}:{device_id:04x} class {class:02x}{subclass:02x}{note}"
                )
            },
        )
    }
}

/// Maps `len` bytes at `offset` in one of a function's BARs.
pub fn map_bar(at: DeviceFunction, bar: u32, offset: u32, len: u64) -> Result<Registers, Error> {
    let bar = u8::try_from(bar).ok().filter(|&bar| bar < 6).ok_or(Error::NoBar)?;
    let info = PciRoot::new(ConfigPorts).bar_info(at, bar).ok().flatten();
    let (address, _) = info
        .and_then(|info| info.memory_address_size())
        .filter(|&(address, size)| address != 0 && u64::from(offset) + len <= size)
        .ok_or(Error::NoBar)?;
    Ok(Registers::map(address + u64::from(offset), len)?)
}

/// Makes a function's MSI-X entry 0 send this address and data.
pub fn route_msi_x(at: DeviceFunction, (address, data): (u32, u32)) -> Result<(), Error> {
    let capability = capability(at, MSI_X, 8).ok_or(Error::NoMsiX)?;
    let table = ConfigPorts.read_word(at, capability + 4);
    let entry = map_bar(at, table & 7, table & !7, 16)?;
    ConfigPorts.write_word(
        at,
        capability,
        ConfigPorts.read_word(at, capability) & !MSI_X_MASK_ALL | MSI_X_ENABLE,
    );
    for (offset, value) in [(0, address), (4, 0), (8, data), (12, 0)] {
        entry.write(offset, value);
    }
    Ok(())
}

/// Routes a function's INTx line to this processor. Returns false if the firmware gave it none.
pub fn route_line(at: DeviceFunction, apic: &Apic) -> bool {
    let [line, pin, ..] = ConfigPorts.read_word(at, INTERRUPT).to_le_bytes();
    let is_routed = pin != 0 && apic.route_pci_line(line);
    if is_routed {
        change_command(at, |it| it - Command::INTERRUPT_DISABLE);
    }
    is_routed
}

/// The first port of a function's first BAR, if that has ports.
pub fn first_port(at: DeviceFunction) -> Result<u16, Error> {
    match PciRoot::new(ConfigPorts).bar_info(at, 0) {
        Ok(Some(BarInfo::IO { address: address @ 1.., .. })) => {
            address.try_into().map_err(|_| Error::NoBar)
        }
        _ => Err(Error::NoBar),
    }
}
