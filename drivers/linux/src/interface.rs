//! Network interfaces: reading, changing and monitoring their state.

use std::{
    fs, io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    path::Path,
};

use ipnet::IpNet;
use netlink_packet_core::{NLM_F_CREATE, NLM_F_DUMP, NLM_F_REPLACE, NetlinkPayload};
use netlink_packet_route::{
    RouteNetlinkMessage as Message,
    address::{AddressAttribute, AddressFlags, AddressHeaderFlags, AddressMessage},
    link::{InfoKind, LinkAttribute, LinkFlags, LinkInfo, LinkMessage},
};
use pinnace_dma::Mac;
use rustix::net::RecvFlags;

use crate::netlink;

const RTMGRP_LINK: u32 = 1;

/// A snapshot of a network interface.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Interface {
    /// The interface index.
    pub index: u32,
    /// The interface's name.
    pub name: String,
    /// Whether the interface is administratively up.
    pub up: bool,
    /// The largest IP packet that the interface carries.
    pub mtu: u32,
    /// The interface's MAC address. Only Ethernet interfaces have one.
    pub mac: Option<Mac>,
    /// Whether the interface is a TUN or a TAP.
    pub is_tun: bool,
    /// Whether the interface is a macvtap.
    pub is_macvtap: bool,
    /// The name of the interface's device on its bus, such as a PCI address.
    pub device: Option<String>,
    /// The index of the interface that this one is stacked on, as a VLAN is.
    pub lower: Option<u32>,
    /// The index of the bridge or bond that the interface is a port of.
    pub controller: Option<u32>,
}

impl Interface {
    /// The interface of this name, if there is one.
    pub fn find(name: &str) -> io::Result<Option<Self>> {
        if name.is_empty() || name.len() >= libc::IFNAMSIZ || name.contains('\0') {
            return Ok(None);
        }
        let mut query = LinkMessage::default();
        query.attributes.push(LinkAttribute::IfName(name.into()));
        match netlink::request(Message::GetLink(query), 0) {
            Err(error) if error.raw_os_error() == Some(libc::ENODEV) => Ok(None),
            replies => Ok(replies?.into_iter().find_map(Self::parse)),
        }
    }

    /// Every interface.
    pub fn all() -> io::Result<Vec<Self>> {
        let replies = netlink::request(Message::GetLink(LinkMessage::default()), NLM_F_DUMP)?;
        Ok(replies.into_iter().filter_map(Self::parse).collect())
    }

    /// The interface's addresses, apart from those that have failed duplicate address detection.
    pub fn addresses(&self) -> io::Result<Vec<IpNet>> {
        let parse = |message| {
            let Message::NewAddress(AddressMessage { header, attributes, .. }) = message else {
                return None;
            };
            // On a point-to-point link the first of these is the other end's.
            let address = attributes
                .iter()
                .filter_map(|it| match it {
                    AddressAttribute::Address(ip) | AddressAttribute::Local(ip) => Some(*ip),
                    _ => None,
                })
                .next_back()?;
            let usable =
                header.index == self.index && !header.flags.contains(AddressHeaderFlags::Dadfailed);
            IpNet::new(address, header.prefix_len).ok().filter(|_| usable)
        };
        Ok(netlink::request(Message::GetAddress(AddressMessage::default()), NLM_F_DUMP)?
            .into_iter()
            .filter_map(parse)
            .collect())
    }

    /// Adds an address, with no duplicate address detection and no prefix route.
    pub fn add_address(&self, net: IpNet) -> io::Result<()> {
        let mut message = AddressMessage::default();
        message.header.family = netlink::family(net.addr());
        (message.header.index, message.header.prefix_len) = (self.index, net.prefix_len());
        message.attributes = vec![
            AddressAttribute::Local(net.addr()),
            AddressAttribute::Flags(AddressFlags::Noprefixroute | AddressFlags::Nodad),
        ];
        netlink::request(Message::NewAddress(message), NLM_F_CREATE | NLM_F_REPLACE).map(drop)
    }

    /// Brings the interface up. `identity` also sets its MAC address and MTU.
    pub fn bring_up(&self, identity: Option<(Mac, u32)>) -> io::Result<()> {
        let mut message = LinkMessage::default();
        message.header.index = self.index;
        (message.header.flags, message.header.change_mask) = (LinkFlags::Up, LinkFlags::Up);
        if let Some((mac, mtu)) = identity {
            message.attributes =
                vec![LinkAttribute::Address(mac.0.into()), LinkAttribute::Mtu(mtu)];
        }
        netlink::request(Message::SetLink(message), 0).map(drop)
    }

    /// Sets one of the interface's sysctls. `family` is `ipv4` or `ipv6`, and on a kernel that
    /// lacks the family this does nothing.
    pub fn configure(&self, family: &str, setting: &str, value: &str) -> io::Result<()> {
        let folder = Path::new("/proc/sys/net").join(family);
        if folder.exists() {
            fs::write(folder.join("conf").join(&self.name).join(setting), value)
        } else {
            Ok(())
        }
    }

    /// Deletes the interface.
    pub fn delete(&self) -> io::Result<()> {
        let mut message = LinkMessage::default();
        message.header.index = self.index;
        netlink::request(Message::DelLink(message), 0).map(drop)
    }

    fn parse(message: Message) -> Option<Self> {
        let Message::NewLink(LinkMessage { header, attributes, .. }) = message else { return None };
        let mut it = Self {
            index: header.index,
            up: header.flags.contains(LinkFlags::Up),
            ..Self::default()
        };
        let stacked_elsewhere =
            attributes.iter().any(|it| matches!(it, LinkAttribute::LinkNetNsId(_)));
        for attribute in attributes {
            match attribute {
                LinkAttribute::IfName(name) => it.name = name,
                LinkAttribute::Mtu(mtu) => it.mtu = mtu,
                LinkAttribute::Address(bytes) => it.mac = bytes.try_into().ok().map(Mac),
                LinkAttribute::LinkInfo(info) => {
                    it.is_tun = info.contains(&LinkInfo::Kind(InfoKind::Tun));
                    it.is_macvtap = info.contains(&LinkInfo::Kind(InfoKind::MacVtap));
                }
                LinkAttribute::ParentDevName(name) => it.device = Some(name),
                LinkAttribute::Link(index) if !stacked_elsewhere => it.lower = Some(index),
                LinkAttribute::Controller(index) => it.controller = Some(index),
                _ => {}
            }
        }
        Some(it)
    }
}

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
        let mut query = LinkMessage::default();
        query.header.index = self.index;
        netlink::send(&self.socket, Message::GetLink(query), 0)
    }

    /// Whether the interface is up, according to the next update. `None` if no update is waiting.
    pub fn next_state(&self) -> io::Result<Option<bool>> {
        let state = |payload| match payload {
            NetlinkPayload::InnerMessage(message) => {
                Interface::parse(message).filter(|it| it.index == self.index).map(|it| it.up)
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
                    // A message that does not parse is about another kind of interface.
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

/// Checks an interface's name, which goes into paths and into messages that suggest commands.
pub fn interface_name(name: &str) -> Result<String, String> {
    let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.@+".contains(&byte));
    if plain && (1..16).contains(&name.len()) {
        Ok(name.into())
    } else {
        Err("an interface's name is 1 to 15 letters, digits and -_.@+".into())
    }
}
