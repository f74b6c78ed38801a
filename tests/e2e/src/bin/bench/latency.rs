//! Latency at a fixed rate. A request's time runs from when it was due, so a server that
//! holds the client up is charged for those that wait behind it.

use std::{
    collections::VecDeque,
    io::Read,
    time::{Duration, Instant},
};

use pinnace_e2e::{Client, TAP_FLAGS};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::{
    Summary,
    compare::{ROUNDS, Server},
    http, plots,
};

const RATE: u32 = 10_000;
const COUNT: u32 = 4 * RATE;
const CONNECTIONS: usize = 64;
const PERCENTILES: [(&str, usize); 3] = [("p50", 500), ("p99", 990), ("p99.9", 999)];

pub fn run() {
    let bed = http::bed();
    let (nginx, pinnace) =
        (bed.start(&http::nginx(&bed, "127.0.0.1:8000")), bed.serve(&format!("site {TAP_FLAGS}")));
    let servers = [
        Server::new("nginx", &bed, &[&nginx], "127.0.0.1:8000"),
        Server::new("Pinnace", &bed, &[&pinnace], "10.0.0.2:80"),
    ];
    // The client's own sleeps would otherwise end 50 µs late.
    rustix::thread::set_current_timer_slack(1.try_into().ok()).unwrap();
    let rounds: Vec<_> =
        (0..ROUNDS).map(|_| servers.each_ref().map(|server| round(server.address))).collect();
    println!("latency at {RATE} requests a second, in µs");
    for (figure, (percentile, _)) in PERCENTILES.iter().enumerate() {
        for (index, server) in servers.iter().enumerate() {
            let summary = Summary::of(rounds.iter().map(|it| it[index][figure]));
            println!("  {percentile:6} {:8} {summary}", server.name);
            plots::record_latency(&format!("{percentile}, {}", server.name), summary);
        }
    }
}

fn round(address: &str) -> [f64; 3] {
    let mut idle: VecDeque<_> = (0..CONNECTIONS).map(|_| Client::connect(address)).collect();
    idle.iter_mut().for_each(|client| assert_eq!(client.get("/index.html").status, 200));
    let (mut busy, mut times, mut sent) = (Vec::<(Client, Instant)>::new(), Vec::new(), 0);
    let start = Instant::now();
    let due = |number: u32| start + Duration::from_secs(1) * number / RATE;
    while times.len() < COUNT as usize {
        while sent < COUNT
            && due(sent) <= Instant::now()
            && let Some(mut client) = idle.pop_front()
        {
            client.send_get("/index.html");
            busy.push((client, due(sent)));
            sent += 1;
        }
        let next = (sent < COUNT && !idle.is_empty())
            .then(|| due(sent).saturating_duration_since(Instant::now()));
        let mut waits: Vec<_> =
            busy.iter().map(|(client, _)| PollFd::new(client.0.get_ref(), PollFlags::IN)).collect();
        poll(&mut waits, next.map(|it| Timespec::try_from(it).unwrap()).as_ref()).unwrap();
        let mut answered =
            Vec::from_iter(waits.iter().map(|it| !it.revents().is_empty())).into_iter();
        for (mut client, was_due) in busy.extract_if(.., |_| answered.next() == Some(true)) {
            let mut response = [0; 2048];
            let len = client.0.get_mut().read(&mut response).unwrap();
            assert!(
                response.starts_with(b"HTTP/1.1 200")
                    && response[..len].ends_with(&[b'x'; crate::PAGE_LEN])
            );
            times.push(was_due.elapsed());
            idle.push_back(client);
        }
    }
    times.sort();
    PERCENTILES.map(|(_, thousandths)| times[times.len() * thousandths / 1000].as_secs_f64() * 1e6)
}
