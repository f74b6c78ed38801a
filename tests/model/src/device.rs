//! The NIC's state, and what reading and writing a register does to it.

use std::time::{Duration, Instant};

use crate::{
    Kind, MAC, Memory, Rule, Violation,
    config::Config,
    eeprom::Eeprom,
    interrupts::{Interrupts, LINK_CHANGED},
    registers::{self, *},
    require,
    sfp::Module,
    transmit::TxQueue,
};

const MASTER_DISABLE: u32 = 1 << 2;
const LINK_RESET: u32 = 1 << 3;
const RESETS: u32 = LINK_RESET | 1 << 26;
const LASER_OFF: u32 = 1 << 3;
const MASTER_ENABLED: u32 = 1 << 19;
const AUTO_READ_DONE: u32 = 1 << 9;
const DMA_INIT_DONE: u32 = 1 << 3;
const MODULE_PRESENT: u32 = 1 << 2;
const RESTART_NEGOTIATION: u32 = 1 << 12;
const LINK_UP_10G: u32 = 0xf000_0000;
const MDI_COMMAND: u32 = 1 << 30;
const PHY_0_SEMAPHORE: u32 = 1 << 1;

/// The default delay of a ready bit, so that no driver sees one at once.
const SETTLING: Duration = Duration::from_millis(1);
const NEGOTIATION: Duration = Duration::from_millis(30);

/// Something that goes wrong on purpose.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The cable is out.
    Unplugged,
    /// The SFP+ cage is empty. It has lost its set-up, and reports a link by crosstalk.
    EmptyCage,
    /// The firmware holds every semaphore.
    BusyFirmware,
    /// One bit of the EEPROM is wrong.
    DamagedEeprom,
    /// The NIC has dropped off the bus, and reads as all ones.
    Vanished,
    /// The ready bits of the register at this offset are never set.
    Stuck(usize),
}

/// Register bits that will change after a delay.
struct Pending {
    offset: usize,
    mask: u32,
    value: u32,
    reads_left: u8,
    due: Instant,
}

/// The model of one port.
pub struct Model {
    /// The memory that the IOMMU lets the NIC reach.
    pub memory: Memory,
    /// The rules that were broken, for the caller to take.
    pub violations: Vec<Violation>,
    /// The frames that the NIC put on the wire, for the caller to take.
    pub sent: Vec<Vec<u8>>,
    /// The MSI-X vectors that the NIC signalled, for the caller to take.
    pub signalled: Vec<u32>,
    pub(crate) config: Config,
    pub(crate) interrupts: Interrupts,
    pub(crate) tx_queues: Vec<TxQueue>,
    /// A ready bit shows on the third read, or after this long.
    pub settling: Duration,
    /// Whether a management controller shares the port.
    pub has_bmc: bool,
    /// How often the driver has taken down a link that was up.
    pub link_losses: usize,
    kind: Kind,
    fault: Option<Fault>,
    values: Vec<u32>,
    pending: Vec<Pending>,
    eeprom: Eeprom,
    module: Module,
    /// What was written to CORECTL since the last reset.
    analog_setup: Vec<u16>,
    negotiated_at: Instant,
}

impl Model {
    /// A NIC that has just been switched on.
    pub fn new(kind: Kind) -> Self {
        let mut model = Self {
            memory: Memory::default(),
            violations: Vec::new(),
            sent: Vec::new(),
            signalled: Vec::new(),
            config: Config::new(kind),
            interrupts: Interrupts::default(),
            tx_queues: Vec::new(),
            settling: SETTLING,
            has_bmc: false,
            link_losses: 0,
            kind,
            fault: None,
            values: Vec::new(),
            pending: Vec::new(),
            eeprom: Eeprom::new(),
            module: Module::default(),
            analog_setup: Vec::new(),
            negotiated_at: Instant::now(),
        };
        model.power_on();
        model
    }

    /// Resets everything but the configuration space, as a function-level reset does.
    pub fn power_on(&mut self) {
        self.values = vec![0; 0x2_0000 / 4];
        self.analog_setup.clear();
        let (autoc, autoc2) =
            if self.kind == Kind::Sfp { (0x6180, 2 << 16) } else { (0xc001_8080, 0) };
        self.set(AUTOC, autoc);
        self.set(AUTOC2, autoc2);
        self.restart_negotiation();
        self.reset();
    }

