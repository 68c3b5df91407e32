//! The aging pass: it promotes tasks as they become due, sets late ones back, and finds the starved.

use std::cmp::Reverse;

use super::{
    Decision, Planner,
    check::AdmissionCheck,
    constants::{
        EFFICIENCY, MEMORY_EFFICIENCY, MOST_PER_PASS, NO_DEADLINE_SLACK, NODE_SAMPLE, PROMOTED_FILLS, STARVED_AFTER,
        TOP_K,
    },
    group::{GroupKey, Queued},
    rank::{Urgency, is_urgent, late_after, lead, setback, slowdown},
    started::Started,
    workload::{Resource, resources},
};
use crate::model::{Duration, Id, Settings, SteadyTime};

/// A queued task's urgency by the clock alone, given the one that it has.
pub fn urgency_at(key: &GroupKey, task: &Queued, settings: &Settings, now: SteadyTime) -> Urgency {
    match (key.urgency, key.tolerance()) {
        (Urgency::Starved, _) => Urgency::Starved,
        (_, None) => Urgency::NoDeadline,
        _ if setback_at(key, task).is_some_and(|time| now >= time) => Urgency::Late,
        _ if is_urgent(&task.requirements, settings) => Urgency::Urgent,
        (_, Some(tolerance)) if now + lead(settings) >= task.origin + tolerance => Urgency::Due,
        (Urgency::Deferrable, _) if key.within.is_some() => Urgency::Deferrable,
        (Urgency::Promoted, _) => Urgency::Promoted,
        _ if key.within.is_some() => Urgency::Promoted,
        _ => Urgency::Inherited,
    }
}

/// When a queued task next changes by waiting alone.
pub fn next_change(key: &GroupKey, task: &Queued, settings: &Settings) -> Option<SteadyTime> {
    let moves = match key.urgency {
        Urgency::Deferrable | Urgency::Inherited | Urgency::Promoted => {
            key.tolerance().map(|tolerance| task.origin + tolerance - lead(settings))
        }
        Urgency::Urgent | Urgency::Due => setback_at(key, task),
        Urgency::Starved | Urgency::Late | Urgency::NoDeadline => None,
    };
    moves.into_iter().chain(notice_at(key, task, settings)).min()
}

/// A late task with a lock is not set back, since the lock goes in the order submitted.
fn setback_at(key: &GroupKey, task: &Queued) -> Option<SteadyTime> {
    key.tolerance().filter(|_| task.requirements.locks.is_empty()).map(|tolerance| task.origin + late_after(tolerance))
}

/// When its owner is to be told that it is late, or has waited long.
fn notice_at(key: &GroupKey, task: &Queued, settings: &Settings) -> Option<SteadyTime> {
    let time = key.within.map_or(task.since + settings.notify.waiting, |within| task.origin + late_after(within));
    (!key.told).then_some(time)
}

/// When a task has waited for longer than its rank accounts for.
pub fn starves_from(key: &GroupKey, task: &Queued) -> Option<SteadyTime> {
    let patience = key.tolerance().map_or(NO_DEADLINE_SLACK, |tolerance| tolerance + setback(tolerance));
    (!key.urgency.has_slack()).then_some(task.origin + patience)
}

impl Planner {
    pub(super) fn age(&mut self, now: SteadyTime) {
        for _ in 0..MOST_PER_PASS {
            match self.queues.timers.peek() {
                Some((_, &Reverse((time, id)))) if time <= now => self.requeue(id, now, |_| {}),
                _ => break,
            }
        }
        for _ in 0..MOST_PER_PASS {
            let timed = || self.promotions.pop_if(|_, time| time.0 <= now).map(|(resource, _)| resource);
            let Some(resource) = self.queues.workloads.changed.pop_first().or_else(timed) else { break };
            self.promotions.remove(&resource);
            match self.next_promotion(&resource, now) {
                Some((id, time)) if time <= now => {
                    let latest_start = self.queues.group_of(id).key.sort_key(id, &self.queues[id]).latest_start;
                    self.promote(id, now);
                    let workload = self.queues.workloads.by_resource.get_mut(&resource).expect("the task is queued");
                    workload.promoted_through = Some(latest_start);
                }
                Some((_, time)) => _ = self.promotions.push(resource, Reverse(time)),
                None => {}
            }
        }
    }

    pub(super) fn promote(&mut self, id: Id, now: SteadyTime) {
        self.requeue(id, now, |key| key.urgency = Urgency::Promoted);
    }

    /// Moves a queued task to the group that it belongs in after `change`, and gives the notices that are due.
    pub(super) fn requeue(&mut self, id: Id, now: SteadyTime, change: impl FnOnce(&mut GroupKey)) {
        let Some((task, mut key)) = self.queues.remove(id) else { return };
        let was_deferrable = key.urgency == Urgency::Deferrable;
        change(&mut key);
        key.urgency = urgency_at(&key, &task, &self.settings, now);
        if was_deferrable && key.urgency != Urgency::Deferrable {
            self.decisions.push(Decision::Promote(id));
        }
        if notice_at(&key, &task, &self.settings).is_some_and(|time| time <= now) {
            key.told = true;
            self.decisions.push(if key.within.is_some() { Decision::Late(id) } else { Decision::Waited(id) });
        }
        self.insert(id, task, key);
    }

