//! The numbered list of events: adding to it, wording it, and keeping it short.

use tokio::sync::watch;

use super::outbox::Outbox;
use crate::{
    model::{Notice, Now, Span, Time, Wall, printable},
    protocol::api::Event,
    store::{self, Entry, Logged, Store},
};

const MOST_KEPT: u64 = 100_000;
/// How many are read or removed at a time.
pub const CHUNK: usize = 1024;

pub struct Events {
    last: u64,
    /// The number of the last that is durable, which is as far as anyone may read.
    published: watch::Sender<u64>,
    /// Up to this number they are gone.
    removed: u64,
    /// When the one after that happened, once it has been looked up.
    oldest: Option<Wall>,
}

impl Events {
    pub fn resume(store: &Store) -> store::Result<Self> {
        let last = store.last_event()?;
        let removed = store.events(0, 1)?.first().map_or(last, |(first, _)| first - 1);
        Ok(Self { last, published: watch::Sender::new(last), removed, oldest: None })
    }

    pub fn add(&mut self, notice: Box<Notice>, outbox: &mut Outbox, now: Time) {
        self.last += 1;
        let (number, published) = (self.last, self.published.clone());
        outbox.store(Entry::Event(number, notice), now);
        outbox.then(move || _ = published.send_replace(number));
    }

    pub fn published(&self) -> u64 {
        *self.published.borrow()
    }

    pub fn subscribe(&self) -> watch::Receiver<u64> {
        self.published.subscribe()
    }

    /// Removes some of those up to `notified` that are too old or too many, and says when to call again.
    pub fn trim(
        &mut self,
        notified: u64,
        keep: Span,
        store: &Store,
        outbox: &mut Outbox,
        now: Now,
    ) -> store::Result<Option<Time>> {
        if notified <= self.removed {
            return Ok(None);
        }
        let oldest = match self.oldest {
            Some(at) => at,
            None => *self.oldest.insert(store.events(self.removed, 1)?.first().map_or(now.wall, |(_, e)| e.notice.at)),
        };
        // A little late, so that they go in batches.
        let due = oldest + keep + keep.clamp(Span::SECOND, Span::MINUTE);
        if due > now.wall && self.last - self.removed < MOST_KEPT + CHUNK as u64 {
            return Ok(Some(now.steady_of(due)));
        }
        let is_doomed = |(number, logged): &&(u64, Logged)| {
            *number <= notified && (self.last - number >= MOST_KEPT || logged.notice.at + keep <= now.wall)
        };
        let events = store.events(self.removed, CHUNK)?;
        let last = events.iter().take_while(is_doomed).last().map_or(self.removed + 1, |(number, _)| *number);
        outbox.store(Entry::RemoveEvents(self.removed + 1..=last), now.steady);
        (self.removed, self.oldest) = (last, None);
        Ok(Some(now.steady))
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
