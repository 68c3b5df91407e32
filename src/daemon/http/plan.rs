//! Plans, of a job that is here or of one that is only written down.

use std::sync::Arc;

use super::{
    call::{Answer, Call, PAGE_BYTES},
    jobs, submit,
};
use crate::{
    model::{Code, Cpus, Id, JobSpec, Plan, Refusal, Selection, State, Submission, Target, TaskSpec, catch_panic},
    protocol::api::{JobPlan, PlanQuery},
    scheduler::plan::plan,
    store::Store,
};

/// How many tasks the loop is asked about at a time.
const CHUNK: usize = 4096;

pub async fn of_document(mut call: Call) -> Answer {
    let (PlanQuery { cpus }, owner) = (call.query()?, call.caller().owner.clone());
    let submission = submit::read_job(&mut call, |spec| {
        let periodic = spec.schedule.is_some();
        Submission::job(owner, spec, periodic)
    });
    let submission = submission.await?;
    let plan = make(&call, submission, cpus).await?;
    call.large_json(plan).await
}

pub async fn of_job(mut call: Call) -> Answer {
    let (id, PlanQuery { cpus }) = (call.id().await?, call.query()?);
    call.reserve(PAGE_BYTES).await;
    let by_state = call.ask(move |core, caller| {
        let queries = core.queries();
        caller.check(id, &jobs::status(&queries, id)?.job.owner)?;
        let tasks_in =
            |state| queries.select(&Selection { ids: vec![id], states: vec![state], ..Selection::default() }).0;
        Ok(State::ALL.map(|state| (state, tasks_in(state))))
    });
    let by_state = by_state.await?;
    let stored = call.work(move |store| {
        let mut tasks = Vec::from_iter(by_state.iter().flat_map(|(state, ids)| ids.iter().map(|id| (Id(id), *state))));
        tasks.sort();
        let (ids, states): (Vec<_>, Vec<_>) = tasks.into_iter().unzip();
        Ok((resubmission(store, id, &ids)?, ids, states))
    });
    let (submission, ids, states) = stored.await?;
    let plan = make(&call, submission, cpus).await?;
    call.large_json(JobPlan { plan, ids, states }).await
}

/// The job as if it were submitted anew, with its dependencies on other jobs left out.
fn resubmission(store: &Store, job: Id, ids: &[Id]) -> Result<Submission, Refusal> {
    let header = store.job(job)?.ok_or(Refusal::no_such(job))?;
    let (mut tasks, mut after) = (Vec::new(), Vec::new());
    for &id in ids {
        let task = store.task(id, None)?.ok_or(Refusal::no_such(id))?;
        let inside = task.header.after.iter().filter_map(|edge| Some((ids.binary_search(&edge.task).ok()?, edge.any)));
        after.push(inside.map(|(index, any)| (Target::Sibling(index as u32), any)).collect());
        tasks.push(TaskSpec { after: None, after_any: None, key: None, ..task.spec() });
    }
    Submission::job(header.owner, JobSpec { tasks, ..JobSpec::default() }, header.periodic)?.with_dependencies(after)
}

async fn make(call: &Call, submission: Submission, cpus: Option<Cpus>) -> Result<Plan, Refusal> {
    let (count, submission, mut estimates) = (submission.tasks.len(), Arc::new(submission), Vec::new());
    for start in (0..count).step_by(CHUNK) {
        let (submission, range) = (submission.clone(), start..count.min(start + CHUNK));
        estimates.extend(call.ask(move |core, _| Ok(core.queries().estimates(&submission, range))).await?);
    }
    // The plan has a scheduler of its own, so a panic there leaves nothing of the daemon's in doubt.
    let plan = move || catch_panic(|| plan(&submission, &estimates, cpus));
    call.work(move |_| plan().map_err(|fault| Refusal::new(Code::Internal, fault))?).await
}
