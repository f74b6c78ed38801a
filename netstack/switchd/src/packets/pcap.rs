//! Captures frames in a pcap file. The processes of several uplinks may append to the same file.

use std::{
    cell::RefCell,
    fs::{File, OpenOptions},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::Path,
    rc::Rc,
    time::{Duration, SystemTime},
};

use rustix::fs::{OFlags, fcntl_setfl};

/// The magic number, version 2.4, no time zone, the longest frame, and Ethernet.
const HEADER: [u32; 6] = [0xa1b2_c3d4, 4 << 16 | 2, 0, 0, 1 << 18, 1];
const BUFFER_LEN: usize = 256 << 10;
/// The most bytes that wait for the reader of a FIFO. Frames are left out beyond that.
const MAX_BACKLOG: usize = 4 << 20;
/// How soon a FIFO that was full is tried again.
pub const RETRY: Duration = Duration::from_millis(10);

/// Creates or truncates the file, and writes its header.
pub fn create(path: &Path) -> io::Result<File> {
    let flags = libc::O_APPEND | libc::O_TRUNC | libc::O_NOFOLLOW;
    let mut file =
        OpenOptions::new().write(true).create(true).mode(0o600).custom_flags(flags).open(path)?;
    file.write_all(HEADER.map(u32::to_le_bytes).as_flattened())?;
    // A FIFO that nobody reads must not stop the packets.
    fcntl_setfl(&file, OFlags::APPEND | OFlags::NONBLOCK)?;
    Ok(file)
}

#[derive(Clone)]
pub struct Pcap(Rc<RefCell<Writer>>);

struct Writer {
    file: File,
    /// Whole records, written with one call so that those of different processes do not interleave.
    buffer: Vec<u8>,
    /// The bytes that could not be written.
    lost: u64,
    has_failed: bool,
}

impl Pcap {
    pub fn new(file: File) -> Self {
        Self(Rc::new(RefCell::new(Writer { file, buffer: Vec::new(), lost: 0, has_failed: false })))
    }

    pub fn add(&self, frame: &[u8]) {
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let (seconds, len) =
            (u32::try_from(time.as_secs()).unwrap_or(0), u32::try_from(frame.len()).unwrap_or(0));
        let mut writer = self.0.borrow_mut();
        let header = [seconds, time.subsec_micros(), len, len].map(u32::to_le_bytes);
        let queued = writer.buffer.len();
        if queued > MAX_BACKLOG {
            writer.lost += (size_of_val(&header) + frame.len()) as u64;
            return;
        }
        writer.buffer.extend_from_slice(header.as_flattened());
        writer.buffer.extend_from_slice(frame);
        if writer.buffer.len() / BUFFER_LEN > queued / BUFFER_LEN {
            drop(writer);
            self.flush();
        }
    }

    /// Writes as much of the buffer as the file takes without waiting. After a failure nothing more
    /// is written, since a record may be cut short.
    pub fn flush(&self) {
        let Writer { file, buffer, lost, has_failed } = &mut *self.0.borrow_mut();
        while !buffer.is_empty() && !*has_failed {
            match file.write(buffer) {
                Ok(len @ 1..) => drop(buffer.drain(..len)),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return,
                _ => *has_failed = true,
            }
        }
        *lost += buffer.len() as u64;
        buffer.clear();
    }

    /// Whether records wait for the reader of a FIFO.
    pub fn has_backlog(&self) -> bool {
        !self.0.borrow().buffer.is_empty()
    }

    pub fn lost(&self) -> u64 {
        self.0.borrow().lost
    }
}
