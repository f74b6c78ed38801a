//! Reads just enough of ACPI to find the I/O APICs, a timer, the power controls, and the virtio
//! devices of a machine without PCI.

use super::{IoApic, IrqLine, MachineInfo, MmioDevice, Reader, power, u32_at, u64_at};

const HEADER_LEN: usize = 36;
/// The offsets of PM_TMR_BLK and X_PM_TMR_BLK in the FADT.
const TIMER: [usize; 2] = [76, 208];
const MADT_IO_APIC: u8 = 1;
/// The hardware id of a virtio-mmio device.
const VIRTIO_ID: &[u8] = b"LNRO0005";
/// The first bytes of a fixed-memory and of an extended-interrupt descriptor (ACPI 6.5, 6.4.3.4 and
/// 6.4.3.6).
const FIXED_MEMORY: &[u8] = &[0x86, 9, 0];
const ONE_INTERRUPT: &[u8] = &[0x89, 6, 0];

/// Adds what ACPI's tables describe to `machine`. A table that cannot be read is skipped.
pub fn parse(machine: &mut MachineInfo, root: &[u8], read: Reader<'_>) -> Option<()> {
    let table = |address: u64| read(address, u32_at(read(address, HEADER_LEN)?, 4)? as usize);
    let extended = u64_at(root, 24).filter(|&address| root[15] >= 2 && address != 0);
    let list = table(
        extended.or(u32_at(root, 16).map(u64::from)).filter(|_| root.starts_with(b"RSD PTR "))?,
    )?;
    let entries = list.get(HEADER_LEN..)?.chunks_exact(if extended.is_some() { 8 } else { 4 });
    for found in
        entries.filter_map(|entry| table(u64_at(entry, 0).or(u32_at(entry, 0).map(u64::from))?))
    {
        if found.starts_with(b"APIC") {
            io_apics(machine, found);
        } else if found.starts_with(b"FACP") {
            machine.timer_port = power::port(found, TIMER);
            machine.power.read_fadt(found);
            let dsdt = u64_at(found, 140)
                .filter(|&address| address != 0)
                .or(u32_at(found, 40).map(u64::from));
            if let Some(dsdt) = dsdt.and_then(table) {
                machine.power.read_aml(dsdt);
                virtio_devices(machine, dsdt);
            }
        } else if found.starts_with(b"SSDT") {
            machine.power.read_aml(found);
        }
    }
    Some(())
}

/// Adds the I/O APICs that the MADT lists.
fn io_apics(machine: &mut MachineInfo, table: &[u8]) -> Option<()> {
    let mut entries = table.get(HEADER_LEN + 8..)?;
    while let [kind, len @ 2..=255, ..] = *entries {
        if kind == MADT_IO_APIC {
            machine
                .io_apics
                .push(IoApic {
                    address: u32_at(entries, 4)?.into(),
                    first_line: u32_at(entries, 8)?,
                })
                .ok()?;
        }
        entries = entries.get(len.into()..)?;
    }
    Some(())
}

/// Adds the virtio-mmio devices in the DSDT. Monitors describe each with constant resources that
/// follow its hardware id, so a byte search finds them without an AML interpreter.
fn virtio_devices(machine: &mut MachineInfo, mut dsdt: &[u8]) -> Option<()> {
    loop {
        dsdt = after(dsdt, VIRTIO_ID)?;
        let (memory, interrupt) = (after(dsdt, FIXED_MEMORY)?, after(dsdt, ONE_INTERRUPT)?);
        let flags = *interrupt.first()?;
        let line = IrqLine {
            number: u32_at(interrupt, 2)?,
            level_triggered: flags & 2 == 0,
            active_low: flags & 4 != 0,
        };
        let device =
            MmioDevice { address: u32_at(memory, 1)?.into(), len: u32_at(memory, 5)?.into(), line };
        machine.mmio_devices.push(device).ok()?;
    }
}

/// The bytes that follow the first occurrence of `marker`.
pub fn after<'a>(bytes: &'a [u8], marker: &[u8]) -> Option<&'a [u8]> {
    bytes
        .windows(marker.len())
        .position(|window| window == marker)
        .map(|at| &bytes[at + marker.len()..])
}
