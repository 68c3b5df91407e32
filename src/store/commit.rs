//! From what the daemon wants stored to the raw writes that store it.

use std::{
    collections::{BTreeSet, HashMap},
    ops::RangeInclusive,
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use sled::IVec;

use super::{
    ClockReading, Logged, Result,
    keys::{self, Key},
    records::{self, ExecRecord, TaskRecord},
    values::{self, Value},
    view::{View, Writes},
};
use crate::model::{
    Attempt, AttemptId, Blob, Change, Digest, Id, Invocation, Notice, Raw, SteadyTime, Task, TaskHeader,
};

#[derive(Clone, Debug)]
pub enum Update {
    Change(Change),
    Event(u64, SteadyTime, Box<Notice>),
    RemoveEvents(RangeInclusive<u64>),
    /// Notify commands are done with every event up to this one.
    Notified(u64),
    Clock(ClockReading),
    /// In a cluster: a random number that stands for the leader's term. Every commit of the term writes it.
    LeaderTerm(u64),
}

/// Writes that happen together or not at all. Any copy of the store that has the commit before it can apply it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Commit {
    /// One more than that of the commit before.
    pub sequence: u64,
    pub writes: Writes,
}

/// A commit in the making, which reads its own writes.
pub struct Resolver<'a> {
    before: View<'a>,
    writes: Writes,
    /// How many more tasks use each blob, and its bytes if any came with it.
    references: HashMap<Digest, (i64, Option<Blob>)>,
}

impl<'a> Resolver<'a> {
    pub fn new(before: View<'a>) -> Self {
        Self { before, writes: Writes::new(), references: HashMap::new() }
    }

    pub fn add(&mut self, entry: Update) -> Result<()> {
        match entry {
            Update::Change(change) => self.change(change)?,
            Update::Event(number, steady, notice) => {
                let task = notice.task.map(|id| self.exec(id)).transpose()?.flatten();
                self.put(keys::numbered(keys::EVENT, number), &Logged::new(*notice, steady, task));
            }
            Update::RemoveEvents(numbers) => {
                self.delete_range(
                    keys::numbered(keys::EVENT, *numbers.start()),
                    keys::numbered(keys::EVENT, *numbers.end()),
                )?;
            }
            Update::Notified(number) => self.put(vec![keys::NOTIFIED], &number),
            Update::Clock(reading) => self.put(vec![keys::CLOCK], &reading),
            Update::LeaderTerm(term) => self.put(vec![keys::LEADER_TERM], &term),
        }
        Ok(())
    }

    pub fn finish(mut self, sequence: u64) -> Result<Commit> {
        for (digest, (gained, blob)) in std::mem::take(&mut self.references) {
            let (count_key, blob_key) = (keys::digested(keys::REFERENCES, digest), keys::digested(keys::BLOB, digest));
            let before: i64 = self.get(&count_key)?.unwrap_or(0);
            if before + gained <= 0 {
                self.delete(count_key)?;
                self.delete(blob_key)?;
                continue;
            }
            if let Some(blob) = blob.filter(|_| before == 0) {
                self.put(blob_key, &blob);
            }
            self.put(count_key, &(before + gained));
        }
        Ok(Commit { sequence, writes: self.writes })
    }

    fn change(&mut self, change: Change) -> Result<()> {
        let bulk = |number| keys::numbered(keys::BULK_OPERATION, number);
        match change {
            Change::LastId(id) => self.put(vec![keys::LAST_ID], &id),
            Change::Job(job) => self.put(keys::numbered(keys::JOB, job.id.0), &job),
            Change::RemoveJob(id) => self.delete(keys::numbered(keys::JOB, id.0))?,
            Change::Task(task) => self.put_task(&task),
            Change::Edit(task) => {
                self.note_what_ran(&task)?;
                self.release(task.header.id)?;
                self.clear_parts(&keys::definition(keys::task(task.header.id)))?;
                self.put_task(&task);
            }
            Change::Dependencies(id, after) => {
                let key = keys::definition(keys::task(id));
                if let Some((header, exec)) = self.get::<TaskRecord>(&key)? {
                    self.replace(key, &(TaskHeader { after, ..header }, exec))?;
                }
            }
            Change::Progress(id, progress) => self.put(keys::status(keys::task(id)), &progress),
            Change::Attempt(attempt) => self.replace(keys::attempt(attempt.id), &attempt)?,
            Change::RemoveAttempt(id) => self.delete(keys::attempt(id))?,
            Change::RemoveAttemptsUpTo(last) => {
                self.delete_range(keys::attempt(AttemptId::new(last.task, 0)), keys::attempt(last))?;
            }
            Change::RemoveTask(id) => {
                self.release(id)?;
                self.delete(keys::task(id))?;
            }
            Change::Key(key) => self.put(keys::digested(keys::KEY, key.digest), &key),
            Change::RemoveKey(digest) => self.delete(keys::digested(keys::KEY, digest))?,
            Change::Schedule(owner, spec) => {
                // A spec leaves out what is not set, which only a format that names its fields can read back.
                let document = serde_json::to_string(&spec).expect("specs serialise");
                let group = keys::schedule(&owner, spec.name.as_deref().unwrap_or_default());
                self.replace(keys::definition(group), &(owner, document))?;
            }
            Change::Firings(owner, name, firings) => {
                self.replace(keys::status(keys::schedule(&owner, &name)), &firings)?;
            }
            Change::RemoveSchedule(owner, name) => self.delete(keys::schedule(&owner, &name))?,
            Change::BulkOperation(intent) => self.replace(keys::definition(bulk(intent.number)), &intent)?,
            Change::BulkCursor(number, id) => self.put(keys::status(bulk(number)), &id),
            Change::RemoveBulkOperation(number) => self.delete(bulk(number))?,
            Change::RunStats(digest, stats) => self.put(keys::digested(keys::RUN_STATS, digest), &stats),
            Change::RemoveRunStats(digest) => self.delete(keys::digested(keys::RUN_STATS, digest))?,
            Change::Drained(drained) => self.replace(vec![keys::DRAINED], &drained)?,
        }
        Ok(())
    }

