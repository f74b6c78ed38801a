//! Notifications of changes to interfaces, addresses and routes.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
};

use libc::{RTM_GETLINK, RTM_NEWLINK};
use linux_raw_sys::netlink::{
    RTMGRP_IPV4_IFADDR, RTMGRP_IPV4_ROUTE, RTMGRP_IPV4_RULE, RTMGRP_IPV6_IFADDR, RTMGRP_IPV6_ROUTE,
    RTMGRP_LINK,
};
use netlink_packet_core::NetlinkPayload;
use rustix::{
    io::Errno,
    net::{self, RecvFlags},
};

use crate::{
    Interface,
    interface::{IFF_UP, link_header},
    netlink::{self, LinkHeader, Message},
};

/// Monitors whether one interface is up. Its descriptor is readable when there is an update.
#[derive(Debug)]
pub struct InterfaceMonitor {
    socket: OwnedFd,
    index: u32,
}

impl InterfaceMonitor {
    /// Starts to monitor `interface`. The first update is its present state.
    pub fn new(interface: &Interface) -> io::Result<Self> {
        let watch = Self { socket: netlink::socket(RTMGRP_LINK)?, index: interface.index };
        watch.request().map(|()| watch)
    }

    fn request(&self) -> io::Result<()> {
        netlink::send(&self.socket, Message::new(RTM_GETLINK, link_header(self.index), &[]), 0)
    }

    /// Whether the interface is up, according to the next update. `None` if no update is waiting.
    pub fn next_state(&self) -> io::Result<Option<bool>> {
        let state = |payload| match payload {
            NetlinkPayload::InnerMessage(message @ Message { kind: RTM_NEWLINK, .. }) => {
                let (header, _) = message.parse::<LinkHeader>().ok()?;
                (header.index == self.index).then_some(header.flags & IFF_UP != 0)
            }
            _ => None,
        };
        loop {
            match netlink::receive(&self.socket, RecvFlags::DONTWAIT) {
                Ok(updates) => {
                    if let Some(up) = updates.into_iter().rev().find_map(state) {
                        return Ok(Some(up));
                    }
                }
                Err(error) => match error.raw_os_error() {
                    Some(libc::EAGAIN) => return Ok(None),
                    Some(libc::ENOBUFS) => self.request()?,
                    Some(_) => return Err(error),
                    // A datagram that does not parse holds no update.
                    None => {}
                },
            }
        }
    }
}

impl AsFd for InterfaceMonitor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// Monitors every interface, address, route and routing rule. Its descriptor is readable when any
/// may have changed.
#[derive(Debug)]
pub struct NetworkMonitor(OwnedFd);

impl NetworkMonitor {
    /// Starts to monitor the caller's network namespace.
    pub fn new() -> io::Result<Self> {
        const IPV6_RULE: u32 = 1 << (libc::RTNLGRP_IPV6_RULE - 1);
        let ipv4 = RTMGRP_IPV4_IFADDR | RTMGRP_IPV4_ROUTE | RTMGRP_IPV4_RULE;
        let ipv6 = RTMGRP_IPV6_IFADDR | RTMGRP_IPV6_ROUTE | IPV6_RULE;
        netlink::socket(RTMGRP_LINK | ipv4 | ipv6).map(Self)
    }

    /// Discards the notifications that are waiting. Returns whether there were any, or any were lost.
    pub fn has_changed(&self) -> bool {
        let next = || net::recv(&self.0, &mut [0; 1], RecvFlags::DONTWAIT).map(drop);
        std::iter::repeat_with(next)
            .take_while(|it| matches!(it, Ok(()) | Err(Errno::NOBUFS)))
            .count()
            > 0
    }
}

impl AsFd for NetworkMonitor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
