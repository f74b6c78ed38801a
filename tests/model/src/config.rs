//! The PCI configuration space.

use crate::{Kind, Model, VECTORS};

const COMMAND: usize = 4;
const FUNCTION_RESET: usize = 0xa9;
const MSI_X_CONTROL: usize = 0x72;

pub struct Config {
    bytes: [u8; 4096],
}

/// The bits of each byte that can be written. The monitor keeps the BARs itself.
fn writable(offset: usize) -> u8 {
    match offset {
        COMMAND => 0x47,
        0x05 => 0x05,
        0x0c | 0x3c | 0xa8 | 0xb0 | 0xc8 => 0xff,
        // The power state.
        0x44 => 0x03,
        0x73 => 0xc0,
        0xa9 => 0x7f,
        _ => 0,
    }
}

impl Config {
    pub fn new(kind: Kind) -> Self {
        let mut bytes = [0; 4096];
        for (offset, value) in [
            (0x00, if kind == Kind::Sfp { 0x10fb_8086 } else { 0x10f8_8086 }),
            (0x04, 0x0010_0000),
            (0x08, 0x0200_0001),
            // BARs 0 and 4 are 64-bit memory.
            (0x10, 4),
            (0x20, 4),
            (0x2c, 0x0003_8086),
            (0x34, 0x40),
            // Power management, then MSI-X with its table and pending bits in BAR 4.
            (0x40, 0x0003_7001),
            (0x44, 8),
            (0x70, (VECTORS - 1) << 16 | 0xa011),
            (0x74, 4),
            (0x78, 0x2004),
            // A PCI Express endpoint with a function-level reset, and eight lanes at 5 GT/s.
            (0xa0, 0x0002_0010),
            (0xa4, 0x1000_8002),
            (0xa8, 0x0000_2810),
            (0xac, 0x82),
            (0xb0, 0x82 << 16),
        ] {
            bytes[offset..offset + 4].copy_from_slice(&value.to_le_bytes());
        }
        Self { bytes }
    }

    pub fn memory_enabled(&self) -> bool {
        self.bytes[COMMAND] & 2 != 0
    }

    pub fn is_bus_master(&self) -> bool {
        self.bytes[COMMAND] & 4 != 0
    }

    pub fn has_msi_x(&self) -> bool {
        self.bytes[MSI_X_CONTROL + 1] & 0x80 != 0
    }
}

impl Model {
    /// Reads from the configuration space.
    pub fn read_config(&self, offset: usize, bytes: &mut [u8]) {
        for (byte, at) in bytes.iter_mut().zip(offset..) {
            *byte = self.config.bytes.get(at).copied().unwrap_or(0xff);
        }
    }

    /// Writes to the configuration space.
    pub fn write_config(&mut self, offset: usize, bytes: &[u8]) {
        for ((at, old), new) in self.config.bytes.iter_mut().enumerate().skip(offset).zip(bytes) {
            *old = *old & !writable(at) | new & writable(at);
        }
        if FUNCTION_RESET
            .checked_sub(offset)
            .and_then(|at| bytes.get(at))
            .is_some_and(|byte| byte & 0x80 != 0)
        {
            self.power_on();
        }
    }
}
