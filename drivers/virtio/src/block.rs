//! The block device (virtio 1.2, section 5.2). The driver makes one request at a time, and waits for it.

use core::mem::ManuallyDrop;

use virtio_drivers::transport::Transport;

use crate::{
    Error, Host, device,
    queue::{BUFFER_LEN, Part, Queue},
};

/// The size of a sector, in bytes.
pub const SECTOR: usize = 512;

/// The feature of a device that has a write cache.
const HAS_FLUSH: u64 = 1 << 9;
/// The types of request.
const READ: u64 = 0;
const WRITE: u64 = 1;
const FLUSH: u64 = 4;

/// A disk. Each buffer is a whole number of sectors.
pub trait Disk {
    /// Reads from this sector on.
    fn read(&mut self, sector: u64, bytes: &mut [u8]) -> Result<(), Error>;

    /// Writes from this sector on, and returns once the bytes would survive a loss of power.
    fn write(&mut self, sector: u64, bytes: &[u8]) -> Result<(), Error>;
}

/// A running block device.
pub struct Block<T, H> {
    transport: ManuallyDrop<T>,
    host: H,
    queue: Queue,
    has_cache: bool,
}

impl<T: Transport, H: Host> Block<T, H> {
    /// Resets the device, and starts it.
    pub fn new(transport: T, host: H) -> Result<Self, Error> {
        let mut transport = ManuallyDrop::new(transport);
        let features = device::negotiate(&mut *transport, &host, |_| HAS_FLUSH)?;
        let queue = device::add_queue(&mut *transport, &host, 0, [4, 4], 0)?;
        device::start(&mut *transport);
        Ok(Self { transport, host, queue, has_cache: features & HAS_FLUSH != 0 })
    }

    /// Makes one request, which has bytes to send, bytes to receive, or neither.
    fn request(
        &mut self,
        kind: u64,
        sector: u64,
        sent: &[u8],
        received: &mut [u8],
    ) -> Result<(), Error> {
        // An earlier request that was given up on may have finished since.
        if let Some(used) = self.queue.peek()? {
            self.queue.release(used);
        }
        let (header, mut status) = ([kind, sector].map(u64::to_le_bytes), [0]);
        let parts = [
            Part::Sent(header.as_flattened()),
            Part::Sent(sent),
            Part::Received(received.len()),
            Part::Received(status.len()),
        ];
        let [.., data_buffer, status_buffer] =
            self.queue.request(parts).ok_or(Error::TimedOut("finish its last request"))?;
        self.queue.publish();
        self.transport.notify(0);
        let used =
            device::wait_for(&self.host, "finish a request", || self.queue.peek().transpose())??;
        // The NIC may share this device's interrupt line.
        self.transport.ack_interrupt();
        self.queue.copy_from(data_buffer, received);
        self.queue.copy_from(status_buffer, &mut status);
        self.queue.release(used);
        if status == [0] { Ok(()) } else { Err(Error::Failed) }
    }
}

/// The sector of each buffer's worth of a transfer that starts at `first`.
fn sectors(first: u64) -> impl Iterator<Item = u64> {
    (0..).map(move |index: u64| first.saturating_add(index * (BUFFER_LEN / SECTOR) as u64))
}

impl<T: Transport, H: Host> Disk for Block<T, H> {
    fn read(&mut self, sector: u64, bytes: &mut [u8]) -> Result<(), Error> {
        let mut chunks = bytes.chunks_mut(BUFFER_LEN).zip(sectors(sector));
        chunks.try_for_each(|(chunk, sector)| self.request(READ, sector, &[], chunk))
    }

    fn write(&mut self, sector: u64, bytes: &[u8]) -> Result<(), Error> {
        let mut chunks = bytes.chunks(BUFFER_LEN).zip(sectors(sector));
        chunks.try_for_each(|(chunk, sector)| self.request(WRITE, sector, chunk, &mut []))?;
        if self.has_cache { self.request(FLUSH, 0, &[], &mut []) } else { Ok(()) }
    }
}
