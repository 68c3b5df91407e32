//! A task's way through its states. Every change of state goes through `set`, which keeps the table, the graph, the
//! policy and the store in step.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use roaring::RoaringTreemap;

use super::{
    CHUNK,
    graph::Graph,
    output::{Action, Output, Tally},
    policy::{Candidate, Policy},
    tasks::Tasks,
    timers::{Due, Timers},
};
use crate::model::{
    AttemptId, Change, Dependency, End, Id, Node, Notice, Now, Outcome, Outline, Owner, Progress, Queue, Settings,
    Span, State, Terms, Time, Topic,
};

pub struct Lifecycle {
    pub tasks: Tasks,
    pub graph: Graph,
    pub timers: Timers,
    pub policy: Policy,
    pub out: Output,
    /// Tasks that a bulk order has yet to reach. They are neither queued nor started meanwhile.
    pub ordered: RoaringTreemap,
    /// The tasks of jobs that are on their way in, and those that they depend on. They are not removed meanwhile.
    pub pinned: RoaringTreemap,
    /// Jobs of schedules that have ended since the schedules last looked.
    pub ended_runs: Vec<(Owner, String)>,
    /// The nodes on which each task could not start. A restart forgets them, which costs one more try on each.
    pub avoided: BTreeMap<Id, Vec<Node>>,
    /// Tasks that may be in the wrong one of waiting, queued and blocked.
    unsettled: VecDeque<Id>,
}

impl Lifecycle {
    pub fn new(settings: Arc<Settings>) -> Self {
        Self {
            tasks: Tasks::default(),
            graph: Graph::default(),
            timers: Timers::default(),
            policy: Policy::new(settings),
            out: Output::default(),
            ordered: RoaringTreemap::new(),
            pinned: RoaringTreemap::new(),
            ended_runs: Vec::new(),
            avoided: BTreeMap::new(),
            unsettled: VecDeque::new(),
        }
    }

    pub fn progress(&self, id: Id) -> Progress {
        self.tasks.get(id).expect("only known tasks are moved").progress
    }

    /// Takes in a task whose dependencies are all in the table.
    pub fn add(&mut self, outline: Outline, progress: Option<Progress>, now: Now) {
        let id = outline.id;
        self.restore(outline, progress, now);
        self.tasks.index(id);
        self.graph.link(id, &self.tasks);
        // It comes from an export, and what blocked it has been removed: see `remove`.
        if self.progress(id).state == State::Blocked && self.graph.obstacles(id).failed == 0 {
            self.enter(id, State::Cancelled, now);
        }
        self.settle(id, now);
    }

    /// The first of three steps that take in many tasks in any order. One that was queued waits again, from the same
    /// moment, so that one rule decides what is queued.
    pub fn restore(&mut self, outline: Outline, progress: Option<Progress>, now: Now) {
        let queue = self.policy.queue_for(&outline.terms, outline.periodic);
        let mut progress = progress.unwrap_or(Progress::new(outline.submitted.steady, queue));
        if progress.state == State::Queued {
            progress.state = State::Waiting;
        }
        match outline.at {
            Some(at) if at > now.wall => self.timers.set_at(outline.id, Some(at)),
            Some(at) if progress.state == State::Waiting => progress.since = progress.since.max(now.steady_of(at)),
            _ => {}
        }
        self.tasks.put(&outline, progress);
        self.graph.declare(outline.id, outline.after);
    }

    pub fn link_restored(&mut self) {
        for id in self.tasks.ids() {
            self.tasks.index(id);
            self.graph.link(id, &self.tasks);
        }
        for job in Vec::from_iter(self.tasks.jobs.keys().copied()) {
            self.tasks.filled(job);
        }
    }

    pub fn settle_restored(&mut self, now: Now) {
        for id in self.tasks.ids() {
            self.settle(id, now);
        }
        while !self.is_settled() {
            self.advance(now);
        }
    }

    pub fn is_settled(&self) -> bool {
        self.unsettled.is_empty() && self.graph.is_settled()
    }

    pub fn next_wake(&self, now: Now) -> Option<Time> {
        let unsettled = (!self.is_settled()).then_some(now.steady);
        [unsettled, self.timers.next(now), self.policy.next_wake()].into_iter().flatten().min()
    }

