//! Which registers exist, and which of their bits a driver may set.
//!
//! Those that the model acts on have a constant. The rest only keep what is written.

pub const CTRL: usize = 0x0;
pub const STATUS: usize = 0x8;
pub const ESDP: usize = 0x20;
pub const I2CCTL: usize = 0x28;
pub const EICR: usize = 0x800;
pub const EICS: usize = 0x808;
pub const EIAC: usize = 0x810;
pub const EIMS: usize = 0x880;
pub const EIMC: usize = 0x888;
pub const EIAM: usize = 0x890;
pub const GPIE: usize = 0x898;
pub const IVAR: usize = 0x900;
pub const IVAR_MISC: usize = 0xa00;
pub const EICS_EX: usize = 0xa90;
pub const EIMS_EX: usize = 0xaa0;
pub const EIMC_EX: usize = 0xab0;
pub const EIAM_EX: usize = 0xad0;
pub const RDRXCTL: usize = 0x2f00;
pub const RXCTRL: usize = 0x3000;
pub const MPC: usize = 0x3fa0;
pub const GPRC: usize = 0x4074;
pub const GPTC: usize = 0x4080;
pub const GORC: usize = 0x4088;
pub const GOTC: usize = 0x4090;
pub const ROC: usize = 0x40ac;
pub const HLREG0: usize = 0x4240;
pub const LOOPBACK: u32 = 1 << 15;
pub const MSCA: usize = 0x425c;
pub const MSRWD: usize = 0x4260;
pub const MAXFRS: usize = 0x4268;
pub const AUTOC: usize = 0x42a0;
pub const LINKS: usize = 0x42a4;
pub const AUTOC2: usize = 0x42a8;
pub const ANLP1: usize = 0x42b0;
pub const DMATXCTL: usize = 0x4a80;
pub const RXCSUM: usize = 0x5000;
pub const FCTRL: usize = 0x5080;
pub const MCSTCTRL: usize = 0x5090;
pub const MTA: usize = 0x5200;
pub const SECTXSTAT: usize = 0x8804;
pub const SECRXCTRL: usize = 0x8d00;
pub const SECRXSTAT: usize = 0x8d04;
pub const RAL: usize = 0xa200;
pub const RETA: usize = 0xeb00;
pub const RSSRK: usize = 0xeb80;
pub const MRQC: usize = 0xec80;
pub const FDIRCTRL: usize = 0xee00;
pub const FDIRCMD: usize = 0xee2c;
pub const EEC: usize = 0x10010;
pub const EERD: usize = 0x10014;
pub const SWSM: usize = 0x10140;
pub const MANC: usize = 0x5820;
pub const FWSM: usize = 0x10148;
pub const SW_FW_SYNC: usize = 0x10160;
pub const CORECTL: usize = 0x14f00;

/// Within a queue's 64 bytes, the same for both directions.
pub const BASE: usize = 0x0;
pub const LEN: usize = 0x8;
pub const HEAD: usize = 0x10;
pub const SRRCTL: usize = 0x14;
pub const TAIL: usize = 0x18;
pub const CONTROL: usize = 0x28;
pub const ENABLE: u32 = 1 << 25;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Queue {
    Receive(usize),
    Transmit(usize),
}

impl Queue {
    pub fn register(self, which: usize) -> usize {
        which
            + match self {
                Self::Receive(number @ ..64) => 0x1000 + 64 * number,
                Self::Receive(number) => 0xd000 + 64 * (number - 64),
                Self::Transmit(number) => 0x6000 + 64 * number,
            }
    }

