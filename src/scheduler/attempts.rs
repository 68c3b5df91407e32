//! Attempts under way: starting them, taking their results, and agreeing with a runner on what has happened.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    lifecycle::Lifecycle,
    output::{Action, Tally},
};
use crate::model::{
    Attempt, AttemptId, Change, End, Id, Incarnation, Node, Now, Outcome, Placement, Progress, Span, State, Time,
    Topic, Wall,
};

const LONGEST_BACKOFF: Span = Span::HOUR;

/// What a runner knows when it connects.
#[derive(Clone, Debug, Default)]
pub struct RunnerState {
    pub incarnation: Incarnation,
    /// Its predecessors that exited cleanly.
    pub clean: Vec<Incarnation>,
    pub running: Vec<AttemptId>,
    /// Each with the time that it started.
    pub finished: Vec<(AttemptId, Wall, End)>,
}

#[derive(Default)]
pub struct Attempts {
    active: BTreeMap<Id, Attempt>,
    connected: BTreeMap<Node, Incarnation>,
    /// When each attempt with a `lost_after` on a silent node is given up.
    deadlines: BTreeSet<(Time, AttemptId, Node)>,
}

impl Attempts {
    pub fn restore(&mut self, attempt: Option<Box<Attempt>>) {
        self.active.extend(attempt.map(|attempt| (attempt.id.task, *attempt)));
    }

