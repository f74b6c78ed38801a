//! The forwarding path: each frame is sent from the buffer that it arrived in.

use alloc::{boxed::Box, vec::Vec};
use core::sync::atomic::{Ordering, fence};

use pinnace_dma::{BUFFER_LEN, Buffers, Descriptors, DmaMemory, LinkError, LinkState};

use crate::{
    Bar, Card, Error, Filter, Registers, Statistics,
    port::POLLED_ROUNDS,
    queues::{Place, RING, RING_BYTES},
    receive::Report,
    registers::{Queue, RECEIVE},
    transmit::{self, BURST, Bursts},
};

/// Passes what each of two cards receives to the other. One card alone sends it back.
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
    cards: Vec<Card<R>>,
    /// Each by the card that it receives from.
    lanes: Vec<Lane>,
    rounds_left: u8,
}

impl Forwarder {
    /// The DMA memory that [`start`](Self::start) takes for each card.
    pub const MEMORY_PER_CARD: usize = RING * BUFFER_LEN + 2 * RING_BYTES;
}

impl<R: Registers> Forwarder<R> {
    /// Starts one card or two, which then take every frame. Both must reach `memory`.
    pub fn start(cards: Vec<Card<R>>, memory: &mut DmaMemory) -> Result<Self, Error> {
        if !(1..=2).contains(&cards.len()) {
            return Err(Error::Limit(2, "cards"));
        }
        let lanes: Option<_> = cards.iter().map(|_| Lane::new(memory)).collect();
        let mut forwarder =
            Self { cards, lanes: lanes.ok_or(Error::TooLittleMemory)?, rounds_left: 0 };
        let lanes = forwarder.lanes.iter().zip(forwarder.lanes.iter().rev());
        for (card, (inward, outward)) in forwarder.cards.iter_mut().zip(lanes) {
            card.lent = Some(memory.mapping().clone());
            card.set_filter(&Filter { promiscuous: true, ..Filter::default() })?;
            card.start_queues(&[&inward.arrivals], &[0; _], &outward.departures.ring)?;
        }
        Ok(forwarder)
    }

    /// Passes on a burst in each direction, and returns how many frames arrived.
    ///
    /// `judge` gets the number of the card and the frame, which it may change. It
    /// returns false to drop it.
    #[inline(never)]
    pub fn run(
        &mut self,
        mut judge: impl FnMut(usize, &mut [u8]) -> bool,
    ) -> Result<usize, LinkError> {
        let mut arrived = 0usize;
        let cards = self.cards.iter().zip(self.cards.iter().rev());
        for ((lane, (from, to)), number) in self.lanes.iter_mut().zip(cards).zip([0, 1]) {
            let (from, to) = (&from.hardware.registers, &to.hardware.registers);
            arrived = arrived.wrapping_add(lane.run(from, to, |frame| judge(number, frame))?);
        }
        if arrived > 0 {
            self.rounds_left = POLLED_ROUNDS;
        }
        Ok(arrived)
    }

    /// As [`Link::may_sleep`](pinnace_dma::Link::may_sleep).
    pub fn may_sleep(&mut self) -> bool {
        if let Some(left) = self.rounds_left.checked_sub(1) {
            self.rounds_left = left;
            return false;
        }
        self.cards.iter().for_each(Card::arm);
        !self.lanes.iter().any(|lane| {
            Report::read(&lane.arrivals, lane.next).is_some() || lane.departures.has_finished()
        })
    }

    /// As [`Card::tend`], for each in order.
    pub fn tend(
        &mut self,
        mut report: impl FnMut(usize, LinkState, &Statistics),
    ) -> Result<(), LinkError> {
        for (number, (card, outward)) in
            self.cards.iter_mut().zip(self.lanes.iter_mut().rev()).enumerate()
        {
            let state = card.tend()?;
            // The next run finds the ring empty, and gives its buffers back.
            outward.departures.unstall(&card.hardware, state.is_up())?;
            report(number, state, card.statistics());
        }
        Ok(())
    }
}

/// One ring of buffers, which goes round from one card, to the caller, to the other card.
struct Lane {
    buffers: Buffers<RING>,
    arrivals: Descriptors<RING>,
    /// It has room for every buffer, so it is never full.
    departures: Bursts,
    /// The next buffer to be filled.
    next: Place,
    /// Those before this have been given back to be filled again.
    returned: Place,
    /// At the last descriptor of each burst, the buffer after that burst's.
    frees: Box<[Place; RING]>,
}

impl Lane {
    fn new(memory: &mut DmaMemory) -> Option<Self> {
        let (buffers, mut arrivals) = (memory.take_buffers()?, memory.take_descriptors()?);
        Place::all().for_each(|place| arrivals.write(place, buffers.bus_address(place), 0));
        let (departures, first) = (Bursts::new(memory)?, Place::default());
        Some(Self {
            buffers,
            arrivals,
            departures,
            next: first,
            returned: first,
            frees: Box::new([first; _]),
        })
    }

    #[inline]
    fn run(
        &mut self,
        from: &impl Registers,
        to: &impl Registers,
        mut judge: impl FnMut(&mut [u8]) -> bool,
    ) -> Result<usize, LinkError> {
        let (first, mut next, mut out, mut word) = (self.next, self.next, self.departures.next, 0);
        // The card fills no more than these, and one that claims to is not believed.
        for _ in 0..self.returned.previous().since(first).min(BURST) {
            let Some(report) = Report::read(&self.arrivals, next) else { break };
            let (len, address) =
                (report.len().ok_or(LinkError::Corrupt)?, self.buffers.bus_address(next));
            if judge(self.buffers.get_mut(next).get_mut(..len).unwrap_or_default()) {
                word = transmit::whole(len);
                self.departures.ring.write(out, address, word);
                out = out.next();
            }
            // The card does not look at it again until the tail has passed it.
            self.arrivals.write(next, address, 0);
            next = next.next();
        }
        self.next = next;

        let mut free = self.returned;
        while let Some(last) = self.departures.take_finished()? {
            free = self.frees[last];
        }
        if out != self.departures.next {
            self.frees[out.previous()] = next;
            self.departures.close(out, word);
            self.departures.publish(to);
        } else if self.departures.is_empty() {
            free = next;
        }
        if core::mem::replace(&mut self.returned, free) != free {
            fence(Ordering::Release);
            from.write(RECEIVE.tail.nth(Queue::default()), free.previous().get());
        }
        Ok(next.since(first))
    }
}
