//! A 16550 as the first serial port, at 115200 baud, 8N1.

use std::fmt;

use crate::platform::port;

const DATA: u16 = 0x3f8;
const INTERRUPTS: u16 = DATA + 1;
const FIFO: u16 = DATA + 2;
const LINE_CONTROL: u16 = DATA + 3;
const MODEM: u16 = DATA + 4;
const STATUS: u16 = DATA + 5;
const DIVISOR_LATCH: u8 = 0x80;
const READY: u8 = 0x20;
const FIFO_LEN: usize = 16;
/// How often the status is polled for one byte. A poll takes about 1 µs, and sending a byte 87 µs.
const MAX_POLLS: usize = 10_000;

pub fn start() {
    for (register, value) in [
        (INTERRUPTS, 0),
        (LINE_CONTROL, DIVISOR_LATCH),
        (DATA, 1),
        (DATA + 1, 0),
        (LINE_CONTROL, 3),
        (FIFO, 7),
        (MODEM, 3),
    ] {
        port::write8(register, value);
    }
}

/// Writes as many bytes as the serial port accepts without waiting.
pub fn try_write(bytes: impl Iterator<Item = u8>) {
    if port::read8(STATUS) & READY != 0 {
        bytes.take(FIFO_LEN).for_each(|byte| port::write8(DATA, byte));
    }
}

/// Writes `text`. Fails if the port stops taking bytes.
pub fn send(text: &str) -> fmt::Result {
    for byte in text.bytes() {
        (0..MAX_POLLS).find(|_| port::read8(STATUS) & READY != 0).ok_or(fmt::Error)?;
        port::write8(DATA, byte);
    }
    Ok(())
}
