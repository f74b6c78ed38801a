//! One AF_XDP socket: its memory for frames, and its four rings.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::atomic::{AtomicU32, Ordering},
};

use pinnace_dma::{Batch, DmaMemory, LinkError, Pool};
use rustix::{
    io::Errno,
    net::{
        self, AddressFamily, SendFlags, SocketFlags, SocketType, sockopt,
        xdp::{
            self, SocketAddrXdp, SocketAddrXdpFlags, XdpRingOffset, XdpUmemReg, XdpUmemRegFlags,
        },
    },
};

use crate::{Interface, memory::Mmap};

/// Entries in each ring. There are as many frames for each direction.
const RING: u32 = 1024;

/// A ring of `WORDS`-word entries, of which the kernel has the other end.
struct Ring<const WORDS: usize> {
    mapping: Mmap,
    /// The offsets of our position, the kernel's, and the entries.
    ours: usize,
    theirs: usize,
    entries: usize,
    position: u32,
}

impl<const WORDS: usize> Ring<WORDS> {
    fn map(
        socket: &OwnedFd,
        page: u64,
        offsets: XdpRingOffset,
        produces: bool,
    ) -> io::Result<Self> {
        let [producer, consumer, entries] = [offsets.producer, offsets.consumer, offsets.desc]
            .map(|it| usize::try_from(it).unwrap_or(0));
        let mapping = Mmap::shared(socket.as_fd(), page, entries + RING as usize * 8 * WORDS)?;
        let (ours, theirs) = if produces { (producer, consumer) } else { (consumer, producer) };
        Ok(Self { mapping, ours, theirs, entries, position: 0 })
    }

    fn word(&self, offset: usize) -> &AtomicU32 {
        // SAFETY: the kernel gave this aligned offset in the mapping, and uses it atomically.
        unsafe { AtomicU32::from_ptr(self.mapping.base().add(offset).cast().as_ptr()) }
    }

    fn theirs(&self) -> u32 {
        self.word(self.theirs).load(Ordering::Acquire)
    }

    fn entry(&self) -> *mut [u64; WORDS] {
        let entries =
            self.mapping.base().as_ptr().wrapping_add(self.entries).cast::<[u64; WORDS]>();
        entries.wrapping_add((self.position % RING) as usize)
    }

    fn peek(&self) -> [u64; WORDS] {
        // SAFETY: the entry is aligned and in the mapping.
        unsafe { self.entry().read_volatile() }
    }

    fn push(&mut self, entry: [u64; WORDS]) {
        // SAFETY: as above.
        unsafe { self.entry().write_volatile(entry) };
        self.position = self.position.wrapping_add(1);
    }

    fn publish(&self) {
        self.word(self.ours).store(self.position, Ordering::Release);
    }
}

pub struct Socket {
    socket: OwnedFd,
    memory: DmaMemory,
    chunk: u64,
    fill: Ring<1>,
    received: Ring<2>,
    outgoing: Ring<2>,
    completed: Ring<1>,
    /// The offsets of the free transmit buffers.
    free: Vec<u64>,
    /// Whether the kernel needs another `send` for the frames that are still in the ring.
    unfinished: bool,
    /// The calls of `send` that have failed, as they do while the interface is down.
    pub send_errors: u64,
}

