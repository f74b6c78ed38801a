//! Text for the operator. Printing never allocates.
//!
//! The tender empties the console's ring whether or not its own output is read. So a full ring
//! means that the tender has not had a core, or is writing to a disk, and the guest waits for it
//! in place of losing lines. An access log does not wait for a serial port.

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    fmt::{self, Write},
    time::Duration,
};

use pinnace_ring::Tag;

use crate::platform::{self, Channel, Platform};

/// The most bytes of log lines that wait for the serial port, which sends as many in 1.5 seconds.
const SERIAL_BACKLOG: usize = 16 << 10;
/// Text is sent in records of this size, so a line that is no longer is sent whole or not at all.
const RECORD_LEN: usize = 512;
/// The longest wait for room in the ring. After it the tender counts as stalled, and lines that find
/// no room are dropped at once.
const TENDER_TIMEOUT: Duration = Duration::from_millis(500);
/// A stalled tender has resumed once this many bytes have been sent, which is more than a ring can
/// have left when it refuses a line.
const RESUME_LEN: usize = 16 << 10;

pub struct Console {
    /// The ring to the tender. With no tender, text goes to the serial port and the screen.
    sender: Option<RefCell<Sender>>,
    serial_backlog: RefCell<VecDeque<u8>>,
    /// Standard output that has not reached the end of its line yet.
    partial_line: RefCell<heapless::Vec<u8, RECORD_LEN>>,
    dropped_lines: Cell<u64>,
    /// The lines that the tender has read and could not print.
    pub lost_by_tender: Cell<u64>,
}

impl Console {
    /// `after_sleep` is called when a wait for the tender may have used up a wake-up meant for others.
    pub fn new(channel: Option<Channel>, platform: &'static Platform, after_sleep: fn()) -> Self {
        let sender = |channel| Sender {
            channel,
            platform,
            after_sleep,
            until_resumed: 0,
            line: LineState::Ended,
        };
        Self {
            sender: channel.map(sender).map(RefCell::new),
            serial_backlog: RefCell::default(),
            partial_line: RefCell::default(),
            dropped_lines: Cell::new(0),
            lost_by_tender: Cell::new(0),
        }
    }

    /// The lines that have been lost, here or in the tender.
    pub fn dropped_lines(&self) -> u64 {
        self.dropped_lines.get().saturating_add(self.lost_by_tender.get())
    }

    /// Queues a line of printable ASCII that ends in a newline, or drops it if there is no room.
    #[inline]
    pub fn log(&self, line: &[u8]) {
        let mut backlog = self.serial_backlog.borrow_mut();
        let queued = match (&self.sender, line.strip_suffix(b"\n")) {
            (Some(sender), _) => sender.borrow_mut().send(line),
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
        match &self.sender {
            Some(sender) => sender.borrow_mut().channel.flush(),
            None if backlog.is_empty() => {}
            None => platform::try_write_serial(std::iter::from_fn(|| backlog.pop_front())),
        }
        backlog.is_empty()
    }

    /// Prints a line, or drops it if the tender has stalled.
    pub fn print_line(&self, text: fmt::Arguments<'_>) {
        self.print(format_args!("{text}\n"));
    }

    /// Prints what `std` writes to standard output or standard error, a line at a time.
    pub fn write(&self, bytes: &[u8]) {
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            let fits = self.partial_line.borrow_mut().extend_from_slice(piece).is_ok();
            if !fits || piece.ends_with(b"\n") {
                let start = self.partial_line.take();
                let rest = if fits { &[] } else { piece };
                self.print(format_args!("{}{}", Lossy(&start), Lossy(rest)));
            }
        }
    }

    /// Ends a line of standard output that has no newline yet.
    pub fn finish_line(&self) {
        if self.partial_line.try_borrow().is_ok_and(|line| !line.is_empty()) {
            self.write(b"\n");
        }
    }

    fn print(&self, text: fmt::Arguments<'_>) {
        let printed = match &self.sender {
            None => platform::print_directly(text),
            Some(sender) => {
                let mut writer = RecordWriter { sender, record: heapless::Vec::new() };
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

/// The guest's end of the console's ring.
struct Sender {
    channel: Channel,
    platform: &'static Platform,
    after_sleep: fn(),
    /// The bytes to send before the tender is waited for again, or 0 if it has not stalled.
    until_resumed: usize,
    line: LineState,
}

/// The state of the last line in the ring.
#[derive(Clone, Copy, PartialEq, Eq)]
enum LineState {
    Ended,
    /// The next record continues the line.
    Open,
    /// The rest of the line was dropped, so a newline must come before the next record.
    Cut,
}

impl Sender {
    /// Queues a record. Returns false if it was dropped.
    #[inline]
    fn send(&mut self, record: &[u8]) -> bool {
        if self.line == LineState::Cut {
            if !self.send_or_wait(b"\n") {
                return false;
            }
            self.line = LineState::Ended;
        }
        let is_sent = self.send_or_wait(record);
        self.line = match (is_sent, self.line) {
            (true, _) if record.ends_with(b"\n") => LineState::Ended,
            (true, _) => LineState::Open,
            (false, LineState::Ended) => LineState::Ended,
            (false, _) => LineState::Cut,
        };
        is_sent
    }

    #[inline]
    fn send_or_wait(&mut self, record: &[u8]) -> bool {
        let is_sent = self.try_send(record) || self.until_resumed == 0 && self.wait_to_send(record);
        self.until_resumed =
            if is_sent { self.until_resumed.saturating_sub(record.len()) } else { RESUME_LEN };
        is_sent
    }

    #[inline]
    fn try_send(&mut self, record: &[u8]) -> bool {
        self.channel.send(Tag::default(), record) == Ok(true)
    }

    #[cold]
    fn wait_to_send(&mut self, record: &[u8]) -> bool {
        let mut now = self.platform.now();
        let (deadline, mut is_sent) = (now + TENDER_TIMEOUT, false);
        while !is_sent && now < deadline {
            if self.channel.may_sleep() {
                self.platform.sleep(now, deadline);
            }
            (now, is_sent) = (self.platform.now(), self.try_send(record));
        }
        self.channel.awake();
        (self.after_sleep)();
        is_sent
    }
}

/// Gathers formatted text into records of the console's ring.
struct RecordWriter<'a> {
    sender: &'a RefCell<Sender>,
    record: heapless::Vec<u8, RECORD_LEN>,
}

impl RecordWriter<'_> {
    fn send(&mut self) -> fmt::Result {
        let mut sender = self.sender.try_borrow_mut().map_err(|_| fmt::Error)?;
        let is_sent = sender.send(&self.record);
        self.record.clear();
        sender.channel.flush();
        is_sent.then_some(()).ok_or(fmt::Error)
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
