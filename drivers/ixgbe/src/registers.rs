//! The registers that the driver uses, and their fields (8.2).

pub use pinnace_intel::{Array, Register};
use pinnace_intel::{FilterRegisters, Semaphores};

/// Receive-side scaling reaches this many queues.
pub const QUEUES: usize = 16;
pub type Queue = pinnace_dma::Index<QUEUES>;

const fn at(offset: usize) -> Register {
    Register::at(offset)
}

pub const CTRL: Register = at(0x0_0000);
pub const CTRL_MASTER_DISABLE: u32 = 1 << 2;
pub const CTRL_LINK_RESET: u32 = 1 << 3;
pub const CTRL_RESET: u32 = 1 << 26;
pub const STATUS: Register = at(0x0_0008);
pub const STATUS_SECOND_PORT: u32 = 1 << 2;
pub const STATUS_MASTERING: u32 = 1 << 19;
pub const CTRL_EXT: Register = at(0x0_0018);
pub const CTRL_EXT_ALWAYS_SNOOP: u32 = 1 << 16;
pub const CTRL_EXT_DRIVER_LOADED: u32 = 1 << 28;
pub const ESDP: Register = at(0x0_0020);
pub const ESDP_MODULE_PRESENT: u32 = 1 << 2;
pub const ESDP_LASER_OFF: u32 = 1 << 3;
/// Pin 5 as an output, and high.
pub const ESDP_FULL_RATE: u32 = 1 << 5 | 1 << 13;
pub const I2CCTL: Register = at(0x0_0028);
pub const I2C_CLOCK_IN: u32 = 1 << 0;
pub const I2C_CLOCK_OUT: u32 = 1 << 1;
pub const I2C_DATA_IN: u32 = 1 << 2;
pub const I2C_DATA_OUT: u32 = 1 << 3;

pub const EICR: Register = at(0x0_0800);
pub const EIAC: Register = at(0x0_0810);
pub const EIMS: Register = at(0x0_0880);
pub const EIMC: Register = at(0x0_0888);
pub const EIAM: Register = at(0x0_0890);
pub const VECTOR_0: u32 = 1;
pub const EVERY_CAUSE: u32 = 0x7fff_ffff;
pub const GPIE: Register = at(0x0_0898);
pub const GPIE_MSI_X: u32 = 1 << 4 | 1 << 31;
pub const GPIE_AUTO_MASK: u32 = 1 << 30;
/// Each register has a byte for either direction of two queues.
pub const IVAR: Array<{ QUEUES / 2 }> = at(0x0_0900).repeated(4);
pub const IVAR_ALL_TO_VECTOR_0: u32 = 0x8080_8080;

/// The registers of each queue's ring. Receive and transmit have the same layout.
pub struct Ring {
    pub base_low: Array<QUEUES>,
    pub base_high: Array<QUEUES>,
    pub len: Array<QUEUES>,
    pub head: Array<QUEUES>,
    pub tail: Array<QUEUES>,
    pub control: Array<QUEUES>,
}

const fn ring(first: usize) -> Ring {
    Ring {
        base_low: at(first).repeated(0x40),
        base_high: at(first + 0x04).repeated(0x40),
        len: at(first + 0x08).repeated(0x40),
        head: at(first + 0x10).repeated(0x40),
        tail: at(first + 0x18).repeated(0x40),
        control: at(first + 0x28).repeated(0x40),
    }
}

pub const RECEIVE: Ring = ring(0x0_1000);
pub const TRANSMIT: Ring = ring(0x0_6000);
/// The control registers of all 128 queues in both directions, since an earlier driver may have
/// used any.
pub const EVERY_QUEUE_CONTROL: [Array<64>; 4] = [
    at(0x0_1028).repeated(0x40),
    at(0x0_d028).repeated(0x40),
    at(0x0_6028).repeated(0x40),
    at(0x0_7028).repeated(0x40),
];
pub const QUEUE_ENABLE: u32 = 1 << 25;
/// Fetch descriptors when fewer than 32 are cached, and write each report at once.
pub const TXDCTL_THRESHOLDS: u32 = 32 | 1 << 8;

