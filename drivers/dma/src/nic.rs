//! What every driver of a PCI NIC implements.
//!
//! A [`Driver`] opens a [`Nic`], which is configured and then started as a [`NicLink`].

use alloc::boxed::Box;
use core::{any::Any, fmt, time::Duration};

use crate::{Batch, DmaMemory, Link, LinkError, LinkState, Mac, RegisterSpace};

/// A monotonic clock, for a driver's deadlines.
pub type Clock = Box<dyn Fn() -> Duration>;

/// Identifies a model of PCI device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PciId {
    /// The PCI vendor ID.
    pub vendor: u16,
    /// The PCI device ID.
    pub device: u16,
}

impl fmt::Display for PciId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:04x}:{:04x}", self.vendor, self.device)
    }
}

/// Describes a driver: which devices it runs, what it needs, and how to open one.
#[derive(Debug)]
pub struct Driver {
    /// The family of NICs, for messages, such as "Intel 82599".
    pub name: &'static str,
    /// Whether the driver runs this device.
    pub supports: fn(PciId) -> bool,
    /// Whether the device signals by MSI-X vector 0. Otherwise it has only INTx, a level-triggered
    /// line that other devices may share, and which its driver lowers in [`Link::awake`].
    pub has_msi_x: bool,
    /// The bytes at the start of BAR 0 that the driver uses.
    pub registers_len: usize,
    /// The DMA memory that [`Nic::start`] takes for a number of receive queues.
    pub memory_needed: fn(queues: usize) -> usize,
    /// Resets a device and starts to bring its link up. The device must be a bus master
    /// already, with its interrupt routed.
    pub open: Open,
}

type Open = fn(PciId, RegisterSpace, Clock) -> Result<Box<dyn Nic>, NicError>;

/// One port of a NIC that has been reset. Dropping it stops the device.
pub trait Nic: Any {
    /// The NIC's MAC address: the factory's, unless another has been set.
    fn mac(&self) -> Mac;

    /// Overrides the MAC address until the next reset.
    fn set_mac(&mut self, mac: Mac);

    /// The most receive queues that [`start`](Self::start) takes.
    fn max_queues(&self) -> usize;

    /// Replaces the receive filter.
    fn set_filter(&mut self, filter: &Filter<'_>) -> Result<(), NicError>;

    /// Returns the link's state, and updates the statistics. Call it a few times a second.
    fn poll_link(&mut self) -> Result<LinkState, LinkError>;

    /// The NIC's counters, as of the last [`poll_link`](Self::poll_link).
    fn statistics(&self) -> &Statistics;

    /// Makes the NIC receive whatever it transmits, and put nothing on the wire, until it stops.
    fn enable_loopback(&mut self) -> Result<(), LinkError>;

    /// Takes rings and buffers from `memory`, and starts to receive and transmit.
    fn start(
        self: Box<Self>,
        memory: &mut DmaMemory,
        rss: &Rss,
    ) -> Result<Box<dyn NicLink>, NicError>;
}

/// A NIC that is receiving and transmitting.
pub trait NicLink: Link {
    /// The NIC, for its filter and statistics.
    fn nic(&mut self) -> &mut dyn Nic;

    /// Appends the waiting frames of one receive queue to `batch`. A queue that does not
    /// exist has none.
    fn receive_from(&mut self, queue: usize, batch: &mut Batch) -> Result<(), LinkError>;

    /// Waits until the queued frames are sent, if the link is up, and stops the NIC.
    /// Unlike dropping it, this reports a NIC that fails to stop.
    fn stop(self: Box<Self>) -> Result<(), LinkError>;
}

/// Which frames a NIC receives, besides broadcasts and those to its own address.
#[derive(Clone, Copy, Debug, Default)]
pub struct Filter<'a> {
    /// More unicast addresses to accept.
    pub unicast: &'a [Mac],
    /// Multicast groups to accept. NICs filter these by a hash, so others may pass too.
    pub multicast: &'a [Mac],
    /// Whether to accept every frame.
    pub promiscuous: bool,
}

impl Filter<'_> {
    /// Accepts every frame.
    pub const PROMISCUOUS: Self = Self { unicast: &[], multicast: &[], promiscuous: true };
}

/// Receive-side scaling: a hash spreads flows over queues, and each flow stays in one.
#[derive(Clone, Copy, Debug)]
pub struct Rss {
    /// The number of receive queues, from 1 to the NIC's limit.
    pub queues: usize,
    /// The key of the hash, which should be secret.
    pub key: [u8; 40],
}

impl Rss {
    /// One receive queue.
    pub const NONE: Self = Self { queues: 1, key: [0; 40] };
}

/// What a NIC has counted since it was opened. Byte counts include each frame's CRC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Statistics {
    /// Good frames that passed the filter.
    pub received: u64,
    /// The bytes of the received frames.
    pub received_bytes: u64,
    /// Frames put on the wire.
    pub sent: u64,
    /// The bytes of the sent frames.
    pub sent_bytes: u64,
    /// Frames dropped because the driver was not taking them fast enough.
    pub missed: u64,
    /// Frames dropped for their CRC or their length.
    pub damaged: u64,
}

impl Statistics {
    /// Every counter with the name that metrics give it.
    pub fn iter(&self) -> impl Iterator<Item = (&'static str, u64)> {
        [
            ("card_received", self.received),
            ("card_received_bytes", self.received_bytes),
            ("card_sent", self.sent),
            ("card_sent_bytes", self.sent_bytes),
            ("card_dropped_missed", self.missed),
            ("card_dropped_damaged", self.damaged),
        ]
        .into_iter()
    }
}

/// Why a NIC cannot be opened, configured or started.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum NicError {
    /// The NIC vanished, or did not answer in time.
    #[error(transparent)]
    Device(#[from] LinkError),
    /// No driver runs the device, or too few of its registers were mapped.
    #[error("there is no driver for the PCI device {0}")]
    Unsupported(PciId),
    /// The EEPROM's checksum is wrong, or it holds no MAC address.
    #[error("the NIC's EEPROM is damaged; restore it with its vendor's tool")]
    Eeprom,
    /// The DMA memory does not hold the rings and buffers.
    #[error("there is too little DMA memory for the NIC's rings")]
    TooLittleMemory,
    /// The NIC's driver cannot give each queue to another process.
    #[error("only an Intel 82599 can be shared by several workers; use one")]
    Indivisible,
    /// A count is out of range. This holds the limit, and the name of what was counted.
    #[error("the number of {1} must be from 1 to {0}")]
    Limit(usize, &'static str),
}
