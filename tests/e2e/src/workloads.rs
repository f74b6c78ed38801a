//! The work whose instructions are counted: requests to a guest, and frames through the switch.

use std::{
    net::TcpStream,
    os::fd::AsFd,
    path::PathBuf,
    thread,
    time::{Duration, Instant},
};

use pinnace_attach::{Attach, Connection, VERSION};
use pinnace_linux::{Bell, SharedRing};
use pinnace_ring::{Capacity, Channel, Side};
use rustix::process::Signal;

use crate::{
    Client, GUEST, TAP_FLAGS, TIMEOUT, Testbed, eventually, stepping::Trace, switch::HostPair,
    target_path,
};

/// The size of the page that nginx ships with.
pub const PAGE_LEN: usize = 612;
const PLAIN: &str = "GET /index.html HTTP/1.1\r\nHost: test\r\n\r\n";
const CLOSING: &str = "GET /index.html HTTP/1.1\r\nHost: test\r\nConnection: close\r\n\r\n";
/// What Chrome sends for a page.
const BROWSER: &str = "GET /index.html HTTP/1.1\r\nHost: test\r\nConnection: keep-alive\r\n\
    sec-ch-ua: \"Chromium\";v=\"130\", \"Google Chrome\";v=\"130\", \"Not?A_Brand\";v=\"99\"\r\n\
    sec-ch-ua-mobile: ?0\r\nsec-ch-ua-platform: \"Linux\"\r\nUpgrade-Insecure-Requests: 1\r\n\
    User-Agent: Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/130.0.0.0 Safari/537.36\r\n\
    Accept: text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,image/apng,*/*;q=0.8,\
    application/signed-exchange;v=b3;q=0.7\r\n\
    Sec-Fetch-Site: none\r\nSec-Fetch-Mode: navigate\r\nSec-Fetch-User: ?1\r\nSec-Fetch-Dest: document\r\n\
    Accept-Encoding: gzip, deflate, br, zstd\r\nAccept-Language: en-US,en;q=0.9\r\n\r\n";
/// The frames that the switch gets at once while it is stepped.
const BATCH: usize = 64;

/// The name of each kind of work, for [`measure`].
pub const NAMES: [&str; 12] = [
    "request",
    "browser",
    "connection",
    "batch",
    "crowd",
    "routes-by-path",
    "routes-by-host",
    "proxied",
    "proxied-to-host",
    "frame",
    "many-flows",
    "frame-of-four",
];

/// The instructions for one unit of the named work, in all and by function.
pub fn measure(name: &str) -> (usize, Vec<(usize, String)>) {
    // The request matches the last route, which serves the same file.
    let routes = |others: &str, last: &str| {
        let routes = (1..4000).map(|it| others.replace('~', &it.to_string())).chain([last.into()]);
        String::from_iter(routes.map(|it| format!("[[route]]\n{it}\nroot = '.'\n")))
    };
    let (bed, trace, program) = match name {
        "request" => requests("", PLAIN, 1, 1),
        "browser" => requests("", BROWSER, 1, 1),
        "connection" => requests("", CLOSING, 1, 1),
        "batch" => requests("", PLAIN, 16, 16),
        "crowd" => requests("", PLAIN, 1, 10_000),
        "routes-by-path" => requests(&routes("path = '/~'", "path = '/index.html'"), PLAIN, 1, 1),
        "routes-by-host" => {
            requests(&routes("hosts = ['~.example.com']", "hosts = ['test']"), PLAIN, 1, 1)
        }
        "proxied" => requests("[[route]]\nproxy = 'http://10.0.0.1:3000'", PLAIN, 1, 1),
        "proxied-to-host" => requests("[[route]]\nproxy = 'http://localhost:3000'", PLAIN, 1, 1),
        "frame" => frames(1, 1),
        "many-flows" => frames(100_000, 1),
        "frame-of-four" => frames(1, 4),
        _ => panic!("{name} is not one of {NAMES:?}"),
    };
    (trace.count(), trace.by_function(&bed, &program))
}

/// Sends `request` on so many connections at once, which share the guest's wake-up, while the rest stay open.
fn requests(
    routes: &str,
    request: &str,
    at_once: usize,
    connections: usize,
) -> (Testbed, Trace, PathBuf) {
    let bed = Testbed::new();
    bed.write("site/index.html", "x".repeat(PAGE_LEN));
    bed.write(
        "site/pinnace.toml",
        format!("[http]\nheader_timeout = 3600\nkeep_alive_timeout = 3600\n{routes}"),
    );
    // A stepped guest is slow, and Linux would otherwise send each request again.
    bed.run_ok("ip route replace 10.0.0.2 dev tap0 rto_min 60s");
    bed.run_ok("sysctl -w net.ipv4.tcp_early_retrans=0");
    let is_proxy = routes.contains("proxy");
    let upstream = "server { listen 3000; root site; keepalive_timeout 1h; }";
    let _upstream = is_proxy.then(|| {
        (
            bed.start(&bed.nginx(upstream)),
            eventually("nginx", || TcpStream::connect("127.0.0.1:3000").ok()),
        )
    });
    let server = bed.serve(&format!("site {TAP_FLAGS} --mem 2048"));
    let mut clients = Vec::from_iter((0..connections).map(|_| Client::connect((GUEST, 80))));
    clients.iter_mut().for_each(|client| assert_eq!(client.get("/index.html").status, 200));
    // The timers of the handshakes and first responses run out.
    thread::sleep(Duration::from_secs(3));
    let busy = &mut clients[(connections - at_once) / 2..][..at_once];
    let mut round = || {
        if request == CLOSING {
            let mut client = Client::connect((GUEST, 80));
            client.send(request);
            return assert!(client.read_to_end().unwrap().starts_with(b"HTTP/1.1 200"));
        }
        busy.iter_mut().for_each(|client| client.send(request));
        busy.iter_mut().for_each(|client| assert_eq!(client.read_response().status, 200));
    };
    // These fill the pools. After them, Linux acknowledges a response with its next request, as under load.
    (0..100).for_each(|_| round());
    let rounds = if at_once == 1 { 5 } else { 1 };
    let trace = Trace::record(server.child("pinnace-guest"), at_once, rounds, round);
    let program = if is_proxy { "web-tls" } else { "web" };
    (bed, trace, target_path("embedded/x86_64-unknown-linux-gnu/guest").join(program))
}

