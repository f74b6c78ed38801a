//! Text that the access log and the error log write alike.

use core::fmt;

use jiff::{Timestamp, civil::DateTime, tz::Offset};

/// The most bytes of a client's text that [`Escaped`] shows.
const MAX_LEN: usize = 200;

/// A client's text as printable ASCII with no bare quote, cut off with `...` if it is long.
pub struct Escaped<'a>(pub &'a str);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (shown, rest) = self.0.as_bytes().split_at(self.0.len().min(MAX_LEN));
        write!(out, "{}{}", shown.escape_ascii(), if rest.is_empty() { "" } else { "..." })
    }
}

/// The date and time in UTC of a second since the Unix epoch.
pub fn utc(second: u64) -> DateTime {
    let stamp = i64::try_from(second).ok().and_then(|it| Timestamp::from_second(it).ok());
    Offset::UTC.to_datetime(stamp.unwrap_or_default())
}

/// A second since the Unix epoch, as in `2026-12-26T10:32:11Z`.
pub struct IsoTime(pub u64);

impl fmt::Display for IsoTime {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let at = utc(self.0);
        write!(
            out,
            "{}-{:02}-{:02}T{:02}:{:02}:{:02}Z",
            at.year(),
            at.month(),
            at.day(),
            at.hour(),
            at.minute(),
            at.second()
        )
    }
}
