//! The loop's state, and one turn of it: commands have come in, the scheduler decides, and what it decided goes to the
//! store before anything else hears of it.

pub mod clock;
pub mod committer;
pub mod mailbox;
pub mod outbox;
pub mod watchers;

use std::sync::{Arc, mpsc};

use rustc_hash::FxHashMap;

use self::{
    clock::Clock,
    committer::{Batch, Committed},
    mailbox::Reply,
    outbox::Outbox,
    watchers::Watchers,
};
use super::{
    events,
    events::{Events, notifier::Notifier},
    metrics::Metrics,
    room::Room,
    runners::{
        Runners,
        link::{Address, Link},
    },
};
use crate::{
    model::{AttemptId, Change, Duration, Node, Now, Offer, Owner, Refusal, Settings, SteadyTime, Usage, printable},
    protocol::runner::{Finished, Hello, Report, Request, Sweep},
    scheduler::{Accepted, Action, Queries, RunnerState, Scheduler, Ticket},
    store,
    store::{ClockReading, Store, Update},
};

/// How often a loop that is busy looks at the room that is left.
const ROOM_EVERY: Duration = Duration(100_000);

pub struct Core {
    pub scheduler: Scheduler,
    pub runners: Runners,
    pub watchers: Watchers,
    pub events: Events,
    pub metrics: Metrics,
    pub outbox: Outbox,
    /// When this turn began.
    pub now: Now,
    settings: Arc<Settings>,
    store: Store,
    room: Arc<Room>,
    /// When the scheduler was last told how much room there is.
    room_measured: SteadyTime,
    /// Whose daemon this is.
    user: Owner,
    clock: Clock,
    stored_clock: Option<ClockReading>,
    notifier: Notifier,
    /// The notifier's `done`, as the store has it.
    notified: u64,
    tickets: FxHashMap<Ticket, Pending>,
    last_ticket: u64,
    stopping: bool,
    failure: Option<store::Error>,
}

/// What to do with the scheduler's answer to a request.
pub enum Pending {
    Submission(Box<Continuation>),
    BulkOperation(Reply<u64>),
}

type Continuation = dyn FnOnce(&mut Core, Result<Accepted, Refusal>) + Send;

impl Core {
    pub fn recover(
        room: Arc<Room>,
        writer: mpsc::Sender<Batch>,
        settings: Arc<Settings>,
        user: Owner,
    ) -> store::Result<Self> {
        let store = room.store().clone();
        let mut clock = Clock::resume(store.clock()?);
        let now = clock.read();
        let mut scheduler = Scheduler::new(settings.clone());
        store.recover(|record| scheduler.restore(record, now))?;
        scheduler.restored(now);
        let notified = store.notified()?;
        Ok(Self {
            scheduler,
            runners: Runners::default(),
            watchers: Watchers::default(),
            events: Events::resume(&store, now)?,
            metrics: Metrics::new(),
            outbox: Outbox::new(writer),
            now,
            settings,
            store,
            room,
            room_measured: SteadyTime::MIN,
            user,
            clock,
            stored_clock: None,
            notifier: Notifier::resume(notified, now.steady),
            notified,
            tickets: FxHashMap::default(),
            last_ticket: 0,
            stopping: false,
            failure: None,
        })
    }

