//! Brings the physical link up, and tracks its state (3.7, 4.6.4).

use core::time::Duration;

use pinnace_dma::{LinkState, PciId};
use pinnace_intel::VENDOR as INTEL;

use crate::{
    Registers,
    hardware::{Hardware, Result},
    registers::*,
    sfp::{self, Module},
};

/// While the link is down, the SFP+ cage is checked for a new module this often.
const MODULE_POLL_INTERVAL: Duration = Duration::from_secs(2);
/// The EEPROM's module types for the first port. Each type of the second port is one higher.
const PASSIVE_CABLE: u16 = 3;
const LIMITING: u16 = 5;

/// What a NIC's port is wired to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Medium {
    /// A backplane or a CX4 socket, set up as the EEPROM says.
    Backplane,
    /// A cage for a 10 Gbit/s SFP+ cable or optical module.
    Sfp,
}

impl Medium {
    /// The medium of a PCI device. `None` if this driver does not support the device.
    pub(crate) fn of(PciId { vendor, device }: PciId) -> Option<Self> {
        match (vendor, device) {
            (INTEL, 0x10f7..=0x10f9 | 0x10fc | 0x1514 | 0x1517 | 0x152a) => Some(Self::Backplane),
            (INTEL, 0x10fb | 0x1507 | 0x1529 | 0x154a | 0x154d | 0x1557) => Some(Self::Sfp),
            _ => None,
        }
    }
}

pub struct Phy {
    medium: Medium,
    /// The module that was last found in the cage. `tuned` is whether the NIC is set up for it.
    module: Module,
    checked_at: Duration,
    tuned: bool,
    /// Whether an empty cage can pick up the other port's signal, and so report a link.
    crosstalk: bool,
    is_started: bool,
}

impl Phy {
    pub fn new(medium: Medium) -> Self {
        Self {
            medium,
            module: Module::Absent,
            checked_at: Duration::ZERO,
            tuned: false,
            crosstalk: false,
            is_started: false,
        }
    }

    /// Sets the link up after a reset. One that has outlasted the reset is left alone if this driver
    /// has set it up, or if a management controller uses it.
    pub fn start<R: Registers>(&mut self, hardware: &Hardware<R>) -> Result<()> {
        let is_restart = core::mem::replace(&mut self.is_started, true);
        if hardware.has_link()? && (is_restart || hardware.is_link_shared()?) {
            return Ok(());
        }
        self.module = Module::Absent;
        match self.medium {
            Medium::Backplane => hardware.restart_link(|autoc, autoc2| (autoc, autoc2)),
            Medium::Sfp => {
                self.crosstalk = hardware.has_crosstalk()?;
                self.detect_module(hardware)
            }
        }
    }

    fn detect_module<R: Registers>(&mut self, hardware: &Hardware<R>) -> Result<()> {
        let port = u16::from(hardware.read(STATUS)? & STATUS_SECOND_PORT != 0);
        let module = sfp::identify(hardware, port)?;
        self.checked_at = hardware.now();
        if core::mem::replace(&mut self.module, module) == module {
            return Ok(());
        }
        self.tuned = match module {
            Module::PassiveCable => hardware.tune_for_module(PASSIVE_CABLE + port)?,
            Module::Limiting => hardware.tune_for_module(LIMITING + port)?,
            Module::Absent | Module::Unsupported => false,
        };
        if self.tuned {
            let laser = if hardware.is_link_shared()? { 0 } else { ESDP_LASER_OFF };
            hardware.modify(ESDP, laser, ESDP_FULL_RATE)?;
            hardware.restart_link(|autoc, autoc2| {
                (
                    autoc & !AUTOC_MODE | AUTOC_MODE_SERIAL,
                    autoc2 & !AUTOC2_SERIAL | AUTOC2_SERIAL_SFI,
                )
            })?;
        }
        Ok(())
    }

    /// Returns the link's state, and sets up a module that has been inserted.
    pub fn poll<R: Registers>(&mut self, hardware: &Hardware<R>) -> Result<LinkState> {
        let links = hardware.read(LINKS)?;
        let empty = self.crosstalk && hardware.read(ESDP)? & ESDP_MODULE_PRESENT == 0;
        if links & LINKS_UP != 0 && !empty {
            let megabits = [0, 100, 1000, 10_000][(links >> LINKS_SPEED_SHIFT & 3) as usize];
            return Ok(LinkState::Up { megabits });
        }
        if self.medium == Medium::Sfp && hardware.now() >= self.checked_at + MODULE_POLL_INTERVAL {
            self.detect_module(hardware)?;
        }
        Ok(LinkState::Down(match (self.medium, self.module, self.tuned) {
            (Medium::Backplane, ..) | (.., true) => "check the cable and the port at its other end",
            (_, Module::Absent, _) => "put a module or a cable into the SFP+ cage",
            _ => {
                "the NIC cannot use this module; use 10GBASE-SR, 10GBASE-LR or a direct-attach cable"
            }
        }))
    }

    /// Turns the laser off, so that the link partner sees the link go down.
    pub fn stop<R: Registers>(&self, hardware: &Hardware<R>) -> Result<()> {
        if self.medium == Medium::Sfp && !hardware.is_link_shared()? {
            hardware.modify(ESDP, 0, ESDP_LASER_OFF)?;
        }
        Ok(())
    }
}

impl<R: Registers> Hardware<R> {
    /// Whether the link is up, and not only forced to seem so for a loopback test.
    pub fn has_link(&self) -> Result<bool> {
        Ok(self.read(LINKS)? & LINKS_UP != 0 && self.read(AUTOC)? & AUTOC_FORCE_UP == 0)
    }

    /// Whether the firmware forbids any change to the link.
    pub fn is_link_vetoed(&self) -> Result<bool> {
        Ok(self.read(MMNGC)? & MMNGC_VETO != 0)
    }

    /// Whether a management controller (BMC) sends and receives through this port.
    fn is_link_shared(&self) -> Result<bool> {
        Ok(self.is_link_vetoed()?
            || self.read(FWSM)? & FWSM_MODE == FWSM_PASS_THROUGH
                && self.read(MANC)? & MANC_RECEIVES != 0
                && self.read(FACTPS)? & FACTPS_MANAGEMENT_OFF == 0)
    }

    /// Changes AUTOC and AUTOC2. A change takes hold only when negotiation has been
    /// restarted once in the opposite mode.
    fn restart_link(&self, modify: impl FnOnce(u32, u32) -> (u32, u32)) -> Result<()> {
        if self.is_link_vetoed()? {
            return Ok(());
        }
        self.with_semaphore(SYNC_MAC, || {
            let (autoc, autoc2) = modify(self.read(AUTOC)? & !AUTOC_FORCE_UP, self.read(AUTOC2)?);
            self.write(AUTOC2, autoc2 & !AUTOC2_LINK_OFF);
            self.write(AUTOC, (autoc ^ AUTOC_MODE_NEGOTIATED) | AUTOC_RESTART);
            self.flush()?;
            self.pause(Duration::from_millis(4));
            let restarted = self.wait_set("restart its link", ANLP1, ANLP1_STATE);
            self.write(AUTOC, autoc | AUTOC_RESTART);
            restarted.map(drop)
        })
    }
}
