//! Sums of queued work, from which the aging pass tells whether tasks can wait any longer.

use std::collections::BTreeMap;

use super::order::{Lane, Place, Shape};
use crate::model::{Cpus, Duration, SteadyTime};

/// The part of the CPUs that is taken to get through queued work: tasks never pack perfectly, and estimates err.
const EFFICIENCY: f64 = 0.7;

/// Integers, so that what is taken out is exactly what was put in.
#[derive(Clone, Copy, Debug, Default)]
pub struct Work {
    pub tasks: i64,
    /// Thousandths of a CPU, times microseconds.
    estimated: i128,
    /// The CPUs of all the tasks, and of those that had no estimate, in thousandths.
    cpus: i64,
    unknown: i64,
}

impl Work {
    fn count(&mut self, cpus: Cpus, estimate: Duration, sign: i64) {
        let cpus = sign * i64::from(cpus.0);
        self.tasks += sign;
        self.estimated += i128::from(cpus) * i128::from(estimate.0);
        self.cpus += cpus;
        self.unknown += if estimate == Duration::ZERO { cpus } else { 0 };
    }

    pub fn cpus(&self) -> f64 {
        self.cpus as f64 / 1e3
    }

    /// In CPU-seconds, if a task with no estimate takes `typical`.
    pub fn seconds(&self, typical: Duration) -> f64 {
        (self.estimated as f64 + self.unknown as f64 * typical.0 as f64) / 1e9
    }
}

#[derive(Debug, Default)]
pub struct Workload {
    lanes: [Work; 4],
    /// Deferrable work by deadline. Each is rounded down by up to a sixteenth of the tolerance, which leaves few.
    deadlines: BTreeMap<SteadyTime, Work>,
}

impl Workload {
    /// `sign` is 1 for a task that is queued, and -1 for one that leaves.
    pub fn count(&mut self, shape: &Shape, cpus: Cpus, place: Place, estimate: Duration, sign: i64) {
        self.lanes[shape.lane as usize].count(cpus, estimate, sign);
        if let (Lane::Deferrable, Some(tolerance)) = (shape.lane, shape.tolerance()) {
            let step = (tolerance.0 / 16).max(1).ilog2();
            let deadline = SteadyTime(place.deadline.0 >> step << step);
            let work = self.deadlines.entry(deadline).or_default();
            work.count(cpus, estimate, sign);
            if work.tasks == 0 {
                self.deadlines.remove(&deadline);
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.lanes.iter().all(|work| work.tasks == 0)
    }

    pub fn lane(&self, lane: Lane) -> &Work {
        &self.lanes[lane as usize]
    }

    /// CPU-seconds in the lanes up to and including this one.
    pub fn through(&self, lane: Lane, typical: Duration) -> f64 {
        self.lanes[..=lane as usize].iter().map(|work| work.seconds(typical)).sum()
    }

    /// The last moment at which `cpus` can begin on the deferrable tasks, by deadline and after `ahead` CPU-seconds of
    /// other work, and still start each in time.
    pub fn latest_start(&self, mut ahead: f64, cpus: f64, typical: Duration) -> Option<SteadyTime> {
        let start = |(deadline, work): (&SteadyTime, &Work)| {
            ahead += work.seconds(typical);
            // The last task has only to start.
            let before_last = ahead - work.seconds(typical) / work.tasks as f64;
            *deadline - Duration::from_seconds(before_last / (cpus * EFFICIENCY))
        };
        self.deadlines.iter().map(start).min()
    }
}