    pub fn queries(&self) -> Queries<'_> {
        self.scheduler.queries(self.now)
    }

    pub fn settings(&self) -> &Arc<Settings> {
        &self.settings
    }

    pub fn configure(&mut self, settings: Arc<Settings>) {
        self.scheduler.configure(settings.clone());
        self.settings = settings;
        for node in Vec::from_iter(self.runners.sessions().map(|(node, _)| node.clone())) {
            self.measure(node, None);
        }
    }

    /// Adds a node, or changes it. `allowed` is what its runner said when it was last connected.
    pub fn set_node(&mut self, node: Node, address: Address, offer: Option<Offer>, allowed: Option<Usage>) {
        self.runners.set(node.clone(), address, offer, self.now.steady);
        self.measure(node, allowed);
    }

    fn measure(&mut self, node: Node, allowed: Option<Usage>) {
        if let Some(capacity) = self.runners.capacity(&node, allowed, &self.settings) {
            self.scheduler.set_capacity(node, capacity);
        }
    }

    #[cfg_attr(not(feature = "cluster"), expect(dead_code))]
    pub fn remove_node(&mut self, node: &Node) {
        self.runners.remove(node);
        self.scheduler.remove_node(node, self.now);
    }

    pub fn answer<T: Send + 'static>(&mut self, reply: Reply<T>, answer: Result<T, Refusal>) {
        self.absorb();
        self.outbox.hurry();
        self.outbox.then(|| drop(reply.send(answer)));
    }

    /// Makes a request that the scheduler answers by ticket, in this turn or a later one.
    pub fn with_ticket(&mut self, pending: Pending, request: impl FnOnce(&mut Scheduler, Ticket, Now)) {
        self.last_ticket += 1;
        self.tickets.insert(Ticket(self.last_ticket), pending);
        request(&mut self.scheduler, Ticket(self.last_ticket), self.now);
        self.absorb();
    }

    pub fn committed(&mut self, committed: Committed) {
        match committed {
            Ok((batch, seconds)) => {
                self.outbox.committed(batch);
                self.metrics.commit(seconds);
            }
            Err(error) => self.failure = Some(error),
        }
    }

    pub fn hear(&mut self, node: &Node, link: Link, report: Report) {
        match report {
            // The node came back just as it was being removed.
            _ if self.runners.get(node).is_none() => {}
            Report::Hello(hello) => self.greet(node, link, *hello),
            Report::Finished(finished) => {
                let Finished { attempt, started_at, end } = *finished;
                self.scheduler.finished(attempt, started_at, end, self.now);
                self.absorb();
                self.runners.forget(node, attempt, &self.outbox);
            }
            Report::Pong(tasks) => self.runners.confirm(node, &tasks),
            Report::Load(load) => self.scheduler.observe(node, &load, self.now),
            Report::Detached(id) => match self.store.task(id, None) {
                // The client may be that of another store's task.
                Ok(Some(task)) if task.exec.attached => self.scheduler.detached(id, self.now),
                Ok(_) => {}
                Err(error) => self.failure = Some(error),
            },
            Report::Notified { number, result } => {
                self.metrics.notification(result.is_ok());
                if let Err(error) = &result {
                    log::warn!("a notify command failed: {}", printable(error));
                }
                if let Some(complaint) = self.notifier.finished(number, result, self.now.steady) {
                    log::error!("{complaint}");
                }
            }
        }
    }

    fn greet(&mut self, node: &Node, link: Link, mut hello: Hello) {
        // What was decided for the runner before must not reach this one.
        self.absorb();
        let results: Vec<_> = hello.finished.iter().map(|finished| finished.attempt).collect();
        let state = RunnerState {
            incarnation: hello.incarnation,
            clean: std::mem::take(&mut hello.clean),
            running: std::mem::take(&mut hello.running),
            finished: hello.finished.drain(..).map(|result| (result.attempt, result.started_at, result.end)).collect(),
        };
        log::info!("connected to the runner of {node} (pid {}), which has {} running", hello.pid, state.running.len());
        self.runners.connect(node, link, hello);
        let capacity = self.runners.capacity(node, None, &self.settings).expect("it has just connected");
        self.scheduler.connect(node.clone(), capacity, state, self.now);
        self.absorb();
        results.into_iter().for_each(|result| self.runners.forget(node, result, &self.outbox));
    }

    pub fn runner_left(&mut self, node: &Node) {
        self.runners.disconnect(node, self.now.steady);
        self.scheduler.disconnect(node);
        self.notifier.interrupted(node, self.now.steady);
    }

    /// From now on nothing is decided, and requests are refused.
    pub fn stop(&mut self) {
        self.stopping = true;
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping
    }

    pub fn has_stopped(&self) -> bool {
        self.stopping && self.outbox.latest() == self.outbox.durable()
    }

    /// Returns when the next turn is due, if no command comes first.
    pub fn turn(
        &mut self,
        commands: impl Iterator<Item = impl FnOnce(&mut Self)>,
    ) -> store::Result<Option<SteadyTime>> {
        self.now = self.clock.read();
        let (doubt, doubt_shrinks) = self.clock.doubt(self.settings.keep.max(Duration::DAY));
        self.scheduler.keep_longer(doubt);
        if self.now.steady >= self.room_measured + ROOM_EVERY {
            self.room_measured = self.now.steady;
            self.scheduler.set_storage(self.room.for_scheduler(self.queries().counts().unfinished())?);
        }
        commands.for_each(|command| command(self));
        self.failure.take().map_or(Ok(()), Err)?;

        let has_background_work =
            |core: &Self| !core.outbox.is_congested() && core.scheduler.has_background_work(core.now);
        if !self.stopping {
            if has_background_work(self) {
                self.scheduler.background_step(self.now);
                self.absorb();
                self.outbox.hurry();
            }
            self.scheduler.pass(self.now);
        }
        self.absorb();

        let queries = self.scheduler.queries(self.now);
        self.runners.release(self.outbox.durable(), queries.wants_load(), &self.store, &self.settings)?;
        self.outbox.release();
        self.watchers.wake_owners(|owner| queries.unfinished(owner) == 0);
        let events_wake = self.tend_events(self.settings.keep + doubt)?;
        self.commit();

        // A congested writer's next report is the next turn.
        let is_free = !self.stopping && !self.outbox.is_congested();
        let room_wake = self.queries().storage.is_exhausted.then_some(self.room_measured + Duration::SECOND);
        let work = [
            self.scheduler.next_wake(self.now),
            has_background_work(self).then_some(self.now.steady),
            events_wake,
            room_wake,
        ];
        Ok(work.into_iter().filter(|_| is_free).chain([doubt_shrinks, self.outbox.due()]).flatten().min())
    }

    /// Takes what the scheduler has decided.
    fn absorb(&mut self) {
        let output = self.scheduler.take_output();
        for change in output.changes {
            if let Change::Edit(task) = &change {
                self.watchers.wake(task.header.id);
            }
            if let Change::Dependencies(id, _) = &change {
                self.watchers.wake(*id);
            }
            self.outbox.store(Update::Change(change), self.now.steady);
        }
        output.actions.into_iter().for_each(|action| self.carry_out(action));
    }

    fn carry_out(&mut self, action: Action) {
        let Self { runners, outbox, watchers, .. } = self;
        match action {
            Action::Submitted(ticket, accepted) => {
                if let Some(Pending::Submission(then)) = self.tickets.remove(&ticket) {
                    then(self, accepted);
                }
            }
            Action::Applied(ticket, applied) => {
                if let Some(Pending::BulkOperation(reply)) = self.tickets.remove(&ticket) {
                    self.answer(reply, applied);
                }
            }
            Action::Start(attempt) => {
                watchers.wake(attempt.id.task);
                runners.start(attempt, outbox);
            }
            Action::Throttle(node, attempt, Some(_)) => runners.signal(&node, Request::Pause(attempt), outbox),
            Action::Throttle(node, attempt, None) => runners.signal(&node, Request::Resume(attempt), outbox),
            Action::Cancel(node, attempt) => runners.signal(&node, Request::Cancel(attempt), outbox),
            Action::RemoveLogs(last) => {
                if let Err(error) = self.remove_logs(last) {
                    self.failure = Some(error);
                }
            }
            Action::SweepLogs(node, gone) => {
                let sweep = Sweep { gone, store_created: self.clock.store_created(), keep: self.settings.keep };
                runners.signal(&node, Request::SweepLogs(sweep), outbox);
            }
            Action::Ended(id) => watchers.wake(id),
            Action::Tell(notice) => self.events.add(notice, outbox, self.now.steady),
            Action::Count(metric) => self.metrics.count(metric),
        }
    }

    /// Those of a task's attempts up to this number. Their records name them, and are not yet gone from the store.
    fn remove_logs(&mut self, last: AttemptId) -> store::Result<()> {
        for attempt in self.store.history(last.task, None)?.into_iter().flat_map(|history| history.attempts) {
            // A log that may be another task's is left to a sweep.
            if attempt.id.number <= last.number && attempt.may_have_log() && attempt.log_written().is_none() {
                self.runners.remove_logs(attempt.log(), &self.outbox);
            }
        }
        Ok(())
    }

    /// Passes durable events on to notify commands, and drops old ones. Returns when there is more to do.
    fn tend_events(&mut self, keep: Duration) -> store::Result<Option<SteadyTime>> {
        let Self { notifier, events, store, outbox, settings, now, .. } = self;
        let published = events.published();
        if notifier.read < published {
            let own_node = settings.cluster.as_ref().map(|cluster| &cluster.node);
            let configured = settings.notify.command.as_deref().map(|command| (&self.user, command, own_node));
            let unread = events::CHUNK.min((published - notifier.read) as usize);
            for (number, logged) in store.events(notifier.read, unread)? {
                notifier.add(number, logged, configured, now.steady);
            }
        }
        let runner = self.runners.sessions().next().filter(|_| !self.stopping);
        if runner.is_some() {
            notifier.run_due(now.steady, |notification, preferred| {
                let (node, link) = self.runners.for_notifying(&notification.user, preferred, now.steady)?;
                link.send(Request::Notify(notification.into()));
                Some(node.clone())
            });
        }
        if std::mem::replace(&mut self.notified, notifier.done()) != self.notified {
            outbox.store(Update::Notified(self.notified), now.steady);
        }
        let trim = events.trim(self.notified, keep, outbox, now.steady);
        let more = (notifier.read < published).then_some(now.steady);
        Ok([trim, more, runner.and(notifier.next_wake())].into_iter().flatten().min())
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
