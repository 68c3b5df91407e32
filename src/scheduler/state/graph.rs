//! Dependencies: which tasks wait for which, and the tolerance that they pass on.
//!
//! A child is a task. A parent is a task or a whole job, so depending on a job of any size is one edge.

use std::{
    collections::{VecDeque, vec_deque},
    ops::RangeInclusive,
};

use indexmap::IndexSet;
use roaring::RoaringTreemap;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{cycles::OuterEdges, tasks::Tasks};
use crate::model::{Cpus, Dependency, Duration, Id, NAMED_TASKS, State, SteadyTime};

/// How many tasks a search up the graph visits.
pub const SEARCH_BOUND: usize = 256;

/// What stands between a task and the queue.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Obstacles {
    /// Dependencies that have not ended.
    pub open: u32,
    /// Dependencies that had to succeed, and ended otherwise.
    pub failed: u32,
}

impl Obstacles {
    /// What a task or a job is to a dependent that needs it to succeed. A job can be both open and failed. What has
    /// been removed is no obstacle: see `removal`.
    pub fn of(id: Id, tasks: &Tasks) -> Self {
        let of_job = || {
            let entry = tasks.jobs.get(&id)?;
            let ended = entry.counts.total() - entry.counts.unfinished();
            let failed = entry.job.incomplete || ended > entry.counts[State::Succeeded];
            Some(Self { open: entry.ended().is_none().into(), failed: failed.into() })
        };
        tasks.state(id).map(Self::of_task).or_else(of_job).unwrap_or_default()
    }

    pub fn of_task(state: State) -> Self {
        Self { open: (!state.has_ended()).into(), failed: (state.has_ended() && state != State::Succeeded).into() }
    }

    fn through(self, edge: &Dependency) -> Self {
        if edge.any { Self { failed: 0, ..self } } else { self }
    }

    fn replace(&mut self, old: Self, new: Self) {
        *self = Self { open: self.open + new.open - old.open, failed: self.failed + new.failed - old.failed };
    }
}

struct Dependent {
    parents: Box<[Dependency]>,
    obstacles: Obstacles,
}

#[derive(Default)]
pub struct Graph {
    dependents: FxHashMap<Id, Dependent>,
    /// Each edge again, under its parent and naming its child. Those of removed children are skipped when met.
    children: FxHashMap<Id, VecDeque<Dependency>>,
    pub outer_edges: OuterEdges,
    /// How many edges have been followed so far, by which a `StepBudget` measures work.
    pub edges_followed: usize,
    /// For a job, and for a task where it is shorter than the task's own.
    inherited: FxHashMap<Id, Duration>,
    /// What tasks and jobs get from the running task that submitted them.
    offers: FxHashMap<Id, Duration>,
    /// Tasks whose tolerance their dependencies have yet to hear of.
    to_propagate: IndexSet<Id, FxBuildHasher>,
    /// Tasks that have yet to hear of a change in what their job inherits.
    members: RoaringTreemap,
    /// Tasks and jobs whose inherited tolerance may have lapsed.
    reviews: IndexSet<Id, FxBuildHasher>,
    /// The budget that dependents will share; zero until it is known.
    cpus: f64,
}

impl Graph {
    pub fn parents(&self, id: Id) -> &[Dependency] {
        self.dependents.get(&id).map_or(&[], |dependent| &dependent.parents)
    }

