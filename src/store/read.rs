//! Reading: one task, a run of events, or everything that the scheduler needs after a restart.

use std::{
    collections::{HashMap, hash_map},
    sync::Arc,
};

use serde::de::{DeserializeOwned, IgnoredAny};

use super::{
    ClockReading, Error, Logged, Result, Store, keys,
    records::TaskRecord,
    values::{self, Value},
    view::{View, Writes},
};
use crate::model::{Attempt, Blob, Digest, Id, Job, Progress, Raw, Record, Task};

/// A task with its past.
#[derive(Clone, Debug, PartialEq)]
pub struct Stored {
    pub task: Task,
    pub progress: Option<Progress>,
    pub attempts: Vec<Attempt>,
}

/// The blobs read so far, so that the tasks that share one share it in memory too.
pub type Blobs = HashMap<Digest, Blob>;

impl Store {
    /// Without `blobs`, its `env`, `base_env` and `stdin` are left out.
    pub fn task(&self, id: Id, blobs: Option<&mut Blobs>) -> Result<Option<Task>> {
        let view = self.view();
        view.get(&keys::definition(keys::task(id)))?.map(|record| assemble(&view, record, blobs)).transpose()
    }

    /// As `task`.
    pub fn history(&self, id: Id, blobs: Option<&mut Blobs>) -> Result<Option<Stored>> {
        let view = self.view();
        let (mut definition, mut progress, mut attempts) = (None, None, Vec::new());
        for record in values::scan(view.under(&keys::task(id))) {
            let (key, value) = record?;
            match keys::member(&key) {
                None => definition = Some(value.decode()?),
                Some(keys::ATTEMPT) => attempts.push(value.decode()?),
                Some(_) => progress = Some(value.decode()?),
            }
        }
        definition.map(|record| Ok(Stored { task: assemble(&view, record, blobs)?, progress, attempts })).transpose()
    }

    pub fn job(&self, id: Id) -> Result<Option<Job>> {
        self.view().get(&keys::numbered(keys::JOB, id.0))
    }

    /// Up to `most` events with a number above `after`, the oldest first.
    pub fn events(&self, after: u64, most: usize) -> Result<Vec<(u64, Logged)>> {
        let view = self.view();
        let Some(first) = after.checked_add(1) else { return Ok(Vec::new()) };
        let records = values::scan(view.range(&keys::numbered(keys::EVENT, first), &[keys::EVENT + 1]));
        records
            .take(most)
            .map(|record| record.and_then(|(key, value)| Ok((keys::number(&key), value.decode()?))))
            .collect()
    }

    /// The highest number that an event has had. Only events that notify commands are done with are ever removed.
    pub fn last_event(&self) -> Result<u64> {
        let (notified, view) = (self.notified()?, self.view());
        let last = view.range(&keys::numbered(keys::EVENT, notified), &[keys::EVENT + 1]).last().transpose()?;
        Ok(last.map_or(notified, |(key, _)| keys::number(&key)))
    }

    pub fn notified(&self) -> Result<u64> {
        Ok(self.view().get(&[keys::NOTIFIED])?.unwrap_or(0))
    }

    /// Of the last commit that can be read.
    pub fn sequence(&self) -> Result<u64> {
        Ok(self.view().get(&[keys::SEQUENCE])?.unwrap_or(0))
    }

    /// The writes that would make the keys above `after` again, up to about this many bytes of them.
    pub fn page(&self, after: Option<Raw>, bytes: usize) -> Result<Writes> {
        let (mut writes, mut size) = (Writes::new(), 0);
        // The first key is each copy's own.
        let Raw(after) = after.unwrap_or(Raw(vec![keys::BATCHES]));
        for entry in self.view().range(&[&after[..], &[0]].concat(), &[u8::MAX]) {
            let (key, value) = entry?;
            size += key.len() + value.len() + 4;
            writes.insert(Raw(key.to_vec()), Some(Raw(value.to_vec())));
            if size >= bytes {
                break;
            }
        }
        Ok(writes)
    }

