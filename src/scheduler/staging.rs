//! One accepted submission on its way in: measured, stored, published by one record, and then handed to the table.
//! Each step is bounded, and a submission of up to one chunk goes the whole way at once.

use std::{cmp::Reverse, collections::BTreeMap, ops::Range};

use super::{
    CHUNK,
    lifecycle::Lifecycle,
    output::{Accepted, Action, Tally, Ticket},
};
use crate::model::{
    Attempt, AttemptId, Change, Dependency, Id, Job, Key, Now, Outline, Progress, Queue, Span, State, Submission,
    Target, Task,
};

/// The run time assumed, in a job's longest paths, for a task about which nothing is known.
pub const UNKNOWN_RUN_TIME: Span = Span::MINUTE;

/// For each earlier task or job that is depended on, its tasks with the delay that each has had so far.
pub type Earlier = BTreeMap<Id, Vec<(Id, Span)>>;

pub struct Staging {
    pub id: Id,
    pub submission: Submission,
    /// Each with whether it is the one that created the submission.
    pub tickets: Vec<(Ticket, bool)>,
    submitted: Now,
    earlier: Earlier,
    paths: Vec<Span>,
    phase: Phase,
    /// How many tasks this phase has been through.
    done: usize,
}

enum Phase {
    Measure,
    Store,
    /// In this order: the longest path first, which also puts every task after its dependencies.
    Feed(Vec<u32>),
}

impl Staging {
    pub fn new(id: Id, submission: Submission, earlier: Earlier, life: &mut Lifecycle, now: Now) -> Self {
        let submitted = submission.import.as_ref().map_or(now, |import| import.submitted);
        let paths = vec![Span::ZERO; submission.tasks.len()];
        let phase = if submission.job.is_some() { Phase::Measure } else { Phase::Store };
        let staging = Self { id, submission, tickets: Vec::new(), submitted, earlier, paths, phase, done: 0 };
        if let Some(job) = staging.job(false) {
            life.out.change(Change::Job(job.clone()));
            life.tasks.add_job(job);
        }
        staging
    }

    pub fn size(&self) -> Option<u32> {
        self.submission.job.as_ref().map(|_| self.submission.tasks.len() as u32)
    }

    pub fn key(&self, index: usize, now: Now) -> Option<Key> {
        let (digest, fingerprint) = (*self.submission.keys.get(index)?, self.submission.fingerprint);
        Some(Key { digest, fingerprint, id: self.id, size: self.size(), created: now.steady })
    }

    /// How many of its tasks the table does not have yet.
    pub fn outstanding(&self) -> u64 {
        let fed = if matches!(self.phase, Phase::Feed(_)) { self.done } else { 0 };
        (self.submission.tasks.len() - fed) as u64
    }

    /// A dependency that was removed before its dependents were in would count as met.
    pub fn pin(&self, life: &mut Lifecycle) {
        life.pinned.extend(self.earlier.values().flatten().map(|(id, _)| id.0));
        life.pinned.insert_range(self.id.0..=self.id.0 + self.submission.tasks.len() as u64);
    }

    /// Returns whether it is all in.
    pub fn step(&mut self, life: &mut Lifecycle, now: Now) -> bool {
        let count = self.submission.tasks.len();
        loop {
            let chunk = self.done..count.min(self.done + CHUNK);
            let is_last = chunk.end == count;
            self.done = if is_last { 0 } else { chunk.end };
            match &self.phase {
                Phase::Measure => self.measure(chunk, life),
                Phase::Store => self.store(chunk, life, now),
                Phase::Feed(order) => self.feed(&order[chunk], life, now),
            }
            self.phase = match self.phase {
                _ if !is_last => return false,
                Phase::Measure => Phase::Store,
                Phase::Store => self.publish(life, now),
                Phase::Feed(_) => break,
            };
        }
        if self.size().is_some() {
            life.tasks.filled(self.id);
            life.announce_if_ended(self.id);
        }
        for (ticket, created) in self.tickets.drain(..) {
            let size = self.submission.job.as_ref().map(|_| count as u32);
            life.out.act(Action::Submitted(ticket, Ok(Accepted { id: self.id, size, created })));
        }
        true
    }

