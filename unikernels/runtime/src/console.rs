//! Text for the operator. Printing never allocates, and never waits for a tender. A log
//! does not wait for a serial port either.

use alloc::collections::VecDeque;
use core::{
    cell::{Cell, RefCell},
    fmt::{self, Write},
};

use pinnace_ring::Tag;

use crate::platform::{self, Channel};

/// Of lines that wait for the serial port, which takes a second and a half over as many bytes.
const BACKLOG: usize = 16 << 10;

pub struct Console {
    /// With no tender, text goes to the serial port.
    channel: Option<RefCell<Channel>>,
    backlog: RefCell<VecDeque<u8>>,
    pub dropped_lines: Cell<u64>,
}

impl Console {
    pub fn new(channel: Option<Channel>) -> Self {
        Self {
            channel: channel.map(RefCell::new),
            backlog: RefCell::default(),
            dropped_lines: Cell::new(0),
        }
    }

    #[inline]
    pub fn log(&self, line: &[u8]) {
        let mut backlog = self.backlog.borrow_mut();
        let taken = match (&self.channel, line.strip_suffix(b"\n")) {
            (Some(channel), _) => channel.borrow_mut().send(Tag::default(), line) == Ok(true),
            (None, Some(text)) if backlog.len() + line.len() < BACKLOG => {
                backlog.extend(text.iter().chain(b"\r\n"));
                true
            }
            (None, _) => false,
        };
        self.dropped_lines.update(|count| count + u64::from(!taken));
    }

    /// Sends what has been logged. False if some is left for later.
    #[inline]
    pub fn flush(&self) -> bool {
        let mut backlog = self.backlog.borrow_mut();
        match &self.channel {
            Some(channel) => channel.borrow_mut().flush(),
            None if backlog.is_empty() => {}
            None => platform::offer_serial(core::iter::from_fn(|| backlog.pop_front())),
        }
        backlog.is_empty()
    }

    /// While the ring is full, `wait` is asked whether to try again.
    pub fn print_line(&self, text: fmt::Arguments<'_>, wait: impl FnMut() -> bool) {
        let printed = match &self.channel {
            None => platform::print_serial(text),
            Some(channel) => {
                let mut line = Line { channel, wait, bytes: [0; 512], len: 0 };
                writeln!(line, "{text}").and_then(|()| line.send()).is_ok()
            }
        };
        if !printed {
            self.dropped_lines.set(self.dropped_lines.get() + 1);
        }
    }
}

/// Gathers the pieces of a line, so that a short one is sent whole or not at all.
struct Line<'a, W> {
    channel: &'a RefCell<Channel>,
    wait: W,
    bytes: [u8; 512],
    len: usize,
}

impl<W: FnMut() -> bool> Line<'_, W> {
    fn send(&mut self) -> fmt::Result {
        let mut channel = self.channel.try_borrow_mut().map_err(|_| fmt::Error)?;
        while channel.send(Tag::default(), &self.bytes[..self.len]) != Ok(true) {
            if !(self.wait)() {
                return Err(fmt::Error);
            }
        }
        self.len = 0;
        channel.flush();
        Ok(())
    }
}

impl<W: FnMut() -> bool> Write for Line<'_, W> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for byte in text.bytes() {
            if self.len == self.bytes.len() {
                self.send()?;
            }
            self.bytes[self.len] = byte;
            self.len += 1;
        }
        Ok(())
    }
}
