//! What the service has done, for Prometheus.

use alloc::format;
use core::{cell::Cell, time::Duration};

use pinnace_http::Status;
use pinnace_metrics::{Exposition, Kind};

use crate::secure::Gate;

/// The upper ends of the buckets of durations, in microseconds and as labels.
const BUCKETS: [(u64, &str); 7] = [
    (1000, "0.001"),
    (10_000, "0.01"),
    (50_000, "0.05"),
    (250_000, "0.25"),
    (1_000_000, "1"),
    (10_000_000, "10"),
    (u64::MAX, "+Inf"),
];

#[derive(Clone, Copy)]
pub enum Count {
    FullHandshake,
    ResumedHandshake,
    FailedHandshake,
    NewUpstream,
    ReusedUpstream,
    BadUpstream,
    SilentUpstream,
}

#[derive(Default)]
pub struct Tally {
    /// By the first digit of the status, which is 0 if there was none.
    responses: [Cell<u64>; 6],
    bytes: Cell<u64>,
    durations: [Cell<u64>; BUCKETS.len()],
    micros: Cell<u64>,
    counts: [Cell<u64>; 7],
}

#[inline]
fn add(cell: &Cell<u64>, more: u64) {
    cell.update(|sum| sum.wrapping_add(more));
}

impl Tally {
    pub fn count(&self, what: Count) {
        add(&self.counts[what as usize], 1);
    }

    #[inline]
    pub fn response(&self, status: Option<Status>, bytes: u64, duration: Duration) {
        let micros = u64::try_from(duration.as_micros()).unwrap_or(u64::MAX);
        add(&self.responses[status.map_or(0, |it| usize::from(it.code() / 100))], 1);
        add(&self.bytes, bytes);
        add(&self.micros, micros);
        add(&self.durations[BUCKETS.iter().take_while(|it| it.0 < micros).count()], 1);
    }

    pub fn report(&self, gate: Option<&Gate>, text: &mut Exposition) {
        let mut counter = |name, help, label, values: &[&str], cells: &[Cell<u64>]| {
            let mut family = text.family(name, Kind::Counter, help);
            values
                .iter()
                .zip(cells)
                .for_each(|(value, cell)| family.sample(&[(label, value)], cell.get()));
        };
        let classes = ["none", "1xx", "2xx", "3xx", "4xx", "5xx"];
        counter(
            "http_responses",
            "Requests by the class of their status.",
            "class",
            &classes,
            &self.responses,
        );
        let (results, uses) = (["full", "resumed", "failed"], ["new", "reused"]);
        counter("tls_handshakes", "Handshakes by their result.", "result", &results, &self.counts);
        let help = "Requests to upstreams, by their connection.";
        counter(
            "upstream_requests",
            help,
            "connection",
            &uses,
            &self.counts[Count::NewUpstream as usize..],
        );
        let (help, causes) = ("Requests that an upstream failed.", ["error", "timeout"]);
        counter(
            "upstream_failures",
            help,
            "cause",
            &causes,
            &self.counts[Count::BadUpstream as usize..],
        );
        text.family("http_response_bytes", Kind::Counter, "Bytes of bodies.")
            .sample(&[], self.bytes.get());

        let help = "From a request's head until TCP had its whole response.";
        let (mut family, mut total) =
            (text.family("http_request_duration_seconds", Kind::Histogram, help), 0);
        for ((_, bound), count) in BUCKETS.iter().zip(&self.durations) {
            total += count.get();
            family.part("_bucket", &[("le", bound)], &total);
        }
        let micros = self.micros.get();
        family.part("_sum", &[], &format_args!("{}.{:06}", micros / 1_000_000, micros % 1_000_000));
        family.part("_count", &[], &total);

        let help = "When each certificate expires.";
        let mut family = text.family("tls_certificate_expiry_timestamp_seconds", Kind::Gauge, help);
        let Some(gate) = gate else { return };
        for (number, (name, expires)) in gate.expiries.borrow().iter().enumerate() {
            family.sample(&[("name", name), ("number", &format!("{number}"))], *expires);
        }
    }
}
