//! The network device (virtio 1.2, section 5.1).

use core::mem::ManuallyDrop;

use pinnace_dma::{
    Batch, Link, LinkError, LinkInfo, LinkState, MAX_FRAME, Mac, Offload, Pool, VIRTIO_HEADER_LEN,
};
use virtio_drivers::transport::Transport;

use crate::{
    Error, Host,
    device::{self, VERSION_1},
    queue::{BUFFER_LEN, Queue},
};

const CSUM: u64 = 1;
const GUEST_CSUM: u64 = 1 << 1;
const MTU: u64 = 1 << 3;
const MAC: u64 = 1 << 5;
const HOST_TSO: u64 = 1 << 11 | 1 << 12;
const STATUS: u64 = 1 << 16;
/// Before version 1, this lets the header share a descriptor with its frame.
const ANY_LAYOUT: u64 = 1 << 27;

const MAC_OFFSET: usize = 0;
const STATUS_OFFSET: usize = 6;
const LINK_UP: u16 = 1;
const MTU_OFFSET: usize = 10;
const RECEIVE: u16 = 0;
const TRANSMIT: u16 = 1;
/// The shortest queue holds the longest frame.
const QUEUE_SIZES: [u16; 2] = [64, 256];
const _: () = assert!(MAX_FRAME + 12 <= QUEUE_SIZES[0] as usize * BUFFER_LEN);

/// A virtio-net device, as a [`Link`].
pub struct Net<T: Transport> {
    transport: ManuallyDrop<T>,
    receive: Queue,
    transmit: Queue,
    info: LinkInfo,
    /// Version 1 adds a count of buffers to the header.
    header_len: usize,
    /// Whether the interrupt is level-triggered, and so stays raised until it is acknowledged.
    level_triggered: bool,
    /// Whether the device says if its link is up.
    has_status: bool,
    /// Whether frames are waiting for room in the transmit queue.
    blocked: bool,
}

impl From<Error> for LinkError {
    fn from(_: Error) -> Self {
        Self::Corrupt
    }
}

impl<T: Transport> Net<T> {
    /// Starts the device. `fallback_mac` is used if it has no address of its own. `level_triggered`
    /// says that its interrupt must be acknowledged.
    pub fn new(
        transport: T,
        host: &mut impl Host,
        level_triggered: bool,
        fallback_mac: Mac,
    ) -> Result<Self, Error> {
        let mut transport = ManuallyDrop::new(transport);
        let features = device::negotiate(&mut *transport, host, |offered| {
            let segments = offered & (CSUM | HOST_TSO) == CSUM | HOST_TSO;
            CSUM | GUEST_CSUM
                | MTU
                | MAC
                | STATUS
                | ANY_LAYOUT
                | if segments { HOST_TSO } else { 0 }
        })?;
        let has = |feature| features & feature != 0;
        let own = has(MAC).then(|| transport.read_config_space(MAC_OFFSET).ok()).flatten();
        let mtu = has(MTU).then(|| transport.read_config_space::<u16>(MTU_OFFSET).ok()).flatten();
        let info = LinkInfo {
            mac: own.map(Mac).filter(|mac| !mac.is_multicast()).unwrap_or(fallback_mac),
            // A frame must fit one receive buffer, and IPv4 promises 68.
            mtu: mtu.unwrap_or(1500).clamp(68, 1500),
            checksum_offload: has(CSUM),
            segmentation_offload: has(HOST_TSO),
        };
        if !(host.route_interrupt(RECEIVE) && host.route_interrupt(TRANSMIT)) {
            return Err(Error::Lacks("an interrupt for its queues"));
        }
        let header_len = VIRTIO_HEADER_LEN + if has(VERSION_1) { 2 } else { 0 };
        let apart = if has(VERSION_1 | ANY_LAYOUT) { 0 } else { header_len };
        let receive = device::add_queue(&mut *transport, host, RECEIVE, QUEUE_SIZES, apart)?;
        let transmit = device::add_queue(&mut *transport, host, TRANSMIT, QUEUE_SIZES, apart)?;
        device::start(&mut *transport);
        let mut net = Self {
            transport,
            receive,
            transmit,
            info,
            header_len,
            level_triggered,
            has_status: has(STATUS),
            blocked: false,
        };
        net.refill();
        Ok(net)
    }

    fn refill(&mut self) {
        while self.receive.offer(BUFFER_LEN) {}
        if self.receive.publish() {
            self.transport.notify(RECEIVE);
        }
    }
}

impl<T: Transport> Drop for Net<T> {
    fn drop(&mut self) {
        device::abandon(&mut self.transport);
    }
}

impl<T: Transport> Link for Net<T> {
    fn info(&self) -> LinkInfo {
        self.info
    }

    fn receive(&mut self, pool: &Pool, batch: &mut Batch) -> Result<(), LinkError> {
        while batch.room() > 0
            && let Some(used) = self.receive.peek()?
        {
            // A runt becomes an empty frame, which the stack counts as malformed.
            let Some(mut frame) = pool.take(used.len.saturating_sub(self.header_len)) else {
                break;
            };
            let mut header = [0; VIRTIO_HEADER_LEN];
            self.receive.read(&used, 0, &mut header);
            self.receive.read(&used, self.header_len, &mut frame);
            *frame.offload_mut() = Offload::from_virtio(header, frame.len()).unwrap_or_default();
            self.receive.release(used);
            batch.push(frame);
        }
        self.refill();
        Ok(())
    }

    fn transmit(&mut self, batch: &mut Batch) -> Result<(), LinkError> {
        while let Some(used) = self.transmit.peek()? {
            self.transmit.release(used);
        }
        while let Some(frame) = batch.front() {
            let mut header = [0; VIRTIO_HEADER_LEN + 2];
            header[..VIRTIO_HEADER_LEN].copy_from_slice(&frame.offload().to_virtio());
            if !self.transmit.send(&header[..self.header_len], frame) {
                break;
            }
            batch.pop();
        }
        self.blocked = !batch.is_empty();
        if self.transmit.publish() {
            self.transport.notify(TRANSMIT);
        }
        Ok(())
    }

    fn poll_link(&mut self) -> Result<Option<LinkState>, LinkError> {
        let status =
            self.has_status.then(|| self.transport.read_config_space::<u16>(STATUS_OFFSET).ok());
        Ok(Some(match status.flatten().unwrap_or(LINK_UP) & LINK_UP {
            0 => LinkState::Down("connect the NIC in the hypervisor"),
            _ => LinkState::Up { megabits: 0 },
        }))
    }

    fn may_sleep(&mut self) -> bool {
        if self.level_triggered {
            self.transport.ack_interrupt();
        }
        self.receive.enable_interrupt() && (!self.blocked || self.transmit.enable_interrupt())
    }

    fn awake(&mut self) {
        self.receive.disable_interrupts();
        self.transmit.disable_interrupts();
    }
}
