//! The attempts that give way, and sharing out among them the CPUs that nothing else wants.

use std::time::{Duration as StdDuration, Instant};

use rustc_hash::FxHashMap;

use super::Supervisor;
use crate::{
    model::{AttemptId, Duration, Throttle},
    runner::{
        load::{SHORTEST_PERIOD, SpareCpus},
        process::procfs,
    },
};

/// A round of offers is followed by a rest this many times as long, so that many attempts cost the runner little.
const REST: u32 = 200;
const LONGEST_PERIOD: StdDuration = StdDuration::from_secs(1);

#[derive(Default)]
pub struct Throttles {
    /// Also for attempts that have yet to start.
    pub by_attempt: FxHashMap<AttemptId, Throttle>,
    /// While there are any: when the next round of offers is due.
    rounds: Option<(Instant, SpareCpus)>,
}

impl Throttles {
    pub fn next_wake(&self) -> Option<Instant> {
        self.rounds.as_ref().map(|(due, _)| *due)
    }
}

impl Supervisor {
    pub fn throttle(&mut self, id: AttemptId, throttle: Option<Throttle>, now: Instant) {
        let slot = self.slots.get(&id).copied();
        let is_known = || slot.is_some() || self.waiting.iter().any(|waiting| waiting.launch.attempt == id);
        let before = match throttle.filter(|_| is_known()) {
            Some(throttle) => {
                self.throttles.rounds.get_or_insert_with(|| (now + SHORTEST_PERIOD, SpareCpus::new(now)));
                self.throttles.by_attempt.insert(id, throttle)
            }
            None => self.throttles.by_attempt.remove(&id),
        };
        if let Some(slot) = slot.filter(|_| before != throttle) {
            self.change(slot, |attempt| attempt.set_throttle(throttle, now));
        }
    }

    pub fn unthrottle_all(&mut self, now: Instant) {
        for id in Vec::from_iter(self.throttles.by_attempt.keys().copied()) {
            self.throttle(id, None, now);
        }
    }

    /// For `Load::denied`.
    pub fn take_denied(&mut self, now: Instant) -> Vec<(AttemptId, Duration)> {
        let attempts = self.running.values_mut().map(|running| &mut running.attempt);
        attempts.filter_map(|attempt| Some((attempt.launch.attempt, attempt.take_denied(now)?.into()))).collect()
    }

    /// One attempt after another gets all that it wants. Few are then left at part speed, where signals are needed.
    pub(super) fn offer_spare_cpus(&mut self, now: Instant) {
        let Some((_, mut spare_cpus)) = self.throttles.rounds.take_if(|(due, _)| *due <= now) else { return };
        let began = procfs::thread_cpu();
        let (mut used, mut guarantees_used, mut order) = (0.0, 0.0, Vec::new());
        for (id, &slot) in self.throttles.by_attempt.keys().filter_map(|id| self.slots.get_key_value(id)) {
            let Some(running) = self.running.get_mut(&slot) else { continue };
            if let Some((limiter, tree)) = running.attempt.limiter() {
                used += limiter.measure(tree, now);
                guarantees_used += limiter.guarantee_used();
                order.push((limiter.guaranteed, id.task, slot));
            }
        }
        let mut spare = (spare_cpus.measure(used, now) - guarantees_used).max(0.0);
        let period = (procfs::thread_cpu().saturating_sub(began) * REST).clamp(SHORTEST_PERIOD, LONGEST_PERIOD);
        order.sort_unstable_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1)));
        for (.., slot) in order {
            self.change(slot, |attempt| {
                spare -= attempt.limiter().map_or(0.0, |(limiter, tree)| limiter.offer(spare, period, tree, now));
            });
        }
        self.throttles.rounds = (!self.throttles.by_attempt.is_empty()).then_some((now + period, spare_cpus));
    }
}
