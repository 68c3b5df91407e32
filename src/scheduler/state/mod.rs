//! A task's way through its states. Every change of state goes through `set`, which keeps the table, the graph, the
//! planner and the store in step.

pub mod budget;
pub mod cycles;
pub mod delays;
pub mod graph;
pub mod id_map;
pub mod removal;
pub mod tasks;
pub mod timers;
pub mod waits;

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use roaring::RoaringTreemap;

use self::{
    budget::StepBudget,
    graph::{Graph, Obstacles},
    removal::lose_dependency,
    tasks::Tasks,
    timers::{Due, Timers},
    waits::Waits,
};
use super::{
    output::{Action, Metric, Output},
    planner::{Candidate, Planner},
};
use crate::model::{
    Change, Dependency, Duration, Id, Job, Node, Notice, Now, Owner, Progress, Queue, Requirements, Settings, State,
    SteadyTime, TaskHeader, Topic,
};

pub struct Lifecycle {
    pub tasks: Tasks,
    pub graph: Graph,
    pub timers: Timers,
    pub waits: Waits,
    pub planner: Planner,
    pub out: Output,
    /// Tasks that a bulk operation has yet to reach. They are neither queued nor started meanwhile.
    pub awaiting_operation: RoaringTreemap,
    /// Jobs that are being replaced, and their tasks. Only the replacement removes them, and none starts.
    pub replaced: RoaringTreemap,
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
            waits: Waits::default(),
            planner: Planner::new(settings),
            out: Output::default(),
            awaiting_operation: RoaringTreemap::new(),
            replaced: RoaringTreemap::new(),
            pinned: RoaringTreemap::new(),
            ended_runs: Vec::new(),
            avoided: BTreeMap::new(),
            unsettled: VecDeque::new(),
        }
    }

    pub fn progress(&self, id: Id) -> Progress {
        self.tasks.get(id).expect("only known tasks are moved").progress
    }

    /// Whether a task is kept from starting until some bulk work has reached it.
    pub fn is_suspended(&self, id: Id) -> bool {
        self.awaiting_operation.contains(id.0) || self.replaced.contains(id.0)
    }

    /// Whether a task is kept from being removed until a large submission is all in.
    pub fn is_pinned(&self, id: Id) -> bool {
        self.pinned.contains(id.0) || self.replaced.contains(id.0)
    }

    /// Takes in a task whose dependencies are all in the table.
    pub fn add(&mut self, header: TaskHeader, progress: Option<Progress>, now: Now) {
        let id = header.id;
        self.restore(header, progress, now);
        self.tasks.index(id);
        self.graph.link(id, &self.tasks);
        // It comes from an export, and a dependency is missing here.
        let progress = self.progress(id);
        if progress.has_lost_dependency() || (progress.state == State::Blocked && self.graph.obstacles(id).failed == 0)
        {
            lose_dependency(id, self, now);
        }
        self.settle(id, now);
    }

    /// The first of three steps that take in many tasks in any order. One that was queued waits again, from the same
    /// moment, so that one rule decides what is queued.
    pub fn restore(&mut self, header: TaskHeader, progress: Option<Progress>, now: Now) {
        let queue = self.planner.queue_for(&header.requirements, header.periodic);
        let mut progress = progress.unwrap_or(Progress::new(header.submitted.steady, queue));
        if progress.state == State::Queued {
            progress.state = State::Waiting;
        }
        match header.at {
            Some(at) if at > now.wall => self.timers.set_at(header.id, Some(at)),
            Some(at) if progress.state == State::Waiting => progress.since = progress.since.max(now.steady_of(at)),
            _ => {}
        }
        if let Some(parent) = header.parent.filter(|_| !progress.state.has_ended()) {
            self.waits.children.add(header.job.unwrap_or(header.id), parent);
        }
        self.tasks.put(&header, progress);
        self.graph.declare(header.id, header.after);
    }

    pub fn link_restored(&mut self) {
        let ids = self.tasks.ids();
        ids.iter().for_each(|id| self.tasks.index(*id));
        for job in Vec::from_iter(self.tasks.jobs.keys().copied()) {
            self.tasks.filled(job);
        }
        for id in ids {
            self.graph.link(id, &self.tasks);
            self.infer_lost_dependency(id);
        }
    }

    /// Under store format 1, the only trace of a lost dependency is that it is missing, and that its dependent was
    /// cancelled before it had started.
    fn infer_lost_dependency(&mut self, id: Id) {
        let progress = self.progress(id);
        if progress.lost_dependency.is_none() {
            let is_missing = |edge: &Dependency| !edge.any && self.tasks.owner(edge.task).is_none();
            let never_ran = progress.state == State::Cancelled && progress.attempts == 0;
            let lost_dependency = Some(never_ran && self.graph.parents(id).iter().any(is_missing));
            self.tasks.update(id, Progress { lost_dependency, ..progress });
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

    pub fn next_wake(&self, now: Now) -> Option<SteadyTime> {
        let unsettled = (!self.is_settled()).then_some(now.steady);
        [unsettled, self.timers.next(now), self.planner.next_wake(now.steady)].into_iter().flatten().min()
    }

    /// A bounded step in following up on time that has passed and on tasks that have moved.
    pub fn advance(&mut self, now: Now) {
        let mut budget = StepBudget::new(&self.graph);
        while budget.take(&self.graph) {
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
        let mut budget = StepBudget::new(&self.graph);
        while budget.take(&self.graph) {
            let Some(id) = self.unsettled.pop_front() else { break };
            self.settle(id, now);
        }
        let Self { graph, tasks, planner, .. } = self;
        graph.set_cpus(planner.cpus());
        let mut budget = StepBudget::new(graph);
        while !graph.is_settled() && budget.take(graph) {
            graph.inherit(tasks, |id, inherited| {
                if tasks.state(id).is_some_and(|state| state == State::Queued || state.is_active()) {
                    planner.inherit(id, inherited, now);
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
        let is_blocked = obstacles.failed > 0 || self.progress(id).has_lost_dependency();
        match state {
            State::Blocked if is_blocked => return,
            _ if is_blocked => return self.enter(id, State::Blocked, now),
            State::Queued if !waits => return,
            State::Waiting => {}
            _ => self.enter(id, State::Waiting, now),
        }
        if waits || self.is_suspended(id) {
            return;
        }
        match self.progress(id).since {
            later if later > now.steady => self.timers.set_backoff(id, later),
            _ => self.enqueue(id, now),
        }
    }

    fn enqueue(&mut self, id: Id, now: Now) {
        let entry = self.tasks.get(id).expect("only known tasks are moved");
        if let Err(fault) = self.planner.fits(&entry.owner, &entry.requirements) {
            return self.hold_unfit(id, &fault, now);
        }
        let old = entry.progress;
        let (since, passed_down) = self.graph.readiness(id, old.since, &self.tasks);
        let queue = self.planner.queue_for(&entry.requirements, entry.periodic);
        let new = Progress { state: State::Queued, queue, since, delay: old.delay + passed_down, ..old };
        // Recovery queues a waiting task from its `since`, so there is mostly nothing to store.
        if (new.since, new.delay) == (old.since, old.delay) {
            self.tasks.update(id, new)
        } else {
            self.set(id, new)
        }
        self.planner.enqueue(self.candidate(id), now);
    }

    pub fn candidate(&self, id: Id) -> Candidate {
        let entry = self.tasks.get(id).expect("only known tasks are moved");
        let Progress { since, delay, late, warned, .. } = entry.progress;
        Candidate {
            id,
            job: entry.job(id),
            owner: entry.owner.clone(),
            requirements: match (self.avoided.get(&id), self.waits.children.extra_priority(id, &self.tasks)) {
                (None, 0) => entry.requirements.clone(),
                (nodes, extra) => Arc::new(Requirements {
                    avoid: nodes.cloned().unwrap_or_default(),
                    priority: entry.requirements.priority.saturating_add(extra),
                    ..Requirements::clone(&entry.requirements)
                }),
            },
            history_key: entry.history_key,
            path: entry.path,
            since,
            delay,
            inherited: self.graph.inherited(id),
            late,
            warned,
            periodic: entry.periodic,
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
            self.planner.withdraw(id);
        }
        self.set(id, self.entering(id, state, now));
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
        let old_job = job.filter(|_| old.has_ended() || new.state.has_ended());
        let old_job = old_job.map(|job| (job, Obstacles::of(job, &self.tasks)));
        self.tasks.update(id, new);
        self.out.change(Change::Progress(id, new));
        self.moved(id, Obstacles::of_task(old));
        old_job.inspect(|(job, old)| self.moved(*job, *old));
        if (old == State::Waiting) != (new.state == State::Waiting) {
            self.graph.reconsider(id);
        }
        if new.state.has_ended() && !old.has_ended() {
            self.avoided.remove(&id);
            self.out.act(Action::Ended(id));
            job.inspect(|job| self.announce_if_ended(*job));
        }
    }

    /// Tells the dependents of a task or a job, which was this much of an obstacle to them, that it has changed.
    fn moved(&mut self, id: Id, old: Obstacles) {
        self.graph.moved(id, old, Obstacles::of(id, &self.tasks), |child| self.unsettled.push_back(child));
    }

    /// All of a job's tasks are in the table now.
    pub fn filled(&mut self, job: Id) {
        let old = Obstacles::of(job, &self.tasks);
        self.tasks.filled(job);
        self.moved(job, old);
        self.announce_if_ended(job);
    }

    /// Changes a job's record, and stores it.
    pub fn update_job(&mut self, id: Id, change: impl FnOnce(&mut Job)) {
        let job = &mut self.tasks.jobs.get_mut(&id).expect("only known jobs are changed").job;
        change(job);
        self.out.change(Change::Job(job.clone()));
    }

    fn announce_if_ended(&mut self, job: Id) {
        let Some(entry) = self.tasks.job(job).filter(|entry| entry.ended().is_some()) else { return };
        self.out.act(Action::Ended(job));
        let schedule = entry.job.name.as_ref().filter(|_| entry.job.periodic);
        self.ended_runs.extend(schedule.map(|name| (entry.job.owner.clone(), name.clone())));
    }

    /// It is not stored: aging finds it again after a restart.
    pub fn promote(&mut self, id: Id) {
        self.tasks.update(id, Progress { queue: Queue::Urgent, ..self.progress(id) });
        self.out.act(Action::Count(Metric::Promoted));
    }

    pub fn mark_late(&mut self, id: Id, now: Now) {
        self.set(id, Progress { late: true, ..self.progress(id) });
        self.out.act(Action::Count(Metric::Late));
        let within = self.tasks.get(id).and_then(|entry| entry.requirements.within).unwrap_or(Duration::ZERO);
        self.notify(
            id,
            Topic::Late,
            format!("is late: its tolerance of {within} has run out, and it will still run"),
            now,
        );
    }

    pub fn warn(&mut self, id: Id, now: Now) {
        let progress = Progress { warned: true, ..self.progress(id) };
        self.set(id, progress);
        let (topic, detail) = match self.tasks.get(id).and_then(|entry| entry.requirements.within) {
            Some(within) => (Topic::AtRisk, format!("is expected to miss its tolerance of {within}")),
            None => (Topic::Waiting, format!("has been queued for {}", (now.steady - progress.since).rounded())),
        };
        self.notify(id, topic, detail, now);
    }

    pub fn notify_crowded(&mut self, id: Id, now: Now) {
        let detail = "is paused until there is memory for it; with `--memory` it would wait in the queue instead";
        self.notify(id, Topic::Crowded, detail.into(), now);
    }

    /// For a task that the planner does not have, or has dropped.
    pub fn hold_unfit(&mut self, id: Id, fault: &str, now: Now) {
        self.set(id, self.entering(id, State::Held, now));
        self.notify(id, Topic::Held, format!("is held: it {fault}"), now);
    }

    pub fn notify(&mut self, id: Id, topic: Topic, detail: String, now: Now) {
        let entry = self.tasks.get(id).expect("only known tasks are told of");
        let (owner, job) = (entry.owner.clone(), entry.job(id));
        let run = job.and_then(|job| self.tasks.jobs.get(&job)).filter(|entry| entry.job.periodic);
        let schedule = run.and_then(|entry| entry.job.name.clone());
        let notice = Notice { at: now.wall, owner, topic, task: Some(id), job, schedule, detail };
        self.out.act(Action::Notify(notice.into()));
    }
}
