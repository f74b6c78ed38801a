//! The registers that the drivers use, and their fields. Those of one family say so.

pub use pinnace_intel::Register;
use pinnace_intel::{FilterRegisters, Semaphores};

const fn at(offset: usize) -> Register {
    Register::at(offset)
}

pub const CTRL: Register = at(0x0000);
pub const CTRL_FULL_DUPLEX: u32 = 1 << 0;
pub const CTRL_MASTER_DISABLE: u32 = 1 << 2;
pub const CTRL_LINK_RESET: u32 = 1 << 3;
pub const CTRL_SET_LINK_UP: u32 = 1 << 6;
pub const CTRL_INVERT_SIGNAL: u32 = 1 << 7;
pub const CTRL_SPEED: u32 = 3 << 8;
pub const CTRL_SPEED_1000: u32 = 2 << 8;
pub const CTRL_FORCE_SPEED_AND_DUPLEX: u32 = 3 << 11;
pub const CTRL_RESET: u32 = 1 << 26;
pub const CTRL_FLOW_CONTROL: u32 = 3 << 27;
pub const CTRL_STRIP_VLAN: u32 = 1 << 30;
pub const CTRL_PHY_RESET: u32 = 1 << 31;
pub const STATUS: Register = at(0x0008);
pub const STATUS_FULL_DUPLEX: u32 = 1 << 0;
pub const STATUS_LINK_UP: u32 = 1 << 1;
pub const STATUS_PORT_SHIFT: u32 = 2;
pub const STATUS_SPEED_SHIFT: u32 = 6;
pub const STATUS_MASTERING: u32 = 1 << 19;
pub const EECD: Register = at(0x0010);
pub const EECD_LOADED: u32 = 1 << 9;
pub const CTRL_EXT: Register = at(0x0018);
pub const CTRL_EXT_DRIVER_LOADED: u32 = 1 << 28;
pub const MDIC: Register = at(0x0020);
pub const MDIC_REGISTER_SHIFT: u32 = 16;
/// The address of the internal PHY.
pub const MDIC_PHY: u32 = 1 << 21;
pub const MDIC_WRITE: u32 = 1 << 26;
pub const MDIC_READ: u32 = 2 << 26;
pub const MDIC_READY: u32 = 1 << 28;
pub const MDIC_ERROR: u32 = 1 << 30;

pub const ICR: Register = at(0x00c0);
pub const IMS: Register = at(0x00d0);
pub const IMC: Register = at(0x00d8);

pub const RCTL: Register = at(0x0100);
pub const RCTL_ENABLE: u32 = 1 << 1;
pub const RCTL_ANY_ADDRESS: u32 = 3 << 3;
pub const RCTL_BROADCAST: u32 = 1 << 15;
pub const RCTL_STRIP_CRC: u32 = 1 << 26;
pub const RXCSUM: Register = at(0x5000);
pub const RXCSUM_TRANSPORT: u32 = 1 << 9;
pub const TCTL: Register = at(0x0400);
pub const TCTL_ENABLE: u32 = 1 << 1;
pub const TCTL_PAD: u32 = 1 << 3;
pub const TCTL_COLLISIONS: u32 = 0xff << 4;
/// Half duplex as 802.3 has it: 15 retries, also after a late collision.
pub const TCTL_RETRIES: u32 = 15 << 4 | 1 << 24;
pub const WUC: Register = at(0x5800);
pub const MISSED: [Register; 1] = [at(0x4010)];
/// The 82574 keeps its last entry for its firmware.
pub const ADDRESSES: FilterRegisters<16> =
    FilterRegisters { low: at(0x5400).repeated(8), high: at(0x5404).repeated(8), count: 15 };

/// Descriptors in each ring.
pub const RING_LEN: usize = 256;
pub type RingIndex = pinnace_dma::Index<RING_LEN>;

/// The registers of one ring.
pub struct Ring {
    pub base_low: Register,
    pub base_high: Register,
    pub len: Register,
    pub head: Register,
    pub tail: Register,
    pub control: Register,
}

const fn ring(base: usize) -> Ring {
    Ring {
        base_low: at(base),
        base_high: at(base + 0x04),
        len: at(base + 0x08),
        head: at(base + 0x10),
        tail: at(base + 0x18),
        control: at(base + 0x28),
    }
}

pub const RECEIVE: Ring = ring(0x2800);
pub const TRANSMIT: Ring = ring(0x3800);

/// The registers of e1000 alone, or that only it needs set.
pub mod e1000 {
    use super::{Register, at};