    /// From the end of the graph backwards. Until its turn, a task's path holds the longest among its dependents'.
    fn measure(&mut self, chunk: Range<usize>, life: &Lifecycle) {
        let Submission { owner, tasks, order, .. } = &self.submission;
        for index in order.iter().rev().skip(chunk.start).take(chunk.len()).map(|index| *index as usize) {
            let draft = &tasks[index];
            let own = life.policy.estimate(owner, &draft.terms, draft.kind).unwrap_or(UNKNOWN_RUN_TIME);
            self.paths[index] += own.max(Span(1));
            for parent in draft.siblings() {
                self.paths[parent] = self.paths[parent].max(self.paths[index]);
            }
        }
    }

    fn store(&self, chunk: Range<usize>, life: &mut Lifecycle, now: Now) {
        let mut submitted = [0; Queue::ALL.len()];
        for index in chunk {
            let task = Task { outline: self.outline(index), body: self.submission.tasks[index].body.clone() };
            let id = task.outline.id;
            submitted[life.policy.queue_for(&task.outline.terms, task.outline.periodic) as usize] += 1;
            life.out.change(Change::Task(task.into()));
            life.out.changes.extend(self.key(index, now).map(Change::Key));
            if let Some((progress, attempts)) = self.history(index) {
                // Without this record, recovery takes it for a task that nothing has happened to.
                let fresh = Progress::new(self.submitted.steady, progress.queue);
                if ![fresh, Progress { state: State::Queued, ..fresh }].contains(progress) {
                    life.out.change(Change::Progress(id, *progress));
                }
                let renumbered = |old: &Attempt| Attempt { id: AttemptId { task: id, ..old.id }, ..old.clone() };
                life.out.changes.extend(attempts.iter().map(|attempt| Change::Attempt(renumbered(attempt).into())));
            }
        }
        let tallies = Queue::ALL.into_iter().zip(submitted).filter(|(_, count)| *count > 0);
        life.out.actions.extend(tallies.map(|(queue, count)| Action::Count(Tally::Submitted(queue, count))));
    }

    fn publish(&self, life: &mut Lifecycle, now: Now) -> Phase {
        let count = self.submission.tasks.len();
        // With a key for the job and one for every task, one is left.
        life.out.changes.extend(self.key(count, now).map(Change::Key));
        life.out.changes.extend(self.job(true).map(Change::Job));
        let mut order: Vec<_> = (0..count as u32).collect();
        order.sort_by_key(|index| Reverse(self.paths[*index as usize]));
        Phase::Feed(order)
    }

    fn feed(&self, indexes: &[u32], life: &mut Lifecycle, now: Now) {
        for index in indexes.iter().map(|index| *index as usize) {
            life.add(self.outline(index), self.history(index).map(|(progress, _)| *progress), now);
        }
    }

    fn history(&self, index: usize) -> Option<&(Progress, Vec<Attempt>)> {
        self.submission.import.as_ref()?.history.get(index)
    }

    fn job(&self, published: bool) -> Option<Job> {
        let (title, size) = self.submission.job.clone().zip(self.size())?;
        let Submission { owner, periodic, .. } = &self.submission;
        let (id, owner, periodic, submitted) = (self.id, owner.clone(), *periodic, self.submitted);
        Some(Job { id, owner, name: title.name, key: title.key, periodic, submitted, size, published })
    }

    fn outline(&self, index: usize) -> Outline {
        let draft = &self.submission.tasks[index];
        let job = self.size().map(|_| self.id);
        let id_of = |index: usize| job.map_or(self.id, |job| Id(job.0 + 1 + index as u64));
        let mut after = Vec::new();
        for &(target, any) in &draft.after {
            match target {
                Target::Sibling(index) => {
                    after.push(Dependency { task: id_of(index as usize), any, excused: Span::ZERO })
                }
                Target::Earlier(id) => {
                    after.extend(self.earlier[&id].iter().map(|&(task, excused)| Dependency { task, any, excused }));
                }
            }
        }
        // As an edit lists them, which can then tell that they are the same.
        after.sort_by_key(|edge| edge.task);
        Outline {
            id: id_of(index),
            job,
            owner: self.submission.owner.clone(),
            submitted: self.submitted,
            periodic: self.submission.periodic,
            terms: draft.terms.clone(),
            at: draft.at.map(|at| at.resolve(self.submitted.wall)),
            after,
            kind: draft.kind,
            path: self.paths[index],
        }
    }
}
