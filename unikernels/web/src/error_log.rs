//! The error log: a line for each failure that an operator can act on, at a limited rate.

use alloc::{format, rc::Rc, string::String};
use core::{cell::Cell, fmt, time::Duration};

use pinnace_runtime::time::{self, Instant};

use crate::log_text::{Escaped, IsoTime};

/// The most lines about one kind of failure in one [`PERIOD`].
const MAX_LINES: u32 = 10;
const PERIOD: Duration = Duration::from_secs(1);

/// The lines about one kind of failure. Each kind has its own limit, so that a scanner's handshakes
/// cannot hide an upstream's errors.
pub struct ErrorLog {
    /// What the lines are about, in the plural.
    subject: &'static str,
    period_end: Cell<Instant>,
    lines: Cell<u32>,
    /// How many lines have been left out and not yet reported.
    omitted: Rc<Cell<u64>>,
}

impl ErrorLog {
    pub fn new(subject: &'static str) -> Self {
        Self { subject, period_end: Cell::default(), lines: Cell::new(0), omitted: Rc::default() }
    }

    /// Writes a line, unless there have been too many. The client's text in it must be [`Escaped`].
    #[cold]
    pub fn write(&self, text: fmt::Arguments<'_>) {
        let now = time::now();
        if self.period_end.get() <= now {
            self.period_end.set(now + PERIOD);
            self.lines.set(0);
        }
        if self.lines.get() < MAX_LINES {
            self.lines.update(|lines| lines + 1);
            return emit("error", text);
        }
        if self.omitted.replace(self.omitted.get() + 1) == 0 {
            let (omitted, subject, rest) =
                (self.omitted.clone(), self.subject, self.period_end.get().since(now));
            pinnace_runtime::spawn(async move {
                time::sleep(rest).await;
                emit("error", format_args!("{} more {subject} were not logged", omitted.take()));
            });
        }
    }
}

/// Writes a line at once, with the time and its `level`.
pub fn emit(level: &str, text: fmt::Arguments<'_>) {
    pinnace_runtime::log_error(&format!(
        "{} {level}: {text}",
        IsoTime(time::unix_time().as_secs())
    ));
}

/// A request's method, host and path in quotes. The query is left out, since it may hold a secret.
pub fn describe(request: &pinnace_http::Request<'_>) -> String {
    let [method, host, path] =
        [request.method(), request.host().unwrap_or_default(), request.path()].map(Escaped);
    format!("\"{method} {host}{path}\"")
}
