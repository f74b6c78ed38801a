//! The time from SIGHUP, or from a saved file, to the first answer with the new page.

use std::{
    fs, thread,
    time::{Duration, Instant},
};

use pinnace_e2e::{Client, Process, TAP_FLAGS, TIMEOUT, Testbed, eventually};
use rustix::process::Signal;

use crate::Summary;

const ROUNDS: usize = 21;
/// Long enough for the work of the last reload to be over.
const PAUSE: Duration = Duration::from_millis(400);
/// The size of the site that is watched: 10 MiB of text.
const WATCHED_FILES: usize = 500;
const WATCHED_LEN: usize = 20 << 10;

pub fn run() {
    let bed = &Testbed::new();
    for page in ["a", "b"] {
        bed.write("site/index.html", page);
        bed.run_ok(&format!("pinnace build site -o {page}.img"));
    }
    let publish = |page: &str| {
        let server = format!("server {{ listen 127.0.0.1:8000; return 200 {page}; }}");
        let paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|it| format!("{it}_temp_path tmp;"));
        let http = format!("http {{ access_log off; {} {server} }}", paths.concat());
        bed.write("nginx.conf", format!("daemon off; pid nginx.pid; events {{}} {http}"));
        bed.run_ok(&format!("cp {page}.img next.img"));
        fs::rename(bed.path("next.img"), bed.path("site.img")).unwrap();
    };
    publish("a");
    let nginx = format!("nginx -e stderr -p {} -c nginx.conf", bed.path("").display());
    let servers: [(_, Process, _); 3] = [
        ("nginx", bed.start(&nginx), "127.0.0.1:8000"),
        ("published ports", bed.serve("site.img"), "127.0.0.1:8080"),
        ("a TAP", bed.serve(&format!("site.img {TAP_FLAGS}")), "10.0.0.2:80"),
    ];
    eventually("nginx", || std::net::TcpStream::connect(servers[0].2).ok());
    let pages = || ["b", "a"].into_iter().cycle().take(ROUNDS);
    let rounds = Vec::from_iter(pages().map(|page| {
        publish(page);
        servers
            .each_ref()
            .map(|(_, server, address)| time(address, page, || server.signal(Signal::HUP)))
    }));
    println!("SIGHUP to the first new answer, median and range of {ROUNDS} rounds:");
    for (index, (name, server, _)) in servers.into_iter().enumerate() {
        println!("  {name:16} {} ms", Summary::of(rounds.iter().map(|round| round[index])));
        server.stop();
    }

    let text = include_str!("../../../../../LICENSE-APACHE").as_bytes();
    for number in 0..WATCHED_FILES {
        let bytes = Vec::from_iter(text.iter().cycle().skip(number).take(WATCHED_LEN).copied());
        bed.write(format!("site/{}/{number}.html", number % 20), bytes);
    }
    bed.write("site/index.html", "a");
    let _server = bed.serve("site --watch");
    let save = |page| time("127.0.0.1:8080", page, || bed.write("site/index.html", page));
    println!(
        "a saved file to the first new answer, with {WATCHED_FILES} pages: {} ms",
        Summary::of(pages().map(save))
    );
}

/// The milliseconds from `change` until a new connection gets `page`.
fn time(address: &str, page: &str, change: impl FnOnce()) -> f64 {
    thread::sleep(PAUSE);
    let start = Instant::now();
    change();
    while Client::connect(address).get("/").body != page.as_bytes() {
        assert!(start.elapsed() < TIMEOUT);
        thread::sleep(Duration::from_micros(200));
    }
    start.elapsed().as_secs_f64() * 1000.0
}
