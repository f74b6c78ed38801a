//! Counts a real guest's instructions by single-stepping it, which needs no hardware counters.

use std::{ptr, thread, time::Duration};

use pinnace_e2e::{Bed, Client, GUEST, TAP};
use rustix::process::Signal;

/// Stepping is slow.
const REQUESTS: usize = 32;

pub fn run() {
    let bed = crate::http::bed();
    bed.write("site/pinnace.toml", "[http]\nheader_timeout = 3600\nkeep_alive_timeout = 3600\n");
    bed.ok("pinnace build site -o site.img");
    println!("guest instructions per request");
    for (at_once, open) in [(64, 64), (1, 1), (1, 10_000)] {
        println!(
            "  {at_once} at once, of {open} connections: {}",
            per_request(&bed, at_once, open)
        );
    }
}

/// The mean for requests that are made on so many connections at once, while the rest stay open.
/// Those of one round share the cost of waking the guest.
fn per_request(bed: &Bed, at_once: usize, connections: usize) -> usize {
    // A stepped guest is slow, and Linux would otherwise send each request again.
    bed.ok("ip route replace 10.0.0.2 dev tap0 rto_min 30s");
    bed.ok("sysctl -w net.ipv4.tcp_early_retrans=0");
    let server = bed.serve(&format!("site.img {TAP} --mem 2048"));
    let mut clients: Vec<_> = (0..connections).map(|_| Client::connect((GUEST, 80))).collect();
    clients.iter_mut().for_each(|client| assert_eq!(client.get("/index.html").status, 200));
    // The timers of the handshakes and first answers run out.
    thread::sleep(Duration::from_secs(3));
    assert_eq!(server.counters()["tcp_connections"], connections as u64);

    let rounds = (REQUESTS / at_once).max(2);
    let guest = server.child("pinnace-guest").cast_signed();
    trace(libc::PTRACE_SEIZE, guest, 0);
    trace(libc::PTRACE_INTERRUPT, guest, 0);
    assert!(stopped(guest));
    thread::scope(|scope| {
        scope.spawn(|| {
            let busy = &mut clients[(connections - at_once) / 2..][..at_once];
            for _ in 0..rounds {
                busy.iter_mut().for_each(|client| client.ask("/index.html"));
                busy.iter_mut().for_each(|client| assert_eq!(client.reply().status, 200));
            }
            server.signal(Signal::KILL);
        });
        let (mut count, mut last) = (0, 0);
        while trace(libc::PTRACE_SINGLESTEP, guest, 0) == 0 && stopped(guest) {
            // A repeated string instruction stops once for each repetition.
            let here = trace(libc::PTRACE_PEEKUSER, guest, libc::RIP.unsigned_abs() as usize * 8);
            count += usize::from(here != last);
            last = here;
        }
        assert!(count > 0, "the guest could not be traced");
        count / (rounds * at_once)
    })
}

fn trace(request: u32, id: i32, offset: usize) -> i64 {
    // SAFETY: none of the requests made here touches this process's memory.
    unsafe { libc::ptrace(request, id, offset, ptr::null_mut::<libc::c_void>()) }
}

/// Waits for the guest. False if it has ended.
fn stopped(id: i32) -> bool {
    let mut status = 0;
    // SAFETY: it writes one int.
    unsafe { libc::waitpid(id, &raw mut status, libc::__WALL) == id && libc::WIFSTOPPED(status) }
}
