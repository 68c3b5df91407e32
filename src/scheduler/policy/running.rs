//! The tasks that have started, and the books on what they hold.

use std::{collections::BTreeSet, ops::Index};

use rustc_hash::FxHashMap;

use super::{
    nodes::Nodes,
    order::toggle,
    room::Held,
    shares::Shares,
    task::{Started, is_patient},
};
use crate::model::{Id, Settings, SteadyTime};

#[derive(Debug, Default)]
pub struct Running {
    tasks: FxHashMap<Id, Started>,
    /// The nodes on which a task is paused.
    pub interrupted: BTreeSet<usize>,
    /// How many of the tasks could ever be paused.
    pub pausable: usize,
    /// When each of those can be paused again, if it has been for long.
    pub protected: BTreeSet<(SteadyTime, Id)>,
    pub nodes: Nodes,
    pub shares: Shares,
}

impl Running {
    pub fn get(&self, id: Id) -> Option<&Started> {
        self.tasks.get(&id)
    }

    /// In the order of their ids.
    pub fn on(&self, node: usize) -> impl Iterator<Item = (Id, &Started)> {
        self.nodes[node].tasks.iter().map(|id| (*id, &self.tasks[id]))
    }

    /// In no particular order.
    pub fn all(&self) -> impl Iterator<Item = (Id, &Started)> {
        self.tasks.iter().map(|(id, task)| (*id, task))
    }

    pub fn insert(&mut self, id: Id, task: Started) {
        self.book(id, &task, true);
        self.tasks.insert(id, task);
    }

    pub fn remove(&mut self, id: Id) -> Option<Started> {
        let task = self.tasks.remove(&id)?;
        self.book(id, &task, false);
        Some(task)
    }

    pub fn update(&mut self, id: Id, change: impl FnOnce(&mut Started)) {
        if let Some(mut task) = self.remove(id) {
            change(&mut task);
            self.insert(id, task);
        }
    }

    /// Whether the task's use is left out of the node's load. The sample may name one that has just ended.
    pub fn is_patient(&self, node: usize, id: Id, settings: &Settings) -> bool {
        self.get(id)
            .map_or_else(|| self.nodes[node].ended.contains(&id), |task| is_patient(&task.requirements, settings))
    }

    /// The CPU-seconds that running tasks have left, judged by a sample of the nodes.
    pub fn work(&self, now: SteadyTime) -> f64 {
        const SAMPLE: usize = 8;
        let (mut work, mut cpus) = (0.0, 0.0);
        for (_, machine) in self.nodes.known().take(SAMPLE) {
            let tasks = machine.tasks.iter().map(|id| &self[*id]);
            work += tasks.map(|task| task.placement.cpus.count() * task.remaining(now).as_seconds()).sum::<f64>();
            cpus += machine.capacity.cpus.count();
        }
        if cpus > 0.0 { work * self.nodes.total.cpus / cpus } else { 0.0 }
    }

    fn book(&mut self, id: Id, task: &Started, present: bool) {
        let count = |held: &mut Held| if present { held.add(task.demand()) } else { held.remove(task.demand()) };
        self.nodes.update(task.node, |machine| {
            count(&mut machine.held);
            toggle(&mut machine.tasks, id, present);
            toggle(&mut machine.paused, id, present && task.pause.is_some());
            for (name, items) in &task.placement.items {
                items.iter().for_each(|item| toggle(&mut machine.items, (name.clone(), item.clone()), present));
            }
        });
        toggle(&mut self.interrupted, task.node, !self.nodes[task.node].paused.is_empty());
        let account = &mut self.shares[task.account];
        count(&mut account.held);
        if task.urgent {
            count(&mut account.urgent);
        } else if task.pausable && task.requirements.within.is_some() {
            self.pausable = if present { self.pausable + 1 } else { self.pausable - 1 };
            toggle(&mut self.protected, (task.safe_until, id), present && task.safe_until > SteadyTime::MIN);
        }
    }
}

impl Index<Id> for Running {
    type Output = Started;
    fn index(&self, id: Id) -> &Started {
        &self.tasks[&id]
    }
}
