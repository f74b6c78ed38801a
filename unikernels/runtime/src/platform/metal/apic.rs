//! Interrupts: the local APIC with its timer, the lines of I/O APICs, and the 8259 for PCI's lines.

use std::time::Duration;

use pinnace_x86::{PAGE, Unmappable};

use super::{
    clock::{self, Clock},
    ring_0,
    space::Registers,
};
use crate::{
    firmware::{IoApic, IrqLine},
    platform::port,
};

/// Every interrupt only ends a halt. The timer still needs a vector of its own: the APIC
/// remembers for each whether it is level-triggered, and only then acknowledges it to the I/O APIC.
/// Its priority is higher, so that it can stay on while devices are masked.
const VECTOR: u32 = 0x40;
const TIMER_VECTOR: u32 = 0x50;

const ID: u32 = 0x20;
const TASK_PRIORITY: u32 = 0x80;
const SPURIOUS: u32 = 0xf0;
const ENABLED_WITH_VECTOR_255: u32 = 0x1ff;
const LVT_TIMER: u32 = 0x320;
const LVT_LINT0: u32 = 0x350;
const TIMER_INITIAL_COUNT: u32 = 0x380;
const TIMER_CURRENT_COUNT: u32 = 0x390;
const TIMER_DIVIDER: u32 = 0x3e0;
const DIVIDE_BY_16: u32 = 3;
const MASKED: u32 = 1 << 16;
const FROM_8259: u32 = 7 << 8;
/// In x2APIC mode, each register is the MSR at this number plus a sixteenth of its offset.
const X2APIC_MSRS: u32 = 0x800;

/// The ports of each 8259: its commands, its mask, and which of its lines are level-triggered.
const PICS: [[u16; 3]; 2] = [[0x20, 0x21, 0x4d0], [0xa0, 0xa1, 0x4d1]];
const PIC_INITIALISE: u8 = 0x11;
/// Each one's first vector, how the two are joined, and that they need no end of interrupt.
const PIC_SETTINGS: [[u8; 3]; 2] = [[0x20, 1 << PIC_CASCADE, 3], [0x28, PIC_CASCADE, 3]];
const PIC_CASCADE: u8 = 2;

const IO_SELECT: u64 = 0;
const IO_WINDOW: u64 = 0x10;
const IO_VERSION: u32 = 1;
const IO_REDIRECTION_TABLE: u32 = 0x10;

