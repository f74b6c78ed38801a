//! What the standard library cannot ask a socket.

use std::{io, net::TcpStream, os::fd::AsRawFd};

/// The bytes that were written to `socket` and that its peer has not acknowledged.
pub fn unacknowledged(socket: &TcpStream) -> io::Result<u32> {
    let mut count = 0u32;
    // SAFETY: it writes one int.
    match unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut count) } {
        0 => Ok(count),
        _ => Err(io::Error::last_os_error()),
    }
}
