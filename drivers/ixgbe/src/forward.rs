//! The forwarding path: each frame is sent from the buffer that it arrived in.

use alloc::{boxed::Box, vec::Vec};
use core::sync::atomic::{Ordering, fence};

use pinnace_dma::{
    DmaMemory, Filter, FixedRxRing, LinkError, LinkState, Nic, NicError, Statistics,
};

use crate::{
    Bar, Registers,
    device::Ixgbe,
    link::IDLE_POLLS,
    queues::{RING_LEN, RingIndex},
    registers::{Queue, RECEIVE, VECTOR_0},
    rx_queue::{self, DONE},
    tx_ring::{self, BURST, TxRing},
};

/// Passes what each of two NICs receives to the other. One NIC alone sends it back.
///
/// There is no pool. A frame is only lent to the caller, so it cannot be kept:
///
/// ```
/// # fn show(forwarder: &mut pinnace_ixgbe::Forwarder) {
/// let mut kept = None;
/// forwarder.run(|_, frame| kept.replace(frame.len()).is_some());
/// # }
/// ```
///
/// ```compile_fail,E0521
/// # fn show(forwarder: &mut pinnace_ixgbe::Forwarder) {
/// let mut kept = None;
/// forwarder.run(|_, frame| kept.replace(frame).is_some()); // It is about to be sent.
/// # }
/// ```
pub struct Forwarder<R: Registers = Bar> {
    /// Dropped first, so that DMA has ended before any buffer is freed.
    nics: Vec<Ixgbe<R>>,
    /// Indexed by the NIC that each direction receives from.
    directions: Vec<Direction>,
    polls_left: u8,
}

impl<R: Registers> Forwarder<R> {
    /// Starts one NIC or two, in promiscuous mode. Both must be able to reach `memory`.
    pub fn start(nics: Vec<Ixgbe<R>>, memory: &mut DmaMemory) -> Result<Self, NicError> {
        if !(1..=2).contains(&nics.len()) {
            return Err(NicError::Limit(2, "NICs"));
        }
        let directions: Option<_> = nics.iter().map(|_| Direction::new(memory)).collect();
        let mut forwarder =
            Self { nics, directions: directions.ok_or(NicError::TooLittleMemory)?, polls_left: 0 };
        for nic in &mut forwarder.nics {
            nic.dma_memory = Some(memory.mapping().clone());
            nic.set_filter(&Filter::PROMISCUOUS)?;
        }
        forwarder.start_queues()?;
        Ok(forwarder)
    }

    fn start_queues(&self) -> Result<(), LinkError> {
        let directions = self.directions.iter().zip(self.directions.iter().rev());
        self.nics.iter().zip(directions).try_for_each(|(nic, (incoming, outgoing))| {
            let transmit = outgoing.tx_ring.descriptors.bus_address();
            nic.hardware.start_queues(&[incoming.rx_ring.bus_address()], &[0; _], transmit)
        })
    }

    /// Forwards one burst in each direction, and returns how many frames arrived.
    ///
    /// `filter` gets the index of the receiving NIC and the frame, which it may change. It returns
    /// false to drop the frame.
    #[inline(never)]
    pub fn run(
        &mut self,
        mut filter: impl FnMut(usize, &mut [u8]) -> bool,
    ) -> Result<usize, LinkError> {
        let mut arrived = 0usize;
        let nics = self.nics.iter().zip(self.nics.iter().rev());
        for ((direction, (from, to)), number) in self.directions.iter_mut().zip(nics).zip([0, 1]) {
            let (from, to) = (&from.hardware.registers, &to.hardware.registers);
            arrived = arrived.wrapping_add(direction.run(from, to, |frame| filter(number, frame))?);
        }
        if arrived > 0 {
            self.polls_left = IDLE_POLLS;
        }
        Ok(arrived)
    }

