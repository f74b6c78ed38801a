//! Thousands of HTTP and HTTPS clients on Linux's TCP, and an upstream that can hold as many.
//!
//! A [`Crowd`] says what its clients do. Once started, it runs in processes of the `crowd` program,
//! each with one thread and as many clients as its limit on descriptors allows. Its [`Report`] gives
//! every request one [`Outcome`]. Every body is a prefix of one [`pattern`], so each byte is checked.
//! A [`CrowdBed`] has the network, the site and the upstreams, for Pinnace or for nginx.
//!
//! ```no_run
//! use pinnace_e2e::crowd::{Crowd, CrowdBed, LARGE_FILE, Outcome, Site};
//!
//! let bed = CrowdBed::new(Site::default());
//! let server = bed.start_pinnace(256);
//! let crowd = bed.start(&server, Crowd::new(100, LARGE_FILE).reading_at(64_000));
//! crowd.wait_for_responses();
//! assert_eq!(crowd.report().count(Outcome::Progressing), 100);
//! ```

mod bed;
mod client;
mod connection;
mod http2;
mod pattern;
mod report;
mod response;
mod tls;
mod upstream;
mod worker;

use std::{
    net::{Ipv4Addr, SocketAddrV4},
    thread,
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};

use self::worker::{Command, Job, Worker};
pub use self::{
    bed::{CrowdBed, HEALTH, LARGE_FILE, NGINX_TLS, PAGE, Server, Site},
    pattern::pattern,
    report::{Outcome, Report},
    tls::Offer,
    upstream::{Upstream, UpstreamReport},
    worker::worker_main,
};
use crate::{TIMEOUT, Testbed, cpu_seconds, raise_descriptor_limit};

const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// What some clients do. By default each connects at once, and reads one response as fast as it can.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Crowd {
    /// How many clients there are.
    pub clients: usize,
    /// The paths to ask for, which are dealt out to the clients in turn.
    pub paths: Vec<String>,
    /// The key shares that the clients offer, or `None` for plain HTTP.
    pub tls: Option<Offer>,
    /// Whether the clients speak HTTP/2, which they do only over TLS.
    pub is_http2: bool,
    /// How many clients arrive each second, or `None` for all at once.
    pub arrivals_per_second: Option<u32>,
    /// How fast each client reads a body from its socket.
    pub bytes_per_second: Option<u32>,
    /// Whether a client asks again after a response or a failure.
    pub repeat: Repeat,
    /// How long a client waits before it asks again.
    pub pause: Duration,
    /// How many bytes of a body a client reads before it closes the connection.
    pub leave_after: Option<u64>,
    /// How long a client waits for a response's head, with any connecting and handshake.
    pub timeout: Duration,
    /// The size of each socket's receive buffer, in place of the kernel's default.
    pub receive_buffer: Option<usize>,
    /// The first of consecutive source addresses, one for each client.
    pub first_source: Option<Ipv4Addr>,
}

/// Whether a client makes more than one request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Repeat {
    /// It makes one request.
    Never,
    /// It asks again on the same connection, while that lasts.
    KeepAlive,
    /// It makes a new connection for each request, with a full handshake.
    Reconnect,
}

impl Crowd {
    /// Clients that each ask for `path` once.
    pub fn new(clients: usize, path: &str) -> Self {
        Self {
            clients,
            paths: vec![path.into()],
            tls: None,
            is_http2: false,
            arrivals_per_second: None,
            bytes_per_second: None,
            repeat: Repeat::Never,
            pause: Duration::ZERO,
            leave_after: None,
            timeout: TIMEOUT,
            receive_buffer: None,
            first_source: None,
        }
    }

    /// One client that asks for a page every 10 ms, on one connection.
    pub fn keep_alive_probe(path: &str) -> Self {
        Self { pause: Duration::from_millis(10), ..Self::new(1, path) }.repeating(Repeat::KeepAlive)
    }

    /// One client that asks for the health path every 100 ms, on a new connection.
    pub fn health_probe() -> Self {
        Self { pause: Duration::from_millis(100), ..Self::new(1, HEALTH) }
            .repeating(Repeat::Reconnect)
    }

    /// Has the clients use HTTPS.
    pub fn offering(self, offer: Offer) -> Self {
        Self { tls: Some(offer), ..self }
    }

    /// Has the clients use HTTP/2, and so HTTPS.
    pub fn over_http2(self) -> Self {
        Self { is_http2: true, tls: self.tls.or(Some(Offer::X25519)), ..self }
    }

    /// Spreads the clients' arrivals evenly, at this many a second.
    pub fn arriving_at(self, per_second: u32) -> Self {
        Self { arrivals_per_second: Some(per_second), ..self }
    }

    /// Has each client read this many bytes a second.
    pub fn reading_at(self, bytes_per_second: u32) -> Self {
        Self { bytes_per_second: Some(bytes_per_second), ..self }
    }

