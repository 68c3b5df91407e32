//! Sums of queued work for each resource, from which the aging pass tells how long tasks can still wait.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::group::{GroupId, GroupKey, SortKey};
use crate::{
    model::{Cpus, Duration, Requirements, Size, SteadyTime},
    scheduler::capacity::{shares::AccountId, toggle},
};

/// Something that tasks take turns at.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Resource {
    Cpus,
    Memory,
    Named(Arc<str>),
    Lock(AccountId, Arc<str>),
}

/// What a task takes of each resource: CPUs, bytes, units, or one lock.
pub fn resources(
    account: AccountId,
    requirements: &Requirements,
    cpus: Cpus,
    memory: Size,
) -> impl Iterator<Item = (Resource, f64)> {
    let needs = requirements.needs.iter().map(|(name, amount)| (Resource::Named(name[..].into()), f64::from(*amount)));
    let locks = requirements.locks.iter().map(move |name| (Resource::Lock(account, name[..].into()), 1.0));
    let budgets = [(Resource::Cpus, cpus.count()), (Resource::Memory, memory.0 as f64)];
    budgets.into_iter().filter(|(_, amount)| *amount > 0.0).chain(needs).chain(locks)
}

/// Integers, with amounts in thousandths, so that what is taken out is exactly what was put in.
#[derive(Clone, Copy, Debug, Default)]
pub struct Work {
    pub tasks: i64,
    amount: i128,
    /// Amounts times microseconds.
    estimated: i128,
    /// The amount of the tasks that have no estimate.
    unknown: i128,
}

impl Work {
    fn count(&mut self, amount: f64, estimate: Duration, sign: i64) {
        let amount = i128::from(sign) * i128::from((amount * 1e3).round() as i64);
        self.tasks += sign;
        self.amount += amount;
        self.estimated = self.estimated.wrapping_add(amount.wrapping_mul(estimate.0.into()));
        self.unknown += if estimate == Duration::ZERO { amount } else { 0 };
    }

    pub fn amount(&self) -> f64 {
        self.amount as f64 / 1e3
    }

    /// Amount times seconds, if a task with no estimate takes `typical`.
    pub fn seconds(&self, typical: Duration) -> f64 {
        (self.estimated as f64 + self.unknown as f64 * typical.0 as f64) / 1e9
    }
}

/// The queued work for one resource.
#[derive(Debug, Default)]
pub struct Workload {
    pub due: Work,
    /// Late tasks, and tasks with no tolerance.
    pub undated: Work,
    /// Work with slack, by latest start. Each is rounded down by up to a sixteenth of the tolerance, which leaves few.
    deadlines: BTreeMap<SteadyTime, Work>,
    /// The groups of that work, by the latest start of their first tasks.
    pub groups: BTreeSet<(SteadyTime, GroupId)>,
    /// The latest start of the last task that this work has had promoted.
    pub promoted_through: Option<SteadyTime>,
}

impl Workload {
    pub fn seconds(&self, typical: Duration) -> f64 {
        [&self.due, &self.undated].into_iter().chain(self.deadlines.values()).map(|work| work.seconds(typical)).sum()
    }

    /// The last moment to begin on the work with slack and still start each task in time, if `rate` of the resource
    /// gets through it after the due work and `running` more.
    pub fn latest_start(&self, running: f64, rate: f64, typical: Duration) -> Option<SteadyTime> {
        let mut ahead = running + self.due.seconds(typical);
        let start = |(deadline, work): (&SteadyTime, &Work)| {
            ahead += work.seconds(typical);
            // The last task has only to start.
            *deadline - Duration::from_seconds((ahead - work.seconds(typical) / work.tasks as f64) / rate)
        };
        self.deadlines.iter().map(start).min()
    }
}

#[derive(Debug, Default)]
pub struct Workloads {
    pub by_resource: BTreeMap<Resource, Workload>,
    /// The resources whose work with slack the aging pass has to look at again.
    pub changed: BTreeSet<Resource>,
}

impl Workloads {
    /// `sign` is 1 for a task that is queued, and -1 for one that leaves.
    pub fn count(&mut self, group: &GroupKey, cpus: Cpus, key: SortKey, estimate: Duration, sign: i64) {
        for (resource, amount) in resources(group.account, group.requirements(), cpus, group.memory.unwrap_or_default())
        {
            let workload = self.by_resource.entry(resource.clone()).or_default();
            match group.tolerance() {
                Some(tolerance) if group.urgency.has_slack() => {
                    let step = (tolerance.0 / 16).max(1).ilog2();
                    let deadline = SteadyTime(key.latest_start.0 >> step << step);
                    let work = workload.deadlines.entry(deadline).or_default();
                    work.count(amount, estimate, sign);
                    if work.tasks == 0 {
                        workload.deadlines.remove(&deadline);
                    }
                }
                _ if group.urgency.is_due() => workload.due.count(amount, estimate, sign),
                _ => workload.undated.count(amount, estimate, sign),
            }
            if workload.due.tasks + workload.undated.tasks == 0 && workload.deadlines.is_empty() {
                self.by_resource.remove(&resource);
            }
            self.touch(resource);
        }
    }

    /// For the first task of a group, which has been counted.
    pub fn set_first(&mut self, id: GroupId, group: &GroupKey, cpus: Cpus, key: SortKey, present: bool) {
        let memory = group.memory.unwrap_or_default();
        for (resource, _) in resources(group.account, group.requirements(), cpus, memory) {
            if let Some(workload) = self.by_resource.get_mut(&resource).filter(|_| group.urgency.has_slack()) {
                toggle(&mut workload.groups, (key.latest_start, id), present);
            }
        }
    }

    pub fn touch(&mut self, resource: Resource) {
        if self.by_resource.get(&resource).is_some_and(|workload| !workload.deadlines.is_empty()) {
            self.changed.insert(resource);
        }
    }
}
