//! Captures frames in a pcap file. The processes of several uplinks may append to the same file.

use std::{
    cell::RefCell,
    fs::{File, OpenOptions},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::Path,
    rc::Rc,
    time::SystemTime,
};

/// The magic number, version 2.4, no time zone, the longest frame, and Ethernet.
const HEADER: [u32; 6] = [0xa1b2_c3d4, 4 << 16 | 2, 0, 0, 1 << 18, 1];
const BUFFER_LEN: usize = 256 << 10;

/// Creates or truncates the file, and writes its header.
pub fn create(path: &Path) -> io::Result<File> {
    let flags = libc::O_APPEND | libc::O_TRUNC | libc::O_NOFOLLOW;
    let mut file =
        OpenOptions::new().write(true).create(true).mode(0o600).custom_flags(flags).open(path)?;
    file.write_all(HEADER.map(u32::to_le_bytes).as_flattened()).map(|()| file)
}

#[derive(Clone)]
pub struct Pcap(Rc<RefCell<Writer>>);

struct Writer {
    file: File,
    /// Whole records, written with one call so that those of different processes do not interleave.
    buffer: Vec<u8>,
    /// The bytes that could not be written.
    lost: u64,
}

impl Pcap {
    pub fn new(file: File) -> Self {
        Self(Rc::new(RefCell::new(Writer { file, buffer: Vec::new(), lost: 0 })))
    }

    pub fn add(&self, frame: &[u8]) {
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let (seconds, len) =
            (u32::try_from(time.as_secs()).unwrap_or(0), u32::try_from(frame.len()).unwrap_or(0));
        let mut writer = self.0.borrow_mut();
        writer.buffer.extend_from_slice(
            [seconds, time.subsec_micros(), len, len].map(u32::to_le_bytes).as_flattened(),
        );
        writer.buffer.extend_from_slice(frame);
        if writer.buffer.len() > BUFFER_LEN {
            drop(writer);
            self.flush();
        }
    }

    /// Writes the buffer out. After a failure nothing more is written, since a record may be cut
    /// short.
    pub fn flush(&self) {
        let Writer { file, buffer, lost } = &mut *self.0.borrow_mut();
        if *lost > 0 || file.write_all(buffer).is_err() {
            *lost += buffer.len() as u64;
        }
        buffer.clear();
    }

    pub fn lost(&self) -> u64 {
        self.0.borrow().lost
    }
}
