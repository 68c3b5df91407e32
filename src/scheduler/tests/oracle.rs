//! What was asked for, kept apart from the scheduler and its store, and whether the scheduler has honoured it.

use std::collections::{BTreeMap, BTreeSet};

use super::world::World;
use crate::model::*;

#[derive(Default)]
pub struct Oracle {
    /// For each task, the tasks and jobs that it was told to wait for, each with whether any end will do.
    pub asked: BTreeMap<Id, Vec<(Id, bool)>>,
    /// All the tasks that each job was given, removed or not.
    jobs: BTreeMap<Id, Vec<Id>>,
    /// The tasks that had nothing to wait for when the latest event began. Such a task may start during the event.
    pub was_free: BTreeSet<Id>,
    checked: BTreeSet<AttemptId>,
    /// The tasks that have been seen to need a task that was removed without having succeeded.
    lost_dependency: BTreeSet<Id>,
}

impl Oracle {
    pub fn accept(&mut self, id: Id, submission: &Submission) {
        let first = id.0 + u64::from(submission.job.is_some());
        let ids = Vec::from_iter((first..).take(submission.tasks.len()).map(Id));
        for (task, new_task) in ids.iter().zip(submission.tasks.iter()) {
            let resolve = |&(target, any): &(Target, bool)| match target {
                Target::Sibling(index) => (ids[index as usize], any),
                Target::Earlier(id) => (id, any),
            };
            self.asked.insert(*task, new_task.after.iter().map(resolve).collect());
        }
        self.jobs.extend(submission.job.as_ref().map(|_| (id, ids)));
    }

    /// A task of the old job that was not `kept` any more has no dependents to hand over.
    pub fn replace(&mut self, old: Id, new: Id, kept: &BTreeSet<Id>) {
        for (parent, _) in self.asked.values_mut().flatten() {
            if *parent == old || (self.jobs[&old].contains(parent) && kept.contains(parent)) {
                *parent = new;
            }
        }
    }

    /// The tasks that a task waits for, with every job spelled out.
    fn parents(&self, id: Id) -> impl Iterator<Item = (Id, bool)> {
        let tasks = |parent: &Id| self.jobs.get(parent).cloned().unwrap_or(vec![*parent]);
        self.asked[&id].iter().flat_map(move |(parent, any)| tasks(parent).into_iter().map(|task| (task, *any)))
    }

    fn is_free(&self, id: Id, world: &World) -> bool {
        let has_ended = |task| world.state(task).is_none_or(State::has_ended);
        self.parents(id).all(|(task, any)| world.runner.succeeded.contains(&task) || any && has_ended(task))
    }

    pub fn begin_event(&mut self, world: &World) {
        self.was_free = self.asked.keys().copied().filter(|id| self.is_free(*id, world)).collect();
    }

    /// For a scheduler that has come to rest.
    pub fn check(&mut self, world: &World) {
        for attempt in world.runner.ever_started.difference(&self.checked) {
            let id = attempt.task;
            assert!(self.was_free.contains(&id) || self.is_free(id, world), "task {id} started too early");
        }
        self.checked = world.runner.ever_started.clone();

        for &id in world.disk.tasks.keys() {
            let unmet = self.parents(id).filter(|(task, any)| !any && !world.runner.succeeded.contains(task));
            let unmet = Vec::from_iter(unmet.map(|(task, _)| world.state(task)));
            let progress = world.progress(id.0);
            let state = progress.state;
            if matches!(state, State::Waiting | State::Queued | State::Blocked) {
                let is_blocked = unmet.iter().any(|parent| parent.is_none_or(State::has_ended));
                assert_eq!(state == State::Blocked, is_blocked, "task {id} is {state}");
            }
            assert!(state != State::Queued || self.is_free(id, world), "task {id} is queued too early");
            self.lost_dependency.extend(unmet.contains(&None).then_some(id));
            assert!(
                !progress.has_lost_dependency() || self.lost_dependency.contains(&id),
                "task {id} has lost nothing"
            );
        }
    }
}
