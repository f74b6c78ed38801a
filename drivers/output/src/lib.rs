//! Standard output and standard error for a server that must not block on them.
//!
//! Until [`start`] is called, [`print`] blocks as a command's output should. After it, lines are
//! queued, and are written as fast as the reader takes them. A line of the guest's console that
//! cannot be queued or written is dropped and counted, and the first loss causes a warning.
//!
//! ```no_run
//! use pinnace_output::{Stream, flush};
//!
//! pinnace_output::start();
//! let waiter = pinnace_linux::Waiter::new()?;
//! pinnace_output::watch(&waiter);
//! pinnace_output::print(Stream::Stdout, "Serving");
//! for _ in 0..10 {
//!     pinnace_output::log("a line of the guest's");
//!     waiter.wait(flush(), drop)?;
//! }
//! pinnace_output::finish();
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! The state belongs to the thread that called [`start`], which must be the process's only one.

#![forbid(unsafe_code)]

mod queue;
mod shared;
mod writer;

use std::{
    cell::RefCell,
    io::{self, Write},
    time::{Duration, Instant},
};

use pinnace_linux::Waiter;
use pinnace_sandbox::{Argument::Int, Policy, allow};
use rustix::{
    fs::fstat,
    stdio::{stderr, stdout},
};

use crate::{
    queue::Kind,
    writer::{Loss, Writer},
};

/// How long [`finish`] waits for the last lines to be read.
const EXIT_TIMEOUT: Duration = Duration::from_millis(100);

thread_local! {
    static OUTPUT: RefCell<Option<Output>> = const { RefCell::new(None) };
}

/// One of the two standard streams.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    /// Standard output.
    Stdout,
    /// Standard error.
    Stderr,
}

/// Makes all further output go through queues. The process must call [`finish`] before it exits.
pub fn start() {
    OUTPUT.with_borrow_mut(|output| {
        output.get_or_insert_with(Output::new);
    });
}

/// Prints a message for the operator. Messages have a small reserve of the queue to themselves, and
/// are kept for another attempt if a write fails.
pub fn print(stream: Stream, line: &str) {
    let queued = with_output(|output| {
        output.writer(stream).push(Kind::Message, line);
        output.flush();
    });
    if queued.is_none() {
        let line = format!("{line}\n");
        // A command has nowhere to report that its reader has gone.
        let _ = match stream {
            Stream::Stdout => io::stdout().write_all(line.as_bytes()),
            Stream::Stderr => io::stderr().write_all(line.as_bytes()),
        };
    }
}

/// Queues a line of a guest's console for standard output. The next [`flush`] writes it.
pub fn log(line: &str) {
    if with_output(|output| output.stdout.push(Kind::Console, line)).is_none() {
        print(Stream::Stdout, line);
    }
}

/// Writes as much as the streams take. If lines are left, returns the time until the next call.
pub fn flush() -> Option<Duration> {
    with_output(Output::flush).flatten()
}

/// Makes `waiter` wake when a stream that was full has room.
pub fn watch(waiter: &Waiter) {
    for stream in [stdout(), stderr()] {
        // This fails for a file, which is never waited for.
        let _ = waiter.watch_writable(stream, 0);
    }
}

/// Whether [`log`] would drop a line.
pub fn is_full() -> bool {
    with_output(|output| output.stdout.is_full()) == Some(true)
}

/// Makes room for the last lines of a guest that has exited, however far behind the reader is. No
/// metric could count their loss.
pub fn expect_last_lines() {
    with_output(|output| output.stdout.ignore_lag());
}

/// The bytes that have been written so far. While this grows, the reader is alive.
pub fn written_bytes() -> u64 {
    with_output(|output| output.writers().map(|it| it.written_bytes).sum()).unwrap_or(0)
}

/// How many of the lines that [`log`] was given have been dropped, or could not be written.
pub fn lost_lines() -> u64 {
    with_output(|output| output.stdout.lost_lines).unwrap_or(0)
}

/// Prepares for children that print too, so that their lines never mix and only one of them warns
/// of a loss. Each child must call [`forget_inherited`].
pub fn share_with_children() -> io::Result<()> {
    with_output(|output| output.writers().try_for_each(|it| it.shared.move_to_shared_memory()))
        .unwrap_or(Ok(()))
}

/// In a forked child, forgets the lines that the parent has yet to write.
pub fn forget_inherited() {
    with_output(|output| output.writers().for_each(Writer::forget_inherited));
}

/// Gives the readers a moment to take what is left, and warns if lines of the console stay behind.
pub fn finish() {
    let start = Instant::now();
    while flush().is_some() && start.elapsed() < EXIT_TIMEOUT {
        writer::pause();
    }
    with_output(|output| {
        output.stdout.abandon();
        output.flush();
        output.stderr.iter_mut().for_each(Writer::abandon);
    });
}

/// The system calls that a confined process needs in order to print.
pub fn output_policy() -> Policy<'static> {
    allow! {
        SYS_write(Int(0, libc::STDOUT_FILENO));
        SYS_ppoll();
        SYS_fstat(Int(0, libc::STDOUT_FILENO));
        SYS_fstat(Int(0, libc::STDERR_FILENO));
        SYS_fcntl(Int(0, libc::STDOUT_FILENO), Int(1, libc::F_SETPIPE_SZ));
        SYS_fcntl(Int(0, libc::STDOUT_FILENO), Int(1, libc::F_GETPIPE_SZ));
        SYS_setitimer(Int(0, libc::ITIMER_REAL));
        SYS_rt_sigaction(Int(0, libc::SIGALRM));
        SYS_rt_sigreturn();
        SYS_madvise(Int(2, libc::MADV_DONTNEED));
    }
}

fn with_output<T>(action: impl FnOnce(&mut Output) -> T) -> Option<T> {
    OUTPUT.with_borrow_mut(|output| output.as_mut().map(action))
}

struct Output {
    stdout: Writer,
    /// `None` if both streams are the same file. One queue then keeps their lines whole and in order.
    stderr: Option<Writer>,
}

impl Output {
    fn new() -> Self {
        pinnace_sandbox::prepare_for_writes();
        let [one, other] = [stdout(), stderr()]
            .map(|stream| fstat(stream).ok().map(|status| (status.st_dev, status.st_ino)));
        Self {
            stdout: Writer::new(stdout()),
            stderr: (one != other).then(|| Writer::new(stderr())),
        }
    }

    fn writer(&mut self, stream: Stream) -> &mut Writer {
        self.stderr.as_mut().filter(|_| stream == Stream::Stderr).unwrap_or(&mut self.stdout)
    }

    fn writers(&mut self) -> impl Iterator<Item = &mut Writer> {
        [&mut self.stdout].into_iter().chain(&mut self.stderr)
    }

    fn flush(&mut self) -> Option<Duration> {
        let mut retry = self.stdout.flush();
        if let Some(loss) = self.stdout.take_new_loss() {
            let cause = match loss {
                Loss::Unread => "standard output is not read fast enough".into(),
                Loss::Failed(error) => format!("cannot write to standard output: {error}"),
            };
            let warning = format!(
                "warning: {cause}; the guest's lines are dropped, and counted in console_lines_dropped"
            );
            self.writer(Stream::Stderr).push(Kind::Message, &warning);
            retry = self.stdout.flush();
        }
        retry.into_iter().chain(self.stderr.as_mut().and_then(Writer::flush)).min()
    }
}
