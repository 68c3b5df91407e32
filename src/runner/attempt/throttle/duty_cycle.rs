//! Limiting CPU time without the `cpu` controller: an attempt that has used more than its limit allows is stopped until
//! it has made up for that. One that stays within the limit, or is asleep, gets no signal.

use std::time::{Duration as StdDuration, Instant};

use crate::{
    model::Duration,
    runner::{
        load::SHORTEST_PERIOD,
        process::{Tree, procfs},
    },
};

/// The CPU seconds that an attempt can save up, so that a program that wakes briefly is not stopped.
const BURST: f64 = 0.03;
/// In seconds. A shorter stop is not worth its signals, and a longer one might break the attempt's connections.
const STOPS: (f64, f64) = (0.005, 1.0);
/// As a part of the period.
const SHORTEST_RUN: f64 = 0.1;

pub struct DutyCycle {
    /// The CPU seconds that it may still use. Below zero it has used too many.
    balance: f64,
    /// When the balance was worked out, and the attempt's CPU time then.
    counted: (Instant, Duration),
    /// About the time from one stop to the next.
    period: StdDuration,
    /// The next step, if it cannot wait for the next `adjust`.
    pub due: Option<Instant>,
}

impl DutyCycle {
    pub fn new(cpu: Duration, now: Instant) -> Self {
        Self {
            balance: BURST,
            counted: (now, cpu),
            period: SHORTEST_PERIOD,
            due: Some(now + SHORTEST_PERIOD.mul_f64(SHORTEST_RUN)),
        }
    }

    /// A higher limit may end a stop early. An attempt that is asleep needs no steps until it is seen to use CPU.
    pub fn adjust(&mut self, period: StdDuration, limit_rose: bool, is_asleep: bool, now: Instant) {
        self.period = period;
        if is_asleep {
            (self.due, self.counted.0, self.balance) = (None, now, BURST);
        } else if limit_rose || self.due.is_none() {
            self.due = Some(now);
        }
    }

    /// Stops or continues the attempt, which takes `full` CPUs when nothing holds it back.
    pub fn step(&mut self, limit: f64, full: f64, tree: &mut Tree, now: Instant) {
        let (then, before) = std::mem::replace(&mut self.counted, (now, tree.cpu()));
        if limit.is_infinite() {
            (self.due, self.balance) = (None, BURST);
            return tree.set_held(false, now);
        }
        let change = limit * (now - then).as_secs_f64() - (self.counted.1 - before).as_seconds();
        self.balance = (self.balance + change).clamp(-limit * STOPS.1, BURST);
        let stop = -self.balance / limit;
        let stops = stop >= STOPS.0 && (tree.is_held() || tree.members().into_iter().any(procfs::wants_cpu));
        let is_well_within = self.balance == BURST && !tree.is_held();
        tree.set_held(stops, now);
        let run = self.period.mul_f64((limit / full).clamp(SHORTEST_RUN, 1.0));
        self.due = (!is_well_within).then(|| now + if stops { StdDuration::from_secs_f64(stop) } else { run });
    }
}
