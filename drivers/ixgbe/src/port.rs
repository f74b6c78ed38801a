//! The general path: a card as a [`Link`].

use alloc::vec::Vec;

use pinnace_dma::{Batch, DmaMemory, Link, LinkError, LinkInfo, LinkState, Mac, Mapping, Pool};

use crate::{
    Bar, Card, Error, Registers,
    queues::{RING, RING_BYTES},
    receive::Receiver,
    registers::{QUEUES, Queue},
    sender::Sender,
};

/// Received frames that the caller may hold at once.
const SPARE: usize = 256;
/// The small and the large buffers to send from.
const SEND: [usize; 2] = [512, 16];
/// After a frame, so many idle rounds are polled before an interrupt is asked for.
pub const POLLED_ROUNDS: u8 = 200;

/// How received frames are spread over queues. Each flow stays in one.
#[derive(Clone, Copy, Debug)]
pub struct Spread {
    /// From 1 to 16.
    pub queues: usize,
    /// The key of the hash, which should be secret.
    pub key: [u8; 40],
}

impl Spread {
    /// One queue.
    pub const NONE: Self = Self { queues: 1, key: [0; 40] };
}

/// A card that receives into, and sends from, pools in DMA memory.
pub struct Port<R: Registers = Bar> {
    /// Dropped first, so that DMA has ended before any buffer is freed.
    card: Card<R>,
    receivers: Vec<Receiver>,
    sender: Sender,
    receive_pool: Pool,
    send_pool: Pool,
    memory: Mapping,
    /// The queue that is served first next time, so that none starves.
    turn: usize,
    rounds_left: u8,
}

impl Port {
    /// The DMA memory that [`start`](Self::start) takes for so many queues.
    pub const fn memory_needed(queues: usize) -> usize {
        (queues + 1) * RING_BYTES
            + Pool::footprint(queues * RING + SPARE, 0)
            + Pool::footprint(SEND[0], SEND[1])
    }
}

impl<R: Registers> Port<R> {
    /// Starts to receive and send.
    pub fn start(
        mut card: Card<R>,
        memory: &mut DmaMemory,
        spread: &Spread,
    ) -> Result<Self, Error> {
        if !(1..=QUEUES).contains(&spread.queues) {
            return Err(Error::Limit(QUEUES, "queues"));
        }
        let mut divide = || {
            let receive_pool = Pool::in_memory(memory, spread.queues * RING + SPARE, 0)?;
            let send_pool = Pool::in_memory(memory, SEND[0], SEND[1])?;
            let sender = Sender::new(memory)?;
            let receivers = Queue::all()
                .take(spread.queues)
                .map(|queue| Receiver::new(queue, memory, &receive_pool));
            Some((receivers.collect::<Option<Vec<_>>>()?, sender, receive_pool, send_pool))
        };
        let (receivers, sender, receive_pool, send_pool) =
            divide().ok_or(Error::TooLittleMemory)?;
        let memory = memory.mapping().clone();
        card.lent = Some(memory.clone());
        let port = Self {
            card,
            receivers,
            sender,
            receive_pool,
            send_pool,
            memory,
            turn: 0,
            rounds_left: 0,
        };
        let rings: Vec<_> = port.receivers.iter().map(|receiver| &receiver.ring).collect();
        port.card.start_queues(&rings, &spread.key, &port.sender.bursts.ring)?;
        Ok(port)
    }

    /// The card, for its filters and counters.
    pub fn card(&mut self) -> &mut Card<R> {
        &mut self.card
    }

    /// Appends the waiting frames of one queue to `batch`. A queue that it lacks has none.
    #[inline]
    pub fn receive_from(&mut self, queue: usize, batch: &mut Batch) -> Result<(), LinkError> {
        let Some(receiver) = self.receivers.get_mut(queue) else { return Ok(()) };
        receiver.receive(&self.card.hardware.registers, &self.memory, &self.receive_pool, batch)
    }

    /// Waits until the card has sent what it was given, if it has a link, and stops it.
    pub fn stop(mut self) -> Result<(), LinkError> {
        self.finish()?;
        self.card.stop()
    }
}

impl<R: Registers> Link for Port<R> {
    fn info(&self) -> LinkInfo {
        LinkInfo {
            mac: self.card.mac,
            mtu: 1500,
            checksum_offload: true,
            segmentation_offload: true,
        }
    }

    #[inline(never)]
    fn receive(&mut self, _: &Pool, batch: &mut Batch) -> Result<(), LinkError> {
        let (count, room) = (self.receivers.len(), batch.room());
        for _ in 0..count {
            self.receive_from(self.turn, batch)?;
            self.turn = Some(self.turn.wrapping_add(1)).filter(|&turn| turn < count).unwrap_or(0);
            if batch.room() == 0 {
                break;
            }
        }
        if batch.room() != room {
            self.rounds_left = POLLED_ROUNDS;
        }
        Ok(())
    }

    #[inline(never)]
    fn transmit(&mut self, batch: &mut Batch) -> Result<(), LinkError> {
        self.sender.reclaim()?;
        self.sender.transmit(&self.card.hardware.registers, &self.memory, &self.send_pool, batch);
        Ok(())
    }

    fn may_sleep(&mut self) -> bool {
        if let Some(left) = self.rounds_left.checked_sub(1) {
            self.rounds_left = left;
            return false;
        }
        self.card.arm();
        !self.receivers.iter().any(Receiver::has_frame) && !self.sender.bursts.has_finished()
    }

    fn send_pool(&self) -> Option<Pool> {
        Some(self.send_pool.clone())
    }

    fn join(&mut self, groups: &[Mac]) {
        self.card.hardware.set_groups(groups);
    }

    fn tend(&mut self) -> Result<Option<LinkState>, LinkError> {
        let state = self.card.tend()?;
        self.sender.unstall(&self.card.hardware, state.is_up())?;
        Ok(Some(state))
    }

    fn finish(&mut self) -> Result<(), LinkError> {
        if self.card.tend()?.is_up() {
            self.card.hardware.wait("send", || {
                self.sender.reclaim().map(|()| self.sender.bursts.is_empty().then_some(()))
            })?;
        }
        Ok(())
    }

    fn counters(&self, report: &mut dyn FnMut(&'static str, u64)) {
        self.card.statistics.iter().for_each(|(name, value)| report(name, value));
        report("card_dropped_bad_frame", self.sender.refused);
        report("card_dropped_stalled", self.sender.lost);
    }
}