    /// The task that the work for this resource promotes next, and when: its latest start against the work ahead.
    pub(super) fn next_promotion(&self, resource: &Resource, now: SteadyTime) -> Option<(Id, SteadyTime)> {
        let (workload, total) = (self.queues.workloads.by_resource.get(resource)?, &self.running.nodes.total);
        let &(deadline, group) = workload.groups.first()?;
        let (capacity, efficiency) = match resource {
            Resource::Cpus => (total.cpus, EFFICIENCY),
            Resource::Memory => (total.memory, MEMORY_EFFICIENCY),
            Resource::Named(name) => (total.units_of(name), EFFICIENCY),
            Resource::Lock(..) => (1.0, EFFICIENCY),
        };
        let is_next_in_turn = workload.promoted_through.is_none_or(|promoted| deadline >= promoted);
        if capacity <= 0.0 || (workload.due.amount() >= PROMOTED_FILLS * capacity && is_next_in_turn) {
            return None;
        }
        let running = self.running_work(resource, deadline - now, now);
        let latest = workload.latest_start(running, capacity * efficiency, self.typical())?;
        let id = self.queues.head(group)?.id();
        Some((id, latest.min(deadline - self.expected_slowdown(id, now)) - lead(&self.settings)))
    }

    /// The slack that a queued task needs because the floors of running tasks will keep it from full speed.
    fn expected_slowdown(&self, id: Id, now: SteadyTime) -> Duration {
        let check = AdmissionCheck::new(self, id, now);
        let on = |node: usize| {
            let (machine, run) = (&self.running.nodes[node], check.expected.rough_run.unwrap_or(self.typical()));
            slowdown(run, check.demand(node).cpus, machine.capacity.cpus - machine.firm_cpus)
        };
        check.nodes().take(NODE_SAMPLE).map(on).min().unwrap_or_default()
    }

    /// How much of a resource running tasks will use within `horizon` and not give up, as amount times seconds.
    fn running_work(&self, resource: &Resource, horizon: Duration, now: SteadyTime) -> f64 {
        let seconds = |task: &Started| task.remaining(now).min(horizon).as_seconds();
        if let Resource::Lock(account, name) = resource {
            return self
                .queues
                .locks
                .holders(*account, &[name.to_string()])
                .map(|(_, id)| seconds(&self.running[id]))
                .sum();
        }
        self.sum_over_running(|task| {
            let cpus = if task.admitted_as.is_due() { task.wanted() } else { task.least_cpus(&self.settings, now) };
            let gives_up = task.requirements.restartable && *resource != Resource::Cpus;
            let held =
                resources(task.account, &task.requirements, cpus, task.memory).find(|(held, _)| held == resource);
            held.filter(|_| !gives_up).map_or(0.0, |(_, amount)| amount * seconds(task))
        })
    }

    /// On a large cluster, a few nodes stand for all.
    pub(super) fn sum_over_running(&self, amount: impl Fn(&Started) -> f64) -> f64 {
        let (mut sum, mut cpus) = (0.0, 0.0);
        for (_, machine) in self.running.nodes.known().take(NODE_SAMPLE) {
            sum += machine.tasks.iter().map(|id| amount(&self.running[*id])).sum::<f64>();
            cpus += machine.capacity.cpus.count();
        }
        if cpus > 0.0 { sum * self.running.nodes.total.cpus / cpus } else { 0.0 }
    }

    /// Counts a run against a task that has outwaited its rank, if it was queued after that task. Only one task is
    /// starved at a time, so a backlog of old tasks never goes first as a whole.
    pub(super) fn count_overtaking(&mut self, overtaker: &Started, ran: Duration, now: SteadyTime) {
        let queues = &self.queues;
        let is_overtaken = |id: &Id| queues.get(*id).is_some_and(|task| task.since < overtaker.queued_at);
        self.overtaken = self.overtaken.filter(|(id, _)| queues.get(*id).is_some()).or_else(|| {
            let overdue = queues.by_starvation.iter().take(TOP_K).take_while(|(from, _)| *from <= now);
            let id = overdue.filter_map(|(_, group)| Some(queues.head(*group)?.id())).find(is_overtaken)?;
            Some((id, Duration::ZERO))
        });
        let Some((id, by)) = self.overtaken.filter(|(id, _)| is_overtaken(id)) else { return };
        self.overtaken = Some((id, by + ran));
        if by < STARVED_AFTER && by + ran >= STARVED_AFTER {
            self.requeue(id, now, |key| key.urgency = Urgency::Starved);
        }
    }
}
