//! Socket calls that rustix lacks.

use std::{
    io,
    net::TcpStream,
    os::fd::{AsRawFd, OwnedFd},
};

use rustix::net::{self, AddressFamily, SocketFlags, SocketType};

/// The bytes that were written to `socket` and that its peer has not acknowledged.
pub fn unacknowledged(socket: &TcpStream) -> io::Result<u32> {
    let mut count = 0u32;
    // SAFETY: it writes one int.
    match unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut count) } {
        0 => Ok(count),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Makes an interface take every multicast frame, until the result is closed.
pub fn hear_every_group(interface: u32) -> io::Result<OwnedFd> {
    // With no protocol, the socket itself receives nothing.
    let socket =
        net::socket_with(AddressFamily::PACKET, SocketType::RAW, SocketFlags::CLOEXEC, None)?;
    const ALL_MULTICAST: u16 = 2;
    let request = libc::packet_mreq {
        mr_ifindex: interface.cast_signed(),
        mr_type: ALL_MULTICAST,
        mr_alen: 0,
        mr_address: [0; 8],
    };
    // SAFETY: it reads one `packet_mreq`, which has 16 bytes.
    let failed = unsafe {
        libc::setsockopt(
            socket.as_raw_fd(),
            libc::SOL_PACKET,
            libc::PACKET_ADD_MEMBERSHIP,
            (&raw const request).cast(),
            16,
        )
    };
    if failed == 0 { Ok(socket) } else { Err(io::Error::last_os_error()) }
}
