//! Finding the waits that can never end. Lending frees only CPUs: a waiting task keeps its memory, resources and locks.

use std::{collections::BTreeSet, sync::Arc};

use indexmap::IndexSet;
use itertools::Itertools;
use rustc_hash::FxBuildHasher;

use crate::{
    model::{Id, State},
    scheduler::state::Lifecycle,
};

/// How many edges a search follows. What lies beyond is found by a later search, once the work before it has ended.
const SEARCH_BOUND: usize = 4096;

pub enum Deadlock {
    /// What the task waits for is the task itself, or waits for it in turn.
    Cycle,
    /// `task` cannot start while these waiting tasks hold `what`, such as "1 gpu".
    Blocked { task: Id, what: String, holders: Vec<Id> },
}

/// Why a running task would wait for these tasks and jobs for ever, if it would.
pub fn find(waiter: Id, awaited: &[Id], lifecycle: &Lifecycle) -> Option<Deadlock> {
    let needed = needed_by(awaited, lifecycle);
    if needed.contains(&waiter) {
        return Some(Deadlock::Cycle);
    }
    let blocked = |holders: &[Id]| {
        let (task, what) = first_blocked(&needed, holders, lifecycle)?;
        Some(Deadlock::Blocked { task, what, holders: holders.into() })
    };
    if let Some(alone) = blocked(&[waiter]) {
        return Some(alone);
    }
    // Suppose that all of the owner's waiting tasks are stuck, and strike off those that could go on even so.
    let Lifecycle { tasks, waits, .. } = lifecycle;
    let waiters = waits.requests.keys().map(|(id, _)| *id).chain(waits.pipelines.lenders()).chain([waiter]);
    let is_fellow = |id: &Id| tasks.owner(*id) == tasks.owner(waiter) && tasks.state(*id).is_some_and(State::is_active);
    let mut stuck = Vec::from_iter(BTreeSet::from_iter(waiters.filter(is_fellow)));
    loop {
        let deadlock = blocked(&stuck)?;
        let is_stuck =
            |id: &Id| *id == waiter || first_blocked(&needed_by(&[*id], lifecycle), &stuck, lifecycle).is_some();
        match Vec::from_iter(stuck.iter().copied().filter(is_stuck)) {
            fewer if fewer.len() < stuck.len() => stuck = fewer,
            _ => return Some(deadlock),
        }
    }
}

type Needed = IndexSet<Id, FxBuildHasher>;

/// These tasks and jobs, and all that must end before they can.
fn needed_by(awaited: &[Id], Lifecycle { tasks, graph, waits, planner, .. }: &Lifecycle) -> Needed {
    let mut needed = Needed::from_iter(awaited.iter().copied().take(SEARCH_BOUND));
    let (mut next, mut edges_left) = (0, SEARCH_BOUND);
    while let Some(&id) = needed.get_index(next).filter(|_| edges_left > 0) {
        let direct: Vec<_> = match tasks.state(id) {
            None => {
                let states = [State::Running, State::Paused, State::Queued, State::Held, State::Waiting];
                states.into_iter().flat_map(|state| tasks.of_job(id, state)).take(edges_left).collect()
            }
            Some(state) if state.is_active() => {
                let own = waits.requests.range((id, 0)..=(id, u64::MAX));
                let endless = own.filter(|(_, wait)| !wait.has_timeout).flat_map(|(_, wait)| &wait.awaited);
                endless.copied().chain(waits.pipelines.awaited(id, tasks)).take(edges_left).collect()
            }
            Some(state) if state.has_ended() => Vec::new(),
            Some(State::Queued) => planner.first_in_line(id).into_iter().take(edges_left).collect(),
            Some(_) => graph.parents(id).iter().map(|edge| edge.task).take(edges_left).collect(),
        };
        (next, edges_left) = (next + 1, edges_left - direct.len());
        needed.extend(direct);
    }
    needed
}

/// A task that cannot start while `holders` run, and what they hold that it needs.
fn first_blocked(
    needed: &Needed,
    holders: &[Id],
    Lifecycle { tasks, planner, .. }: &Lifecycle,
) -> Option<(Id, String)> {
    let entries = needed.iter().filter_map(|id| Some((*id, tasks.get(*id)?)));
    entries
        .filter(|(_, entry)| !entry.progress.state.is_active() && !entry.progress.state.has_ended())
        .unique_by(|(_, entry)| (&entry.owner, Arc::as_ptr(&entry.requirements)))
        // A task that the budgets are too small for is not the fault of those that wait.
        .filter(|(_, entry)| planner.fits(&entry.owner, &entry.requirements).is_ok())
        .find_map(|(id, entry)| Some((id, planner.blocks(holders, &entry.owner, &entry.requirements)?)))
}
