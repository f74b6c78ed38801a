//! The time from exec to the first whole HTTP response.

use std::{
    io::BufReader,
    net::TcpStream,
    thread,
    time::{Duration, Instant},
};

use pinnace_e2e::{Client, TIMEOUT, Testbed};

use crate::{Summary, http};

const ROUNDS: usize = 21;

/// All three listen on loopback, where a client that comes early is refused at once.
/// On a TAP it would get no answer, and wait a second to try again.
pub fn run(modes: &[&str]) {
    let bed = &http::bed();
    bed.run_ok("pinnace build site -o site.img");
    let mut servers = vec![("nginx".to_owned(), http::nginx(bed, "127.0.0.1:8000"))];
    servers.extend(modes.iter().map(|mode| {
        (format!("{mode} mode"), format!("pinnace run site.img --mode {mode} --publish 8000:80"))
    }));
    let rounds: Vec<Vec<f64>> =
        (0..ROUNDS).map(|_| servers.iter().map(|(_, line)| once(bed, line)).collect()).collect();
    println!("exec to first response, median and range of {ROUNDS} rounds:");
    for (index, (name, _)) in servers.iter().enumerate() {
        println!("  {name:13} {} ms", Summary::of(rounds.iter().map(|round| round[index])));
    }
}

fn once(bed: &Testbed, line: &str) -> f64 {
    let start = Instant::now();
    let server = bed.start(line);
    let stream = loop {
        match TcpStream::connect("127.0.0.1:8000") {
            Ok(stream) => break stream,
            Err(error) => assert!(start.elapsed() < TIMEOUT, "{error}"),
        }
        thread::sleep(Duration::from_micros(50));
    };
    assert_eq!(Client(BufReader::new(stream)).get("/index.html").status, 200);
    let took = start.elapsed();
    server.stop();
    took.as_secs_f64() * 1000.0
}
