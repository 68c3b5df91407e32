//! What has been decided and is not durable yet, and the effects that wait for it.

use std::{collections::VecDeque, sync::mpsc};

use super::committer::Batch;
use crate::{
    model::{Change, Duration, Id, SteadyTime, Task},
    store::Update,
};

/// How long changes that nobody waits for gather, so that they share a commit.
const GATHER: Duration = Duration(5_000);
/// With more entries than this at the writer, bulk work pauses.
const CONGESTED: usize = 1_500;

pub type Effect = Box<dyn FnOnce() + Send>;

pub struct Outbox {
    writer: mpsc::Sender<Batch>,
    gathered: Vec<Update>,
    /// When they go to the writer.
    due: Option<SteadyTime>,
    /// The sizes of the batches at the writer.
    sent: VecDeque<usize>,
    durable: u64,
    effects: VecDeque<(u64, Effect)>,
}

impl Outbox {
    pub fn new(writer: mpsc::Sender<Batch>) -> Self {
        Self { writer, gathered: Vec::new(), due: None, sent: VecDeque::new(), durable: 0, effects: VecDeque::new() }
    }

    pub fn store(&mut self, entry: Update, now: SteadyTime) {
        self.due.get_or_insert(now + GATHER);
        self.gathered.push(entry);
    }

    /// The batch that holds the last of what has been decided so far.
    pub fn latest(&self) -> u64 {
        self.durable + self.sent.len() as u64 + u64::from(!self.gathered.is_empty())
    }

    pub fn durable(&self) -> u64 {
        self.durable
    }

    /// Someone is waiting for what has been gathered.
    pub fn hurry(&mut self) {
        self.due = self.due.and(Some(SteadyTime::MIN));
    }

    /// Does this once all that has been decided so far is durable.
    pub fn then(&mut self, effect: Effect) {
        self.effects.push_back((self.latest(), effect));
    }

    pub fn due(&self) -> Option<SteadyTime> {
        self.due
    }

    pub fn is_congested(&self) -> bool {
        self.sent.iter().sum::<usize>() + self.gathered.len() > CONGESTED
    }

    /// A task that has just been submitted.
    pub fn gathered_task(&self, id: Id) -> Option<&Task> {
        self.gathered.iter().rev().find_map(|entry| match entry {
            Update::Change(Change::Task(task)) if task.header.id == id => Some(&**task),
            _ => None,
        })
    }

    /// Sends what has been gathered. A writer that has failed has said so, which ends the daemon.
    pub fn send(&mut self) {
        let batch = Batch { number: self.latest(), entries: std::mem::take(&mut self.gathered) };
        self.sent.push_back(batch.entries.len());
        self.due = None;
        self.writer.send(batch).ok();
    }

    pub fn committed(&mut self, batch: u64) {
        self.sent.drain(..(batch - self.durable) as usize);
        self.durable = batch;
    }

    pub fn release(&mut self) {
        while let Some((_, effect)) = self.effects.pop_front_if(|(batch, _)| *batch <= self.durable) {
            effect();
        }
    }
}
