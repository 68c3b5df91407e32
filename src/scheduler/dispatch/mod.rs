//! Attempts under way: starting them, taking their results, and agreeing with a runner on what has happened.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    output::{Action, Metric},
    planner::Pace,
    state::Lifecycle,
};
use crate::model::{
    ATTEMPTS_KEPT, Attempt, AttemptId, Change, Duration, End, Id, Incarnation, Node, Now, Outcome, Placement, Progress,
    State, SteadyTime, Topic, WallTime,
};

const LONGEST_BACKOFF: Duration = Duration::HOUR;

/// What a runner knows when it connects.
#[derive(Clone, Debug, Default)]
pub struct RunnerState {
    pub incarnation: Incarnation,
    /// Its predecessors that exited cleanly.
    pub clean: Vec<Incarnation>,
    pub running: Vec<AttemptId>,
    /// Each with the time that it started.
    pub finished: Vec<(AttemptId, WallTime, End)>,
}

#[derive(Default)]
pub struct Attempts {
    active: BTreeMap<Id, Attempt>,
    connected: BTreeMap<Node, Incarnation>,
    /// When each attempt with a `lost_after` on a silent node is given up.
    deadlines: BTreeSet<(SteadyTime, AttemptId, Node)>,
}

impl Attempts {
    pub fn restore(&mut self, attempt: Option<Box<Attempt>>) {
        self.active.extend(attempt.map(|attempt| (attempt.id.task, *attempt)));
    }

    pub fn restored(&mut self, lifecycle: &mut Lifecycle, now: Now) {
        for attempt in self.active.values() {
            let id = attempt.id.task;
            let started = now.steady_of(attempt.started_at).min(now.steady);
            // The runner let a paused task go on when the daemon went. When that was is not known, so the worst is assumed.
            if lifecycle.progress(id).state == State::Paused {
                lifecycle.set(id, lifecycle.entering(id, State::Running, now));
            }
            lifecycle.planner.adopt(lifecycle.candidate(id), attempt.placement.clone(), started);
        }
    }

    pub fn is_active(&self, id: AttemptId) -> bool {
        self.active.get(&id.task).is_some_and(|attempt| attempt.id == id)
    }

    pub fn is_connected(&self, node: &Node) -> bool {
        self.connected.contains_key(node)
    }

    pub fn disconnect(&mut self, node: &Node) {
        self.connected.remove(node);
    }

    pub fn tasks_on(&self, node: &Node) -> Vec<Id> {
        self.active.values().filter(|attempt| attempt.placement.node == *node).map(|attempt| attempt.id.task).collect()
    }

    pub fn went_silent(&mut self, node: &Node, lifecycle: &mut Lifecycle, now: Now) {
        for Attempt { id, .. } in self.active.values().filter(|attempt| attempt.placement.node == *node) {
            let lost_after = lifecycle.candidate(id.task).requirements.lost_after;
            self.deadlines.extend(lost_after.map(|patience| (now.steady + patience, *id, node.clone())));
            lifecycle.notify(id.task, Topic::Silent, format!("is on node {node}, which has gone silent"), now);
        }
    }

    pub fn next_deadline(&self) -> Option<SteadyTime> {
        self.deadlines.first().map(|(time, ..)| *time)
    }

    pub fn give_up_overdue(&mut self, lifecycle: &mut Lifecycle, now: Now) {
        while self.next_deadline().is_some_and(|deadline| deadline <= now.steady) {
            let (_, id, _) = self.deadlines.pop_first().expect("it was just seen");
            self.finish(id, None, End::bare(now.wall, Outcome::Lost), lifecycle, now);
        }
    }

    pub fn start(&mut self, id: Id, placement: Placement, lifecycle: &mut Lifecycle, now: Now) {
        let Progress { queue, since, .. } = lifecycle.progress(id);
        lifecycle.out.act(Action::Count(Metric::Started(queue, now.steady - since)));
        let mut progress = lifecycle.entering(id, State::Running, now);
        progress.attempts += 1;
        lifecycle.set(id, progress);
        let id = AttemptId { task: id, number: progress.attempts, admitted: now.wall };
        let incarnation = self.connected[&placement.node];
        let attempt = Attempt::new(id, incarnation, placement, now.wall);
        lifecycle.out.change(Change::Attempt(attempt.clone().into()));
        lifecycle.out.act(Action::Start(attempt.clone().into()));
        self.active.insert(id.task, attempt);
    }

