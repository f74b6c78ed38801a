//! The steps of a reload.
//!
//! A child fetches the image. If that is the one that serves, the guests only read their keys again.
//! Otherwise new guests start on standby, and when all are ready the old ones are told to drain. If a
//! guest has a device that cannot be shared, the old one must end first, and is started again if the
//! new one fails.

use std::{
    fs::File,
    mem,
    time::{Duration, Instant},
};

use super::{
    Manager,
    replica::{Slot, SupervisorProcess},
    version::{Fetcher, Version},
};
use crate::{
    event::Event, parent::Order, source::Guest, status::Outcome, supervisor::HANDOVER_TIME,
    text::printable,
};

/// How long new guests may take to become ready, and running ones to take their keys.
const START_TIMEOUT: Duration = Duration::from_secs(30);
/// How long changes gather before a reload, since an editor or a generator writes several files.
const WATCH_DELAY: Duration = Duration::from_millis(50);
/// A browser that reloads a page just after a change must not get it over its open connection.
const WATCH_HANDOVER_TIME: Duration = Duration::from_millis(100);
/// The grace period of a guest whose devices the next one waits for. No client is served in this time.
const EXCLUSIVE_GRACE: Duration = Duration::from_millis(250);
/// A reload waits while so many guests for each replica are draining, which bounds their memory.
const MAX_RETIRED: usize = 16;

pub struct Reload {
    step: Step,
    /// Whether SIGHUP has asked for this, and not only the watcher.
    is_asked: bool,
}

enum Step {
    Fetching(Fetcher),
    /// The guests that serve are reading their keys, until this deadline.
    TakingKeys(Instant),
    /// The old guests are ending, so that this one can have their devices.
    Vacating(Version, Box<Guest>),
    /// These guests are starting, until this deadline.
    Starting(Version, Vec<SupervisorProcess>, Instant),
}

impl Reload {
    /// The guests that are starting.
    pub fn candidates(&self) -> &[SupervisorProcess] {
        if let Step::Starting(_, candidates, _) = &self.step { candidates } else { &[] }
    }
}

enum Progress {
    /// The step has more to do.
    Waiting(Step),
    Next(Step),
    Done(Outcome),
}

