//! CUBIC (RFC 9438) after slow start (RFC 5681), in bytes and integers. C is 0.4, and beta 0.7.

use pinnace_time::Instant;

use crate::micros::{Micros, micros_between};

const MAX_WINDOW: usize = 16 << 20;
/// The limit on the time from K. Beyond it, the curve is outside any possible window.
const MAX_MILLIS: u64 = 200_000;

/// The congestion control state of one connection.
pub struct Cubic {
    pub window: usize,
    pub ssthresh: usize,
    /// W_max: the window at which the cubic curve levels off.
    w_max: usize,
    /// The window before the last reduction.
    prior_window: usize,
    /// W_est: the window that Reno would have, or zero until congestion avoidance begins.
    w_est: usize,
    /// K: the time at which the curve reaches `w_max`. `elapsed` is t, without idle periods.
    k: Micros,
    elapsed: Micros,
    updated_at: Instant,
    /// The remainders of the last divisions, for the window and for `w_est`.
    remainders: [usize; 2],
}

impl Cubic {
    pub fn new(window: usize) -> Self {
        Self {
            window,
            ssthresh: MAX_WINDOW,
            w_max: 0,
            prior_window: 0,
            w_est: 0,
            k: 0,
            elapsed: 0,
            updated_at: Instant::default(),
            remainders: [0; 2],
        }
    }

    #[inline]
    pub fn is_in_slow_start(&self) -> bool {
        self.window < self.ssthresh
    }

    /// Whether the first slow start is over, by a loss or by a queue.
    #[inline]
    pub fn has_met_congestion(&self) -> bool {
        self.ssthresh < MAX_WINDOW
    }

    /// Skips the time since the last update, which must not count towards growth (5.8).
    #[inline]
    pub fn skip_idle_time(&mut self, now: Instant) {
        self.updated_at = now;
    }

    /// Halves the window for each retransmission timeout that has passed idle (RFC 5681, 4.1).
    #[inline]
    pub fn restart_after_idle(&mut self, first_window: usize, timeout: Micros, now: Instant) {
        let idle = micros_between(self.updated_at, now);
        if idle >= timeout && self.window > first_window {
            self.ssthresh = self.ssthresh.max(self.window / 4 * 3);
            self.window = (self.window >> (idle / timeout).min(32)).max(first_window);
            self.w_est = 0;
        }
        self.skip_idle_time(now);
    }

    /// Grows the window for `acked` bytes, by slow start and then by congestion avoidance.
    pub fn grow(&mut self, acked: usize, mss: usize, round_trip: Micros, now: Instant) {
        let slow = acked.min(self.ssthresh.saturating_sub(self.window));
        self.window += slow;
        if acked > slow {
            self.avoid_congestion((acked - slow).min(self.window), mss, round_trip, now);
        }
        self.skip_idle_time(now);
    }

    fn avoid_congestion(&mut self, acked: usize, mss: usize, round_trip: Micros, now: Instant) {
        if self.w_est == 0 {
            (self.w_est, self.w_max, self.elapsed) = (self.window, self.w_max.max(self.window), 0);
            let missing = (self.w_max - self.window) as u64;
            self.k = 1000 * cube_root(missing * 2_500_000_000 / mss as u64);
        } else {
            self.elapsed += micros_between(self.updated_at, now);
        }
        // Alpha is 9/17 until the window is back where it was, and then 1 (4.3).
        let alpha = if self.w_est < self.prior_window { 9 } else { 17 };
        self.w_est += divide(alpha * acked * mss, 17 * self.window, &mut self.remainders[1]);
        if self.curve(self.elapsed, mss) < self.w_est {
            self.window = self.window.max(self.w_est);
        } else {
            let target =
                self.curve(self.elapsed + round_trip, mss).clamp(self.window, self.window * 3 / 2);
            self.window +=
                divide((target - self.window) * acked, self.window, &mut self.remainders[0]);
        }
        self.window = self.window.min(MAX_WINDOW);
    }

    /// W_cubic(t): the curve's window at `time`.
    fn curve(&self, time: Micros, mss: usize) -> usize {
        let millis = (time.abs_diff(self.k) / 1000).min(MAX_MILLIS);
        let distance = millis.pow(3) / 2500 * mss as u64 / 1_000_000;
        let distance = usize::try_from(distance).unwrap_or(MAX_WINDOW);
        if time < self.k { self.w_max.saturating_sub(distance) } else { self.w_max + distance }
    }

    /// Lowers the slow start threshold after a loss (4.6), with fast convergence (4.7).
    pub fn reduce(&mut self, mss: usize) {
        self.window = self.window.min(MAX_WINDOW);
        self.w_max = if self.window < self.w_max { self.window * 17 / 20 } else { self.window };
        (self.prior_window, self.w_est) = (self.window, 0);
        self.ssthresh = (self.window * 7 / 10).max(2 * mss);
    }

    /// Restarts from one segment after a retransmission timeout, and forgets `w_max` (4.8).
    pub fn on_timeout(&mut self, mss: usize) {
        (self.window, self.w_max, self.w_est) = (mss, 0, 0);
    }

    /// Undoes a reduction that turned out to be spurious (4.9).
    pub fn undo(&mut self, ssthresh: usize) {
        (self.window, self.ssthresh) = (self.prior_window, ssthresh);
        (self.w_max, self.w_est) = (self.window, 0);
    }
}

/// Divides, and carries the remainder over to the next call.
fn divide(dividend: usize, divisor: usize, remainders: &mut usize) -> usize {
    let dividend = dividend + *remainders;
    *remainders = dividend % divisor;
    dividend / divisor
}

fn cube_root(value: u64) -> u64 {
    (0..21).rev().fold(0, |root: u64, bit| {
        let larger = root | 1 << bit;
        if larger.pow(3) <= value { larger } else { root }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const MSS: usize = 1000;

    /// The window in segments, after each round trip that follows a loss at `window`.
    fn after_a_loss(window: usize, round_trip: Micros) -> impl Iterator<Item = usize> {
        let mut cubic = Cubic::new(window * MSS);
        cubic.reduce(MSS);
        cubic.window = cubic.ssthresh;
        (0..).map(move |round| {
            let acks = (cubic.window / MSS) as u64;
            for ack in 0..acks {
                let now = Instant::from_micros(round * round_trip + ack * round_trip / acks);
                cubic.grow(MSS, MSS, round_trip, now);
            }
            cubic.window / MSS
        })
    }

    #[test]
    fn on_a_long_path_the_window_follows_the_curve() {
        // K is the cube root of 300 / 0.4, which is 9.09 seconds.
        for (round, window) in (1..).zip(after_a_loss(1000, 100_000)).take(180) {
            let expected = 0.4 * (f64::from(round) / 10.0 - 9.086).powi(3) + 1000.0;
            assert!((window as f64 - expected).abs() < 10.0, "{window} in round {round}");
        }
    }

    #[test]
    fn on_a_short_path_the_window_keeps_up_with_reno() {
        let mut windows = after_a_loss(100, 1000);
        // 30 segments at 9/17 a round take 57 rounds. From there it is one a round.
        assert_eq!([windows.nth(33), windows.nth(22), windows.nth(49)], [87, 99, 149].map(Some));
    }

    #[test]
    fn a_second_loss_below_w_max_triggers_fast_convergence() {
        let mut cubic = Cubic::new(100 * MSS);
        cubic.reduce(MSS);
        cubic.window = 80 * MSS;
        cubic.reduce(MSS);
        assert_eq!((cubic.w_max, cubic.ssthresh), (68 * MSS, 56 * MSS));
    }
}
