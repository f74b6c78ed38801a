//! Classic BPF, which sockets and traffic control take without the right to load programs.

use zerocopy::{Immutable, IntoBytes};

/// Loads from a fixed offset.
pub const LOAD_32: u16 = 0x20;
pub const LOAD_16: u16 = 0x28;
pub const LOAD_8: u16 = 0x30;
const JUMP_IF_EQUAL: u16 = 0x15;
const RETURN: u16 = 0x06;

/// A `sock_filter`.
#[derive(Clone, Copy, Immutable, IntoBytes)]
#[repr(C)]
pub struct Instruction {
    code: u16,
    skips: [u8; 2],
    operand: u32,
}

impl Instruction {
    pub const ACCEPT: Self = Self::new(RETURN, u32::MAX);
    pub const REJECT: Self = Self::new(RETURN, 0);

    pub const fn new(code: u16, operand: u32) -> Self {
        Self { code, skips: [0; 2], operand }
    }

    /// Skips `skips[0]` instructions if the loaded value is `operand`, and otherwise `skips[1]`.
    pub fn if_equal(operand: u32, skips: [u8; 2]) -> Self {
        Self { code: JUMP_IF_EQUAL, skips, operand }
    }
}
