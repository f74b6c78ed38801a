//! Asks the kernel about network interfaces, and hears when one changes.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
};

use netlink_packet_core::{NLM_F_DUMP, NetlinkPayload};
use netlink_packet_route::{
    RouteNetlinkMessage as Message,
    link::{InfoKind, LinkAttribute, LinkFlags, LinkInfo, LinkMessage},
};
use pinnace_dma::Mac;
use rustix::net::RecvFlags;

use crate::netlink;

const RTMGRP_LINK: u32 = 1;

/// A network interface, as it was when asked about.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Interface {
    /// The kernel's number for it.
    pub index: u32,
    /// Its name.
    pub name: String,
    /// Whether it is switched on.
    pub up: bool,
    /// The largest IP packet that it carries.
    pub mtu: u32,
    /// The host's own address on it. Only Ethernet interfaces have one.
    pub mac: Option<Mac>,
    /// Whether the TUN/TAP driver runs it.
    pub is_tun: bool,
    /// The name of its device on its bus, such as a PCI address.
    pub device: Option<String>,
    /// The interface that it is stacked on, as a VLAN is.
    pub lower: Option<u32>,
    /// The bridge or bond that it is a port of.
    pub controller: Option<u32>,
}

impl Interface {
    /// The interface of this name, if there is one.
    pub fn find(name: &str) -> io::Result<Option<Self>> {
        if name.is_empty() || name.len() >= libc::IFNAMSIZ || name.contains('\0') {
            return Ok(None);
        }
        let mut question = LinkMessage::default();
        question.attributes.push(LinkAttribute::IfName(name.into()));
        match netlink::ask(Message::GetLink(question), 0) {
            Err(error) if error.raw_os_error() == Some(libc::ENODEV) => Ok(None),
            answers => Ok(answers?.into_iter().find_map(Self::parse)),
        }
    }

    /// Every interface.
    pub fn all() -> io::Result<Vec<Self>> {
        let answers = netlink::ask(Message::GetLink(LinkMessage::default()), NLM_F_DUMP)?;
        Ok(answers.into_iter().filter_map(Self::parse).collect())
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
                    it.is_tun = info.contains(&LinkInfo::Kind(InfoKind::Tun))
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

/// Follows whether one interface is up. It becomes readable when there is news.
#[derive(Debug)]
pub struct Watch {
    socket: OwnedFd,
    index: u32,
}

impl Watch {
    /// Starts to follow `interface`. The first news is its present state.
    pub fn new(interface: &Interface) -> io::Result<Self> {
        let watch = Self { socket: netlink::socket(RTMGRP_LINK)?, index: interface.index };
        watch.ask().map(|()| watch)
    }

    fn ask(&self) -> io::Result<()> {
        let mut question = LinkMessage::default();
        question.header.index = self.index;
        netlink::send(&self.socket, Message::GetLink(question), 0)
    }

    /// Whether the interface is up, by the next piece of news about it.
    pub fn next_state(&self) -> io::Result<Option<bool>> {
        let state = |payload| match payload {
            NetlinkPayload::InnerMessage(message) => {
                Interface::parse(message).filter(|it| it.index == self.index).map(|it| it.up)
            }
            _ => None,
        };
        loop {
            match netlink::receive(&self.socket, RecvFlags::DONTWAIT) {
                Ok(news) => {
                    if let Some(up) = news.into_iter().rev().find_map(state) {
                        return Ok(Some(up));
                    }
                }
                Err(error) => match error.raw_os_error() {
                    Some(libc::EAGAIN) => return Ok(None),
                    Some(libc::ENOBUFS) => self.ask()?,
                    Some(_) => return Err(error),
                    // News of another kind of interface need not be understood.
                    None => {}
                },
            }
        }
    }
}

impl AsFd for Watch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
