//! Giving a task other fields.

use std::collections::BTreeMap;

use super::{check_dependency, check_fit};
use crate::{
    model::{
        Change, Code, Dependency, Duration, Id, Now, Progress, Refusal, State, Submission, Target, Task, TaskHeader,
    },
    scheduler::state::{Lifecycle, cycles::find_dependent, delays::Delays},
};

/// `fields` holds one task. `states_after` says that its `after` was given anew, and not copied from the task as it is.
pub fn overwrite(
    id: Id,
    submitted: Now,
    fields: &Submission,
    states_after: bool,
    lifecycle: &mut Lifecycle,
    now: Now,
) -> Result<(), Refusal> {
    let entry = lifecycle.tasks.get(id).ok_or(Refusal::no_such(id))?;
    let state = entry.progress.state;
    if state.is_active() || state == State::Succeeded {
        let has = if state.is_active() { "is" } else { "has" };
        let message =
            format!("task {id} {has} {state}; only a task that has not started, or has failed, can be edited");
        return Err(Refusal::new(Code::Conflict, message));
    }
    check_fit(fields, lifecycle)?;
    let new_task = &fields.tasks[0];
    let tolerance_changed = new_task.requirements.within != entry.requirements.within;
    let regains_dependencies = states_after && entry.progress.has_lost_dependency();
    let header = TaskHeader {
        id,
        job: entry.job(id),
        owner: entry.owner.clone(),
        submitted,
        periodic: entry.periodic,
        requirements: new_task.requirements.clone(),
        at: new_task.at.map(|at| at.resolve(now.wall)),
        after: dependencies(id, fields, regains_dependencies, lifecycle, now)?,
        history_key: new_task.history_key.in_job(entry.job(id)),
        path: entry.path,
        parent: lifecycle.waits.children.parent(id, &lifecycle.tasks),
    };

    let is_relinked = regains_dependencies || lifecycle.graph.parents(id) != header.after;
    // The wait for a time or a dependency that the edit takes away must not count as time in the queue.
    let waits_anew = tolerance_changed || lifecycle.timers.at(id).is_some() || is_relinked;
    if state == State::Queued || (state == State::Waiting && waits_anew) {
        lifecycle.enter(id, State::Waiting, now);
    }
    let mut progress = lifecycle.progress(id);
    if tolerance_changed {
        progress = Progress { delay: Duration::ZERO, late: false, warned: false, ..progress };
    }
    if regains_dependencies {
        progress.lost_dependency = Some(false);
    }
    progress.queue = lifecycle.planner.queue_for(&header.requirements, header.periodic);
    lifecycle.set(id, progress);
    lifecycle.tasks.put(&header, progress);
    lifecycle.timers.set_at(id, header.at.filter(|at| *at > now.wall));
    if is_relinked {
        lifecycle.graph.relink(id, header.after.clone(), &lifecycle.tasks);
    }
    lifecycle.graph.review(id);
    lifecycle.out.change(Change::Edit(Task { header, exec: new_task.exec.clone() }.into()));
    lifecycle.settle(id, now);
    Ok(())
}

/// A dependency that the task has already may have been removed since. It is let be, unless the task now asks more of
/// it, or `check_all` is set because a removed one is known not to have succeeded.
fn dependencies(
    id: Id,
    fields: &Submission,
    check_all: bool,
    lifecycle: &Lifecycle,
    now: Now,
) -> Result<Vec<Dependency>, Refusal> {
    let present: BTreeMap<_, _> = lifecycle.graph.parents(id).iter().map(|edge| (edge.task, *edge)).collect();
    let (mut after, mut delays) = (Vec::new(), Delays::new(lifecycle, now.steady));
    let submission = lifecycle.tasks.submission(id);
    let refusal = |parent, fault| Refusal::invalid(format!("task {id} cannot be made to depend on {parent}, {fault}"));
    for &(target, any) in &fields.tasks[0].after {
        let Target::Earlier(parent) = target else { continue };
        let old = present.get(&parent);
        if old.is_none() && parent >= submission {
            return Err(refusal(parent, "which was not submitted before it"));
        }
        if old.is_none_or(|old| !any && (old.any || check_all)) {
            check_dependency(parent, any, fields, 0, lifecycle)?;
        }
        after.push(Dependency {
            task: parent,
            any,
            prior_delay: old.map_or_else(|| delays.of(parent), |old| old.prior_delay),
        });
    }
    let added = after.iter().map(|edge| edge.task).filter(|parent| !present.contains_key(parent));
    find_dependent(added, submission, lifecycle).map_or(Ok(after), |parent| Err(refusal(parent, "which waits for it")))
}