fn frames(flows: u64, workers: usize) -> (Testbed, Trace, PathBuf) {
    let pair = HostPair::new();
    // Linux's own frames would be counted too.
    for bed in [&pair.host, &pair.remote] {
        bed.run_ok(
            "sysctl -w net.ipv6.conf.all.disable_ipv6=1 net.ipv6.conf.default.disable_ipv6=1",
        );
    }
    let switch = pair.start_switch(&format!("--uplink xdp:eth0 --workers {workers}"));
    let mut traffic = RingTraffic::new(&pair, flows);
    let mut round = || {
        let (start, mut left) = (Instant::now(), traffic.send(BATCH as u64));
        while left > 0 {
            assert!(start.elapsed() < TIMEOUT, "frames were lost");
            thread::sleep(Duration::from_micros(100));
            left -= traffic.receive();
        }
    };
    (0..3 * flows.div_ceil(BATCH as u64)).for_each(|_| round());
    let handed_over = || pair.status()["counters"]["frames_handed_over"].as_u64();
    let before = handed_over();
    round();
    assert_eq!(handed_over(), before, "the frames should stay with the first worker");
    // The control process would ask for the switch's state each second, which is many times a round.
    switch.signal(Signal::STOP);
    let trace = Trace::record(switch.child("pinnace-packets"), BATCH, 1, round);
    (pair.host, trace, target_path("release/pinnace"))
}

/// Two endpoints of the switch, of which one sends 64-byte UDP frames to the other.
pub struct RingTraffic {
    sender: Channel<Bell>,
    receiver: Channel<Bell>,
    _connections: [Connection; 2],
    frame: Vec<u8>,
    flow: u64,
    flows: u64,
}

impl RingTraffic {
    /// Attaches both endpoints. Each frame will be of another of so many `flows`.
    pub fn new(pair: &HostPair, flows: u64) -> Self {
        let workers = pair.status()["counters"]["workers"].as_u64().unwrap_or(1);
        let fill_others =
            || Vec::from_iter((1..workers).map(|_| attach(pair, [192, 0, 2, 12], &[])));
        // Both endpoints are then on the first worker.
        let _first = fill_others();
        let (sender, sending) = attach(pair, [192, 0, 2, 10], &[]);
        let _second = fill_others();
        let (mut receiver, receiving) = attach(pair, [192, 0, 2, 11], &["udp:8", "udp:9"]);
        let header = [0x45, 0, 0, 50, 0, 0, 0, 0, 64, 17, 0xf6, 0xa5, 192, 0, 2, 10, 192, 0, 2, 11];
        let frame = [&[2; 12][..], &[8, 0], &header, &[0, 0, 0, 8, 0, 30, 0, 0], &[0; 22]].concat();
        // The switch sends nothing to an endpoint until it has heard from it.
        receiver.send([0; _], &[2; 14]).unwrap();
        receiver.flush();
        thread::sleep(Duration::from_millis(50));
        Self { sender, receiver, _connections: [sending, receiving], frame, flow: 0, flows }
    }

    /// Offers `count` frames, and returns how many the ring took.
    pub fn send(&mut self, count: u64) -> u64 {
        let mut sent = 0;
        for _ in 0..count {
            // A stride that shares no factor with their number visits the flows out of order.
            self.flow = (self.flow + 7919) % self.flows;
            // The first flow has the same port at both ends, which hashes to the first worker.
            self.frame[34..36]
                .copy_from_slice(&u16::try_from(8 + self.flow / 2).unwrap().to_be_bytes());
            self.frame[37] = 8 + u8::from(self.flow % 2 == 1);
            sent += u64::from(self.sender.send([0; _], &self.frame).unwrap());
        }
        self.sender.flush();
        sent
    }

    /// Takes the frames that have arrived, and returns their number.
    pub fn receive(&mut self) -> u64 {
        let mut received = 0;
        while self.receiver.receive_with(|_| Some(())).unwrap().is_some() {
            received += 1;
        }
        self.receiver.flush();
        received
    }
}

fn attach(pair: &HostPair, address: [u8; 4], rules: &[&str]) -> (Channel<Bell>, Connection) {
    let (ring, bell) = (
        SharedRing::new("bench", Capacity::new(512 << 10).unwrap()).unwrap(),
        Bell::new().unwrap(),
    );
    let rules = rules.iter().map(|it| it.parse().unwrap()).collect();
    let request = Attach {
        version: VERSION,
        addresses: Some(vec![address.into()]),
        rules,
        ..Attach::default()
    };
    let socket = pair.host.path("switch.socket");
    let connection = Connection::attach(&socket, &request, ring.as_fd(), bell.as_fd()).unwrap();
    (Channel::new(ring.map().unwrap(), Side::Guest, bell), connection)
}
