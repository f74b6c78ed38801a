//! The task that keeps one domain's certificate fresh.
//!
//! Every guest of a store runs it. The one that gets the domain's lock does what is due, and the others
//! follow by reading the record.

use std::{
    cell::{Cell, Ref, RefCell},
    time::Duration,
};

use pinnace_runtime::time::{self, Instant};
use pinnace_settings::is_local_domain;

use crate::{
    authority::{Authority, LOCK_INTERVAL},
    certificate::Certificate,
    error::Error,
    log::{date, log},
    messages::RenewalInfo,
    order::{self, Checkpoint},
    record::{Challenge, DAY, HOUR, MINUTE, Record, now, with_jitter},
    storage::{self, Loaded},
};

/// The record is read to see what another guest has done: soon after an order was begun, and then ever less often.
const MIN_FOLLOW_INTERVAL: u64 = 1;
const MAX_FOLLOW_INTERVAL: u64 = 10 * MINUTE;
/// The pause after a failure doubles from the first of these to the second.
const MIN_PAUSE: u64 = 1;
const MAX_PAUSE: u64 = 30 * MINUTE;
/// A guest that has run this long renews even if it cannot store anything. No crash loop can then get
/// certificates faster than Let's Encrypt allows, which is one in 34 hours.
const UNSTORED_AFTER: Duration = Duration::from_secs(36 * HOUR);
/// For so long after an order, a 404 may come from a replica of the authority's database that is behind.
const MAX_LAG: u64 = 10 * MINUTE;
/// The least time between two reads of the record that requests for a challenge cause.
const CHALLENGE_READ_INTERVAL: Duration = Duration::from_millis(100);

pub struct Domain {
    pub name: String,
    authority: &'static Authority,
    blob: String,
    record: RefCell<Record>,
    /// Called when the certificate has changed.
    on_change: Box<dyn Fn()>,
    started: Instant,
    /// Whether this guest holds the lock, and so has the latest record.
    is_leading: Cell<bool>,
    /// Whether the record is newer than the stored one, since it could not be written.
    is_unstored: Cell<bool>,
    is_damaged: Cell<bool>,
    /// When the latest read of the record that has finished began, and when a challenge may cause the next.
    read_at: Cell<Instant>,
    next_read: Cell<Instant>,
    pub certificates: Cell<u64>,
    pub failures: Cell<u64>,
}

impl Checkpoint for Domain {
    async fn save(&self, record: &Record) -> Result<(), Error> {
        let saved = storage::save(&self.authority.store, &self.blob, record).await;
        // An order that has been made is finished in any case.
        let may_go_on = time::now().since(self.started) >= UNSTORED_AFTER || record.order.is_some();
        if saved.is_ok() || may_go_on {
            self.set_record(record.clone());
            self.is_unstored.set(saved.is_err());
            return Ok(());
        }
        Ok(saved?)
    }
}

impl Domain {
    pub fn new(name: String, authority: &'static Authority, on_change: Box<dyn Fn()>) -> Self {
        let directory = if is_local_domain(&name) { "" } else { &authority.settings.directory };
        Self {
            blob: storage::blob_name(&name, directory),
            name,
            authority,
            record: RefCell::default(),
            on_change,
            started: time::now(),
            is_leading: Cell::new(false),
            is_unstored: Cell::new(false),
            is_damaged: Cell::new(false),
            read_at: Cell::default(),
            next_read: Cell::default(),
            certificates: Cell::new(0),
            failures: Cell::new(0),
        }
    }

