//! Asks the kernel about one network interface, and hears when it changes.
//!
//! Netlink answers for the caller's own network namespace, which `/sys` may not.

use std::{
    io, iter,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
};

use pinnace_dma::Mac;
use rustix::{
    io::Errno,
    net::{
        self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType,
        netlink::SocketAddrNetlink,
    },
};
use zerocopy::{FromBytes, Immutable, IntoBytes};

const RTMGRP_LINK: u32 = 1;
const NLMSG_ERROR: u16 = 2;
const NLM_F_REQUEST: u16 = 1;
const IFF_UP: u32 = 1;

/// `nlmsghdr`.
#[derive(Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    len: u32,
    kind: u16,
    flags: u16,
    sequence: u32,
    port: u32,
}

/// `ifinfomsg`.
#[derive(Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Info {
    family: u16,
    kind: u16,
    index: u32,
    flags: u32,
    change: u32,
}

/// A network interface, as it was when asked about.
#[derive(Clone, Debug)]
pub struct Interface {
    index: u32,
    /// Whether it is switched on.
    pub up: bool,
    /// The largest IP packet that it carries.
    pub mtu: u32,
    /// The host's own address on it. Only Ethernet interfaces have one.
    pub mac: Option<Mac>,
    /// Whether the TUN/TAP driver runs it.
    pub is_tun: bool,
}

impl Interface {
    /// The interface of this name, if there is one.
    pub fn find(name: &str) -> io::Result<Option<Self>> {
        if name.is_empty() || name.len() >= libc::IFNAMSIZ || name.contains('\0') {
            return Ok(None);
        }
        let mut attribute = [20u16.to_ne_bytes(), libc::IFLA_IFNAME.to_ne_bytes()].concat();
        attribute.extend(name.bytes().chain(iter::repeat(0)).take(libc::IFNAMSIZ));
        let socket = socket(0)?;
        ask(&socket, 0, &attribute)?;
        let mut buffer = vec![0; 32 << 10];
        let (len, _) = net::recv(&socket, &mut buffer, RecvFlags::empty())?;
        let (header, body) =
            Header::read_from_prefix(&buffer[..len]).map_err(|_| io::ErrorKind::InvalidData)?;
        match (header.kind, i32::read_from_prefix(body)) {
            (NLMSG_ERROR, Ok((code, _))) if code == -libc::ENODEV => Ok(None),
            (NLMSG_ERROR, Ok((code, _))) => {
                Err(io::Error::from_raw_os_error(code.saturating_neg()))
            }
            _ => Ok(Self::parse(body)),
        }
    }

    fn parse(body: &[u8]) -> Option<Self> {
        let (info, attributes) = Info::read_from_prefix(body).ok()?;
        let driver = attribute(attributes, libc::IFLA_LINKINFO)
            .and_then(|nested| attribute(nested, libc::IFLA_INFO_KIND));
        Some(Self {
            index: info.index,
            up: info.flags & IFF_UP != 0,
            mtu: u32::read_from_bytes(attribute(attributes, libc::IFLA_MTU)?).ok()?,
            mac: attribute(attributes, libc::IFLA_ADDRESS)
                .and_then(|bytes| bytes.try_into().ok())
                .map(Mac),
            is_tun: driver == Some(b"tun\0"),
        })
    }
}

fn attribute(mut list: &[u8], wanted: u16) -> Option<&[u8]> {
    loop {
        let ([len, kind], _) = <[u16; 2]>::read_from_prefix(list).ok()?;
        let value = list.get(4..len.into())?;
        // The top two bits are flags.
        if kind & 0x3fff == wanted {
            return Some(value);
        }
        list = list.get(usize::from(len).next_multiple_of(4)..)?;
    }
}

fn socket(groups: u32) -> io::Result<OwnedFd> {
    let socket =
        net::socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, None)?;
    net::bind(&socket, &SocketAddrNetlink::new(0, groups))?;
    Ok(socket)
}

fn ask(socket: &OwnedFd, index: u32, attribute: &[u8]) -> io::Result<()> {
    let len = u32::try_from(size_of::<Header>() + size_of::<Info>() + attribute.len())
        .map_err(io::Error::other)?;
    let header = Header { len, kind: libc::RTM_GETLINK, flags: NLM_F_REQUEST, ..Header::default() };
    let request =
        [header.as_bytes(), Info { index, ..Info::default() }.as_bytes(), attribute].concat();
    net::send(socket, &request, SendFlags::empty())?;
    Ok(())
}

/// Follows whether one interface is up. It becomes readable when there is news.
#[derive(Debug)]
pub struct Watch {
    socket: OwnedFd,
    index: u32,
}

impl Watch {
    /// Starts to follow `interface`. The first news is its present state.
    pub fn new(interface: &Interface) -> io::Result<Self> {
        let watch = Self { socket: socket(RTMGRP_LINK)?, index: interface.index };
        ask(&watch.socket, watch.index, &[])?;
        Ok(watch)
    }

    /// Whether the interface is up, by the next piece of news about it.
    pub fn next_state(&self) -> io::Result<Option<bool>> {
        // Only the fixed start of a message matters, and the kernel drops the rest.
        let mut buffer = [0; size_of::<Header>() + size_of::<Info>()];
        loop {
            match net::recv(&self.socket, &mut buffer, RecvFlags::DONTWAIT) {
                Err(Errno::AGAIN) => return Ok(None),
                Err(Errno::NOBUFS) => ask(&self.socket, self.index, &[])?,
                Err(error) => return Err(error.into()),
                Ok(_) => {
                    if let Ok((header, body)) = Header::read_from_prefix(&buffer)
                        && let Ok(info) = Info::read_from_bytes(body)
                        && (header.kind, info.index) == (libc::RTM_NEWLINK, self.index)
                    {
                        return Ok(Some(info.flags & IFF_UP != 0));
                    }
                }
            }
        }
    }
}

impl AsFd for Watch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