    pub const EERD: Register = at(0x0014);
    pub const EERD_START: u32 = 1 << 0;
    pub const EERD_DONE: u32 = 1 << 4;
    pub const EERD_ADDRESS_SHIFT: u32 = 8;
    /// The causes for a descriptor that was sent, and for a frame that was received.
    pub const CAUSES: [u32; 2] = [1 << 0, 1 << 7];
    pub const TIPG: Register = at(0x0410);
    /// The gaps between frames on copper.
    pub const TIPG_COPPER: u32 = 8 | 8 << 10 | 6 << 20;
    pub const TCTL_DISTANCE: u32 = 0x3ff << 12;
    pub const TCTL_DISTANCE_FULL_DUPLEX: u32 = 63 << 12;
    pub const MANC: Register = at(0x5820);
    pub const MANC_ANSWER_ARP: u32 = 1 << 13;
}

/// The registers of the 82574 alone.
pub mod e1000e {
    use super::{Register, at};

    /// The MSI-X causes of the first transmit and the first receive queue.
    pub const CAUSES: [u32; 2] = [1 << 22, 1 << 20];
    pub const EIAC: Register = at(0x00dc);
    pub const IVAR: Register = at(0x00e4);
    /// Both causes go to vector 0, and every write-back of a sent descriptor is a cause.
    pub const IVAR_VECTOR_0: u32 = 8 | 8 << 8 | 1 << 31;
    pub const EXTCNF_CTRL: Register = at(0x0f00);
    pub const EXTCNF_OWN_PHY: u32 = 1 << 5;
    /// Registers with bits to clear and bits to set after every reset, as the datasheet's section 4.6
    /// and the errata demand: CTRL, CTRL_EXT, TXDCTL and TARC of each queue, RFCTL, GCR and GCR2.
    pub const FIXED_BITS: [(Register, u32, u32); 8] = [
        (at(0x0000), 1 << 29, 0),
        (at(0x0018), 1 << 23 | 1 << 27, 1 << 22 | 1 << 31),
        (at(0x3828), 0x3f << 16, 1 << 16 | 1 << 22 | 1 << 24),
        (at(0x3928), 0x3f << 16, 1 << 16 | 1 << 22 | 1 << 24),
        (at(0x3840), 0xf << 27, 1 << 26),
        (at(0x5008), 1 << 15, 1 << 12),
        (at(0x5b00), 0, 1 << 22 | 1 << 27),
        (at(0x5b64), 0, 1),
    ];
}

/// The registers of igb alone.
pub mod igb {
    use super::{Register, Semaphores, at};

    pub const GPIE: Register = at(0x1514);
    /// MSI-X with its pending bits, and ICR is cleared by any read.
    pub const GPIE_MSI_X: u32 = 1 << 0 | 1 << 4 | 1 << 31;
    pub const EIMS: Register = at(0x1524);
    pub const EIMC: Register = at(0x1528);
    pub const EIAC: Register = at(0x152c);
    pub const EICR: Register = at(0x1580);
    pub const VECTOR_0: u32 = 1;
    pub const EITR: Register = at(0x1680);
    /// The shortest interval between interrupts that is allowed.
    pub const EITR_LEAST: u32 = 4;
    pub const IVAR: Register = at(0x1700);
    /// The first receive and the first transmit queue go to vector 0.
    pub const IVAR_VECTOR_0: u32 = 0x80 | 0x80 << 8;
    pub const SRRCTL: Register = at(0x280c);
    /// Advanced descriptors with one buffer of 2 KiB.
    pub const SRRCTL_ONE_BUFFER: u32 = 2 | 1 << 25;
    pub const QUEUE_ENABLE: u32 = 1 << 25;
    /// Descriptors are fetched ahead, and each is written back at once.
    pub const QUEUE_THRESHOLDS: u32 = 8 | 1 << 8 | 1 << 16;
    pub const RFCTL: Register = at(0x5008);
    /// An erratum: the receiver can hang if it parses a malformed extension header.
    pub const RFCTL_SKIP_IPV6_EXTENSIONS: u32 = 1 << 16;
    /// The bit of EECD that says that an I210 has flash memory.
    pub const EECD_HAS_FLASH: u32 = 1 << 19;
    pub const PHPM: Register = at(0x0e14);
    pub const PHPM_DISCONNECT: u32 = 1 << 5;
    pub const SEMAPHORES: Semaphores =
        Semaphores { guard: at(0x5b50), sync: at(0x5b5c), firmware_shift: 16 };
    /// The semaphore of each port's PHY.
    pub const SYNC_PHYS: [u32; 4] = [1 << 1, 1 << 2, 1 << 5, 1 << 6];
}
