//! Giving a task other fields.

use std::collections::BTreeMap;

use super::{
    delays::Delays,
    intake::{check_dependency, check_fit},
    lifecycle::Lifecycle,
};
use crate::model::{
    Change, Code, Dependency, Id, Now, Outline, Progress, Refusal, Span, State, Submission, Target, Task,
};

/// `fields` holds one task.
pub fn overwrite(id: Id, submitted: Now, fields: &Submission, life: &mut Lifecycle, now: Now) -> Result<(), Refusal> {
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
    let outline = Outline {
        id,
        job: entry.job(id),
        owner: entry.owner.clone(),
        submitted,
        periodic: entry.periodic,
        terms: draft.terms.clone(),
        at: draft.at.map(|at| at.resolve(now.wall)),
        after: dependencies(id, entry.job(id).unwrap_or(id), fields, life, now)?,
        kind: draft.kind,
        path: entry.path,
    };

    // The wait for a time or a dependency that the edit takes away must not count as time in the queue.
    let waits_anew = tolerance_changed || life.timers.at(id).is_some() || life.graph.parents(id) != outline.after;
    if state == State::Queued || (state == State::Waiting && waits_anew) {
        life.enter(id, State::Waiting, now);
    }
    let mut progress = life.progress(id);
    if tolerance_changed {
        progress = Progress { delay: Span::ZERO, late: false, warned: false, ..progress };
    }
    progress.queue = life.policy.queue_for(&outline.terms, outline.periodic);
    life.set(id, progress);
    life.tasks.put(&outline, progress);
    life.timers.set_at(id, outline.at.filter(|at| *at > now.wall));
    life.graph.relink(id, outline.after.clone(), &life.tasks);
    life.out.change(Change::Edit(Task { outline, body: draft.body.clone() }.into()));
    life.settle(id, now);
    Ok(())
}

/// A new dependency must be older than `root`, the task or its job, which rules out cycles.
fn dependencies(id: Id, root: Id, fields: &Submission, life: &Lifecycle, now: Now) -> Result<Vec<Dependency>, Refusal> {
    let present: BTreeMap<_, _> = life.graph.parents(id).iter().map(|edge| (edge.task, *edge)).collect();
    let (mut after, mut delays) = (Vec::new(), Delays::new(life, now.steady));
    for &(target, any) in &fields.tasks[0].after {
        let Target::Earlier(parent) = target else { continue };
        match present.get(&parent) {
            Some(edge) => after.push(Dependency { any, ..*edge }),
            None if parent < root => {
                check_dependency(parent, fields, 0, life)?;
                after.extend(delays.of(parent).into_iter().map(|(task, excused)| Dependency { task, any, excused }));
            }
            None => {
                let message =
                    format!("task {id} cannot be made to depend on {parent}, which was not submitted before it");
                return Err(Refusal::invalid(message));
            }
        }
    }
    Ok(after)
}
