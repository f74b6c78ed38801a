//! What the boot loader and the firmware say about a machine. It is all copied out
//! before there is a heap, since the originals may lie in memory that becomes heap.

mod acpi;
mod loader;
mod power;

use std::ops::Range;

use heapless::Vec;
pub use power::{Address, PowerInfo};

/// The first I/O APIC of every PC, for machines without ACPI.
const DEFAULT_IO_APIC: IoApic = IoApic { address: 0xfec0_0000, first_line: 0 };

/// Reads physical memory. `None` if it is out of reach.
pub type Reader<'a> = &'a dyn Fn(u64, usize) -> Option<&'a [u8]>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IoApic {
    pub address: u64,
    pub first_line: u32,
}

/// An input of an I/O APIC.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IrqLine {
    pub number: u32,
    pub level_triggered: bool,
    pub active_low: bool,
}

/// A virtio device that is not on a bus.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MmioDevice {
    pub address: u64,
    pub len: u64,
    pub line: IrqLine,
}

/// The screen that the boot loader has left.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Display {
    /// VGA's text mode, if there is a VGA.
    #[default]
    Text,
    Pixels(Framebuffer),
    /// UEFI has no text mode, and the loader has set up nothing else that can be used.
    Unusable,
}

/// A framebuffer of direct colours, in which all bits set is white.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Framebuffer {
    pub address: u64,
    /// The bytes from one line of pixels to the next.
    pub pitch: u64,
    pub width: u64,
    pub height: u64,
    pub pixel_len: u64,
}

/// The memory and devices of a machine. What does not fit in a list is left unused.
#[derive(Default)]
pub struct MachineInfo {
    /// The usable memory. No two ranges overlap.
    pub ram: Vec<Range<u64>, 128>,
    pub command_line: heapless::String<4096>,
    /// The port of ACPI's power-management timer.
    pub timer_port: Option<u16>,
    pub power: PowerInfo,
    pub display: Display,
    pub io_apics: Vec<IoApic, 8>,
    pub mmio_devices: Vec<MmioDevice, 32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error(
        "the boot loader gave no memory map; boot by PVH or multiboot2, with a command line under 4 KiB"
    )]
    NoMemoryMap,
    #[error("the command line is not UTF-8 text of at most 4095 bytes; shorten it")]
    CommandLine,
}

impl MachineInfo {
    /// Fills this in from the boot loader's information. `magic` says which protocol's information is at `info`.
    pub fn describe(&mut self, magic: u32, info: u64, read: Reader<'_>) -> Result<(), Error> {
        if let Some(root) = loader::parse(self, magic, info, read)? {
            acpi::parse(self, root, read);
        }
        if self.io_apics.is_empty() {
            self.io_apics.extend([DEFAULT_IO_APIC]);
        }
        for word in self.command_line.split_ascii_whitespace() {
            if let Some(device) = word.strip_prefix("virtio_mmio.device=").and_then(mmio_argument)
                && self.mmio_devices.iter().all(|known| known.address != device.address)
            {
                let _ = self.mmio_devices.push(device);
            }
        }
        Ok(())
    }
}

/// `SIZE@ADDRESS:LINE`, which monitors without ACPI add to the command line.
fn mmio_argument(text: &str) -> Option<MmioDevice> {
    let number = |text: &str| {
        text.strip_prefix("0x").map_or(text.parse(), |hex| u64::from_str_radix(hex, 16)).ok()
    };
    let mut parts = text.split(['@', ':']);
    let size = parts.next()?;
    let len = size
        .strip_suffix(['K', 'k'])
        .map_or(number(size), |kibibytes| number(kibibytes)?.checked_mul(1024))?;
    let address = number(parts.next()?)?;
    let line =
        IrqLine { number: parts.next()?.parse().ok()?, level_triggered: false, active_low: false };
    Some(MmioDevice { address, len, line })
}

fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    bytes.get(offset..)?.first_chunk().copied().map(u32::from_le_bytes)
}

fn u64_at(bytes: &[u8], offset: usize) -> Option<u64> {
    bytes.get(offset..)?.first_chunk().copied().map(u64::from_le_bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn devices_on_the_command_line_are_read_as_qemu_and_firecracker_write_them() {
        let parse = |text| {
            mmio_argument(text).map(|device| (device.address, device.len, device.line.number))
        };
        assert_eq!(parse("512@0xfeb00e00:12"), Some((0xfeb0_0e00, 512, 12)));
        assert_eq!(parse("4K@0xd0000000:5:1"), Some((0xd000_0000, 4096, 5)));
        assert_eq!(parse("4K@0xd0000000"), None);
    }

    #[test]
    fn usable_memory_is_joined_and_what_is_reserved_is_cut_out() {
        let map: [[u64; 3]; 8] = [
            [40, 10, 2],
            [30, 70, 1],
            [10, 10, 1],
            [20, 15, 1],
            [90, 20, 4],
            [0, 12, 2],
            [60, 0, 2],
            [200, 5, 1],
        ];
        let info = [1 << 32, 0, 0, 0, 0, 56, map.len() as u64];
        let memory = std::vec::Vec::from_iter(
            info.iter().chain(map.as_flattened()).flat_map(|it| it.to_le_bytes()),
        );
        let read = |address: u64, len| memory.get(usize::try_from(address).ok()?..)?.get(..len);
        let mut machine = MachineInfo::default();
        assert_eq!(machine.describe(loader::PVH, 0, &read), Ok(()));
        assert_eq!(machine.ram, [12..40, 200..205, 50..90]);
    }

    #[test]
    fn nonsense_from_a_loader_causes_no_panic() {
        let (mut state, mut described) = (1u32, 0);
        for magic in [loader::PVH, loader::MULTIBOOT2].into_iter().cycle().take(20_000) {
            let mut word = || {
                state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
                [0, 0, 0, 1, 1, 6, 14, 24, 48, 128, u32::MAX, state][(state >> 16) as usize % 12]
                    .to_le_bytes()
            };
            let memory: std::vec::Vec<u8> = (0..64).flat_map(|_| word()).collect();
            let read = |address: u64, len| memory.get(usize::try_from(address).ok()?..)?.get(..len);
            described += usize::from(MachineInfo::default().describe(magic, 0, &read).is_ok());
        }
        assert!(described > 0);
    }
}
