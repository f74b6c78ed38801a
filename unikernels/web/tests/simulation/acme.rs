//! Months of renewals, and the limits of Let's Encrypt, against a simulated authority.

use pinnace_abi::ToGuest;
use pinnace_runtime::{
    sim::{self, Simulation, Store},
    time,
};

use crate::harness::{
    Project, Server,
    authority::{Authority, BASE, DAY, State, now},
    seconds,
};

const HOUR: u64 = 3600;

/// An authority, and a machine with a store on which the service can be started.
struct World {
    simulation: Simulation,
    authority: Authority,
    store: Store,
}

fn simulate(state: State, test: impl AsyncFnOnce(World) + 'static) {
    sim::run_for(seconds(1000 * DAY), async |simulation| {
        let authority = Authority::start(&simulation, state);
        test(World { simulation, authority, store: Store::default() }).await
    });
}

fn lasting(days: u64) -> State {
    let mut state = State::default();
    state.lifetime = days * DAY;
    state
}

impl World {
    fn start(&self) -> Server {
        let mut project = Project::new(&format!(
            "memory = 16\nhttps.domains = ['a.test']\nhttps.acme.directory = '{BASE}/dir'"
        ));
        project.config.https.as_mut().unwrap().acme.roots = vec![self.authority.root.clone()];
        let (arguments, store) = ("ip=10.0.0.2/24 slaac=off".into(), Some(self.store.clone()));
        let options = sim::Options { arguments, store, ..project.into_options() };
        let guest =
            self.simulation.start(options, async || pinnace_web::serve_project(|site| site).await);
        Server { guest, simulation: self.simulation.clone() }
    }

    /// Starts the service and kills it after `uptime` seconds, and again after `downtime`, `count` times.
    async fn crash_loop(&self, count: usize, uptime: u64, downtime: u64) {
        for _ in 0..count {
            let server = self.start();
            time::sleep(seconds(uptime)).await;
            server.guest.send(ToGuest::Abort);
            time::sleep(seconds(downtime)).await;
        }
    }

    fn state(&self) -> std::cell::RefMut<'_, State> {
        self.authority.state.borrow_mut()
    }

    fn order_times(&self) -> Vec<u64> {
        self.state().asked_orders.iter().map(|it| it.0).collect()
    }

    /// The days from each certificate to the next.
    fn intervals(&self) -> Vec<f64> {
        self.state().issued.windows(2).map(|it| (it[1] - it[0]) as f64 / DAY as f64).collect()
    }
}

/// Checks that the service has a valid certificate on each of so many days.
async fn assert_valid_for(server: &Server, days: u64) {
    for _ in 0..days {
        time::sleep(seconds(DAY)).await;
        assert!(
            server.metric("tls_certificate_expiry_timestamp_seconds{name=\"a.test\",number=\"0\"}")
                > now()
        );
    }
}

/// Checks that events fit a token bucket of this size, which gains a token in each `interval`.
#[track_caller]
fn assert_within_limit(times: &[u64], size: u64, interval: u64) {
    let mut full_at = 0;
    for &time in times {
        full_at = time.max(full_at) + interval;
        assert!(full_at - time <= size * interval, "{times:?}");
    }
}

#[test]
fn a_certificate_is_renewed_by_its_lifetime_and_outlasts_two_weeks_without_its_authority() {
    simulate(lasting(90), async |world| {
        let server = world.start();
        assert_valid_for(&server, 115).await;
        let used = server.used_kib();
        world.authority.guest.set_connected(false);
        assert_valid_for(&server, 20).await;
        world.authority.guest.set_connected(true);
        assert_valid_for(&server, 1).await;
        let [first, second] = world.intervals()[..] else { panic!("{:?}", world.intervals()) };
        assert!(
            (60.0..62.0).contains(&first) && (73.0..75.1).contains(&second),
            "{first} {second}"
        );
        let failures = server.metric("acme_failures_total{domain=\"a.test\"}");
        assert!((400..800).contains(&failures) && server.used_kib() < used + 64, "{failures}");
        assert!(
            server
                .guest
                .take_errors()
                .iter()
                .any(|it| it.starts_with("error: cannot renew the certificate for a.test"))
        );
        assert_eq!(world.order_times().len(), 3);
    });
}

#[test]
fn a_short_certificate_is_renewed_after_half_of_its_lifetime() {
    simulate(lasting(6), async |world| {
        assert_valid_for(&world.start(), 30).await;
        let intervals = world.intervals();
        assert!(
            intervals.len() == 9 && intervals.iter().all(|it| (3.0..3.2).contains(it)),
            "{intervals:?}"
        );
    });
}

