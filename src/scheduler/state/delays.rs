//! The delay that earlier tasks have had by now, which a task that comes to depend on them need not bear.

use rustc_hash::FxHashMap;

use super::{Lifecycle, graph::SEARCH_BOUND};
use crate::model::{Dependency, Duration, Id, State, SteadyTime};

/// A job's delay is the worst among a sample of its unfinished tasks: this many in each state, the oldest first.
const SAMPLE: usize = 16;

/// It remembers what it has worked out, so that asking about many tasks takes linear time.
pub struct Delays<'a> {
    lifecycle: &'a Lifecycle,
    now: SteadyTime,
    known: FxHashMap<Id, Duration>,
    /// How many more tasks' dependencies it looks into.
    searches_left: usize,
}

impl<'a> Delays<'a> {
    pub fn new(lifecycle: &'a Lifecycle, now: SteadyTime) -> Self {
        Self { lifecycle, now, known: FxHashMap::default(), searches_left: SEARCH_BOUND }
    }

    /// Of a task or a job, counting what its unfinished dependencies have passed down so far.
    pub fn of(&mut self, id: Id) -> Duration {
        self.searches_left += 1;
        let mut stack = vec![(id, false)];
        while let Some((next, looked_into)) = stack.pop() {
            if self.known.contains_key(&next) {
                continue;
            }
            let sources = self.sources(next);
            if !looked_into && !sources.is_empty() && self.searches_left > 0 {
                self.searches_left -= 1;
                stack.push((next, true));
                stack.extend(sources.iter().map(|edge| (edge.task, false)));
            } else {
                let own =
                    self.lifecycle.tasks.get(next).map_or(Duration::ZERO, |entry| entry.progress.delay_at(self.now));
                let passed_down = |edge: &Dependency| Some(*self.known.get(&edge.task)? - edge.prior_delay);
                self.known.insert(next, sources.iter().filter_map(passed_down).fold(own, Duration::max));
            }
        }
        self.known[&id]
    }

    /// Where a waiting task, or a job, gets its delay from.
    fn sources(&self, id: Id) -> Vec<Dependency> {
        let Lifecycle { tasks, graph, .. } = self.lifecycle;
        match tasks.state(id) {
            Some(State::Waiting) => graph.parents(id).iter().take(SEARCH_BOUND).copied().collect(),
            Some(_) => Vec::new(),
            None => {
                let unfinished = State::ALL.into_iter().filter(|state| !state.has_ended());
                let sample = unfinished.flat_map(|state| tasks.of_job(id, state).take(SAMPLE));
                sample.map(|task| Dependency { task, any: false, prior_delay: Duration::ZERO }).collect()
            }
        }
    }
}
