//! A receive and a transmit queue as a [`Link`], so that several processes can share one port.
//!
//! Each pair has its own rings, pools and MSI-X vector. The first also owns the port. A stalled
//! transmit ring needs a reset of the whole port, during which no register may be used. So the
//! pairs agree on it through a page of the DMA memory: one asks, each stops at its next
//! [`poll_link`](Link::poll_link), the first resets the port, and each starts its rings again.

use alloc::{boxed::Box, rc::Rc, vec::Vec};
use core::{mem, time::Duration};

use pinnace_dma::{
    Batch, DmaMemory, Link, LinkError, LinkInfo, LinkState, Mac, Mapping, Nic, NicError, Pool, Rss,
};

use crate::{
    Bar, IxgbeLink, Registers,
    device::Ixgbe,
    hardware::Hardware,
    link::{IDLE_POLLS, SPARE_RX_BUFFERS, TX_BUFFERS},
    queues::RING_LEN,
    registers::{QUEUES, Queue},
    rx_queue::RxQueue,
    tx_queue::TxQueue,
};

const PAGE: usize = 4096;

/// One of the queue pairs of an 82599.
pub struct QueuePair<R: Registers = Bar> {
    /// The port, if this is the first pair. It is dropped first, so that DMA has ended before any
    /// buffer is freed.
    nic: Option<Ixgbe<R>>,
    hardware: Hardware<R>,
    queue: Queue,
    rx_queue: RxQueue,
    tx_queue: TxQueue,
    receive_pool: Pool,
    send_pool: Pool,
    memory: Mapping,
    mac: Mac,
    rss: Rss,
    resets: Resets,
    /// Whether the pair waits for a reset.
    is_stopped: bool,
    polls_left: u8,
}

/// The shared page. Each pair's word is the number of the reset that it has stopped for, and the
/// word after them is the number of the last reset that is done.
struct Resets {
    page: Rc<DmaMemory>,
    /// The number of the reset that this pair's rings were started after.
    seen: u32,
}

impl Resets {
    const DONE: usize = QUEUES;

    fn is_next(&self, word: usize) -> bool {
        self.page.read::<u32>(4 * word) == self.seen.wrapping_add(1)
    }

    fn set_next(&self, word: usize) {
        self.page.write(4 * word, self.seen.wrapping_add(1));
    }
}

impl QueuePair {
    /// The DMA memory that [`start_all`](Self::start_all) takes for a number of pairs.
    pub const fn memory_needed(pairs: usize) -> usize {
        PAGE + pairs * IxgbeLink::memory_needed(1)
    }
}

impl<R: Registers + Clone> QueuePair<R> {
    /// Starts a pair for each of the queues of `rss`. Pair `n` signals MSI-X vector `n`.
    pub fn start_all(
        mut nic: Ixgbe<R>,
        memory: &mut DmaMemory,
        rss: &Rss,
    ) -> Result<Vec<Self>, NicError> {
        if !(1..=QUEUES).contains(&rss.queues) {
            return Err(NicError::Limit(QUEUES, "queues"));
        }
        let page = Rc::new(memory.take(PAGE).ok_or(NicError::TooLittleMemory)?);
        page.write(0, [0u32; Resets::DONE + 1]);
        let clock: Rc<dyn Fn() -> Duration> =
            mem::replace(&mut nic.hardware.0.clock, Box::new(Duration::default)).into();
        let share_clock = || {
            let clock = Rc::clone(&clock);
            Box::new(move || clock())
        };
        nic.hardware.0.clock = share_clock();
        nic.dma_memory = Some(memory.mapping().clone());
        let pair = |queue| {
            let receive_pool = Pool::in_memory(memory, RING_LEN + SPARE_RX_BUFFERS, 0)?;
            let registers = nic.hardware.registers.clone();
            Some(Self {
                nic: None,
                hardware: Hardware(pinnace_intel::Hardware { registers, clock: share_clock() }),
                queue,
                rx_queue: RxQueue::new(queue, memory, &receive_pool)?,
                tx_queue: TxQueue::new(queue, memory)?,
                receive_pool,
                send_pool: Pool::in_memory(memory, TX_BUFFERS[0], TX_BUFFERS[1])?,
                memory: memory.mapping().clone(),
                mac: nic.filter.mac,
                rss: *rss,
                resets: Resets { page: Rc::clone(&page), seen: 0 },
                is_stopped: false,
                polls_left: 0,
            })
        };
        let pairs: Option<Vec<_>> = Queue::all().take(rss.queues).map(pair).collect();
        let mut pairs = pairs.ok_or(NicError::TooLittleMemory)?;
        pairs[0].nic = Some(nic);
        pairs.iter().try_for_each(Self::start)?;
        Ok(pairs)
    }
}

