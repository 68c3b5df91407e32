//! Dependencies: which tasks wait for which, and the tolerance that they pass on.

use std::collections::{VecDeque, vec_deque};

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::tasks::Tasks;
use crate::model::{Cpus, Dependency, Id, NAMED_TASKS, Span, State, Time};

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
    /// Of one dependency in this state. One that has been removed is no obstacle.
    fn of(state: Option<State>, any: bool) -> Self {
        let open = state.is_some_and(|state| !state.has_ended());
        let failed = !open && !any && state.is_some_and(|state| state != State::Succeeded);
        Self { open: open.into(), failed: failed.into() }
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
    /// Only where it is shorter than the task's own.
    inherited: FxHashMap<Id, Span>,
    /// Tasks whose tolerance their dependencies have yet to hear of.
    bequests: IndexSet<Id, FxBuildHasher>,
    /// Tasks whose inherited tolerance may have lapsed.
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

    pub fn inherited(&self, id: Id) -> Option<Span> {
        self.inherited.get(&id).copied()
    }

    /// Notes a task's dependencies, which count for nothing until `link`.
    pub fn declare(&mut self, id: Id, parents: Vec<Dependency>) {
        if !parents.is_empty() {
            self.dependents.insert(id, Dependent { parents: parents.into(), obstacles: Obstacles::default() });
        }
    }

    pub fn link(&mut self, id: Id, tasks: &Tasks) {
        let Some(Dependent { parents, obstacles }) = self.dependents.get_mut(&id) else { return };
        for edge in parents {
            let state = tasks.state(edge.task);
            obstacles.replace(Obstacles::default(), Obstacles::of(state, edge.any));
            // Success is final, so nothing more would ever travel along the edge.
            if state.is_some_and(|state| state != State::Succeeded) {
                self.children.entry(edge.task).or_default().push_back(Dependency { task: id, ..*edge });
            }
        }
        self.bequests.insert(id);
    }

    /// For an edit.
    pub fn relink(&mut self, id: Id, parents: Vec<Dependency>, tasks: &Tasks) {
        self.reconsider(id);
        if self.parents(id) != parents {
            for edge in self.dependents.remove(&id).into_iter().flat_map(|dependent| dependent.parents) {
                // An edit of many takes them much as they came, so each is near the front.
                if let Some(place) = self.children(edge.task).position(|child| child.task == id) {
                    self.children.entry(edge.task).and_modify(|children| _ = children.remove(place));
                }
            }
            self.declare(id, parents);
            self.link(id, tasks);
        }
        self.reviews.insert(id);
    }

    pub fn forget(&mut self, id: Id) {
        self.dependents.remove(&id);
        self.children.remove(&id);
        self.inherited.remove(&id);
    }

    /// A task changed state, or was removed. `affected` is called with each child that may now be in the wrong state.
    pub fn moved(&mut self, id: Id, old: State, new: Option<State>, mut affected: impl FnMut(Id)) {
        if Obstacles::of(Some(old), false) == Obstacles::of(new, false) {
            return;
        }
        for edge in self.children.get(&id).into_iter().flatten() {
            let Some(Dependent { obstacles, .. }) = self.dependents.get_mut(&edge.task) else { continue };
            let clear = |obstacles: &Obstacles| (obstacles.open == 0, obstacles.failed == 0);
            let before = clear(obstacles);
            obstacles.replace(Obstacles::of(Some(old), edge.any), Obstacles::of(new, edge.any));
            if clear(obstacles) != before {
                affected(edge.task);
            }
        }
        match new {
            Some(State::Succeeded) => _ = self.children.remove(&id),
            Some(state) if !state.has_ended() && self.children.contains_key(&id) => _ = self.reviews.insert(id),
            _ => {}
        }
        self.inherited.remove(&id);
    }

    /// When a task that may start from `earliest` had its last dependency end, and how much later that was than on an
    /// empty machine.
    pub fn readiness(&self, id: Id, earliest: Time, tasks: &Tasks) -> (Time, Span) {
        let (mut actual, mut ideal) = (earliest, earliest);
        for edge in self.parents(id) {
            let Some(parent) = tasks.get(edge.task).map(|entry| entry.progress) else { continue };
            actual = actual.max(parent.since);
            ideal = ideal.max(parent.since - (parent.delay - edge.excused));
        }
        (actual, actual - ideal)
    }

    /// The nearest failed and cancelled tasks that block this one, or the furthest blocked one that a bounded search
    /// finds.
    pub fn blockers(&self, id: Id, tasks: &Tasks) -> Vec<Id> {
        let (mut found, mut blocked) = (Vec::new(), IndexSet::<_, FxBuildHasher>::from_iter([id]));
        for next in 0.. {
            let Some(&task) = blocked.get_index(next) else { break };
            for parent in self.parents(task).iter().filter(|edge| !edge.any).map(|edge| edge.task) {
                match tasks.state(parent) {
                    Some(State::Failed | State::Cancelled) if !found.contains(&parent) => found.push(parent),
                    Some(State::Blocked) if blocked.len() < SEARCH_BOUND => _ = blocked.insert(parent),
                    _ => {}
                }
                if found.len() == NAMED_TASKS {
                    return found;
                }
            }
        }
        if found.is_empty() { Vec::from_iter(blocked.pop()) } else { found }
    }

    /// The tolerance that a task passes on has changed, or it has begun or ceased to wait.
    pub fn reconsider(&mut self, id: Id) {
        let Some(dependent) = self.dependents.get(&id).filter(|dependent| dependent.obstacles.open > 0) else { return };
        let heirs = dependent.parents.iter().map(|edge| edge.task).filter(|parent| self.inherited.contains_key(parent));
        self.reviews.extend(heirs);
        self.bequests.insert(id);
    }

    pub fn is_settled(&self) -> bool {
        self.bequests.is_empty() && self.reviews.is_empty()
    }

    /// One step in passing tolerances up the graph. `changed` is called with each task that inherits differently.
    /// The latest task goes first, so that a chain is walked once.
    pub fn inherit(&mut self, tasks: &Tasks, mut changed: impl FnMut(Id, Option<Span>)) {
        if let Some(id) = self.bequests.pop() {
            let Some(tolerance) = self.passed_on(id, tasks) else { return };
            for edge in self.dependents.get(&id).into_iter().flat_map(|dependent| &dependent.parents) {
                let offered = tolerance + edge.excused - self.crowding(edge.task, id, tasks);
                let open = tasks.state(edge.task).is_some_and(|state| !state.has_ended());
                if open && self.tolerance(edge.task, tasks).is_none_or(|present| offered < present) {
                    self.inherited.insert(edge.task, offered);
                    self.bequests.insert(edge.task);
                    changed(edge.task, Some(offered));
                }
            }
        } else if let Some(id) = self.reviews.pop() {
            let Some(entry) = tasks.get(id).filter(|entry| !entry.progress.state.has_ended()) else { return };
            let present = self.inherited(id);
            let offers = self.children(id).rev();
            let offer = |edge: &Dependency| {
                Some(self.passed_on(edge.task, tasks)? + edge.excused - self.crowding(id, edge.task, tasks))
            };
            let offers = offers.filter_map(offer);
            let offers = offers.filter(|offer| entry.terms.within.is_none_or(|own| *offer < own));
            if offers.clone().any(|offer| Some(offer) == present) {
                return;
            }
            let shortest = offers.min();
            if shortest != present {
                _ = shortest.map_or(self.inherited.remove(&id), |shortest| self.inherited.insert(id, shortest));
                self.reconsider(id);
                changed(id, shortest);
            }
        }
    }

    /// How long the last of a task's dependents would queue behind the others, were all like `child`. They share its
    /// tolerance, so it must leave them that much.
    fn crowding(&self, parent: Id, child: Id, tasks: &Tasks) -> Span {
        const MARGIN: f64 = 1.5;
        let Some(child) = tasks.get(child).filter(|_| self.cpus > 0.0) else { return Span::ZERO };
        let part = (child.terms.cpus.map_or(1.0, Cpus::count) / self.cpus).min(1.0);
        let waves = (self.children(parent).len() as f64 * part).ceil();
        child.path.scaled((waves - 1.0).max(0.0) * MARGIN)
    }

    /// What is passed on depends on the budget, which recovery does not know yet.
    pub fn set_cpus(&mut self, cpus: f64) {
        if std::mem::replace(&mut self.cpus, cpus) == 0.0 && cpus > 0.0 {
            let crowds = self.children.values().filter(|children| children.len() > 1);
            let mut children = Vec::from_iter(crowds.flatten().map(|edge| edge.task));
            children.sort_unstable();
            self.bequests.extend(children);
        }
    }

    fn tolerance(&self, id: Id, tasks: &Tasks) -> Option<Span> {
        self.inherited(id).into_iter().chain(tasks.get(id)?.terms.within).min()
    }

    fn passed_on(&self, id: Id, tasks: &Tasks) -> Option<Span> {
        let progress = tasks.get(id).map(|entry| entry.progress).filter(|progress| progress.state == State::Waiting)?;
        Some(self.tolerance(id, tasks)? - progress.delay)
    }
}
