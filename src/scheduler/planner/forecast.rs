//! When tasks are expected to start and end: the planner itself, run forward on a copy in which every estimate is
//! right and nothing new arrives.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use indexmap::IndexSet;
use priority_queue::PriorityQueue;

use super::{
    Decision, Planner,
    admission::Turns,
    constants::{FORECAST_GROUPS, FORECAST_TASKS, RISK_INTERVAL},
    group::{GroupId, Queued},
    rank::{Urgency, late_after},
};
use crate::{
    model::{Duration, Id, Now, Requirements, SteadyTime, WallTime},
    scheduler::estimates::Expectation,
};

/// A copy of the running tasks and the front of the queues. It can be run on any thread.
pub struct Forecast {
    planner: Planner,
    now: Now,
    /// It stops once these have started. With none, it runs to the end.
    awaited: BTreeSet<Id>,
}

#[derive(Clone, Copy, Debug)]
pub struct Expected {
    pub start: WallTime,
    /// `None` if the forecast stopped first.
    pub end: Option<WallTime>,
}

impl Planner {
    /// For the running tasks and about `most` queued ones.
    pub fn forecast(&self, most: usize, now: Now) -> Forecast {
        let (mut forecast, groups) = (self.copy(now), self.first_groups(most, now.steady));
        let mut tasks = Vec::new();
        for group in &groups {
            tasks.extend(self.queues[*group].tasks.iter().take(2 * most / groups.len()).map(|key| key.id()));
        }
        tasks.into_iter().for_each(|id| forecast.add(self, id, 1.0));
        forecast
    }

    /// For the start of one queued task, if it is near enough to the front for a forecast to mean anything.
    pub fn forecast_of(&self, id: Id, now: Now) -> Option<Forecast> {
        let (task, groups) = (self.queues.get(id)?, self.first_groups(FORECAST_GROUPS, now.steady));
        groups.contains(&task.group).then_some(())?;
        let (mut forecast, each) = (self.copy(now), FORECAST_TASKS / groups.len());
        for group in groups {
            let tasks = &self.queues[group].tasks;
            let sample = Vec::from_iter(tasks.iter().map(|key| key.id()).take_while(|other| *other != id).take(each));
            // Ids rise with submission, so they tell roughly how far along its group the task is.
            let (first, last) = (tasks.first()?.id().0, tasks.last()?.id().0);
            let along = if group == task.group {
                id.0.abs_diff(first) as f64 / last.abs_diff(first).max(1) as f64
            } else {
                1.0
            };
            let count = if sample.len() < each { sample.len() as f64 } else { tasks.len() as f64 * along.min(1.0) };
            // Each task of the sample stands for several of a long group.
            let stretch = (count / sample.len() as f64).max(1.0);
            sample.into_iter().for_each(|other| forecast.add(self, other, stretch));
        }
        forecast.add(self, id, 1.0);
        forecast.awaited.insert(id);
        Some(forecast)
    }

    /// The due tasks that are newly expected to be late.
    pub fn take_at_risk(&mut self, now: Now) -> Vec<Id> {
        let has_due =
            self.queues.counts[Urgency::Urgent as usize..=Urgency::Promoted as usize].iter().any(|count| *count > 0);
        if !has_due || now.steady < self.risk_checked + RISK_INTERVAL {
            return Vec::new();
        }
        self.risk_checked = now.steady;
        // A forecast from guesses alone would cry wolf, and one of a large cluster would hold the loop.
        if self.running.all().len() > FORECAST_TASKS || self.running.all().any(|(_, task)| task.estimate.is_none()) {
            return Vec::new();
        }
        let mut groups = self.first_groups(FORECAST_GROUPS, now.steady);
        groups.retain(|group| self.queues[*group].key.urgency.is_due());
        let mut forecast = self.copy(now);
        for key in groups.iter().flat_map(|group| self.queues[*group].tasks.iter().take(FORECAST_TASKS / groups.len()))
        {
            forecast.add(self, key.id(), 1.0);
            forecast.awaited.extend(
                (!self.queues[key.id()].warned && !self.queues.group_of(key.id()).key.told).then_some(key.id()),
            );
        }
        let awaited = forecast.awaited.clone();
        let expected = if awaited.is_empty() { BTreeMap::new() } else { forecast.run() };
        let misses = |id: &Id| {
            let Queued { requirements, origin, .. } = &self.queues[*id];
            expected
                .get(id)
                .zip(requirements.within)
                .is_some_and(|(it, within)| it.start >= now.wall_of(*origin + late_after(within)))
        };
        let mut at_risk = Vec::from_iter(awaited.into_iter().filter(misses));
        at_risk.retain(|id| self.queues.warn(*id));
        at_risk
    }

