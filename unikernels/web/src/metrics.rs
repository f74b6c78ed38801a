//! The service's counters, and their Prometheus exposition.

use alloc::{format, string::String};
use core::{cell::Cell, time::Duration};

use pinnace_http::Status;
use pinnace_metrics::{Exposition, Kind};

/// The upper bounds of the duration histogram's buckets, in microseconds and as labels.
const BUCKETS: [(u64, &str); 7] = [
    (1000, "0.001"),
    (10_000, "0.01"),
    (50_000, "0.05"),
    (250_000, "0.25"),
    (1_000_000, "1"),
    (10_000_000, "10"),
    (u64::MAX, "+Inf"),
];

/// Something that is counted. The variants of one metric are adjacent, in the order of its labels.
#[derive(Clone, Copy)]
pub enum Event {
    FullHandshake,
    ResumedHandshake,
    FailedHandshake,
    NewUpstreamConnection,
    ReusedUpstreamConnection,
    UpstreamError,
    UpstreamTimeout,
    RefusedRequest,
    RefusedLongHead,
    RefusedUpstreamConnection,
    RefusedHandshake,
    RefusedStream,
    CutHalfSent,
    CutSlowUpload,
    Http2Connection,
    Http2ProtocolError,
    Http2LimitExceeded,
    Http2Timeout,
}

/// How much work is under way or waiting.
pub struct Gauges {
    pub active_requests: usize,
    pub waiting_requests: usize,
    pub waiting_handshakes: usize,
}

/// When a certificate expires.
pub struct CertificateExpiry {
    /// The certificate's first DNS name.
    pub name: String,
    pub unix_seconds: u64,
}

#[derive(Default)]
pub struct Metrics {
    /// Responses by the first digit of the status, which is 0 if there was none.
    responses: [Cell<u64>; 6],
    body_bytes: Cell<u64>,
    durations: [Cell<u64>; BUCKETS.len()],
    total_micros: Cell<u64>,
    events: [Cell<u64>; Event::Http2Timeout as usize + 1],
}

#[inline]
fn add(cell: &Cell<u64>, more: u64) {
    cell.update(|sum| sum.wrapping_add(more));
}

impl Metrics {
    pub fn count(&self, event: Event) {
        add(&self.events[event as usize], 1);
    }

    #[inline]
    pub fn count_response(&self, status: Option<Status>, bytes: u64, duration: Duration) {
        let micros = u64::try_from(duration.as_micros()).unwrap_or(u64::MAX);
        add(&self.responses[status.map_or(0, |it| usize::from(it.code() / 100).min(5))], 1);
        add(&self.body_bytes, bytes);
        add(&self.total_micros, micros);
        add(&self.durations[BUCKETS.iter().take_while(|it| it.0 < micros).count()], 1);
    }

    #[cfg(test)]
    pub fn total_responses(&self) -> u64 {
        self.responses.iter().map(Cell::get).sum()
    }

    pub fn report(
        &self,
        gauges: &Gauges,
        certificates: &[CertificateExpiry],
        text: &mut Exposition,
    ) {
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
        counter("tls_handshakes", "Handshakes by their result.", "result", &results, &self.events);
        let help = "Requests to upstreams, by their connection.";
        counter(
            "upstream_requests",
            help,
            "connection",
            &uses,
            &self.events[Event::NewUpstreamConnection as usize..],
        );
        let (help, causes) = ("Requests that an upstream failed.", ["error", "timeout"]);
        counter(
            "upstream_failures",
            help,
            "cause",
            &causes,
            &self.events[Event::UpstreamError as usize..],
        );
        counter(
            "overload_refusals",
            "Work that was refused for lack of memory or time.",
            "work",
            &["request", "long_head", "upstream_connection", "handshake", "stream"],
            &self.events[Event::RefusedRequest as usize..],
        );
        counter(
            "overload_cuts",
            "Clients that were disconnected because memory was short.",
            "reason",
            &["half_sent", "slow_upload"],
            &self.events[Event::CutHalfSent as usize..],
        );
        counter(
            "http2_connection_errors",
            "HTTP/2 connections that were closed for what their client did.",
            "cause",
            &["protocol", "limit", "timeout"],
            &self.events[Event::Http2ProtocolError as usize..],
        );
        text.family("http2_connections", Kind::Counter, "Connections that began HTTP/2.")
            .sample(&[], self.events[Event::Http2Connection as usize].get());
        for (name, help, value) in [
            ("http_requests_active", "Requests that are being answered.", gauges.active_requests),
            ("http_requests_waiting", "Requests that wait for memory.", gauges.waiting_requests),
            (
                "tls_handshakes_waiting",
                "TLS handshakes that are queued.",
                gauges.waiting_handshakes,
            ),
        ] {
            text.family(name, Kind::Gauge, help).sample(&[], value as u64);
        }
        text.family("http_response_bytes", Kind::Counter, "Bytes of response bodies sent.")
            .sample(&[], self.body_bytes.get());

        let help =
            "Time from reading a request's headers to writing the last byte of its response.";
        let (mut family, mut total) =
            (text.family("http_request_duration_seconds", Kind::Histogram, help), 0);
        for ((_, bound), count) in BUCKETS.iter().zip(&self.durations) {
            total += count.get();
            family.part("_bucket", &[("le", bound)], &total);
        }
        let micros = self.total_micros.get();
        family.part("_sum", &[], &format_args!("{}.{:06}", micros / 1_000_000, micros % 1_000_000));
        family.part("_count", &[], &total);

        let help = "When each certificate expires.";
        let mut family = text.family("tls_certificate_expiry_timestamp_seconds", Kind::Gauge, help);
        for (number, CertificateExpiry { name, unix_seconds }) in certificates.iter().enumerate() {
            family.sample(&[("name", name), ("number", &format!("{number}"))], *unix_seconds);
        }
    }
}