    /// Asks every NIC for an interrupt, as [`Link::may_sleep`](pinnace_dma::Link::may_sleep) does.
    pub fn may_sleep(&mut self) -> bool {
        if let Some(left) = self.polls_left.checked_sub(1) {
            self.polls_left = left;
            return false;
        }
        self.nics.iter().for_each(|nic| nic.hardware.arm_interrupt(VECTOR_0));
        !self.directions.iter().any(|direction| {
            direction.rx_ring.is_filled(direction.next) || direction.tx_ring.has_finished()
        })
    }

    /// Reports each NIC's index, link state and statistics. Call it a few times a second.
    pub fn poll_link(
        &mut self,
        mut report: impl FnMut(usize, LinkState, &Statistics),
    ) -> Result<(), LinkError> {
        let mut needs_reset = false;
        for (number, (nic, outgoing)) in
            self.nics.iter_mut().zip(self.directions.iter_mut().rev()).enumerate()
        {
            let state = nic.poll_link()?;
            needs_reset |= outgoing.tx_ring.needs_reset(state.is_up(), nic.hardware.now())?;
            report(number, state, nic.statistics());
        }
        // Each NIC sends from the other's buffers, so both start afresh. A link that is up stays up.
        if needs_reset {
            self.nics.iter_mut().try_for_each(Ixgbe::reset)?;
            self.directions.iter_mut().for_each(Direction::clear);
            self.start_queues()?;
        }
        Ok(())
    }
}

/// One direction of forwarding. Each buffer is filled by one NIC, filtered, sent by the other NIC
/// and then posted again.
struct Direction {
    rx_ring: FixedRxRing<RING_LEN, DONE>,
    /// The transmit ring has a descriptor for every buffer, so it is never full.
    tx_ring: TxRing,
    /// The next buffer to be filled.
    next: RingIndex,
    /// Buffers before this one have been given back to the receiving NIC.
    returned: RingIndex,
    /// Indexed by the last descriptor of a burst: the first buffer that the burst does not use.
    buffer_after_burst: Box<[RingIndex; RING_LEN]>,
}

impl Direction {
    fn new(memory: &mut DmaMemory) -> Option<Self> {
        let rx_ring = FixedRxRing::new(memory)?;
        let (tx_ring, first) = (TxRing::new(Queue::default(), memory)?, RingIndex::default());
        Some(Self {
            rx_ring,
            tx_ring,
            next: first,
            returned: first,
            buffer_after_burst: Box::new([first; _]),
        })
    }

    fn clear(&mut self) {
        self.rx_ring.repost();
        self.tx_ring.clear();
        (self.next, self.returned) = Default::default();
    }

    #[inline]
    fn run(
        &mut self,
        from: &impl Registers,
        to: &impl Registers,
        mut filter: impl FnMut(&mut [u8]) -> bool,
    ) -> Result<usize, LinkError> {
        let (first, mut next, mut out, mut word) = (self.next, self.next, self.tx_ring.next, 0);
        // The NIC can have filled only the buffers that it was given, whatever it claims.
        for _ in 0..self.returned.previous().since(first).min(BURST) {
            let forwarded = self.rx_ring.poll(next, |status, address, buffer| {
                let len = rx_queue::frame_len(status).ok_or(LinkError::Corrupt)?;
                if filter(buffer.get_mut(..len).unwrap_or_default()) {
                    word = tx_ring::whole(len);
                    self.tx_ring.descriptors.write(out, address, word);
                    out = out.next();
                }
                Ok::<_, LinkError>(())
            });
            let Some(outcome) = forwarded else { break };
            outcome?;
            next = next.next();
        }
        self.next = next;

        let mut free = self.returned;
        while let Some(last) = self.tx_ring.take_finished()? {
            free = self.buffer_after_burst[last];
        }
        if out != self.tx_ring.next {
            self.buffer_after_burst[out.previous()] = next;
            self.tx_ring.close(out, word);
            self.tx_ring.publish(to);
        } else if self.tx_ring.is_empty() {
            free = next;
        }
        if core::mem::replace(&mut self.returned, free) != free {
            fence(Ordering::Release);
            from.write(RECEIVE.tail.nth(Queue::default()), free.previous().get());
        }
        Ok(next.since(first))
    }
}
