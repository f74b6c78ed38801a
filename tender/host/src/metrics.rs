//! The process that serves a guest's metrics on the host. It gets them through the
//! supervisor, so that works on any network.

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
    error::Error,
    event::Event,
    helper::{FromHelper, Helper, HelperResult, HelperSocket, MAX_HELPER_MESSAGE, Role, ToHelper},
};

/// A guest that says more has its text cut.
const MAX_TEXT: usize = 256 << 10;
const PATIENCE: Duration = Duration::from_secs(2);

pub fn start(address: SocketAddr, observer: &mut dyn FnMut(Event<'_>)) -> Result<Helper, Error> {
    let failed = |cause| Error::Metrics(address, cause);
    let exporter = Exporter::bind(address).map_err(failed)?;
    observer(Event::ServingMetrics(exporter.address().map_err(failed)?));
    Ok(Helper {
        role: Role::Metrics,
        ..Helper::start(|line| export(&exporter, line)).map_err(failed)?
    })
}

fn export(exporter: &Exporter, line: &HelperSocket) -> HelperResult {
    let waiter = Waiter::new()?;
    waiter.watch(exporter, 0)?;
    let allowed = line.enter_sandbox(&waiter, &[exporter.as_fd()])?;
    rustix::thread::set_name(c"pinnace-metrics")?;
    pinnace_sandbox::confine([allowed, exporter.policy()])?;
    let mut inbox = Inbox { line, waiter: &waiter, partial: Vec::new(), is_finished: false };
    while !inbox.is_finished {
        let had_client = exporter.answer(|| inbox.scrape());
        // An answer that comes too late is dropped here.
        inbox.wait(had_client.then_some(Duration::ZERO));
    }
    Ok(())
}

struct Inbox<'a> {
    line: &'a HelperSocket,
    waiter: &'a Waiter,
    partial: Vec<u8>,
    is_finished: bool,
}

impl Inbox<'_> {
    fn scrape(&mut self) -> Option<Vec<u8>> {
        self.line.send(&FromHelper::Scrape);
        let start = Instant::now();
        loop {
            let left = PATIENCE.checked_sub(start.elapsed()).filter(|_| !self.is_finished)?;
            if let Some(text) = self.wait(Some(left)) {
                return Some(text);
            }
        }
    }

    /// Takes one order, and gives the text if that ends one.
    fn wait(&mut self, limit: Option<Duration>) -> Option<Vec<u8>> {
        self.is_finished |= self.waiter.wait(limit, drop).is_err();
        match self.line.receive(&mut [0; MAX_HELPER_MESSAGE])? {
            ToHelper::Finish => self.is_finished = true,
            ToHelper::Metrics(MessagePart { bytes, is_last }) => {
                self.partial.extend(bytes.iter().take(MAX_TEXT - self.partial.len()));
                return is_last.then(|| mem::take(&mut self.partial));
            }
            _ => {}
        }
        None
    }
}
