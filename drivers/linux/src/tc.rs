//! Traffic control filters that run BPF programs.

use std::{
    io,
    os::fd::{AsRawFd, BorrowedFd},
};

use libc::{
    RTM_DELQDISC, RTM_DELTFILTER, RTM_GETTFILTER, RTM_NEWQDISC, RTM_NEWTFILTER, TCA_KIND,
    TCA_OPTIONS,
};
use netlink_packet_core::{NLM_F_CREATE, NLM_F_DUMP, NLM_F_EXCL, NLM_F_REPLACE};

use crate::{
    Interface,
    classic_bpf::Instruction,
    netlink::{self, Attribute, Message, TcHeader},
    socket::EVERY_ETHERTYPE,
};

/// The handle and the parent of the `clsact` queueing discipline, and its two hooks.
const CLSACT_HANDLE: u32 = 0xffff_0000;
const CLSACT_PARENT: u32 = 0xffff_fff1;
pub const INGRESS: u32 = 0xffff_fff2;
pub const EGRESS: u32 = 0xffff_fff3;

/// The options of the `bpf` classifier (`TCA_BPF_*`).
const ACTIONS: u16 = 1;
const CLASSIC_LEN: u16 = 4;
const CLASSIC_PROGRAM: u16 = 5;
const PROGRAM: u16 = 6;
const FLAGS: u16 = 8;
const DIRECT_ACTION: u32 = 1;

/// The attributes and the parameters of the `mirred` action.
const ACTION_KIND: u16 = 1;
const ACTION_OPTIONS: u16 = 2;
const MIRRED_PARAMETERS: u16 = 2;
const STOLEN: u32 = 4;
pub const TO_EGRESS: u32 = 1;
pub const TO_INGRESS: u32 = 3;

/// The place of a filter. Filters with a lower priority run first.
#[derive(Clone, Copy)]
pub struct Filter {
    pub interface: u32,
    pub hook: u32,
    pub priority: u16,
    pub handle: u32,
}

impl Filter {
    /// The only filter on an interface that we have created. It is removed with the interface.
    pub fn only(interface: &Interface, hook: u32) -> io::Result<Self> {
        add_hooks(interface.index)?;
        Ok(Self { interface: interface.index, hook, priority: 1, handle: 1 })
    }

    /// Redirects the frames that `program` accepts to one side of an interface. On its ingress they
    /// pass no XDP program.
    pub fn redirect(&self, program: &[Instruction], side: u32, to: u32) -> io::Result<()> {
        let parameters = [0, 0, STOLEN, 0, 0, side, to];
        let action = [
            Attribute::string(ACTION_KIND, "mirred"),
            Attribute::nested(ACTION_OPTIONS, &[Attribute::new(MIRRED_PARAMETERS, &parameters)]),
        ];
        self.set(&[
            Attribute::new(CLASSIC_LEN, &u16::try_from(program.len()).map_err(io::Error::other)?),
            Attribute::new(CLASSIC_PROGRAM, program),
            Attribute::nested(ACTIONS, &[Attribute::nested(1, &action)]),
        ])
    }

    /// Runs a loaded program, which returns its own verdict, on each frame.
    pub fn run(&self, program: BorrowedFd<'_>) -> io::Result<()> {
        self.set(&[
            Attribute::new(PROGRAM, &program.as_raw_fd()),
            Attribute::new(FLAGS, &DIRECT_ACTION),
        ])
    }

    pub fn remove(&self) -> io::Result<()> {
        let kind = [Attribute::string(TCA_KIND, "bpf")];
        netlink::request(Message::new(RTM_DELTFILTER, self.header(), &kind), 0).map(drop)
    }

    fn set(&self, options: &[Attribute]) -> io::Result<()> {
        let attributes =
            [Attribute::string(TCA_KIND, "bpf"), Attribute::nested(TCA_OPTIONS, options)];
        let message = Message::new(RTM_NEWTFILTER, self.header(), &attributes);
        netlink::request(message, NLM_F_CREATE | NLM_F_REPLACE).map(drop)
    }

    fn header(&self) -> TcHeader {
        let info = u32::from(self.priority) << 16 | u32::from(EVERY_ETHERTYPE.to_be());
        TcHeader { family: 0, index: self.interface, handle: self.handle, parent: self.hook, info }
    }
}

/// Gives an interface the hooks for filters, unless it has them already.
pub fn add_hooks(interface: u32) -> io::Result<()> {
    match netlink::request(hooks_message(RTM_NEWQDISC, interface), NLM_F_CREATE | NLM_F_EXCL) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        outcome => outcome.map(drop),
    }
}

/// Removes an interface's hooks, unless they have a filter.
pub fn remove_unused_hooks(index: u32) -> io::Result<()> {
    for parent in [INGRESS, EGRESS] {
        let query =
            Message::new(RTM_GETTFILTER, TcHeader { index, parent, ..TcHeader::default() }, &[]);
        if !netlink::request(query, NLM_F_DUMP)?.is_empty() {
            return Ok(());
        }
    }
    netlink::request(hooks_message(RTM_DELQDISC, index), 0).map(drop)
}

fn hooks_message(kind: u16, index: u32) -> Message {
    let header =
        TcHeader { index, handle: CLSACT_HANDLE, parent: CLSACT_PARENT, ..TcHeader::default() };
    Message::new(kind, header, &[Attribute::string(TCA_KIND, "clsact")])
}
