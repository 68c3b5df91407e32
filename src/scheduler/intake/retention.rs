//! Removing what finished long ago, or is too much to keep.

use roaring::RoaringTreemap;

use crate::{
    model::{Duration, Id, Now, Selection, State, SteadyTime},
    scheduler::{
        CHUNK,
        state::{
            Lifecycle,
            budget::StepBudget,
            removal,
            tasks::{OwnerTasks, Tasks},
        },
    },
};

/// Past this many finished tasks, successes go early.
const MOST_KEPT: u64 = 1_000_000;
/// So that a million failures do not have every new success removed before its owner has seen it.
const SUCCESSES_SPARED: u64 = 100_000;

pub fn next_due(keep: Duration, tasks: &Tasks) -> Option<SteadyTime> {
    // A little late, so that tasks are removed in batches.
    let slack = keep.scaled(0.1).clamp(Duration::SECOND, Duration::MINUTE);
    tasks.ended.first().map(|(ended, _)| *ended + keep + slack)
}

pub fn is_over_limit(tasks: &Tasks) -> bool {
    surplus(tasks).is_some()
}

/// Returns whether there may be more to remove at once.
pub fn step(keep: Duration, lifecycle: &mut Lifecycle, now: Now) -> bool {
    let mut doomed = Vec::new();
    for &(_, id) in lifecycle.tasks.ended.iter().take_while(|(ended, _)| *ended + keep <= now.steady) {
        match lifecycle.tasks.job(id) {
            Some(_) => {
                let (tasks, _) = lifecycle.tasks.select(&Selection { ids: vec![id], ..Selection::default() });
                // From the last, since removing a failure before its dependents would cost a write for each of them.
                doomed.extend(tasks.iter().rev().take(CHUNK - doomed.len()));
            }
            None => doomed.push(id.0),
        }
        if doomed.len() == CHUNK {
            break;
        }
    }
    if doomed.is_empty() {
        doomed.extend(surplus(&lifecycle.tasks).into_iter().flatten().take(CHUNK));
    }
    let mut budget = StepBudget::new(&lifecycle.graph);
    let mut remove =
        |id| lifecycle.is_pinned(id) || (budget.take(&lifecycle.graph) && removal::remove(id, lifecycle, now));
    !doomed.iter().all(|id| remove(Id(*id))) || doomed.len() == CHUNK
}

/// The successes that may go early, if too many tasks have finished.
fn surplus(tasks: &Tasks) -> Option<RoaringTreemap> {
    if tasks.counts.total() - tasks.counts.unfinished() < MOST_KEPT + CHUNK as u64 {
        return None;
    }
    let (successes, _) = tasks.select(&Selection { states: vec![State::Succeeded], ..Selection::default() });
    busiest_owners(successes, tasks.owners.values())
}

/// Of these successes, those of the owner who has most finished tasks, unless they are few enough to be spared.
fn busiest_owners<'a>(
    successes: RoaringTreemap,
    owners: impl Iterator<Item = &'a OwnerTasks>,
) -> Option<RoaringTreemap> {
    let (finished, owned) =
        owners.map(|owned| (owned.tasks.len() - owned.unfinished, owned)).max_by_key(|(n, _)| *n)?;
    Some(successes & &owned.tasks).filter(|theirs| theirs.len() > SUCCESSES_SPARED.min(finished / 10))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_owners_million_failures_cost_no_other_owner_a_success() {
        let ids = |range| {
            let mut ids = RoaringTreemap::new();
            ids.insert_range(range);
            ids
        };
        let owners = [0..1_000_000, 1_000_000..1_200_000].map(|range| OwnerTasks { tasks: ids(range), unfinished: 0 });
        assert_eq!(busiest_owners(ids(999_000..1_200_000), owners.iter()), None);
        assert_eq!(busiest_owners(ids(850_000..1_200_000), owners.iter()), Some(ids(850_000..1_000_000)));
    }
}
