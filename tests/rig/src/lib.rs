//! The ixgbe driver joined to the 82599 model in one process.
//!
//! A test makes DMA [`memory`], makes a [`Rig`] that reaches it, and has the driver
//! [open](Rig::open) the rig. The rig stands in for the registers, and can inject a [`Mistake`] to
//! show that the model catches it.

#![deny(unsafe_code)]
#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

use std::{
    cell::{Cell, RefCell, RefMut},
    fs::File,
    os::fd::AsFd,
    rc::Rc,
    thread,
    time::Duration,
};

use pinnace_dma::{DmaMemory, Nic, NicError, Register, Registers, Rss};
use pinnace_ixgbe::{Ixgbe, IxgbeLink, Medium, REGISTERS_LEN};
use pinnace_linux::{Mmap, sealed_memory};
use pinnace_model::Kind;

/// The bus address of the memory.
pub const BUS: u64 = 3 << 32;
const MEMORY_LEN: usize = 16 << 20;

/// A driver's mistake with the register at an offset.
#[derive(Clone, Copy, Debug)]
pub enum Mistake {
    /// The register is never written.
    Skip(usize),
    /// The driver does not wait for the register, which seems to have this value.
    Assume(usize, u32),
    /// These bits of the register are written inverted.
    Flip(usize, u32),
    /// The register is written one too high.
    OneMore(usize),
}

/// A model, as its driver and a test see it.
#[derive(Clone)]
pub struct Rig {
    model: Rc<RefCell<pinnace_model::Model>>,
    kind: Kind,
    mistake: Option<Mistake>,
    /// The driver's clock, which advances whenever it is read.
    pub clock: Rc<Cell<Duration>>,
    /// Set by the benchmark while it runs the fast paths.
    pub counting: Rc<Cell<bool>>,
}

/// DMA memory, and the file through which a model of a device reaches it.
///
/// Whoever holds the file plays the device, and is trusted as far as a device is: it must
/// not write a buffer while the test holds a reference to that buffer's bytes.
#[expect(unsafe_code, reason = "DMA memory is made from a raw mapping")]
pub fn memory() -> (DmaMemory, File) {
    let file = sealed_memory("pinnace-dma", MEMORY_LEN as u64).unwrap();
    let mapped = Mmap::shared(file.as_fd(), 0, MEMORY_LEN).unwrap();
    // SAFETY: the mapping is new and cannot shrink, and only the device has the file.
    (unsafe { DmaMemory::mapped(mapped.base(), MEMORY_LEN, BUS, mapped) }, file.into())
}

impl Rig {
    /// A NIC as a tender leaves it: a bus master that reaches `file`, with MSI-X on.
    pub fn new(kind: Kind, file: &File, mistake: Option<Mistake>) -> Self {
        let mut model = pinnace_model::Model::new(kind);
        model.memory.map(BUS..BUS + MEMORY_LEN as u64, file.try_clone().unwrap(), 0, true).unwrap();
        model.write_config(4, &[6]);
        model.write_config(0x73, &[0x80]);
        Self {
            model: Rc::new(model.into()),
            kind,
            mistake,
            clock: Rc::default(),
            counting: Rc::default(),
        }
    }

    /// The model.
    pub fn model(&self) -> RefMut<'_, pinnace_model::Model> {
        self.model.borrow_mut()
    }

    /// Opens the model with the driver.
    pub fn open(&self) -> Result<Ixgbe<Self>, NicError> {
        let medium = if self.kind == Kind::Sfp { Medium::Sfp } else { Medium::Backplane };
        let clock = Rc::clone(&self.clock);
        Ixgbe::open(
            self.clone(),
            medium,
            Box::new(move || clock.replace(clock.get() + Duration::from_micros(100))),
        )
    }

    /// Opens the model with the driver, and waits for its link.
    pub fn connect(&self) -> Ixgbe<Self> {
        let mut nic = self.open().unwrap();
        await_link(&mut nic);
        nic
    }

    /// Opens the model, waits for its link, and starts it with one receive queue.
    pub fn link(&self, memory: &mut DmaMemory) -> IxgbeLink<Self> {
        IxgbeLink::start(self.connect(), memory, &Rss::NONE).unwrap()
    }

    /// The benchmark leaves this function, by its name, out of its count. Outside the
    /// fast paths nothing is counted, and entering it would start the count.
    #[inline(never)]
    fn model_takes_tail(&self, offset: usize, value: u32) {
        self.write_to_model(offset, value);
    }

    fn write_to_model(&self, offset: usize, value: u32) {
        let value = match self.mistake {
            Some(Mistake::Skip(at)) if at == offset => return,
            Some(Mistake::Flip(at, bits)) if at == offset => value ^ bits,
            Some(Mistake::OneMore(at)) if at == offset && value != 0 => value + 1,
            _ => value,
        };
        self.model().write(offset, &value.to_le_bytes());
    }
}

/// Waits until the link is up.
pub fn await_link(nic: &mut dyn Nic) {
    for _ in 0..10_000 {
        if nic.poll_link().unwrap().is_up() {
            return;
        }
        thread::sleep(Duration::from_millis(5));
    }
    panic!("the link never came up");
}

impl Registers<REGISTERS_LEN> for Rig {
    fn read(&self, register: Register<REGISTERS_LEN>) -> u32 {
        let mut bytes = [0; 4];
        match self.mistake {
            Some(Mistake::Assume(at, value)) if at == register.offset() => return value,
            _ => self.model().read(register.offset(), &mut bytes),
        }
        u32::from_le_bytes(bytes)
    }

    #[inline]
    fn write(&self, register: Register<REGISTERS_LEN>, value: u32) {
        if self.counting.get() {
            self.model_takes_tail(register.offset(), value);
        } else {
            self.write_to_model(register.offset(), value);
        }
    }
}

/// A frame of `len` bytes that is not IP, and whose payload repeats `number`.
pub fn frame(to: [u8; 6], number: u16, len: usize) -> Vec<u8> {
    let head = [&to[..], &[2; 6], &[0x88, 0xb5]].concat();
    head.into_iter().chain(number.to_be_bytes().into_iter().cycle()).take(len).collect()
}