    fn put_task(&mut self, Task { header, exec }: &Task) {
        for blob in records::blobs(exec).into_iter().flatten() {
            let (gained, bytes) = self.references.entry(blob.digest()).or_default();
            *gained += 1;
            bytes.get_or_insert_with(|| blob.clone());
        }
        self.put(keys::definition(keys::task(header.id)), &(header, ExecRecord::of(exec)));
    }

    /// Before an edit, copies a task's command into its attempts, which would otherwise appear under the new one.
    fn note_what_ran(&mut self, edited: &Task) -> Result<()> {
        let (id, new) = (edited.header.id, ExecRecord::of(&edited.exec));
        let runs_otherwise =
            |old: &ExecRecord| (&old.command, &old.cwd, old.blobs) != (&new.command, &new.cwd, new.blobs);
        let Some(old) = self.exec(id)?.filter(runs_otherwise) else { return Ok(()) };
        let ran = Box::new(Invocation { command: old.command.into_owned(), cwd: old.cwd.into_owned() });
        let [first, end] = [0, u32::MAX].map(|number| keys::attempt(AttemptId::new(id, number)));
        let stored = self.before.range(&first, &end).map(|pair| Ok(pair?.0.to_vec()));
        let written = self.writes.range(Raw(first.clone())..Raw(end.clone())).map(|(key, _)| Ok(key.0.clone()));
        let found: BTreeSet<Key> = stored.chain(written).collect::<Result<_>>()?;
        // The longer keys are of the further parts of long records.
        for key in found.into_iter().filter(|key| key.len() == first.len()) {
            if let Some(attempt @ Attempt { before_edit: None, .. }) = self.get(&key)? {
                self.replace(key, &Attempt { before_edit: Some(ran.clone()), ..attempt })?;
            }
        }
        Ok(())
    }

    /// Gives up the blobs of a task, if there is such a task.
    fn release(&mut self, id: Id) -> Result<()> {
        for digest in self.exec(id)?.into_iter().flat_map(|exec| exec.blobs).flatten() {
            self.references.entry(digest).or_default().0 -= 1;
        }
        Ok(())
    }

    fn exec(&self, id: Id) -> Result<Option<ExecRecord<'static>>> {
        Ok(self.get::<TaskRecord>(&keys::definition(keys::task(id)))?.map(|(_, exec)| exec))
    }

    fn raw(&self, key: &[u8]) -> Result<Option<IVec>> {
        match self.writes.get(key) {
            Some(written) => Ok(written.as_ref().map(|value| value.0.as_slice().into())),
            None => self.before.raw(key),
        }
    }

    fn get<T: DeserializeOwned>(&self, key: &[u8]) -> Result<Option<T>> {
        self.raw(key)?.map(|first| Value::join(key, first, |part| self.raw(part))?.decode()).transpose()
    }

    /// For a record that is new, or too short ever to have parts.
    fn put(&mut self, key: Key, record: &impl Serialize) {
        values::split(key, record, |key, value| drop(self.writes.insert(Raw(key), Some(Raw(value)))));
    }

    fn replace(&mut self, key: Key, record: &impl Serialize) -> Result<()> {
        self.clear_parts(&key)?;
        self.put(key, record);
        Ok(())
    }

    /// Deletes a long record before it is written again, since the new one may have fewer parts.
    fn clear_parts(&mut self, key: &Key) -> Result<()> {
        if self.raw(key)?.is_some_and(|first| values::has_parts(&first)) { self.delete(key.clone()) } else { Ok(()) }
    }

    /// Deletes a record with its parts, or a group with its records.
    fn delete(&mut self, prefix: Key) -> Result<()> {
        self.delete_range(prefix.clone(), prefix)
    }

    fn delete_range(&mut self, first: Key, mut last: Key) -> Result<()> {
        last.push(u8::MAX);
        for stored in self.before.range(&first, &last) {
            self.writes.insert(Raw(stored?.0.to_vec()), None);
        }
        self.writes.range_mut(Raw(first)..Raw(last)).for_each(|(_, value)| *value = None);
        Ok(())
    }
}
