//! The numbered list of events: adding to it, wording it, and keeping it short.

pub mod event_index;
pub mod notifier;

use tokio::sync::watch;

use self::event_index::EventIndex;
use super::event_loop::outbox::Outbox;
use crate::{
    model::{Caller, Duration, Notice, Now, SteadyTime, printable},
    protocol::api::Event,
    store::{self, Logged, Store, Update},
};

/// How many are read or removed at a time.
pub const CHUNK: usize = 1024;

pub struct Events {
    last: u64,
    /// The number of the last that is durable, which is as far as anyone may read.
    published: watch::Sender<u64>,
    index: EventIndex,
}

impl Events {
    pub fn resume(store: &Store, now: Now) -> store::Result<Self> {
        // For events that have only a wall time. The present reading of the clock may be the wrong one.
        let earlier = store.clock()?.map_or(now, |reading| reading.now);
        let (last, mut index, mut read) = (store.last_event()?, EventIndex::default(), Some(0));
        while let Some(after) = read.take() {
            for (number, Logged { notice, steady, .. }) in store.events(after, CHUNK)? {
                index.add(notice.owner, number, steady.unwrap_or(earlier.steady_of(notice.at)));
                read = Some(number);
            }
        }
        Ok(Self { last, published: watch::Sender::new(last), index })
    }

    pub fn add(&mut self, notice: Box<Notice>, outbox: &mut Outbox, now: SteadyTime) {
        self.last += 1;
        let (number, published) = (self.last, self.published.clone());
        self.index.add(notice.owner.clone(), number, now);
        outbox.store(Update::Event(number, now, notice), now);
        outbox.then(move || _ = published.send_replace(number));
    }

    /// The number after which the caller has `count` events up to `last`.
    pub fn start_of_latest(&self, caller: &Caller, last: u64, count: usize) -> u64 {
        self.index.start_of_latest(caller, last, count)
    }

    pub fn published(&self) -> u64 {
        *self.published.borrow()
    }

    pub fn subscribe(&self) -> watch::Receiver<u64> {
        self.published.subscribe()
    }

    /// Removes some of those up to `notified` that are too old or too many, and says when to call again.
    pub fn trim(&mut self, notified: u64, keep: Duration, outbox: &mut Outbox, now: SteadyTime) -> Option<SteadyTime> {
        if self.index.next_due(notified, keep)? <= now {
            for run in self.index.take_expired(notified, keep, now).chunk_by(|a, b| a + 1 == *b) {
                outbox.store(Update::RemoveEvents(run[0]..=run[run.len() - 1]), now);
            }
        }
        self.index.next_due(notified, keep).map(|due| due.max(now))
    }
}

pub fn event(number: u64, Logged { notice, label, .. }: Logged) -> Event {
    let Notice { at, owner, topic, task, job, schedule, detail } = notice;
    let subject = match (task, label, &schedule) {
        (Some(task), Some(label), Some(schedule)) => format!("task {task} ({label}) of schedule {schedule}"),
        (Some(task), Some(label), None) => format!("task {task} ({label})"),
        (Some(task), None, _) => format!("task {task}"),
        (None, _, schedule) => format!("schedule {}", schedule.as_deref().unwrap_or_default()),
    };
    let summary = printable(&format!("{subject} {detail}")).into_owned();
    Event { number, at, owner, topic, task, job, schedule, summary }
}