    /// Semaphores and the link's settings outlast a reset.
    fn reset(&mut self) {
        let kept = [SWSM, SW_FW_SYNC, AUTOC, AUTOC2].map(|offset| (offset, self.get(offset)));
        self.values.fill(0);
        self.pending.clear();
        (self.interrupts, self.tx_queues) = (Interrupts::default(), vec![TxQueue::default(); 128]);
        let [a, b, c, d, e, f] = MAC;
        let defaults = [
            (STATUS, MASTER_ENABLED),
            (I2CCTL, 0xf),
            (HLREG0, 0x0801_2ffb),
            (MAXFRS, 1518 << 16),
            (RDRXCTL, 2),
            (0x3c00, 512 << 10),
            (EEC, 0x2502),
            (FWSM, 1 << 15),
            (MSRWD, 0xffff_0000),
            (SECTXSTAT, 3),
            (SECRXSTAT, 2),
            (RAL, u32::from_le_bytes([a, b, c, d])),
            (RAL + 4, u32::from_le_bytes([e, f, 0, 0x80])),
        ];
        for (offset, value) in kept.into_iter().chain(defaults) {
            self.set(offset, value);
        }
        (0..128).for_each(|number| self.set(Queue::Receive(number).register(SRRCTL), 0x402));
        self.set_later(EEC, AUTO_READ_DONE, AUTO_READ_DONE);
        self.set_later(RDRXCTL, DMA_INIT_DONE, DMA_INIT_DONE);
    }

    fn restart_negotiation(&mut self) {
        self.link_losses += usize::from(self.link_is_up());
        self.negotiated_at = Instant::now() + NEGOTIATION;
    }

    /// Starts a fault, or ends it.
    pub fn inject(&mut self, fault: Option<Fault>) {
        self.fault = fault;
        if fault == Some(Fault::EmptyCage) {
            self.analog_setup.clear();
        }
        self.tick();
    }

    /// Lets time pass. Call it often.
    pub fn tick(&mut self) {
        let (now, fault) = (Instant::now(), self.fault);
        let is_due = |it: &mut Pending| {
            (it.reads_left == 0 || it.due <= now) && fault != Some(Fault::Stuck(it.offset))
        };
        for Pending { offset, mask, value, .. } in self.pending.extract_if(.., is_due) {
            self.values[offset / 4] = self.values[offset / 4] & !mask | value;
        }
        let serial = self.get(AUTOC) >> 13 & 7 == 3;
        let set_up = match self.kind {
            Kind::Backplane => !serial,
            Kind::Sfp => serial && self.analog_setup.ends_with(&Eeprom::CABLE_SETUP),
        };
        let forced = self.get(AUTOC) & 1 != 0;
        let up = forced || set_up && self.negotiated_at <= now && fault != Some(Fault::Unplugged);
        if up != self.link_is_up() {
            self.set(LINKS, if up { LINK_UP_10G } else { 0 });
            self.interrupts.others |= LINK_CHANGED;
        }
        let delivered = self.deliver_interrupts();
        self.record(delivered);
    }

    /// Whether the NIC would write an arriving frame into memory.
    pub fn is_receiving(&self) -> bool {
        self.get(RXCTRL) & 1 != 0
    }

    pub(crate) fn link_is_up(&self) -> bool {
        self.get(LINKS) != 0
    }

    /// Reads from the registers' BAR.
    pub fn read(&mut self, offset: usize, bytes: &mut [u8]) {
        let value = self
            .locate(offset, bytes.len())
            .map(|(offset, _, access)| self.read_register(offset, access));
        bytes.fill(if self.fault == Some(Fault::Vanished) { 0xff } else { 0 });
        if let Some(value) = self.record(value).filter(|_| self.fault != Some(Fault::Vanished)) {
            bytes.copy_from_slice(&value.to_le_bytes());
        }
    }

    /// Writes to the registers' BAR.
    pub fn write(&mut self, offset: usize, bytes: &[u8]) {
        let found = self.locate(offset, bytes.len());
        if let (Some((offset, name, access)), Ok(bytes)) = (self.record(found), bytes.try_into())
            && self.fault != Some(Fault::Vanished)
        {
            let value = u32::from_le_bytes(bytes);
            let (kept, allowed) = match access {
                Access::Bits(bits) => (bits, bits),
                Access::Mixed(bits) => (bits, u32::MAX),
                Access::ReadOnly | Access::Counter => (0, 0),
            };
            self.record(require(value & !allowed == 0, Rule::ReservedBits, || {
                format!("{name} {:#x}", value & !allowed)
            }));
            let done = self.write_register(offset, self.get(offset) & !kept | value & kept);
            self.record(done);
            self.tick();
        }
    }

