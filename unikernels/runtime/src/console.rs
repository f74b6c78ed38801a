//! Text for the operator. Printing never allocates, and never waits for a tender. An access log
//! does not wait for a serial port either.

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    fmt::{self, Write},
};

use pinnace_ring::Tag;

use crate::platform::{self, Channel};

/// The most bytes of log lines that wait for the serial port, which sends as many in 1.5 seconds.
const SERIAL_BACKLOG: usize = 16 << 10;
/// Text is sent in records of this size, so a line that is no longer is sent whole or not at all.
const RECORD_LEN: usize = 512;

pub struct Console {
    /// The ring to the tender. With no tender, text goes to the serial port.
    channel: Option<RefCell<Channel>>,
    serial_backlog: RefCell<VecDeque<u8>>,
    /// Standard output that has not reached the end of its line yet.
    partial_line: RefCell<heapless::Vec<u8, RECORD_LEN>>,
    pub dropped_lines: Cell<u64>,
}

impl Console {
    pub fn new(channel: Option<Channel>) -> Self {
        Self {
            channel: channel.map(RefCell::new),
            serial_backlog: RefCell::default(),
            partial_line: RefCell::default(),
            dropped_lines: Cell::new(0),
        }
    }

    /// Queues a line of printable ASCII that ends in a newline, or drops it if there is no room.
    #[inline]
    pub fn log(&self, line: &[u8]) {
        let mut backlog = self.serial_backlog.borrow_mut();
        let queued = match (&self.channel, line.strip_suffix(b"\n")) {
            (Some(channel), _) => channel.borrow_mut().send(Tag::default(), line) == Ok(true),
            (None, Some(text)) if backlog.len() + line.len() < SERIAL_BACKLOG => {
                backlog.extend(text.iter().chain(b"\r\n"));
                true
            }
            (None, _) => false,
        };
        self.dropped_lines.update(|count| count + u64::from(!queued));
    }

    /// Sends the lines that have been logged. Returns false if some are left for later.
    #[inline]
    pub fn flush(&self) -> bool {
        let mut backlog = self.serial_backlog.borrow_mut();
        match &self.channel {
            Some(channel) => channel.borrow_mut().flush(),
            None if backlog.is_empty() => {}
            None => platform::try_write_serial(std::iter::from_fn(|| backlog.pop_front())),
        }
        backlog.is_empty()
    }

    /// Prints a line, or drops it if the ring is full.
    pub fn print_line(&self, text: fmt::Arguments<'_>) {
        self.print(format_args!("{text}\n"), &mut || false);
    }

    /// Prints what `std` writes to standard output or standard error, a line at a time.
    pub fn write(&self, bytes: &[u8]) {
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            let fits = self.partial_line.borrow_mut().extend_from_slice(piece).is_ok();
            if !fits || piece.ends_with(b"\n") {
                let start = self.partial_line.take();
                let rest = if fits { &[] } else { piece };
                self.print(format_args!("{}{}", Lossy(&start), Lossy(rest)), &mut || false);
            }
        }
    }

    /// Ends a line of standard output that has no newline yet.
    pub fn finish_line(&self) {
        if self.partial_line.try_borrow().is_ok_and(|line| !line.is_empty()) {
            self.write(b"\n");
        }
    }

    /// Prints `text`. While the ring is full, `retry` is asked whether to try again.
    pub fn print(&self, text: fmt::Arguments<'_>, retry: &mut dyn FnMut() -> bool) {
        let printed = match &self.channel {
            None => platform::print_serial(text),
            Some(channel) => {
                let mut writer = RecordWriter { channel, retry, record: heapless::Vec::new() };
                writer.write_fmt(text).and_then(|()| writer.send()).is_ok()
            }
        };
        self.dropped_lines.update(|count| count + u64::from(!printed));
    }
}

/// Displays bytes as UTF-8 without allocating, with U+FFFD for what is invalid.
struct Lossy<'a>(&'a [u8]);

impl fmt::Display for Lossy<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.utf8_chunks().try_for_each(|chunk| {
            out.write_str(chunk.valid())?;
            out.write_str(if chunk.invalid().is_empty() { "" } else { "\u{fffd}" })
        })
    }
}

/// Gathers formatted text into records of the console's ring.
struct RecordWriter<'a> {
    channel: &'a RefCell<Channel>,
    retry: &'a mut dyn FnMut() -> bool,
    record: heapless::Vec<u8, RECORD_LEN>,
}

impl RecordWriter<'_> {
    fn send(&mut self) -> fmt::Result {
        let mut channel = self.channel.try_borrow_mut().map_err(|_| fmt::Error)?;
        while channel.send(Tag::default(), &self.record) != Ok(true) {
            if !(self.retry)() {
                return Err(fmt::Error);
            }
        }
        self.record.clear();
        channel.flush();
        Ok(())
    }
}

impl Write for RecordWriter<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for byte in text.bytes() {
            while self.record.push(byte).is_err() {
                self.send()?;
            }
        }
        Ok(())
    }
}
