//! Counts a real guest's instructions by single-stepping it, which needs no hardware counters.

use std::{ptr, thread, time::Duration};

use pinnace_e2e::{Bed, Client, GUEST, TAP};
use rustix::process::Signal;

const REQUESTS: u32 = 40;

/// The mean for requests made one at a time on one of the open connections, so that
/// the traffic is the same however many there are. Every request pays for a whole
/// wake-up, which a batch would share.
pub fn per_request(bed: &Bed, connections: usize) -> u32 {
    // A stepped guest is slow, and Linux would otherwise send each request again.
    bed.ok("ip route replace 10.0.0.2 dev tap0 rto_min 30s");
    bed.ok("sysctl -w net.ipv4.tcp_early_retrans=0");
    let server = bed.serve(&format!("site.img {TAP} --mem 2048"));
    let mut clients: Vec<_> = (0..connections).map(|_| Client::connect((GUEST, 80))).collect();
    clients.iter_mut().for_each(|client| assert_eq!(client.get("/index.html").status, 200));
    // The timers of the handshakes and first answers run out.
    thread::sleep(Duration::from_secs(3));
    assert_eq!(server.counters()["tcp_connections"], connections as u64);

    let guest = server.child("pinnace-guest").cast_signed();
    trace(libc::PTRACE_SEIZE, guest, 0);
    trace(libc::PTRACE_INTERRUPT, guest, 0);
    assert!(stopped(guest));
    thread::scope(|scope| {
        scope.spawn(|| {
            for _ in 0..REQUESTS {
                assert_eq!(clients[connections / 2].get("/index.html").status, 200);
            }
            server.signal(Signal::KILL);
        });
        let (mut count, mut last) = (0, 0);
        while trace(libc::PTRACE_SINGLESTEP, guest, 0) == 0 && stopped(guest) {
            // A repeated string instruction stops once for each repetition.
            let here = trace(libc::PTRACE_PEEKUSER, guest, libc::RIP.unsigned_abs() as usize * 8);
            count += u32::from(here != last);
            last = here;
        }
        assert!(count > 0, "the guest could not be traced");
        count / REQUESTS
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
