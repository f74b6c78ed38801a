//! A passive SFP+ cable, as an I2C device that is driven one edge at a time (SFF-8472).

const ADDRESS: u8 = 0xa0;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Idle,
    Address,
    Offset,
    Sending,
}

#[derive(Default)]
pub struct Module {
    /// Whether the module holds the data line low.
    pub pulls_low: bool,
    clock_low: bool,
    data_low: bool,
    phase: Phase,
    /// Rising edges of the clock in this byte. The ninth is the acknowledgement.
    edges: u8,
    byte: u8,
    offset: u8,
}

fn contents(offset: u8) -> u8 {
    match offset {
        // An SFP, with a pigtail, that is a passive cable.
        0 => 0x03,
        2 => 0x21,
        8 => 0x04,
        _ => 0,
    }
}

impl Module {
    /// Takes the levels that the NIC now drives.
    pub fn step(&mut self, clock: bool, data: bool) {
        let (had_clock, had_data) = (!self.clock_low, !self.data_low);
        (self.clock_low, self.data_low) = (!clock, !data);
        match (had_clock, clock) {
            // Data that changes under a high clock is a start or a stop.
            (true, true) if had_data != data => {
                (self.phase, self.edges, self.pulls_low) =
                    (if data { Phase::Idle } else { Phase::Address }, 0, false);
            }
            _ if self.phase == Phase::Idle => {}
            (false, true) => self.rise(data),
            (true, false) => self.fall(),
            _ => {}
        }
    }

    fn rise(&mut self, data: bool) {
        self.edges += 1;
        match (self.phase, self.edges) {
            (Phase::Sending, 9) if data => self.phase = Phase::Idle,
            (Phase::Sending, 9) => self.offset = self.offset.wrapping_add(1),
            (Phase::Address | Phase::Offset, ..=8) => self.byte = self.byte << 1 | u8::from(data),
            _ => {}
        }
    }

    fn fall(&mut self) {
        if self.edges == 9 {
            self.edges = 0;
            self.phase = match self.phase {
                Phase::Address if self.byte == ADDRESS => Phase::Offset,
                Phase::Address if self.byte == ADDRESS | 1 => Phase::Sending,
                Phase::Sending => Phase::Sending,
                _ => Phase::Idle,
            };
        }
        self.pulls_low = match (self.phase, self.edges) {
            (Phase::Address, 8) => self.byte & !1 == ADDRESS,
            (Phase::Offset, 8) => {
                self.offset = self.byte;
                true
            }
            (Phase::Sending, bit @ ..8) => contents(self.offset) << bit & 0x80 == 0,
            _ => false,
        };
    }
}
