//! A started port as a [`Link`].

use alloc::boxed::Box;
use core::{mem, time::Duration};

use pinnace_dma::{
    Batch, DmaMemory, Link, LinkError, LinkInfo, LinkState, Mac, Mapping, Nic, NicError, NicLink,
    Pool,
};
use pinnace_intel::{Registers, Watchdog};

use crate::{device::Gigabit, phy, registers::*, rx_queue::RxQueue, tx_queue::TxQueue};

const RING_BYTES: usize = RING_LEN * 16;
/// Receive buffers for the ring, and as many for the caller to hold.
const RX_BUFFERS: usize = 2 * RING_LEN;
/// The numbers of small and of large buffers in the transmit pool.
const TX_BUFFERS: [usize; 2] = [512, 8];
pub const MEMORY_NEEDED: usize =
    2 * RING_BYTES + Pool::footprint(RX_BUFFERS, 0) + Pool::footprint(TX_BUFFERS[0], TX_BUFFERS[1]);
/// A NIC that sends nothing for this long while its link is up is reset. An emulated one may wait for
/// its host for seconds.
const STALL_TIMEOUT: Duration = Duration::from_secs(5);

/// A NIC that receives into, and sends from, pools in DMA memory.
pub struct GigabitLink<R: Registers> {
    /// Dropped first, so that DMA has ended before any buffer is freed.
    nic: Gigabit<R>,
    rx_queue: RxQueue,
    tx_queue: TxQueue,
    receive_pool: Pool,
    send_pool: Pool,
    memory: Mapping,
    watchdog: Watchdog,
    /// Whether the interrupt is unmasked.
    is_armed: bool,
}

impl<R: Registers> GigabitLink<R> {
    /// Takes rings and buffers from `memory`, and starts to receive and transmit.
    pub fn start(mut nic: Gigabit<R>, memory: &mut DmaMemory) -> Result<Self, NicError> {
        let mut divide = || {
            let receive_pool = Pool::in_memory(memory, RX_BUFFERS, 0)?;
            let send_pool = Pool::in_memory(memory, TX_BUFFERS[0], TX_BUFFERS[1])?;
            let rx_queue = RxQueue::new(nic.family.is_igb(), memory, &receive_pool)?;
            Some((rx_queue, TxQueue::new(nic.family, memory)?, receive_pool, send_pool))
        };
        let (rx_queue, tx_queue, receive_pool, send_pool) =
            divide().ok_or(NicError::TooLittleMemory)?;
        let (memory, watchdog) = (memory.mapping().clone(), Watchdog::new(STALL_TIMEOUT));
        nic.dma_memory = Some(memory.clone());
        let mut link = Self {
            nic,
            rx_queue,
            tx_queue,
            receive_pool,
            send_pool,
            memory,
            watchdog,
            is_armed: false,
        };
        link.start_rings()?;
        Ok(link)
    }

    /// Empties both rings, and gives them to a NIC that has been reset.
    fn start_rings(&mut self) -> Result<(), LinkError> {
        let hardware = &self.nic.hardware;
        for (ring, address) in [(RECEIVE, self.rx_queue.clear()), (TRANSMIT, self.tx_queue.clear())]
        {
            let values = [address, address >> 32, RING_BYTES as u64, 0, 0];
            for (register, value) in [ring.base_low, ring.base_high, ring.len, ring.head, ring.tail]
                .into_iter()
                .zip(values)
            {
                hardware.write(register, (value & 0xffff_ffff) as u32);
            }
            self.nic.family.enable_ring(hardware, &ring)?;
        }
        self.tx_queue.is_gigabit = phy::link_state(hardware)? == LinkState::Up { megabits: 1000 };
        hardware.modify(TCTL, TCTL_COLLISIONS, TCTL_RETRIES | TCTL_PAD | TCTL_ENABLE)?;
        hardware.modify(RCTL, 0, RCTL_ENABLE)?;
        hardware.write(RECEIVE.tail, RingIndex::default().previous().get());
        Ok(())
    }
}

impl<R: Registers> NicLink for GigabitLink<R> {
    fn nic(&mut self) -> &mut dyn Nic {
        &mut self.nic
    }

    fn receive_from(&mut self, queue: usize, batch: &mut Batch) -> Result<(), LinkError> {
        match queue {
            0 => self.rx_queue.receive(&self.nic.hardware.registers, &self.receive_pool, batch),
            _ => Ok(()),
        }
    }

    fn stop(mut self: Box<Self>) -> Result<(), LinkError> {
        self.finish()?;
        self.nic.stop()
    }
}

impl<R: Registers> Link for GigabitLink<R> {
    fn info(&self) -> LinkInfo {
        LinkInfo {
            mac: self.nic.mac(),
            mtu: 1500,
            checksum_offload: true,
            segmentation_offload: true,
        }
    }

    fn receive(&mut self, _: &Pool, batch: &mut Batch) -> Result<(), LinkError> {
        self.receive_from(0, batch)
    }

    fn transmit(&mut self, batch: &mut Batch) -> Result<(), LinkError> {
        self.tx_queue.reclaim()?;
        self.tx_queue.transmit(&self.nic.hardware.registers, &self.memory, &self.send_pool, batch);
        Ok(())
    }

    fn may_sleep(&mut self) -> bool {
        let has_work = |link: &Self| link.rx_queue.has_frame() || link.tx_queue.has_finished();
        // Each access to an emulated NIC's registers leaves the virtual machine.
        if has_work(self) {
            return false;
        }
        let (hardware, registers) = (&self.nic.hardware, self.nic.family.interrupt_registers());
        let [sent, received] = registers.causes;
        hardware.write(registers.clear, sent | received);
        hardware
            .write(registers.unmask, received | if self.tx_queue.is_empty() { 0 } else { sent });
        // The next `poll_link` reports a NIC that has gone.
        let _ = hardware.flush();
        self.is_armed = true;
        !has_work(self)
    }

    fn awake(&mut self) {
        if mem::take(&mut self.is_armed) {
            let registers = self.nic.family.interrupt_registers();
            self.nic.hardware.write(registers.mask, registers.causes[0] | registers.causes[1]);
        }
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
        self.tx_queue.is_gigabit = state == LinkState::Up { megabits: 1000 };
        self.tx_queue.reclaim()?;
        let (has_progressed, now) =
            (mem::take(&mut self.tx_queue.has_progressed), self.nic.hardware.now());
        if self.watchdog.needs_reset(
            has_progressed,
            self.tx_queue.is_empty(),
            state.is_up(),
            now,
        )? {
            self.nic.reset()?;
            self.start_rings()?;
        }
        Ok(Some(state))
    }

    fn finish(&mut self) -> Result<(), LinkError> {
        if self.nic.poll_link()?.is_up() {
            self.nic.hardware.wait("send", || {
                self.tx_queue.reclaim().map(|()| self.tx_queue.is_empty().then_some(()))
            })?;
        }
        Ok(())
    }

    fn counters(&self, report: &mut dyn FnMut(&'static str, u64)) {
        self.nic.statistics().iter().for_each(|(name, value)| report(name, value));
        report("card_dropped_bad_frame", self.tx_queue.refused);
        report("card_dropped_stalled", self.tx_queue.lost);
    }
}
