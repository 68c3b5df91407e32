//! Every decision, and no I/O: time and events go in; changes, actions and the next wake-up come out.
//!
//! A turn is any number of events, then `chore` if the store can take more, then `pass`, then `take_output`. The
//! output's changes are committed together, and only then are its actions carried out.

mod attempts;
mod budget;
mod cycles;
mod delays;
mod edit;
mod graph;
mod id_map;
mod ids;
mod intake;
mod keys;
mod lifecycle;
mod orders;
mod output;
pub mod plan;
pub mod policy;
mod recurrence;
mod removal;
mod replacement;
pub mod replay;
mod retention;
mod staging;
mod survey;
mod tasks;
#[cfg(test)]
mod tests;
mod timers;

use std::sync::Arc;

use roaring::RoaringTreemap;

use self::{
    attempts::Attempts, intake::Intake, lifecycle::Lifecycle, orders::Orders, policy::Decision, recurrence::Recurrence,
};
pub use self::{
    attempts::RunnerState,
    output::{Accepted, Action, Output, Tally, Ticket},
    survey::{JobStanding, Standing, Survey},
};
use crate::model::{
    AttemptId, Caller, Capacity, Change, Code, Drained, End, Id, Load, Node, Now, Owner, Record, Refusal, Schedule,
    Selection, Settings, Size, Span, Submission, Time, Verb, Wall,
};

/// How many tasks one step of any bulk work touches. In the scheduler's own tests, a small job takes several steps.
const CHUNK: usize = if cfg!(test) { 4 } else { 1024 };
/// What an order stores for each task that it moves.
const PROGRESS_BYTES: u64 = 50;

/// What the store can still take.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Storage {
    /// Bytes of records, for firings and bulk orders.
    pub spare: Size,
    /// Nothing starts or fires, so that the little room that is left goes to results and removals.
    pub is_exhausted: bool,
}

impl Storage {
    fn take(&mut self, size: Size) -> Result<(), Refusal> {
        let full =
            || Refusal::new(Code::DiskFull, "the store is too full to take this; free some space, or `duly rm` tasks");
        self.spare = Size(self.spare.0.checked_sub(size.0).ok_or_else(full)?);
        Ok(())
    }
}

pub struct Scheduler {
    settings: Arc<Settings>,
    life: Lifecycle,
    attempts: Attempts,
    intake: Intake,
    orders: Orders,
    recurrence: Recurrence,
    drained: Drained,
    /// Retention has begun on a batch of old tasks, and has not got through it.
    is_expiring: bool,
    /// By how much finished tasks may seem older than they are.
    doubt: Span,
    storage: Storage,
}

impl Scheduler {
    pub fn new(settings: Arc<Settings>) -> Self {
        Self {
            life: Lifecycle::new(settings.clone()),
            settings,
            attempts: Attempts::default(),
            intake: Intake::default(),
            orders: Orders::default(),
            recurrence: Recurrence::default(),
            drained: Drained::default(),
            is_expiring: false,
            doubt: Span::ZERO,
            storage: Storage { spare: Size::MAX, is_exhausted: false },
        }
    }

    /// Takes back one record. Nothing else may be called until `restored`.
    pub fn restore(&mut self, record: Record, now: Now) {
        match record {
            Record::LastId(id) => self.intake.restore_last_id(id),
            Record::Job(job) => self.life.tasks.add_job(job),
            Record::Task(outline, progress, attempt) => {
                self.life.restore(outline, progress, now);
                self.attempts.restore(attempt);
            }
            Record::Key(key) => self.intake.keys.insert(key),
            Record::Schedule(owner, spec, firings) => {
                self.recurrence.restore(owner, spec, firings, &mut self.life, now)
            }
            Record::Order(order, cursor) => self.orders.restore(order, cursor, &mut self.life),
            Record::Lesson(digest, lesson) => self.life.policy.restore_lesson(digest, lesson),
            Record::Drained(drained) => self.drained = drained,
        }
    }

    pub fn restored(&mut self, now: Now) {
        self.apply_drain();
        let dropped = self.intake.drop_unpublished(&mut self.life);
        self.life.link_restored();
        self.attempts.restored(&mut self.life, now);
        self.life.settle_restored(now);
        self.recurrence.restored(&dropped, &mut self.life, now);
    }

    pub fn configure(&mut self, settings: Arc<Settings>) {
        self.life.policy.configure(settings.clone());
        self.settings = settings;
    }

    /// Keeps finished tasks and their keys this much longer, because steady time may have jumped by that at a reboot.
    pub fn keep_longer(&mut self, doubt: Span) {
        (self.doubt, self.intake.keys.doubt) = (doubt, doubt);
    }

