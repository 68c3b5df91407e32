//! The numbered list of events: adding to it, wording it, passing it to notify commands, and keeping it short.

pub mod event_index;
pub mod notifier;

use tokio::sync::watch;

use self::{event_index::EventIndex, notifier::Notifier};
use super::{event_loop::outbox::Outbox, runners::Runners};
use crate::{
    model::{Caller, Duration, Notice, Now, Owner, Settings, SteadyTime, printable},
    protocol::{api::Event, runner::Request},
    store::{self, Logged, Store, Update},
};

/// How many are read or removed at a time.
pub const CHUNK: usize = 1024;

pub struct Events {
    last: u64,
    /// The number of the last that is durable, which is as far as anyone may read.
    published: watch::Sender<u64>,
    index: EventIndex,
    pub notifier: Notifier,
    /// The notifier's `done`, as the store has it.
    notified: u64,
    /// The daemon's own user, as whom the configured notify command runs.
    user: Owner,
}

impl Events {
    pub fn resume(store: &Store, user: Owner, now: Now) -> store::Result<Self> {
        // For events that have only a wall time. The present reading of the clock may be the wrong one.
        let earlier = store.clock()?.map_or(now, |reading| reading.now);
        let (last, mut index, mut read) = (store.last_event()?, EventIndex::default(), Some(0));
        while let Some(after) = read.take() {
            for (number, Logged { notice, steady, .. }) in store.events(after, CHUNK)? {
                index.add(notice.owner, number, steady.unwrap_or(earlier.steady_of(notice.at)));
                read = Some(number);
            }
        }
        let notified = store.notified()?;
        let notifier = Notifier::resume(notified, now.steady);
        Ok(Self { last, published: watch::Sender::new(last), index, notifier, notified, user })
    }

    pub fn add(&mut self, notice: Box<Notice>, outbox: &mut Outbox, now: SteadyTime) {
        self.last += 1;
        let (number, published) = (self.last, self.published.clone());
        self.index.add(notice.owner.clone(), number, now);
        outbox.store(Update::Event(number, now, notice), now);
        outbox.then(Box::new(move || _ = published.send_replace(number)));
    }

    /// The number after which the caller has `count` events up to `last`.
    pub fn start_of_latest(&self, caller: &Caller, last: u64, count: usize) -> u64 {
        self.index.start_of_latest(caller, last, count)
    }

    pub fn subscribe(&self) -> watch::Receiver<u64> {
        self.published.subscribe()
    }

    /// Passes durable events on to notify commands, and says when to call again.
    pub fn notify(
        &mut self,
        store: &Store,
        runners: &Runners,
        settings: &Settings,
        now: SteadyTime,
    ) -> store::Result<Option<SteadyTime>> {
        let (notifier, published) = (&mut self.notifier, *self.published.borrow());
        if notifier.read < published {
            let own_node = settings.cluster.as_ref().map(|cluster| &cluster.node);
            let configured = settings.notify.command.as_deref().map(|command| (&self.user, command, own_node));
            let unread = CHUNK.min((published - notifier.read) as usize);
            for (number, logged) in store.events(notifier.read, unread)? {
                notifier.add(number, logged, configured, now);
            }
        }
        let has_runner = runners.sessions().next().is_some();
        if has_runner {
            notifier.run_due(now, |notification, preferred| {
                let (node, link) = runners.for_notifying(&notification.user, preferred, now)?;
                link.send(Request::Notify(notification.into()));
                Some(node.clone())
            });
        }
        Ok(if notifier.read < published { Some(now) } else { notifier.next_wake().filter(|_| has_runner) })
    }

    /// Records how far notify commands have got. Of the events that they are done with, it removes some that are too
    /// old or too many, and says when to call again.
    pub fn trim(&mut self, keep: Duration, outbox: &mut Outbox, now: SteadyTime) -> Option<SteadyTime> {
        let notified = self.notifier.done();
        if std::mem::replace(&mut self.notified, notified) != notified {
            outbox.store(Update::Notified(notified), now);
        }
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
