//! Writes queued lines to one stream, without waiting for its reader.
//!
//! `O_NONBLOCK` is of no use here: the flag belongs to the open file, which the shell and other
//! programs share, and it would make their writes fail. So a stream is written only when `poll`
//! finds room, and a timer interrupts the rare write that blocks all the same.

use std::{
    io,
    os::fd::BorrowedFd,
    time::{Duration, Instant},
};

use pinnace_sandbox::CallTimeout;
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::{FileType, fstat},
    io::{Errno, write},
    pipe::{PIPE_BUF, fcntl_getpipe_size, fcntl_setpipe_size},
};

use crate::{
    queue::{Kind, Queue},
    shared::{Lock, Shared},
};

/// The longest that one write blocks, and that one flush goes on starting writes.
const TIME_SLICE: Duration = Duration::from_millis(1);
/// How soon a stream that has no room is tried again, by a caller that does not watch it.
const FULL_RETRY: Duration = Duration::from_secs(1);
/// The size that a pipe is given once it has been full, which is the most that Linux allows any
/// user by default. With the usual 64 KiB the reader would need a core every few hundred lines.
const PIPE_SIZE: usize = 1 << 20;

/// Why lines were lost.
pub enum Loss {
    /// The reader has stopped, or is too slow.
    Unread,
    Failed(io::Error),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Medium {
    /// It has no reader to wait for, and the kernel keeps the writes of several processes apart.
    File,
    /// A write of up to [`PIPE_BUF`] bytes is never split.
    Pipe,
    /// A socket, a terminal or another device, on which any write can be short.
    Other,
}

pub struct Writer {
    stream: BorrowedFd<'static>,
    medium: Medium,
    queue: Queue,
    pub shared: Shared,
    /// Whether the last write stopped in the middle of a line. Unless the stream is a file, this
    /// process then holds the exclusive lock.
    is_mid_line: bool,
    /// Whether the last write failed. The next attempt is made when there is a new line.
    has_failed: bool,
    has_resized_pipe: bool,
    /// The cause of a loss since the last [`Self::take_new_loss`].
    loss: Option<Loss>,
    pub lost_lines: u64,
    pub written_bytes: u64,
}

impl Writer {
    pub fn new(stream: BorrowedFd<'static>) -> Self {
        let medium = match fstat(stream).map(|status| FileType::from_raw_mode(status.st_mode)) {
            Ok(FileType::RegularFile) => Medium::File,
            Ok(FileType::Fifo) => Medium::Pipe,
            _ => Medium::Other,
        };
        Self {
            stream,
            medium,
            queue: Queue::default(),
            shared: Shared::new(),
            is_mid_line: false,
            has_failed: false,
            has_resized_pipe: false,
            loss: None,
            lost_lines: 0,
            written_bytes: 0,
        }
    }

    pub fn is_full(&self) -> bool {
        self.queue.is_full(Instant::now)
    }

    pub fn ignore_lag(&mut self) {
        self.queue.ignores_lag = true;
    }

    /// Queues a line, or drops it if the queue is full.
    pub fn push(&mut self, kind: Kind, line: &str) {
        if self.queue.fills_first_chunk(kind, line) {
            self.flush();
        }
        self.has_failed = false;
        if !self.queue.push(kind, line, Instant::now) {
            self.lost_lines += u64::from(kind == Kind::Console);
            self.loss.get_or_insert(Loss::Unread);
        }
    }

    /// Writes as much as the stream takes. If lines are left, returns when to try again.
    pub fn flush(&mut self) -> Option<Duration> {
        if self.queue.is_empty() || self.has_failed {
            return None;
        }
        let retry = self.write_queue().unwrap_or_else(|error| {
            self.has_failed = true;
            self.loss = Some(Loss::Failed(error.into()));
            self.drop_console_lines();
            None
        });
        if self.queue.take_has_drained() {
            pinnace_sandbox::release_free_memory();
        }
        retry
    }

    /// The cause of a loss that no process has reported yet.
    pub fn take_new_loss(&mut self) -> Option<Loss> {
        self.loss.take().filter(|_| self.shared.record_loss(Instant::now()))
    }

