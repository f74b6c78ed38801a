//! What the operator is told about certificates.

use std::fmt;

use jiff::Timestamp;

/// Writes a line to the error log. It may quote the authority, so control characters are replaced.
pub fn log(text: fmt::Arguments<'_>) {
    pinnace_runtime::log_error(&text.to_string().replace(char::is_control, " "));
}

/// A Unix time, as it is shown.
pub fn date(seconds: u64) -> Timestamp {
    seconds.try_into().ok().and_then(|it| Timestamp::from_second(it).ok()).unwrap_or(Timestamp::MAX)
}
