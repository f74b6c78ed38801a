//! Waves of every kind of crowd at once, against one server.

use std::time::{Duration, Instant};

use pinnace_e2e::{
    P256, TIMEOUT,
    crowd::{Crowd, CrowdBed, LARGE_FILE, Offer, Outcome, PAGE, Repeat, Server, Site},
    eventually, resident_mib,
};
use rustix::process::Signal;

/// The most that the server may grow in the last phase. The peak of a wave depends on its timing.
const MAX_GROWTH: f64 = 1.2;

/// Starts every crowd, checks each while the others are there, and has them all leave.
fn wave(bed: &CrowdBed, server: &Server) {
    let slow = |crowd: Crowd| crowd.arriving_at(250).reading_at(8000).buffering(16 << 10);
    let held = [
        slow(Crowd::new(1000, LARGE_FILE)),
        slow(Crowd::new(1000, LARGE_FILE).offering(Offer::Browser)),
        slow(Crowd::new(500, LARGE_FILE).over_http2()),
        slow(Crowd::new(100, "/app/endless").offering(Offer::X25519)),
        Crowd::new(2000, "/app/events/2000").arriving_at(500),
    ]
    .map(|crowd| bed.start(server, crowd));
    let hung = bed.start(server, Crowd::new(300, "/app/hang").arriving_at(100));
    held.iter().for_each(|crowd| crowd.wait_for_responses());
    server.processes[0].signal(Signal::HUP);

    let busy = bed.start(server, Crowd::new(200, "/other/bytes/612").repeating(Repeat::KeepAlive));
    let leavers = bed.start(server, Crowd::new(20, "/app/endless").leaving_after(100_000));
    let burst = bed.start(server, Crowd::new(300, PAGE).offering(Offer::Browser));
    burst.finish(TIMEOUT).assert_only(&[Outcome::Completed]);
    leavers.finish(TIMEOUT).assert_only(&[Outcome::Left]);
    busy.finish_after(5000).assert_only(&[Outcome::Completed]);
    held.iter().for_each(|crowd| crowd.wait_for_progress().assert_only(&[Outcome::Progressing]));
    hung.report().assert_only(&[Outcome::Waiting, Outcome::GatewayError]);
}

#[test]
fn crowds_are_served_in_every_wave_and_leave_nothing_behind() {
    let bed = CrowdBed::new(Site { key: Some(P256), proxied: 3000 });
    let server = bed.start_pinnace(256);
    let tasks = || bed.metrics(TIMEOUT.as_secs()).unwrap()["pinnace_tasks"];
    let idle_tasks = tasks();
    let phase = |length: Duration| {
        let start = Instant::now();
        while start.elapsed() < length {
            let probes =
                [Crowd::health_probe(), Crowd::keep_alive_probe(PAGE).offering(Offer::X25519)]
                    .map(|probe| bed.start(&server, probe));
            wave(&bed, &server);
            probes
                .into_iter()
                .for_each(|probe| probe.finish_after(1).assert_only(&[Outcome::Completed]));
            bed.wait_for_idle_upstreams();
            eventually("the wave's tasks to end", || (tasks() <= idle_tasks).then_some(()));
        }
        resident_mib(&server.ids(), "VmRSS")
    };
    let sizes = [crate::phase(); 4].map(phase);
    println!("resident memory after each phase of crowds, in MiB: {sizes:.1?}");
    assert!(sizes[3] < sizes[2] * MAX_GROWTH, "{sizes:?}");
    server.processes.into_iter().for_each(|process| process.stop().assert(0, &[]));
}
