//! From what the scheduler and the store know to what a caller is shown.

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;

use super::call::{Call, PAGE_BYTES};
use crate::{
    model::{Attempt, Caller, Cause, Code, Duration, Id, Node, Reason, Refusal, State, Task, TaskSpec},
    protocol::api::{AttemptView, JobView, TaskView},
    scheduler::{JobStatus, Queries, TaskStatus},
    store::{Blobs, Stored},
};

/// How many tasks the loop is asked about at a time.
pub const CHUNK: usize = 256;

#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    Listed,
    /// With an expected start.
    Shown,
    /// With its variables and input too.
    Everything,
}

/// Where a task stands, or why the id names none.
pub fn status(queries: &Queries, id: Id) -> Result<TaskStatus, Refusal> {
    queries.task(id).ok_or_else(|| match queries.job(id) {
        Some(_) => Refusal::new(Code::IsJob, format!("{id} is a job; /v1/jobs/{id} shows it")),
        None => Refusal::no_such(id),
    })
}

/// Views of the tasks that are still there, and how many of `ids` they account for: fewer than all, if that would
/// make too large an answer.
pub async fn tasks(call: &Call, ids: &[Id], detail: Detail) -> Result<(Vec<TaskView>, usize), Refusal> {
    let (mut views, mut room) = (Vec::new(), PAGE_BYTES);
    for (before, chunk) in (0..).step_by(CHUNK).zip(ids.chunks(CHUNK).map(Vec::from)) {
        let known = call.ask(move |core, caller| {
            let queries = core.queries();
            let explain = |status: TaskStatus| {
                let reason = caller.acts_for(&status.owner).then(|| queries.explain(status.id)).flatten();
                let wanted = reason.as_ref().filter(|_| detail != Detail::Listed);
                (wanted.and_then(|reason| queries.forecast_of(status.id, reason)), reason, status)
            };
            let known = chunk.into_iter().map(|id| queries.task(id).map(explain));
            let silent = core.runners.silent(core.now.steady);
            let silent = silent.map(|(node, runner)| (node.clone(), runner.unconfirmed.clone()));
            Ok((Vec::from_iter(known), Silent::from_iter(silent)))
        });
        let ((known, silent), caller) = (known.await?, call.caller().clone());
        let read = call.work(move |store| {
            for (index, known) in (before..).zip(known) {
                let Some((forecast, mut reason, status)) = known else { continue };
                if let Some((forecast, reason)) = forecast.zip(reason.as_mut()) {
                    reason.expected_start = forecast.run().get(&status.id).map(|expected| expected.start);
                }
                if room == 0 {
                    return Ok((views, room, Some(index)));
                }
                let blobs = (detail == Detail::Everything).then(Blobs::new);
                if let Some(Stored { task, attempts, .. }) = store.history(status.id, { blobs }.as_mut())? {
                    room = room.saturating_sub(weight(&task, &attempts));
                    views.push(with_silence(self::task(task, attempts, status, reason, &caller), &silent));
                }
            }
            Ok((views, room, None))
        });
        let stopped_at;
        (views, room, stopped_at) = read.await?;
        if let Some(index) = stopped_at {
            return Ok((views, index));
        }
    }
    Ok((views, ids.len()))
}

/// The nodes whose runners are silent, each with the tasks that its runner has not said it has received.
type Silent = BTreeMap<Node, FxHashSet<Id>>;

/// Says so if the task's runner is silent. A task that never reached the runner is shown as queued, although the
/// scheduler must hold its place there: the runner may yet resume and start it.
fn with_silence(mut view: TaskView, silent: &Silent) -> TaskView {
    let node = match (view.attempts.last(), &view.reason) {
        _ if silent.is_empty() => return view,
        (Some(attempt), _) if view.state.is_active() => attempt.node.clone(),
        (_, Some(Reason { cause: Cause::NoRunner, .. })) => view.spec.node.clone().unwrap_or_else(Node::local),
        _ => return view,
    };
    let Some(unconfirmed) = silent.get(&node) else { return view };
    if view.state.is_active() && unconfirmed.contains(&view.id) {
        view.state = State::Queued;
        view.attempts.pop();
    }
    view.reason = Some(Cause::RunnerSilent { node, started: view.state.is_active() }.into());
    view
}

