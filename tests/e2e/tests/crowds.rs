//! Crowds of Linux's clients: about a tenth of the benchmark's loads, in an eighth of its memory.

#![cfg(test)]

use std::time::Duration;

use pinnace_e2e::{
    P256, TIMEOUT,
    crowd::{
        Crowd, CrowdBed, LARGE_FILE, Offer,
        Outcome::{self, *},
        PAGE, Repeat, Report, RunningCrowd, Server, Site,
    },
    eventually,
};

const MEMORY_MIB: usize = 32;
const SECURE: Site = Site { key: Some(P256), proxied: 0 };
const PROXY: Site = Site { key: None, proxied: 4000 };

/// A server whose health path is probed for as long as it is under test.
struct Scene {
    probe: RunningCrowd,
    server: Server,
    bed: CrowdBed,
}

impl Scene {
    fn new(site: Site, memory_mib: usize) -> Self {
        let bed = CrowdBed::new(site);
        let server = bed.start_pinnace(memory_mib);
        Self { probe: bed.start(&server, Crowd::health_probe()), server, bed }
    }

    fn start(&self, crowd: Crowd) -> RunningCrowd {
        self.bed.start(&self.server, crowd)
    }

    /// Checks that the health path has answered every time so far, and that it and the metrics still do.
    #[track_caller]
    fn assert_healthy(&self) {
        self.probe.finish_after(3).assert_only(&[Completed]);
        assert!(self.bed.metrics(TIMEOUT.as_secs()).is_some(), "the metrics did not come");
    }
}

/// Readers whose small buffers make the server send again every second or so.
fn slow_readers(clients: usize, path: &str) -> Crowd {
    Crowd::new(clients, path).arriving_at(250).reading_at(8000).buffering(16 << 10)
}

/// Waits for progress twice, since the first may only fill the clients' buffers.
#[track_caller]
fn hold(crowd: &RunningCrowd) -> Report {
    crowd.wait_for_progress();
    crowd.wait_for_progress()
}

#[test]
fn slow_downloads_are_all_held() {
    let scene = Scene::new(SECURE, MEMORY_MIB);
    let secure = scene.start(slow_readers(800, LARGE_FILE).offering(Offer::X25519));
    let plain = scene.start(slow_readers(200, LARGE_FILE));
    hold(&secure).assert_only(&[Progressing]);
    hold(&plain).assert_only(&[Progressing]);
    scene.assert_healthy();
}

#[test]
fn downloads_event_streams_and_idle_connections_are_held_over_http_2() {
    let scene = Scene::new(Site { proxied: 1000, ..SECURE }, MEMORY_MIB);
    let idle = Crowd { pause: Duration::from_secs(5), ..Crowd::new(500, PAGE) }
        .repeating(Repeat::KeepAlive);
    let idle = scene.start(idle.over_http2().arriving_at(250));
    let downloads = scene.start(slow_readers(400, LARGE_FILE).over_http2());
    let streams = scene.start(Crowd::new(400, "/app/events/500").over_http2().arriving_at(250));
    hold(&downloads).assert_only(&[Progressing]);
    hold(&streams).assert_only(&[Progressing]);
    idle.finish_after(500).assert_only(&[Completed]);
    scene.assert_healthy();
}

#[test]
fn no_download_behind_a_slow_link_is_cut() {
    let scene = Scene::new(SECURE, MEMORY_MIB);
    scene.bed.limit_link(25);
    let crowd = scene.start(Crowd::new(125, LARGE_FILE).offering(Offer::X25519).arriving_at(50));
    hold(&crowd).assert_only(&[Progressing, Completed]);
    scene.assert_healthy();
}

#[test]
fn event_streams_are_all_held_and_end_with_their_clients() {
    let scene = Scene::new(PROXY, MEMORY_MIB);
    let crowd = scene.start(Crowd::new(1000, "/app/events/1000").arriving_at(500));
    hold(&crowd).assert_only(&[Progressing]);
    assert_eq!(scene.bed.upstream_report().open_requests, 1000);
    scene.assert_healthy();
    drop(crowd);
    scene.bed.wait_for_idle_upstreams();
}

#[test]
fn busy_clients_of_the_proxy_get_no_error() {
    let scene = Scene::new(PROXY, MEMORY_MIB);
    let crowd = scene.start(Crowd::new(200, "/app/bytes/612").repeating(Repeat::KeepAlive));
    crowd.finish_after(5000).assert_only(&[Completed]);
    scene.assert_healthy();
}