    pub fn record(&self) -> Ref<'_, Record> {
        self.record.borrow()
    }

    fn set_record(&self, record: Record) {
        let chain = |record: &Record| record.certificate.as_ref().map(|it| it.chain.clone());
        let (new, old) = (chain(&record), chain(&self.record.replace(record)));
        if new != old {
            (self.on_change)();
        }
    }

    /// Takes the stored record. If that is missing or damaged, the one in memory stays.
    pub async fn read(&self) -> Result<(), Error> {
        let began = time::now();
        let loaded = storage::load(&self.authority.store, &self.blob).await;
        self.read_at.set(began);
        match loaded? {
            Loaded::Found(record) if !self.is_unstored.get() && !self.is_leading.get() => {
                self.set_record(record)
            }
            Loaded::Found(_) => {}
            missing => {
                if matches!(missing, Loaded::Damaged) && !self.is_damaged.replace(true) {
                    log(format_args!(
                        "warning: the stored state of {} is damaged, and will be recreated",
                        self.name
                    ));
                }
                self.is_unstored
                    .set(self.record().certificate.is_some() || self.record().attempts > 0);
            }
        }
        Ok(())
    }

    /// The key authorization of the challenge that is under way, if it is of this kind.
    pub async fn authorization(&self, kind: Challenge) -> Option<String> {
        // Another guest may have stored it just now. Requests share reads, so that a flood of them causes few.
        let asked = time::now();
        while !self.is_leading.get() && self.read_at.get() < asked {
            if self.next_read.get() <= time::now() {
                self.next_read.set(time::now() + CHALLENGE_READ_INTERVAL);
                self.read().await.ok()?;
            } else {
                time::sleep(CHALLENGE_READ_INTERVAL / 4).await;
            }
        }
        let record = self.record();
        record.order.as_ref().filter(|_| record.challenge == kind)?.authorization.clone()
    }

    /// Runs for as long as the guest does. `count` is the number of its domains.
    pub async fn run(&self, count: usize) {
        let (mut starting_with, mut pause, mut paused_until) = (Some(count), MIN_PAUSE, 0);
        self.log_wait(starting_with);
        loop {
            let due = self.due_at(starting_with).max(paused_until);
            if now() < due {
                let age = now().saturating_sub(self.record().attempted_at);
                let interval = (age / 4).clamp(MIN_FOLLOW_INTERVAL, MAX_FOLLOW_INTERVAL);
                time::sleep(Duration::from_secs(interval.min(due - now()))).await;
                // A failure here is reported when something is due.
                let _ = self.read().await;
                if self.is_unstored.get() {
                    self.store_again().await;
                }
                continue;
            }
            let Err(error) = self.lead(&mut starting_with).await else {
                pause = MIN_PAUSE;
                continue;
            };
            self.failures.update(|it| it + 1);
            (paused_until, pause) = (now() + with_jitter(pause), MAX_PAUSE.min(2 * pause));
            let next = date(self.due_at(starting_with).max(paused_until));
            let verb = if self.record().certificate.is_some() { "renew the" } else { "get a" };
            log(format_args!(
                "error: cannot {verb} certificate for {}: {error}; the next try is at {next}",
                self.name
            ));
        }
    }

    /// Says what a domain without a certificate waits for.
    fn log_wait(&self, starting_with: Option<usize>) {
        let (Self { name, authority, .. }, record) = (self, self.record());
        if record.certificate.is_some() || is_local_domain(name) {
            return;
        }
        let directory = &authority.settings.directory;
        log(format_args!(
            "Waiting for a certificate for {name} from {directory}; until then, the site is served over plain HTTP"
        ));
        if let Some(why) =
            record.failure.as_ref().filter(|_| record.order_at(starting_with) > now())
        {
            let next = date(record.order_at(starting_with));
            log(format_args!(
                "The last try for {name} has failed: {why}; the next try is at {next}"
            ));
        }
    }

    fn due_at(&self, starting_with: Option<usize>) -> u64 {
        let record = self.record();
        let check_at = record.check_at.filter(|_| record.attempts == 0).unwrap_or(u64::MAX);
        record.order_at(starting_with).min(check_at.max(record.blocked_until))
    }

    /// Writes the record that is in memory. If that fails, it is tried again later.
    async fn store_again(&self) {
        let record = self.record().clone();
        self.is_unstored
            .set(storage::save(&self.authority.store, &self.blob, &record).await.is_err());
    }

    /// Does what is due, unless another guest is doing that.
    async fn lead(&self, starting_with: &mut Option<usize>) -> Result<(), Error> {
        let lock = match self.authority.store.try_lock(&self.blob).await {
            Ok(None) => {
                time::sleep(LOCK_INTERVAL).await;
                return self.read().await;
            }
            lock => lock?,
        };
        self.read().await?;
        if now() < self.due_at(*starting_with) {
            return Ok(());
        }
        let mut record = self.record().clone();
        self.is_leading.set(true);
        let mut outcome = Ok(());
        if record.order_at(*starting_with) <= now() {
            let attempts = record.attempts;
            outcome = self.renew(&mut record).await;
            starting_with.take_if(|_| record.attempts != attempts);
        }
        if outcome.is_ok() && record.check_at.is_some_and(|at| at <= now()) {
            self.check_window(&mut record).await;
        }
        self.set_record(record);
        self.store_again().await;
        self.is_leading.set(false);
        drop(lock);
        outcome
    }

    async fn renew(&self, record: &mut Record) -> Result<(), Error> {
        let name = &self.name;
        if is_local_domain(name) {
            let certificate = Certificate::local(name, now())
                .ok_or(Error::Setting("the name cannot be encoded"))?;
            let file = format!("{}.pem", &name[..name.len().min(64)]);
            let is_stored =
                self.authority.store.write(&file, certificate.chain.as_bytes()).await.is_ok();
            record.set_certificate(certificate, now());
            self.set_record(record.clone());
            let remedy = if is_stored {
                format!("; to trust it, use v1/{file} in the state folder")
            } else {
                String::new()
            };
            log(format_args!(
                "Made a local certificate for {name}, which browsers will warn of{remedy}"
            ));
            return Ok(());
        }
        record.order.take_if(|_| now() > record.attempted_at + DAY);
        let obtained =
            async { order::obtain(&mut self.authority.sign_in().await?, name, record, self).await };
        match Box::pin(obtained).await {
            Ok(certificate) => {
                let (start, end) = (certificate.not_before, certificate.not_after);
                record.set_certificate(certificate, now());
                self.set_record(record.clone());
                self.store_again().await;
                self.certificates.update(|it| it + 1);
                log(format_args!(
                    "Got a certificate for {name}, which is valid until {}",
                    date(end)
                ));
                if !(start.saturating_sub(MINUTE)..=end).contains(&now()) {
                    log(format_args!(
                        "warning: by this machine's clock it is {}, so that clock is probably wrong",
                        date(now())
                    ));
                }
                if self.is_unstored.get() {
                    log(format_args!(
                        "warning: the certificate for {name} cannot be stored yet; check the state's disk"
                    ));
                }
                Ok(())
            }
            Err(error) => {
                let wait = error
                    .problem()
                    .and_then(|it| it.retry_after.or((it.http_status == 429).then_some(HOUR)));
                record.blocked_until = wait.map_or(record.blocked_until, |it| now() + it);
                let may_lag = now() < record.attempted_at + MAX_LAG
                    && error.problem().is_some_and(|it| it.http_status == 404);
                if !error.is_temporary() && !may_lag {
                    let has_tried =
                        record.order.take().is_some_and(|it| it.authorization.is_some());
                    record.challenge =
                        if has_tried { record.challenge.other() } else { record.challenge };
                }
                record.failure = Some(error.to_string().chars().take(2000).collect());
                Err(error)
            }
        }
    }

    /// Asks the authority when to renew. If that fails, the time stays as it was.
    async fn check_window(&self, record: &mut Record) {
        let id =
            record.certificate.as_ref().and_then(|it| it.renewal_id.clone()).unwrap_or_default();
        let asked = async {
            let Some(base) = self.authority.directory().await?.renewal_info else {
                return Ok(None);
            };
            self.authority.get(&format!("{}/{id}", base.trim_end_matches('/'))).await.map(Some)
        };
        let wait = match Box::pin(asked).await {
            Ok(None) => return record.check_at = None,
            Ok(Some(answer)) => {
                if let Some((start, end)) =
                    answer.json::<RenewalInfo>().ok().and_then(|it| it.window())
                {
                    record.set_window(start, end);
                }
                answer.retry_after(now())
            }
            Err(error) if error.is_temporary() => {
                error.problem().and_then(|it| it.retry_after).or(Some(HOUR))
            }
            Err(_) => None,
        };
        record.check_at = Some(now() + with_jitter(wait.unwrap_or(6 * HOUR).clamp(MINUTE, DAY)));
    }
}
