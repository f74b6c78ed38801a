//! Traffic control filters. Each is put on an interface of our own, and ends with it.

use std::{
    io,
    os::fd::{AsRawFd, BorrowedFd},
};

use libc::{RTM_NEWQDISC, RTM_NEWTFILTER, TCA_KIND, TCA_OPTIONS};
use netlink_packet_core::{NLM_F_CREATE, NLM_F_EXCL};

use crate::{
    Interface,
    netlink::{self, Attribute, Message, TcHeader},
    socket::{Instruction, RETURN},
};

/// The handle and the parent of the `clsact` queueing discipline, and its two hooks.
const CLSACT_HANDLE: u32 = 0xffff_0000;
const CLSACT_PARENT: u32 = 0xffff_fff1;
const INGRESS: u32 = 0xffff_fff2;
const EGRESS: u32 = 0xffff_fff3;
/// Priority 1, for every EtherType.
const EVERY_FRAME: u32 = 1 << 16 | 3_u16.to_be() as u32;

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
const REDIRECT_TO_INGRESS: u32 = 3;

/// Makes each frame that `from` receives arrive on `to` instead. It passes no XDP program there.
pub fn redirect_ingress(from: &Interface, to: &Interface) -> io::Result<()> {
    let parameters = [0, 0, STOLEN, 0, 0, REDIRECT_TO_INGRESS, to.index];
    let action = [
        Attribute::string(ACTION_KIND, "mirred"),
        Attribute::nested(ACTION_OPTIONS, &[Attribute::new(MIRRED_PARAMETERS, &parameters)]),
    ];
    let options = [
        Attribute::new(CLASSIC_LEN, &1_u16),
        Attribute::new(CLASSIC_PROGRAM, &Instruction::new(RETURN, u32::MAX)),
        Attribute::nested(ACTIONS, &[Attribute::nested(1, &action)]),
    ];
    add_filter(from, INGRESS, &options)
}

/// Runs a BPF program on each frame that `interface` sends.
pub fn run_on_egress(interface: &Interface, program: BorrowedFd<'_>) -> io::Result<()> {
    let options =
        [Attribute::new(PROGRAM, &program.as_raw_fd()), Attribute::new(FLAGS, &DIRECT_ACTION)];
    add_filter(interface, EGRESS, &options)
}

fn add_filter(interface: &Interface, hook: u32, options: &[Attribute]) -> io::Result<()> {
    let index = interface.index;
    let qdisc =
        TcHeader { index, handle: CLSACT_HANDLE, parent: CLSACT_PARENT, ..TcHeader::default() };
    let qdisc = Message::new(RTM_NEWQDISC, qdisc, &[Attribute::string(TCA_KIND, "clsact")]);
    netlink::request(qdisc, NLM_F_CREATE | NLM_F_EXCL)?;
    let filter = TcHeader { index, parent: hook, info: EVERY_FRAME, ..TcHeader::default() };
    let attributes = [Attribute::string(TCA_KIND, "bpf"), Attribute::nested(TCA_OPTIONS, options)];
    netlink::request(Message::new(RTM_NEWTFILTER, filter, &attributes), NLM_F_CREATE | NLM_F_EXCL)
        .map(drop)
}
