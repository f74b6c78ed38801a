//! Shows the progress of a large or slow build.

use std::{
    cell::Cell,
    io::{self, IsTerminal, Write},
    time::{Duration, Instant},
};

use pinnace_build::{Progress, Tree};

use crate::size::Size;

/// Opening a file and starting to compress it is counted as this many bytes.
const FILE_WEIGHT: u64 = 32 << 10;
/// Progress is shown from the start for a site of this weight, and otherwise after a delay.
const LARGE_WEIGHT: u64 = 128 << 20;
const DISPLAY_DELAY: Duration = Duration::from_secs(2);

pub struct ProgressDisplay {
    total: Progress,
    start: Instant,
    /// On a terminal one line is rewritten at each percent. A log gets a line every ten percent.
    is_terminal: bool,
    last_step: Cell<u64>,
}

impl ProgressDisplay {
    pub fn new(tree: &Tree) -> Self {
        let total = Progress { files: tree.files(), bytes: tree.bytes() };
        Self {
            total,
            start: Instant::now(),
            is_terminal: io::stderr().is_terminal(),
            last_step: Cell::new(0),
        }
    }

    pub fn show(&self, done: Progress) {
        let weight = |it: Progress| it.files as u64 * FILE_WEIGHT + it.bytes;
        let percent = (weight(done) * 100 / weight(self.total).max(1)).min(100);
        let step = if self.is_terminal { percent } else { percent / 10 };
        if step == self.last_step.get()
            || weight(self.total) < LARGE_WEIGHT && self.start.elapsed() < DISPLAY_DELAY
        {
            return;
        }
        self.last_step.set(step);
        let (Progress { files, bytes }, total) = (done, self.total);
        let start = if self.is_terminal { "\r\x1b[K" } else { "" };
        let end = if percent == 100 {
            "; writing the image\n"
        } else if self.is_terminal {
            ""
        } else {
            "\n"
        };
        let line = format!(
            "{start}Packed {percent}%: {files} of {} files, {} of {}{end}",
            total.files,
            Size(bytes),
            Size(total.bytes)
        );
        let _ = io::stderr().write_all(line.as_bytes());
    }
}
