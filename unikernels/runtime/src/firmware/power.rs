//! The registers that ACPI names for the power button, for switching off and for a reset (ACPI 6.5,
//! 4.8 and 5.2.9).

use super::{acpi::after, u32_at, u64_at};

/// Offsets in the FADT. A pair is that of a port, and that of the address which newer tables give instead.
const SMI_COMMAND: usize = 48;
const ACPI_ENABLE: usize = 52;
const EVENTS: [[usize; 2]; 2] = [[56, 148], [60, 160]];
const CONTROLS: [[usize; 2]; 2] = [[64, 172], [68, 184]];
const EVENTS_LEN: usize = 88;
const FLAGS: usize = 112;
const RESET: usize = 116;
const RESET_VALUE: usize = 128;
const SLEEP_CONTROL: usize = 244;
const HAS_RESET: u32 = 1 << 10;

/// The start of the AML package that holds the sleep types for "off".
const OFF_PACKAGE: &[u8] = b"_S5_\x12";
/// A machine with no fixed registers reports its button by a generic event device. These are the starts of
/// the AML that defines that device's register in QEMU and in Cloud Hypervisor, its width, and the
/// button's bit. Reading the register clears it.
const EVENT_DEVICES: [(&[u8], u8, u32); 2] =
    [(b"\x5b\x80EREG\0", 4, 1 << 1), (b"\x5b\x80GDST\0", 1, 1 << 3)];

/// Where a register is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Address {
    Port(u16),
    Memory(u64),
}

/// A machine's power controls. Those of PM1 may be split over two blocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PowerInfo {
    /// The port and the value that make the firmware hand the controls over.
    pub enable: Option<(u16, u8)>,
    /// The status port and the enable port of each PM1 block.
    pub events: [Option<[u16; 2]>; 2],
    pub controls: [Option<u16>; 2],
    /// The register that stands in for `controls` on a machine that has none.
    pub sleep_control: Option<Address>,
    /// The address of the event device's register, its width, and the button's bit.
    pub event_device: Option<(u64, u8, u32)>,
    /// The sleep type for "off" of each PM1 block.
    pub off: Option<[u8; 2]>,
    pub reset: Option<(Address, u8)>,
}

impl PowerInfo {
    pub(super) fn read_fadt(&mut self, fadt: &[u8]) {
        let byte = |offset: usize| fadt.get(offset).copied();
        let half = u16::from(byte(EVENTS_LEN).unwrap_or(0) / 2);
        let has_reset = u32_at(fadt, FLAGS).is_some_and(|flags| flags & HAS_RESET != 0);
        self.enable = plain_port(fadt, SMI_COMMAND).zip(byte(ACPI_ENABLE));
        self.events =
            EVENTS.map(|at| port(fadt, at).and_then(|it| Some([it, it.checked_add(half)?])));
        self.controls = CONTROLS.map(|at| port(fadt, at));
        self.sleep_control = address(fadt, SLEEP_CONTROL);
        self.reset = address(fadt, RESET).zip(byte(RESET_VALUE)).filter(|_| has_reset);
    }

    /// Searches AML for definitions that are constants, which needs no interpreter.
    pub(super) fn read_aml(&mut self, aml: &[u8]) {
        let off = after(aml, OFF_PACKAGE).and_then(|package| {
            // The top bits of the package's length say how many more bytes that has. A count follows.
            let mut items = package.get(2 + usize::from(package.first()? >> 6)..)?;
            let first = integer(&mut items)?;
            Some([first, integer(&mut items).unwrap_or(first)].map(|kind| (kind & 7) as u8))
        });
        let mut devices = EVENT_DEVICES.into_iter();
        let device = devices
            .find_map(|(start, width, bit)| Some((integer(&mut after(aml, start)?)?, width, bit)));
        self.off = self.off.or(off);
        self.event_device =
            self.event_device.or(device.filter(|it| it.0.is_multiple_of(it.1.into())));
    }
}

/// The port of a register that the FADT has in both forms. The newer one counts, if it is given.
pub fn port(fadt: &[u8], [old, new]: [usize; 2]) -> Option<u16> {
    match address(fadt, new) {
        Some(Address::Port(port)) => Some(port),
        _ => plain_port(fadt, old),
    }
}

fn plain_port(fadt: &[u8], offset: usize) -> Option<u16> {
    u32_at(fadt, offset)?.try_into().ok().filter(|&port| port != 0)
}

/// Reads a generic address structure.
fn address(table: &[u8], offset: usize) -> Option<Address> {
    match (table.get(offset)?, u64_at(table, offset + 4).filter(|&it| it != 0)?) {
        (0, address) => Some(Address::Memory(address)),
        (1, port) => port.try_into().ok().map(Address::Port),
        _ => None,
    }
}

/// Takes an integer constant off the front of `aml`.
fn integer(aml: &mut &[u8]) -> Option<u64> {
    let len = match *aml.split_off_first()? {
        small @ (0 | 1) => return Some(small.into()),
        prefix @ 0x0a..=0x0c => 1 << (prefix - 0x0a),
        0x0e => 8,
        _ => return None,
    };
    Some(aml.split_off(..len)?.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_machine_with_only_extended_registers_has_a_timer_and_can_be_switched_off() {
        // The layout of Cloud Hypervisor's table.
        let mut fadt = [0; 276];
        for (offset, port) in [(208, 0x608u16), (SLEEP_CONTROL, 0x600)] {
            fadt[offset] = 1;
            fadt[offset + 4..][..2].copy_from_slice(&port.to_le_bytes());
        }
        let mut power = PowerInfo::default();
        power.read_fadt(&fadt);
        power.read_aml(
            b"\x08_S5_\x12\x04\x01\x0a\x05\x5b\x80GDST\0\x0e\0\xe0\xfe\xff\xff\x3f\0\0\x01",
        );
        assert_eq!(port(&fadt, [76, 208]), Some(0x608));
        assert_eq!((power.sleep_control, power.off.unwrap()[0]), (Some(Address::Port(0x600)), 5));
        assert_eq!(
            (power.event_device, power.controls),
            (Some((0x3fff_fffe_e000, 1, 8)), [None; 2])
        );
    }
}
