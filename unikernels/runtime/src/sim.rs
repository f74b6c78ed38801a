//! Runs guests inside a host test, on a virtual clock and a virtual Ethernet.
//!
//! [`run`] runs the test itself as a guest at [`TEST_ADDRESS`], so it uses the ordinary
//! [`net`](crate::net), [`time`](crate::time) and [`spawn`](crate::spawn) to play clients and
//! upstreams. It starts the guests under test with [`Simulation::start`], and acts as their
//! tender through each [`Guest`]. When every guest is idle, the clock jumps to the next deadline,
//! so an hour's timeout takes no real time. All guests share the test's thread, nothing reaches
//! the host's network, and every run is the same.
//!
//! ```
//! use pinnace_runtime::{net, sim, time};
//! use std::time::Duration;
//!
//! sim::run(async |simulation| {
//!     let server = simulation.start(sim::Options::default(), async || {
//!         let mut client = net::TcpListener::bind(80, 1)?.accept().await.unwrap();
//!         time::sleep(Duration::from_secs(3600)).await;
//!         client.write_all(b"late").await
//!     });
//!     let mut stream = net::TcpStream::connect((sim::GUEST_ADDRESS, 80).into()).await.unwrap();
//!     assert_eq!(stream.read(&mut [0; 8]).await, Ok(4));
//!     drop(stream);
//!     assert_eq!(server.exited().await, 0);
//! });
//! ```
//!
//! A socket, timer or waker belongs to the guest that made it, and must not be used by another.
//! Each guest's allocations are measured, and a test fails if they pass its `Options::heap_len`.
//! They come from the test's own heap, so fragmentation is not simulated, and nothing is freed at
//! the end.

mod ethernet;
mod guest;
mod store;

use std::{
    cell::{Cell, RefCell},
    fmt::Display,
    net::Ipv4Addr,
    rc::Rc,
    time::Duration,
};

use pinnace_time::Instant;

use self::ethernet::Ethernet;
pub use self::{
    ethernet::LATENCY,
    guest::{Guest, Options},
    store::{Contents, Store},
};
pub use crate::platform::simulated::START_TIME;
use crate::{
    platform::{self, simulated::Clock},
    system::system,
};

/// The address of the test itself. It also has `fd00::1`.
pub const TEST_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 1);
/// The address of a guest with the default [`Options`]. It also has `fd00::2`.
pub const GUEST_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 2);

/// The virtual time that one iteration of the event loops takes.
const ITERATION: Duration = Duration::from_micros(10);
/// A test that has not finished after this much virtual time waits for something that never comes.
const TIME_LIMIT: Duration = Duration::from_secs(7 * 24 * 3600);

/// Runs `test` to its end, with every guest that it starts. A panic in any guest fails the test.
pub fn run(test: impl AsyncFnOnce(Simulation) + 'static) {
    run_for(TIME_LIMIT, test);
}

/// Like [`run`], for a test that may take up to `limit` of virtual time.
pub fn run_for(limit: Duration, test: impl AsyncFnOnce(Simulation) + 'static) {
    let (simulation, finished) = (Simulation(Rc::default()), Rc::new(Cell::new(false)));
    let options = Options {
        arguments: format!("ip={TEST_ADDRESS}/24 ip=fd00::1/64"),
        heap_len: 1 << 30,
        ..Options::default()
    };
    let (handle, done) = (simulation.clone(), Rc::clone(&finished));
    let tester = simulation.start(options, async move || {
        test(handle).await;
        done.set(true);
        Ok::<_, String>(())
    });
    loop {
        let next = simulation.poll();
        if finished.get() {
            return;
        }
        assert_eq!(tester.status(), None, "the test's own guest exited: {}", tester.console());
        assert!(next < Instant::default() + limit, "the test waits for ever");
        simulation.0.clock.advance_to(next);
    }
}

/// A network of guests. Its clones are the same network.
#[derive(Clone)]
pub struct Simulation(Rc<Shared>);

#[derive(Default)]
struct Shared {
    clock: Clock,
    ethernet: Rc<Ethernet>,
    guests: RefCell<Vec<Guest>>,
}

impl Simulation {
    /// Starts a guest whose first task is `main`, as [`main!`](crate::main) would.
    /// It is listening before any frame that the caller sends can reach it.
    pub fn start<E: Display>(
        &self,
        options: Options,
        main: impl AsyncFnOnce() -> Result<(), E> + 'static,
    ) -> Guest {
        let link = self.0.ethernet.attach(self.0.clock.clone());
        let guest = Guest::new(options, self.0.clock.clone(), link);
        guest.spawn(async move {
            if let Err(error) = main().await {
                system().console.print_line(format_args!("error: {error}"));
                platform::exit(1);
            }
        });
        self.0.guests.borrow_mut().push(guest.clone());
        guest
    }

    /// Makes every later frame take this much longer.
    pub fn add_latency(&self, more: Duration) {
        self.0.ethernet.delay.update(|delay| delay + more);
    }

    /// Gives each guest one iteration of its event loop, and returns the time of the next event.
    fn poll(&self) -> Instant {
        let Shared { clock, ethernet, guests } = &*self.0;
        let running = guests.borrow().clone();
        let mut next = running.iter().map(Guest::poll).fold(Instant::NEVER, Instant::min);
        // A guest may have started another, or sent a control message to one that was polled already.
        if guests.borrow().iter().any(Guest::has_work) {
            next = clock.now();
        }
        next.min(ethernet.next_arrival()).max(clock.now() + ITERATION)
    }
}
