//! Taking in a node's load samples: peaks, outside programs, and what its tasks really use.

use std::collections::BTreeSet;

use super::{
    Decision, Planner,
    constants::DELAY_STORED_EVERY,
    rank::{Urgency, is_deferrable},
    started::Clock,
};
use crate::{
    model::{Cause, Cpus, Duration, Id, Load, Node, Now, SteadyTime, Usage},
    scheduler::capacity::{load::SAMPLE_WAIT, nodes::Machine},
};

impl Planner {
    pub fn observe(&mut self, node: &Node, load: &Load, now: Now) {
        let Some(node) = self.running.nodes.find(node) else { return };
        let ended = std::mem::take(&mut self.running.nodes[node].ended);
        let (mut makes_peak, mut outside) = (load.used, load.used.cpus);
        for (attempt, usage) in &load.attempts {
            let task = self.running.get(attempt.task);
            outside -= usage.cpus;
            if task.map_or(ended.contains(&attempt.task), |task| is_deferrable(&task.requirements, &self.settings)) {
                makes_peak = Usage { cpus: makes_peak.cpus - usage.cpus, memory: makes_peak.memory - usage.memory };
            }
            let Some(task) = task else { continue };
            self.estimates.observe(self.running.shares[task.account].hash, task.history_key, usage.memory);
            let memory = task.requirements.memory.unwrap_or(usage.memory.max(task.placement.memory));
            // Rounded down, so that the little that a waiting task uses does not keep a whole CPU from others.
            let lending = task.lending.map(|_| Cpus(usage.cpus.0 / 500 * 500).min(task.placement.cpus));
            if (memory, lending) != (task.memory, task.lending) {
                self.running.update(attempt.task, now.steady, |task| (task.memory, task.lending) = (memory, lending));
            }
        }
        for (attempt, denied) in &load.denied {
            self.correct_delay(attempt.task, *denied, now.steady);
        }
        self.set_crowded(node, load.crowded.iter().map(|attempt| attempt.task).collect(), now.steady);

        let Machine { gauge, capacity, .. } = &mut self.running.nodes[node];
        let displaced = gauge.displaced;
        gauge.ends().map(|ends| self.settling.remove(&(ends, node)));
        gauge.sample(makes_peak, load.total, self.settings.peak.utilization, now.steady);
        gauge.sample_outside(outside, load.total.cpus - capacity.cpus);
        self.settling.extend(gauge.ends().map(|ends| (ends, node)));
        if gauge.displaced != displaced {
            self.running.changed.insert(node);
        }
    }

    /// A throttled task runs at full speed while CPUs are idle, and then loses less slack than was assumed.
    fn correct_delay(&mut self, id: Id, denied: Duration, now: SteadyTime) {
        let Some(task) = self.running.get(id) else { return };
        let Clock { delay, worked, unmeasured, .. } = task.clock_at(now);
        let refund = unmeasured - denied;
        let step = |tolerance: Duration, delay: Duration| {
            delay.min(tolerance).0 / tolerance.scaled(DELAY_STORED_EVERY).0.max(1)
        };
        let has_stepped = |tolerance| step(tolerance, delay - unmeasured) != step(tolerance, delay - refund);
        // A paused task needs no record: its delay follows from when it was paused.
        if task.speed() > 0.0 && task.tolerance().is_some_and(has_stepped) {
            self.decisions.push(Decision::Pace(id));
        }
        self.running
            .update(id, now, |task| task.clock = Clock { worked: worked + refund, ..Clock::new(delay - refund, now) });
    }

    fn set_crowded(&mut self, node: usize, crowded: BTreeSet<Id>, now: SteadyTime) {
        let changed = crowded.symmetric_difference(&self.running.nodes[node].crowded).copied();
        for id in Vec::from_iter(changed.filter(|id| self.running.get(*id).is_some())) {
            self.decisions.push(Decision::Pace(id));
            self.decisions.extend((!self.running[id].was_crowded).then_some(Decision::Crowded(id)));
            self.running.update(id, now, |task| (task.is_crowded, task.was_crowded) = (crowded.contains(&id), true));
        }
    }

    /// Whether load samples matter now although nothing may be running: deferrable tasks are queued.
    pub fn wants_load(&self) -> bool {
        self.queues.counts[Urgency::Deferrable as usize] > 0
    }

    pub(super) fn peak(&self, machine: &Machine, now: SteadyTime) -> Option<Cause> {
        self.calendar.cause().or_else(|| machine.gauge.cause(self.settings.peak.utilization, now))
    }

    /// Whether deferrable tasks are kept off this node now.
    pub(super) fn defers(&self, Machine { gauge, .. }: &Machine, now: SteadyTime) -> bool {
        let by_load = self.settings.peak.utilization < 1.0;
        self.calendar.peak || (by_load && (gauge.is_peak(now) || gauge.is_measuring(self.watched, now)))
    }

    pub(super) fn defers_everywhere(&self, now: SteadyTime) -> bool {
        self.calendar.peak || self.running.nodes.known().all(|(_, machine)| self.defers(machine, now))
    }

    /// When a peak may next begin or end without a sample saying so.
    pub(super) fn next_peak_change(&self, now: Now) -> Option<SteadyTime> {
        let settles = self.settling.range((now.steady + Duration(1), 0)..).next().map(|(time, _)| *time);
        let measured = Some(self.watched + SAMPLE_WAIT).filter(|time| *time > now.steady);
        [self.calendar.change(now), settles, measured].into_iter().flatten().min().filter(|_| self.wants_load())
    }
}