impl Manager<'_> {
    fn has_too_many_retired(&self) -> bool {
        self.retired.len() >= MAX_RETIRED * self.slots.len()
    }

    pub(super) fn ask_for_reload(&mut self) {
        if !mem::replace(&mut self.has_signal, true) && self.has_too_many_retired() {
            self.show(Event::ReloadWaits);
        }
    }

    /// When the next reload may begin, if one is wanted and nothing else holds it up.
    fn reload_due(&self) -> Option<Instant> {
        let is_free = !self.is_stopping && !self.has_too_many_retired();
        let asked = self.has_signal.then(Instant::now);
        asked.or(self.changed_at.map(|at| at + WATCH_DELAY)).filter(|_| is_free)
    }

    pub(super) fn reload_deadline(&self) -> Option<Instant> {
        match self.reload.as_ref().map(|it| &it.step) {
            None => self.reload_due(),
            Some(Step::TakingKeys(deadline) | Step::Starting(.., deadline)) => Some(*deadline),
            Some(_) => None,
        }
    }

    pub(super) fn poll_reload(&mut self) {
        let (mut progress, is_asked) = match self.reload.take() {
            Some(Reload { step, is_asked }) => (Progress::Next(step), is_asked),
            None if self.reload_due().is_some_and(|at| at <= Instant::now()) => {
                let is_asked = mem::take(&mut self.has_signal);
                (self.begin_reload(), is_asked)
            }
            None => return,
        };
        loop {
            progress = match progress {
                Progress::Next(step) => self.advance(step, is_asked),
                Progress::Waiting(step) => return self.reload = Some(Reload { step, is_asked }),
                Progress::Done(outcome) => return self.end_reload(&outcome),
            }
        }
    }

    pub(super) fn cancel_reload(&mut self) {
        if let Some(Reload { step: Step::Starting(_, candidates, _), .. }) = self.reload.take() {
            self.retire(candidates, Duration::ZERO);
        }
        self.socket.end_reload(&Err("the command is stopping".into()));
    }

    fn begin_reload(&mut self) -> Progress {
        self.changed_at = None;
        self.watcher.iter_mut().for_each(|it| it.refresh());
        self.socket.begin_reload();
        let spawner = &mut self.spawner;
        match Fetcher::start(spawner.source, &spawner.waiter, &mut spawner.ticket_keys) {
            Ok(fetcher) => Progress::Waiting(Step::Fetching(fetcher)),
            Err(error) => Progress::Done(Err(format!("cannot start a process: {error}"))),
        }
    }

    fn advance(&mut self, step: Step, is_asked: bool) -> Progress {
        let now = Instant::now();
        match step {
            Step::Fetching(fetcher) => match fetcher.poll() {
                None => Progress::Waiting(Step::Fetching(fetcher)),
                Some(file) => file
                    .and_then(|file| self.compare(file, is_asked))
                    .unwrap_or_else(|why| self.keep_old_guests(why)),
            },
            Step::TakingKeys(deadline) => {
                let answers: Option<Vec<_>> = self.serving().map(|it| it.took_keys).collect();
                match answers {
                    None if now < deadline => Progress::Waiting(step),
                    Some(all) if !all.contains(&false) => {
                        Progress::Done(Ok("Reloaded the certificates".into()))
                    }
                    _ => Progress::Done(Err("the certificates were not reloaded, since a file is missing or cannot be used".into())),
                }
            }
            Step::Vacating(..) if !self.retired.is_empty() => Progress::Waiting(step),
            Step::Vacating(version, guest) => self.start_candidates(version, *guest),
            Step::Starting(version, mut candidates, deadline) => {
                let count = candidates.len();
                candidates.retain_mut(|it| it.poll().is_none());
                if candidates.len() < count {
                    self.abandon(candidates, "the new guest did not start".into())
                } else if candidates.iter().all(|it| it.is_ready) {
                    self.promote(version, candidates)
                } else if deadline <= now {
                    let seconds = START_TIMEOUT.as_secs();
                    self.abandon(
                        candidates,
                        format!("the new guest did not serve within {seconds} s"),
                    )
                } else {
                    Progress::Waiting(Step::Starting(version, candidates, deadline))
                }
            }
        }
    }

    /// Decides what to do about the image that has been fetched.
    fn compare(&mut self, file: File, is_asked: bool) -> Result<Progress, String> {
        let source = self.spawner.source;
        let mut guest = source.prepare(file, source.environment()?)?;
        if let Guest::Native { secrets: Some(secrets), .. } = &mut guest
            && self.serving().any(|it| it.has_all_keys)
        {
            secrets.require_all();
        }
        let version = Version::of(&guest).map_err(|it| format!("cannot read the image: {it}"))?;
        if version.is_solo5 != self.current.is_solo5 {
            return Err(
                "a Solo5 image and a Pinnace image cannot replace each other; restart the command"
                    .into(),
            );
        }
        let is_whole = self.serving().count() == self.slots.len();
        if version.is_same_as(&self.current) && is_whole && !self.current.is_damaged() {
            // A restart reads this file, and the old one may have been written over.
            self.current.file = version.file;
            if matches!(guest, Guest::Native { secrets: Some(_), .. }) {
                self.reload_keys();
                return Ok(Progress::Waiting(Step::TakingKeys(Instant::now() + START_TIMEOUT)));
            } else if is_asked {
                self.show(Event::Unchanged);
            }
            return Ok(Progress::Done(Ok("Nothing has changed".into())));
        }
        if !version.is_exclusive {
            return Ok(self.start_candidates(version, guest));
        }
        let old = self.slots.iter_mut().filter_map(|it| it.process.take()).collect();
        self.retire(old, if version.is_solo5 { Duration::ZERO } else { HANDOVER_TIME });
        Ok(Progress::Next(Step::Vacating(version, guest.into())))
    }

    fn reload_keys(&mut self) {
        for process in self.slots.iter_mut().flat_map(|it| &mut it.process) {
            process.took_keys = None;
            process.order(Order::ReloadKeys);
        }
    }

    fn start_candidates(&mut self, version: Version, guest: Guest) -> Progress {
        let (mut guest, mut candidates) = (Some(guest), Vec::new());
        for replica in 0..self.options.replicas {
            match self.spawner.spawn(&mut guest, replica, true) {
                Ok(process) => candidates.push(process),
                Err(error) => return self.abandon(candidates, error.to_string()),
            }
        }
        Progress::Waiting(Step::Starting(version, candidates, Instant::now() + START_TIMEOUT))
    }

    /// Makes new guests that are all ready the ones that serve.
    fn promote(&mut self, version: Version, candidates: Vec<SupervisorProcess>) -> Progress {
        let old =
            mem::replace(&mut self.slots, candidates.into_iter().map(Slot::running).collect());
        let handover = if self.watcher.is_some() { WATCH_HANDOVER_TIME } else { HANDOVER_TIME };
        self.retire(old.into_iter().filter_map(|it| it.process).collect(), handover);
        let replaced = mem::replace(&mut self.current, version);
        if replaced.hash != self.current.hash {
            self.previous = Some(replaced);
        }
        let (name, hash) = (printable(self.current.name.as_bytes()), &self.current.hash);
        self.show(Event::Replaced(&name, hash));
        Progress::Done(Ok(format!("Now serving {name}, hash {hash}")))
    }

    /// Gives up on new guests. If the old ones had to end first, they are started again.
    fn abandon(&mut self, candidates: Vec<SupervisorProcess>, why: String) -> Progress {
        self.retire(candidates, Duration::ZERO);
        let empty = self.slots.iter_mut().filter(|it| it.process.is_none());
        empty
            .filter(|_| self.current.is_exclusive)
            .for_each(|it| it.start_at = Some(Instant::now()));
        self.keep_old_guests(why)
    }

    /// Fails the reload. A certificate's renewal must not wait for a broken image to be mended.
    fn keep_old_guests(&mut self, why: String) -> Progress {
        self.reload_keys();
        Progress::Done(Err(why))
    }

    fn retire(&mut self, processes: Vec<SupervisorProcess>, handover: Duration) {
        let is_awaited = self.current.is_exclusive && !self.current.is_solo5;
        let grace = if is_awaited { EXCLUSIVE_GRACE } else { self.options.grace };
        processes.iter().for_each(|it| it.order(Order::Retire { handover, grace }));
        self.retired.extend(processes);
    }

    fn end_reload(&mut self, outcome: &Outcome) {
        if let Err(why) = outcome {
            self.counts.failed_reloads += 1;
            self.show(Event::ReloadFailed(why));
        } else {
            self.counts.reloads += 1;
        }
        self.spawner.shared.keep_ports(self.current.published_ports);
        self.export();
        self.socket.end_reload(outcome);
    }
}