    fn locate(
        &mut self,
        offset: usize,
        len: usize,
    ) -> Result<(usize, &'static str, Access), Violation> {
        self.tick();
        let found = registers::find(offset).filter(|_| len == 4 && offset.is_multiple_of(4));
        let found = found
            .ok_or_else(|| Violation(Rule::UnknownRegister, format!("{offset:#x}, {len} bytes")))?;
        require(self.config.memory_enabled(), Rule::Order, || {
            format!("{} with memory access off", found.1)
        })?;
        let resetting = self.get(CTRL) & RESETS != 0 && ![CTRL, STATUS].contains(&offset);
        require(!resetting, Rule::Order, || format!("{} during a reset", found.1))?;
        Ok(found)
    }

    fn read_register(&mut self, offset: usize, access: Access) -> u32 {
        self.pending
            .iter_mut()
            .filter(|it| it.offset == offset)
            .for_each(|it| it.reads_left = it.reads_left.saturating_sub(1));
        let value = self.read_interrupt_register(offset).unwrap_or(self.get(offset));
        match offset {
            _ if access == Access::Counter => self.set(offset, 0),
            // Reading the semaphore acquires it.
            SWSM => self.set(SWSM, value | 1),
            // The firmware passes packets through, and receives those of the controller.
            FWSM if self.has_bmc => return value | 2 << 1,
            MANC if self.has_bmc => return value | 1 << 17,
            SW_FW_SYNC if self.fault == Some(Fault::BusyFirmware) => return value | 0x3e0,
            EERD if self.fault == Some(Fault::DamagedEeprom) && value & 0xfffc == 4 => {
                return value ^ 1 << 16;
            }
            LINKS if self.fault == Some(Fault::EmptyCage) => return LINK_UP_10G,
            ESDP if self.fault == Some(Fault::EmptyCage) => {}
            ESDP if self.kind == Kind::Sfp => return value | MODULE_PRESENT,
            I2CCTL => {
                return value & 0xa
                    | (value >> 1 & 1)
                    | u32::from(value & 8 != 0 && !self.module.pulls_low) << 2;
            }
            _ => {}
        }
        value
    }

    fn write_register(&mut self, offset: usize, value: u32) -> Result<(), Violation> {
        if self.write_interrupt_register(offset, value) {
            return Ok(());
        }
        if let Some((queue, which)) = Queue::of(offset) {
            return self.write_queue_register(queue, which, value);
        }
        let old = self.get(offset);
        self.set(offset, value);
        match offset {
            CTRL if value & RESETS != 0 => {
                let mastering = self.get(STATUS) & MASTER_ENABLED != 0 && self.get(RXCTRL) & 1 != 0;
                if value & LINK_RESET != 0 {
                    self.restart_negotiation();
                }
                self.reset();
                self.set(CTRL, value & RESETS);
                self.set_later(CTRL, RESETS, 0);
                require(!mastering, Rule::Order, || {
                    "a reset while the NIC may be writing to memory".into()
                })?;
            }
            CTRL => self.set_later(
                STATUS,
                MASTER_ENABLED,
                if value & MASTER_DISABLE == 0 { MASTER_ENABLED } else { 0 },
            ),
            EERD if value & 1 != 0 => {
                self.set_later(
                    EERD,
                    0xffff_0002,
                    u32::from(self.eeprom.word(value as usize >> 2 & 0x3fff)) << 16 | 2,
                );
                self.set(EERD, value & 0xfffc);
            }
            EEC => {
                // A request for the pins is granted at once.
                let granted = value & 0x40 != 0;
                let output =
                    self.eeprom.step(granted && value & 2 == 0, value & 1 != 0, value & 4 != 0);
                self.set(
                    EEC,
                    value & !0x88 | u32::from(granted) << 7 | u32::from(output == Some(true)) << 3,
                );
                require(output.is_some(), Rule::NotModelled, || "writing to the EEPROM".into())?;
            }
            SWSM => require(value & 2 == 0 || old & 1 != 0, Rule::Semaphore, || {
                "SWESMBI without SMBI".into()
            })?,
            SW_FW_SYNC => require(self.get(SWSM) & 2 != 0, Rule::Semaphore, || {
                "SW_FW_SYNC without SWESMBI".into()
            })?,
            I2CCTL if self.kind == Kind::Sfp => {
                if self.fault != Some(Fault::EmptyCage) {
                    self.module.step(value & 2 != 0, value & 8 != 0);
                }
                require(self.get(SW_FW_SYNC) & PHY_0_SEMAPHORE != 0, Rule::Semaphore, || {
                    "I2C without the PHY's semaphore".into()
                })?;
            }
            CORECTL => self.analog_setup.extend(u16::try_from(value)),
            AUTOC if value & RESTART_NEGOTIATION != 0 => {
                self.set(AUTOC, value & !RESTART_NEGOTIATION);
                self.set_later(ANLP1, 0xf_0000, 0x1_0000);
                self.restart_negotiation();
            }
            ESDP if value & !old & LASER_OFF != 0 => {
                self.link_losses += usize::from(self.link_is_up())
            }
            // No PHY answers, so every read gives ones.
            MSCA => self.set_later(MSCA, MDI_COMMAND, 0),
            SECRXCTRL => self.set_later(SECRXSTAT, 1, value >> 1 & 1),
            FDIRCTRL => self.set_later(FDIRCTRL, 8, 8),
            FDIRCMD => self.set(FDIRCMD, value & !3),
            RXCTRL if value & !old & 1 != 0 => {
                require(self.get(RDRXCTL) & DMA_INIT_DONE != 0, Rule::Order, || {
                    "reception before DMA was ready".into()
                })?;
                require(self.get(SECRXSTAT) & 1 != 0, Rule::Order, || {
                    "reception enabled without draining the security block".into()
                })?;
            }
            _ => {}
        }
        Ok(())
    }

