//! Sequence numbers as 64-bit positions that do not wrap (RFC 9293, 3.4).
//!
//! A number from the wire is widened once, to the position nearest to a known one. Everything else
//! compares plain integers.

/// A position in a stream. Its low 32 bits are its sequence number.
pub type Position = usize;

const _: () = assert!(Position::BITS == 64);

/// The position of an initial sequence number. It is high enough that older numbers stay positive.
pub fn origin(number: u32) -> Position {
    (1 << 33) + number as Position
}

/// The position nearest to `near` that has the sequence number `number`.
#[inline]
pub fn widen(number: u32, near: Position) -> Position {
    near.wrapping_add_signed(number.wrapping_sub(narrow(near)).cast_signed() as isize)
}

/// The sequence number of a position.
#[inline]
#[expect(clippy::cast_possible_truncation, reason = "sequence numbers wrap")]
pub fn narrow(position: Position) -> u32 {
    position as u32
}

/// Compares two wrapping numbers that have no position, such as timestamps.
#[inline]
pub fn is_before(number: u32, other: u32) -> bool {
    number.wrapping_sub(other).cast_signed() < 0
}
