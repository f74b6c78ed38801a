//! The lines that wait to be written, and the rule for how many may wait.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

/// This many bytes may wait for any time.
const MIN_BACKLOG: usize = 1 << 20;
/// More may wait while the reader is less than this far behind. So a reader that loses its core for
/// a moment loses no line at any rate, and one that has stopped holds little memory.
const MAX_LAG: Duration = Duration::from_millis(250);
/// No more bytes than this wait.
const MAX_BACKLOG: usize = 32 << 20;
/// The bytes of messages that are queued even when the queue is full.
const MESSAGE_RESERVE: usize = 64 << 10;
/// Lines of the console are gathered in chunks of this many bytes.
const CHUNK_LEN: usize = 32 << 10;

/// Where a line comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A guest's console.
    Console,
    /// The host's own messages for the operator.
    Message,
}

/// Whole lines of one kind.
struct Chunk {
    kind: Kind,
    text: Vec<u8>,
    /// The length of the start of `text` that has been written.
    written: usize,
    queued_at: Instant,
}

impl Chunk {
    fn unwritten(&self) -> &[u8] {
        &self.text[self.written..]
    }

    fn takes(&self, kind: Kind, line: &str) -> bool {
        self.kind == kind && self.text.len() + line.len() < CHUNK_LEN
    }
}

#[derive(Default)]
pub struct Queue {
    chunks: VecDeque<Chunk>,
    /// The unwritten bytes of all chunks.
    len: usize,
    /// The unwritten bytes of messages.
    message_len: usize,
    /// Whether the queue has held several chunks since [`Self::take_has_drained`] was last true.
    has_grown: bool,
    /// Whether lines may wait up to [`MAX_BACKLOG`] however far behind the reader is.
    pub ignores_lag: bool,
}

impl Queue {
    pub fn is_empty(&self) -> bool {
        self.chunks.is_empty()
    }

    /// Whether a line of the console would be refused. `now` is called only if the time matters.
    pub fn is_full(&self, now: impl Fn() -> Instant) -> bool {
        let is_late = |oldest: &Chunk| now().duration_since(oldest.queued_at) > MAX_LAG;
        self.len >= MAX_BACKLOG
            || self.len >= MIN_BACKLOG
                && !self.ignores_lag
                && self.chunks.front().is_some_and(is_late)
    }

    /// Whether the only chunk has no room for `line`, so that it is time to write it.
    pub fn fills_first_chunk(&self, kind: Kind, line: &str) -> bool {
        self.chunks.len() == 1 && !self.chunks[0].takes(kind, line)
    }

    /// Appends `line` and a newline. Returns false if there is no room.
    pub fn push(&mut self, kind: Kind, line: &str, now: impl Fn() -> Instant) -> bool {
        let is_reserved = kind == Kind::Message && self.message_len < MESSAGE_RESERVE;
        if !is_reserved && self.is_full(&now) {
            return false;
        }
        let chunk = match self.chunks.back_mut() {
            Some(last) if last.takes(kind, line) => last,
            _ => {
                self.has_grown |= self.len > CHUNK_LEN;
                let text = Vec::with_capacity(if kind == Kind::Console { CHUNK_LEN } else { 0 });
                self.chunks.push_back_mut(Chunk { kind, text, written: 0, queued_at: now() })
            }
        };
        chunk.text.extend_from_slice(line.as_bytes());
        chunk.text.push(b'\n');
        self.len += line.len() + 1;
        if kind == Kind::Message {
            self.message_len += line.len() + 1;
        }
        true
    }

    /// The next whole lines that fit in `limit` bytes, or else the next line alone.
    pub fn next_lines(&self, limit: usize) -> &[u8] {
        let text = self.chunks.front().map_or(&[][..], Chunk::unwritten);
        let Some(window) = text.get(..limit) else { return text };
        let is_newline = |&byte: &u8| byte == b'\n';
        let end = window.iter().rposition(is_newline).or_else(|| text.iter().position(is_newline));
        end.map_or(text, |end| &text[..=end])
    }

