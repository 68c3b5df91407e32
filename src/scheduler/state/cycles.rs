//! Keeping cycles out of the dependencies between submissions. A submission is a job, or a task outside any job.
//!
//! A submission can name only older ones, which rules cycles out. But a replacement hands an old job's dependents to a
//! newer job, and from then on it takes a search.

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;

use super::{Lifecycle, tasks::Tasks};
use crate::model::{Dependency, Id};

/// A summary of the edges that leave their submission, by which a search crosses a job without looking at its tasks.
#[derive(Default)]
pub struct OuterEdges {
    /// For a job and an id outside it, how many of the job's tasks depend on that id.
    of_jobs: BTreeMap<(Id, Id), i64>,
    /// For a submission, how many of its edges lead to a newer one.
    forward: BTreeMap<Id, i64>,
}

impl OuterEdges {
    /// Counts a task's edges in, with a `change` of 1, or out, with -1.
    pub fn count(&mut self, task: Id, parents: &[Dependency], change: i64, tasks: &Tasks) {
        let own = tasks.span(tasks.submission(task));
        let submission = Id(*own.start());
        for parent in parents.iter().map(|edge| edge.task).filter(|parent| !own.contains(&parent.0)) {
            if submission != task {
                add(&mut self.of_jobs, (submission, parent), change);
            }
            if parent > submission {
                add(&mut self.forward, submission, change);
            }
        }
    }
}

fn add<K: Ord + Copy>(counts: &mut BTreeMap<K, i64>, key: K, change: i64) {
    let count = counts.entry(key).or_default();
    *count += change;
    if *count == 0 {
        counts.remove(&key);
    }
}

/// The first of `candidates` that is part of the submission `target`, or depends on it however indirectly.
///
/// A job that is being stored or replaced may yet gain edges, so it counts as depending on `target`.
pub fn find_dependent(candidates: impl IntoIterator<Item = Id>, target: Id, lifecycle: &Lifecycle) -> Option<Id> {
    let Lifecycle { tasks, graph, replaced, .. } = lifecycle;
    let OuterEdges { of_jobs, forward } = &graph.outer_edges;
    // From a submission older than this, every path leads to still older ones.
    let oldest = forward.keys().next().copied().into_iter().chain(replaced.min().map(Id)).fold(target, Id::min);
    let mut seen = FxHashSet::default();
    candidates.into_iter().find(|candidate| {
        let mut stack = vec![*candidate];
        while let Some(id) = stack.pop().map(|id| tasks.submission(id)) {
            if id < oldest || !seen.insert(id) {
                continue;
            }
            if id == target || replaced.contains(id.0) || tasks.jobs.get(&id).is_some_and(|job| job.filling) {
                return true;
            }
            stack.extend(graph.parents(id).iter().map(|edge| edge.task));
            stack.extend(of_jobs.range((id, Id(0))..=(id, Id(u64::MAX))).map(|((_, parent), _)| *parent));
        }
        false
    })
}
