//! Giving a task other fields.

use std::collections::BTreeMap;

use super::{
    cycles::find_dependent,
    delays::Delays,
    intake::{check_dependency, check_fit},
    lifecycle::Lifecycle,
};
use crate::model::{
    Change, Code, Dependency, Id, Now, Outline, Progress, Refusal, Span, State, Submission, Target, Task,
};

/// `fields` holds one task. `states_after` says that its `after` was given anew, and not copied from the task as it is.
pub fn overwrite(
    id: Id,
    submitted: Now,
    fields: &Submission,
    states_after: bool,
    life: &mut Lifecycle,
    now: Now,
) -> Result<(), Refusal> {
    let entry = life.tasks.get(id).ok_or(Refusal::no_such(id))?;
    let state = entry.progress.state;
    if state.is_active() || state == State::Succeeded {
        let has = if state.is_active() { "is" } else { "has" };
        let message =
            format!("task {id} {has} {state}; only a task that has not started, or has failed, can be edited");
        return Err(Refusal::new(Code::Conflict, message));
    }
    check_fit(fields, life)?;
    let draft = &fields.tasks[0];
    let tolerance_changed = draft.terms.within != entry.terms.within;
    let regains_dependencies = states_after && entry.progress.has_lost_dependency();
    let outline = Outline {
        id,
        job: entry.job(id),
        owner: entry.owner.clone(),
        submitted,
        periodic: entry.periodic,
        terms: draft.terms.clone(),
        at: draft.at.map(|at| at.resolve(now.wall)),
        after: dependencies(id, fields, regains_dependencies, life, now)?,
        kind: draft.kind,
        path: entry.path,
    };

    let is_relinked = regains_dependencies || life.graph.parents(id) != outline.after;
    // The wait for a time or a dependency that the edit takes away must not count as time in the queue.
    let waits_anew = tolerance_changed || life.timers.at(id).is_some() || is_relinked;
    if state == State::Queued || (state == State::Waiting && waits_anew) {
        life.enter(id, State::Waiting, now);
    }
    let mut progress = life.progress(id);
    if tolerance_changed {
        progress = Progress { delay: Span::ZERO, late: false, warned: false, ..progress };
    }
    if regains_dependencies {
        progress.lost_dependency = Some(false);
    }
    progress.queue = life.policy.queue_for(&outline.terms, outline.periodic);
    life.set(id, progress);
    life.tasks.put(&outline, progress);
    life.timers.set_at(id, outline.at.filter(|at| *at > now.wall));
    if is_relinked {
        life.graph.relink(id, outline.after.clone(), &life.tasks);
    }
    life.graph.review(id);
    life.out.change(Change::Edit(Task { outline, body: draft.body.clone() }.into()));
    life.settle(id, now);
    Ok(())
}

/// A dependency that the task has already may have been removed since. It is let be, unless the task now asks more of
/// it, or `check_all` is set because a removed one is known not to have succeeded.
fn dependencies(
    id: Id,
    fields: &Submission,
    check_all: bool,
    life: &Lifecycle,
    now: Now,
) -> Result<Vec<Dependency>, Refusal> {
    let present: BTreeMap<_, _> = life.graph.parents(id).iter().map(|edge| (edge.task, *edge)).collect();
    let (mut after, mut delays) = (Vec::new(), Delays::new(life, now.steady));
    let submission = life.tasks.submission(id);
    let refusal = |parent, fault| Refusal::invalid(format!("task {id} cannot be made to depend on {parent}, {fault}"));
    for &(target, any) in &fields.tasks[0].after {
        let Target::Earlier(parent) = target else { continue };
        let old = present.get(&parent);
        if old.is_none() && parent >= submission {
            return Err(refusal(parent, "which was not submitted before it"));
        }
        if old.is_none_or(|old| !any && (old.any || check_all)) {
            check_dependency(parent, any, fields, 0, life)?;
        }
        after.push(Dependency { task: parent, any, excused: old.map_or_else(|| delays.of(parent), |old| old.excused) });
    }
    let added = after.iter().map(|edge| edge.task).filter(|parent| !present.contains_key(parent));
    find_dependent(added, submission, life).map_or(Ok(after), |parent| Err(refusal(parent, "which waits for it")))
}
