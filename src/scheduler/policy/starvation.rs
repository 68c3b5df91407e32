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
use crate::model::{Id, Span, Time};

/// How long a task can be passed over before it gets the next room.
pub const PATIENCE: Span = Span::HOUR;

/// The first task of a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Claim {
    /// It does not starve before this, however long it has been passed over.
    due: Time,
    place: Place,
    since: Time,
    group: GroupId,
}

impl Claim {
    pub fn of(shape: &Shape, group: GroupId, place: Place, task: &Queued) -> Self {
        // A late task that went first would make the next one late, so it is set back by its own tolerance again.
        let due = shape.tolerance().map_or(task.since, |tolerance| place.deadline + tolerance);
        Self { due, place, since: task.since, group }
    }
}

#[derive(Debug, Default)]
struct Line {
    claims: BTreeSet<Claim>,
    /// The first claim, and when it starves if it has been passed over.
    first: Option<(Claim, Option<Time>)>,
}

#[derive(Debug, Default)]
pub struct Starvation {
    lines: FxHashMap<AccountId, Line>,
    /// First claims that have not been passed over, by when they were queued.
    unpassed: BTreeSet<(Time, Id, AccountId)>,
    /// The others, by when they starve.
    passed: BTreeSet<(Time, GroupId)>,
}

impl Starvation {
    pub fn set(&mut self, account: AccountId, claim: Claim, present: bool) {
        toggle(&mut self.lines.entry(account).or_default().claims, claim, present);
    }

    /// Follows changes to the owner's claims. A task that is still first keeps its standing.
    pub fn settle(&mut self, account: AccountId) {
        let line = self.lines.entry(account).or_default();
        let (old, new) = (line.first, line.claims.first().copied());
        if old.map(|(claim, _)| claim) == new {
            return;
        }
        let kept = |new: Claim| old.filter(|(old, _)| old.place.id == new.place.id || new < *old)?.1;
        line.first = new.map(|claim| (claim, kept(claim)));
        for ((claim, starves), present) in
            [(old, false), (line.first, true)].into_iter().filter_map(|(first, present)| Some((first?, present)))
        {
            match starves {
                None => toggle(&mut self.unpassed, (claim.since, claim.place.id, account), present),
                Some(time) => toggle(&mut self.passed, (time, claim.group), present),
            }
        }
    }

    /// A task that was queued at `since` has started, and so passes over those queued before it.
    pub fn overtake(&mut self, since: Time, now: Time) {
        while let Some(&(_, _, account)) = self.unpassed.first().filter(|(first, ..)| *first < since) {
            self.unpassed.pop_first();
            let (claim, starves) =
                self.lines.get_mut(&account).and_then(|line| line.first.as_mut()).expect("it is first");
            self.passed.insert((*starves.insert(claim.due.max(now + PATIENCE)), claim.group));
        }
    }

    /// The groups whose first tasks get the next room, each with the time since when.
    pub fn starved(&self, now: Time) -> impl Iterator<Item = (Time, GroupId)> {
        self.passed.range(..=(now, GroupId::MAX)).copied()
    }
}
