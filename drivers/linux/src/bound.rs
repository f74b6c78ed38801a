//! A link to the sockets that the host has bound to an interface which the switch has taken over.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
};

use pinnace_dma::{Batch, Link, LinkError, LinkInfo, Pool};

use crate::{FrameLink, Framing, Interface, Tap, classic_bpf::Instruction, macvtap, socket, tc};

/// A link that receives a copy of each frame which the kernel sends on an interface, and whose own
/// frames arrive on that interface as if from the wire. Nothing of it outlives the process.
pub struct BoundLink {
    copies: FrameLink<OwnedFd>,
    /// A TAP whose frames are redirected to the interface.
    injector: FrameLink<Tap>,
}

impl BoundLink {
    /// Opens the link to an Ethernet interface. Its TAP is called `name`.
    pub fn open(name: &str, interface: &Interface) -> io::Result<Self> {
        let mac = interface.mac.ok_or(io::ErrorKind::InvalidInput)?;
        let mtu = u16::try_from(interface.mtu).unwrap_or(u16::MAX);
        let tap = Tap::create(name).map_err(io::Error::other)?;
        tap.interface.configure("ipv6", "disable_ipv6", "1")?;
        tc::Filter::only(&tap.interface, tc::INGRESS)?.redirect(
            &[Instruction::ACCEPT],
            tc::TO_INGRESS,
            interface.index,
        )?;
        // The kernel decides on the TAP whether a frame is for this host.
        tap.interface.bring_up(Some((mac, 1500)))?;
        let copies = socket::copy_outgoing(interface.index, macvtap::MARK)?;
        Ok(Self {
            copies: FrameLink::new(copies, Framing::Datagram, mac, mtu),
            injector: FrameLink::new(tap, Framing::Virtio, mac, mtu),
        })
    }
}

impl AsFd for BoundLink {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.copies.file().as_fd()
    }
}

impl Link for BoundLink {
    fn info(&self) -> LinkInfo {
        self.injector.info()
    }

    fn receive(&mut self, pool: &Pool, batch: &mut Batch) -> Result<(), LinkError> {
        self.copies.receive(pool, batch)
    }

    fn transmit(&mut self, batch: &mut Batch) -> Result<(), LinkError> {
        self.injector.transmit(batch)
    }

    fn may_sleep(&mut self) -> bool {
        self.copies.may_sleep()
    }

    fn counters(&self, report: &mut dyn FnMut(&'static str, u64)) {
        self.injector.counters(report);
    }
}
