//! Identifies an SFP+ module (SFF-8472), by bit-banging its I2C bus.

use core::time::Duration;

use pinnace_dma::LinkError;

use crate::{
    Registers,
    hardware::{Hardware, Result},
    registers::*,
};

const ADDRESS: u8 = 0xa0;
const READ: u8 = 1;
/// For 100 kHz at most.
const HALF_PERIOD: Duration = Duration::from_micros(5);

const IS_SFP: u8 = 0x03;
const SHORT_OR_LONG_REACH: u8 = 0x30;
const PASSIVE_CABLE: u8 = 1 << 2;
const ACTIVE_CABLE: u8 = 1 << 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Module {
    Absent,
    PassiveCable,
    /// Optics, or an active cable.
    Limiting,
    Unsupported,
}

pub fn identify<R: Registers>(hardware: &Hardware<R>, port: u16) -> Result<Module> {
    let head =
        hardware.with_semaphore(SYNC_FIRST_PHY << port, || match I2cBus(hardware).read_id() {
            // A module that is half inserted can hold the clock low.
            Err(LinkError::TimedOut(_)) => Ok(None),
            other => other,
        })?;
    let Some([kind, _, _, ethernet, _, _, _, _, cable]) = head else { return Ok(Module::Absent) };
    Ok(if kind != IS_SFP {
        Module::Unsupported
    } else if cable & PASSIVE_CABLE != 0 {
        Module::PassiveCable
    } else if cable & ACTIVE_CABLE != 0 || ethernet & SHORT_OR_LONG_REACH != 0 {
        Module::Limiting
    } else {
        Module::Unsupported
    })
}

struct I2cBus<'a, R>(&'a Hardware<R>);

impl<R: Registers> I2cBus<'_, R> {
    /// Reads the first bytes of the module's ID. `None` if no module answers.
    fn read_id(&self) -> Result<Option<[u8; 9]>> {
        // Nine clocks free a module that an earlier driver left in the middle of a byte.
        self.set(false, true)?;
        (0..9).try_for_each(|_| self.bit(true).map(drop))?;
        let mut head = [0; 9];
        let answered = self.address(ADDRESS)? && self.send(0)? && self.address(ADDRESS | READ)?;
        if answered {
            for (left, byte) in (0..head.len()).rev().zip(&mut head) {
                *byte = self.exchange(u8::MAX)?;
                // A low ninth bit asks for more.
                self.bit(left == 0)?;
            }
        }
        // The stop condition is data rising under a high clock.
        self.set(false, false)?;
        self.set(true, false)?;
        self.set(true, true)?;
        Ok(answered.then_some(head))
    }

    /// Sends a start condition, which is data falling under a high clock, and then an address.
    fn address(&self, address: u8) -> Result<bool> {
        for (clock, data) in [(false, true), (true, true), (true, false), (false, false)] {
            self.set(clock, data)?;
        }
        self.send(address)
    }

    /// Sends a byte. False if it is not acknowledged.
    fn send(&self, byte: u8) -> Result<bool> {
        self.exchange(byte)?;
        Ok(!self.bit(true)?)
    }

    /// Sends a byte, and returns the byte on the bus. Either side can pull a bit low, so sending
    /// ones is how to receive.
    fn exchange(&self, byte: u8) -> Result<u8> {
        (0..8).rev().try_fold(0, |received, bit| {
            Ok(received << 1 | u8::from(self.bit(byte >> bit & 1 != 0)?))
        })
    }

    fn bit(&self, data: bool) -> Result<bool> {
        self.set(false, data)?;
        let received = self.set(true, data)?;
        self.set(false, data).map(|_| received)
    }

    /// Drives both lines, and returns the level of the data line.
    fn set(&self, clock: bool, data: bool) -> Result<bool> {
        self.0.write(I2CCTL, (u32::from(clock) * I2C_CLOCK_OUT) | (u32::from(data) * I2C_DATA_OUT));
        let levels = if clock {
            self.0.wait_set("release its I2C clock", I2CCTL, I2C_CLOCK_IN)?
        } else {
            self.0.read(I2CCTL)?
        };
        self.0.pause(HALF_PERIOD);
        Ok(levels & I2C_DATA_IN != 0)
    }
}
