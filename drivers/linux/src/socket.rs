//! Socket calls that rustix lacks.

use std::{
    io,
    net::TcpStream,
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
};

use rustix::net::{self, AddressFamily, SocketFlags, SocketType};

use crate::classic_bpf::{Instruction, LOAD_32};

/// `ETH_P_ALL`.
pub const EVERY_ETHERTYPE: u16 = 3;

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
    const ALL_MULTICAST: u16 = 2;
    add_membership(interface, ALL_MULTICAST)
}

/// Makes an interface receive every frame, until the returned socket is closed.
pub fn enable_promiscuous_mode(interface: u32) -> io::Result<OwnedFd> {
    const PROMISCUOUS: u16 = 1;
    add_membership(interface, PROMISCUOUS)
}

fn add_membership(interface: u32, mr_type: u16) -> io::Result<OwnedFd> {
    let socket = packet_socket()?;
    let request = libc::packet_mreq {
        mr_ifindex: interface.cast_signed(),
        mr_type,
        mr_alen: 0,
        mr_address: [0; 8],
    };
    // SAFETY: a `packet_mreq` holds no address.
    unsafe { set_option(socket.as_fd(), libc::SOL_PACKET, libc::PACKET_ADD_MEMBERSHIP, &request) }?;
    Ok(socket)
}

/// A packet socket, which receives nothing until it is bound to a protocol.
fn packet_socket() -> io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    Ok(net::socket_with(AddressFamily::PACKET, SocketType::RAW, flags, None)?)
}

/// Opens a socket that receives a copy of each frame which the kernel sends on an interface, apart
/// from those that have the mark `ignored`.
pub fn copy_outgoing(interface: u32, ignored: u32) -> io::Result<OwnedFd> {
    let load = |field: i32| Instruction::new(LOAD_32, (libc::SKF_AD_OFF + field).cast_unsigned());
    let program = [
        load(libc::SKF_AD_PKTTYPE),
        Instruction::if_equal(libc::PACKET_OUTGOING.into(), [0, 3]),
        load(libc::SKF_AD_MARK),
        Instruction::if_equal(ignored, [1, 0]),
        Instruction::ACCEPT,
        Instruction::REJECT,
    ];
    let socket = packet_socket()?;
    let filter = libc::sock_fprog { len: 6, filter: program.as_ptr().cast_mut().cast() };
    // SAFETY: the call reads the six instructions, which have the layout of `sock_filter`.
    unsafe { set_option(socket.as_fd(), libc::SOL_SOCKET, libc::SO_ATTACH_FILTER, &filter) }?;
    let address = libc::sockaddr_ll {
        sll_family: AddressFamily::PACKET.as_raw(),
        sll_protocol: EVERY_ETHERTYPE.to_be(),
        sll_ifindex: interface.cast_signed(),
        sll_hatype: 0,
        sll_pkttype: 0,
        sll_halen: 0,
        sll_addr: [0; 8],
    };
    // SAFETY: the call reads one `sockaddr_ll`, which has 20 bytes.
    match unsafe { libc::bind(socket.as_raw_fd(), (&raw const address).cast(), 20) } {
        0 => Ok(socket),
        _ => Err(io::Error::last_os_error()),
    }
}

/// # Safety
/// Any address in `value` is of as much as the option reads there.
unsafe fn set_option<T>(
    socket: BorrowedFd<'_>,
    level: i32,
    name: i32,
    value: &T,
) -> io::Result<()> {
    let len = size_of::<T>().try_into().map_err(io::Error::other)?;
    let value = std::ptr::from_ref(value).cast();
    // SAFETY: the call reads `len` bytes of `value`, and the rest is the caller's promise.
    match unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, value, len) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Makes a Unix socket refuse descriptors, because closing one that an untrusted process has sent
/// can block for as long as that process likes. This fails before Linux 6.16.
pub fn refuse_descriptors(socket: BorrowedFd<'_>) -> io::Result<()> {
    const SO_PASSRIGHTS: i32 = 83;
    // SAFETY: the option is a number.
    unsafe { set_option(socket, libc::SOL_SOCKET, SO_PASSRIGHTS, &0_i32) }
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
