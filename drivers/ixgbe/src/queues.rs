//! Gives a NIC its rings, and starts them (4.6.7, 4.6.8).

use pinnace_dma::Index;

use crate::{
    Registers,
    hardware::{Hardware, Result},
    registers::*,
};

/// Descriptors in each ring.
pub const RING_LEN: usize = 512;
pub const RING_BYTES: usize = RING_LEN * 16;
pub type RingIndex = Index<RING_LEN>;

/// With no traffic classes, the first packet buffer of each direction gets all the memory.
const RECEIVE_KIB: u32 = 512;
const TRANSMIT_KIB: u32 = 160;
/// The part of the transmit packet buffer that is kept free for one more frame.
const TRANSMIT_RESERVE_KIB: u32 = 10;

impl<R: Registers> Hardware<R> {
    /// Starts the queues, given the bus addresses of their rings. Each receive ring must be full of
    /// empty buffers. With several, `key` is the RSS key.
    pub fn start_queues(&self, receive: &[u64], key: &[u8; 40], transmit: u64) -> Result<()> {
        self.prepare_queues(receive.len(), key)?;
        self.start_transmit_ring(Queue::default(), transmit)?;
        Queue::all()
            .zip(receive)
            .try_for_each(|(queue, &ring)| self.start_receive_ring(queue, ring))?;
        self.start_receiving()
    }

    /// Sets up what all the queues share.
    pub fn prepare_queues(&self, queues: usize, key: &[u8; 40]) -> Result<()> {
        self.modify(HLREG0, HLREG0_JUMBO, HLREG0_ADD_CRC | HLREG0_STRIP_CRC | HLREG0_PAD)?;
        self.modify(RTTDCS, 0, RTTDCS_ARBITER_OFF)?;
        self.size_packet_buffers(TXPBSIZE, TRANSMIT_KIB << 10);
        self.size_packet_buffers(TXPBTHRESH, TRANSMIT_KIB - TRANSMIT_RESERVE_KIB);
        self.write(DTXMXSZRQ, DTXMXSZRQ_UNLIMITED);
        self.modify(RTTDCS, RTTDCS_ARBITER_OFF, 0)?;
        self.modify(DMATXCTL, 0, DMATXCTL_ENABLE)?;
        if queues > 1 {
            self.configure_rss(queues, key);
        }
        self.size_packet_buffers(RXPBSIZE, RECEIVE_KIB << 10);
        self.modify(RDRXCTL, RDRXCTL_MUST_CLEAR, RDRXCTL_STRIP_CRC | RDRXCTL_MUST_SET)
    }

    pub fn start_transmit_ring(&self, queue: Queue, ring: u64) -> Result<()> {
        self.start_ring(&TRANSMIT, queue, ring, TXDCTL_THRESHOLDS)
    }

    pub fn start_receive_ring(&self, queue: Queue, ring: u64) -> Result<()> {
        // A full queue must not hold up the others.
        self.write(SRRCTL.nth(queue), SRRCTL_2_KIB | SRRCTL_ONE_BUFFER | SRRCTL_DROP_WHEN_FULL);
        self.modify(DCA_RXCTRL.nth(queue), DCA_RXCTRL_MUST_CLEAR, 0)?;
        self.start_ring(&RECEIVE, queue, ring, 0)?;
        self.write(RECEIVE.tail.nth(queue), RingIndex::default().previous().get());
        Ok(())
    }

    pub fn start_receiving(&self) -> Result<()> {
        // Reception must not start in the middle of a frame.
        self.modify(SECRXCTRL, 0, SECRXCTRL_HOLD)?;
        self.wait_set("empty its receive path", SECRXSTAT, SECRXSTAT_EMPTY)?;
        self.modify(RXCTRL, 0, RXCTRL_ENABLE)?;
        self.modify(SECRXCTRL, SECRXCTRL_HOLD, 0)
    }

    fn start_ring(&self, direction: &Ring, queue: Queue, ring: u64, control: u32) -> Result<()> {
        let [low, high, len] = [ring, ring >> 32, RING_BYTES as u64];
        for (register, value) in [
            (direction.base_low, low),
            (direction.base_high, high),
            (direction.len, len),
            (direction.head, 0),
            (direction.tail, 0),
        ] {
            self.write(register.nth(queue), (value & 0xffff_ffff) as u32);
        }
        self.write(direction.control.nth(queue), control | QUEUE_ENABLE);
        self.wait_set("start a queue", direction.control.nth(queue), QUEUE_ENABLE).map(drop)
    }

    /// Receive-side scaling (7.1.2.8).
    fn configure_rss(&self, queues: usize, key: &[u8; 40]) {
        for (register, &word) in RSSRK.all().zip(key.as_chunks().0) {
            self.write(register, u32::from_le_bytes(word));
        }
        let mut entries = (0..).zip(0..queues).map(|(queue, _)| queue).cycle();
        for register in RETA.all() {
            self.write(register, u32::from_le_bytes([(); 4].map(|()| entries.next().unwrap_or(0))));
        }
        self.write(RXCSUM, RXCSUM_REPORT_HASH);
        self.write(MRQC, MRQC_RSS | MRQC_HASH_FLOWS);
    }

    fn size_packet_buffers(&self, buffers: Array<8>, mut amount: u32) {
        buffers.all().for_each(|register| self.write(register, core::mem::take(&mut amount)));
    }
}
