//! One accepted submission on its way in: measured, stored, published by one record, and then handed to the table.
//! Each step is bounded, and a submission of up to one chunk goes the whole way at once.

use std::{cmp::Reverse, collections::BTreeMap, ops::Range};

use super::replacement::Replacement;
use crate::{
    model::{
        Attempt, AttemptId, Change, Dependency, Duration, Id, Job, Key, Now, Progress, Queue, State, Submission,
        Target, Task, TaskHeader,
    },
    scheduler::{
        CHUNK,
        output::{Accepted, Action, Metric, Ticket},
        planner::UNKNOWN_RUN_TIME,
        state::{Lifecycle, budget::EDGES_PER_TASK},
    },
};

/// Each earlier task or job that is depended on, with the delay that it has had so far.
pub type Earlier = BTreeMap<Id, Duration>;

pub struct Staging {
    pub id: Id,
    pub submission: Submission,
    /// Each with whether it is the one that created the submission.
    pub tickets: Vec<(Ticket, bool)>,
    pub replacement: Option<Replacement>,
    submitted: Now,
    earlier: Earlier,
    paths: Vec<Duration>,
    phase: Phase,
    /// How many tasks this phase has been through.
    done: usize,
}

enum Phase {
    Measure,
    Store,
    /// In this order: the longest path first, which also puts every task after its dependencies.
    Feed(Vec<u32>),
    /// The job that it replaces, if any, is taken out.
    Replace,
}

