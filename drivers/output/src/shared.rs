//! What the processes that write to one stream must agree on.

use std::{
    io,
    sync::atomic::{AtomicU64, Ordering::SeqCst},
    time::{Duration, Instant},
};

use pinnace_linux::SharedWords;

/// Once a write has succeeded this long after the last loss, a further loss is reported anew.
const RECOVERY_TIME: Duration = Duration::from_secs(60);

/// The word that holds the number of shared holders of the lock, or [`EXCLUSIVE`].
const LOCK: usize = 0;
/// The word that is 1 while the stream ends in a line that nobody will finish.
const CUT_LINE: usize = 1;
/// The word that holds the time of the last loss, or 0 if the stream has recovered since.
const LAST_LOSS: usize = 2;
const WORDS: usize = 3;

const EXCLUSIVE: u64 = u64::MAX;

/// How a process holds the lock of a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lock {
    /// For a write that the kernel never splits.
    Shared,
    /// For a write that may stop in the middle of a line. It is held until that line is finished.
    Exclusive,
}

/// The state of one stream, in this process's memory until it has children that print.
pub struct Shared {
    private: [AtomicU64; WORDS],
    page: Option<SharedWords<WORDS>>,
    /// Children inherit this, so that their times can be compared.
    epoch: Instant,
}

impl Shared {
    pub fn new() -> Self {
        Self { private: Default::default(), page: None, epoch: Instant::now() }
    }

    pub fn move_to_shared_memory(&mut self) -> io::Result<()> {
        let page = SharedWords::new("pinnace-output")?;
        page.store(std::array::from_fn(|index| self.word(index).load(SeqCst)));
        self.page = Some(page);
        Ok(())
    }

    /// Takes the lock, unless another process is in the way. It never waits.
    pub fn try_lock(&self, lock: Lock) -> bool {
        let next = |holders: u64| match lock {
            Lock::Shared => holders.checked_add(1),
            Lock::Exclusive => (holders == 0).then_some(EXCLUSIVE),
        };
        self.word(LOCK).try_update(SeqCst, SeqCst, next).is_ok()
    }

    pub fn unlock(&self, lock: Lock) {
        match lock {
            Lock::Shared => drop(self.word(LOCK).fetch_sub(1, SeqCst)),
            Lock::Exclusive => self.word(LOCK).store(0, SeqCst),
        }
    }

    /// Records that the stream ends in a line that nobody will finish.
    pub fn set_cut_line(&self) {
        self.word(CUT_LINE).store(1, SeqCst);
    }

    /// Whether the stream ends in an unfinished line, which the caller must then end.
    pub fn take_cut_line(&self) -> bool {
        self.word(CUT_LINE).swap(0, SeqCst) != 0
    }

    /// Records a loss. Returns true for the first since the stream last recovered.
    pub fn record_loss(&self, now: Instant) -> bool {
        self.word(LAST_LOSS).swap(self.timestamp(now), SeqCst) == 0
    }

    /// Records a write that has succeeded.
    pub fn record_success(&self, now: Instant) {
        let loss = self.word(LAST_LOSS).load(SeqCst);
        if loss != 0 && self.timestamp(now).saturating_sub(loss) > RECOVERY_TIME.as_secs() {
            // This fails if another process has just lost a line.
            let _ = self.word(LAST_LOSS).compare_exchange(loss, 0, SeqCst, SeqCst);
        }
    }

    /// A time in seconds, which is never 0.
    fn timestamp(&self, now: Instant) -> u64 {
        now.duration_since(self.epoch).as_secs() + 1
    }

    fn word(&self, index: usize) -> &AtomicU64 {
        &self.page.as_ref().map_or(&self.private, SharedWords::words)[index]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loss_is_reported_again_only_after_the_stream_has_recovered() {
        let mut shared = Shared::new();
        let at = |seconds| Instant::now() + Duration::from_secs(seconds);
        assert!(shared.record_loss(at(0)));
        shared.move_to_shared_memory().unwrap();
        assert!(!shared.record_loss(at(1000)), "time alone is no recovery");
        shared.record_success(at(1010));
        assert!(!shared.record_loss(at(1020)));
        shared.record_success(at(1100));
        assert!(shared.record_loss(at(1100)));
    }

    #[test]
    fn an_exclusive_lock_has_one_holder() {
        let shared = Shared::new();
        assert!(shared.try_lock(Lock::Shared) && shared.try_lock(Lock::Shared));
        for _ in 0..2 {
            assert!(!shared.try_lock(Lock::Exclusive));
            shared.unlock(Lock::Shared);
        }
        assert!(shared.try_lock(Lock::Exclusive));
        assert!(!shared.try_lock(Lock::Shared) && !shared.try_lock(Lock::Exclusive));
        shared.unlock(Lock::Exclusive);
        assert!(shared.try_lock(Lock::Shared));
    }
}
