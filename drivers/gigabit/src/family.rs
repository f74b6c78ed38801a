//! The device IDs, and each step in which the families differ.

use core::time::Duration;

use pinnace_dma::{Mac, PciId};
use pinnace_intel::{Hardware, Registers, Result, VENDOR};

use crate::registers::*;

/// A kind of NIC. The last three are igb.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    E1000,
    E1000e,
    I82576,
    I350,
    I210,
}

/// The registers that clear, unmask and mask a NIC's interrupt causes.
pub struct InterruptRegisters {
    pub clear: Register,
    pub unmask: Register,
    pub mask: Register,
    /// The causes for a descriptor that was sent, and for a frame that was received.
    pub causes: [u32; 2],
}

impl Family {
    /// The family of a PCI device. Only copper ports are supported.
    pub fn of(PciId { vendor, device }: PciId) -> Option<Self> {
        Some(match device {
            _ if vendor != VENDOR => return None,
            0x100e | 0x100f => Self::E1000,
            0x10d3 | 0x10f6 => Self::E1000e,
            0x10c9 | 0x10e8 | 0x150a | 0x1526 => Self::I82576,
            0x1521 => Self::I350,
            0x1533 | 0x1539 | 0x157b => Self::I210,
            _ => return None,
        })
    }

    pub fn is_igb(self) -> bool {
        !matches!(self, Self::E1000 | Self::E1000e)
    }

    /// Whether the NIC may segment a frame. The 8254x cannot segment IPv6, and the 82574 can hang if
    /// it segments below 1 Gbit/s.
    pub fn segments(self, is_ipv6: bool, is_gigabit: bool) -> bool {
        match self {
            Self::E1000 => !is_ipv6,
            Self::E1000e => is_gigabit,
            _ => true,
        }
    }

    pub fn interrupt_registers(self) -> InterruptRegisters {
        let ([clear, unmask, mask], causes) = match self {
            Self::E1000 => ([ICR, IMS, IMC], e1000::CAUSES),
            Self::E1000e => ([ICR, IMS, IMC], e1000e::CAUSES),
            _ => ([igb::EICR, igb::EIMS, igb::EIMC], [igb::VECTOR_0; 2]),
        };
        InterruptRegisters { clear, unmask, mask, causes }
    }

    /// Makes sure that no DMA is under way, once the rings are off. The 8254x cannot confirm that.
    pub fn end_dma<R: Registers>(self, hardware: &Hardware<R>) -> Result<()> {
        if self == Self::E1000 {
            return Ok(());
        }
        hardware.modify(CTRL, 0, CTRL_MASTER_DISABLE)?;
        hardware.wait_clear("end its DMA", STATUS, STATUS_MASTERING)
    }

    /// Waits until the NIC has loaded its settings after a reset, and sets what they leave out.
    pub fn finish_reset<R: Registers>(self, hardware: &Hardware<R>) -> Result<()> {
        if self == Self::E1000 {
            hardware.pause(Duration::from_millis(5));
            hardware.write(e1000::TIPG, e1000::TIPG_COPPER);
            hardware.modify(TCTL, e1000::TCTL_DISTANCE, e1000::TCTL_DISTANCE_FULL_DUPLEX)?;
            return hardware.modify(e1000::MANC, e1000::MANC_ANSWER_ARP, 0);
        }
        if self.is_igb() {
            // One that has no EEPROM, or is emulated, never says that it has loaded it.
            hardware.pause(Duration::from_millis(20));
        } else {
            hardware.wait_set("load its EEPROM", EECD, EECD_LOADED)?;
        }
        hardware.modify(CTRL_EXT, 0, CTRL_EXT_DRIVER_LOADED)?;
        if self == Self::E1000e {
            // The PHY reads its own settings afterwards.
            hardware.pause(Duration::from_millis(25));
            hardware.write(e1000e::IVAR, e1000e::IVAR_VECTOR_0);
            hardware.write(e1000e::EIAC, e1000e::CAUSES[0] | e1000e::CAUSES[1]);
            return e1000e::FIXED_BITS
                .into_iter()
                .try_for_each(|(at, clear, set)| hardware.modify(at, clear, set));
        }
        hardware.write(igb::EIMC, u32::MAX);
        hardware.write(igb::GPIE, igb::GPIE_MSI_X);
        hardware.write(igb::IVAR, igb::IVAR_VECTOR_0);
        hardware.write(igb::EITR, igb::EITR_LEAST);
        hardware.write(igb::EIAC, igb::VECTOR_0);
        hardware.write(RECEIVE.control, 0);
        hardware.write(TRANSMIT.control, 0);
        hardware.write(igb::SRRCTL, igb::SRRCTL_ONE_BUFFER);
        hardware.modify(igb::RFCTL, 0, igb::RFCTL_SKIP_IPV6_EXTENSIONS)?;
        if self == Self::I82576 {
            Ok(())
        } else {
            hardware.modify(igb::PHPM, igb::PHPM_DISCONNECT, 0)
        }
    }

    /// The factory's MAC address. Not every emulated 8254x loads it into the filter after a reset.
    pub fn factory_address<R: Registers>(self, hardware: &Hardware<R>) -> Result<Option<Mac>> {
        let loaded = hardware.first_address(&ADDRESSES)?;
        if loaded.is_some() || self != Self::E1000 {
            return Ok(loaded);
        }
        let mut mac = [0; 6];
        for (word, bytes) in (0..).zip(mac.chunks_exact_mut(2)) {
            hardware.write(e1000::EERD, word << e1000::EERD_ADDRESS_SHIFT | e1000::EERD_START);
            let value = hardware.wait_set("read its EEPROM", e1000::EERD, e1000::EERD_DONE)?;
            bytes.copy_from_slice(&value.to_le_bytes()[2..]);
        }
        Ok(Some(Mac(mac)).filter(|it| !it.is_multicast() && mac != [0; 6]))
    }

    /// Turns a ring on. Only igb has a switch for each ring.
    pub fn enable_ring<R: Registers>(self, hardware: &Hardware<R>, ring: &Ring) -> Result<()> {
        if self.is_igb() {
            hardware.write(ring.control, igb::QUEUE_THRESHOLDS | igb::QUEUE_ENABLE);
            hardware.wait_set("start a queue", ring.control, igb::QUEUE_ENABLE)?;
        }
        Ok(())
    }

    /// Does `work` while the firmware leaves the PHY alone.
    pub fn with_phy<R: Registers, T>(
        self,
        hardware: &Hardware<R>,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        match self {
            Self::E1000 => work(),
            Self::E1000e => {
                let (register, bit) = (e1000e::EXTCNF_CTRL, e1000e::EXTCNF_OWN_PHY);
                let owned = hardware.wait("give up a semaphore", || {
                    hardware.modify(register, 0, bit)?;
                    Ok((hardware.read(register)? & bit != 0).then_some(()))
                });
                let outcome = owned.and_then(|()| work());
                hardware.modify(register, bit, 0).and(outcome)
            }
            _ => {
                let port = hardware.read(STATUS)? >> STATUS_PORT_SHIFT & 3;
                hardware.with_semaphore(&igb::SEMAPHORES, igb::SYNC_PHYS[port as usize], work)
            }
        }
    }
}
