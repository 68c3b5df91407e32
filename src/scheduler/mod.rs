//! Every decision, and no I/O: time and events go in; changes, actions and the next wake-up come out.
//!
//! A turn is any number of events, then `background_step` if the store can take more, then `pass`, then `take_output`. The
//! output's changes are committed together, and only then are its actions carried out.

mod capacity;
mod dispatch;
mod estimates;
mod intake;
mod output;
pub mod plan;
pub mod planner;
mod queries;
pub mod replay;
mod state;
#[cfg(test)]
mod tests;
mod waiting;

use std::sync::Arc;

use roaring::RoaringTreemap;

use self::{
    dispatch::Attempts,
    intake::{Intake, edit, operations, operations::Operations, retention, schedules::Schedules},
    planner::Decision,
    state::{Lifecycle, waits},
};
pub use self::{
    dispatch::RunnerState,
    output::{Accepted, Action, Metric, Output, Ticket},
    queries::{JobStatus, Queries, TaskStatus},
    state::waits::{Wait, WaitId},
};
use crate::model::{
    AttemptId, Caller, Capacity, Change, Code, Drained, Duration, End, Id, Load, Node, Now, Operation, Owner, Record,
    Refusal, Schedule, Selection, Settings, Size, State, SteadyTime, Submission, WallTime,
};

/// How many tasks one step of any bulk work touches. In the scheduler's own tests, a small job takes several steps.
const CHUNK: usize = if cfg!(test) { 4 } else { 1024 };
/// What a bulk operation stores for each task that it moves.
const PROGRESS_BYTES: u64 = 50;

/// What the store can still take.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Storage {
    /// Bytes of records, for firings and bulk operations.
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
    lifecycle: Lifecycle,
    attempts: Attempts,
    intake: Intake,
    operations: Operations,
    schedules: Schedules,
    drained: Drained,
    /// Retention has begun on a batch of old tasks, and has not got through it.
    is_expiring: bool,
    /// By how much finished tasks may seem older than they are.
    age_error: Duration,
    storage: Storage,
}

impl Scheduler {
    pub fn new(settings: Arc<Settings>) -> Self {
        Self {
            lifecycle: Lifecycle::new(settings.clone()),
            settings,
            attempts: Attempts::default(),
            intake: Intake::default(),
            operations: Operations::default(),
            schedules: Schedules::default(),
            drained: Drained::default(),
            is_expiring: false,
            age_error: Duration::ZERO,
            storage: Storage { spare: Size::MAX, is_exhausted: false },
        }
    }

    /// Takes back one record. Nothing else may be called until `restored`.
    pub fn restore(&mut self, record: Record, now: Now) {
        match record {
            Record::LastId(id) => self.intake.restore_last_id(id),
            Record::Job(job) => self.lifecycle.tasks.add_job(job),
            Record::Task(header, progress, attempt) => {
                self.lifecycle.restore(header, progress, now);
                self.attempts.restore(attempt);
            }
            Record::Key(key) => self.intake.keys.insert(key),
            Record::Schedule(owner, spec, firings) => {
                self.schedules.restore(owner, spec, firings, &mut self.lifecycle, now)
            }
            Record::BulkOperation(bulk, cursor) => self.operations.restore(bulk, cursor, &mut self.lifecycle),
            Record::RunStats(digest, stats) => self.lifecycle.planner.estimates.restore(digest, stats),
            Record::Drained(drained) => self.drained = drained,
        }
    }

    pub fn restored(&mut self, now: Now) {
        self.apply_drain();
        let dropped = self.intake.drop_unpublished(&mut self.lifecycle);
        self.lifecycle.link_restored();
        self.attempts.restored(&mut self.lifecycle, now);
        self.lifecycle.settle_restored(now);
        self.schedules.restored(&dropped, &mut self.lifecycle, now);
    }

    pub fn configure(&mut self, settings: Arc<Settings>) {
        self.lifecycle.planner.configure(settings.clone());
        self.settings = settings;
    }

    /// Keeps finished tasks and their keys this much longer, because steady time may have jumped by that at a reboot.
    pub fn keep_longer(&mut self, age_error: Duration) {
        (self.age_error, self.intake.keys.age_error) = (age_error, age_error);
    }

    /// Answered by `Action::Submitted`: in this turn, unless the job is large.
    pub fn submit(&mut self, ticket: Ticket, submission: Submission, now: Now) {
        let Self { settings, lifecycle, intake, .. } = self;
        if let Err(refusal) = intake.submit(Some(ticket), submission, settings, lifecycle, now) {
            lifecycle.out.act(Action::Submitted(ticket, Err(refusal)));
        }
    }

