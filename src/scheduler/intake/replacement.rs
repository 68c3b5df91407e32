//! Putting a new job in the place of a keyed one that has not started.
//!
//! The old job starts nothing while the new one is stored. One commit publishes the new job and unpublishes the old,
//! so recovery keeps exactly one of them. Then the old job's keys and dependents are handed over, and it is removed.

use std::ops::RangeInclusive;

use super::keys::Keys;
use crate::{
    model::{Change, Dependency, Duration, Id, Job, Key, Now, Successor},
    scheduler::{
        CHUNK,
        state::{Lifecycle, budget::StepBudget, removal},
    },
};

pub struct Replacement {
    /// The ids of the old job and its tasks.
    old: RangeInclusive<u64>,
    successor: Successor,
    /// The keys that both jobs have. In the store they stand for the old job until it is unpublished.
    keys: Vec<Key>,
    /// The old ids whose dependents have yet to be handed over.
    to_hand_over: RangeInclusive<u64>,
    to_remove: RangeInclusive<u64>,
}

impl Replacement {
    pub fn begin(old: Id, successor: Successor, keys: Vec<Key>, lifecycle: &mut Lifecycle) -> Self {
        let old = lifecycle.tasks.span(old);
        lifecycle.replaced.insert_range(old.clone());
        Self { to_hand_over: old.clone(), to_remove: old.clone(), old, successor, keys }
    }

    /// For the commit that publishes the new job.
    pub fn unpublish_old(&self, lifecycle: &mut Lifecycle) {
        lifecycle
            .update_job(Id(*self.old.start()), |job| (job.published, job.replaced_by) = (false, Some(self.successor)));
    }

    /// One bounded step, once all the new tasks are in the table. Returns whether the old job is gone.
    pub fn step(&mut self, lifecycle: &mut Lifecycle, now: Now) -> bool {
        let rest = self.keys.len().saturating_sub(CHUNK);
        lifecycle.out.changes.extend(self.keys.drain(rest..).map(Change::Key));
        // A job that was accepted earlier may still be bringing in dependents.
        let is_pinned = lifecycle.pinned.rank(*self.old.end()) > lifecycle.pinned.rank(self.old.start() - 1);
        let is_done = rest == 0 && !is_pinned && self.hand_over(lifecycle, now) && self.remove_old(lifecycle, now);
        if is_done {
            lifecycle.replaced.remove_range(self.old.clone());
        }
        is_done
    }

    fn hand_over(&mut self, lifecycle: &mut Lifecycle, now: Now) -> bool {
        let mut budget = StepBudget::new(&lifecycle.graph);
        while let Some(parent) = self.to_hand_over.clone().next().map(Id) {
            let is_outside = |child: &Id| !self.old.contains(&child.0) && lifecycle.tasks.get(*child).is_some();
            let children = lifecycle.graph.children(parent).map(|edge| edge.task).filter(is_outside);
            let children = Vec::from_iter(children.take(CHUNK + 1));
            for child in children {
                if !budget.take(&lifecycle.graph) {
                    return false;
                }
                let after = redirect(lifecycle.graph.parents(child), &self.old, self.successor.id);
                lifecycle.out.change(Change::Dependencies(child, after.clone()));
                lifecycle.graph.relink(child, after, &lifecycle.tasks);
                lifecycle.settle(child, now);
            }
            lifecycle.graph.edges_followed += 1 + lifecycle.graph.children(parent).len();
            self.to_hand_over.next();
            if !budget.has_room(&lifecycle.graph) {
                break;
            }
        }
        self.to_hand_over.is_empty()
    }

    fn remove_old(&mut self, lifecycle: &mut Lifecycle, now: Now) -> bool {
        let mut budget = StepBudget::new(&lifecycle.graph);
        while let Some(id) = self.to_remove.clone().next_back().map(Id) {
            if !budget.take(&lifecycle.graph)
                || (lifecycle.tasks.get(id).is_some() && !removal::remove(id, lifecycle, now))
            {
                return false;
            }
            self.to_remove.next_back();
        }
        true
    }
}

/// Part of recovery: hands over what an unpublished job still had, if it was unpublished by being replaced.
pub fn recover(old: &Job, keys: &mut Keys, lifecycle: &mut Lifecycle) {
    let Some(successor) = old.replaced_by else { return };
    keys.hand_over(old.id, successor, lifecycle);
    let span = old.id.0..=*old.tasks().end();
    for child in lifecycle.graph.declared_on(&span) {
        let after = redirect(lifecycle.graph.parents(child), &span, successor.id);
        lifecycle.out.change(Change::Dependencies(child, after.clone()));
        lifecycle.graph.declare(child, after);
    }
}

/// These dependencies, with one on the whole new job in the place of those on the old job or any of its tasks.
fn redirect(parents: &[Dependency], old: &RangeInclusive<u64>, new: Id) -> Vec<Dependency> {
    let (replaced, mut after): (Vec<_>, Vec<_>) = parents.iter().partition(|edge| old.contains(&edge.task.0));
    if let Some(any) = replaced.iter().map(|edge: &Dependency| edge.any).min() {
        let place = after.partition_point(|edge| edge.task < new);
        after.insert(place, Dependency { task: new, any, prior_delay: Duration::ZERO });
    }
    after
}
