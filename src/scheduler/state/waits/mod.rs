//! Running tasks that are blocked in duly itself, and so lend their CPUs.
//!
//! A wait lasts as long as its request and is not stored: after a restart the client asks again. Everything here is
//! bounded by the running tasks and the open connections, so each pass simply looks at all of it.

pub mod children;
pub mod deadlock;
pub mod pipelines;

use std::collections::{BTreeMap, BTreeSet};

use self::{children::Children, pipelines::Pipelines};
use super::{Lifecycle, graph::Obstacles};
use crate::model::{AttemptId, Id, Now, State};

/// One request in which a task waits. A task may have several at once.
#[derive(Clone, Copy, Debug)]
pub struct WaitId {
    pub attempt: AttemptId,
    pub number: u64,
}

pub struct Wait {
    /// Tasks and jobs. A request without any is for all of the owner's tasks.
    pub awaited: Vec<Id>,
    pub has_timeout: bool,
}

#[derive(Default)]
pub struct Waits {
    /// By the task that waits, and the number of the wait.
    pub requests: BTreeMap<(Id, u64), Wait>,
    pub children: Children,
    pub pipelines: Pipelines,
    /// As the planner was last told.
    lenders: BTreeSet<Id>,
}

/// Forgets the waits that are over, and tells the planner who lends and what children inherit.
pub fn update(lifecycle: &mut Lifecycle, now: Now) {
    let Lifecycle { tasks, graph, planner, waits, .. } = lifecycle;
    let is_active = |id| tasks.state(id).is_some_and(State::is_active);
    // Ending the wait here, before its client has heard, keeps a queued task from taking the CPUs in between.
    waits.requests.retain(|(waiter, _), Wait { awaited, .. }| {
        while awaited.pop_if(|last| Obstacles::of(*last, tasks).open == 0).is_some() {}
        is_active(*waiter) && !awaited.is_empty()
    });
    let mut lenders = waits.pipelines.update(tasks);
    lenders.extend(waits.requests.keys().map(|(waiter, _)| waiter));
    for &id in lenders.symmetric_difference(&waits.lenders).filter(|id| is_active(**id)) {
        planner.set_lending(id, lenders.contains(&id), now);
    }
    waits.lenders = lenders;
    waits.children.update(tasks, graph, |parent| planner.tolerance_left(parent, now));
}