impl<R: Registers> QueuePair<R> {
    /// Starts this pair's rings. The first pair also sets up what they all share.
    fn start(&self) -> Result<(), LinkError> {
        let hardware = &self.hardware;
        if self.nic.is_some() {
            hardware.prepare_queues(self.rss.queues, &self.rss.key)?;
            hardware.use_a_vector_for_each_queue(self.rss.queues);
        }
        hardware
            .start_transmit_ring(self.queue, self.tx_queue.tx_ring.descriptors.bus_address())?;
        hardware.start_receive_ring(self.queue, self.rx_queue.ring.bus_address())?;
        if self.nic.is_some() { hardware.start_receiving() } else { Ok(()) }
    }

    /// Starts a stopped pair again, if the port has been reset or this pair can now reset it.
    fn resume(&mut self) -> Result<(), LinkError> {
        match &mut self.nic {
            Some(nic) if (0..self.rss.queues).all(|it| self.resets.is_next(it)) => nic.reset()?,
            None if self.resets.is_next(Resets::DONE) => {}
            _ => return Ok(()),
        }
        self.tx_queue.clear();
        self.rx_queue.clear();
        self.start()?;
        if self.nic.is_some() {
            self.resets.set_next(Resets::DONE);
        }
        (self.resets.seen, self.is_stopped) = (self.resets.seen.wrapping_add(1), false);
        Ok(())
    }
}

impl<R: Registers> Link for QueuePair<R> {
    fn info(&self) -> LinkInfo {
        LinkInfo { mac: self.mac, mtu: 1500, checksum_offload: true, segmentation_offload: true }
    }

    fn receive(&mut self, _: &Pool, batch: &mut Batch) -> Result<(), LinkError> {
        let room = batch.room();
        if !self.is_stopped {
            self.rx_queue.receive(&self.hardware.registers, &self.receive_pool, batch)?;
        }
        if batch.room() != room {
            self.polls_left = IDLE_POLLS;
        }
        Ok(())
    }

    fn transmit(&mut self, batch: &mut Batch) -> Result<(), LinkError> {
        if self.is_stopped {
            self.tx_queue.lost += core::iter::from_fn(|| batch.pop()).count() as u64;
            return Ok(());
        }
        self.tx_queue.reclaim()?;
        self.tx_queue.transmit(&self.hardware.registers, &self.memory, &self.send_pool, batch);
        Ok(())
    }

    fn may_sleep(&mut self) -> bool {
        if let Some(left) = self.polls_left.checked_sub(1) {
            self.polls_left = left;
            return false;
        }
        self.is_stopped || {
            self.hardware.arm_interrupt(1 << self.queue.get());
            !self.rx_queue.has_frame() && !self.tx_queue.tx_ring.has_finished()
        }
    }

    fn poll_link(&mut self) -> Result<Option<LinkState>, LinkError> {
        let state = match &mut self.nic {
            Some(nic) => nic.poll_link()?,
            None if !self.is_stopped && self.hardware.has_link()? => LinkState::Up { megabits: 0 },
            None => LinkState::Down("the NIC is being reset, or has no link; check the cable"),
        };
        if !self.is_stopped {
            self.tx_queue.reclaim()?;
            self.is_stopped = (0..self.rss.queues).any(|it| self.resets.is_next(it))
                || self.tx_queue.tx_ring.needs_reset(state.is_up(), self.hardware.now())?;
            if self.is_stopped {
                self.hardware.flush()?;
                self.resets.set_next(self.queue.get() as usize);
            }
        }
        if self.is_stopped {
            self.resume()?;
        }
        Ok(Some(state))
    }

    fn finish(&mut self) -> Result<(), LinkError> {
        if self.is_stopped || !self.hardware.has_link()? {
            return Ok(());
        }
        self.hardware.wait("send", || {
            self.tx_queue.reclaim().map(|()| self.tx_queue.tx_ring.is_empty().then_some(()))
        })
    }

    fn counters(&self, report: &mut dyn FnMut(&'static str, u64)) {
        let statistics = self.nic.iter().flat_map(|it| it.statistics.iter());
        statistics.for_each(|(name, value)| report(name, value));
        self.tx_queue.counters(report);
    }
}
