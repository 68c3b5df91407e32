//! The bound on being passed over.
//!
//! Of each owner's tasks only the one that has been due longest can be passed over: the others wait their turn behind
//! it. So a backlog of late tasks does not turn, all at once, into a backlog of tasks that must go first.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::{
    order::{GroupId, Place, Shape, toggle},
    shares::AccountId,
    task::Queued,
};
use crate::model::{Duration, Id, SteadyTime};

/// How long a task can be passed over before it gets the next room.
pub const PATIENCE: Duration = Duration::HOUR;

/// A late task's setback ends early once it is this many times as late as it would take to find it room and run it.
pub const LATENESS_PER_COST: f64 = 24.0;

/// How late a task can become before it gets the next room.
pub fn setback(tolerance: Duration) -> Duration {
    tolerance.scaled(48.0).min(Duration::DAY.scaled(2.0))
}

/// The first task of a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Wait {
    /// When its setback ends or, if it has no tolerance, when it was queued.
    due: SteadyTime,
    place: Place,
    since: SteadyTime,
    group: GroupId,
}

impl Wait {
    pub fn of(shape: &Shape, group: GroupId, place: Place, task: &Queued) -> Self {
        let due = shape.tolerance().map_or(task.since, |tolerance| place.deadline + setback(tolerance));
        Self { due, place, since: task.since, group }
    }
}

#[derive(Debug, Default)]
struct Line {
    waits: BTreeSet<Wait>,
    /// The first wait, and when it starves if it has been passed over.
    first: Option<(Wait, Option<SteadyTime>)>,
}

#[derive(Debug, Default)]
pub struct Starvation {
    lines: FxHashMap<AccountId, Line>,
    /// First waits that have not been passed over, by when they were queued.
    unpassed: BTreeSet<(SteadyTime, Id, AccountId)>,
    /// The others, by when they starve.
    passed: BTreeSet<(SteadyTime, GroupId)>,
}

impl Starvation {
    pub fn set(&mut self, account: AccountId, wait: Wait, present: bool) {
        toggle(&mut self.lines.entry(account).or_default().waits, wait, present);
    }

    /// Follows changes to the owner's waits. A task that is still first keeps its standing.
    pub fn settle(&mut self, account: AccountId) {
        let line = self.lines.entry(account).or_default();
        let (old, new) = (line.first, line.waits.first().copied());
        if old.map(|(wait, _)| wait) == new {
            return;
        }
        let kept = |new: Wait| old.filter(|(old, _)| old.place.id == new.place.id)?.1;
        line.first = new.map(|wait| (wait, kept(wait)));
        for (first, present) in [(old, false), (line.first, true)] {
            match first {
                Some((wait, None)) => toggle(&mut self.unpassed, (wait.since, wait.place.id, account), present),
                Some((wait, Some(time))) => toggle(&mut self.passed, (time, wait.group), present),
                None => {}
            }
        }
    }

    /// A task that was queued at `since` has started, and so passes over those queued before it.
    pub fn overtake(&mut self, since: SteadyTime, now: SteadyTime) {
        while let Some(&(_, _, account)) = self.unpassed.first().filter(|(first, ..)| *first < since) {
            self.unpassed.pop_first();
            let (wait, starves) =
                self.lines.get_mut(&account).and_then(|line| line.first.as_mut()).expect("it is first");
            self.passed.insert((*starves.insert(wait.due.min(wait.place.deadline).max(now + PATIENCE)), wait.group));
        }
    }

    /// The groups whose first tasks are past any tolerance, and have been passed over for `PATIENCE`.
    pub fn passed_over(&self, now: SteadyTime) -> impl Iterator<Item = GroupId> {
        self.passed.range(..=(now, GroupId::MAX)).map(|(_, group)| *group)
    }
}