    pub fn restored(&mut self, life: &mut Lifecycle, now: Now) {
        for attempt in self.active.values() {
            let id = attempt.id.task;
            let started = now.steady_of(attempt.started_at).min(now.steady);
            let paused = life.progress(id).state == State::Paused;
            life.policy.adopt(life.candidate(id), attempt.placement.clone(), started, paused);
        }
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

    pub fn went_silent(&mut self, node: &Node, life: &mut Lifecycle, now: Now) {
        for Attempt { id, .. } in self.active.values().filter(|attempt| attempt.placement.node == *node) {
            let lost_after = life.candidate(id.task).terms.lost_after;
            self.deadlines.extend(lost_after.map(|patience| (now.steady + patience, *id, node.clone())));
            life.tell(id.task, Topic::Silent, format!("is on node {node}, which has gone silent"), now);
        }
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.deadlines.first().map(|(time, ..)| *time)
    }

    pub fn give_up_overdue(&mut self, life: &mut Lifecycle, now: Now) {
        while self.next_deadline().is_some_and(|deadline| deadline <= now.steady) {
            let (_, id, _) = self.deadlines.pop_first().expect("it was just seen");
            self.finish(id, None, End::bare(now.wall, Outcome::Lost), life, now);
        }
    }

    pub fn start(&mut self, id: Id, placement: Placement, life: &mut Lifecycle, now: Now) {
        let Progress { queue, since, .. } = life.progress(id);
        life.out.act(Action::Count(Tally::Started(queue, now.steady - since)));
        let mut progress = life.entering(id, State::Running, now);
        progress.attempts += 1;
        life.set(id, progress);
        let id = AttemptId { task: id, number: progress.attempts, admitted: now.wall };
        let incarnation = self.connected[&placement.node];
        let attempt = Attempt::new(id, incarnation, placement, now.wall);
        life.out.change(Change::Attempt(attempt.clone().into()));
        life.out.act(Action::Start(attempt.clone().into()));
        self.active.insert(id.task, attempt);
    }

    /// Undoes the start of an attempt that never had a process. Its task is queued again, and spends no retry.
    fn take_back(&mut self, id: AttemptId, life: &mut Lifecycle, now: Now) {
        self.active.remove(&id.task);
        life.policy.finish(id.task, &End::bare(now.wall, Outcome::Cancelled), now);
        life.out.change(Change::RemoveAttempt(id));
        let progress = match life.progress(id.task) {
            Progress { cancelling: true, .. } => life.entering(id.task, State::Cancelled, now),
            running => Progress { state: State::Waiting, ..running },
        };
        life.set(id.task, Progress { attempts: id.number - 1, cancelling: false, ..progress });
        life.unsettle(id.task);
    }

    pub fn pause(&self, id: Id, paused: bool, life: &mut Lifecycle, now: Now) {
        life.set(id, life.entering(id, if paused { State::Paused } else { State::Running }, now));
        self.signal(id, life);
    }

    pub fn cancel(&self, id: Id, life: &mut Lifecycle) {
        life.set(id, Progress { cancelling: true, ..life.progress(id) });
        self.signal(id, life);
    }

    /// Tells the runner what the attempt should be doing.
    fn signal(&self, id: Id, life: &mut Lifecycle) {
        let attempt = &self.active[&id];
        let action = match life.progress(id) {
            Progress { cancelling: true, .. } => Action::Cancel,
            Progress { state: State::Paused, .. } => Action::Pause,
            _ => Action::Resume,
        };
        life.out.act(action(attempt.placement.node.clone(), attempt.id));
    }

    pub fn finish(&mut self, id: AttemptId, started_at: Option<Wall>, end: End, life: &mut Lifecycle, now: Now) {
        if self.active.get(&id.task).is_none_or(|attempt| attempt.id != id) {
            return;
        }
        let attempt = self.active.remove(&id.task).expect("it was just found");
        life.policy.finish(id.task, &end, now);
        life.out.act(Action::Count(Tally::Finished(end.outcome, end.ran)));
        if end.outcome != Outcome::Spawn || !move_elsewhere(id.task, &attempt.placement.node, &end, life, now) {
            conclude(id.task, &end, life, now);
        }
        let started_at = started_at.unwrap_or(attempt.started_at);
        life.out.change(Change::Attempt(Attempt { started_at, end: Some(end), ..attempt }.into()));
    }

    pub fn reconcile(&mut self, node: Node, runner: RunnerState, life: &mut Lifecycle, now: Now) {
        self.connected.insert(node.clone(), runner.incarnation);
        self.deadlines.retain(|(.., silent)| *silent != node);
        let running: BTreeSet<_> = runner.running.iter().copied().collect();
        // Such a runner would know of every attempt that it started.
        let remembers = |incarnation| incarnation == runner.incarnation || runner.clean.contains(&incarnation);
        for (id, started_at, end) in runner.finished {
            self.finish(id, Some(started_at), end, life, now);
        }
        let here = self.active.values().filter(|attempt| attempt.placement.node == node);
        for (id, incarnation) in Vec::from_iter(here.map(|attempt| (attempt.id, attempt.incarnation))) {
            if running.contains(&id) {
                self.signal(id.task, life);
            } else if remembers(incarnation) {
                self.take_back(id, life, now);
            } else {
                self.finish(id, None, End::bare(now.wall, Outcome::Lost), life, now);
            }
        }
        for stray in running.into_iter().filter(|id| self.active.get(&id.task).is_none_or(|ours| ours.id != *id)) {
            life.out.act(Action::Cancel(node.clone(), stray));
        }
    }
}

/// Queues a task that could not start on `node` for the other nodes, since the fault may be that node's own, such as
/// a missing mount. Nothing ran, so no retry is spent. Returns false once every node has been tried.
fn move_elsewhere(id: Id, node: &Node, end: &End, life: &mut Lifecycle, now: Now) -> bool {
    life.avoided.entry(id).or_default().push(node.clone());
    if life.progress(id).cancelling || !life.policy.has_other_node(&life.candidate(id)) {
        life.avoided.remove(&id);
        return false;
    }
    life.set(id, life.entering(id, State::Waiting, now));
    life.unsettle(id);
    let cause = end.message.as_deref().unwrap_or_default();
    life.tell(id, Topic::Moved, format!("could not start on node {node}, and goes to another: {cause}"), now);
    true
}

/// Moves a task on from an attempt that has ended, and tells its owner if need be.
fn conclude(id: Id, end: &End, life: &mut Lifecycle, now: Now) {
    let (old, terms) = (life.progress(id), life.candidate(id).terms);
    let state = match end.outcome {
        Outcome::Success => State::Succeeded,
        _ if old.cancelling || end.outcome == Outcome::Cancelled => State::Cancelled,
        _ if old.failures < terms.retries => State::Waiting,
        _ => State::Failed,
    };
    let mut new = Progress { cancelling: false, ..life.entering(id, state, now) };
    if matches!(state, State::Succeeded | State::Cancelled) {
        return life.set(id, new);
    }
    new.failures = old.failures.saturating_add(1);
    let (topic, mut detail) = describe(end);
    if state == State::Waiting {
        let doubled = terms.backoff.scaled(2f64.powi(old.failures.min(64) as i32));
        let backoff = doubled.min(LONGEST_BACKOFF.max(terms.backoff));
        new.since = now.steady + backoff;
        detail += &format!(", and is tried again in {backoff}");
        life.unsettle(id);
    }
    life.set(id, new);
    if state == State::Failed || topic != Topic::Failed {
        life.tell(id, topic, detail, now);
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
