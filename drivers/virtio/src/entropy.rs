//! The entropy device (virtio 1.2, section 5.4).

use virtio_drivers::transport::Transport;

use crate::{Error, Host, device, queue::BUFFER_LEN};

/// Fills `bytes` from the device, and leaves it reset.
pub fn read_entropy(
    mut transport: impl Transport,
    host: &impl Host,
    mut bytes: &mut [u8],
) -> Result<(), Error> {
    device::negotiate(&mut transport, host, |_| 0)?;
    let mut queue = device::add_queue(&mut transport, host, 0, [1, 1])?;
    transport.finish_init();
    while !bytes.is_empty() {
        queue.offer(bytes.len().min(BUFFER_LEN));
        queue.publish();
        transport.notify(0);
        let used = device::wait_for(host, "give entropy", || queue.peek().transpose())??;
        let filled = bytes.split_off_mut(..used.len).filter(|filled| !filled.is_empty());
        queue.read(&used, 0, filled.ok_or(Error::Corrupt)?);
        // The bytes become a secret seed, and this memory goes back to the heap.
        queue.erase(&used);
        queue.release(used);
    }
    device::reset(&mut transport, host)
}
