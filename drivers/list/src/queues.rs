//! A NIC as several links, each of which can be in a process of its own.

use alloc::{boxed::Box, vec::Vec};
use core::any::Any;

use pinnace_dma::{DmaMemory, Link, Nic, NicError, Rss};
use pinnace_ixgbe::{Ixgbe, QueuePair};

/// The DMA memory that [`start_queue_pairs`] takes for a number of queues.
pub fn queue_pairs_memory(queues: usize) -> usize {
    QueuePair::memory_needed(queues)
}

/// Starts a NIC with a link for each of the queues of `rss`. Link `n` signals MSI-X vector `n`, and
/// dropping the first stops the NIC. Only the 82599 can be divided so.
pub fn start_queue_pairs(
    nic: Box<dyn Nic>,
    memory: &mut DmaMemory,
    rss: &Rss,
) -> Result<Vec<Box<dyn Link>>, NicError> {
    let nic = (nic as Box<dyn Any>).downcast::<Ixgbe>().map_err(|_| NicError::Indivisible)?;
    let pairs = QueuePair::start_all(*nic, memory, rss)?;
    Ok(pairs.into_iter().map(|pair| Box::new(pair) as _).collect())
}
