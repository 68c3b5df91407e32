//! The delay that earlier tasks have had by now, which a task that comes to depend on them need not bear.

use rustc_hash::FxHashMap;

use super::{graph::SEARCH_BOUND, lifecycle::Lifecycle};
use crate::model::{Dependency, Id, Span, State, Time};

/// It remembers what it has worked out, so that asking about every task of a job takes linear time.
pub struct Delays<'a> {
    life: &'a Lifecycle,
    now: Time,
    known: FxHashMap<Id, Span>,
    /// How many more tasks' dependencies it looks into.
    room: usize,
}

impl<'a> Delays<'a> {
    pub fn new(life: &'a Lifecycle, now: Time) -> Self {
        Self { life, now, known: FxHashMap::default(), room: SEARCH_BOUND }
    }

    /// A task, or the kept tasks of a job, each with its delay.
    pub fn of(&mut self, id: Id) -> Vec<(Id, Span)> {
        let ids = self.life.tasks.job(id).map_or(id.0..=id.0, |entry| entry.job.tasks());
        self.room += ids.clone().count();
        ids.map(Id).filter_map(|task| Some((task, self.delay(task)?))).collect()
    }

    /// Counting what its unfinished dependencies have passed down so far.
    fn delay(&mut self, id: Id) -> Option<Span> {
        let Lifecycle { tasks, graph, .. } = self.life;
        let mut stack = vec![(id, false)];
        while let Some((task, looked_into)) = stack.pop() {
            let Some(entry) = tasks.get(task).filter(|_| !self.known.contains_key(&task)) else { continue };
            let parents = if entry.progress.state == State::Waiting { graph.parents(task) } else { &[] };
            if !looked_into && !parents.is_empty() && self.room > 0 {
                self.room -= 1;
                stack.push((task, true));
                stack.extend(parents.iter().map(|edge| (edge.task, false)));
            } else {
                let passed_down = |edge: &Dependency| Some(*self.known.get(&edge.task)? - edge.excused);
                let worst = parents.iter().filter_map(passed_down).fold(entry.progress.delay_at(self.now), Span::max);
                self.known.insert(task, worst);
            }
        }
        self.known.get(&id).copied()
    }
}