unsafe extern "C" {
    /// The local APIC's address, or zero in x2APIC mode. `boot.s` writes it before any Rust runs.
    safe static pinnace_apic: u64;
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the local APIC's timer does not run; turn the APIC on in the firmware")]
    NoTimer,
    #[error("no I/O APIC has interrupt line {0}")]
    NoLine(u32),
    #[error(transparent)]
    Map(#[from] Unmappable),
}

/// The address of the local APIC's registers. It has none in x2APIC mode.
pub fn address() -> Option<u64> {
    Some(pinnace_apic).filter(|&address| address != 0)
}

/// The local APIC's registers, which are MSRs if they have no address.
#[derive(Clone, Copy)]
struct Local(Option<Registers>);

impl Local {
    fn open() -> Result<Self, Unmappable> {
        address().map(|address| Registers::map(address, PAGE)).transpose().map(Self)
    }

    fn read(self, register: u32) -> u32 {
        match self.0 {
            Some(registers) => registers.read(register.into()),
            None => ring_0::read_msr(X2APIC_MSRS + register / 16),
        }
    }

    fn write(self, register: u32, value: u32) {
        match self.0 {
            Some(registers) => registers.write(register.into(), value),
            // SAFETY: no register of the local APIC touches memory.
            None => unsafe { ring_0::write_msr(X2APIC_MSRS + register / 16, value.into()) },
        }
    }
}

/// Masks every device's interrupts, so that only the timer ends a halt.
pub fn mask_devices() {
    PICS.into_iter().for_each(|[_, mask, _]| port::write8(mask, u8::MAX));
    if let Ok(registers) = Local::open() {
        registers.write(TASK_PRIORITY, VECTOR);
    }
}

pub struct Apic {
    registers: Local,
    timer_khz: u64,
}

impl Apic {
    pub fn start(clock: &Clock) -> Result<Self, Error> {
        for ([command, mask, _], settings) in PICS.into_iter().zip(PIC_SETTINGS) {
            port::write8(command, PIC_INITIALISE);
            settings.into_iter().chain([u8::MAX]).for_each(|byte| port::write8(mask, byte));
        }
        let registers = Local::open()?;
        for (register, value) in [
            (SPURIOUS, ENABLED_WITH_VECTOR_255),
            (TASK_PRIORITY, 0),
            (LVT_LINT0, MASKED),
            (TIMER_DIVIDER, DIVIDE_BY_16),
            (LVT_TIMER, TIMER_VECTOR),
            (TIMER_INITIAL_COUNT, u32::MAX),
        ] {
            registers.write(register, value);
        }
        // A timer that is a little off only costs a second, short sleep.
        let (ticks, counts) =
            clock::measure_countdown(|| Some(registers.read(TIMER_CURRENT_COUNT).into()), 50_000)
                .ok_or(Error::NoTimer)?;
        Ok(Self { registers, timer_khz: counts * clock.khz() / ticks.max(1) })
    }

    /// Arms the timer to interrupt after `delay`, or after as long as the timer can count.
    pub fn set_timer(&self, delay: Duration) {
        let counts = delay.as_micros() * u128::from(self.timer_khz) / 1000 + 1;
        self.registers.write(TIMER_INITIAL_COUNT, u32::try_from(counts).unwrap_or(u32::MAX));
    }

    fn id(&self) -> u32 {
        self.registers.read(ID) >> if address().is_some() { 24 } else { 0 }
    }

    /// The address and the data of an MSI message that interrupts this processor.
    pub fn msi_message(&self) -> (u32, u32) {
        (0xfee0_0000 | self.id() << 12, VECTOR)
    }

    /// Routes the line that the firmware has given a PCI device for the 8259. Finding that device's
    /// input of an I/O APIC would take an AML interpreter. Returns false if there is no such line.
    pub fn route_pci_line(&self, line: u8) -> bool {
        let Some(&[_, mask, levels]) =
            PICS.get(usize::from(line / 8)).filter(|_| line > PIC_CASCADE)
        else {
            return false;
        };
        port::write8(levels, port::read8(levels) | 1 << (line % 8));
        for (mask, line) in [(mask, line % 8), (PICS[0][1], PIC_CASCADE)] {
            port::write8(mask, port::read8(mask) & !(1 << line));
        }
        self.registers.write(LVT_LINT0, FROM_8259);
        true
    }

    /// Routes an interrupt line to this processor.
    pub fn route(&self, line: IrqLine, io_apics: &[IoApic]) -> Result<(), Error> {
        let owner = io_apics
            .iter()
            .filter(|it| it.first_line <= line.number)
            .max_by_key(|it| it.first_line);
        let owner = owner.ok_or(Error::NoLine(line.number))?;
        let (registers, input) =
            (Registers::map(owner.address, 0x20)?, line.number - owner.first_line);
        registers.write(IO_SELECT, IO_VERSION);
        if input > registers.read(IO_WINDOW) >> 16 & 0xff {
            return Err(Error::NoLine(line.number));
        }
        let route = IO_REDIRECTION_TABLE + 2 * input;
        let low = VECTOR | u32::from(line.active_low) << 13 | u32::from(line.level_triggered) << 15;
        for (register, value) in [(route + 1, self.id() << 24), (route, low)] {
            registers.write(IO_SELECT, register);
            registers.write(IO_WINDOW, value);
        }
        Ok(())
    }
}