    /// Answered by `Action::Submitted`: in this turn, unless the job is large.
    pub fn submit(&mut self, ticket: Ticket, submission: Submission, now: Now) {
        let Self { settings, life, intake, .. } = self;
        if let Err(refusal) = intake.submit(Some(ticket), submission, settings, life, now) {
            life.out.act(Action::Submitted(ticket, Err(refusal)));
        }
    }

    /// Answered by `Action::Ordered`. With neither ids nor an owner, it means the caller's own tasks.
    pub fn order(&mut self, ticket: Ticket, caller: &Caller, verb: Verb, selection: &Selection, now: Now) {
        let affordable = |targets: RoaringTreemap| {
            let is_free = verb == Verb::Remove || targets.len() <= CHUNK as u64;
            self.storage.take(Size(if is_free { 0 } else { targets.len() * PROGRESS_BYTES })).map(|()| targets)
        };
        match orders::targets(caller, verb, selection, &self.life).and_then(affordable) {
            Ok(targets) => self.orders.begin(Some(ticket), verb, targets, &mut self.life, &self.attempts, now),
            Err(refusal) => self.life.out.act(Action::Ordered(ticket, Err(refusal))),
        }
    }

    /// Gives a task the fields of a single-task submission, made from its `Task::spec` with the changes laid over.
    /// A changed `within` counts from now. The key stays what it was: a change of it is the caller's to refuse.
    /// `states_after` says that the changes include `after`, which lets a task that lost a dependency run again.
    pub fn edit(
        &mut self,
        id: Id,
        submitted: Now,
        fields: &Submission,
        states_after: bool,
        now: Now,
    ) -> Result<(), Refusal> {
        edit::overwrite(id, submitted, fields, states_after, &mut self.life, now)
    }

    /// Creates the schedule, and says so, or replaces the one of its owner and name.
    pub fn put_schedule(&mut self, schedule: Schedule, now: Now) -> Result<bool, Refusal> {
        intake::check_fit(&schedule.submission, &self.life)?;
        self.recurrence.put(schedule, &mut self.life, now)
    }

    pub fn remove_schedule(&mut self, owner: &Owner, name: &str) -> Result<(), Refusal> {
        self.recurrence.remove(owner, name, &mut self.life)
    }

    pub fn pause_schedule(&mut self, owner: &Owner, name: &str, paused: bool, now: Now) -> Result<(), Refusal> {
        self.recurrence.pause(owner, name, paused, &mut self.life, now)
    }

    /// Submits its job now. Answered by `Action::Submitted`.
    pub fn run_schedule(&mut self, ticket: Ticket, owner: &Owner, name: &str, now: Now) {
        let Self { settings, life, intake, recurrence, .. } = self;
        let submit = |job, life: &mut _| intake.submit(Some(ticket), job, settings, life, now);
        if let Err(refusal) = recurrence.run(owner, name, life, submit) {
            life.out.act(Action::Submitted(ticket, Err(refusal)));
        }
    }

    /// Admits nothing new, or admits again: on one node, or everywhere.
    pub fn drain(&mut self, node: Option<Node>, drained: bool) {
        match node {
            None if drained => self.drained.everywhere = true,
            None => self.drained = Drained::default(),
            Some(node) if drained => _ = self.drained.nodes.insert(node),
            Some(node) => _ = self.drained.nodes.remove(&node),
        }
        self.apply_drain();
        self.life.out.change(Change::Drained(self.drained.clone()));
    }

    pub fn set_storage(&mut self, storage: Storage) {
        if std::mem::replace(&mut self.storage, storage).is_exhausted != storage.is_exhausted {
            self.apply_drain();
        }
    }

    fn apply_drain(&mut self) {
        let everywhere = self.drained.everywhere || self.storage.is_exhausted;
        self.life.policy.set_drained(Drained { everywhere, ..self.drained.clone() });
    }

    /// A runner has said hello. Its attempts are reconciled with ours, and its node gets tasks from now on.
    pub fn connect(&mut self, node: Node, capacity: Capacity, runner: RunnerState, now: Now) {
        self.life.policy.set_node(node.clone(), capacity, true);
        self.attempts.reconcile(node.clone(), runner, &mut self.life, now);
        self.life.out.act(Action::SweepLogs(node, self.intake.gone(&self.life)));
    }

    /// For a node whose budgets have changed, or are known before its runner has connected.
    pub fn set_capacity(&mut self, node: Node, capacity: Capacity) {
        let connected = self.attempts.is_connected(&node);
        self.life.policy.set_node(node, capacity, connected);
    }

    /// Its attempts keep their state and their locks until it connects again.
    pub fn disconnect(&mut self, node: &Node) {
        self.life.policy.disconnect(node);
        self.attempts.disconnect(node);
    }

