//! The order of one owner's queued tasks, and what makes two of them alike.

use std::{
    cmp::Reverse,
    collections::BTreeSet,
    hash::{Hash, Hasher},
    ops::Bound::{Excluded, Unbounded},
    sync::Arc,
};

use super::{
    Candidate,
    shares::AccountId,
    task::{Queued, shorter},
};
use crate::model::{Cpus, Duration, Id, Requirements, Size, SteadyTime};

pub type GroupId = u32;

/// Where a queued task stands, the first to be served first. All but the last make up the urgent queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Lane {
    /// Urgent or promoted, and still able to meet its tolerance.
    Pressing,
    /// Past its tolerance, or one that it inherited.
    Late,
    /// With no tolerance.
    Open,
    Deferrable,
}

/// Tasks of one shape are served in order, and if the first cannot start, neither can the others.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    pub account: AccountId,
    pub lane: Lane,
    pub within: Option<Duration>,
    pub inherited: Option<Duration>,
    pub priority: i32,
    pub cpus: Option<Cpus>,
    pub memory: Option<Size>,
    pub constraints: Constraints,
    /// The magnitudes of its cap and its learned memory, so that a much smaller task is seen behind a large one.
    pub magnitudes: [u8; 2],
    /// Its owner has been told that it is late or, if it has no `within`, that it has waited long.
    pub told: bool,
}

impl Shape {
    /// As if it were deferrable. `learned` is the memory that it is expected to use.
    pub fn of(account: AccountId, candidate: &Candidate, learned: Size) -> Self {
        let Candidate { job, ref requirements, inherited, late, warned, .. } = *candidate;
        let learned = if requirements.memory.is_some() { Size::ZERO } else { learned };
        let length = requirements.estimate.filter(|_| job.is_none()).or(requirements.cap).unwrap_or_default();
        let magnitude = |amount: u64| amount.checked_ilog2().map_or(0, |log| log as u8 + 1);
        Self {
            account,
            lane: Lane::Deferrable,
            within: requirements.within,
            inherited,
            priority: requirements.priority,
            cpus: requirements.cpus,
            memory: requirements.memory,
            constraints: Constraints(requirements.clone()),
            magnitudes: [magnitude(length.0 / Duration::SECOND.0), magnitude(learned.0 / (64 * Size::MIB.0))],
            told: if requirements.within.is_some() { late } else { warned },
        }
    }

    pub fn tolerance(&self) -> Option<Duration> {
        shorter(self.within, self.inherited)
    }

    pub fn requirements(&self) -> &Requirements {
        &self.constraints.0
    }

    /// The CPUs that each of its tasks counts at in sums of work, where the largest node has `widest`.
    pub fn width(&self, widest: Cpus) -> Cpus {
        self.cpus.map_or(Cpus::ONE, |cpus| if cpus == Cpus::ALL { widest } else { cpus })
    }

    pub fn place(&self, id: Id, task: &Queued) -> Place {
        let deadline = self.tolerance().map_or(SteadyTime::MAX, |tolerance| task.origin + tolerance);
        // The holders of a lock keep their written order.
        let path = if task.requirements.locks.is_empty() { task.path } else { Duration::ZERO };
        Place { deadline, job: task.job, path: Reverse(path), id }
    }
}

/// Terms, compared only by their `needs`, `locks`, `node`, `labels` and `avoid`.
#[derive(Clone, Debug)]
pub struct Constraints(pub Arc<Requirements>);

impl Constraints {
    fn parts(&self) -> impl Hash + Eq {
        (&self.0.needs, &self.0.locks, &self.0.node, &self.0.labels, &self.0.avoid)
    }
}

impl PartialEq for Constraints {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.parts() == other.parts()
    }
}

impl Eq for Constraints {}

impl Hash for Constraints {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.parts().hash(hasher);
    }
}

/// The order among tasks of one shape.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub deadline: SteadyTime,
    pub job: Id,
    pub path: Reverse<Duration>,
    pub id: Id,
}

/// The order among one owner's tasks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    /// None for a task that is about to miss its tolerance, which no priority overtakes.
    status: Option<Reverse<i32>>,
    pub lane: Lane,
    deadline: SteadyTime,
    priority: Reverse<i32>,
    pub place: Place,
    pub group: GroupId,
}

impl Rank {
    pub fn of(shape: &Shape, group: GroupId, place: Place) -> Self {
        let priority = Reverse(shape.priority);
        let status = (shape.lane != Lane::Pressing).then_some(priority);
        Self { status, lane: shape.lane, deadline: place.deadline, priority, place, group }
    }

    pub fn id(&self) -> Id {
        self.place.id
    }
}

/// The first task of each of some groups. The deferrable ones are apart, so that a peak skips them all at once.
#[derive(Debug, Default)]
pub struct Heads {
    urgent: BTreeSet<Rank>,
    deferrable: BTreeSet<Rank>,
}

impl Heads {
    pub fn set(&mut self, rank: Rank, present: bool) {
        toggle(if rank.lane == Lane::Deferrable { &mut self.deferrable } else { &mut self.urgent }, rank, present);
    }

    pub fn is_empty(&self) -> bool {
        self.urgent.is_empty() && self.deferrable.is_empty()
    }

    pub fn next(&self, after: Option<&Rank>, with_deferrable: bool) -> Option<Rank> {
        let next = |set: &BTreeSet<Rank>| match after {
            None => set.first().copied(),
            Some(after) => set.range((Excluded(after), Unbounded)).next().copied(),
        };
        next(&self.urgent).into_iter().chain(with_deferrable.then(|| next(&self.deferrable)).flatten()).min()
    }
}

pub fn toggle<T: Ord>(set: &mut BTreeSet<T>, item: T, present: bool) {
    if present {
        set.insert(item);
    } else {
        set.remove(&item);
    }
}
