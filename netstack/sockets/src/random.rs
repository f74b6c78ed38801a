//! Random bytes for the stack's seed, for MAC addresses and for DNS query IDs.

use std::io;

use rustix::rand::{GetRandomFlags, getrandom};

/// Returns `N` bytes from the kernel's generator.
pub fn random<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom(&mut bytes[..], GetRandomFlags::empty())?;
    Ok(bytes)
}