    /// A node that is not connected has been away too long for a restart. The owners of its attempts are told, and
    /// `lost_after` counts from now.
    pub fn went_silent(&mut self, node: &Node, now: Now) {
        if !self.attempts.is_connected(node) {
            self.life.policy.went_silent(node);
            self.attempts.went_silent(node, &mut self.life, now);
        }
    }

    /// The tasks that have an attempt under way on a node.
    pub fn tasks_on(&self, node: &Node) -> Vec<Id> {
        self.attempts.tasks_on(node)
    }

    /// Forgets a node. Whatever it was running is lost.
    pub fn remove_node(&mut self, node: &Node, now: Now) {
        self.attempts.reconcile(node.clone(), RunnerState::default(), &mut self.life, now);
        self.attempts.disconnect(node);
        self.life.policy.remove_node(node);
        self.drain(Some(node.clone()), false);
    }

    /// The result of an attempt. One that is known already, or is no longer wanted, changes nothing.
    pub fn finished(&mut self, attempt: AttemptId, started_at: Wall, end: End, now: Now) {
        self.attempts.finish(attempt, Some(started_at), end, &mut self.life, now);
    }

    /// The client attached to this task went away.
    pub fn detached(&mut self, id: Id, now: Now) {
        if self.life.tasks.state(id).is_some_and(|state| !state.has_ended()) {
            orders::apply(Verb::Cancel, id, &mut self.life, &self.attempts, now);
        }
    }

    pub fn observe(&mut self, node: &Node, load: &Load, now: Now) {
        self.life.policy.observe(node, load, now);
    }

    /// Whether `chore` has anything to do: a large job to store, a bulk order, or old tasks to remove.
    pub fn has_chores(&self, now: Now) -> bool {
        (self.intake.is_busy() && !self.storage.is_exhausted)
            || self.orders.is_busy()
            || self.is_expiring
            || self.housekeeping().is_some_and(|due| due <= now.steady)
            || retention::is_over_limit(&self.life.tasks)
    }

    /// One bounded step of each chore. Call it only as fast as the store commits, so that changes do not pile up.
    pub fn chore(&mut self, now: Now) {
        let Self { settings, life, intake, orders, attempts, .. } = self;
        if !self.storage.is_exhausted {
            intake.step(life, now);
        }
        orders.step(life, attempts, now);
        intake.keys.expire(life, now);
        self.is_expiring = retention::step(settings.keep + self.doubt, life, now);
    }

    /// Fires schedules, moves tasks whose time or dependencies have come, ages the queues and admits.
    pub fn pass(&mut self, now: Now) {
        let Self { settings, life, intake, orders, attempts, recurrence, storage, .. } = self;
        if !storage.is_exhausted {
            recurrence.fire(life, now, |job: Submission, life| {
                storage.take(job.stored_size())?;
                intake.submit(None, job, settings, life, now)
            });
        }
        attempts.give_up_overdue(life, now);
        life.advance(now);
        orders.answer(life);
        for decision in life.policy.pass(now) {
            match decision {
                Decision::Start(id, _) if life.is_suspended(id) => life.turn_back(id, now),
                // It has just been turned back.
                Decision::Pause(id) | Decision::Resume(id) if !life.progress(id).state.is_active() => {}
                Decision::Start(id, placement) => attempts.start(id, placement, life, now),
                Decision::Pause(id) => attempts.pause(id, true, life, now),
                Decision::Resume(id) => attempts.pause(id, false, life, now),
                Decision::Promote(id) => life.promote(id),
                Decision::Late(id) => life.mark_late(id, now),
                Decision::AtRisk(id) | Decision::Waited(id) => life.warn(id, now),
                Decision::Unfit(id, fault) => life.hold_unfit(id, &fault, now),
            }
        }
    }

    /// When `pass` is next needed, or a chore falls due, if no event comes first. Chores due already are left out.
    pub fn next_wake(&self, now: Now) -> Option<Time> {
        let housekeeping = self.housekeeping().filter(|due| *due > now.steady);
        let recurrence = self.recurrence.next_wake(&self.life, now).filter(|_| !self.storage.is_exhausted);
        [self.life.next_wake(now), self.attempts.next_deadline(), recurrence, housekeeping].into_iter().flatten().min()
    }

    fn housekeeping(&self) -> Option<Time> {
        retention::next_due(self.settings.keep + self.doubt, &self.life.tasks)
            .into_iter()
            .chain(self.intake.keys.next_due())
            .min()
    }

    pub fn take_output(&mut self) -> Output {
        self.life.out.changes.extend(self.life.policy.take_lessons());
        std::mem::take(&mut self.life.out)
    }

    /// Everything that can be asked without changing anything.
    pub fn survey(&self, now: Now) -> Survey<'_> {
        Survey { life: &self.life, recurrence: &self.recurrence, drained: &self.drained, storage: self.storage, now }
    }
}
