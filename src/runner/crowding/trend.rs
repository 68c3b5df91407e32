//! Whether an attempt is growing and making progress, judged from measurements taken at any intervals.

use std::time::{Duration as StdDuration, Instant};

use crate::model::{Duration, Size};

/// Memory is followed in steps of a sixteenth, and of at least this. Smaller changes are noise.
pub const SMALLEST_STEP: Size = Size(16 << 20);
/// An attempt has stopped growing once its next step is well overdue. These bound that wait.
const SHORTEST_WAIT: StdDuration = StdDuration::from_millis(500);
const LONGEST_WAIT: StdDuration = StdDuration::from_secs(300);
/// Growth is predicted this far ahead, at the attempt's average rate.
const HORIZON: StdDuration = StdDuration::from_secs(30);
/// Progress is a step of growth, or `PROGRESS` of CPU time, within `STALL`. A loop that polls for something uses less.
const STALL: StdDuration = StdDuration::from_secs(10);
const PROGRESS: Duration = Duration(500_000);

pub fn step(memory: Size) -> Size {
    memory.scaled(1.0 / 16.0).max(SMALLEST_STEP)
}

pub struct Trend {
    /// As last measured.
    pub memory: Size,
    pub started: Instant,
    /// The least memory since the last step.
    base: Size,
    stepped_at: Instant,
    /// How long after `stepped_at` it still counts as growing. Zero before the first step.
    wait: StdDuration,
    progressed_at: Instant,
    cpu_at_progress: Duration,
}

impl Trend {
    pub fn new(now: Instant) -> Self {
        Self {
            memory: Size::ZERO,
            started: now,
            base: Size::ZERO,
            stepped_at: now,
            wait: StdDuration::ZERO,
            progressed_at: now,
            cpu_at_progress: Duration::ZERO,
        }
    }

    pub fn record(&mut self, cpu: Duration, memory: Size, now: Instant) {
        let has_stepped = memory >= self.base + step(self.base);
        (self.memory, self.base) = (memory, if has_stepped { memory } else { self.base.min(memory) });
        if has_stepped {
            self.wait = ((now - self.stepped_at) * 3).clamp(SHORTEST_WAIT, LONGEST_WAIT);
            self.stepped_at = now;
        }
        if has_stepped || cpu >= self.cpu_at_progress + PROGRESS {
            (self.progressed_at, self.cpu_at_progress) = (now, cpu);
        }
    }

    /// A paused attempt could neither grow nor work, so it carries on as if it had just done both.
    pub fn extend(&mut self, now: Instant) {
        (self.stepped_at, self.progressed_at) = (now, now);
    }

    pub fn is_growing(&self, now: Instant) -> bool {
        now - self.stepped_at < self.wait
    }

    pub fn has_grown_since(&self, then: Option<Instant>) -> bool {
        Some(self.stepped_at) > then
    }

    /// How much more it may take: as much again while it is young, and later a quarter.
    pub fn expected_growth(&self, now: Instant) -> Size {
        let factor = HORIZON.div_duration_f64(now - self.started).clamp(0.25, 1.0);
        if self.is_growing(now) { self.memory.scaled(factor) } else { Size::ZERO }
    }

    pub fn is_making_progress(&self, now: Instant) -> bool {
        now - self.progressed_at < STALL
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Measures an attempt every 100 ms for `seconds`, and returns its trend and the time after that.
    fn follow(seconds: u64, cpu_share: f64, mebibytes: impl Fn(u64) -> u64) -> (Trend, Instant) {
        let start = Instant::now();
        let (mut trend, at) = (Trend::new(start), |tenths| start + StdDuration::from_millis(100 * tenths));
        for tenths in 1..=seconds * 10 {
            trend.record(Duration(tenths * 100_000).scaled(cpu_share), Size(mebibytes(tenths) << 20), at(tenths));
        }
        (trend, at(seconds * 10))
    }

    #[test]
    fn a_burst_and_a_slow_leak_are_growth_but_jitter_is_not() {
        let growth = |(trend, now): (Trend, Instant)| trend.expected_growth(now).0 >> 20;
        assert_eq!(growth(follow(1, 1.0, |tenths| 100 * tenths)), 1000);
        assert_eq!(growth(follow(2, 1.0, |tenths| 100 * tenths.min(10))), 0);
        assert_eq!(growth(follow(1000, 1.0, |tenths| tenths / 10)), 250);
        assert_eq!(growth(follow(60, 1.0, |tenths| 1000 + tenths % 2 * 50)), 0);
        assert_eq!(growth(follow(1, 1.0, |_| 10)), 0);
    }

    #[test]
    fn polling_is_not_progress() {
        let progresses = |(trend, now): (Trend, Instant)| trend.is_making_progress(now);
        assert!(progresses(follow(5, 0.0, |_| 100)));
        assert!(!progresses(follow(15, 0.02, |_| 100)));
        assert!(progresses(follow(15, 0.1, |_| 100)));
    }
}
