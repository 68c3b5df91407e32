//! The tasks that have started, and the accounts of what they hold on each node and for each owner.

use std::{collections::BTreeSet, ops::Index};

use rustc_hash::FxHashMap;

use super::{
    rank::Urgency,
    started::{Floor, Started},
};
use crate::{
    model::{Cpus, Id, SteadyTime},
    scheduler::capacity::{demand::Held, nodes::Nodes, shares::Shares, toggle},
};

#[derive(Clone, Debug, Default)]
pub struct Allocations {
    tasks: FxHashMap<Id, Started>,
    pub nodes: Nodes,
    pub shares: Shares,
    /// The nodes whose CPUs are to be granted anew.
    pub changed: BTreeSet<usize>,
}

impl Allocations {
    pub fn get(&self, id: Id) -> Option<&Started> {
        self.tasks.get(&id)
    }

    /// In the order of their ids.
    pub fn on(&self, node: usize) -> impl Iterator<Item = (Id, &Started)> {
        self.nodes[node].tasks.iter().map(|id| (*id, &self.tasks[id]))
    }

    /// In no particular order.
    pub fn all(&self) -> impl ExactSizeIterator<Item = (Id, &Started)> {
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

    /// The task's clock is brought up to `now` first, since the change may alter its speed.
    pub fn update(&mut self, id: Id, now: SteadyTime, change: impl FnOnce(&mut Started)) {
        if let Some(mut task) = self.remove(id) {
            task.clock = task.clock_at(now);
            change(&mut task);
            self.insert(id, task);
        }
    }

    fn book(&mut self, id: Id, task: &Started, present: bool) {
        let count = |held: &mut Held| if present { held.add(task.demand()) } else { held.remove(task.demand()) };
        let add = |sum: &mut Cpus, cpus| *sum = if present { *sum + cpus } else { *sum - cpus };
        let firm = if task.admitted_as.is_due() { Floor::Full } else { task.floor };
        self.nodes.update(task.node, |machine| {
            count(&mut machine.held);
            add(&mut machine.firm_cpus, firm.keeps(task.wanted()));
            if let Some(granted) = task.throttle {
                add(&mut machine.yielded, task.placement.cpus - granted);
                machine.slowed = if present { machine.slowed + 1 } else { machine.slowed - 1 };
            }
            if task.requirements.restartable {
                machine.restartable = if present { machine.restartable + 1 } else { machine.restartable - 1 };
            }
            toggle(&mut machine.tasks, id, present);
            toggle(&mut machine.crowded, id, present && task.is_crowded);
            for (name, items) in &task.placement.items {
                items.iter().for_each(|item| toggle(&mut machine.items, (name.clone(), item.clone()), present));
            }
        });
        let account = &mut self.shares[task.account];
        count(&mut account.held);
        if task.admitted_as.is_due() {
            count(&mut account.due);
        }
        if task.admitted_as == Urgency::Urgent {
            count(&mut account.urgent);
        }
        self.changed.insert(task.node);
    }
}

impl Index<Id> for Allocations {
    type Output = Started;
    fn index(&self, id: Id) -> &Started {
        &self.tasks[&id]
    }
}
