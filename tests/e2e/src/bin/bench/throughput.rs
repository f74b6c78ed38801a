//! Keep-alive requests per second of server CPU time, in alternating rounds.

use std::net::TcpStream;

use pinnace_e2e::{Bed, Process, TAP, cpu_seconds, eventually};

const ROUNDS: usize = 5;
const LOAD: &str = "wrk -t 1 -c 64 -d 4";

/// One process that is nginx's one worker. For a file this small it is faster without sendfile.
const NGINX: &str = "
    daemon off;
    master_process off;
    pid nginx.pid;
    events { worker_connections 1024; }
    http {
        access_log off;
        open_file_cache max=16;
        keepalive_requests 1000000000;
        client_body_temp_path .;
        proxy_temp_path .;
        fastcgi_temp_path .;
        uwsgi_temp_path .;
        scgi_temp_path .;
        server { listen 127.0.0.1:8000; root site; }
    }";

pub fn compare(bed: &Bed) {
    bed.write("nginx.conf", NGINX);
    let nginx = bed.start(&format!("nginx -e stderr -p {} -c nginx.conf", bed.path("").display()));
    eventually("nginx", || TcpStream::connect("127.0.0.1:8000").ok());
    let pinnace = bed.serve(&format!("site.img {TAP}"));
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        let theirs = round(bed, &nginx, "http://127.0.0.1:8000/index.html");
        let ours = round(bed, &pinnace, "http://10.0.0.2/index.html");
        rounds.push([theirs[0], theirs[1], ours[0], ours[1], ours[0] / theirs[0]]);
    }
    let column = |index: usize, decimals: usize| {
        let mut values: Vec<f64> = rounds.iter().map(|round| round[index]).collect();
        values.sort_by(f64::total_cmp);
        format!(
            "{:.decimals$} ({:.decimals$} to {:.decimals$})",
            values[ROUNDS / 2],
            values[0],
            values[ROUNDS - 1]
        )
    };
    println!("keep-alive, `{LOAD}`, median and range of {ROUNDS} rounds:");
    println!(
        "  nginx on loopback  {} requests per CPU-second, {} per second",
        column(0, 0),
        column(1, 0)
    );
    println!(
        "  pinnace on a TAP   {} requests per CPU-second, {} per second",
        column(2, 0),
        column(3, 0)
    );
    println!("  ratio per CPU-second {}", column(4, 2));
}

/// Requests per CPU-second, and per second.
fn round(bed: &Bed, server: &Process, url: &str) -> [f64; 2] {
    let family = server.family();
    let before = cpu_seconds(&family);
    let report = bed.ok(&format!("{LOAD} {url}"));
    let cpu = cpu_seconds(&family) - before;
    assert!(!report.contains("Socket errors") && !report.contains("Non-2xx"), "{report}");
    let number = |word: Option<&str>| word.unwrap().parse::<f64>().unwrap();
    let requests = number(report.split(" requests in ").next().unwrap().split_whitespace().last());
    [
        requests / cpu,
        number(report.split("Requests/sec:").nth(1).unwrap().split_whitespace().next()),
    ]
}
