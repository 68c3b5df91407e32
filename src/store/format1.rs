//! The migration from format 1, whose records are postcard.
//!
//! A record is upgraded when it is read, and stays as it is until it is next written. So opening an old store rewrites
//! nothing, needs no room and cannot be left half done, and a cluster's log in etcd stays valid.
//!
//! The types here are format 1's, frozen. Format 2 has the same fields in the same order, so a record is upgraded by
//! decoding it one way and encoding it the other.

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{Error, Result, Stored, Update, Writer, keys, values};
use crate::model::{self, AttemptId, Change, Incarnation, Node, Placement, Raw};

type Id = u64;
type Duration = u64;
type Size = u64;
type Cpus = u32;
type SteadyTime = i64;
type Now = (SteadyTime, SteadyTime);
type Digest = [u8; 16];
type Text = Option<String>;

type TaskHeader = (
    Id,
    Option<Id>,
    String,
    Now,
    bool,
    Requirements,
    Option<SteadyTime>,
    Vec<(Id, bool, Duration)>,
    (u64, u64),
    Duration,
);
type ExecSpec = (Text, Command, Text, Option<Raw>, Option<u32>, [Option<Digest>; 3], Text, Leftovers, Duration, bool);
type Progress = (State, Queue, SteadyTime, Duration, u32, u32, bool, bool, bool);
type Attempt = ((Id, u32), u64, (String, Cpus, Size, Vec<(String, Vec<String>)>), SteadyTime, Option<End>);
type End = (SteadyTime, Outcome, Option<i32>, Option<i32>, Duration, Duration, Size, u32, Size, Size, Text);
type Job = (Id, String, Text, Text, bool, Now, u32, bool);
type Key = (Digest, Digest, Id, Option<u32>, SteadyTime);
type Firings = (Option<SteadyTime>, Option<SteadyTime>, bool, bool, Vec<Id>);
type Event = ((SteadyTime, String, Topic, Option<Id>, Option<Id>, Text, String), Text, Text);

#[derive(Serialize, Deserialize)]
struct Requirements {
    within: Option<Duration>,
    priority: i32,
    cpus: Option<Cpus>,
    memory: Option<Size>,
    needs: Vec<(String, u32)>,
    locks: Vec<String>,
    cap: Option<Duration>,
    estimate: Option<Duration>,
    retries: u32,
    backoff: Duration,
    /// Always set in format 1.
    #[serde(deserialize_with = "some")]
    pausable: Option<bool>,
    node: Text,
    labels: Vec<String>,
    lost_after: Option<Duration>,
}

fn some<'de, D: serde::Deserializer<'de>>(deserializer: D) -> std::result::Result<Option<bool>, D::Error> {
    bool::deserialize(deserializer).map(Some)
}

#[derive(Serialize, Deserialize)]
enum Command {
    Shell(Raw),
    Exact(Vec<Raw>),
}

macro_rules! enums {
    ($($name:ident: $($variant:ident)*;)*) => {$(
        #[derive(Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        enum $name { $($variant),* }
    )*};
}

enums! {
    Leftovers: End Keep;
    State: Waiting Queued Held Running Paused Blocked Succeeded Failed Cancelled;
    Queue: Urgent Deferrable Periodic;
    Outcome: Success Exit Signal Cap Memory Spawn Lost Cancelled;
    Operation: Cancel Retry Hold Release Remove;
    Topic: Failed Cap Memory Lost Late AtRisk Waiting Held Silent Skipped Merged Refused;
}

/// The record under this key, as format 2 has it.
pub fn upgrade(key: &[u8], record: &[u8]) -> Result<Vec<u8>> {
    let convert = match (key[0], keys::member(key)) {
        (keys::TASK, None) => task,
        (keys::TASK, Some(keys::STATUS)) => same::<Progress>,
        (keys::TASK, Some(_)) => same::<Attempt>,
        (keys::JOB, _) => same::<Job>,
        (keys::KEY, _) => same::<Key>,
        (keys::BLOB, _) => same::<Raw>,
        (keys::REFERENCES, _) => same::<i64>,
        (keys::SCHEDULE, None) => same::<(String, String)>,
        (keys::SCHEDULE, Some(_)) => same::<Firings>,
        (keys::BULK_OPERATION, None) => same::<(u64, Operation, Vec<(Id, Id)>)>,
        (keys::EVENT, _) => same::<Event>,
        (keys::RUN_STATS, _) => same::<([Duration; 2], Cpus, Size, SteadyTime)>,
        (keys::DRAINED, _) => same::<(bool, Vec<String>)>,
        (keys::CLOCK, _) => same::<(Now, Digest, Duration)>,
        (keys::CLEARANCE, _) => same::<(String, u64, Vec<(Id, u32)>)>,
        (keys::BULK_OPERATION | keys::BATCHES | keys::LAST_ID | keys::NOTIFIED | keys::SEQUENCE, _) => same::<u64>,
        _ => return Err(Error::Damaged("it has a record of no known kind".into())),
    };
    convert(record)
}

fn same<T: Serialize + DeserializeOwned>(record: &[u8]) -> Result<Vec<u8>> {
    Ok(encode(&postcard::from_bytes::<T>(record)?))
}

/// Format 1 stored the default of `pausable` as if it had been chosen. Where true was the default, it becomes unset.
fn task(record: &[u8]) -> Result<Vec<u8>> {
    let mut task: (TaskHeader, ExecSpec) = postcard::from_bytes(record)?;
    let (_, _, _, _, periodic, requirements, ..) = &mut task.0;
    requirements.pausable.take_if(|pausable| *pausable && requirements.locks.is_empty() && !*periodic);
    Ok(encode(&task))
}

fn encode(record: &impl Serialize) -> Vec<u8> {
    rmp_serde::to_vec(record).expect("records serialise")
}

/// Format 1 listed attempts that were cleared to start before they had a record. If its daemon was killed, some may
/// have. Each becomes an ordinary attempt, and the runner then says whether it started.
pub fn record_cleared_attempts(writer: &mut Writer) -> Result<()> {
    let store = writer.store().clone();
    let lists: Vec<_> = values::scan(store.view().under(&[keys::CLEARANCE])).collect::<Result<_>>()?;
    for (key, list) in lists {
        let (node, incarnation, cleared): (Node, Incarnation, Vec<AttemptId>) = list.decode()?;
        let (now, mut changes) = (store.clock()?.map(|reading| reading.now).unwrap_or_default(), Vec::new());
        for id in cleared {
            let Some(Stored { task, progress, .. }) = store.history(id.task, None)? else { continue };
            let model::TaskHeader { submitted, requirements, .. } = task.header;
            let progress = progress.unwrap_or(model::Progress::new(submitted.steady, model::Queue::Urgent));
            let is_queued = matches!(progress.state, model::State::Waiting | model::State::Queued);
            if is_queued && progress.attempts + 1 == id.number {
                let cpus = requirements.cpus.filter(|cpus| *cpus != model::Cpus::ALL).unwrap_or(model::Cpus::ONE);
                let memory = requirements.memory.unwrap_or_default();
                let placement = Placement { node: node.clone(), cpus, memory, items: Vec::new() };
                let running = model::Progress { state: model::State::Running, attempts: id.number, ..progress };
                changes.push(Change::Progress(id.task, running));
                changes.push(Change::Attempt(model::Attempt::new(id, incarnation, placement, now.wall).into()));
            }
        }
        let mut commit = writer.resolve(changes.into_iter().map(Update::Change))?;
        commit.writes.insert(Raw(key.to_vec()), None);
        writer.apply(commit)?;
    }
    Ok(())
}