    /// A bounded step in following up on time that has passed and on tasks that have moved.
    pub fn advance(&mut self, now: Now) {
        for _ in 0..CHUNK {
            match self.timers.pop_due(now) {
                Some(Due::At(id)) if self.tasks.state(id) == Some(State::Waiting) => {
                    let progress = self.progress(id);
                    self.set(id, Progress { since: progress.since.max(now.steady), ..progress });
                    self.settle(id, now);
                }
                Some(Due::At(id) | Due::Backoff(id)) => self.settle(id, now),
                None => break,
            }
        }
        for _ in 0..CHUNK {
            let Some(id) = self.unsettled.pop_front() else { break };
            self.settle(id, now);
        }
        let Self { graph, tasks, policy, .. } = self;
        graph.set_cpus(policy.cpus());
        for _ in 0..CHUNK {
            if graph.is_settled() {
                break;
            }
            graph.inherit(tasks, |id, inherited| {
                if tasks.state(id).is_some_and(|state| state == State::Queued || state.is_active()) {
                    policy.inherit(id, inherited, now);
                }
            });
        }
    }

    /// Has `settle` called for the task in the next pass.
    pub fn unsettle(&mut self, id: Id) {
        self.unsettled.push_back(id);
    }

    /// Puts a task that is waiting, queued or blocked into the one of those states that it belongs in.
    pub fn settle(&mut self, id: Id, now: Now) {
        let Some(state @ (State::Waiting | State::Queued | State::Blocked)) = self.tasks.state(id) else { return };
        let obstacles = self.graph.obstacles(id);
        let waits = obstacles.open > 0 || self.timers.at(id).is_some();
        match state {
            State::Blocked if obstacles.failed > 0 => return,
            _ if obstacles.failed > 0 => return self.enter(id, State::Blocked, now),
            State::Queued if !waits => return,
            State::Waiting => {}
            _ => self.enter(id, State::Waiting, now),
        }
        if waits || self.ordered.contains(id.0) {
            return;
        }
        match self.progress(id).since {
            later if later > now.steady => self.timers.set_backoff(id, later),
            _ => self.enqueue(id, now),
        }
    }

    fn enqueue(&mut self, id: Id, now: Now) {
        let entry = self.tasks.get(id).expect("only known tasks are moved");
        if let Err(fault) = self.policy.fits(&entry.owner, &entry.terms) {
            return self.hold_unfit(id, &fault, now);
        }
        let old = entry.progress;
        let (since, passed_down) = self.graph.readiness(id, old.since, &self.tasks);
        let queue = self.policy.queue_for(&entry.terms, entry.periodic);
        let new = Progress { state: State::Queued, queue, since, delay: old.delay + passed_down, ..old };
        // Recovery queues a waiting task from its `since`, so there is mostly nothing to store.
        if (new.since, new.delay) == (old.since, old.delay) {
            self.tasks.update(id, new)
        } else {
            self.set(id, new)
        }
        self.policy.enqueue(self.candidate(id), now);
    }

    pub fn candidate(&self, id: Id) -> Candidate {
        let entry = self.tasks.get(id).expect("only known tasks are moved");
        let Progress { since, delay, late, warned, .. } = entry.progress;
        Candidate {
            id,
            job: entry.job(id),
            owner: entry.owner.clone(),
            terms: match self.avoided.get(&id) {
                Some(nodes) => Arc::new(Terms { avoid: nodes.clone(), ..Terms::clone(&entry.terms) }),
                None => entry.terms.clone(),
            },
            kind: entry.kind,
            path: entry.path,
            since,
            delay,
            inherited: self.graph.inherited(id),
            late,
            warned,
            pausable: entry.terms.is_pausable(entry.periodic),
        }
    }

    /// A task's progress on entering a state now. A backoff outlasts a hold.
    pub fn entering(&self, id: Id, state: State, now: Now) -> Progress {
        let old = self.progress(id);
        let since = if state.has_ended() { now.steady } else { old.since.max(now.steady) };
        Progress { state, since, delay: old.delay_at(now.steady), ..old }
    }

    /// Moves a task that has no attempt under way.
    pub fn enter(&mut self, id: Id, state: State, now: Now) {
        if self.progress(id).state == State::Queued {
            self.policy.withdraw(id);
        }
        self.set(id, self.entering(id, state, now));
    }

    /// Has a task that the policy has admitted wait for its bulk order instead. Taking all the tasks of such an order
    /// out of the queues when it is given would hold the loop for long.
    pub fn turn_back(&mut self, id: Id, now: Now) {
        self.policy.finish(id, &End::bare(now.wall, Outcome::Cancelled), now);
        self.set(id, self.entering(id, State::Waiting, now));
    }

    /// Gives a failed or cancelled task a new start, with all its retries and all its tolerance.
    pub fn revive(&mut self, id: Id, now: Now) {
        let old = self.progress(id);
        self.set(id, Progress { attempts: old.attempts, ..Progress::new(now.steady, old.queue) });
        self.unsettle(id);
    }