impl Socket {
    /// Binds a socket to a queue. Only one that `sends` gets buffers to transmit from.
    pub fn bind(interface: &Interface, queue: u32, sends: bool) -> io::Result<Self> {
        let socket =
            net::socket_with(AddressFamily::XDP, SocketType::RAW, SocketFlags::CLOEXEC, None)?;
        let chunk_size = if interface.mtu <= 1500 { 2048 } else { 4096 };
        let (chunk, frames) = (u64::from(chunk_size), u64::from(RING) << u8::from(sends));
        let len = usize::try_from(chunk * frames).map_err(io::Error::other)?;
        let mapping = Mmap::anonymous(len)?;
        let (addr, flags) =
            (mapping.base().as_ptr().expose_provenance() as u64, XdpUmemRegFlags::empty());
        sockopt::set_xdp_umem_reg(
            &socket,
            XdpUmemReg {
                addr,
                len: len as u64,
                chunk_size,
                headroom: 0,
                flags,
                tx_metadata_len: 0,
            },
        )
        .map_err(|error| match error {
            Errno::NOBUFS => io::Error::other(
                "its buffers exceed the limit on locked memory; raise that with `ulimit -l` or LimitMEMLOCK, or use sudo",
            ),
            error => error.into(),
        })?;
        sockopt::set_xdp_umem_fill_ring_size(&socket, RING)?;
        sockopt::set_xdp_umem_completion_ring_size(&socket, RING)?;
        sockopt::set_xdp_rx_ring_size(&socket, RING)?;
        sockopt::set_xdp_tx_ring_size(&socket, RING)?;
        let offsets = sockopt::xdp_mmap_offsets(&socket)?;
        let mut it = Self {
            // SAFETY: the mapping is new, and only the kernel has it too, which pins its pages.
            memory: unsafe { DmaMemory::mapped(mapping.base(), len, 0, mapping) },
            chunk,
            fill: Ring::map(&socket, xdp::XDP_UMEM_PGOFF_FILL_RING, offsets.fr, true)?,
            received: Ring::map(&socket, xdp::XDP_PGOFF_RX_RING, offsets.rx, false)?,
            outgoing: Ring::map(&socket, xdp::XDP_PGOFF_TX_RING, offsets.tx, true)?,
            completed: Ring::map(&socket, xdp::XDP_UMEM_PGOFF_COMPLETION_RING, offsets.cr, false)?,
            free: (RING.into()..frames).map(|frame| frame * chunk).collect(),
            unfinished: false,
            send_errors: 0,
            socket,
        };
        (0..RING.into()).for_each(|frame: u64| it.fill.push([frame * chunk]));
        it.fill.publish();
        net::bind(
            &it.socket,
            &SocketAddrXdp::new(SocketAddrXdpFlags::XDP_COPY, interface.index, queue),
        )?;
        Ok(it)
    }

    pub fn receive(&mut self, pool: &Pool, batch: &mut Batch) -> Result<(), LinkError> {
        let (first, end) = (self.received.position, self.received.theirs());
        batch.fill(|| {
            let [address, len] = (self.received.position != end).then(|| self.received.peek())?;
            let mut frame = pool.take((len & 0xffff) as usize)?;
            self.memory.copy_out(usize::try_from(address).ok()?, &mut frame);
            self.fill.push([address - address % self.chunk]);
            self.received.position = self.received.position.wrapping_add(1);
            Some(frame)
        });
        if self.received.position != first {
            self.received.publish();
            self.fill.publish();
        }
        Ok(())
    }

    /// Sends frames, which must fit the interface's MTU.
    pub fn transmit(&mut self, batch: &mut Batch) -> Result<(), LinkError> {
        if batch.is_empty() && !self.unfinished {
            return Ok(());
        }
        let end = self.completed.theirs();
        while self.completed.position != end {
            self.free.extend(self.completed.peek());
            self.completed.position = self.completed.position.wrapping_add(1);
        }
        self.completed.publish();
        while let Some(address) = self.free.pop_if(|_| !batch.is_empty())
            && let (Some(frame), Ok(offset)) = (batch.pop(), usize::try_from(address))
        {
            let frame = &frame[..frame.len().min(usize::try_from(self.chunk).unwrap_or(0))];
            self.memory.copy_in(offset, frame);
            self.outgoing.push([address, frame.len() as u64]);
        }
        self.outgoing.publish();
        // The kernel sends a few dozen frames for each call.
        loop {
            let before = self.outgoing.theirs();
            let sent = net::send(&self.socket, &[], SendFlags::DONTWAIT);
            let after = self.outgoing.theirs();
            self.unfinished = matches!(sent, Err(Errno::AGAIN | Errno::BUSY | Errno::NOBUFS))
                && after != self.outgoing.position;
            // `EBUSY` says that the driver has dropped a frame.
            self.send_errors += u64::from(sent.is_err_and(|it| it != Errno::AGAIN));
            if sent == Err(Errno::NXIO) {
                return Err(LinkError::Closed);
            } else if !self.unfinished || after == before {
                return Ok(());
            }
        }
    }

    pub fn is_idle(&self) -> bool {
        self.received.position == self.received.theirs() && !self.unfinished
    }

    /// Frames that the kernel had no room for, or found too long for a buffer.
    pub fn missed(&self) -> u64 {
        sockopt::xdp_statistics(&self.socket)
            .map_or(0, |it| it.rx_dropped + it.rx_ring_full.unwrap_or(0))
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