#[test]
fn a_burst_of_handshakes_is_served_on_the_clients_own_key_shares() {
    let scene = Scene::new(SECURE, MEMORY_MIB);
    let other = scene.start(Crowd::keep_alive_probe(PAGE).offering(Offer::X25519));
    for (offer, group) in [(Offer::X25519, "X25519"), (Offer::Browser, "X25519MLKEM768")] {
        let report = scene.start(Crowd::new(100, PAGE).offering(offer)).finish(TIMEOUT);
        report.assert_only(&[Completed]);
        let groups = Vec::from_iter(report.handshakes.keys().flat_map(|it| it.split(',').next()));
        assert_eq!(groups, [group]);
    }
    other.finish_after(1).assert_only(&[Completed]);
    scene.assert_healthy();
}

#[test]
fn an_upstream_that_hangs_does_not_harm_another_route() {
    let scene = Scene::new(PROXY, MEMORY_MIB);
    let other = scene.start(Crowd::keep_alive_probe("/other/bytes/612"));
    let hung = scene.start(Crowd::new(2000, "/app/hang").arriving_at(500));
    hung.wait_for_arrivals();
    other.finish_after(20).assert_only(&[Completed]);
    // The route's timeout gives 504, if the machine is slow enough to reach it.
    hung.report().assert_only(&[Waiting, RetryLater, GatewayError]);
    scene.assert_healthy();
}

#[test]
fn slow_proxied_downloads_are_held_beside_a_fast_one() {
    let scene = Scene::new(PROXY, MEMORY_MIB);
    let slow = scene.start(slow_readers(40, "/app/endless"));
    hold(&slow).assert_only(&[Progressing]);
    let fast = scene.start(Crowd::keep_alive_probe("/other/bytes/1000000"));
    fast.finish_after(10).assert_only(&[Completed]);
    hold(&slow).assert_only(&[Progressing]);
    scene.assert_healthy();
}

#[test]
fn a_client_that_leaves_ends_its_endless_download_from_the_upstream() {
    let scene = Scene::new(PROXY, MEMORY_MIB);
    let client = scene.start(Crowd::new(1, "/app/endless").leaving_after(1_000_000));
    client.finish(TIMEOUT).assert_only(&[Left]);
    scene.bed.wait_for_idle_upstreams();
    // The buffers between the upstream and the client hold much less.
    let sent = scene.bed.upstream_report().sent_bytes;
    assert!(sent < 64 << 20, "the upstream sent {sent} bytes");
}

#[test]
fn the_least_memory_sheds_load_cuts_nobody_and_recovers() {
    let scene = Scene::new(Site { key: Some(P256), ..PROXY }, 8);
    let crowds = [
        slow_readers(1000, LARGE_FILE).offering(Offer::X25519),
        Crowd::new(3000, "/app/events/1000").arriving_at(1000),
        Crowd::new(300, PAGE).offering(Offer::Browser),
    ]
    .map(|crowd| scene.start(Crowd { timeout: Duration::from_secs(10), ..crowd }));
    let reports = crowds.each_ref().map(hold);
    let count = |outcome| reports.iter().map(|it| it.count(outcome)).sum::<usize>();
    reports
        .iter()
        .for_each(|it| it.assert_only(&[&Outcome::SHED[..], &[Progressing, Completed]].concat()));
    assert!(count(Progressing) > 0 && Outcome::SHED.map(count) != [0; 5], "{reports:?}");
    scene.assert_healthy();

    drop(crowds);
    scene.bed.wait_for_idle_upstreams();
    for path in [PAGE, "/app/bytes/612"] {
        eventually("service", || {
            let client = scene.start(Crowd::new(1, path).offering(Offer::X25519));
            client.finish(TIMEOUT).has_only(&[Completed]).then_some(())
        });
    }
}

#[test]
fn busy_clients_that_fragment_the_least_memory_do_not_end_the_server() {
    let scene = Scene::new(PROXY, 8);
    let crowd = scene.start(Crowd::new(2000, "/app/bytes/612").repeating(Repeat::KeepAlive));
    let report = crowd.finish_after(60_000);
    report.assert_only(&[&Outcome::SHED[..], &[Completed]].concat());
    assert!(report.count(Completed) > 5_000, "{report:?}");
    scene.assert_healthy();
}
