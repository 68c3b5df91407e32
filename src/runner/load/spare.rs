//! How many CPUs the throttled attempts can have without taking any from other work, inside duly or outside it.
//!
//! Idle CPUs prove that the other work has all that it wants. Once the throttled attempts have filled them, nothing
//! proves that any more. So whenever the other work grows, it is given room to double, until CPUs are idle again. The
//! same is done now and then in case it could not grow.

use std::time::{Duration as StdDuration, Instant};

use super::{CpuTimes, confinement::Cgroups};
use crate::runner::process::procfs::TICKS_A_SECOND;

/// Between two measurements. The kernel counts idle time in hundredths of a second.
pub const SHORTEST_PERIOD: StdDuration = StdDuration::from_millis(100);
/// In CPUs: less than this may be an error of measurement.
const NOISE: f64 = 0.15;
/// For how many periods a full machine is trusted to hide no demand.
const TRUSTED_PERIODS: u32 = 30;

/// Amounts of CPU are numbers of CPUs.
pub struct SpareCpus {
    cgroups: Cgroups,
    last: Option<(Instant, CpuTimes)>,
    estimate: Estimate,
}

impl SpareCpus {
    pub fn new(now: Instant) -> Self {
        let cgroups = Cgroups::own();
        Self { last: CpuTimes::read(&cgroups).map(|times| (now, times)), cgroups, estimate: Estimate::default() }
    }

    /// What the throttled attempts may use together, given what they used since the last call. It is infinite if
    /// nothing else wants any CPU.
    pub fn measure(&mut self, throttled: f64, now: Instant) -> f64 {
        let Some(times) = CpuTimes::read(&self.cgroups) else { return 0.0 };
        let Some((then, before)) = self.last.replace((now, times)) else { return 0.0 };
        let elapsed = (now - then).as_secs_f64();
        let idle = times.idle.saturating_sub(before.idle) as f64 / TICKS_A_SECOND as f64 / elapsed;
        let unspent = times.quota.zip(before.quota);
        let unspent =
            unspent.map(|(quota, old)| quota.limit.count() - (quota.spent - old.spent).as_seconds() / elapsed);
        self.estimate.update(times.allowed().count(), idle.min(unspent.unwrap_or(idle)).max(0.0), throttled)
    }
}

#[derive(Default)]
struct Estimate {
    room: f64,
    /// What the other work used when CPUs were last idle, and how many periods ago that was.
    others: f64,
    age: u32,
}

impl Estimate {
    fn update(&mut self, total: f64, idle: f64, throttled: f64) -> f64 {
        let (others, noise) = (total - idle - throttled, NOISE * total.min(1.0));
        self.age = self.age.saturating_add(1);
        if others < noise {
            *self = Self { room: f64::INFINITY, others: 0.0, age: 0 };
        } else if idle >= noise {
            *self = Self { room: throttled + idle, others, age: 0 };
        } else if others >= self.others + noise || self.age > TRUSTED_PERIODS {
            self.room = (total - 2.0 * others).max(0.0);
        }
        self.room
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Busy threads share four CPUs evenly, and the throttled ones are sure of 0.2. Returns the average use of each side.
    fn run(estimate: &mut Estimate, others: f64, throttled: f64) -> (f64, f64) {
        let mut sums = (0.0, 0.0);
        for _ in 0..100 {
            let ours = (4.0 * throttled / (others + throttled)).min(throttled).min(estimate.room.max(0.2));
            let theirs = others.min(4.0 - ours);
            estimate.update(4.0, 4.0 - ours - theirs, ours);
            sums = (sums.0 + theirs, sums.1 + ours);
        }
        (sums.0 / 100.0, sums.1 / 100.0)
    }

    #[test]
    fn throttled_attempts_follow_what_the_other_work_leaves() {
        let mut estimate = Estimate::default();
        for others in [0.0, 4.0, 1.0, 3.0, 0.0, 2.0, 8.0, 0.5] {
            let (theirs, ours) = run(&mut estimate, others, 4.0);
            assert!(theirs >= others.min(3.8) * 0.97 && theirs + ours >= 3.8, "{others}: {theirs} and {ours}");
        }
    }

    #[test]
    fn a_little_other_work_takes_little_away() {
        let mut estimate = Estimate::default();
        assert_eq!(estimate.update(2.0, 0.0, 2.0), f64::INFINITY);
        assert_eq!(estimate.update(2.0, 0.0, 1.75), 1.5);
    }

    #[test]
    fn demand_that_a_full_machine_hides_is_found() {
        let mut estimate = Estimate::default();
        assert_eq!(estimate.update(2.0, 0.5, 0.5), 1.0);
        assert!((0..=TRUSTED_PERIODS).any(|_| estimate.update(2.0, 0.0, 1.0) == 0.0));
    }
}