    pub fn children(&self, id: Id) -> vec_deque::Iter<'_, Dependency> {
        self.children.get(&id).map(VecDeque::iter).unwrap_or_default()
    }

    pub fn obstacles(&self, id: Id) -> Obstacles {
        self.dependents.get(&id).map(|dependent| dependent.obstacles).unwrap_or_default()
    }

    pub fn inherited(&self, id: Id) -> Option<Duration> {
        self.inherited.get(&id).copied()
    }

    /// Notes a task's dependencies, which count for nothing until `link`.
    pub fn declare(&mut self, id: Id, parents: Vec<Dependency>) {
        if !parents.is_empty() {
            self.dependents.insert(id, Dependent { parents: parents.into(), obstacles: Obstacles::default() });
        }
    }

    /// The tasks that have declared a dependency on any of these ids. It looks at every edge, so it is for recovery.
    pub fn declared_on(&self, ids: &RangeInclusive<u64>) -> Vec<Id> {
        let depends = |dependent: &Dependent| dependent.parents.iter().any(|edge| ids.contains(&edge.task.0));
        let found = self.dependents.iter().filter(|(_, dependent)| depends(dependent));
        let mut found = Vec::from_iter(found.map(|(id, _)| *id));
        found.sort_unstable();
        found
    }

    pub fn link(&mut self, id: Id, tasks: &Tasks) {
        let Some(Dependent { parents, obstacles }) = self.dependents.get_mut(&id) else { return };
        self.edges_followed += parents.len();
        self.outer_edges.count(id, parents, 1, tasks);
        for edge in parents {
            let parent = Obstacles::of(edge.task, tasks);
            obstacles.replace(Obstacles::default(), parent.through(edge));
            // Success is final, so nothing more would ever travel along the edge.
            if parent != Obstacles::default() {
                self.children.entry(edge.task).or_default().push_back(Dependency { task: id, ..*edge });
            }
        }
        self.to_propagate.insert(id);
    }

    /// Takes away a task's dependencies, and returns them.
    pub fn unlink(&mut self, id: Id, tasks: &Tasks) -> Box<[Dependency]> {
        let parents = self.dependents.remove(&id).map(|dependent| dependent.parents).unwrap_or_default();
        self.edges_followed += parents.len();
        self.outer_edges.count(id, &parents, -1, tasks);
        parents
    }

    /// Gives a task other dependencies.
    pub fn relink(&mut self, id: Id, parents: Vec<Dependency>, tasks: &Tasks) {
        self.reconsider(id);
        for edge in self.unlink(id, tasks) {
            // An edit of many takes them much as they came, so each is near the front.
            if let Some(place) = self.children(edge.task).position(|child| child.task == id) {
                self.edges_followed += place;
                self.children.entry(edge.task).and_modify(|children| _ = children.remove(place));
            }
        }
        self.declare(id, parents);
        self.link(id, tasks);
    }

    /// For a parent that is being removed. The child hears no more of it.
    pub fn pop_child(&mut self, parent: Id) -> Option<Dependency> {
        self.children.get_mut(&parent)?.pop_front()
    }

    /// For a job, or for a task that is not linked.
    pub fn forget(&mut self, id: Id) {
        self.dependents.remove(&id);
        self.children.remove(&id);
        self.inherited.remove(&id);
    }

    /// A task or a job changed state. `affected` is called with each child that may now be in the wrong state.
    pub fn moved(&mut self, id: Id, old: Obstacles, new: Obstacles, mut affected: impl FnMut(Id)) {
        if old == new {
            return;
        }
        self.edges_followed += self.children(id).len();
        for edge in self.children.get(&id).into_iter().flatten() {
            let Some(Dependent { obstacles, .. }) = self.dependents.get_mut(&edge.task) else { continue };
            let clear = |obstacles: &Obstacles| (obstacles.open == 0, obstacles.failed == 0);
            let before = clear(obstacles);
            obstacles.replace(old.through(edge), new.through(edge));
            if clear(obstacles) != before {
                affected(edge.task);
            }
        }
        if new == Obstacles::default() {
            self.children.remove(&id);
        }
        if new.open == 0 {
            self.inherited.remove(&id);
        } else if old.open == 0 && (self.children.contains_key(&id) || !self.inherited.is_empty()) {
            self.reviews.insert(id);
        }
    }

    /// When a task that may start from `earliest` had its last dependency end, and how much later that was than on an
    /// empty machine.
    pub fn readiness(&mut self, id: Id, earliest: SteadyTime, tasks: &Tasks) -> (SteadyTime, Duration) {
        self.edges_followed += self.parents(id).len();
        let (mut actual, mut ideal) = (earliest, earliest);
        for edge in self.parents(id) {
            let Some(ended) = tasks.ended_at(edge.task) else { continue };
            let delay = match tasks.get(edge.task) {
                Some(entry) => entry.progress.delay,
                None => ended - tasks.jobs[&edge.task].undelayed_end,
            };
            actual = actual.max(ended);
            ideal = ideal.max(ended - (delay - edge.prior_delay));
        }
        (actual, actual - ideal)
    }

    /// A few of the tasks that this one waits for, and how many there are.
    pub fn awaited(&self, id: Id, tasks: &Tasks) -> (Vec<Id>, u32) {
        let unfinished = |parent: Id| match tasks.jobs.get(&parent) {
            Some(entry) => entry.counts.unfinished() as u32,
            None => Obstacles::of(parent, tasks).open,
        };
        let parents = || self.parents(id).iter().map(|edge| edge.task);
        let states = [State::Running, State::Paused, State::Queued, State::Held, State::Waiting];
        let named = parents().flat_map(|parent| in_states(parent, &states, tasks)).take(NAMED_TASKS);
        (named.collect(), parents().map(unfinished).fold(0, u32::saturating_add))
    }

    /// The nearest failed and cancelled tasks that block this one, or the furthest blocked one that a bounded search
    /// finds.
    pub fn blockers(&self, id: Id, tasks: &Tasks) -> Vec<Id> {
        let (mut found, mut blocked) = (Vec::new(), IndexSet::<_, FxBuildHasher>::from_iter([id]));
        let mut parents_seen = 0;
        for next in 0.. {
            let Some(&task) = blocked.get_index(next).filter(|_| parents_seen < SEARCH_BOUND) else { break };
            let failed = |edge: &&Dependency| Obstacles::of(edge.task, tasks).through(edge).failed > 0;
            for parent in self.parents(task).iter().filter(failed).take(SEARCH_BOUND).map(|edge| edge.task) {
                parents_seen += 1;
                blocked.extend(in_states(parent, &[State::Blocked], tasks).take(NAMED_TASKS));
                for blocker in in_states(parent, &[State::Failed, State::Cancelled], tasks) {
                    if !found.contains(&blocker) {
                        found.push(blocker);
                    }
                    if found.len() == NAMED_TASKS {
                        return found;
                    }
                }
            }
        }
        if found.is_empty() { Vec::from_iter(blocked.pop()) } else { found }
    }

    /// A task's own tolerance may have changed.
    pub fn review(&mut self, id: Id) {
        self.reconsider(id);
        self.reviews.insert(id);
    }

    /// Gives a task or a job a tolerance to inherit from outside the graph, or takes that back.
    pub fn offer(&mut self, id: Id, tolerance: Option<Duration>) {
        _ = match tolerance {
            Some(tolerance) => self.offers.insert(id, tolerance),
            None => self.offers.remove(&id),
        };
        self.reviews.insert(id);
    }

    /// The tolerance that a task passes on has changed, or it has begun or ceased to wait.
    pub fn reconsider(&mut self, id: Id) {
        let Some(dependent) = self.dependents.get(&id).filter(|dependent| dependent.obstacles.open > 0) else { return };
        let heirs = dependent.parents.iter().map(|edge| edge.task).filter(|parent| self.inherited.contains_key(parent));
        self.reviews.extend(heirs);
        self.edges_followed += dependent.parents.len();
        self.to_propagate.insert(id);
    }

    pub fn is_settled(&self) -> bool {
        self.to_propagate.is_empty() && self.members.is_empty() && self.reviews.is_empty()
    }

    /// One step in passing tolerances up the graph. `changed` is called with each task that inherits differently.
    /// The latest task goes first, so that a chain is walked once.
    pub fn inherit(&mut self, tasks: &Tasks, mut changed: impl FnMut(Id, Option<Duration>)) {
        if let Some(id) = self.to_propagate.pop() {
            let Some(tolerance) = self.passed_on(id, tasks) else { return };
            self.edges_followed += self.parents(id).len();
            for edge in self.dependents.get(&id).into_iter().flat_map(|dependent| &dependent.parents) {
                let offered = tolerance + edge.prior_delay - self.crowding(edge.task, id, tasks);
                let open = Obstacles::of(edge.task, tasks).open > 0;
                if open && self.tolerance(edge.task, tasks).is_none_or(|present| offered < present) {
                    self.inherited.insert(edge.task, offered);
                    self.to_propagate.insert(edge.task);
                    self.members.insert_range(tasks.members(edge.task));
                    changed(edge.task, Some(offered));
                }
            }
        } else if let Some(id) = self.pop_member().or_else(|| self.reviews.pop()) {
            if Obstacles::of(id, tasks).open == 0 {
                return;
            }
            let shortest = self.shortest_offer(id, tasks);
            if shortest != self.inherited(id) {
                _ = shortest.map_or(self.inherited.remove(&id), |shortest| self.inherited.insert(id, shortest));
                self.reconsider(id);
                self.members.insert_range(tasks.members(id));
                changed(id, shortest);
            }
        }
    }

    fn pop_member(&mut self) -> Option<Id> {
        self.members.max().inspect(|last| _ = self.members.remove(*last)).map(Id)
    }

    /// The shortest tolerance that a task or a job gets from its children or its job, if that is shorter than its own.
    fn shortest_offer(&mut self, id: Id, tasks: &Tasks) -> Option<Duration> {
        let (present, entry) = (self.inherited(id), tasks.get(id));
        let is_shorter =
            |offer: &Duration| entry.and_then(|entry| entry.requirements.within).is_none_or(|own| *offer < own);
        let from_job = entry.and_then(|entry| self.inherited(entry.job(id)?));
        let mut shortest = from_job.or(self.offers.get(&id).copied()).filter(is_shorter);
        let mut followed = 0;
        for edge in self.children(id).rev() {
            // A child that offers less than the present has said so itself, through `to_propagate`.
            if present.is_some() && shortest.is_some_and(|shortest| Some(shortest) <= present) {
                break;
            }
            let offer = self.passed_on(edge.task, tasks);
            let offer = offer.map(|tolerance| tolerance + edge.prior_delay - self.crowding(id, edge.task, tasks));
            shortest = shortest.into_iter().chain(offer.filter(is_shorter)).min();
            followed += 1;
        }
        self.edges_followed += followed;
        shortest
    }

    /// How long the last of a task's dependents would queue behind the others, were all like `child`. They share its
    /// tolerance, so it must leave them that much.
    fn crowding(&self, parent: Id, child: Id, tasks: &Tasks) -> Duration {
        const MARGIN: f64 = 1.5;
        let Some(child) = tasks.get(child).filter(|_| self.cpus > 0.0) else { return Duration::ZERO };
        let part = (child.requirements.cpus.map_or(1.0, Cpus::count) / self.cpus).min(1.0);
        let waves = (self.children(parent).len() as f64 * part).ceil();
        child.path.scaled((waves - 1.0).max(0.0) * MARGIN)
    }

    /// What is passed on depends on the budget, which recovery does not know yet.
    pub fn set_cpus(&mut self, cpus: f64) {
        if std::mem::replace(&mut self.cpus, cpus) == 0.0 && cpus > 0.0 {
            let crowds = self.children.values().filter(|children| children.len() > 1);
            let mut children = Vec::from_iter(crowds.flatten().map(|edge| edge.task));
            children.sort_unstable();
            self.to_propagate.extend(children);
        }
    }

    fn tolerance(&self, id: Id, tasks: &Tasks) -> Option<Duration> {
        self.inherited(id).into_iter().chain(tasks.get(id).and_then(|entry| entry.requirements.within)).min()
    }

    fn passed_on(&self, id: Id, tasks: &Tasks) -> Option<Duration> {
        let progress = tasks.get(id).map(|entry| entry.progress).filter(|progress| progress.state == State::Waiting)?;
        Some(self.tolerance(id, tasks)? - progress.delay)
    }
}

/// A parent that is a task in one of these states or, for a job, those of its tasks that are.
fn in_states<'a>(parent: Id, states: &'a [State], tasks: &'a Tasks) -> impl Iterator<Item = Id> + 'a {
    let itself = tasks.state(parent).filter(|state| states.contains(state)).map(|_| parent);
    itself.into_iter().chain(states.iter().flat_map(move |state| tasks.of_job(parent, *state)))
}
