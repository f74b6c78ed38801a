//! Socket calls that rustix lacks.

use std::{
    io,
    net::TcpStream,
    os::fd::{AsRawFd, BorrowedFd, OwnedFd},
};

use rustix::net::{self, AddressFamily, SocketFlags, SocketType};

/// The bytes that were written to `socket` and that its peer has not acknowledged.
pub fn unacknowledged(socket: &TcpStream) -> io::Result<u32> {
    let mut count = 0u32;
    // SAFETY: the call writes one int.
    match unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut count) } {
        0 => Ok(count),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Makes an interface receive every multicast frame, until the returned socket is closed.
pub fn enable_all_multicast(interface: u32) -> io::Result<OwnedFd> {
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
    // SAFETY: the call reads one `packet_mreq`, which has 16 bytes.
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

/// Makes a Unix socket refuse descriptors, because closing one that an untrusted process has sent
/// can block for as long as that process likes. This fails before Linux 6.16.
pub fn refuse_descriptors(socket: BorrowedFd<'_>) -> io::Result<()> {
    const SO_PASSRIGHTS: i32 = 83;
    let off = 0i32;
    // SAFETY: the call reads one int.
    match unsafe {
        libc::setsockopt(
            socket.as_raw_fd(),
            libc::SOL_SOCKET,
            SO_PASSRIGHTS,
            (&raw const off).cast(),
            4,
        )
    } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// The cookie of the network namespace that a socket was made in. This fails before Linux 5.14.
pub fn namespace_of(socket: BorrowedFd<'_>) -> io::Result<u64> {
    const SO_NETNS_COOKIE: i32 = 71;
    let (mut cookie, mut len) = (0u64, 8);
    // SAFETY: the call writes at most `len` bytes, and the length.
    match unsafe {
        libc::getsockopt(
            socket.as_raw_fd(),
            libc::SOL_SOCKET,
            SO_NETNS_COOKIE,
            (&raw mut cookie).cast(),
            &raw mut len,
        )
    } {
        0 => Ok(cookie),
        _ => Err(io::Error::last_os_error()),
    }
}