#[test]
fn the_authority_says_when_to_renew_and_cannot_cause_a_loop() {
    simulate(lasting(90), async |world| {
        world.state().window = Some([20 * DAY, 22 * DAY]);
        let server = world.start();
        assert_valid_for(&server, 50).await;
        let intervals = world.intervals();
        assert!(
            intervals.len() == 2 && intervals.iter().all(|it| (20.0..22.1).contains(it)),
            "{intervals:?}"
        );
        assert_eq!(
            Vec::from_iter(world.state().asked_orders.iter().map(|it| it.1)),
            [false, true, true]
        );
        assert!((2 * 50 * 3..2 * 50 * 4 + 50).contains(&world.state().requests.len()));

        // This is how a revocation is announced.
        world.state().window = Some([0, 1]);
        time::sleep(seconds(8 * HOUR)).await;
        assert!(world.state().issued.len() > 3);
        assert_valid_for(&server, 30).await;
        assert_within_limit(&world.state().issued, 5, 34 * HOUR);
    });
}

#[test]
fn failed_validations_stay_within_the_limits_through_crash_loops_and_recover() {
    simulate(lasting(90), async |world| {
        world.state().fails_validation = true;
        world.crash_loop(120, 1, 1).await;
        world.crash_loop(150, 60, 900).await;
        let (server, before) = (world.start(), world.order_times().len());
        time::sleep(seconds(60 * DAY)).await;
        let times = world.order_times();
        assert_within_limit(&times, 5, 12 * 60);
        assert!(
            before > 50
                && times.len() > 100
                && times[100..].windows(2).all(|it| it[1] - it[0] > DAY - 5)
        );
        assert!(
            server
                .guest
                .take_errors()
                .last()
                .unwrap()
                .contains("\"no answer\" (connection); port 80 is probably closed")
        );
        world.state().fails_validation = false;
        time::sleep(seconds(DAY)).await;
        assert_valid_for(&server, 1).await;
    });
}

#[test]
fn a_guest_that_is_killed_at_any_point_of_an_order_gets_one_certificate() {
    for tenths in 1..30 {
        simulate(lasting(90), async move |world| {
            let server = world.start();
            time::sleep(seconds(tenths) / 10).await;
            server.guest.send(ToGuest::Abort);
            time::sleep(seconds(1)).await;
            assert_valid_for(&world.start(), 1).await;
            assert!(world.state().issued.len() == 1 && world.order_times().len() <= 2, "{tenths}");
        });
    }
}

#[test]
fn retry_after_is_followed_as_a_number_and_as_a_date_and_across_restarts() {
    for wait in ["18000", "Tue, 01 Jan 2030 05:00:05 GMT"] {
        simulate(lasting(90), async move |world| {
            world.state().rate_limit = Some(wait.into());
            let server = world.start();
            time::sleep(seconds(10)).await;
            assert!(
                server
                    .guest
                    .take_errors()
                    .last()
                    .unwrap()
                    .contains("\"too many\" (rateLimited); the next try is at 2030-01-01T05:00")
            );
            server.guest.send(ToGuest::Abort);
            world.state().rate_limit = None;
            world.crash_loop(5, 100, 3400).await;
            assert_eq!(world.order_times().len(), 1);
            assert_valid_for(&world.start(), 1).await;
        });
    }
}

#[test]
fn with_a_full_disk_a_crash_loop_orders_nothing_and_a_guest_that_stays_up_renews() {
    simulate(lasting(90), async |world| {
        world.crash_loop(1, 10, 70 * DAY).await;
        world.store.0.borrow_mut().is_full = true;
        world.crash_loop(10, DAY, 1).await;
        assert_eq!(world.order_times().len(), 1);
        let server = world.start();
        assert_valid_for(&server, 20).await;
        assert_eq!(world.order_times().len(), 2);
        assert!(server.guest.take_errors().iter().any(|it| it.contains("cannot be stored yet")));

        world.store.0.borrow_mut().is_full = false;
        time::sleep(seconds(HOUR)).await;
        server.guest.drain();
        assert_eq!(server.guest.exited().await, 0);
        assert_valid_for(&world.start(), 1).await;
        assert_eq!(world.order_times().len(), 2);
    });
}

#[test]
fn a_challenge_is_asked_for_once_and_a_guest_that_takes_over_survives_the_conflict() {
    for is_killed in [false, true] {
        simulate(lasting(90), async move |world| {
            world.state().validation_time = 20;
            world.crash_loop(is_killed.into(), 10, 1).await;
            assert_valid_for(&world.start(), 1).await;
            assert_eq!(world.order_times().len(), 1);
            assert_eq!(world.state().challenges.len(), 1 + usize::from(is_killed));
        });
    }
}

#[test]
fn a_brief_404_loses_no_certificate_and_a_lasting_one_stays_within_the_limit() {
    simulate(lasting(90), async |world| {
        world.state().missing_chains = 3;
        assert_valid_for(&world.start(), 1).await;
        assert_eq!(world.state().issued.len(), 1);
    });
    simulate(lasting(90), async |world| {
        world.state().missing_chains = usize::MAX;
        let _server = world.start();
        time::sleep(seconds(15 * DAY)).await;
        assert!(world.state().issued.len() > 4);
        assert_within_limit(&world.state().issued, 5, 34 * HOUR);
    });
}
