//! Removing what finished long ago, or is too much to keep.

use roaring::RoaringTreemap;

use super::{CHUNK, budget::Budget, lifecycle::Lifecycle, removal, tasks::Tasks};
use crate::model::{Id, Now, Selection, Span, State, Time};

/// Past this many finished tasks, successes go early.
const MOST_KEPT: u64 = 1_000_000;
/// So that a million failures do not have every new success removed before its owner has seen it.
const SUCCESSES_SPARED: u64 = 100_000;

pub fn next_due(keep: Span, tasks: &Tasks) -> Option<Time> {
    // A little late, so that tasks are removed in batches.
    let slack = keep.scaled(0.1).clamp(Span::SECOND, Span::MINUTE);
    tasks.ended.first().map(|(ended, _)| *ended + keep + slack)
}

pub fn is_over_limit(tasks: &Tasks) -> bool {
    let finished = tasks.counts.total() - tasks.counts.unfinished();
    finished >= MOST_KEPT + CHUNK as u64 && tasks.counts[State::Succeeded] > SUCCESSES_SPARED
}

/// Returns whether there may be more to remove at once.
pub fn step(keep: Span, life: &mut Lifecycle, now: Now) -> bool {
    let mut doomed = Vec::new();
    for &(_, id) in life.tasks.ended.iter().take_while(|(ended, _)| *ended + keep <= now.steady) {
        match life.tasks.job(id) {
            Some(_) => {
                let (tasks, _) = life.tasks.select(&Selection { ids: vec![id], ..Selection::default() });
                // From the last, since removing a failure before its dependents would cost a write for each of them.
                doomed.extend(tasks.iter().rev().take(CHUNK - doomed.len()));
            }
            None => doomed.push(id.0),
        }
        if doomed.len() == CHUNK {
            break;
        }
    }
    if doomed.is_empty() && is_over_limit(&life.tasks) {
        doomed.extend(busiest_owners_successes(&life.tasks).iter().take(CHUNK));
    }
    let mut budget = Budget::new(&life.graph);
    let mut remove = |id| life.is_pinned(id) || (budget.take(&life.graph) && removal::remove(id, life, now));
    !doomed.iter().all(|id| remove(Id(*id))) || doomed.len() == CHUNK
}

fn busiest_owners_successes(tasks: &Tasks) -> RoaringTreemap {
    let (successes, _) = tasks.select(&Selection { states: vec![State::Succeeded], ..Selection::default() });
    let owned = tasks.owners.values().map(|holdings| &holdings.tasks);
    owned.max_by_key(|owned| owned.intersection_len(&successes)).map(|owned| owned & &successes).unwrap_or_default()
}
