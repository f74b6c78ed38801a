//! The general path: an 82599 as a [`Link`].

use alloc::{boxed::Box, vec::Vec};

use pinnace_dma::{
    Batch, DmaMemory, Link, LinkError, LinkInfo, LinkState, Mac, Mapping, Nic, NicError, NicLink,
    Pool, Rss,
};

use crate::{
    Bar, Registers,
    device::Ixgbe,
    queues::{RING_BYTES, RING_LEN},
    registers::{QUEUES, Queue, VECTOR_0},
    rx_queue::RxQueue,
    tx_queue::TxQueue,
};

/// Received frames that the caller may hold at once.
pub const SPARE_RX_BUFFERS: usize = 256;
/// The numbers of small and of large buffers in the transmit pool.
pub const TX_BUFFERS: [usize; 2] = [512, 16];
/// After a frame, the NIC is polled this many times before an interrupt is asked for.
pub const IDLE_POLLS: u8 = 200;

/// A NIC that receives into, and sends from, pools in DMA memory.
pub struct IxgbeLink<R: Registers = Bar> {
    /// Dropped first, so that DMA has ended before any buffer is freed.
    nic: Ixgbe<R>,
    rx_queues: Vec<RxQueue>,
    tx_queue: TxQueue,
    receive_pool: Pool,
    send_pool: Pool,
    memory: Mapping,
    rss_key: [u8; 40],
    /// The queue that is served first next time, so that none starves.
    next_queue: usize,
    polls_left: u8,
}

impl IxgbeLink {
    /// The DMA memory that [`start`](Self::start) takes for a number of receive queues.
    pub const fn memory_needed(queues: usize) -> usize {
        (queues + 1) * RING_BYTES
            + Pool::footprint(queues * RING_LEN + SPARE_RX_BUFFERS, 0)
            + Pool::footprint(TX_BUFFERS[0], TX_BUFFERS[1])
    }
}

impl<R: Registers> IxgbeLink<R> {
    /// Takes rings and buffers from `memory`, and starts to receive and transmit.
    pub fn start(mut nic: Ixgbe<R>, memory: &mut DmaMemory, rss: &Rss) -> Result<Self, NicError> {
        if !(1..=QUEUES).contains(&rss.queues) {
            return Err(NicError::Limit(QUEUES, "queues"));
        }
        let mut divide = || {
            let receive_pool =
                Pool::in_memory(memory, rss.queues * RING_LEN + SPARE_RX_BUFFERS, 0)?;
            let send_pool = Pool::in_memory(memory, TX_BUFFERS[0], TX_BUFFERS[1])?;
            let tx_queue = TxQueue::new(Queue::default(), memory)?;
            let rx_queues = Queue::all()
                .take(rss.queues)
                .map(|queue| RxQueue::new(queue, memory, &receive_pool));
            Some((rx_queues.collect::<Option<Vec<_>>>()?, tx_queue, receive_pool, send_pool))
        };
        let (rx_queues, tx_queue, receive_pool, send_pool) =
            divide().ok_or(NicError::TooLittleMemory)?;
        let memory = memory.mapping().clone();
        nic.dma_memory = Some(memory.clone());
        let port = Self {
            nic,
            rx_queues,
            tx_queue,
            receive_pool,
            send_pool,
            memory,
            rss_key: rss.key,
            next_queue: 0,
            polls_left: 0,
        };
        port.start_queues()?;
        Ok(port)
    }

    fn start_queues(&self) -> Result<(), LinkError> {
        let receive = Vec::from_iter(self.rx_queues.iter().map(|it| it.ring.bus_address()));
        let transmit = self.tx_queue.tx_ring.descriptors.bus_address();
        self.nic.hardware.start_queues(&receive, &self.rss_key, transmit)
    }
}

impl<R: Registers> NicLink for IxgbeLink<R> {
    fn nic(&mut self) -> &mut dyn Nic {
        &mut self.nic
    }

    #[inline]
    fn receive_from(&mut self, queue: usize, batch: &mut Batch) -> Result<(), LinkError> {
        let Some(rx_queue) = self.rx_queues.get_mut(queue) else { return Ok(()) };
        rx_queue.receive(&self.nic.hardware.registers, &self.receive_pool, batch)
    }

    fn stop(mut self: Box<Self>) -> Result<(), LinkError> {
        self.finish()?;
        self.nic.stop()
    }
}

impl<R: Registers> Link for IxgbeLink<R> {
    fn info(&self) -> LinkInfo {
        LinkInfo {
            mac: self.nic.filter.mac,
            mtu: 1500,
            checksum_offload: true,
            segmentation_offload: true,
        }
    }

    #[inline(never)]
    fn receive(&mut self, _: &Pool, batch: &mut Batch) -> Result<(), LinkError> {
        let (count, room) = (self.rx_queues.len(), batch.room());
        for _ in 0..count {
            self.receive_from(self.next_queue, batch)?;
            self.next_queue = Some(self.next_queue.wrapping_add(1))
                .filter(|&next_queue| next_queue < count)
                .unwrap_or(0);
            if batch.room() == 0 {
                break;
            }
        }
        if batch.room() != room {
            self.polls_left = IDLE_POLLS;
        }
        Ok(())
    }

    #[inline(never)]
    fn transmit(&mut self, batch: &mut Batch) -> Result<(), LinkError> {
        self.tx_queue.reclaim()?;
        self.tx_queue.transmit(&self.nic.hardware.registers, &self.memory, &self.send_pool, batch);
        Ok(())
    }

    fn may_sleep(&mut self) -> bool {
        if let Some(left) = self.polls_left.checked_sub(1) {
            self.polls_left = left;
            return false;
        }
        self.nic.hardware.arm_interrupt(VECTOR_0);
        !self.rx_queues.iter().any(RxQueue::has_frame) && !self.tx_queue.tx_ring.has_finished()
    }

    fn send_pool(&self) -> Option<Pool> {
        Some(self.send_pool.clone())
    }

    fn join_multicast(&mut self, groups: &[Mac]) {
        self.nic.filter.multicast = groups.into();
        self.nic.hardware.write_groups(groups);
    }

    fn poll_link(&mut self) -> Result<Option<LinkState>, LinkError> {
        let state = self.nic.poll_link()?;
        self.tx_queue.reclaim()?;
        if self.tx_queue.tx_ring.needs_reset(state.is_up(), self.nic.hardware.now())? {
            self.nic.reset()?;
            self.tx_queue.clear();
            self.rx_queues.iter_mut().for_each(RxQueue::clear);
            self.start_queues()?;
        }
        Ok(Some(state))
    }

    fn finish(&mut self) -> Result<(), LinkError> {
        if self.nic.poll_link()?.is_up() {
            self.nic.hardware.wait("send", || {
                self.tx_queue.reclaim().map(|()| self.tx_queue.tx_ring.is_empty().then_some(()))
            })?;
        }
        Ok(())
    }

    fn counters(&self, report: &mut dyn FnMut(&'static str, u64)) {
        self.nic.statistics.iter().for_each(|(name, value)| report(name, value));
        self.tx_queue.counters(report);
    }
}