/// Roughly its bytes as JSON.
pub fn weight(Task { header, exec }: &Task, attempts: &[Attempt]) -> usize {
    let words = exec.command.words().iter().chain(&exec.cwd).map(|word| word.0.len() + 3);
    let texts = exec.name.iter().chain(&exec.notify).chain(&header.requirements.locks).map(String::len);
    words.chain(texts).sum::<usize>() + 8 * header.after.len() + 400 * (1 + attempts.len())
}

pub fn task(
    task: Task,
    attempts: Vec<Attempt>,
    status: TaskStatus,
    reason: Option<Reason>,
    caller: &Caller,
) -> TaskView {
    let TaskStatus { id, owner, progress, start_by, paused_at } = status;
    let (job, submitted_at, is_theirs) = (task.header.job, task.header.submitted.wall, caller.acts_for(&owner));
    let mut spec = task.spec();
    if !is_theirs {
        spec = TaskSpec { cpus: spec.cpus, memory: spec.memory, within: spec.within, ..TaskSpec::default() };
    }
    // The scheduler forgets when a task that has ended started, but not how much tolerance it had used by then.
    let last_start = attempts.last().filter(|_| progress.state.has_ended()).map(|attempt| attempt.started_at);
    let start_by = start_by
        .or(last_start.zip(spec.within).map(|(start, within)| (start - progress.delay).max(submitted_at) + within));
    // The store was read after the scheduler was asked, and may know more than fits its answer.
    let attempts = attempts.into_iter().filter(|attempt| attempt.id.number <= progress.attempts).map(|mut past| {
        past.end.take_if(|_| progress.state.is_active() && past.id.number == progress.attempts);
        let view = attempt(past);
        if is_theirs { view } else { AttemptView { message: None, before_edit: None, ..view } }
    });
    TaskView {
        id,
        job,
        name: spec.name.take(),
        owner,
        state: progress.state,
        queue: progress.queue,
        command: spec.command.take(),
        late: progress.late,
        submitted_at,
        start_by,
        paused_at,
        attempts: attempts.collect(),
        reason,
        spec,
    }
}

pub fn attempt(Attempt { id, placement, started_at, end, before_edit, .. }: Attempt) -> AttemptView {
    let seconds = |span: Duration| span.as_seconds();
    let ended = end.as_ref();
    AttemptView {
        number: id.number,
        node: placement.node,
        cpus: placement.cpus,
        started_at,
        finished_at: ended.map(|end| end.finished_at),
        outcome: ended.map(|end| end.outcome),
        exit_code: ended.and_then(|end| end.exit_code),
        signal: ended.and_then(|end| end.signal),
        cpu_seconds: ended.map(|end| seconds(end.cpu)),
        peak_memory_bytes: ended.map(|end| end.peak_memory.0),
        run_seconds: ended.map(|end| seconds(end.ran)),
        leftovers: ended.map_or(0, |end| end.leftovers),
        output_bytes: ended.map_or(0, |end| end.output.0),
        dropped_bytes: ended.map_or(0, |end| end.dropped.0),
        message: end.and_then(|end| end.message),
        before_edit,
    }
}

pub fn job(JobStatus { job, counts, ended }: JobStatus, caller: &Caller) -> JobView {
    JobView {
        id: job.id,
        name: job.name.filter(|_| caller.acts_for(&job.owner)),
        owner: job.owner,
        periodic: job.periodic,
        state: counts.summary(),
        submitted_at: job.submitted.wall,
        finished_at: ended,
        tasks: counts,
    }
}