    fn write_queue_register(
        &mut self,
        queue: Queue,
        which: usize,
        value: u32,
    ) -> Result<(), Violation> {
        let (offset, control) = (queue.register(which), queue.register(CONTROL));
        let enabled = self.get(control) & ENABLE != 0;
        let starting = self.pending.iter().any(|it| it.offset == control && it.value != 0);
        let order = |holds, what| require(holds, Rule::Order, || format!("{queue:?}: {what}"));
        if which == CONTROL {
            self.set(offset, value & !ENABLE | self.get(offset) & ENABLE);
            self.set_later(offset, ENABLE, value & ENABLE);
            if value & ENABLE != 0 && !enabled {
                self.set(queue.register(HEAD), 0);
                if let Queue::Transmit(number) = queue {
                    self.tx_queues[number].restart();
                }
                require(self.ring_len(queue) > 0, Rule::Ring, || {
                    format!("{queue:?} is enabled with no ring")
                })?;
                order(
                    matches!(queue, Queue::Receive(_)) || self.get(DMATXCTL) & 1 != 0,
                    "enabled before DMATXCTL",
                )?;
            }
            return Ok(());
        }
        let old = self.get(offset);
        self.set(offset, value);
        match which {
            ..=LEN | HEAD if old != value => order(!enabled, "its ring was changed while it ran"),
            TAIL if enabled || starting => {
                order(enabled, "its tail was moved before it was ready")?;
                require(value < self.ring_len(queue), Rule::Ring, || {
                    format!("{queue:?}: its tail is outside its ring")
                })?;
                if let Queue::Transmit(number) = queue { self.transmit(number) } else { Ok(()) }
            }
            TAIL => order(value == 0, "its tail was moved while it was off"),
            _ => Ok(()),
        }
    }

    /// The length of a queue's ring, in descriptors.
    pub(crate) fn ring_len(&self, queue: Queue) -> u32 {
        self.get(queue.register(LEN)) / 16
    }

    /// The bus address of a descriptor.
    pub(crate) fn descriptor(&self, queue: Queue, index: u32) -> u64 {
        let [low, high] = [BASE, BASE + 4].map(|which| u64::from(self.get(queue.register(which))));
        (high << 32 | low).wrapping_add(16 * u64::from(index))
    }

    pub(crate) fn require_bus_master(&self) -> Result<(), Violation> {
        let allowed = self.config.is_bus_master() && self.get(CTRL) & MASTER_DISABLE == 0;
        require(allowed, Rule::BusMaster, || {
            "there is work for a NIC that may not reach memory".into()
        })
    }

    pub(crate) fn get(&self, offset: usize) -> u32 {
        self.values[offset / 4]
    }

    pub(crate) fn set(&mut self, offset: usize, value: u32) {
        self.values[offset / 4] = value;
    }

    pub(crate) fn count(&mut self, offset: usize, amount: usize) {
        self.set(
            offset,
            self.get(offset).saturating_add(u32::try_from(amount).unwrap_or(u32::MAX)),
        );
    }

    fn set_later(&mut self, offset: usize, mask: u32, value: u32) {
        self.pending.retain(|it| (it.offset, it.mask) != (offset, mask));
        self.pending.push(Pending {
            offset,
            mask,
            value,
            reads_left: 2,
            due: Instant::now() + self.settling,
        });
    }

    pub(crate) fn record<T>(&mut self, result: Result<T, Violation>) -> Option<T> {
        result.map_err(|violation| self.violations.push(violation)).ok()
    }
}