    /// The queue whose register this is, and which of its registers.
    pub fn of(offset: usize) -> Option<(Self, usize)> {
        let queue = match offset {
            0x1000..0x2000 => Self::Receive((offset - 0x1000) / 64),
            0xd000..0xe000 => Self::Receive((offset - 0xd000) / 64 + 64),
            0x6000..0x8000 => Self::Transmit((offset - 0x6000) / 64),
            _ => return None,
        };
        Some((queue, offset % 64))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// These bits are kept, and setting any other is a violation.
    Bits(u32),
    /// These bits are kept. The others are status, which drivers write back unchanged.
    Mixed(u32),
    ReadOnly,
    /// The register is a counter, and reading clears it.
    Counter,
}

use Access::{Bits, Counter, Mixed, ReadOnly};
const ANY: Access = Bits(u32::MAX);

/// A name, the first offset, how many there are, how far apart, and the access.
#[rustfmt::skip]
const TABLE: &[(&str, usize, usize, usize, Access)] = &[
    ("CTRL", CTRL, 1, 4, Bits(0x0400_000c)), ("STATUS", STATUS, 1, 4, ReadOnly),
    ("CTRL_EXT", 0x18, 1, 4, Bits(0x1403_4000)), ("ESDP", ESDP, 1, 4, Mixed(!4)),
    ("I2CCTL", I2CCTL, 1, 4, Mixed(0xa)), ("LEDCTL", 0x200, 1, 4, ANY),
    ("EICR", EICR, 2, 8, ANY), ("EIAC", EIAC, 1, 4, ANY), ("EITR", 0x820, 24, 4, ANY),
    ("EIMS", EIMS, 3, 8, ANY), ("EITRSEL", 0x894, 1, 4, ANY), ("GPIE", GPIE, 1, 4, Bits(0xc000_f87f)),
    ("IVAR", IVAR, 64, 4, Bits(0xbfbf_bfbf)), ("IVAR_MISC", IVAR_MISC, 1, 4, Bits(0xffff)),
    ("EICS_EX", EICS_EX, 2, 4, ANY), ("EIMS_EX", EIMS_EX, 2, 4, ANY),
    ("EIMC_EX", EIMC_EX, 2, 4, ANY), ("EIAM_EX", EIAM_EX, 2, 4, ANY), ("EITR", 0x12300, 104, 4, ANY),

    ("RDBAL", 0x1000, 64, 64, Bits(!0x7f)), ("RDBAH", 0x1004, 64, 64, ANY),
    ("RDLEN", 0x1008, 64, 64, Bits(0xf_ff80)), ("DCA_RXCTRL", 0x100c, 64, 64, ANY),
    ("RDH", 0x1010, 64, 64, Bits(0xffff)), ("SRRCTL", 0x1014, 64, 64, Bits(0x1fc0_3f1f)),
    ("RDT", 0x1018, 64, 64, Bits(0xffff)), ("RXDCTL", 0x1028, 64, 64, ANY),
    ("RSCCTL", 0x102c, 64, 64, Bits(0xd)), ("QPRC", 0x1030, 32, 64, Counter),
    ("QBRC_L", 0x1034, 16, 64, Counter), ("QBRC_H", 0x1038, 16, 64, Counter),
    ("RQSMR", 0x2300, 32, 4, ANY), ("RDRXCTL", RDRXCTL, 1, 4, Mixed(!8)),
    ("RXCTRL", RXCTRL, 1, 4, Bits(3)), ("RSCDBU", 0x3028, 1, 4, ANY), ("RXPBSIZE", 0x3c00, 8, 4, Bits(0xf_fc00)),
    ("FCTTV", 0x3200, 4, 4, ANY), ("FCRTL", 0x3220, 8, 4, Bits(0x8007_fff0)),
    ("FCRTH", 0x3260, 8, 4, Bits(0x8007_fff0)), ("FCRTV", 0x32a0, 1, 4, Bits(0xffff)),
    ("PFCTOP", 0x3008, 1, 4, ANY), ("FCCFG", 0x3d00, 1, 4, Bits(0x18)),

    ("TDBAL", 0x6000, 128, 64, Bits(!0x7f)), ("TDBAH", 0x6004, 128, 64, ANY),
    ("TDLEN", 0x6008, 128, 64, Bits(0xf_ff80)), ("DCA_TXCTRL", 0x600c, 128, 64, ANY),
    ("TDH", 0x6010, 128, 64, Bits(0xffff)), ("TDT", 0x6018, 128, 64, Bits(0xffff)),
    ("TXDCTL", 0x6028, 128, 64, Bits(0x067f_7f7f)), ("QPTC", 0x6030, 16, 64, Counter),
    ("TDWBAL", 0x6038, 128, 64, Bits(0)), ("TDWBAH", 0x603c, 128, 64, Bits(0)),
    ("RTTDCS", 0x4900, 4, 4, ANY), ("TXPBTHRESH", 0x4950, 8, 4, ANY), ("RTTBCNRM", 0x4980, 2, 4, ANY),
    ("DMATXCTL", DMATXCTL, 1, 4, ANY), ("DTXMXSZRQ", 0x8100, 1, 4, Bits(0xffff)), ("MTQC", 0x8120, 1, 4, Bits(0xf)),
    ("TQSM", 0x8600, 32, 4, ANY), ("TXPBSIZE", 0xcc00, 8, 4, Bits(0xf_fc00)),

    ("MPC", MPC, 8, 4, Counter), ("a MAC counter", 0x4000, 128, 4, Counter),
    ("a queue counter", 0x8680, 80, 4, Counter), ("a pause counter", 0x3f00, 40, 4, Counter),
    ("PXON2OFFCNT", 0x3240, 8, 4, Counter), ("an FCoE counter", 0x241c, 5, 4, Counter),
    ("FCCRC", 0x5118, 1, 4, Counter), ("a DMA counter", 0x2f50, 12, 4, Counter),
    ("a flow director counter", 0xee50, 4, 4, Counter), ("MNGPTC", 0xcf90, 1, 4, Counter),

    ("PCS1G", 0x4200, 12, 4, ANY), ("HLREG0", HLREG0, 1, 4, ANY), ("MSCA", MSCA, 1, 4, ANY),
    ("MSRWD", MSRWD, 1, 4, Mixed(0xffff)), ("MAXFRS", MAXFRS, 1, 4, Bits(0xffff_0000)),
    ("MFLCN", 0x4294, 1, 4, Bits(0xfff)), ("AUTOC", AUTOC, 1, 4, ANY), ("LINKS", LINKS, 1, 4, ReadOnly),
    ("AUTOC2", AUTOC2, 1, 4, ANY), ("ANLP1", ANLP1, 2, 4, ReadOnly), ("MMNGC", 0x42d0, 1, 4, ReadOnly),
    ("LINKS2", 0x4324, 1, 4, ReadOnly), ("CORECTL", CORECTL, 1, 4, Bits(0x1_ffff)),

    ("RXCSUM", RXCSUM, 1, 4, Bits(0x3000)), ("RFCTL", 0x5008, 1, 4, ANY), ("FCTRL", FCTRL, 1, 4, Bits(0x3702)),
    ("VLNCTRL", 0x5088, 1, 4, ANY), ("MCSTCTRL", MCSTCTRL, 1, 4, Bits(7)), ("ETQF", 0x5128, 8, 4, ANY),
    ("MTA", MTA, 128, 4, ANY), ("WUC", 0x5800, 3, 8, ANY), ("MANC", MANC, 1, 4, ANY),
    ("VFTA", 0xa000, 128, 4, ANY), ("RAL", RAL, 128, 8, ANY), ("RAH", RAL + 4, 128, 8, Bits(0x8000_ffff)),
    ("MPSAR", 0xa600, 256, 4, ANY), ("PSRTYPE", 0xea00, 64, 4, ANY), ("RETA", RETA, 32, 4, Bits(0x0f0f_0f0f)),
    ("RSSRK", RSSRK, 10, 4, ANY), ("ETQS", 0xec00, 8, 4, ANY), ("MRQC", MRQC, 1, 4, Bits(0x01ff_000f)),
    ("a flow director register", FDIRCTRL, 32, 4, ANY), ("PFVLVF", 0xf100, 192, 4, ANY), ("PFUTA", 0xf400, 128, 4, ANY),

    ("SECTXCTRL", 0x8800, 1, 4, Bits(7)), ("SECTXSTAT", SECTXSTAT, 1, 4, ReadOnly), ("SECTXBUFFAF", 0x8808, 2, 8, ANY),
    ("a MACsec counter", 0x8a3c, 5, 4, Counter), ("a MACsec counter", 0x8f40, 17, 4, Counter),
    ("SECRXCTRL", SECRXCTRL, 1, 4, Bits(3)), ("SECRXSTAT", SECRXSTAT, 1, 4, ReadOnly),

    ("EEC", EEC, 1, 4, Mixed(0x77)), ("EERD", EERD, 1, 4, Bits(0xfffd)), ("SWSM", SWSM, 1, 4, Bits(3)),
    ("FWSM", FWSM, 1, 4, ReadOnly), ("FACTPS", 0x10150, 1, 4, ReadOnly),
    ("SW_FW_SYNC", SW_FW_SYNC, 1, 4, Bits(0x41f)), ("GRC", 0x10200, 1, 4, ANY),
    ("HICR", 0x15f00, 1, 4, ANY), ("FWSTS", 0x15f0c, 1, 4, Mixed(0)), ("DCA_CTRL", 0x11074, 1, 4, ANY),
    ("PFVML2FLT", 0xf000, 64, 4, ANY), ("PFDTXGSWC", 0x8220, 1, 4, Bits(0)), ("PFVTCTL", 0x51b0, 1, 4, Bits(0)), ("a time-stamp register", 0x8c00, 8, 4, ANY),
    ("TSYNCRXCTL", 0x5188, 1, 4, ANY), ("RXMTRL", 0x5120, 1, 4, ANY), ("RXSTMPH", 0x51a4, 1, 4, ReadOnly),
    ("GCR", 0x11000, 1, 4, ANY), ("GCR_EXT", 0x11050, 1, 4, ANY),
];

/// The 82598's offsets that still work: the first, the length, the real first, and its stride.
const ALIASES: [(usize, usize, usize, usize); 7] = [
    (0x2100, 16, 0x1014, 64),
    (0x2200, 16, 0x100c, 64),
    (0x5400, 32, RAL, 4),
    (0x5480, 16, 0xea00, 4),
    (0x5818, 1, MRQC, 4),
    (0x5c00, 32, RETA, 4),
    (0x5c80, 10, RSSRK, 4),
];

/// The offset at which a register is kept, its name, and its access.
pub fn find(offset: usize) -> Option<(usize, &'static str, Access)> {
    let alias =
        ALIASES.iter().find(|&&(first, count, ..)| (first..first + 4 * count).contains(&offset));
    let offset =
        alias.map_or(offset, |&(first, _, real, stride)| real + (offset - first) / 4 * stride);
    // The upper 64 receive queues are laid out as the lower.
    let like = if (0xd000..0xe000).contains(&offset) { offset - 0xc000 } else { offset };
    let &(name, .., access) = TABLE.iter().find(|&&(_, first, count, stride, _)| {
        like.checked_sub(first).is_some_and(|past| past % stride == 0 && past / stride < count)
    })?;
    Some((offset, name, access))
}
