//! TCP on lossy links and among misbehaving clients, beside nginx on Linux's CUBIC.

use std::{
    io::Read,
    net::{SocketAddrV4, TcpStream},
    thread,
    time::{Duration, Instant},
};

use pinnace_e2e::{
    Client, GUEST, HOST, Process, TAP_FLAGS, Testbed, eventually, random_bytes, resident_mib,
    routed::{Impairments, ROUTED_FLAGS, RoutedNetwork},
    traffic::{SPOOFED_NETWORK, SynFlood, idle_clients},
};

use crate::{Summary, http};

const ROUNDS: usize = 5;
const LARGE: usize = 64 << 20;
/// nginx, and then Pinnace.
const SERVERS: [&str; 2] = [HOST, GUEST];

pub fn run() {
    let route = RoutedNetwork::new(Impairments::default());
    route.router.write("site/large.bin", random_bytes(LARGE));
    route.router.write("site/page.bin", random_bytes(100_000));
    for prefix in ["10.9.0.0/24 dev wire", "default dev wire"] {
        route.router.run_ok(&format!("ip route replace {prefix} congctl cubic"));
    }
    let nginx = route.router.start(&http::nginx(&route.router, "10.0.0.1:80"));
    eventually("nginx", || TcpStream::connect((HOST, 80)).ok());
    let pinnace = route.router.serve(&format!("site {ROUTED_FLAGS}"));
    route.client.enter();
    println!("median and range of {ROUNDS} alternating rounds");
    for (loss, millis, seconds) in
        [(0.0, 0, 2), (0.01, 0, 2), (0.05, 0, 4), (0.0, 20, 3), (0.01, 20, 8)]
    {
        let impairments = Impairments {
            loss,
            delay: Duration::from_millis(millis / 2),
            ..Impairments::default()
        };
        let once = |host| goodput(&route, host, impairments, Duration::from_secs(seconds));
        let rounds: Vec<_> = (0..ROUNDS).map(|_| SERVERS.map(once)).collect();
        let [theirs, ours] = [0, 1].map(|index| Summary::of(rounds.iter().map(|it| it[index])));
        let ratio = Summary::of(rounds.iter().map(|it| it[1] / it[0]));
        println!(
            "{}% loss, {millis} ms: nginx {theirs}, Pinnace {ours} Mbit/s, ratio {ratio}",
            loss * 100.0
        );
    }
    page(&route);
    share(&route);
    flood(&route, [&nginx, &pinnace]);
    idle();
}

/// The goodput in Mbit/s. The handshake has no loss, since one lost SYN would be most of a round.
fn goodput(route: &RoutedNetwork, host: &str, impairments: Impairments, span: Duration) -> f64 {
    route.set_impairments(Impairments { loss: 0.0, ..impairments });
    let client = Client::connect((host, 80));
    route.set_impairments(impairments);
    let bytes = download(client, span);
    route.set_impairments(Impairments::default());
    thread::sleep(Duration::from_millis(200));
    8e-6 * bytes / span.as_secs_f64()
}

/// The bytes that come in `span`.
fn download(mut client: Client, span: Duration) -> f64 {
    let (end, mut buffer, mut total) = (Instant::now() + span, vec![0; 1 << 18], 0);
    client.send(&"GET /large.bin HTTP/1.1\r\nHost: a\r\n\r\n".repeat(100));
    while let Some(left) = end.checked_duration_since(Instant::now()).filter(|it| !it.is_zero()) {
        client.0.get_ref().set_read_timeout(Some(left)).unwrap();
        let Ok(len @ 1..) = client.0.read(&mut buffer) else { break };
        total += len;
    }
    rustix::net::sockopt::set_socket_linger(client.0.get_ref(), Some(Duration::ZERO)).unwrap();
    total as f64
}

fn page(route: &RoutedNetwork) {
    let round_trip = Duration::from_millis(100);
    route.set_impairments(Impairments { delay: round_trip / 2, ..Impairments::default() });
    let [theirs, ours] = SERVERS.map(|host| {
        let once = |_| {
            let start = Instant::now();
            assert_eq!(Client::connect((host, 80)).get("/page.bin").body.len(), 100_000);
            start.elapsed().div_duration_f64(round_trip)
        };
        Summary::of((0..ROUNDS).map(once))
    });
    println!("round trips for 100 KB, with the handshake: nginx {theirs}, Pinnace {ours}");
}

fn share(route: &RoutedNetwork) {
    let (delay, bottleneck) = (Duration::from_millis(10), Some((20e6, Duration::from_millis(20))));
    route.set_impairments(Impairments { delay, bottleneck, ..Impairments::default() });
    let once = |_| {
        let clients = SERVERS.map(|host| Client::connect((host, 80)));
        let [theirs, ours] = clients
            .map(|client| thread::spawn(|| download(client, Duration::from_secs(20))))
            .map(|it| it.join().unwrap());
        100.0 * ours / (theirs + ours)
    };
    println!("Pinnace's share of 20 Mbit/s: {}%", Summary::of((0..ROUNDS).map(once)));
}

/// 50,000 SYNs a second for ten seconds, while a client makes one connection after another.
fn flood(route: &RoutedNetwork, servers: [&Process; 2]) {
    route.set_impairments(Impairments::default());
    route.router.run_ok(&format!("ip route add blackhole {SPOOFED_NETWORK}"));
    // Reverse-path filtering would drop the spoofed SYNs.
    route.router.run_ok("sysctl -w net.ipv4.conf.all.rp_filter=0 net.ipv4.conf.wire.rp_filter=0");
    route.client.enter();
    for ((host, server), name) in SERVERS.into_iter().zip(servers).zip(["nginx", "Pinnace"]) {
        let (to, mut flood, start) =
            (SocketAddrV4::new(host.parse().unwrap(), 80), SynFlood::open(), Instant::now());
        let pids = server.process_tree();
        let attacker = thread::spawn(move || {
            let mut resident = Vec::new();
            for millis in 1..=10_000 {
                flood.send(to, 50);
                thread::sleep(Duration::from_millis(millis).saturating_sub(start.elapsed()));
                resident.extend(
                    [1000, 10_000].contains(&millis).then(|| resident_mib(&pids, "RssAnon")),
                );
            }
            resident
        });
        let mut waits = Vec::new();
        while !attacker.is_finished() {
            let start = Instant::now();
            assert_eq!(Client::connect(to).get("/index.html").status, 200);
            waits.push(start.elapsed().as_secs_f64() * 1000.0);
            thread::sleep(Duration::from_millis(10));
        }
        let (resident, count, waits) =
            (attacker.join().unwrap(), waits.len(), Summary::of(waits.into_iter()));
        println!(
            "{name} in a SYN flood: all {count} clients served, in {waits} ms; {resident:.1?} MiB of its own after 1 s and 10 s"
        );
    }
}

fn idle() {
    let bed = Testbed::new();
    bed.write("site/pinnace.toml", "[http]\nmax_connections = 110000\nkeep_alive_timeout = 3600\n");
    bed.run_ok("ip address add 10.0.0.10/24 dev tap0");
    bed.run_ok("ip address add 10.0.0.11/24 dev tap0");
    let server = bed.serve(&format!("site {TAP_FLAGS}"));
    let mut kept = idle_clients("10.0.0.2:80".parse().unwrap(), 100_000);
    kept.iter_mut().for_each(|client| assert_eq!(client.get("/").status, 200));
    let count = server.counters()["tcp_connections"];
    println!(
        "{count} idle connections: {:.1} MiB resident in all processes",
        resident_mib(&server.process_tree(), "VmRSS")
    );
}
