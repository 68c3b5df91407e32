//! A queued task, what makes two of them alike, and their order.

use std::{
    cmp::Reverse,
    hash::{Hash, Hasher},
    sync::Arc,
};

use super::{
    rank::{Urgency, setback, shorter},
    started::Floor,
};
use crate::{
    model::{Cpus, Duration, HistoryKey, Id, Requirements, Size, SteadyTime},
    scheduler::{capacity::shares::AccountId, estimates::Expectation},
};

pub type GroupId = u32;

/// What a queued task does not have in common with its group.
#[derive(Clone, Debug)]
pub struct Queued {
    pub requirements: Arc<Requirements>,
    pub history_key: HistoryKey,
    /// How far its id is past its job's; zero outside a job.
    pub offset: u32,
    /// The longest remaining path in its job, in seconds.
    pub path: f32,
    pub since: SteadyTime,
    /// When it would have started on an empty machine: tolerances count from here.
    pub origin: SteadyTime,
    /// Zero if there is none.
    pub estimate: Duration,
    pub group: GroupId,
    pub warned: bool,
    /// When it first had restartable tasks stopped, or `MAX`.
    pub preempted_at: SteadyTime,
}

/// The tasks of a group are served in order, and if the first cannot start, neither can the others.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct GroupKey {
    pub account: AccountId,
    pub urgency: Urgency,
    pub within: Option<Duration>,
    pub inherited: Option<Duration>,
    pub priority: i32,
    pub cpus: Option<Cpus>,
    pub memory: Option<Size>,
    pub floor: Floor,
    pub constraints: Constraints,
    /// The magnitudes of its run time and its learned memory, so that a much smaller task is seen behind a large one.
    pub magnitudes: [u8; 2],
    /// Its owner has been told that it is late or, if it has no `within`, that it has waited long.
    pub told: bool,
}

impl GroupKey {
    pub fn tolerance(&self) -> Option<Duration> {
        shorter(self.within, self.inherited)
    }

    pub fn requirements(&self) -> &Requirements {
        &self.constraints.0
    }

    /// Brings the task's estimate and the magnitudes up to date.
    pub fn estimate(&mut self, task: &mut Queued, expected: Expectation) {
        let Requirements { cap, estimate, memory, ref locks, .. } = *task.requirements;
        task.estimate = expected.run.or(expected.rough_run.filter(|_| cap.is_some())).unwrap_or_default();
        // A job's tasks keep the order of their paths, and a lock's the order submitted.
        let length = match task.offset == 0 && locks.is_empty() {
            true if self.urgency == Urgency::Due => expected.rough_run,
            true => estimate.or(cap),
            false => None,
        };
        let learned = if memory.is_some() { Size::ZERO } else { expected.memory };
        let magnitude = |amount: u64| amount.checked_ilog2().map_or(0, |log| log as u8 + 1);
        self.magnitudes =
            [length.unwrap_or_default().0 / Duration::SECOND.0, learned.0 / (64 * Size::MIB.0)].map(magnitude);
    }

    pub fn sort_key(&self, id: Id, task: &Queued) -> SortKey {
        let latest_start = match self.tolerance() {
            Some(tolerance) if self.urgency == Urgency::Late => task.origin + tolerance + setback(tolerance),
            Some(tolerance) => task.origin + tolerance,
            None => SteadyTime::MAX,
        };
        let path = if task.requirements.locks.is_empty() { task.path.to_bits() } else { 0 };
        SortKey { latest_start, job: Id(id.0 - u64::from(task.offset)), path: Reverse(path), offset: task.offset }
    }
}

/// Requirements, compared only by their `needs`, `locks`, `node`, `labels` and `avoid`.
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

/// The order inside a group. Like `Queued`, it is kept small because there may be millions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SortKey {
    pub latest_start: SteadyTime,
    /// Its job, or itself.
    job: Id,
    /// The bits of numbers that are not negative are in the same order as the numbers.
    path: Reverse<u32>,
    offset: u32,
}

impl SortKey {
    pub fn id(&self) -> Id {
        Id(self.job.0 + u64::from(self.offset))
    }
}

/// The first task of a group, in the order among one owner's groups.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Head {
    pub urgency: Urgency,
    /// `None` for a due task, which no priority overtakes.
    pub priority: Option<Reverse<i32>>,
    /// Zero unless it goes by least work.
    work: Duration,
    latest_start: SteadyTime,
    tie_break: Reverse<i32>,
    pub key: SortKey,
    pub group: GroupId,
}

impl Head {
    pub fn new(group: GroupId, of: &GroupKey, key: SortKey, work: Duration) -> Self {
        let (urgency, priority) = (of.urgency, Reverse(of.priority));
        let work = if urgency == Urgency::Due && of.requirements().locks.is_empty() { work } else { Duration::ZERO };
        let SortKey { latest_start, .. } = key;
        Self {
            urgency,
            priority: (!urgency.is_due()).then_some(priority),
            work,
            latest_start,
            tie_break: priority,
            key,
            group,
        }
    }

    pub fn id(&self) -> Id {
        self.key.id()
    }
}
