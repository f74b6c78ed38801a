//! The helper process that serves a guest's metrics on the host. It fetches them through the
//! supervisor and the control channel, so it works whatever network the guest is on.

use std::{
    mem,
    net::SocketAddr,
    os::fd::AsFd,
    time::{Duration, Instant},
};

use pinnace_abi::MessagePart;
use pinnace_linux::Waiter;
use pinnace_metrics::exporter::Exporter;

use crate::{
    console::DROPPED_LINES,
    error::Error,
    event::Event,
    helper::{FromHelper, Helper, HelperResult, HelperSocket, MAX_HELPER_MESSAGE, Role, ToHelper},
};

/// A guest's metrics are truncated to this many bytes.
const MAX_TEXT: usize = 256 << 10;
/// How long a client waits for the guest's metrics.
const SCRAPE_TIMEOUT: Duration = Duration::from_secs(2);

/// Listens on `address`, and starts the exporter.
pub fn start(address: SocketAddr, observer: &mut dyn FnMut(Event<'_>)) -> Result<Helper, Error> {
    let failed = |cause| Error::Metrics(address, cause);
    let exporter = Exporter::bind(address).map_err(failed)?;
    observer(Event::ServingMetrics(exporter.address().map_err(failed)?));
    Ok(Helper {
        role: Role::Metrics,
        ..Helper::start(|supervisor| export(&exporter, supervisor)).map_err(failed)?
    })
}

/// The exporter's main function.
fn export(exporter: &Exporter, supervisor: &HelperSocket) -> HelperResult {
    let waiter = Waiter::new()?;
    waiter.watch(exporter, 0)?;
    let allowed = supervisor.enter_sandbox(&waiter, &[exporter.as_fd()])?;
    rustix::thread::set_name(c"pinnace-metrics")?;
    pinnace_sandbox::confine([allowed, exporter.policy()])?;
    let mut scraper = Scraper {
        supervisor,
        waiter: &waiter,
        partial: Vec::new(),
        uncounted_lines: 0,
        is_finished: false,
    };
    while !scraper.is_finished {
        let had_client = exporter.answer(|| scraper.scrape());
        // An answer that comes too late is dropped here.
        scraper.wait(had_client.then_some(Duration::ZERO));
    }
    Ok(())
}

/// Adds `count` to the guest's own count of dropped lines, in its metrics `text`.
fn add_dropped_lines(text: Vec<u8>, count: u64) -> Vec<u8> {
    let name = format!("\npinnace_{DROPPED_LINES}_total ");
    let added = || {
        let (before, rest) = str::from_utf8(&text).ok()?.split_once(&name)?;
        let (value, after) = rest.split_once('\n')?;
        let sum = value.parse::<u64>().ok()?.saturating_add(count);
        Some(format!("{before}{name}{sum}\n{after}").into_bytes())
    };
    (count > 0).then(added).flatten().unwrap_or(text)
}

/// Reassembles the guest's metrics from the supervisor's messages.
struct Scraper<'a> {
    supervisor: &'a HelperSocket,
    waiter: &'a Waiter,
    partial: Vec<u8>,
    uncounted_lines: u64,
    is_finished: bool,
}

impl Scraper<'_> {
    /// Asks the guest for its metrics. Returns `None` if they do not come in time.
    fn scrape(&mut self) -> Option<Vec<u8>> {
        self.supervisor.send(&FromHelper::Scrape);
        let start = Instant::now();
        loop {
            let left = SCRAPE_TIMEOUT.checked_sub(start.elapsed()).filter(|_| !self.is_finished)?;
            if let Some(text) = self.wait(Some(left)) {
                return Some(add_dropped_lines(text, self.uncounted_lines));
            }
        }
    }

    /// Waits for one message, and returns the metrics if that message completes them.
    fn wait(&mut self, limit: Option<Duration>) -> Option<Vec<u8>> {
        self.is_finished |= self.waiter.wait(limit, drop).is_err();
        match self.supervisor.receive(&mut [0; MAX_HELPER_MESSAGE])? {
            ToHelper::Finish => self.is_finished = true,
            ToHelper::UncountedLines(count) => self.uncounted_lines = count,
            ToHelper::Metrics(MessagePart { bytes, is_last }) => {
                self.partial.extend(bytes.iter().take(MAX_TEXT - self.partial.len()));
                return is_last.then(|| mem::take(&mut self.partial));
            }
            _ => {}
        }
        None
    }
}