    /// The groups that admission tries first, and those in line for their locks or the running tasks' locks.
    fn first_groups(&self, most: usize, now: SteadyTime) -> IndexSet<GroupId> {
        let (mut turns, mut groups) = (Turns::new(self, true, now), IndexSet::new());
        let in_line = |account, requirements: &Requirements| {
            Vec::from_iter(
                self.queues.locks.waiting(account, &requirements.locks, most).take(most).map(|head| head.group),
            )
        };
        let mut holders = Vec::from_iter(self.running.all().filter(|(_, task)| !task.requirements.locks.is_empty()));
        holders.sort_by_key(|(id, _)| *id);
        groups.extend(holders.iter().flat_map(|(_, task)| in_line(task.account, &task.requirements)).take(most / 2));
        while let Some(head) = turns.peek().filter(|_| groups.len() < most) {
            let key = &self.queues[head.group].key;
            groups.insert(head.group);
            groups.extend(in_line(key.account, key.requirements()));
            turns.advance(self);
        }
        groups.truncate(most);
        groups
    }

    fn copy(&self, now: Now) -> Forecast {
        let mut planner = Planner::new(self.settings.clone());
        planner.queues.configure(self.settings.clone(), self.queues.widest());
        planner.running = self.running.clone();
        planner.running.changed.extend(self.regrants.iter().map(|(node, _)| *node));
        (planner.settling, planner.watched) = (self.settling.clone(), self.watched);
        planner.urgent_wanted_memory = self.urgent_wanted_memory;
        for (id, task) in self.running.all() {
            planner.queues.set_lock_holder(task.account, &task.requirements.locks, id, true);
        }
        Forecast { planner, now, awaited: BTreeSet::new() }
    }
}

impl Forecast {
    /// Copies a queued task, which is to take `stretch` times as long as is expected of it.
    fn add(&mut self, original: &Planner, id: Id, stretch: f64) {
        let (mut task, key) = (original.queues[id].clone(), original.queues.group_of(id).key.clone());
        let expected = original.expect_queued(id, key.account, &task);
        let rough_run = Some(expected.rough_run.unwrap_or(original.typical()).scaled(stretch));
        if stretch > 1.0 {
            Arc::make_mut(&mut task.requirements).cap = None;
        }
        task.estimate = task.estimate.scaled(stretch);
        self.planner.assumed.insert(id, Expectation { rough_run, ..expected });
        self.planner.queues.insert(id, task, key);
    }

    pub fn run(self) -> BTreeMap<Id, Expected> {
        let Self { mut planner, mut now, mut awaited } = self;
        let runs_to_the_end = awaited.is_empty();
        let (mut expected, mut lengths, mut ends) = (BTreeMap::new(), BTreeMap::new(), PriorityQueue::new());
        let mut changed = Vec::from_iter(planner.running.all().map(|(id, _)| id));
        let tasks = changed.len() + planner.queues.counts.iter().sum::<usize>();
        // A task starts, ends, and is promoted or slowed a few times. Peak hours alone would go on for ever.
        for _ in 0..8 * (tasks + 8) {
            for decision in planner.pass(&|_| false, now) {
                match decision {
                    Decision::Start(id, _) | Decision::Pace(id) => changed.push(id),
                    Decision::Preempt(id) => {
                        changed.push(id);
                        lengths.insert(id, Duration::ZERO);
                    }
                    _ => {}
                }
            }
            for id in changed.drain(..) {
                let task = &planner.running[id];
                let worked = task.clock_at(now.steady).worked;
                let left = *lengths.entry(id).or_insert_with(|| worked + task.remaining(now.steady)) - worked;
                expected.insert(id, Expected { start: now.wall_of(task.started_at), end: None });
                awaited.remove(&id);
                ends.remove(&id);
                if task.speed() > 0.0 || left == Duration::ZERO {
                    ends.push(id, Reverse((now.steady + left.scaled(1.0 / task.speed()), id)));
                }
            }
            let next = ends.peek().map(|(_, end)| end.0.0).into_iter().chain(planner.next_wake(now.steady)).min();
            let Some(next) = next.filter(|_| runs_to_the_end || !awaited.is_empty()) else { break };
            now = now + (next - now.steady);
            while let Some((id, _)) = ends.pop_if(|_, end| end.0.0 <= now.steady) {
                expected.entry(id).and_modify(|it| it.end = Some(now.wall));
                planner.release(id, now.steady);
            }
        }
        expected
    }
}
