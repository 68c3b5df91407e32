//! Holding one attempt to a number of CPUs.
//!
//! The attempt always gets what its `Throttle` leaves it, and on top of that whatever spare CPUs the supervisor offers.

mod denied;
mod duty_cycle;

use std::time::{Duration as StdDuration, Instant};

pub use self::denied::DeniedTime;
use self::duty_cycle::DutyCycle;
use crate::{
    model::{Cpus, Duration, Throttle},
    runner::process::Tree,
};

/// The part of its speed that an attempt keeps when none of its CPUs are left to it.
const TRICKLE: f64 = 1.0 / 20.0;
/// Added to an offer, so that an error of measurement does not hold back an attempt that just fits.
const MARGIN: f64 = 0.1;
/// An attempt that uses this much of its limit is taken to want more.
const NEAR_LIMIT: f64 = 0.7;

enum Method {
    /// The cgroup's `cpu` controller.
    Quota,
    Signals(DutyCycle),
    /// The attempt shares the CPUs like any other process.
    None,
}

/// Amounts of CPU are numbers of CPUs.
pub struct Limiter {
    method: Method,
    /// What it takes at full speed.
    full: f64,
    /// What it gets however busy the CPUs are.
    pub guaranteed: f64,
    /// Infinite while the CPUs are idle.
    limit: f64,
    /// What it used between the last two measurements, and when the last was made, with its CPU time then.
    used: f64,
    measured: (Instant, Duration),
}

impl Limiter {
    pub fn new(throttle: Throttle, placed: Cpus, tree: &mut Tree, now: Instant) -> Self {
        let full = if placed == Cpus::ZERO { 1.0 } else { placed.count() };
        let (guaranteed, cpu) = (throttle.cpus.count().max(full * TRICKLE), tree.cpu());
        let method = match tree.cpu_cgroup() {
            Some(cgroup) => {
                // The weight gives spare CPUs back to the other attempts at once, between two measurements.
                cgroup.scale_weight((guaranteed / full).min(1.0));
                cgroup.limit_cpus(guaranteed);
                Method::Quota
            }
            None if throttle.may_signal => Method::Signals(DutyCycle::new(cpu, now)),
            None => Method::None,
        };
        Self { method, full, guaranteed, limit: guaranteed, used: 0.0, measured: (now, cpu) }
    }

    pub fn remove(self, tree: &mut Tree, now: Instant) {
        match (self.method, tree.cpu_cgroup()) {
            (Method::Quota, Some(cgroup)) => {
                cgroup.limit_cpus(f64::INFINITY);
                cgroup.scale_weight(1.0);
            }
            _ => tree.set_held(false, now),
        }
    }

    /// Whether it has a way to slow the attempt.
    pub fn is_effective(&self) -> bool {
        !matches!(self.method, Method::None)
    }

    /// The CPUs that the attempt used since the last call.
    pub fn measure(&mut self, tree: &mut Tree, now: Instant) -> f64 {
        let (then, before) = std::mem::replace(&mut self.measured, (now, tree.cpu()));
        self.used = (self.measured.1 - before).as_seconds() / (now - then).as_secs_f64().max(0.001);
        self.used
    }

    /// The part of its guarantee that it uses.
    pub fn guarantee_used(&self) -> f64 {
        self.used.min(self.guaranteed)
    }

    /// Lets it use `spare` CPUs beyond its guarantee until the next offer, in `period`. Returns how many it will take.
    pub fn offer(&mut self, spare: f64, period: StdDuration, tree: &mut Tree, now: Instant) -> f64 {
        let limit = self.guaranteed + if spare > 0.0 { spare + MARGIN } else { 0.0 };
        let is_held_back = tree.is_held() || self.used >= self.limit * NEAR_LIMIT;
        let is_asleep = self.used == 0.0 && !is_held_back;
        // Changing a quota is slow, and there may be a thousand sleepers. Each waits until it wakes or the CPUs are idle.
        let limit = if is_asleep && limit.is_finite() { self.limit } else { limit };
        match (&mut self.method, tree.cpu_cgroup()) {
            (Method::Quota, Some(cgroup)) if limit != self.limit => cgroup.limit_cpus(limit),
            (Method::Signals(cycle), _) => cycle.adjust(period, limit > self.limit, is_asleep, now),
            _ => {}
        }
        self.limit = limit;
        let wanted = if is_held_back { self.used.max(self.full) } else { self.used };
        (wanted - self.guaranteed).clamp(0.0, spare)
    }

    pub fn next_wake(&self) -> Option<Instant> {
        if let Method::Signals(cycle) = &self.method { cycle.due } else { None }
    }

    pub fn wake(&mut self, tree: &mut Tree, now: Instant) {
        if let Method::Signals(cycle) = &mut self.method {
            cycle.step(self.limit, self.full, tree, now);
        }
    }
}
