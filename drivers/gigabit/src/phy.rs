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
}

/// Lets the MAC follow the PHY, and wakes a PHY that another driver has left powered down. One that is
/// already negotiating is left alone, since its link may be up and a BMC may be using it.
pub fn start<R: Registers>(hardware: &Hardware<R>, family: Family) -> Result<()> {
    let unwanted =
        CTRL_FORCE_SPEED_AND_DUPLEX | CTRL_FLOW_CONTROL | CTRL_STRIP_VLAN | CTRL_INVERT_SIGNAL;
    hardware.modify(CTRL, unwanted | CTRL_LINK_RESET | CTRL_PHY_RESET, CTRL_SET_LINK_UP)?;
    family.with_phy(hardware, || {
        let (phy, off) = (Phy(hardware), POWER_DOWN | ISOLATE | LOOPBACK);
        match phy.read(CONTROL)? {
            control if control & (off | NEGOTIATE) == NEGOTIATE => Ok(()),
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
    // Without a cable these PHYs report no signal, and the MAC would not send.
    let lacks_signal = family == Family::I210 || hardware.read(STATUS)? & STATUS_FULL_DUPLEX == 0;
    let forced = CTRL_FORCE_SPEED_AND_DUPLEX | CTRL_SPEED_1000 | CTRL_FULL_DUPLEX;
    hardware.modify(
        CTRL,
        CTRL_SPEED,
        forced | if lacks_signal { CTRL_INVERT_SIGNAL } else { 0 },
    )?;
    hardware.pause(Duration::from_millis(250));
    Ok(())
}
