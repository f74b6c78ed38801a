//! Register access that notices a vanished NIC, waits with deadlines, and the semaphores.

use core::time::Duration;

use pinnace_dma::{Clock, LinkError};

use crate::{Register, Registers};

const STATUS: Register = Register::at(8);
const SWSM_DRIVERS: u32 = 1 << 0;
const SWSM_FIRMWARE: u32 = 1 << 1;
/// Far longer than a datasheet allows any step.
const TIMEOUT: Duration = Duration::from_secs(1);

/// The outcome of a step on a NIC.
pub type Result<T> = core::result::Result<T, LinkError>;

/// Where a NIC has the semaphores that its ports and its firmware share.
#[derive(Clone, Copy, Debug)]
pub struct Semaphores {
    /// SWSM, which guards `sync`.
    pub guard: Register,
    /// SW_FW_SYNC, which has one bit of the drivers' and one of the firmware's for each resource.
    pub sync: Register,
    /// Each of the firmware's bits is this far above the drivers'.
    pub firmware_shift: u32,
}

/// The registers of one port, and a clock for deadlines.
pub struct Hardware<R> {
    /// The registers, for fast paths that check nothing.
    pub registers: R,
    /// The clock.
    pub clock: Clock,
}

impl<R: Registers> Hardware<R> {
    /// Reads a register. Some can rightly hold all ones, but STATUS does only if the NIC is gone.
    pub fn read(&self, register: Register) -> Result<u32> {
        match self.registers.read(register) {
            u32::MAX if self.registers.read(STATUS) == u32::MAX => Err(LinkError::Vanished),
            value => Ok(value),
        }
    }

    /// Writes a register.
    #[inline]
    pub fn write(&self, register: Register, value: u32) {
        self.registers.write(register, value);
    }

    /// Clears some bits of a register, and sets others.
    pub fn modify(&self, register: Register, clear: u32, set: u32) -> Result<()> {
        self.read(register).map(|value| self.write(register, value & !clear | set))
    }

    /// Returns when every write so far has reached the NIC.
    pub fn flush(&self) -> Result<()> {
        self.read(STATUS).map(drop)
    }

    /// Reads the clock.
    pub fn now(&self) -> Duration {
        (self.clock)()
    }

    /// Spins for `span`.
    pub fn pause(&self, span: Duration) {
        let until = self.now() + span;
        while self.now() < until {
            core::hint::spin_loop();
        }
    }

    /// Calls `poll` until it returns a value. It is called once more after the deadline, so that a
    /// driver which was not scheduled for a while does not blame the NIC.
    pub fn wait<T>(
        &self,
        what: &'static str,
        mut poll: impl FnMut() -> Result<Option<T>>,
    ) -> Result<T> {
        let deadline = self.now() + TIMEOUT;
        loop {
            let late = self.now() > deadline;
            match poll()? {
                Some(value) => return Ok(value),
                None if late => return Err(LinkError::TimedOut(what)),
                None => self.pause(Duration::from_micros(10)),
            }
        }
    }

    /// Waits until any of `bits` is set, and returns the register.
    pub fn wait_set(&self, what: &'static str, register: Register, bits: u32) -> Result<u32> {
        self.wait(what, || Ok(Some(self.read(register)?).filter(|value| value & bits != 0)))
    }

    /// Waits until all of `bits` are clear.
    pub fn wait_clear(&self, what: &'static str, register: Register, bits: u32) -> Result<()> {
        self.wait(what, || Ok((self.read(register)? & bits == 0).then_some(())))
    }

    /// Does `work` while neither the firmware nor another port uses `resource`.
    pub fn with_semaphore<T>(
        &self,
        at: &Semaphores,
        resource: u32,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let claim = |obstacles: u32| {
            self.with_sync_register(at, |held| {
                (held & obstacles == 0).then(|| self.write(at.sync, held | resource))
            })
        };
        let (what, firmware) = ("give up a semaphore", resource << at.firmware_shift);
        match self.wait(what, || claim(resource | firmware)) {
            // A driver that was killed leaves its bit set, and no reset clears it.
            Err(LinkError::TimedOut(_)) => claim(firmware)?.ok_or(LinkError::TimedOut(what))?,
            claimed => claimed?,
        }
        let outcome = work();
        self.with_sync_register(at, |held| self.write(at.sync, held & !resource))?;
        outcome
    }

    /// Calls `work` with SW_FW_SYNC, under the two semaphores that guard it.
    fn with_sync_register<T>(&self, at: &Semaphores, work: impl FnOnce(u32) -> T) -> Result<T> {
        let what = "give up a semaphore";
        // Reading this bit as clear takes it. If it stays set, its holder was killed.
        if let Err(LinkError::Vanished) = self.wait_clear(what, at.guard, SWSM_DRIVERS) {
            return Err(LinkError::Vanished);
        }
        let granted = self.wait(what, || {
            self.write(at.guard, SWSM_DRIVERS | SWSM_FIRMWARE);
            Ok((self.read(at.guard)? & SWSM_FIRMWARE != 0).then_some(()))
        });
        let outcome = granted.and_then(|()| self.read(at.sync)).map(work);
        self.write(at.guard, 0);
        outcome
    }
}
