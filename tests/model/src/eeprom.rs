//! The EEPROM's words: as many as drivers look at, with a checksum that holds.

const CHECKSUM: usize = 0x3f;
const SUM: u16 = 0xbaba;
const END: u16 = 0xffff;

const READ: u32 = 0x03;
const READ_STATUS: u32 = 0x05;

pub struct Eeprom {
    words: Vec<u16>,
    /// The state of the SPI pins: the clock, its rising edges since chip select, and the first 24
    /// bits in.
    clock: bool,
    edges: usize,
    request: u32,
}

impl Eeprom {
    /// What a driver must copy to CORECTL before a passive cable links. The values are made up.
    pub const CABLE_SETUP: [u16; 3] = [0x1234, 0x2345, 0x3456];

    pub fn new() -> Self {
        let mut words = vec![END; 0x400];
        let mut put =
            |at: usize, values: &[u16]| words[at..at + values.len()].copy_from_slice(values);
        // The signature, and a pointer to a section that the checksum covers.
        put(0x00, &[0x0040, 0, 0, 0x100]);
        put(0x100, &[2, 0x1111, 0x2222]);
        // The firmware's pointer, which leads by way of a second one to its version.
        put(0x0f, &[0x140]);
        put(0x144, &[0x150]);
        put(0x157, &[6]);
        // The list of kinds of module, each with its set-up. 3 is a passive cable on port 0.
        put(0x2b, &[0x180, 0]);
        put(0x180, &[0, 5, 0x1a0, 3, 0x190, END]);
        put(0x190, &[0]);
        put(0x191, &Self::CABLE_SETUP);
        put(0x1a0, &[0, 0x7777]);
        let covered = words[..CHECKSUM].iter().chain(&words[0x101..=0x102]);
        words[CHECKSUM] = covered.fold(SUM, |left, &word| left.wrapping_sub(word));
        Self { words, clock: false, edges: 0, request: 0 }
    }

    /// Takes the levels of the input pins, and returns that of the output. `None` for a command
    /// that does not read.
    pub fn step(&mut self, selected: bool, clock: bool, data: bool) -> Option<bool> {
        if !selected {
            (self.edges, self.request) = (0, 0);
        } else if clock && !self.clock {
            if self.edges < 24 {
                self.request |= u32::from(data) << (23 - self.edges);
            }
            self.edges += 1;
        }
        self.clock = clock;
        match (self.request >> 16, self.edges.checked_sub(25)) {
            (READ, Some(bit)) => {
                let address = (self.request as usize & 0xffff) + bit / 8;
                Some(self.word(address / 2).to_le_bytes()[address % 2] << (bit % 8) & 0x80 != 0)
            }
            (READ | READ_STATUS, _) => Some(false),
            _ => (self.edges < 8).then_some(false),
        }
    }

    pub fn word(&self, address: usize) -> u16 {
        self.words.get(address).copied().unwrap_or(END)
    }
}