    /// Answered by `Action::Applied`. With neither ids nor an owner, it means the caller's own tasks.
    pub fn operate(&mut self, ticket: Ticket, caller: &Caller, operation: Operation, selection: &Selection, now: Now) {
        let affordable = |targets: RoaringTreemap| {
            let is_free = operation == Operation::Remove || targets.len() <= CHUNK as u64;
            self.storage.take(Size(if is_free { 0 } else { targets.len() * PROGRESS_BYTES })).map(|()| targets)
        };
        match operations::targets(caller, operation, selection, &self.lifecycle).and_then(affordable) {
            Ok(targets) => {
                self.operations.begin(Some(ticket), operation, targets, &mut self.lifecycle, &self.attempts, now)
            }
            Err(refusal) => self.lifecycle.out.act(Action::Applied(ticket, Err(refusal))),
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
        edit::overwrite(id, submitted, fields, states_after, &mut self.lifecycle, now)
    }

    /// Creates the schedule, and says so, or replaces the one of its owner and name.
    pub fn put_schedule(&mut self, schedule: Schedule, now: Now) -> Result<bool, Refusal> {
        intake::check_fit(&schedule.submission, &self.lifecycle)?;
        self.schedules.put(schedule, &mut self.lifecycle, now)
    }

    pub fn remove_schedule(&mut self, owner: &Owner, name: &str) -> Result<(), Refusal> {
        self.schedules.remove(owner, name, &mut self.lifecycle)
    }

    pub fn pause_schedule(&mut self, owner: &Owner, name: &str, paused: bool, now: Now) -> Result<(), Refusal> {
        self.schedules.pause(owner, name, paused, &mut self.lifecycle, now)
    }

    /// Submits its job now. Answered by `Action::Submitted`.
    pub fn run_schedule(&mut self, ticket: Ticket, owner: &Owner, name: &str, parent: Option<Id>, now: Now) {
        let Self { settings, lifecycle, intake, schedules, .. } = self;
        let submit = |job, lifecycle: &mut _| {
            intake.submit(Some(ticket), Submission { parent, ..job }, settings, lifecycle, now)
        };
        if let Err(refusal) = schedules.run(owner, name, lifecycle, now, submit) {
            lifecycle.out.act(Action::Submitted(ticket, Err(refusal)));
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
        self.lifecycle.out.change(Change::Drained(self.drained.clone()));
    }

    pub fn set_storage(&mut self, storage: Storage) {
        if std::mem::replace(&mut self.storage, storage).is_exhausted != storage.is_exhausted {
            self.apply_drain();
        }
    }

    fn apply_drain(&mut self) {
        let everywhere = self.drained.everywhere || self.storage.is_exhausted;
        self.lifecycle.planner.set_drained(Drained { everywhere, ..self.drained.clone() });
    }

    /// A runner has said hello. Its attempts are reconciled with ours, and its node gets tasks from now on.
    pub fn connect(&mut self, node: Node, capacity: Capacity, runner: RunnerState, now: Now) {
        self.lifecycle.planner.set_node(node.clone(), capacity, true);
        self.attempts.reconcile(node.clone(), runner, &mut self.lifecycle, now);
        self.lifecycle.out.act(Action::SweepLogs(node, self.intake.gone(&self.lifecycle)));
    }

    /// For a node whose budgets have changed, or are known before its runner has connected.
    pub fn set_capacity(&mut self, node: Node, capacity: Capacity) {
        let connected = self.attempts.is_connected(&node);
        self.lifecycle.planner.set_node(node, capacity, connected);
    }

    /// Its attempts keep their state and their locks until it connects again.
    pub fn disconnect(&mut self, node: &Node) {
        self.lifecycle.planner.disconnect(node);
        self.attempts.disconnect(node);
    }

    /// A node that is not connected has been away too long for a restart. The owners of its attempts are told, and
    /// `lost_after` counts from now.
    pub fn went_silent(&mut self, node: &Node, now: Now) {
        if !self.attempts.is_connected(node) {
            self.lifecycle.planner.went_silent(node);
            self.attempts.went_silent(node, &mut self.lifecycle, now);
        }
    }

    /// The tasks that have an attempt under way on a node.
    pub fn tasks_on(&self, node: &Node) -> Vec<Id> {
        self.attempts.tasks_on(node)
    }

    /// Forgets a node. Whatever it was running is lost.
    pub fn remove_node(&mut self, node: &Node, now: Now) {
        self.attempts.reconcile(node.clone(), RunnerState::default(), &mut self.lifecycle, now);
        self.attempts.disconnect(node);
        self.lifecycle.planner.remove_node(node);
        self.drain(Some(node.clone()), false);
    }

    /// The result of an attempt. One that is known already, or is no longer wanted, changes nothing.
    pub fn finished(&mut self, attempt: AttemptId, started_at: WallTime, end: End, now: Now) {
        self.attempts.finish(attempt, Some(started_at), end, &mut self.lifecycle, now);
    }

    /// The client attached to this task went away.
    pub fn detached(&mut self, id: Id, now: Now) {
        if self.lifecycle.tasks.state(id).is_some_and(|state| !state.has_ended()) {
            operations::apply(Operation::Cancel, id, &mut self.lifecycle, &self.attempts, now);
        }
    }

    pub fn observe(&mut self, node: &Node, load: &Load, now: Now) {
        self.lifecycle.planner.observe(node, load, now);
    }

    /// Whether `background_step` has anything to do: a large job to store, a bulk operation, or old tasks to remove.
    pub fn has_background_work(&self, now: Now) -> bool {
        (self.intake.is_busy() && !self.storage.is_exhausted)
            || self.operations.is_busy()
            || self.is_expiring
            || self.housekeeping().is_some_and(|due| due <= now.steady)
            || retention::is_over_limit(&self.lifecycle.tasks)
    }

    /// One bounded step of each kind of background work. Call it only as fast as the store commits, so that changes do not pile up.
    pub fn background_step(&mut self, now: Now) {
        let Self { settings, lifecycle, intake, operations, attempts, .. } = self;
        if !self.storage.is_exhausted {
            intake.step(lifecycle, now);
        }
        operations.step(lifecycle, attempts, now);
        intake.keys.expire(lifecycle, now);
        self.is_expiring = retention::step(settings.keep + self.age_error, lifecycle, now);
    }

    /// Fires schedules, moves tasks whose time or dependencies have come, ages the queues and admits.
    pub fn pass(&mut self, now: Now) {
        let Self { settings, lifecycle, intake, operations, attempts, schedules, storage, .. } = self;
        if !storage.is_exhausted {
            schedules.fire(lifecycle, now, |job: Submission, lifecycle| {
                storage.take(job.stored_size())?;
                intake.submit(None, job, settings, lifecycle, now)
            });
        }
        attempts.give_up_overdue(lifecycle, now);
        while let Some(children) = lifecycle.waits.children.take_cancelled(&lifecycle.tasks, &mut lifecycle.graph) {
            operations.begin(None, Operation::Cancel, children, lifecycle, attempts, now);
        }
        waits::update(lifecycle, now);
        lifecycle.advance(now);
        operations.answer(lifecycle);
        let Lifecycle { planner, awaiting_operation, replaced, .. } = lifecycle;
        let is_suspended = |id: Id| awaiting_operation.contains(id.0) || replaced.contains(id.0);
        for decision in planner.pass(&is_suspended, now) {
            carry_out(decision, lifecycle, attempts, now);
        }
    }

    /// Tells the owners of due tasks that are expected to be late. It takes a forecast, at most once a second.
    pub fn warn_of_risks(&mut self, now: Now) {
        for id in self.lifecycle.planner.take_at_risk(now) {
            self.lifecycle.warn(id, now);
        }
    }

    /// When `pass` is next needed, or background work falls due, if no event comes first. Work due already is left out.
    pub fn next_wake(&self, now: Now) -> Option<SteadyTime> {
        let housekeeping = self.housekeeping().filter(|due| *due > now.steady);
        let schedules = self.schedules.next_wake(&self.lifecycle, now).filter(|_| !self.storage.is_exhausted);
        [self.lifecycle.next_wake(now), self.attempts.next_deadline(), schedules, housekeeping]
            .into_iter()
            .flatten()
            .min()
    }

    fn housekeeping(&self) -> Option<SteadyTime> {
        retention::next_due(self.settings.keep + self.age_error, &self.lifecycle.tasks)
            .into_iter()
            .chain(self.intake.keys.next_due())
            .min()
    }

    pub fn take_output(&mut self) -> Output {
        self.lifecycle.out.changes.extend(self.lifecycle.planner.estimates.take_changes());
        std::mem::take(&mut self.lifecycle.out)
    }

    /// Everything that can be asked without changing anything.
    pub fn queries(&self, now: Now) -> Queries<'_> {
        Queries {
            lifecycle: &self.lifecycle,
            schedules: &self.schedules,
            drained: &self.drained,
            storage: self.storage,
            now,
        }
    }
}

fn carry_out(decision: Decision, lifecycle: &mut Lifecycle, attempts: &mut Attempts, now: Now) {
    // A decision that an event brought about waits for the next pass, and its task may have moved on by then.
    let state = decision.task().and_then(|id| lifecycle.tasks.state(id));
    let (is_queued, is_active) = (state == Some(State::Queued), state.is_some_and(State::is_active));
    match decision {
        Decision::Start(id, placement) => attempts.start(id, placement, lifecycle, now),
        Decision::Pace(id) | Decision::Preempt(id) if is_active => attempts.set_pace(id, lifecycle, now),
        Decision::GaveWay(to) => lifecycle.out.act(Action::Count(Metric::GaveWay { to })),
        Decision::Crowded(id) if is_active => lifecycle.notify_crowded(id, now),
        Decision::Promote(id) if is_queued => lifecycle.promote(id),
        Decision::Late(id) if is_queued || is_active => lifecycle.mark_late(id, now),
        Decision::Waited(id) if is_queued => lifecycle.warn(id, now),
        Decision::Suspended(id) => lifecycle.enter(id, State::Waiting, now),
        Decision::Unfit(id, fault) => lifecycle.hold_unfit(id, &fault, now),
        _ => {}
    }
}
