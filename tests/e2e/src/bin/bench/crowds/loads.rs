//! The loads, each of which is a row of the benchmark.

use std::time::Duration;

use pinnace_e2e::{
    P256,
    crowd::{Crowd, LARGE_FILE, Offer, Outcome, PAGE, Repeat},
};

/// A crowd, and what is measured beside it.
#[derive(Clone)]
pub struct Load {
    pub name: &'static str,
    /// What the clients are, in words that follow their number.
    pub title: &'static str,
    pub crowd: Crowd,
    pub course: Course,
    /// The outcomes that are no failure.
    pub expected: Vec<Outcome>,
    /// The `-newkey` argument for the certificate, if the crowd uses HTTPS.
    pub key: &'static str,
    /// What the keep-alive probe asks for.
    pub probe_path: &'static str,
    /// The rate of the link to the clients, in Mbit/s.
    pub link: Option<u32>,
}

/// What is measured, and for how long.
#[derive(Clone, Copy)]
pub enum Course {
    /// Once every client has its response's head, the crowd is held for so many seconds.
    Held(u64),
    /// The clients repeat their requests for so many seconds.
    Busy(u64),
    /// Every client's one request runs to its end.
    Once,
    /// The load ends when its last client has arrived.
    Arrivals,
}

impl Load {
    fn new(name: &'static str, title: &'static str, course: Course, crowd: Crowd) -> Self {
        let expected: &[_] = match course {
            Course::Held(_) => &[Outcome::Progressing, Outcome::Buffered, Outcome::Completed],
            Course::Busy(_) | Course::Once => &[Outcome::Completed],
            Course::Arrivals => &[Outcome::Waiting, Outcome::RetryLater],
        };
        let expected = expected.to_vec();
        Self { name, title, crowd, course, expected, key: P256, probe_path: PAGE, link: None }
    }
}

fn downloads(clients: usize) -> Crowd {
    Crowd::new(clients, LARGE_FILE).offering(Offer::X25519).arriving_at(500)
}

fn handshakes(clients: usize, offer: Offer) -> Crowd {
    Crowd::new(clients, PAGE).offering(offer)
}

/// One load of each kind, at the size that the default memory must hold.
pub fn basic() -> Vec<Load> {
    vec![
        // The hold is longer than Pinnace's `send_timeout`.
        Load::new(
            "downloads",
            "slow downloads",
            Course::Held(35),
            downloads(10_000).reading_at(4000),
        ),
        Load::new(
            "streams",
            "proxied event streams, with an event every 5 s",
            Course::Held(15),
            Crowd::new(10_000, "/app/events/5000").arriving_at(2000),
        ),
        Load::new(
            "busy",
            "busy clients through the proxy",
            Course::Busy(10),
            Crowd::new(2000, "/app/bytes/612").repeating(Repeat::KeepAlive),
        ),
        Load::new("burst", "handshakes at once", Course::Once, handshakes(1000, Offer::X25519)),
    ]
}

/// The burst of handshakes with another offer, and with another key.
pub fn other_bursts() -> Vec<Load> {
    let burst = |name, title, offer| Load::new(name, title, Course::Once, handshakes(1000, offer));
    vec![
        burst("burst-browser", "handshakes at once", Offer::Browser),
        Load {
            key: "rsa:2048",
            ..burst("burst-rsa", "handshakes at once with RSA-2048", Offer::X25519)
        },
    ]
}

/// Browsers that keep their connections, and use them again after a pause.
pub fn idle() -> Vec<Load> {
    let crowd = Crowd { pause: Duration::from_secs(30), ..Crowd::new(10_000, PAGE) };
    let crowd = crowd.over_http2().arriving_at(1000).repeating(Repeat::KeepAlive);
    vec![Load::new("idle", "connections with a request every 30 s", Course::Busy(35), crowd)]
}

/// Loads in which some clients, or a link or an upstream, could harm the others.
pub fn mixed() -> Vec<Load> {
    let held = |name, title, crowd| Load::new(name, title, Course::Held(15), crowd);
    vec![
        held("faster-downloads", "downloads", downloads(700).reading_at(64_000)),
        Load {
            link: Some(200),
            ..held("slow-link", "downloads behind a link of 200 Mbit/s", downloads(1000))
        },
        Load {
            probe_path: "/other/bytes/612",
            ..Load::new(
                "hung-upstream",
                "requests to an upstream that hangs, beside another route",
                Course::Arrivals,
                Crowd::new(2000, "/app/hang").arriving_at(100),
            )
        },
        Load {
            probe_path: "/other/bytes/1000000",
            ..held(
                "proxied-downloads",
                "proxied downloads, beside a client that fetches 1 MB from another upstream",
                Crowd::new(300, "/app/bytes/100000000").arriving_at(1000).reading_at(100_000),
            )
        },
        Load {
            expected: vec![Outcome::Left],
            ..Load::new(
                "leaver",
                "endless proxied download that its client leaves",
                Course::Held(5),
                Crowd::new(1, "/app/endless").leaving_after(1_000_000),
            )
        },
        Load::new(
            "handshake-rate",
            "handshakes",
            Course::Once,
            handshakes(6000, Offer::X25519).arriving_at(600),
        ),
    ]
}