pub const DCA_RXCTRL: Array<QUEUES> = at(0x0_100c).repeated(0x40);
pub const DCA_RXCTRL_MUST_CLEAR: u32 = 1 << 12;
pub const SRRCTL: Array<QUEUES> = at(0x0_1014).repeated(0x40);
pub const SRRCTL_2_KIB: u32 = 2;
pub const SRRCTL_ONE_BUFFER: u32 = 1 << 25;
pub const SRRCTL_DROP_WHEN_FULL: u32 = 1 << 28;
pub const RDRXCTL: Register = at(0x0_2f00);
pub const RDRXCTL_STRIP_CRC: u32 = 1 << 1;
pub const RDRXCTL_READY: u32 = 1 << 3;
pub const RDRXCTL_MUST_CLEAR: u32 = 0x1f << 17;
pub const RDRXCTL_MUST_SET: u32 = 3 << 25;
pub const RXCTRL: Register = at(0x0_3000);
pub const RXCTRL_ENABLE: u32 = 1;
pub const RXPBSIZE: Array<8> = at(0x0_3c00).repeated(4);
pub const RXCSUM: Register = at(0x0_5000);
pub const RXCSUM_REPORT_HASH: u32 = 1 << 13;
pub const SECRXCTRL: Register = at(0x0_8d00);
pub const SECRXCTRL_HOLD: u32 = 1 << 1;
pub const SECRXSTAT: Register = at(0x0_8d04);
pub const SECRXSTAT_EMPTY: u32 = 1;
pub const RETA: Array<32> = at(0x0_eb00).repeated(4);
pub const RSSRK: Array<16> = at(0x0_eb80).repeated(4);
pub const MRQC: Register = at(0x0_ec80);
pub const MRQC_RSS: u32 = 1;
/// Addresses and, for TCP and UDP, ports, in both IP versions.
pub const MRQC_HASH_FLOWS: u32 = 0xf3 << 16;

pub const RTTDCS: Register = at(0x0_4900);
pub const RTTDCS_ARBITER_OFF: u32 = 1 << 6;
pub const TXPBTHRESH: Array<8> = at(0x0_4950).repeated(4);
pub const DMATXCTL: Register = at(0x0_4a80);
pub const DMATXCTL_ENABLE: u32 = 1;
pub const DTXMXSZRQ: Register = at(0x0_8100);
pub const DTXMXSZRQ_UNLIMITED: u32 = 0xfff;
pub const TXPBSIZE: Array<8> = at(0x0_cc00).repeated(4);

pub const FCTRL: Register = at(0x0_5080);
pub const FCTRL_ANY_ADDRESS: u32 = 1 << 8 | 1 << 9;
pub const FCTRL_BROADCAST: u32 = 1 << 10;
pub const MCSTCTRL: Register = at(0x0_5090);
pub const MCSTCTRL_ENABLE: u32 = 1 << 2;
pub const ADDRESSES: FilterRegisters<128> =
    FilterRegisters { low: at(0x0_a200).repeated(8), high: at(0x0_a204).repeated(8), count: 128 };

pub const HLREG0: Register = at(0x0_4240);
pub const HLREG0_ADD_CRC: u32 = 1 << 0;
pub const HLREG0_STRIP_CRC: u32 = 1 << 1;
pub const HLREG0_JUMBO: u32 = 1 << 2;
pub const HLREG0_PAD: u32 = 1 << 10;
pub const HLREG0_LOOPBACK: u32 = 1 << 15;
pub const AUTOC: Register = at(0x0_42a0);
pub const AUTOC_FORCE_UP: u32 = 1;
pub const AUTOC_RESTART: u32 = 1 << 12;
pub const AUTOC_MODE: u32 = 7 << 13;
pub const AUTOC_MODE_SERIAL: u32 = 3 << 13;
pub const AUTOC_MODE_NEGOTIATED: u32 = 4 << 13;
pub const LINKS: Register = at(0x0_42a4);
pub const LINKS_SPEED_SHIFT: u32 = 28;
pub const LINKS_UP: u32 = 1 << 30;
pub const AUTOC2: Register = at(0x0_42a8);
pub const AUTOC2_SERIAL: u32 = 3 << 16;
pub const AUTOC2_SERIAL_SFI: u32 = 2 << 16;
pub const AUTOC2_LINK_OFF: u32 = 7 << 28;
pub const ANLP1: Register = at(0x0_42b0);
pub const ANLP1_STATE: u32 = 0xf << 16;
pub const MMNGC: Register = at(0x0_42d0);
pub const MMNGC_VETO: u32 = 1;
pub const MANC: Register = at(0x0_5820);
pub const MANC_RECEIVES: u32 = 1 << 17;
pub const FWSM: Register = at(0x1_0148);
pub const FWSM_MODE: u32 = 7 << 1;
pub const FWSM_PASS_THROUGH: u32 = 2 << 1;
pub const FACTPS: Register = at(0x1_0150);
pub const FACTPS_MANAGEMENT_OFF: u32 = 1 << 29;
pub const CORECTL: Register = at(0x1_4f00);

/// QPRDC and MPC, which count the frames that found no buffer.
pub const MISSED: [Register; 2] = [at(0x0_1430), at(0x0_3fa0)];

pub const EEC: Register = at(0x1_0010);
pub const EEC_LOADED: u32 = 1 << 9;
pub const EERD: Register = at(0x1_0014);
pub const EERD_START: u32 = 1 << 0;
pub const EERD_DONE: u32 = 1 << 1;
pub const SEMAPHORES: Semaphores =
    Semaphores { guard: at(0x1_0140), sync: at(0x1_0160), firmware_shift: 5 };
pub const SYNC_FIRST_PHY: u32 = 1 << 1;
pub const SYNC_MAC: u32 = 1 << 3;
