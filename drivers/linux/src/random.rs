//! The kernel's random number generator.

use std::io;

/// Random bytes from the kernel's generator.
pub fn random<const N: usize>() -> io::Result<[u8; N]> {
    // Only requests of more than 256 bytes can come back short.
    const { assert!(N <= 256) };
    let mut bytes = [0; N];
    rustix::rand::getrandom(&mut bytes[..], rustix::rand::GetRandomFlags::empty())?;
    Ok(bytes)
}