    /// Undoes the start of an attempt that never had a process. Its task is queued again, and spends no retry.
    fn take_back(&mut self, id: AttemptId, lifecycle: &mut Lifecycle, now: Now) {
        self.active.remove(&id.task);
        lifecycle.planner.finish(id.task, &End::bare(now.wall, Outcome::Cancelled), now);
        lifecycle.out.change(Change::RemoveAttempt(id));
        let progress = match lifecycle.progress(id.task) {
            Progress { cancelling: true, .. } => lifecycle.entering(id.task, State::Cancelled, now),
            running => Progress { state: State::Waiting, ..running },
        };
        lifecycle.set(id.task, Progress { attempts: id.number - 1, cancelling: false, ..progress });
        lifecycle.unsettle(id.task);
    }

    /// Records an attempt's new speed, and tells its runner.
    pub fn set_pace(&self, id: Id, lifecycle: &mut Lifecycle, now: Now) {
        lifecycle.set(id, paced(id, lifecycle, now));
        self.signal(id, lifecycle, now);
    }

    pub fn cancel(&self, id: Id, lifecycle: &mut Lifecycle, now: Now) {
        lifecycle.set(id, Progress { cancelling: true, ..lifecycle.progress(id) });
        self.signal(id, lifecycle, now);
    }

    /// Tells the runner what the attempt should be doing.
    fn signal(&self, id: Id, lifecycle: &mut Lifecycle, now: Now) {
        let (node, attempt) = (self.active[&id].placement.node.clone(), self.active[&id].id);
        let Pace { throttle, is_preempted, .. } = lifecycle.planner.pace(id, now.steady);
        let stops = is_preempted || lifecycle.progress(id).cancelling;
        lifecycle.out.act(if stops {
            Action::Cancel(node, attempt)
        } else {
            Action::Throttle(node, attempt, throttle)
        });
    }

    pub fn finish(
        &mut self,
        id: AttemptId,
        started_at: Option<WallTime>,
        mut end: End,
        lifecycle: &mut Lifecycle,
        now: Now,
    ) {
        if self.active.get(&id.task).is_none_or(|attempt| attempt.id != id) {
            return;
        }
        let attempt = self.active.remove(&id.task).expect("it was just found");
        lifecycle.tasks.update(id.task, paced(id.task, lifecycle, now));
        lifecycle.planner.finish(id.task, &end, now);
        // Its owner did not cancel it, so the planner did, perhaps before a restart.
        let is_restartable = lifecycle.tasks.get(id.task).is_some_and(|entry| entry.requirements.restartable);
        if end.outcome == Outcome::Cancelled && is_restartable && !lifecycle.progress(id.task).cancelling {
            end.outcome = Outcome::Preempted;
        }
        lifecycle.out.act(Action::Count(Metric::Finished(end.outcome, end.ran)));
        if end.outcome != Outcome::Spawn || !move_elsewhere(id.task, &attempt.placement.node, &end, lifecycle, now) {
            conclude(id.task, &end, lifecycle, now);
        }
        if id.number > ATTEMPTS_KEPT {
            let too_old = AttemptId::new(id.task, id.number - ATTEMPTS_KEPT);
            lifecycle.out.change(Change::RemoveAttemptsUpTo(too_old));
            lifecycle.out.act(Action::RemoveLogs(too_old));
        }
        let started_at = started_at.unwrap_or(attempt.started_at);
        lifecycle.out.change(Change::Attempt(Attempt { started_at, end: Some(end), ..attempt }.into()));
    }

    pub fn reconcile(&mut self, node: Node, runner: RunnerState, lifecycle: &mut Lifecycle, now: Now) {
        self.connected.insert(node.clone(), runner.incarnation);
        self.deadlines.retain(|(.., silent)| *silent != node);
        let running: BTreeSet<_> = runner.running.iter().copied().collect();
        // Such a runner would know of every attempt that it started.
        let remembers = |incarnation| incarnation == runner.incarnation || runner.clean.contains(&incarnation);
        for (id, started_at, end) in runner.finished {
            self.finish(id, Some(started_at), end, lifecycle, now);
        }
        let here = self.active.values().filter(|attempt| attempt.placement.node == node);
        for (id, incarnation) in Vec::from_iter(here.map(|attempt| (attempt.id, attempt.incarnation))) {
            if running.contains(&id) {
                self.signal(id.task, lifecycle, now);
            } else if remembers(incarnation) {
                self.take_back(id, lifecycle, now);
            } else {
                self.finish(id, None, End::bare(now.wall, Outcome::Lost), lifecycle, now);
            }
        }
        for stray in running.into_iter().filter(|id| self.active.get(&id.task).is_none_or(|ours| ours.id != *id)) {
            lifecycle.out.act(Action::Cancel(node.clone(), stray));
        }
    }
}

