//! Interrupts: the local APIC with its timer, and the lines of I/O APICs.

use std::time::Duration;

use pinnace_x86::{PAGE, Unmappable};

use super::{
    clock::{self, Clock},
    space::Registers,
};
use crate::{
    firmware::{IoApic, IrqLine},
    platform::port,
};

/// Every interrupt only ends a halt. The timer still needs a vector of its own: the APIC
/// remembers for each whether it is level-triggered, and only then acknowledges it to the I/O APIC.
const VECTOR: u32 = 0x40;
const TIMER_VECTOR: u32 = 0x41;

const ID: u64 = 0x20;
const TASK_PRIORITY: u64 = 0x80;
const SPURIOUS: u64 = 0xf0;
const ENABLED_WITH_VECTOR_255: u32 = 0x1ff;
const LVT_TIMER: u64 = 0x320;
const LVT_LINT0: u64 = 0x350;
const TIMER_INITIAL_COUNT: u64 = 0x380;
const TIMER_CURRENT_COUNT: u64 = 0x390;
const TIMER_DIVIDER: u64 = 0x3e0;
const DIVIDE_BY_16: u32 = 3;
const MASKED: u32 = 1 << 16;
const PIC_MASKS: [u16; 2] = [0x21, 0xa1];

const IO_SELECT: u64 = 0;
const IO_WINDOW: u64 = 0x10;
const IO_VERSION: u32 = 1;
const IO_REDIRECTION_TABLE: u32 = 0x10;

unsafe extern "C" {
    /// The local APIC's address, which `boot.s` writes before any Rust runs.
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

pub fn address() -> u64 {
    pinnace_apic
}

/// Masks every interrupt, so that nothing ends the next halt.
pub fn mask_all() {
    PIC_MASKS.into_iter().for_each(|mask| port::write8(mask, u8::MAX));
    if let Ok(registers) = Registers::map(address(), PAGE) {
        registers.write(TASK_PRIORITY, 0xffu32);
    }
}

pub struct Apic {
    registers: Registers,
    timer_khz: u64,
}

impl Apic {
    pub fn start(clock: &Clock) -> Result<Self, Error> {
        PIC_MASKS.into_iter().for_each(|mask| port::write8(mask, u8::MAX));
        let registers = Registers::map(address(), PAGE)?;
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
        self.registers.read(ID) >> 24
    }

    /// The address and the data of an MSI message that interrupts this processor.
    pub fn msi_message(&self) -> (u32, u32) {
        (0xfee0_0000 | self.id() << 12, VECTOR)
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