    /// Gives each socket a receive buffer of this many bytes.
    pub fn buffering(self, len: usize) -> Self {
        Self { receive_buffer: Some(len), ..self }
    }

    /// Has each client close its connection after this many bytes of the body.
    pub fn leaving_after(self, len: u64) -> Self {
        Self { leave_after: Some(len), ..self }
    }

    /// Has each client ask again until the crowd is told to [finish](RunningCrowd::finish).
    pub fn repeating(self, repeat: Repeat) -> Self {
        Self { repeat, ..self }
    }

    /// Starts the clients in a testbed. They leave when the result is dropped.
    pub fn start(&self, bed: &Testbed, server: SocketAddrV4) -> RunningCrowd {
        let shares = self.clients.div_ceil(sockets_per_process());
        let start = |share| {
            Worker::start(bed, &Job::Clients { crowd: self.clone(), server, share, shares })
        };
        RunningCrowd { workers: (0..shares).map(start).collect(), clients: self.clients }
    }
}

/// The processes of a [`Crowd`] that has been started.
pub struct RunningCrowd {
    workers: Vec<Worker>,
    clients: usize,
}

/// How many clients are at each stage.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Stages {
    arrived: usize,
    /// Those that wait for a response's head.
    waiting: usize,
    /// Those that will make no further request.
    ended: usize,
}

impl RunningCrowd {
    /// Starts a period of measurement. It forgets the latencies so far, and an open response
    /// counts as [`Outcome::Progressing`] only once more of it has arrived.
    pub fn mark(&self) {
        self.ask::<()>(Command::Mark);
    }

    /// The outcomes of all requests so far, with those that are still open.
    pub fn report(&self) -> Report {
        self.ask(Command::Report).into_iter().fold(Report::default(), Report::merge)
    }

    /// Waits until every client has begun to connect.
    pub fn wait_for_arrivals(&self) {
        self.wait_until(|_| true);
    }

    /// Waits until every client has a response's head, or has failed.
    pub fn wait_for_responses(&self) {
        self.wait_until(|stages| stages.waiting == 0);
    }

    /// Waits until more of every open body has arrived, and reports. It panics after [`TIMEOUT`].
    #[track_caller]
    pub fn wait_for_progress(&self) -> Report {
        self.wait_for_responses();
        self.mark();
        self.wait_for_report("every open body to progress", |report| {
            report.count(Outcome::Buffered) + report.count(Outcome::Stalled) == 0
        })
    }

    /// Waits until clients that repeat have ended `count` more requests, in whatever way, and then
    /// has them [`finish`](Self::finish). It panics after [`TIMEOUT`].
    #[track_caller]
    pub fn finish_after(&self, count: usize) -> Report {
        let total = |report: &Report| report.outcomes.values().sum::<usize>();
        let goal = total(&self.report()) + count + self.clients;
        self.wait_for_report("more requests", |report| total(report) >= goal);
        self.finish(TIMEOUT)
    }

    /// Lets each client end its request and make no other, and then reports. A body that has not
    /// ended after `limit` is reported as open.
    pub fn finish(&self, limit: Duration) -> Report {
        self.ask::<()>(Command::Finish);
        self.wait_for_responses();
        let start = Instant::now();
        self.wait_until(|stages| stages.ended == stages.arrived || start.elapsed() > limit);
        self.report()
    }

    /// The CPU time that the clients have used.
    pub fn cpu_seconds(&self) -> f64 {
        cpu_seconds(&Vec::from_iter(self.workers.iter().map(Worker::id)))
    }

    #[track_caller]
    fn wait_for_report(&self, what: &str, is_done: impl Fn(&Report) -> bool) -> Report {
        let start = Instant::now();
        loop {
            let report = self.report();
            if is_done(&report) {
                return report;
            }
            assert!(start.elapsed() < TIMEOUT, "gave up waiting for {what}: {report}");
            thread::sleep(POLL_INTERVAL);
        }
    }

    /// The clients' schedule and timeout bound this wait.
    fn wait_until(&self, is_done: impl Fn(&Stages) -> bool) {
        loop {
            let stages: Vec<Stages> = self.ask(Command::Stages);
            let arrived: usize = stages.iter().map(|it| it.arrived).sum();
            if arrived == self.clients && stages.iter().all(&is_done) {
                return;
            }
            thread::sleep(POLL_INTERVAL);
        }
    }

    fn ask<T: serde::de::DeserializeOwned>(&self, command: Command) -> Vec<T> {
        self.workers.iter().for_each(|worker| worker.send(command));
        self.workers.iter().map(Worker::receive).collect()
    }
}

/// How many sockets one process is given. The cap keeps an upstream within its proxy's range of ports.
fn sockets_per_process() -> usize {
    (raise_descriptor_limit() / 5 * 4).min(16_000)
}