    /// Whether every one of these writes is in effect.
    pub fn holds(&self, writes: &Writes) -> Result<bool> {
        let view = self.view();
        for (Raw(key), value) in writes {
            if view.raw(key)?.as_deref() != value.as_ref().map(|Raw(value)| &value[..]) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The term in which the last commit was made.
    pub fn leader_term(&self) -> Result<Option<u64>> {
        self.view().get(&[keys::LEADER_TERM])
    }

    pub fn clock(&self) -> Result<Option<ClockReading>> {
        self.view().get(&[keys::CLOCK])
    }

    /// Hands over every record of the scheduler's, in one scan, while nothing is being written.
    pub fn recover(&self, mut restore: impl FnMut(Record)) -> Result<()> {
        let mut group: Option<Group> = None;
        for record in values::scan(self.view().under(&[])) {
            let (key, value) = record?;
            match (keys::member(&key), &mut group) {
                (Some(member), Some(group)) if key.starts_with(&group.key[..group.key.len() - 1]) => match member {
                    keys::STATUS => group.status = Some(value),
                    _ => group.last_attempt = Some(value),
                },
                (Some(_), _) => return Err(Error::Damaged("a record is there without what it belongs to".into())),
                (None, _) => {
                    let next = Group { key, definition: value, status: None, last_attempt: None };
                    group.replace(next).map_or(Ok(None), Group::decode)?.into_iter().for_each(&mut restore);
                }
            }
        }
        group.map_or(Ok(None), Group::decode)?.into_iter().for_each(restore);
        Ok(())
    }
}

fn assemble(view: &View, (header, exec): TaskRecord, mut blobs: Option<&mut Blobs>) -> Result<Task> {
    let exec = exec.into_spec(|digest| match blobs.as_mut().map(|blobs| blobs.entry(digest)) {
        None => Ok(None),
        Some(hash_map::Entry::Occupied(known)) => Ok(Some(known.get().clone())),
        Some(hash_map::Entry::Vacant(unknown)) => {
            let missing = || Error::Damaged(format!("the environment or input of task {} is missing", header.id));
            let blob = view.get(&keys::digested(keys::BLOB, digest))?.ok_or_else(missing)?;
            Ok(Some(unknown.insert(blob).clone()))
        }
    })?;
    Ok(Task { header, exec })
}

/// A record and those that belong to it, not yet decoded.
struct Group {
    key: sled::IVec,
    definition: Value,
    status: Option<Value>,
    last_attempt: Option<Value>,
}

impl Group {
    fn decode(self) -> Result<Option<Record>> {
        let Self { key, definition, .. } = &self;
        Ok(Some(match key[0] {
            keys::TASK => {
                let progress: Option<Progress> = self.status()?;
                let active = progress.is_some_and(|progress| progress.state.is_active());
                let attempt = self.last_attempt.as_ref().filter(|_| active).map(Value::decode).transpose()?;
                let (header, IgnoredAny) = definition.decode()?;
                Record::Task(header, progress, attempt)
            }
            keys::SCHEDULE => {
                let (owner, document): (_, String) = definition.decode()?;
                let spec = serde_json::from_str(&document).map_err(|error| Error::Damaged(error.to_string()))?;
                Record::Schedule(owner, Arc::new(spec), self.status()?.unwrap_or_default())
            }
            keys::BULK_OPERATION => Record::BulkOperation(definition.decode()?, self.status()?),
            keys::LAST_ID => Record::LastId(definition.decode()?),
            keys::JOB => Record::Job(definition.decode()?),
            keys::KEY => Record::Key(definition.decode()?),
            keys::RUN_STATS => Record::RunStats(keys::digest(key), definition.decode()?),
            keys::DRAINED => Record::Drained(definition.decode()?),
            _ => return Ok(None),
        }))
    }

    fn status<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        self.status.as_ref().map(Value::decode).transpose()
    }
}
