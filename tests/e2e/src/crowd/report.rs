//! What became of a crowd's requests.

use std::{collections::BTreeMap, fmt, time::Duration};

use serde::{Deserialize, Serialize};

/// What became of one request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Outcome {
    /// The status was 200, and the whole body was right.
    Completed,
    /// The body is still open, and more of it has reached the socket since the last mark.
    Progressing,
    /// Nothing has reached the socket since the last mark, but the client still has bytes to read.
    Buffered,
    /// Nothing has reached the socket since the last mark, and the client has read all that did.
    Stalled,
    /// The response's head has not come yet.
    Waiting,
    /// The client left in the middle of the body, as it was told to.
    Left,
    /// The status was 503, with `Retry-After`.
    RetryLater,
    /// The status was 503, without `Retry-After`.
    Unavailable,
    /// The status was 502 or 504.
    GatewayError,
    /// The status was none of the above.
    OtherStatus,
    /// The server refused the connection.
    Refused,
    /// The server reset the connection before a response.
    Reset,
    /// The server closed the connection before a response.
    Closed,
    /// The server reset or closed the connection in the middle of a body.
    Cut,
    /// No response came in time.
    TimedOut,
    /// The server sent a TLS alert.
    Alert,
    /// A TLS message, the response's framing or a byte of its body was wrong.
    Corrupt,
}

impl Outcome {
    /// The ways in which an overloaded server may turn a new request away.
    pub const SHED: [Self; 5] =
        [Self::RetryLater, Self::Refused, Self::Reset, Self::Closed, Self::TimedOut];
}

impl fmt::Display for Outcome {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Completed => "completed",
            Self::Progressing => "held and progressing",
            Self::Buffered => "held and reading their own buffers",
            Self::Stalled => "stalled",
            Self::Waiting => "waiting for a response",
            Self::Left => "left",
            Self::RetryLater => "503 with Retry-After",
            Self::Unavailable => "503 without Retry-After",
            Self::GatewayError => "502 or 504",
            Self::OtherStatus => "with another status",
            Self::Refused => "refused",
            Self::Reset => "reset before a response",
            Self::Closed => "closed before a response",
            Self::Cut => "cut in the body",
            Self::TimedOut => "timed out",
            Self::Alert => "with a TLS alert",
            Self::Corrupt => "corrupt",
        })
    }
}

/// The outcomes of a crowd's requests.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    /// How many requests had each outcome.
    pub outcomes: BTreeMap<Outcome, usize>,
    /// How many handshakes agreed on each group and cipher suite, and whether they took a retry.
    pub handshakes: BTreeMap<String, usize>,
    /// The bytes of bodies that the clients have read.
    pub body_bytes: u64,
    /// How many requests took each number of microseconds to end, in whatever way, since the last mark.
    latencies: BTreeMap<u64, usize>,
}

impl Report {
    /// How many requests had this outcome.
    pub fn count(&self, outcome: Outcome) -> usize {
        self.outcomes.get(&outcome).copied().unwrap_or(0)
    }

    /// Whether there were requests, and each had one of these outcomes.
    pub fn has_only(&self, outcomes: &[Outcome]) -> bool {
        !self.outcomes.is_empty() && self.outcomes.keys().all(|it| outcomes.contains(it))
    }

    /// Checks that there were requests, and that each had one of these outcomes.
    #[track_caller]
    pub fn assert_only(&self, outcomes: &[Outcome]) {
        assert!(self.has_only(outcomes), "expected only {outcomes:?}, but got {self}");
    }

    /// The time within which `percent` of the requests ended, if any has since the last mark.
    pub fn latency(&self, percent: usize) -> Option<Duration> {
        let rank = (self.latencies.values().sum::<usize>() * percent).div_ceil(100);
        let mut seen = 0;
        self.latencies.iter().find_map(|(&micros, count)| {
            seen += count;
            (seen >= rank).then(|| Duration::from_micros(micros))
        })
    }

    pub(super) fn add(&mut self, outcome: Outcome) {
        *self.outcomes.entry(outcome).or_default() += 1;
    }

    /// Keeps three digits, which bounds the size of a report.
    pub(super) fn add_latency(&mut self, latency: Duration) {
        let micros = u64::try_from(latency.as_micros()).unwrap().max(1);
        let step = 10u64.pow(micros.ilog10().saturating_sub(2));
        *self.latencies.entry(micros.next_multiple_of(step)).or_default() += 1;
    }

    pub(super) fn clear_latencies(&mut self) {
        self.latencies.clear();
    }

    pub(super) fn merge(mut self, other: Self) -> Self {
        fn add<K: Ord>(sums: &mut BTreeMap<K, usize>, counts: BTreeMap<K, usize>) {
            counts.into_iter().for_each(|(key, count)| *sums.entry(key).or_default() += count);
        }
        add(&mut self.outcomes, other.outcomes);
        add(&mut self.handshakes, other.handshakes);
        add(&mut self.latencies, other.latencies);
        self.body_bytes += other.body_bytes;
        self
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counts = self.outcomes.iter().map(|(outcome, count)| format!("{count} {outcome}"));
        out.write_str(&Vec::from_iter(counts).join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_span_merged_reports_and_never_round_down() {
        let mut reports = [Report::default(), Report::default()];
        (0..99).for_each(|_| reports[0].add_latency(Duration::from_micros(70)));
        reports[1].add_latency(Duration::from_micros(123_001));
        let report = reports.into_iter().fold(Report::default(), Report::merge);
        let micros = [50, 99, 100].map(|percent| report.latency(percent).unwrap().as_micros());
        assert_eq!(micros, [70, 70, 124_000]);
        assert_eq!(Report::default().latency(50), None);
    }
}
