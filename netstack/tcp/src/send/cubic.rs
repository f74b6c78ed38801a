//! CUBIC (RFC 9438) after slow start (RFC 5681), in bytes and integers. C is 0.4, and beta 0.7.

use pinnace_time::Instant;

use crate::{Micros, between};

const MAX_WINDOW: usize = 16 << 20;
/// Further from its plateau, the curve is beyond any window.
const MAX_MILLIS: u64 = 200_000;

pub struct Cubic {
    pub window: usize,
    pub threshold: usize,
    /// W_max.
    plateau: usize,
    /// The window before the last reduction.
    prior: usize,
    /// W_est, or zero until congestion avoidance begins.
    reno: usize,
    /// K, and t without the times in which the window was not used.
    plateau_at: Micros,
    elapsed: Micros,
    ticked: Instant,
    /// What the last divisions left, for the window and for W_est.
    carry: [usize; 2],
}

impl Cubic {
    pub fn new(window: usize) -> Self {
        Self {
            window,
            threshold: MAX_WINDOW,
            plateau: 0,
            prior: 0,
            reno: 0,
            plateau_at: 0,
            elapsed: 0,
            ticked: Instant::default(),
            carry: [0; 2],
        }
    }

    /// Lets time pass that must not count as growth (5.8).
    #[inline]
    pub fn rest(&mut self, now: Instant) {
        self.ticked = now;
    }

    /// Halves the window for each timeout that has passed in silence (RFC 5681, 4.1).
    #[inline]
    pub fn resume(&mut self, first_window: usize, timeout: Micros, now: Instant) {
        let idle = between(self.ticked, now);
        if idle >= timeout && self.window > first_window {
            self.threshold = self.threshold.max(self.window / 4 * 3);
            self.window = (self.window >> (idle / timeout).min(32)).max(first_window);
            self.reno = 0;
        }
        self.rest(now);
    }

    pub fn grow(&mut self, acked: usize, mss: usize, round_trip: Micros, now: Instant) {
        let slow = acked.min(self.threshold.saturating_sub(self.window));
        self.window += slow;
        if acked > slow {
            self.avoid((acked - slow).min(self.window), mss, round_trip, now);
        }
        self.rest(now);
    }

    fn avoid(&mut self, acked: usize, mss: usize, round_trip: Micros, now: Instant) {
        if self.reno == 0 {
            (self.reno, self.plateau, self.elapsed) =
                (self.window, self.plateau.max(self.window), 0);
            let missing = (self.plateau - self.window) as u64;
            self.plateau_at = 1000 * cube_root(missing * 2_500_000_000 / mss as u64);
        } else {
            self.elapsed += between(self.ticked, now);
        }
        // Alpha is 9/17 until the window is back where it was, and then 1 (4.3).
        let alpha = if self.reno < self.prior { 9 } else { 17 };
        self.reno += divide(alpha * acked * mss, 17 * self.window, &mut self.carry[1]);
        if self.curve(self.elapsed, mss) < self.reno {
            self.window = self.window.max(self.reno);
        } else {
            let target =
                self.curve(self.elapsed + round_trip, mss).clamp(self.window, self.window * 3 / 2);
            self.window += divide((target - self.window) * acked, self.window, &mut self.carry[0]);
        }
        self.window = self.window.min(MAX_WINDOW);
    }

    /// W_cubic(t).
    fn curve(&self, time: Micros, mss: usize) -> usize {
        let millis = (time.abs_diff(self.plateau_at) / 1000).min(MAX_MILLIS);
        let distance = millis.pow(3) / 2500 * mss as u64 / 1_000_000;
        let distance = usize::try_from(distance).unwrap_or(MAX_WINDOW);
        if time < self.plateau_at {
            self.plateau.saturating_sub(distance)
        } else {
            self.plateau + distance
        }
    }

    /// Answers congestion with a new threshold (4.6), and with fast convergence (4.7).
    pub fn reduce(&mut self, mss: usize) {
        self.window = self.window.min(MAX_WINDOW);
        self.plateau = if self.window < self.plateau { self.window * 17 / 20 } else { self.window };
        (self.prior, self.reno) = (self.window, 0);
        self.threshold = (self.window * 7 / 10).max(2 * mss);
    }

    /// Starts again from one segment, with no plateau (4.8).
    pub fn collapse(&mut self, mss: usize) {
        (self.window, self.plateau, self.reno) = (mss, 0, 0);
    }

    /// Takes back a reduction that had no cause (4.9).
    pub fn restore(&mut self, threshold: usize) {
        (self.window, self.threshold) = (self.prior, threshold);
        (self.plateau, self.reno) = (self.window, 0);
    }
}

fn divide(dividend: usize, divisor: usize, carry: &mut usize) -> usize {
    let dividend = dividend + *carry;
    *carry = dividend % divisor;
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
        cubic.window = cubic.threshold;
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
    fn on_a_short_path_it_keeps_up_with_reno() {
        let mut windows = after_a_loss(100, 1000);
        // 30 segments at 9/17 a round take 57 rounds. From there it is one a round.
        assert_eq!([windows.nth(33), windows.nth(22), windows.nth(49)], [87, 99, 149].map(Some));
    }

    #[test]
    fn a_second_loss_below_the_plateau_gives_way() {
        let mut cubic = Cubic::new(100 * MSS);
        cubic.reduce(MSS);
        cubic.window = 80 * MSS;
        cubic.reduce(MSS);
        assert_eq!((cubic.plateau, cubic.threshold), (68 * MSS, 56 * MSS));
    }
}
