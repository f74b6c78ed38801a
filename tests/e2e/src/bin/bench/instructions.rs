//! Counts a real guest's instructions by single-stepping it, which needs no hardware counters.

use std::{collections::HashMap, mem, thread, time::Duration};

use pinnace_e2e::{Client, GUEST, TAP_FLAGS, Testbed, target_path};
use rustix::process::Signal;

/// The requests to measure. They are few because single-stepping is slow.
const REQUESTS: usize = 32;
/// How many functions the breakdown lists.
const FUNCTIONS: usize = 30;

const SETTINGS: &str = "[http]\nheader_timeout = 3600\nkeep_alive_timeout = 3600\n";

pub fn run() {
    let bed = crate::http::bed();
    bed.write("site/pinnace.toml", SETTINGS);
    bed.run_ok("pinnace build site -o site.img");
    println!("guest instructions per request");
    for (at_once, open) in [(64, 64), (1, 1), (1, 10_000)] {
        let counts = per_request(&bed, at_once, open);
        println!("  {at_once} at once, of {open} connections: {:.0}", counts.values().sum::<f64>());
        if open == 1 {
            print_by_function(&bed, &counts);
        }
    }
    // The request matches the last route, which serves the same file.
    for (kind, others, last) in [
        ("path", "path = '/~'", "path = '/index.html'"),
        ("host", "hosts = ['~.example.com']", "hosts = ['test']"),
    ] {
        let routes = (1..4000).map(|it| others.replace('~', &it.to_string())).chain([last.into()]);
        let routes = String::from_iter(routes.map(|it| format!("[[route]]\n{it}\nroot = '.'\n")));
        bed.write("site/pinnace.toml", format!("{SETTINGS}{routes}"));
        bed.run_ok("pinnace build site -o site.img");
        let counts = per_request(&bed, 1, 1);
        println!("  1 at once, with 4,000 routes by {kind}: {:.0}", counts.values().sum::<f64>());
    }
}

/// Prints the functions with the most instructions. Each includes those that are inlined into it.
fn print_by_function(bed: &Testbed, counts: &HashMap<u64, f64>) {
    let program = target_path("embedded/x86_64-unknown-linux-gnu/guest/web");
    let listing = bed.run_ok(&format!("nm -nC --defined-only {}", program.display()));
    let parse =
        |line| Some((u64::from_str_radix(str::get(line, ..16)?, 16).ok()?, line.get(19..)?));
    let (symbols, mut sums) =
        (Vec::from_iter(listing.lines().filter_map(parse)), HashMap::<_, f64>::new());
    for (address, count) in counts {
        *sums.entry(symbols[symbols.partition_point(|it| it.0 <= *address) - 1].1).or_default() +=
            count;
    }
    let mut sums = Vec::from_iter(sums);
    sums.sort_by(|a, b| b.1.total_cmp(&a.1));
    sums.iter().take(FUNCTIONS).for_each(|(name, sum)| println!("    {sum:5.0} {name}"));
}

/// The mean count at each address, for requests that are made on so many connections at once, while the rest stay open.
/// Those of one round share the cost of waking the guest.
fn per_request(bed: &Testbed, at_once: usize, connections: usize) -> HashMap<u64, f64> {
    // A stepped guest is slow, and Linux would otherwise send each request again.
    bed.run_ok("ip route replace 10.0.0.2 dev tap0 rto_min 60s");
    bed.run_ok("sysctl -w net.ipv4.tcp_early_retrans=0");
    let server = bed.serve(&format!("site.img {TAP_FLAGS} --mem 2048"));
    let mut clients: Vec<_> = (0..connections).map(|_| Client::connect((GUEST, 80))).collect();
    clients.iter_mut().for_each(|client| assert_eq!(client.get("/index.html").status, 200));
    // The timers of the handshakes and first answers run out.
    thread::sleep(Duration::from_secs(3));
    assert_eq!(server.counters()["tcp_connections"], connections as u64);

    let busy = &mut clients[(connections - at_once) / 2..][..at_once];
    let mut round = || {
        busy.iter_mut().for_each(|client| client.send_get("/index.html"));
        busy.iter_mut().for_each(|client| assert_eq!(client.read_response().status, 200));
    };
    // After these, Linux acknowledges an answer with its next request, as it does under load.
    (0..100).for_each(|_| round());
    let (rounds, guest) =
        ((REQUESTS / at_once).max(2), server.child("pinnace-guest").cast_signed());
    trace(libc::PTRACE_SEIZE, guest, 0, 0);
    trace(libc::PTRACE_INTERRUPT, guest, 0, 0);
    assert!(stopped(guest));
    thread::scope(|scope| {
        scope.spawn(|| {
            (0..rounds).for_each(|_| round());
            server.signal(Signal::KILL);
        });
        let requests = (rounds * at_once) as f64;
        count_instructions(guest)
            .into_iter()
            .map(|(address, count)| (address, count / requests))
            .collect()
    })
}

/// The guest's clock is made to advance a nanosecond with each instruction. By the true one it
/// would be so slow that its timers sent every answer again.
fn count_instructions(guest: i32) -> HashMap<u64, f64> {
    let start = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    let (start, mut count, mut last) = (Duration::try_from(start).unwrap(), 0, 0);
    let mut counts = HashMap::new();
    while trace(libc::PTRACE_SINGLESTEP, guest, 0, 0) == 0 && stopped(guest) {
        // SAFETY: the struct holds only integers, for which zero is valid.
        let mut registers: libc::user_regs_struct = unsafe { mem::zeroed() };
        trace(libc::PTRACE_GETREGS, guest, 0, (&raw mut registers).expose_provenance() as u64);
        // A repeated string instruction stops once for each repetition.
        if mem::replace(&mut last, registers.rip) != registers.rip {
            count += 1;
            *counts.entry(last).or_default() += 1.0;
        }
        if (registers.orig_rax.cast_signed(), registers.rdi) == (libc::SYS_clock_gettime, 1) {
            let now = start + Duration::from_nanos(count);
            trace(libc::PTRACE_POKEDATA, guest, registers.rsi, now.as_secs());
            trace(libc::PTRACE_POKEDATA, guest, registers.rsi + 8, now.subsec_nanos().into());
        }
    }
    assert!(count > 0, "the guest could not be traced");
    counts
}

fn trace(request: u32, id: i32, address: u64, data: u64) -> i64 {
    // SAFETY: the only request that touches this process's memory is given a whole register struct.
    unsafe { libc::ptrace(request, id, address, data) }
}

/// Waits until the traced guest stops. Returns false if it has exited.
fn stopped(id: i32) -> bool {
    let mut status = 0;
    // SAFETY: `waitpid` writes only to `status`.
    unsafe { libc::waitpid(id, &raw mut status, libc::__WALL) == id && libc::WIFSTOPPED(status) }
}
