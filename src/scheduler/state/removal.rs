//! Removing a task, without letting what needed it to succeed ever run.
//!
//! A dependency that is not in the table counts as met. So before one that has not succeeded goes, each of its
//! dependents is marked as having lost it.

use super::{Lifecycle, budget::EDGES_PER_TASK};
use crate::{
    model::{AttemptId, Change, Id, Now, Progress, State},
    scheduler::{CHUNK, output::Action},
};

/// Removes a task that has no attempt under way, and its job if that is then empty. Returns false if there are too
/// many dependents for one step: call it again.
#[must_use]
pub fn remove(id: Id, lifecycle: &mut Lifecycle, now: Now) -> bool {
    if !lifecycle.progress(id).state.has_ended() {
        lifecycle.enter(id, State::Cancelled, now);
    }
    let Progress { state, attempts, .. } = lifecycle.progress(id);
    let job = lifecycle.tasks.jobs.get(&lifecycle.tasks.submission(id));
    let emptied = job.filter(|entry| entry.counts.total() == 1 && !entry.filling).map(|entry| entry.job.id);
    let spoiled = job.filter(|entry| state != State::Succeeded && !entry.job.incomplete).map(|entry| entry.job.id);
    if !std::iter::once(id).chain(emptied).all(|parent| release_dependents(parent, lifecycle, now)) {
        return false;
    }

    lifecycle.graph.unlink(id, &lifecycle.tasks);
    lifecycle.graph.forget(id);
    lifecycle.tasks.remove(id);
    lifecycle.timers.forget(id);
    lifecycle.out.change(Change::RemoveTask(id));
    if attempts > 0 {
        lifecycle.out.act(Action::RemoveLogs(AttemptId::new(id, attempts)));
    }
    if let Some(job) = emptied {
        lifecycle.graph.forget(job);
        lifecycle.tasks.remove_job(job);
        lifecycle.out.change(Change::RemoveJob(job));
    } else if let Some(job) = spoiled {
        lifecycle.update_job(job, |job| job.incomplete = true);
    }
    true
}

/// Records in the dependents of an ended task or job what they could not work out without it. Returns whether it
/// reached them all. A parent that succeeded has no dependents left in the graph.
fn release_dependents(parent: Id, lifecycle: &mut Lifecycle, now: Now) -> bool {
    let Some(ended) = lifecycle.tasks.ended_at(parent) else { return true };
    for _ in 0..CHUNK {
        let Some(edge) = lifecycle.graph.pop_child(parent) else { return true };
        lifecycle.graph.edges_followed += EDGES_PER_TASK;
        let Some(progress) = lifecycle.tasks.get(edge.task).map(|entry| entry.progress) else { continue };
        if !edge.any {
            lose_dependency(edge.task, lifecycle, now);
        } else if progress.state == State::Waiting && progress.since < ended {
            // Otherwise the wait for the parent would count as time in the queue.
            lifecycle.set(edge.task, Progress { since: ended, ..progress });
        }
    }
    false
}

/// Cancels a task, and keeps it from being retried until it is given other dependencies.
pub fn lose_dependency(id: Id, lifecycle: &mut Lifecycle, now: Now) {
    if matches!(lifecycle.progress(id).state, State::Waiting | State::Queued | State::Held) {
        lifecycle.enter(id, State::Cancelled, now);
    }
    // A blocked task has ended already. It keeps its time, so that retention is not put off.
    let old = lifecycle.progress(id);
    let state = if old.state == State::Blocked { State::Cancelled } else { old.state };
    let new = Progress { state, lost_dependency: Some(true), ..old };
    if new != old {
        lifecycle.set(id, new);
    }
}
