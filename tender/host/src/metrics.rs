//! The helper process that serves guests' metrics on the host. The manager starts it, and each
//! supervisor joins it. It fetches the metrics through the supervisors and their control channels, so
//! it works whatever network the guests are on.

mod totals;

use std::{
    io, mem,
    net::TcpListener,
    os::fd::AsFd,
    time::{Duration, Instant},
};

use pinnace_abi::MessagePart;
use pinnace_linux::Waiter;
use pinnace_metrics::exporter::Exporter;
use serde::{Deserialize, Serialize};

use self::totals::{Gauges, Totals};
use crate::{
    console::DROPPED_LINES,
    helper::{FromHelper, Helper, HelperResult, HelperSocket, MAX_HELPER_MESSAGE, Role, ToHelper},
    policy,
};

/// A guest's metrics are truncated to this many bytes.
const MAX_TEXT: usize = 256 << 10;
/// How long a client waits for the guests' metrics.
const SCRAPE_TIMEOUT: Duration = Duration::from_secs(2);

/// A message on the socket that the manager has to the exporter.
#[derive(Serialize, Deserialize)]
enum ToExporter {
    /// A supervisor's socket comes with this message.
    Join,
    /// The manager's own metrics.
    ManagerMetrics(String),
}

pub fn start(listener: TcpListener) -> io::Result<Helper> {
    let exporter = Exporter::new(listener)?;
    Ok(Helper {
        role: Role::Metrics,
        ..Helper::start_shared(|manager| export(&exporter, manager))?
    })
}

/// Joins the exporter that listens on `shared`.
pub fn join(shared: HelperSocket) -> io::Result<Helper> {
    Helper::join(shared, Role::Metrics, &ToExporter::Join, &[])
}

/// Has an exporter serve `text` after the guests' metrics.
pub fn set_manager_metrics(exporter: &Helper, text: String) {
    exporter.socket.send(&ToExporter::ManagerMetrics(text));
}

/// The exporter's main function. It ends when the manager closes its socket.
fn export(exporter: &Exporter, manager: &HelperSocket) -> HelperResult {
    let waiter = Waiter::new()?;
    waiter.watch(exporter, 0)?;
    let allowed = manager.enter_sandbox(&waiter, &[exporter.as_fd()])?;
    rustix::thread::set_name(c"pinnace-metrics")?;
    let shared = policy::shared_helper(manager.as_fd(), waiter.as_fd());
    pinnace_sandbox::confine([allowed, shared, exporter.policy()])?;
    let mut scraper = Scraper {
        manager,
        waiter: &waiter,
        guests: Vec::new(),
        ended: Totals::default(),
        own: String::new(),
    };
    while !manager.is_closed() {
        let had_client = exporter.answer(|| scraper.scrape());
        scraper.wait(had_client.then_some(Duration::ZERO))?;
    }
    Ok(())
}

struct Scraper<'a> {
    manager: &'a HelperSocket,
    waiter: &'a Waiter,
    /// The guests that are running, oldest first.
    guests: Vec<ScrapedGuest>,
    /// The counters of the guests that have ended.
    ended: Totals,
    own: String,
}

impl Scraper<'_> {
    /// Asks the guests for their metrics. Returns `None` if the serving one's do not come in time.
    fn scrape(&mut self) -> Option<Vec<u8>> {
        self.wait(Some(Duration::ZERO)).ok()?;
        for guest in self.guests.iter_mut().filter(|it| it.state != State::Standby) {
            guest.is_awaited = true;
            guest.supervisor.send(&FromHelper::Scrape);
        }
        let start = Instant::now();
        while self.guests.iter().any(|it| it.is_awaited)
            && let Some(left) = SCRAPE_TIMEOUT.checked_sub(start.elapsed())
        {
            self.wait(Some(left)).ok()?;
        }
        let mut totals = Totals::default();
        // Gauges describe one guest: the one that gets new clients.
        if let Some(serving) = self.guests.iter().max_by_key(|it| it.state) {
            if serving.is_awaited {
                return None;
            }
            serving.add_to(&mut totals, Gauges::Keep);
            let others = self.guests.iter().filter(|&it| !std::ptr::eq(it, serving));
            others.for_each(|it| it.add_to(&mut totals, Gauges::Skip));
        }
        totals.add(&self.ended.to_string(), Gauges::Skip);
        Some(format!("{totals}{}", self.own).into())
    }

    /// Waits for messages, and handles them.
    fn wait(&mut self, limit: Option<Duration>) -> io::Result<()> {
        self.waiter.wait(limit, drop)?;
        while let Some((message, mut descriptors)) = self.manager.receive_descriptors() {
            match (message, descriptors.pop()) {
                (ToExporter::Join, Some(socket)) => {
                    self.waiter.interrupt_on(&socket)?;
                    self.guests.push(ScrapedGuest::new(socket.into()));
                }
                (ToExporter::ManagerMetrics(text), _) => self.own = text,
                _ => {}
            }
        }
        for guest in self.guests.extract_if(.., |it| !it.poll()) {
            guest.add_to(&mut self.ended, Gauges::Skip);
            self.waiter.forget(&guest.supervisor);
        }
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum State {
    Standby,
    Draining,
    Active,
}

/// One guest's latest metrics, and the socket to its supervisor.
struct ScrapedGuest {
    supervisor: HelperSocket,
    state: State,
    is_awaited: bool,
    partial: Vec<u8>,
    latest: Vec<u8>,
    uncounted_lines: u64,
}

impl ScrapedGuest {
    fn new(supervisor: HelperSocket) -> Self {
        Self {
            supervisor,
            state: State::Standby,
            is_awaited: false,
            partial: Vec::new(),
            latest: Vec::new(),
            uncounted_lines: 0,
        }
    }

    /// Handles a bounded number of the supervisor's messages. Returns false once the guest has ended.
    fn poll(&mut self) -> bool {
        for _ in 0..MAX_TEXT / MAX_HELPER_MESSAGE {
            match self.supervisor.receive(&mut [0; MAX_HELPER_MESSAGE]) {
                None => return !self.supervisor.is_closed(),
                Some(ToHelper::Finish) => return false,
                Some(ToHelper::Accept) => self.state = State::Active,
                Some(ToHelper::Drain) => self.state = self.state.min(State::Draining),
                Some(ToHelper::UncountedLines(count)) => self.uncounted_lines = count,
                Some(ToHelper::Metrics(MessagePart { bytes, is_last })) => {
                    self.partial.extend(bytes.iter().take(MAX_TEXT - self.partial.len()));
                    if is_last {
                        (self.latest, self.is_awaited) = (mem::take(&mut self.partial), false);
                    }
                }
                Some(_) => {}
            }
        }
        true
    }

    fn add_to(&self, totals: &mut Totals, gauges: Gauges) {
        totals.add(&String::from_utf8_lossy(&self.latest), gauges);
        if self.uncounted_lines > 0 {
            let (name, count) = (format!("pinnace_{DROPPED_LINES}_total"), self.uncounted_lines);
            totals.add(&format!("# TYPE {name} counter\n{name} {count}\n"), gauges);
        }
    }
}
