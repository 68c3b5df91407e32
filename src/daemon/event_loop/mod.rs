//! The loop's state, and one turn of it: commands have come in, the scheduler decides, and what it decided goes to the
//! store before anything else hears of it.

mod actions;
pub mod clock;
mod command;
pub mod committer;
pub mod edits;
pub mod mailbox;
pub mod outbox;
mod reports;
mod run;
mod view;
pub mod watchers;

use std::sync::{Arc, mpsc};

use rustc_hash::FxHashMap;

use self::{
    clock::Clock,
    committer::Batch,
    mailbox::Reply,
    outbox::{Effect, Outbox},
    watchers::Watchers,
};
pub use self::{
    command::{Command, Submitted},
    run::run,
    view::CoreView,
};
use super::{events::Events, metrics::Metrics, runners::Runners, storage::StorageBudget};
use crate::{
    model::{Duration, Now, Owner, Refusal, Settings, SteadyTime},
    scheduler::{Queries, Scheduler, Ticket},
    store,
    store::{ClockReading, Store, Update},
};

/// How often a loop that is busy looks at the room that is left.
const MEASURE_STORAGE_EVERY: Duration = Duration(100_000);

pub struct Core {
    scheduler: Scheduler,
    runners: Runners,
    watchers: Watchers,
    events: Events,
    metrics: Metrics,
    outbox: Outbox,
    /// When this turn began.
    now: Now,
    settings: Arc<Settings>,
    store: Store,
    storage: Arc<StorageBudget>,
    /// When the scheduler was last told how much room there is.
    storage_measured: SteadyTime,
    clock: Clock,
    stored_clock: Option<ClockReading>,
    tickets: FxHashMap<Ticket, Pending>,
    last_ticket: u64,
    stopping: bool,
    failure: Option<store::Error>,
}

/// A request that the scheduler answers by ticket, in this turn or a later one.
enum Pending {
    Submission(Reply<Submitted>),
    Operation(Reply<u64>),
}

impl Core {
    pub fn recover(
        storage: Arc<StorageBudget>,
        writer: mpsc::Sender<Batch>,
        settings: Arc<Settings>,
        user: Owner,
    ) -> store::Result<Self> {
        let store = storage.store().clone();
        let mut clock = Clock::resume(store.clock()?);
        let now = clock.read();
        let mut scheduler = Scheduler::new(settings.clone());
        store.recover(|record| scheduler.restore(record, now))?;
        scheduler.restored(now);
        Ok(Self {
            scheduler,
            runners: Runners::default(),
            watchers: Watchers::default(),
            events: Events::resume(&store, user, now)?,
            metrics: Metrics::new(),
            outbox: Outbox::new(writer),
            now,
            settings,
            store,
            storage,
            storage_measured: SteadyTime::MIN,
            clock,
            stored_clock: None,
            tickets: FxHashMap::default(),
            last_ticket: 0,
            stopping: false,
            failure: None,
        })
    }

    pub fn queries(&self) -> Queries<'_> {
        self.scheduler.queries(self.now)
    }

    fn ticket(&mut self, pending: Pending) -> Ticket {
        self.last_ticket += 1;
        self.tickets.insert(Ticket(self.last_ticket), pending);
        Ticket(self.last_ticket)
    }

    fn answer<T: Send + 'static>(&mut self, reply: Reply<T>, answer: Result<T, Refusal>) {
        self.when_durable(Box::new(|| drop(reply.send(answer))));
    }

    /// Commits all that has been decided so far without delay, and then runs the effect.
    fn when_durable(&mut self, effect: Effect) {
        self.take_output();
        self.outbox.hurry();
        self.outbox.then(effect);
    }

    fn has_stopped(&self) -> bool {
        self.stopping && self.outbox.latest() == self.outbox.durable()
    }

    /// Returns when the next turn is due, if no command comes first.
    fn turn(&mut self, commands: impl Iterator<Item = Command>) -> store::Result<Option<SteadyTime>> {
        self.now = self.clock.read();
        let (age_error, age_error_shrinks) = self.clock.age_error(self.settings.keep.max(Duration::DAY));
        self.scheduler.keep_longer(age_error);
        if self.now.steady >= self.storage_measured + MEASURE_STORAGE_EVERY {
            self.storage_measured = self.now.steady;
            self.scheduler.set_storage(self.storage.for_scheduler(self.queries().counts().unfinished())?);
        }
        commands.for_each(|command| self.handle(command));
        self.failure.take().map_or(Ok(()), Err)?;

        let has_background_work =
            |core: &Self| !core.outbox.is_congested() && core.scheduler.has_background_work(core.now);
        if !self.stopping {
            if has_background_work(self) {
                self.scheduler.background_step(self.now);
                self.take_output();
                self.outbox.hurry();
            }
            self.scheduler.pass(self.now);
            self.scheduler.warn_of_risks(self.now);
        }
        self.take_output();

        let queries = self.scheduler.queries(self.now);
        self.runners.release(self.outbox.durable(), queries.wants_load(), &self.store, &self.settings)?;
        self.outbox.release();
        self.watchers.wake_owners(|owner| queries.unfinished(owner) == 0);
        let notify_wake = match self.stopping {
            true => None,
            false => self.events.notify(&self.store, &self.runners, &self.settings, self.now.steady)?,
        };
        let trim_wake = self.events.trim(self.settings.keep + age_error, &mut self.outbox, self.now.steady);
        self.commit();

        // A congested writer's next report is the next turn.
        let is_free = !self.stopping && !self.outbox.is_congested();
        let storage_wake = self.queries().storage.is_exhausted.then_some(self.storage_measured + Duration::SECOND);
        let work = [
            self.scheduler.next_wake(self.now),
            has_background_work(self).then_some(self.now.steady),
            notify_wake,
            trim_wake,
            storage_wake,
        ];
        Ok(work.into_iter().filter(|_| is_free).chain([age_error_shrinks, self.outbox.due()]).flatten().min())
    }

    /// Sends what has gathered to the writer, if it is time.
    fn commit(&mut self) {
        let (now, reading) = (self.now.steady, self.clock.last());
        let is_due = self.outbox.due().is_some_and(|due| due <= now || self.stopping || self.outbox.is_congested());
        let setting = |reading: ClockReading| (reading.now.skew(), reading.downtime);
        let clock_was_set = self.stored_clock.map(setting) != Some(setting(reading));
        if !(is_due || clock_was_set) {
            return;
        }
        if clock_was_set || self.stored_clock.is_some_and(|stored| now - stored.now.steady > Duration::SECOND) {
            self.outbox.store(Update::Clock(reading), now);
            self.stored_clock = Some(reading);
        }
        self.outbox.send();
    }
}