/// A started task's progress, with the state and the delay that its speed has given it.
fn paced(id: Id, lifecycle: &Lifecycle, now: Now) -> Progress {
    let Pace { is_paused, delay, .. } = lifecycle.planner.pace(id, now.steady);
    Progress {
        state: if is_paused { State::Paused } else { State::Running },
        since: now.steady,
        delay,
        ..lifecycle.progress(id)
    }
}

/// Queues a task that could not start on `node` for the other nodes, since the fault may be that node's own, such as
/// a missing mount. Nothing ran, so no retry is spent. Returns false once every node has been tried.
fn move_elsewhere(id: Id, node: &Node, end: &End, lifecycle: &mut Lifecycle, now: Now) -> bool {
    lifecycle.avoided.entry(id).or_default().push(node.clone());
    if lifecycle.progress(id).cancelling || !lifecycle.planner.has_other_node(&lifecycle.candidate(id)) {
        lifecycle.avoided.remove(&id);
        return false;
    }
    lifecycle.set(id, lifecycle.entering(id, State::Waiting, now));
    lifecycle.unsettle(id);
    let cause = end.message.as_deref().unwrap_or_default();
    lifecycle.notify(id, Topic::Moved, format!("could not start on node {node}, and goes to another: {cause}"), now);
    true
}

/// Moves a task on from an attempt that has ended, and tells its owner if need be.
fn conclude(id: Id, end: &End, lifecycle: &mut Lifecycle, now: Now) {
    if end.outcome == Outcome::Preempted {
        lifecycle.set(id, lifecycle.entering(id, State::Waiting, now));
        return lifecycle.unsettle(id);
    }
    let (old, requirements) = (lifecycle.progress(id), lifecycle.candidate(id).requirements);
    let state = match end.outcome {
        Outcome::Success => State::Succeeded,
        _ if old.cancelling || end.outcome == Outcome::Cancelled => State::Cancelled,
        _ if old.failures < requirements.retries => State::Waiting,
        _ => State::Failed,
    };
    let mut new = Progress { cancelling: false, ..lifecycle.entering(id, state, now) };
    if matches!(state, State::Succeeded | State::Cancelled) {
        return lifecycle.set(id, new);
    }
    new.failures = old.failures.saturating_add(1);
    let (topic, mut detail) = describe(end);
    if state == State::Waiting {
        let doubled = requirements.backoff.scaled(2f64.powi(old.failures.min(64) as i32));
        let backoff = doubled.min(LONGEST_BACKOFF.max(requirements.backoff));
        new.since = now.steady + backoff;
        detail += &format!(", and is tried again in {backoff}");
        lifecycle.unsettle(id);
    }
    lifecycle.set(id, new);
    if state == State::Failed || topic != Topic::Failed {
        lifecycle.notify(id, topic, detail, now);
    }
}

fn describe(end: &End) -> (Topic, String) {
    match (end.outcome, end.exit_code, end.signal) {
        (Outcome::Cap, ..) => (Topic::Cap, format!("was killed by its cap after {}", end.ran.rounded())),
        (Outcome::Memory, ..) => (Topic::Memory, "was killed for using more memory than it stated".into()),
        (Outcome::Lost, ..) => (Topic::Lost, "was lost: the machine or the runner died under it".into()),
        (Outcome::Spawn, ..) => (Topic::Failed, format!("could not start: {}", end.message.as_deref().unwrap_or(""))),
        (Outcome::Leftovers, ..) => (Topic::Failed, "left processes that were cut off at their work".into()),
        (Outcome::Signal, _, Some(signal)) => (Topic::Failed, format!("was killed by signal {signal}")),
        (_, Some(status), _) => (Topic::Failed, format!("failed with exit status {status}")),
        _ => (Topic::Failed, "failed".into()),
    }
}