    /// Removes the first `len` bytes of [`Self::next_lines`].
    pub fn advance(&mut self, len: usize) {
        let Some(first) = self.chunks.front_mut() else { return };
        first.written += len;
        self.len -= len;
        if first.kind == Kind::Message {
            self.message_len -= len;
        }
        if first.unwritten().is_empty() {
            self.chunks.pop_front();
        }
    }

    /// Removes the console's lines, and returns their number. One that is partly written counts.
    /// Messages stay, and one that is partly written will be written again from its start.
    pub fn drop_console_lines(&mut self) -> u64 {
        let is_newline = |byte: &u8| *byte == b'\n';
        let mut dropped = 0;
        self.chunks.retain_mut(|chunk| {
            let written = &chunk.text[..chunk.written];
            chunk.written = written.iter().rposition(is_newline).map_or(0, |end| end + 1);
            if chunk.kind == Kind::Console {
                dropped += chunk.unwritten().iter().filter(|&byte| is_newline(byte)).count();
            }
            chunk.kind == Kind::Message
        });
        self.len = self.chunks.iter().map(|chunk| chunk.unwritten().len()).sum();
        self.message_len = self.len;
        dropped as u64
    }

    /// Whether the queue has been long and is empty again, so that there is memory to give back.
    pub fn take_has_drained(&mut self) -> bool {
        let has_drained = self.has_grown && self.is_empty();
        if has_drained {
            (self.chunks, self.has_grown) = (VecDeque::new(), false);
        }
        has_drained
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn queue_of(lines: &[(Kind, &str)]) -> Queue {
        let mut queue = Queue::default();
        assert!(lines.iter().all(|(kind, line)| queue.push(*kind, line, Instant::now)));
        queue
    }

    /// Pushes lines of 1 KiB until one is refused, and returns the bytes that were taken.
    fn fill(queue: &mut Queue, kind: Kind, now: Instant) -> usize {
        let line = "x".repeat(1023);
        (0..).take_while(|_| queue.push(kind, &line, || now)).count() << 10
    }

    #[test]
    fn a_write_ends_at_the_end_of_a_line() {
        let mut queue = queue_of(&["ab", "cd", "a long line", "e"].map(|it| (Kind::Console, it)));
        for expected in ["ab\ncd\n", "a long line\n", "e\n", ""] {
            assert_eq!(queue.next_lines(8), expected.as_bytes());
            queue.advance(expected.len());
        }
        assert!(queue.is_empty() && !queue.take_has_drained());
    }

    #[test]
    fn a_long_backlog_is_only_for_a_reader_that_is_not_far_behind() {
        let (mut queue, start) = (Queue::default(), Instant::now());
        assert_eq!(fill(&mut queue, Kind::Console, start), MAX_BACKLOG);
        assert_eq!(queue.drop_console_lines(), MAX_BACKLOG as u64 >> 10);
        assert!(queue.take_has_drained() && !queue.take_has_drained());

        queue.push(Kind::Console, &"x".repeat(1023), || start);
        let late = start + 2 * MAX_LAG;
        assert_eq!(fill(&mut queue, Kind::Console, late), MIN_BACKLOG - 1024);
        assert_eq!(fill(&mut queue, Kind::Message, late), MESSAGE_RESERVE);
        queue.ignores_lag = true;
        assert_eq!(
            fill(&mut queue, Kind::Console, late),
            MAX_BACKLOG - MIN_BACKLOG - MESSAGE_RESERVE
        );
    }

    #[test]
    fn a_failure_drops_the_console_and_keeps_whole_messages() {
        let mut queue = queue_of(&[
            (Kind::Message, "first"),
            (Kind::Message, "second"),
            (Kind::Console, "a"),
            (Kind::Console, "b"),
        ]);
        queue.advance("first\nsec".len());
        assert_eq!(queue.drop_console_lines(), 2);
        assert_eq!(queue.next_lines(100), b"second\n");

        let mut queue = queue_of(&["whole", "half", "none"].map(|it| (Kind::Console, it)));
        queue.advance("whole\nha".len());
        assert_eq!(queue.drop_console_lines(), 2);
        assert!(queue.is_empty());
    }
}
