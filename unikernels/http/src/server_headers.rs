//! The `Server` and `Date` headers that every response has.

use core::{cell::Cell, time::Duration};

use jiff::{
    Timestamp,
    fmt::{StdFmtWrite, rfc2822::DateTimePrinter},
};

use crate::text::SliceWriter;

/// The end of an HTTP/1 status line, and the two headers.
type Lines = [u8; 56];

const AT_EPOCH: Lines = *b"\r\nServer: pinnace\r\nDate: Thu, 01 Jan 1970 00:00:00 GMT\r\n";
const DATE_OFFSET: usize = 25;
/// The value of `Server`.
pub const SERVER: &[u8] = b"pinnace";

/// The encoded headers, and the second that they were formatted for.
pub struct ServerHeaders(Cell<(u64, Lines)>);

impl ServerHeaders {
    pub fn new() -> Self {
        Self(Cell::new((0, AT_EPOCH)))
    }

    #[inline]
    pub fn at(&self, unix_time: Duration) -> Lines {
        if self.0.get().0 != unix_time.as_secs() {
            self.set_date(unix_time.as_secs());
        }
        self.0.get().1
    }

    /// The value of `Date`.
    #[inline]
    pub fn date(&self, unix_time: Duration) -> [u8; 29] {
        let lines = self.at(unix_time);
        core::array::from_fn(|index| lines[DATE_OFFSET + index])
    }

    #[cold]
    fn set_date(&self, second: u64) {
        let time =
            i64::try_from(second).ok().and_then(|second| Timestamp::from_second(second).ok());
        let mut lines = AT_EPOCH;
        let date = StdFmtWrite(SliceWriter(&mut lines[DATE_OFFSET..]));
        // Only a year past 9999 fails, and that leaves 1970.
        let _ = DateTimePrinter::new().print_timestamp_rfc9110(&time.unwrap_or_default(), date);
        self.0.set((second, lines));
    }
}