    pub fn set(&mut self, id: Id, new: Progress) {
        let entry = self.tasks.get(id).expect("only known tasks are moved");
        let (old, job) = (entry.progress.state, entry.job(id));
        self.tasks.update(id, new);
        self.out.change(Change::Progress(id, new));
        self.graph.moved(id, old, Some(new.state), |child| self.unsettled.push_back(child));
        if (old == State::Waiting) != (new.state == State::Waiting) {
            self.graph.reconsider(id);
        }
        if new.state.has_ended() && !old.has_ended() {
            self.avoided.remove(&id);
            self.out.act(Action::Ended(id));
            job.inspect(|job| self.announce_if_ended(*job));
        }
    }

    pub fn announce_if_ended(&mut self, job: Id) {
        let Some(entry) = self.tasks.job(job).filter(|entry| entry.ended().is_some()) else { return };
        self.out.act(Action::Ended(job));
        let schedule = entry.job.name.as_ref().filter(|_| entry.job.periodic);
        self.ended_runs.extend(schedule.map(|name| (entry.job.owner.clone(), name.clone())));
    }

    /// Removes a task that has no attempt under way, and its job if that is then empty. Unless it succeeded, whatever
    /// needed it to is cancelled, since nothing would be left to say that it is blocked.
    pub fn remove(&mut self, id: Id, now: Now) {
        let is_open = !self.progress(id).state.has_ended();
        if is_open {
            self.enter(id, State::Cancelled, now);
        }
        for Dependency { task: child, any, .. } in Vec::from_iter(self.graph.children(id).copied()) {
            match self.tasks.state(child) {
                Some(State::Waiting | State::Held | State::Blocked) if !any => self.enter(child, State::Cancelled, now),
                // Nor would anything say that it has had to wait until now.
                Some(State::Waiting) if is_open => self.enter(child, State::Waiting, now),
                _ => {}
            }
        }
        let entry = self.tasks.remove(id);
        self.graph.moved(id, entry.progress.state, None, |_| {});
        self.graph.forget(id);
        self.timers.forget(id);
        self.out.change(Change::RemoveTask(id));
        if entry.progress.attempts > 0 {
            self.out.act(Action::RemoveLogs(AttemptId { task: id, number: entry.progress.attempts }));
        }
        entry.job(id).inspect(|job| self.remove_if_empty(*job));
    }

    pub fn remove_if_empty(&mut self, job: Id) {
        if self.tasks.job(job).is_some_and(|entry| entry.counts.total() == 0) {
            self.tasks.remove_job(job);
            self.out.change(Change::RemoveJob(job));
        }
    }

    /// It is not stored: aging finds it again after a restart.
    pub fn promote(&mut self, id: Id) {
        self.tasks.update(id, Progress { queue: Queue::Urgent, ..self.progress(id) });
        self.out.act(Action::Count(Tally::Promoted));
    }

    pub fn mark_late(&mut self, id: Id, now: Now) {
        self.set(id, Progress { late: true, ..self.progress(id) });
        self.out.act(Action::Count(Tally::Late));
        let within = self.tasks.get(id).and_then(|entry| entry.terms.within).unwrap_or(Span::ZERO);
        self.tell(
            id,
            Topic::Late,
            format!("is late: its tolerance of {within} has run out, and it will still run"),
            now,
        );
    }

    pub fn warn(&mut self, id: Id, now: Now) {
        let progress = Progress { warned: true, ..self.progress(id) };
        self.set(id, progress);
        let (topic, detail) = match self.tasks.get(id).and_then(|entry| entry.terms.within) {
            Some(within) => (Topic::AtRisk, format!("is expected to miss its tolerance of {within}")),
            None => (Topic::Waiting, format!("has been queued for {}", (now.steady - progress.since).rounded())),
        };
        self.tell(id, topic, detail, now);
    }

    /// For a task that the policy does not have, or has dropped.
    pub fn hold_unfit(&mut self, id: Id, fault: &str, now: Now) {
        self.set(id, self.entering(id, State::Held, now));
        self.tell(id, Topic::Held, format!("is held: it {fault}"), now);
    }

    pub fn tell(&mut self, id: Id, topic: Topic, detail: String, now: Now) {
        let entry = self.tasks.get(id).expect("only known tasks are told of");
        let (owner, job) = (entry.owner.clone(), entry.job(id));
        let run = job.and_then(|job| self.tasks.jobs.get(&job)).filter(|entry| entry.job.periodic);
        let schedule = run.and_then(|entry| entry.job.name.clone());
        let notice = Notice { at: now.wall, owner, topic, task: Some(id), job, schedule, detail };
        self.out.act(Action::Tell(notice.into()));
    }
}
