//! Requests to the kernel's routing netlink, which answers for the caller's own network
//! namespace. `/sys` may not.

use std::{io, os::fd::OwnedFd};

use netlink_packet_core::{NLM_F_ACK, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload};
use netlink_packet_route::RouteNetlinkMessage as Message;
use rustix::net::{
    self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink::SocketAddrNetlink,
};

/// The longest datagram that the kernel sends.
const DATAGRAM_LEN: usize = 32 << 10;

/// Opens a routing netlink socket that is subscribed to the multicast `groups`.
pub fn socket(groups: u32) -> io::Result<OwnedFd> {
    let socket =
        net::socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, None)?;
    net::bind(&socket, &SocketAddrNetlink::new(0, groups))?;
    Ok(socket)
}

pub fn family(address: std::net::IpAddr) -> netlink_packet_route::AddressFamily {
    use netlink_packet_route::AddressFamily::{Inet, Inet6};
    if address.is_ipv4() { Inet } else { Inet6 }
}

pub fn send(socket: &OwnedFd, message: Message, flags: u16) -> io::Result<()> {
    let mut request = NetlinkMessage::from(message);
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
    let (socket, mut replies) = (socket(0)?, Vec::new());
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
