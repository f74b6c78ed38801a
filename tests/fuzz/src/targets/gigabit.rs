//! Fuzzes the e1000, e1000e and igb drivers with a NIC that writes anything into its descriptors.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc, time::Instant};

use pinnace_dma::{Nic, PciId, Register, Registers, Rss};
use pinnace_gigabit::Gigabit;
use pinnace_rig::memory;

use super::ixgbe::{ring, run_link};
use crate::Input;

const LEN: usize = 128 << 10;
/// The registers with the addresses of the receive ring and the transmit ring.
const RINGS: [usize; 2] = [0x2800, 0x3800];

/// Registers that keep what is written, and on which every step is finished at once.
#[derive(Clone, Default)]
struct Obliging(Rc<RefCell<BTreeMap<usize, u32>>>);

impl Registers<LEN> for Obliging {
    fn read(&self, register: Register<LEN>) -> u32 {
        let value = self.0.borrow().get(&register.offset()).copied().unwrap_or(0);
        match register.offset() {
            // The reset is over, the link is up, the EEPROM is read, the PHY answers, and there is an address.
            0x00 => value & !(1 << 26),
            0x08 => 0x83,
            0x10 => 1 << 9,
            0x20 => 1 << 28,
            0x5400 => 2,
            _ => value,
        }
    }

    fn write(&self, register: Register<LEN>, value: u32) {
        self.0.borrow_mut().insert(register.offset(), value);
    }
}

pub fn run(input: &mut Input<'_>) {
    let id = PciId {
        vendor: 0x8086,
        device: [0x100e, 0x10d3, 0x10c9][usize::from(input.take::<u8>() % 3)],
    };
    let ((mut memory, file), registers, start) = (memory(), Obliging::default(), Instant::now());
    // The clock runs fast, so that the driver's pauses take no time.
    let nic =
        Gigabit::open(id, registers.clone(), Box::new(move || start.elapsed() * 1000)).unwrap();
    let link = Box::new(nic).start(&mut memory, &Rss::NONE).unwrap();
    run_link(link, RINGS.map(|at| ring(&registers, at)), &file, input);
}

pub fn seeds() -> Vec<Vec<u8>> {
    let steps = super::ixgbe::seeds().concat();
    (0..3).map(|family| [&[family], &steps[..]].concat()).collect()
}
