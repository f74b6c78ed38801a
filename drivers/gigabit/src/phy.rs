//! The copper PHY, through its MII registers (IEEE 802.3, clause 22).

use core::time::Duration;

use pinnace_dma::{LinkError, LinkState};
use pinnace_intel::{Hardware, Registers, Result};

use crate::{family::Family, registers::*};

const CONTROL: u32 = 0;
const RESTART_NEGOTIATION: u32 = 1 << 9;
const ISOLATE: u32 = 1 << 10;
const POWER_DOWN: u32 = 1 << 11;
const NEGOTIATE: u32 = 1 << 12;
const LOOPBACK: u32 = 1 << 14;
const RESET: u32 = 1 << 15;
const FULL_DUPLEX_1000: u32 = 1 << 6 | 1 << 8;
/// The registers that advertise speeds, with the bits of 10 and 100 Mbit/s and of 1 Gbit/s.
const SPEEDS: [(u32, u32); 2] = [(4, 0xf << 5), (9, 1 << 9)];

/// The page and the register of the I210's PLL, and its value if the PLL has not started.
const I210_PLL: (u32, u32) = (0xfc, 14);
const PLL_UNSET: u32 = 0xff;
/// The I350's PHY has a register that enables loopback.
const I350_LOOPBACK: (u32, u32) = (19, 0x8041);
/// The 82574's PHY has the speed of its MAC side in a register on page 2.
const PAGE: u32 = 22;
const MAC_CONTROL: (u32, u32) = (2, 21);
const MAC_SPEED: u32 = 7;
const MAC_SPEED_1000: u32 = 6;

/// The PHY of a port, while the driver has its semaphore.
struct Phy<'a, R>(&'a Hardware<R>);

impl<R: Registers> Phy<'_, R> {
    fn access(&self, register: u32, command: u32) -> Result<u32> {
        self.0.write(MDIC, command | register << MDIC_REGISTER_SHIFT | MDIC_PHY);
        let result = self.0.wait_set("reach its PHY", MDIC, MDIC_READY)?;
        if result & MDIC_ERROR == 0 {
            Ok(result & 0xffff)
        } else {
            Err(LinkError::TimedOut("reach its PHY"))
        }
    }

    fn read(&self, register: u32) -> Result<u32> {
        self.access(register, MDIC_READ)
    }

    fn write(&self, register: u32, value: u32) -> Result<()> {
        self.access(register, MDIC_WRITE | value).map(drop)
    }

    /// Checks the PLL of an I210 that has no flash. By an erratum, it sometimes does not start.
    fn check_pll(&self) -> Result<()> {
        self.write(PAGE, I210_PLL.0)?;
        let has_started = self.read(I210_PLL.1)? & PLL_UNSET != PLL_UNSET;
        if has_started { Ok(()) } else { Err(LinkError::TimedOut("start its PHY")) }
    }

    /// Advertises every speed. Returns whether that is a change.
    fn advertise_all(&self) -> Result<bool> {
        let mut is_changed = false;
        for (register, speeds) in SPEEDS {
            let value = self.read(register)?;
            if value & speeds != speeds {
                self.write(register, value | speeds)?;
                is_changed = true;
            }
        }
        Ok(is_changed)
    }
}

/// Lets the MAC follow the PHY, and wakes a PHY that another driver has left powered down or slow. A link
/// that is up is left alone, since a BMC may be using it.
pub fn start<R: Registers>(hardware: &Hardware<R>, family: Family) -> Result<()> {
    let unwanted =
        CTRL_FORCE_SPEED_AND_DUPLEX | CTRL_FLOW_CONTROL | CTRL_STRIP_VLAN | CTRL_INVERT_SIGNAL;
    hardware.modify(CTRL, unwanted | CTRL_LINK_RESET | CTRL_PHY_RESET, CTRL_SET_LINK_UP)?;
    family.with_phy(hardware, || {
        let (phy, off) = (Phy(hardware), POWER_DOWN | ISOLATE | LOOPBACK);
        if family == Family::I210 && hardware.read(EECD)? & igb::EECD_HAS_FLASH == 0 {
            phy.check_pll()?;
        }
        if matches!(family, Family::I210 | Family::E1000e) {
            phy.write(PAGE, 0)?;
        }
        let is_settled = !phy.advertise_all()? && link_state(hardware)?.is_up();
        match phy.read(CONTROL)? {
            control if is_settled && control & (off | NEGOTIATE) == NEGOTIATE => Ok(()),
            control => phy.write(CONTROL, control & !off | NEGOTIATE | RESTART_NEGOTIATION),
        }
    })
}

pub fn link_state<R: Registers>(hardware: &Hardware<R>) -> Result<LinkState> {
    let status = hardware.read(STATUS)?;
    Ok(match status & STATUS_LINK_UP {
        0 => LinkState::Down("check the cable and the port at its other end"),
        _ => LinkState::Up {
            megabits: [10, 100, 1000, 1000][(status >> STATUS_SPEED_SHIFT & 3) as usize],
        },
    })
}

/// Makes the PHY return every frame, at a forced 1 Gbit/s. [`start`] undoes it.
pub fn enable_loopback<R: Registers>(hardware: &Hardware<R>, family: Family) -> Result<()> {
    family.with_phy(hardware, || {
        let phy = Phy(hardware);
        match family {
            Family::I350 => phy.write(I350_LOOPBACK.0, I350_LOOPBACK.1)?,
            Family::E1000e => {
                phy.write(PAGE, MAC_CONTROL.0)?;
                phy.write(MAC_CONTROL.1, phy.read(MAC_CONTROL.1)? & !MAC_SPEED | MAC_SPEED_1000)?;
                phy.write(PAGE, 0)?;
                phy.write(CONTROL, phy.read(CONTROL)? | RESET)?;
                hardware.pause(Duration::from_millis(2));
            }
            _ => {}
        }
        phy.write(CONTROL, LOOPBACK | FULL_DUPLEX_1000)
    })?;
    hardware.pause(Duration::from_millis(250));
    // Without a cable the older PHYs report no signal, and the MAC would not send.
    let lacks_signal = !family.is_igb() && hardware.read(STATUS)? & STATUS_FULL_DUPLEX == 0;
    let forced = CTRL_FORCE_SPEED_AND_DUPLEX | CTRL_SPEED_1000 | CTRL_FULL_DUPLEX;
    hardware.modify(
        CTRL,
        CTRL_SPEED,
        forced | if lacks_signal { CTRL_INVERT_SIGNAL } else { 0 },
    )?;
    hardware.pause(Duration::from_millis(250));
    Ok(())
}
