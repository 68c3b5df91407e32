//! A store in memory.

use std::{collections::BTreeMap, sync::Arc};

use crate::model::*;

#[derive(Default)]
pub struct Disk {
    pub tasks: BTreeMap<Id, (Task, Option<Progress>, Vec<Attempt>)>,
    schedules: BTreeMap<(Owner, String), (Arc<JobSpec>, Firings)>,
    operations: BTreeMap<u64, (BulkOperation, Option<Id>)>,
    /// The records that stand alone, each under a name of its own.
    pub others: BTreeMap<String, Record>,
}

impl Disk {
    pub fn apply(&mut self, change: Change) {
        let mut put = |name: String, record| _ = self.others.insert(name, record);
        match change {
            Change::LastId(id) => put("last id".into(), Record::LastId(id)),
            Change::Job(job) => put(format!("job {}", job.id), Record::Job(job)),
            Change::Key(key) => put(format!("key {:?}", key.digest), Record::Key(key)),
            Change::RunStats(digest, stats) => put(format!("stats {digest:?}"), Record::RunStats(digest, stats)),
            Change::Drained(drained) => put("drained".into(), Record::Drained(drained)),
            Change::RemoveJob(id) => _ = self.others.remove(&format!("job {id}")),
            Change::RemoveKey(digest) => _ = self.others.remove(&format!("key {digest:?}")),
            Change::RemoveRunStats(digest) => _ = self.others.remove(&format!("stats {digest:?}")),
            Change::Task(task) => assert!(self.tasks.insert(task.header.id, (*task, None, Vec::new())).is_none()),
            Change::Edit(task) => {
                let id = task.header.id;
                self.tasks.get_mut(&id).unwrap().0 = *task;
            }
            Change::Dependencies(id, after) => self.tasks.get_mut(&id).unwrap().0.header.after = after,
            Change::Progress(id, progress) => self.tasks.get_mut(&id).unwrap().1 = Some(progress),
            Change::Attempt(attempt) => {
                let attempts = &mut self.tasks.get_mut(&attempt.id.task).unwrap().2;
                attempts.retain(|stored| stored.id != attempt.id);
                attempts.push(*attempt);
            }
            Change::RemoveAttempt(id) => self.tasks.get_mut(&id.task).unwrap().2.retain(|stored| stored.id != id),
            Change::RemoveAttemptsUpTo(last) => {
                self.tasks.get_mut(&last.task).unwrap().2.retain(|stored| stored.id.number > last.number);
            }
            Change::RemoveTask(id) => _ = self.tasks.remove(&id),
            Change::Schedule(owner, spec) => {
                self.schedules.entry((owner, spec.name.clone().unwrap())).or_default().0 = spec.clone();
            }
            Change::Firings(owner, name, firings) => self.schedules.get_mut(&(owner, name)).unwrap().1 = firings,
            Change::RemoveSchedule(owner, name) => _ = self.schedules.remove(&(owner, name)),
            Change::BulkOperation(bulk) => _ = self.operations.insert(bulk.number, (bulk, None)),
            Change::BulkCursor(number, id) => self.operations.get_mut(&number).unwrap().1 = Some(id),
            Change::RemoveBulkOperation(number) => _ = self.operations.remove(&number),
        }
    }

    pub fn records(&self) -> Vec<Record> {
        let tasks = self.tasks.values().map(|(task, progress, attempts)| {
            let unfinished = attempts.last().filter(|attempt| attempt.end.is_none());
            Record::Task(task.header.clone(), *progress, unfinished.cloned().map(Box::new))
        });
        let schedules = self
            .schedules
            .iter()
            .map(|((owner, _), (spec, firings))| Record::Schedule(owner.clone(), spec.clone(), firings.clone()));
        let operations = self.operations.values().map(|(bulk, cursor)| Record::BulkOperation(bulk.clone(), *cursor));
        tasks.chain(schedules).chain(operations).chain(self.others.values().cloned()).collect()
    }
}