    /// Gives up on the lines of the console that are still queued, and lets other processes write.
    pub fn abandon(&mut self) {
        if self.drop_console_lines() > 0 {
            self.loss.get_or_insert(Loss::Unread);
        }
    }

    /// In a forked child, leaves the queued lines and the lock to the parent.
    pub fn forget_inherited(&mut self) {
        (self.queue, self.is_mid_line) = (Queue::default(), false);
    }

    fn write_queue(&mut self) -> Result<Option<Duration>, Errno> {
        let (start, is_file) = (Instant::now(), self.medium == Medium::File);
        let mut timeout = None;
        while !self.queue.is_empty() {
            if !is_file {
                if !self.has_room() {
                    return Ok(Some(FULL_RETRY));
                } else if timeout.is_some() && start.elapsed() > TIME_SLICE {
                    return Ok(Some(Duration::ZERO));
                }
                timeout.get_or_insert_with(|| CallTimeout::start(TIME_SLICE));
            }
            match self.write_next_lines() {
                Ok(()) => self.shared.record_success(start),
                Err(Errno::AGAIN | Errno::INTR) => return Ok(Some(TIME_SLICE)),
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }

    /// Whether a write can begin without waiting. It can also if it would fail.
    fn has_room(&mut self) -> bool {
        let stream = self.stream;
        let is_ready = || {
            let mut streams = [PollFd::from_borrowed_fd(stream, PollFlags::OUT)];
            poll(&mut streams, Some(&Timespec::default())) != Ok(0)
        };
        is_ready()
            || self.medium == Medium::Pipe
                && !std::mem::replace(&mut self.has_resized_pipe, true)
                && grow_pipe(stream)
                && is_ready()
    }

    /// Makes one write under the stream's lock. Fails with `AGAIN` if another process has that.
    fn write_next_lines(&mut self) -> Result<(), Errno> {
        let limit = if self.medium == Medium::File { usize::MAX } else { PIPE_BUF };
        let lines = self.queue.next_lines(limit);
        let lock = match self.medium {
            Medium::File => None,
            Medium::Pipe if lines.len() <= PIPE_BUF && !self.is_mid_line => Some(Lock::Shared),
            Medium::Pipe | Medium::Other => Some(Lock::Exclusive),
        };
        if !self.is_mid_line && lock.is_some_and(|lock| !self.shared.try_lock(lock)) {
            return Err(Errno::AGAIN);
        }
        let result = self.end_cut_line().and_then(|()| match write(self.stream, lines)? {
            0 => Err(Errno::NOSPC),
            len => Ok(len),
        });
        if let Ok(len) = result {
            self.is_mid_line = lines[len - 1] != b'\n';
            self.written_bytes += len as u64;
            self.queue.advance(len);
        }
        if let Some(lock) = lock.filter(|_| !self.is_mid_line) {
            self.shared.unlock(lock);
        }
        result.map(drop)
    }

    /// Ends a line that a failed write has cut short, unless its file has been emptied since.
    fn end_cut_line(&self) -> Result<(), Errno> {
        let is_emptied =
            || self.medium == Medium::File && fstat(self.stream).is_ok_and(|it| it.st_size == 0);
        if self.shared.take_cut_line() && !is_emptied() {
            write(self.stream, b"\n").inspect_err(|_| self.shared.set_cut_line())?;
        }
        Ok(())
    }

    /// Drops and counts the queued lines of the console, and returns their number.
    fn drop_console_lines(&mut self) -> u64 {
        if std::mem::take(&mut self.is_mid_line) {
            self.shared.set_cut_line();
            if self.medium != Medium::File {
                self.shared.unlock(Lock::Exclusive);
            }
        }
        let dropped = self.queue.drop_console_lines();
        self.lost_lines += dropped;
        dropped
    }
}

/// Enlarges a pipe to [`PIPE_SIZE`]. Returns false if it is that large already, or may not be.
fn grow_pipe(pipe: BorrowedFd<'_>) -> bool {
    fcntl_getpipe_size(pipe).is_ok_and(|size| size < PIPE_SIZE)
        && fcntl_setpipe_size(pipe, PIPE_SIZE).is_ok()
}

/// Sleeps for a millisecond, with a system call that the policy allows.
pub fn pause() {
    let _ = poll(&mut [], Timespec::try_from(TIME_SLICE).ok().as_ref());
}
