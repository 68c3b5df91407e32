//! Which tasks give up their CPUs to an urgent one, and when they get them back.

use std::cmp::Reverse;

use super::{
    Decision,
    locks::Locks,
    running::Running,
    shares::AccountId,
    task::{Pause, Started, shorter},
};
use crate::model::{Cpus, Duration, Id, Settings, SteadyTime};

/// A view of the started tasks.
#[derive(Clone, Copy)]
pub struct Pausing<'a> {
    pub running: &'a Running,
    pub locks: &'a Locks,
    pub settings: &'a Settings,
    pub now: SteadyTime,
}

impl Pausing<'_> {
    /// The shortest among its own and those of the tasks that wait for it.
    fn tolerance(&self, task: &Started) -> Option<Duration> {
        shorter(
            shorter(task.requirements.within, task.inherited),
            self.locks.shortest_wait(task.account, &task.requirements.locks),
        )
    }

    fn is_pressed(&self, task: &Started) -> bool {
        self.tolerance(task).is_some_and(|tolerance| tolerance <= self.settings.urgent_within)
    }

    /// The tasks to pause on a node to free `wanted` CPUs, with none to spare among them. With `only`,
    /// they are that owner's. A task that is `late` itself makes no other late.
    pub fn victims(&self, node: usize, wanted: Cpus, only: Option<AccountId>, late: bool) -> Option<Vec<Id>> {
        let pausable = |(_, task): &(Id, &Started)| {
            task.pausable
                && task.requirements.within.is_some()
                && task.demand().cpus > Cpus::ZERO
                && self.now >= task.safe_until
                && only.is_none_or(|account| task.account == account)
                && !self.is_pressed(task)
        };
        let describe = |(id, task): (Id, &Started)| {
            let slack = self.tolerance(task).unwrap_or_default() - task.delay;
            let harmed = !task.late && slack <= max_pause(self.settings);
            let cpus = task.placement.cpus;
            // The narrowest that is enough by itself; failing that, the widest.
            ((harmed, wanted - cpus, cpus, Reverse(slack), Reverse(id)), cpus, id)
        };
        let mut candidates: Vec<_> = self.running.on(node).filter(pausable).map(describe).collect();
        candidates.retain(|((harmed, ..), ..)| !(late && *harmed));
        candidates.sort_unstable();
        let mut freed = Cpus::ZERO;
        let enough = candidates.iter().position(|(_, cpus, _)| {
            freed += *cpus;
            freed >= wanted
        })?;
        candidates.truncate(enough + 1);
        candidates.retain(|(_, cpus, _)| {
            let needed = freed - *cpus < wanted;
            freed -= if needed { Cpus::ZERO } else { *cpus };
            needed
        });
        Some(candidates.into_iter().map(|(.., id)| id).collect())
    }

    /// Whether even urgent tasks now leave its CPUs to it.
    fn is_overdue(&self, task: &Started) -> bool {
        let nearly_late = task.expiry().is_some_and(|expiry| self.now + self.settings.urgent_within >= expiry);
        let long_paused = task.pause.as_ref().is_some_and(|pause| self.now >= pause.since + max_pause(self.settings));
        nearly_late || long_paused || self.is_pressed(task)
    }

    fn paused(&self, node: usize) -> impl Iterator<Item = (Id, &Started)> {
        self.running.nodes[node].paused.iter().map(|id| (*id, &self.running[*id]))
    }

    /// The CPUs that are kept on a node for its overdue tasks.
    pub fn owed(&self, node: usize) -> Cpus {
        self.paused(node).filter(|(_, task)| self.is_overdue(task)).map(|(_, task)| task.placement.cpus).sum()
    }

    /// When a paused task resumes whether or not there is room: once an urgent task has run beside it for `max_pause`.
    fn forced(&self, task: &Started) -> Option<SteadyTime> {
        let since = task.pause.as_ref()?.since;
        let urgent = self.running.on(task.node).filter(|(_, other)| other.urgent && other.placement.cpus > Cpus::ZERO);
        Some(urgent.map(|(_, other)| other.started).min().unwrap_or(since).max(since) + max_pause(self.settings))
    }

    fn reachable(&self) -> impl Iterator<Item = (Id, &Started)> {
        let nodes = self.running.interrupted.iter().filter(|node| self.running.nodes[**node].connected);
        nodes.flat_map(|node| self.paused(*node))
    }

    /// The paused task to resume next: one that is overdue or, with `any`, whichever fits.
    pub fn next_to_resume(&self, any: bool) -> Option<Id> {
        let can_resume = |(_, task): &(Id, &Started)| {
            let (free, cpus) = (self.running.nodes[task.node].free(), task.placement.cpus);
            match self.is_overdue(task) {
                true => cpus <= free || self.forced(task).is_some_and(|forced| self.now >= forced),
                false => any && cpus <= free - self.owed(task.node),
            }
        };
        self.reachable()
            .filter(can_resume)
            .min_by_key(|(id, task)| (task.expiry().unwrap_or(SteadyTime::MAX), *id))
            .map(|(id, _)| id)
    }

    /// A paused task whose tolerance has run out.
    pub fn newly_late(&self) -> Option<Id> {
        self.reachable().find(|(_, task)| task.expiry().is_some_and(|expiry| self.now >= expiry)).map(|(id, _)| id)
    }

    pub fn next_wake(&self) -> Option<SteadyTime> {
        let exposed = self.running.protected.range((self.now + Duration(1), Id(0))..).next().map(|(time, _)| *time);
        self.reachable().flat_map(|(_, task)| [task.expiry(), self.forced(task)]).chain([exposed]).flatten().min()
    }
}

pub fn pause(running: &mut Running, id: Id, by: Id, now: SteadyTime) -> Decision {
    running.update(id, |task| task.pause = Some(Pause { since: now, by: Some(by) }));
    Decision::Pause(id)
}

pub fn resume(running: &mut Running, id: Id, settings: &Settings, now: SteadyTime) -> Decision {
    running.update(id, |task| {
        let rest = task.pause.take().map_or(Duration::ZERO, |pause| now - pause.since);
        task.delay += rest;
        task.rested += rest;
        // Or a stream of urgent tasks could keep it from ever getting on.
        if rest >= max_pause(settings) {
            task.safe_until = now + rest;
        }
    });
    Decision::Resume(id)
}

pub fn max_pause(settings: &Settings) -> Duration {
    settings.max_pause.unwrap_or(Duration::seconds(15 * 60))
}
