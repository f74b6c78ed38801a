//! Requests to the kernel's routing netlink, which answers for the caller's own network
//! namespace. `/sys` may not.

mod header;
mod message;

use std::{io, net::IpAddr, os::fd::OwnedFd};

use netlink_packet_core::{
    NLM_F_ACK, NLM_F_REQUEST, NetlinkHeader, NetlinkMessage, NetlinkPayload,
};
use rustix::net::{
    self, AddressFamily, Protocol, RecvFlags, SendFlags, SocketFlags, SocketType,
    netlink::SocketAddrNetlink,
};

pub use header::{AddressHeader, HopHeader, LinkHeader, RouteHeader, TcHeader};
pub use message::{Attribute, Attributes, Message, split, too_short};

/// The longest datagram that the kernel sends.
const DATAGRAM_LEN: usize = 32 << 10;

/// Opens a routing netlink socket that is subscribed to the multicast `groups`.
pub fn socket(groups: u32) -> io::Result<OwnedFd> {
    socket_of(None, groups)
}

fn socket_of(protocol: Option<Protocol>, groups: u32) -> io::Result<OwnedFd> {
    let socket =
        net::socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, protocol)?;
    net::bind(&socket, &SocketAddrNetlink::new(0, groups))?;
    Ok(socket)
}

/// The address family of `address`, as a header holds it.
#[expect(clippy::cast_possible_truncation, reason = "both constants fit in a byte")]
pub fn family(address: IpAddr) -> u8 {
    if address.is_ipv4() { libc::AF_INET as u8 } else { libc::AF_INET6 as u8 }
}

/// Sends one request, without waiting for a reply.
pub fn send(socket: &OwnedFd, message: Message, flags: u16) -> io::Result<()> {
    let mut request =
        NetlinkMessage::new(NetlinkHeader::default(), NetlinkPayload::InnerMessage(message));
    request.header.flags = NLM_F_REQUEST | flags;
    request.finalize();
    let mut bytes = vec![0; request.buffer_len()];
    request.serialize(&mut bytes);
    net::send(socket, &bytes, SendFlags::empty())?;
    Ok(())
}

/// Receives one datagram, and returns its messages.
pub fn receive(socket: &OwnedFd, flags: RecvFlags) -> io::Result<Vec<NetlinkPayload<Message>>> {
    let mut buffer = vec![0; DATAGRAM_LEN];
    let (len, _) = net::recv(socket, &mut buffer, flags)?;
    let (mut rest, mut messages) = (&buffer[..len], Vec::new());
    while !rest.is_empty() {
        let message = NetlinkMessage::deserialize(rest).map_err(io::Error::other)?;
        rest = rest.get((message.header.length as usize).next_multiple_of(4)..).unwrap_or_default();
        messages.push(message.payload);
    }
    Ok(messages)
}

/// Sends one request, and returns all its replies.
pub fn request(message: Message, flags: u16) -> io::Result<Vec<Message>> {
    request_of(None, message, flags)
}

/// Like [`request`], for any netlink protocol. `None` is routing.
pub fn request_of(
    protocol: Option<Protocol>,
    message: Message,
    flags: u16,
) -> io::Result<Vec<Message>> {
    let (socket, mut replies) = (socket_of(protocol, 0)?, Vec::new());
    send(&socket, message, flags | NLM_F_ACK)?;
    loop {
        for payload in receive(&socket, RecvFlags::empty())? {
            match payload {
                NetlinkPayload::InnerMessage(reply) => replies.push(reply),
                NetlinkPayload::Error(error) if error.code.is_some() => return Err(error.to_io()),
                _ => return Ok(replies),
            }
        }
    }
}
