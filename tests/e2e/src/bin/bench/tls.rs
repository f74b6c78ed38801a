//! Full handshakes and HTTPS downloads for each second of CPU, with the offers of stock clients.

use std::{cell::RefCell, collections::BTreeSet, thread, time::Duration};

use clap::{Parser, ValueEnum};
use pinnace_e2e::{
    P256, TIMEOUT, Testbed,
    crowd::{Crowd, LARGE_FILE, Offer, Outcome, PAGE, Repeat, pattern},
};

use crate::{
    PAGE_LEN,
    compare::{Server, compare},
    http::{SECURE_ADDRESSES, start_secure},
};

#[derive(Parser)]
struct Options {
    /// The rows to run [default: all]
    rows: Vec<Row>,
    /// How many clients run at once [default: 16, or 4 for downloads]
    #[arg(long)]
    count: Option<usize>,
    /// Pinnace's memory, in MiB
    #[arg(long, default_value_t = 256)]
    mem: usize,
    /// The length of a round
    #[arg(long, default_value_t = 3)]
    seconds: u64,
}

#[derive(Clone, Copy, ValueEnum)]
enum Row {
    Ecdsa,
    EcdsaBrowser,
    Rsa,
    RsaBrowser,
    Downloads,
}

pub fn run(words: &[&str]) {
    let options = Options::parse_from(words);
    let rows = if options.rows.is_empty() { Row::value_variants() } else { &options.rows };
    for &row in rows {
        let (title, key, offer) = match row {
            Row::Ecdsa => ("handshakes, P-256, X25519 offer", P256, Offer::X25519),
            Row::EcdsaBrowser => ("handshakes, P-256, browser's offer", P256, Offer::Browser),
            Row::Rsa => ("handshakes, RSA-2048, X25519 offer", "rsa:2048", Offer::X25519),
            Row::RsaBrowser => {
                ("handshakes, RSA-2048, browser's offer", "rsa:2048", Offer::Browser)
            }
            Row::Downloads => ("HTTPS downloads, browser's offer", P256, Offer::Browser),
        };
        let is_download = matches!(row, Row::Downloads);
        let crowd = if is_download {
            Crowd::new(options.count.unwrap_or(4), LARGE_FILE).repeating(Repeat::KeepAlive)
        } else {
            Crowd::new(options.count.unwrap_or(16), PAGE).repeating(Repeat::Reconnect)
        };
        measure(title, key, &crowd.offering(offer), is_download, &options);
    }
}

fn measure(title: &str, key: &str, crowd: &Crowd, is_download: bool, options: &Options) {
    let bed = Testbed::new();
    bed.write(format!("site{PAGE}"), pattern(PAGE_LEN));
    bed.write(format!("site{LARGE_FILE}"), pattern(16 << 20));
    let [nginx, pinnace] = start_secure(&bed, key, &format!("--mem {}", options.mem));
    let servers = [
        Server::new("nginx", &bed, &[&nginx], SECURE_ADDRESSES[0]),
        Server::new("Pinnace", &bed, &[&pinnace], SECURE_ADDRESSES[1]),
    ];
    let (notes, has_failed) = (RefCell::new(BTreeSet::new()), RefCell::new(false));
    compare(title, if is_download { "GB" } else { "handshakes" }, &servers, |server| {
        let crowd = crowd.start(&bed, server.address.parse().unwrap());
        thread::sleep(Duration::from_secs(options.seconds));
        let report = crowd.finish(TIMEOUT);
        let mut notes = notes.borrow_mut();
        notes.extend(report.handshakes.keys().map(|it| format!("{} picked {it}", server.name)));
        if !report.has_only(&[Outcome::Completed]) {
            notes.insert(format!("{} FAILED in a round: {report}", server.name));
            *has_failed.borrow_mut() |= server.name == "Pinnace";
        }
        if is_download {
            report.body_bytes as f64 / 1e9
        } else {
            report.count(Outcome::Completed) as f64
        }
    });
    notes.take().iter().for_each(|note| println!("  {note}"));
    if has_failed.take() {
        let counters = pinnace.counters().into_iter().filter(|(_, count)| *count > 0);
        counters.for_each(|(name, count)| println!("    {name} {count}"));
    }
}
