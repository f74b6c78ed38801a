//! AF_XDP: all that an interface receives comes here, before the kernel's stack sees it.

mod program;
mod socket;

use std::{
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    rc::Rc,
    thread,
    time::Duration,
};

use pinnace_dma::{Batch, Link, LinkError, LinkInfo, Pool};
pub use program::XdpProgram;
pub(crate) use program::{load_marker, load_socket_check};
use rustix::io::Errno;

use self::socket::Socket;
use crate::Interface;

/// The largest MTU: a page, less the kernel's headroom, an Ethernet header and a VLAN tag.
pub const MAX_MTU: u32 = 3498;
const MAX_QUEUES: u32 = 1024;

/// A link over an interface, with an AF_XDP socket on some of its queues. It transmits on the first.
///
/// The sockets are in copy mode. With zero copy a driver takes the sockets' buffers for its own
/// receive ring, which may be longer than ours: ice's has 2,048 entries. There such a socket also
/// sends nothing unless the driver itself runs the program. In copy mode no driver sees the sockets.
pub struct XdpLink {
    sockets: Vec<Socket>,
    /// The queue that is served first next time, so that none starves.
    next_queue: usize,
    info: LinkInfo,
    /// The program, and a socket that keeps every multicast group open.
    interface: Rc<(XdpProgram, OwnedFd)>,
}

impl XdpLink {
    /// Takes over an Ethernet interface whose MTU is at most [`MAX_MTU`], and divides its queues
    /// among `count` links. An `earlier` program on it is replaced in place, so that no frame
    /// reaches the kernel's stack meanwhile.
    pub fn open(
        interface: &Interface,
        count: usize,
        earlier: Option<XdpProgram>,
    ) -> io::Result<Vec<Self>> {
        let (mac, mtu) = (
            interface.mac.ok_or(Errno::INVAL)?,
            u16::try_from(interface.mtu).map_err(|_| Errno::INVAL)?,
        );
        let redirect = |sockets: &[Socket], earlier| {
            XdpProgram::redirect(
                interface,
                &Vec::from_iter(sockets.iter().map(Socket::as_fd)),
                earlier,
            )
        };
        let mut sockets = Vec::new();
        bind_more(interface, count, &mut sockets)?;
        if sockets.len() < count {
            return Err(io::Error::other(format!(
                "{0} has too few queues for {count} workers; add some with `sudo ethtool -L {0} combined {count}`, or use at most {1}",
                interface.name,
                sockets.len(),
            )));
        }
        let mut hook = redirect(&sockets, earlier)?;
        // virtio-net turns on more queues for a program, and receives on those too.
        if bind_more(interface, count, &mut sockets)? {
            hook = redirect(&sockets, Some(hook))?;
        }
        let info = LinkInfo { mac, mtu, checksum_offload: false, segmentation_offload: false };
        let interface = Rc::new((hook, crate::enable_all_multicast(interface.index)?));
        let link =
            |_| Self { sockets: Vec::new(), next_queue: 0, info, interface: Rc::clone(&interface) };
        let mut links = Vec::from_iter((0..count).map(link));
        (0..count).cycle().zip(sockets).for_each(|(link, socket)| links[link].sockets.push(socket));
        Ok(links)
    }

    /// The descriptors to wait on, edge-triggered.
    pub fn sockets(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.sockets.iter().map(Socket::as_fd)
    }

    /// The program that redirects frames to the sockets. It drops them once the sockets are closed.
    pub fn hook(&self) -> &XdpProgram {
        &self.interface.0
    }
}

/// Binds a socket to each queue that has none. The first `senders` can transmit. True if there was
/// such a queue.
fn bind_more(interface: &Interface, senders: usize, sockets: &mut Vec<Socket>) -> io::Result<bool> {
    let (before, mut retries) = (sockets.len(), 0..100);
    while let Ok(queue @ ..MAX_QUEUES) = u32::try_from(sockets.len()) {
        match Socket::bind(interface, queue, sockets.len() < senders) {
            Ok(socket) => sockets.push(socket),
            // The kernel lets go of a dead process's queues a little later.
            Err(error)
                if error.kind() == io::ErrorKind::ResourceBusy && retries.next().is_some() =>
            {
                thread::sleep(Duration::from_millis(50));
            }
            // There is no such queue.
            Err(error) if error.kind() == io::ErrorKind::InvalidInput && queue > 0 => break,
            Err(error) => return Err(error),
        }
    }
    Ok(sockets.len() > before)
}

impl Link for XdpLink {
    fn info(&self) -> LinkInfo {
        self.info
    }

    fn receive(&mut self, pool: &Pool, batch: &mut Batch) -> Result<(), LinkError> {
        self.next_queue = (self.next_queue + 1) % self.sockets.len();
        let (later, sooner) = self.sockets.split_at_mut(self.next_queue);
        sooner.iter_mut().chain(later).try_for_each(|socket| socket.receive(pool, batch))
    }

    fn transmit(&mut self, batch: &mut Batch) -> Result<(), LinkError> {
        self.sockets[0].transmit(batch)
    }

    fn may_sleep(&mut self) -> bool {
        self.sockets.iter().all(Socket::is_idle)
    }

    fn counters(&self, report: &mut dyn FnMut(&'static str, u64)) {
        report("link_queues", self.sockets.len() as u64);
        report("link_dropped_missed", self.sockets.iter().map(Socket::missed).sum());
        report("link_send_errors", self.sockets[0].send_errors);
    }
}
