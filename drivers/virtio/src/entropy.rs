//! The entropy device (virtio 1.2, section 5.4).

use core::mem::ManuallyDrop;

use virtio_drivers::transport::Transport;

use crate::{Error, Host, device, queue::BUFFER_LEN};

/// Fills `bytes` from the device, and leaves it reset.
pub fn read_entropy(
    transport: impl Transport,
    host: &impl Host,
    bytes: &mut [u8],
) -> Result<(), Error> {
    let mut transport = ManuallyDrop::new(transport);
    let outcome = fill(&mut *transport, host, bytes);
    device::abandon(&mut transport);
    outcome
}

fn fill(
    transport: &mut impl Transport,
    host: &impl Host,
    mut bytes: &mut [u8],
) -> Result<(), Error> {
    device::negotiate(transport, host, |_| 0)?;
    let mut queue = device::add_queue(transport, host, 0, [1, 1], 0)?;
    device::start(transport);
    while !bytes.is_empty() {
        queue.offer(bytes.len().min(BUFFER_LEN));
        queue.publish();
        transport.notify(0);
        let used = device::wait_for(host, "give entropy", || queue.peek().transpose())??;
        let filled = bytes.split_off_mut(..used.len).filter(|filled| !filled.is_empty());
        queue.read(&used, 0, filled.ok_or(Error::Corrupt)?);
        // The bytes become a secret seed, of which no copy may stay.
        queue.erase(&used);
        queue.release(used);
    }
    Ok(())
}
