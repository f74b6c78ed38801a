//! Shows how far a large or slow build has come.

use std::{
    cell::Cell,
    io::{self, IsTerminal, Write},
    time::{Duration, Instant},
};

use pinnace_build::{Progress, Tree};

use crate::inspect::Size;

/// Opening a file and starting to compress it is counted as this many bytes.
const FILE_WEIGHT: u64 = 32 << 10;
/// A site of this weight is shown from the start, and a smaller one once it has taken a while.
const LARGE: u64 = 128 << 20;
const A_WHILE: Duration = Duration::from_secs(2);

pub struct Meter {
    whole: Progress,
    start: Instant,
    /// A terminal's line is rewritten at each percent. A log gets a line for each ten.
    is_terminal: bool,
    shown: Cell<u64>,
}

impl Meter {
    pub fn new(tree: &Tree) -> Self {
        let whole = Progress { files: tree.files(), bytes: tree.bytes() };
        Self {
            whole,
            start: Instant::now(),
            is_terminal: io::stderr().is_terminal(),
            shown: Cell::new(0),
        }
    }

    pub fn show(&self, done: Progress) {
        let weight = |it: Progress| it.files as u64 * FILE_WEIGHT + it.bytes;
        let percent = (weight(done) * 100 / weight(self.whole).max(1)).min(100);
        let step = if self.is_terminal { percent } else { percent / 10 };
        if step == self.shown.get() || weight(self.whole) < LARGE && self.start.elapsed() < A_WHILE
        {
            return;
        }
        self.shown.set(step);
        let (Progress { files, bytes }, whole) = (done, self.whole);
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
            whole.files,
            Size(bytes),
            Size(whole.bytes)
        );
        let _ = io::stderr().write_all(line.as_bytes());
    }
}