impl Staging {
    pub fn new(id: Id, submission: Submission, earlier: Earlier, lifecycle: &mut Lifecycle, now: Now) -> Self {
        let submitted = submission.import.as_ref().map_or(now, |import| import.submitted);
        let paths = vec![Duration::ZERO; submission.tasks.len()];
        let phase = if submission.job.is_some() { Phase::Measure } else { Phase::Store };
        let (tickets, replacement) = (Vec::new(), None);
        let staging = Self { id, submission, tickets, replacement, submitted, earlier, paths, phase, done: 0 };
        if let Some(job) = staging.job() {
            lifecycle.out.change(Change::Job(job.clone()));
            lifecycle.tasks.add_job(job);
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
        let count = self.submission.tasks.len();
        match self.phase {
            Phase::Measure | Phase::Store => count as u64,
            Phase::Feed(_) => (count - self.done) as u64,
            Phase::Replace => 0,
        }
    }

    /// A dependency that was removed before its dependents were in would count as met.
    pub fn pin(&self, lifecycle: &mut Lifecycle) {
        self.earlier.keys().for_each(|id| _ = lifecycle.pinned.insert_range(lifecycle.tasks.span(*id)));
        lifecycle.pinned.insert_range(self.id.0..=self.id.0 + self.submission.tasks.len() as u64);
    }

    /// Returns whether it is all in.
    pub fn step(&mut self, lifecycle: &mut Lifecycle, now: Now) -> bool {
        let count = self.submission.tasks.len();
        while !matches!(self.phase, Phase::Replace) {
            let chunk = self.next_chunk();
            let is_last = chunk.end == count;
            self.done = if is_last { 0 } else { chunk.end };
            match self.phase {
                Phase::Measure => self.measure(chunk, lifecycle),
                Phase::Store => self.store(chunk, lifecycle, now),
                _ => self.feed(chunk, lifecycle, now),
            }
            self.phase = match self.phase {
                _ if !is_last => return false,
                Phase::Measure => Phase::Store,
                Phase::Store => self.publish(lifecycle, now),
                _ => Phase::Replace,
            };
        }
        if self.replacement.as_mut().is_some_and(|replacement| !replacement.step(lifecycle, now)) {
            return false;
        }
        if self.size().is_some() {
            lifecycle.filled(self.id);
        }
        for (ticket, created) in self.tickets.drain(..) {
            let size = self.submission.job.as_ref().map(|_| count as u32);
            lifecycle.out.act(Action::Submitted(ticket, Ok(Accepted { id: self.id, size, created })));
        }
        true
    }

    /// The index of the task at this place in the order in which the present phase takes them.
    fn index_at(&self, place: usize) -> usize {
        match &self.phase {
            Phase::Measure => self.submission.order[self.submission.order.len() - 1 - place] as usize,
            Phase::Feed(order) => order[place] as usize,
            Phase::Store | Phase::Replace => place,
        }
    }

    /// The next `CHUNK` places, or fewer if their tasks have many dependencies.
    fn next_chunk(&self) -> Range<usize> {
        let (mut end, mut edges) = (self.done, 0);
        while end < self.submission.tasks.len().min(self.done + CHUNK) && edges < CHUNK * EDGES_PER_TASK {
            edges += self.submission.tasks[self.index_at(end)].after.len();
            end += 1;
        }
        self.done..end
    }

    /// From the end of the graph backwards. Until its turn, a task's path holds the longest among its dependents'.
    fn measure(&mut self, chunk: Range<usize>, lifecycle: &Lifecycle) {
        let Submission { owner, tasks, .. } = &self.submission;
        for place in chunk {
            let index = self.index_at(place);
            let new_task = &tasks[index];
            let own = lifecycle
                .planner
                .expect(owner, &new_task.requirements, new_task.history_key)
                .run
                .unwrap_or(UNKNOWN_RUN_TIME);
            self.paths[index] += own.max(Duration(1));
            for parent in new_task.siblings() {
                self.paths[parent] = self.paths[parent].max(self.paths[index]);
            }
        }
    }

    fn store(&self, chunk: Range<usize>, lifecycle: &mut Lifecycle, now: Now) {
        let mut submitted = [0; Queue::ALL.len()];
        for index in chunk {
            let task = Task { header: self.header(index), exec: self.submission.tasks[index].exec.clone() };
            let id = task.header.id;
            submitted[lifecycle.planner.queue_for(&task.header.requirements, task.header.periodic) as usize] += 1;
            lifecycle.out.change(Change::Task(task.into()));
            lifecycle.out.changes.extend(self.key(index, now).map(Change::Key));
            if let Some((progress, attempts)) = self.history(index) {
                // Without this record, recovery takes it for a task that nothing has happened to.
                let fresh = Progress::new(self.submitted.steady, progress.queue);
                if ![fresh, Progress { state: State::Queued, ..fresh }].contains(progress) {
                    lifecycle.out.change(Change::Progress(id, *progress));
                }
                let renumbered = |old: &Attempt| Attempt { id: AttemptId { task: id, ..old.id }, ..old.clone() };
                lifecycle
                    .out
                    .changes
                    .extend(attempts.iter().map(|attempt| Change::Attempt(renumbered(attempt).into())));
            }
        }
        let tallies = Queue::ALL.into_iter().zip(submitted).filter(|(_, count)| *count > 0);
        lifecycle.out.actions.extend(tallies.map(|(queue, count)| Action::Count(Metric::Submitted(queue, count))));
    }

    fn publish(&self, lifecycle: &mut Lifecycle, now: Now) -> Phase {
        let count = self.submission.tasks.len();
        // `store` wrote one key with each task. A job with a key of its own may have one more.
        lifecycle.out.changes.extend(self.key(count, now).map(Change::Key));
        if self.size().is_some() {
            lifecycle.update_job(self.id, |job| job.published = true);
        }
        self.replacement.iter().for_each(|replacement| replacement.unpublish_old(lifecycle));
        let mut order: Vec<_> = (0..count as u32).collect();
        order.sort_by_key(|index| Reverse(self.paths[*index as usize]));
        Phase::Feed(order)
    }

    fn feed(&self, chunk: Range<usize>, lifecycle: &mut Lifecycle, now: Now) {
        for index in chunk.map(|place| self.index_at(place)) {
            lifecycle.add(self.header(index), self.history(index).map(|(progress, _)| *progress), now);
        }
    }

    fn history(&self, index: usize) -> Option<&(Progress, Vec<Attempt>)> {
        self.submission.import.as_ref()?.history.get(index)
    }

    /// As it is until it is published.
    fn job(&self) -> Option<Job> {
        let (title, size) = self.submission.job.clone().zip(self.size())?;
        Some(Job {
            id: self.id,
            owner: self.submission.owner.clone(),
            name: title.name,
            key: title.key,
            periodic: self.submission.periodic,
            submitted: self.submitted,
            size,
            published: false,
            incomplete: self.submission.import.as_ref().is_some_and(|import| import.incomplete),
            replaced_by: None,
        })
    }

    fn header(&self, index: usize) -> TaskHeader {
        let new_task = &self.submission.tasks[index];
        let job = self.size().map(|_| self.id);
        let id_of = |index: usize| job.map_or(self.id, |job| Id(job.0 + 1 + index as u64));
        let dependency = |&(target, any): &(Target, bool)| match target {
            Target::Sibling(index) => Dependency { task: id_of(index as usize), any, prior_delay: Duration::ZERO },
            Target::Earlier(task) => Dependency { task, any, prior_delay: self.earlier[&task] },
        };
        let mut after = Vec::from_iter(new_task.after.iter().map(dependency));
        // An edit sorts them the same way, and compares the two lists to see whether they changed.
        after.sort_by_key(|edge| edge.task);
        TaskHeader {
            id: id_of(index),
            job,
            owner: self.submission.owner.clone(),
            submitted: self.submitted,
            periodic: self.submission.periodic,
            requirements: new_task.requirements.clone(),
            at: new_task.at.map(|at| at.resolve(self.submitted.wall)),
            after,
            history_key: new_task.history_key.in_job(job),
            path: self.paths[index],
            parent: self.submission.parent,
        }
    }
}
