//! The console: a 16550 on the first serial port, at 115200 baud, 8N1.

use std::fmt::{self, Write};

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

/// Prints `text`. Returns false if the port stopped taking bytes.
pub fn print(text: fmt::Arguments<'_>) -> bool {
    Escaped.write_fmt(text).is_ok()
}

/// Prints `text` and a newline. Returns false if the port stopped taking bytes.
pub fn print_line(text: fmt::Arguments<'_>) -> bool {
    writeln!(Escaped, "{text}").is_ok()
}

/// Writes as many bytes as the serial port accepts without waiting.
pub fn try_write(bytes: impl Iterator<Item = u8>) {
    if port::read8(STATUS) & READY != 0 {
        bytes.take(FIFO_LEN).for_each(|byte| port::write8(DATA, byte));
    }
}

fn send(text: &str) -> fmt::Result {
    for byte in text.bytes() {
        (0..MAX_POLLS).find(|_| port::read8(STATUS) & READY != 0).ok_or(fmt::Error)?;
        port::write8(DATA, byte);
    }
    Ok(())
}

/// A writer to the serial port that escapes control characters, so that a client's text cannot
/// control the terminal. Elsewhere the tender does that.
struct Escaped;

impl Write for Escaped {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        text.chars().try_for_each(|character| match character {
            '\n' => send("\r\n"),
            _ if character.is_control() && character != '\t' => {
                write!(self, "{}", character.escape_default())
            }
            _ => send(character.encode_utf8(&mut [0; 4])),
        })
    }
}
