//! Schedules.

use super::{
    call::{Answer, Call, PAGE_BYTES, created_if, json},
    submit::{self, Document},
    views,
};
use crate::{
    daemon::event_loop::Command,
    model::{Caller, Code, Firings, Owner, Refusal, Schedule},
    protocol::api::{Done, ScheduleQuery, ScheduleView, Schedules},
    scheduler::Queries,
};

pub async fn list(mut call: Call) -> Answer {
    let ScheduleQuery { owner } = call.query()?;
    call.reserve(PAGE_BYTES).await;
    let schedules = call.ask(move |core, caller| {
        let queries = core.queries();
        let is_meant = |whose: &Owner| caller.acts_for(whose) && owner.as_ref().is_none_or(|owner| owner == whose);
        let meant = queries.schedules().filter(|(schedule, _)| is_meant(&schedule.submission.owner));
        Ok(meant.map(|schedule| view(&queries, schedule, caller)).collect())
    });
    let schedules = schedules.await?;
    call.large_json(Schedules { schedules }).await
}

pub async fn create(mut call: Call) -> Answer {
    let owner = whose(&call)?;
    match submit::document(&mut call, owner).await? {
        Document::Schedule(schedule) => put(call, *schedule).await,
        Document::Job(_) => Err(Refusal::invalid("the job has no `schedule`; /v1/jobs takes a job to run once")),
    }
}

pub async fn put(call: Call, schedule: Schedule) -> Answer {
    let _reservation = call.app.storage.reserve(schedule.submission.stored_size(), 0).await?;
    let (owner, name) = (schedule.submission.owner.clone(), schedule.name.clone());
    let put = |reply| Command::PutSchedule { schedule: schedule.into(), reply };
    let (created, view) =
        call.request_and_ask(put, move |core, caller| look_up(&core.queries(), &owner, &name, caller)).await?;
    Ok(created_if(created, json(&view)))
}

pub async fn show(mut call: Call) -> Answer {
    let (owner, name) = (whose(&call)?, call.name().await?);
    Ok(json(&call.ask(move |core, caller| look_up(&core.queries(), &owner, &name, caller)).await?))
}

pub async fn pause(mut call: Call, paused: bool) -> Answer {
    let (owner, name) = (whose(&call)?, call.name().await?);
    let (whose, named) = (owner.clone(), name.clone());
    let pause = |reply| Command::PauseSchedule { owner, name, paused, reply };
    let ((), view) =
        call.request_and_ask(pause, move |core, caller| look_up(&core.queries(), &whose, &named, caller)).await?;
    Ok(json(&view))
}

pub async fn run(mut call: Call) -> Answer {
    let (owner, name) = (whose(&call)?, call.name().await?);
    let (whose, named) = (owner.clone(), name.clone());
    let job = call.ask(move |core, _| Ok(core.queries().schedule(&whose, &named)?.0.submission.clone())).await?;
    let _reservation = call.app.storage.reserve(job.stored_size(), job.tasks.len()).await?;
    let parent = submit::parent(&call).await?.filter(|_| owner == call.caller().owner);
    let submitted = call.app.mailbox.request(|reply| Command::RunSchedule { owner, name, parent, reply }).await?;
    submit::job_accepted(call, submitted.accepted).await
}

pub async fn remove(mut call: Call) -> Answer {
    let (owner, name) = (whose(&call)?, call.name().await?);
    call.app.mailbox.request(|reply| Command::RemoveSchedule { owner, name, reply }).await?;
    Ok(json(&Done {}))
}

fn whose(call: &Call) -> Result<Owner, Refusal> {
    match call.query::<ScheduleQuery>()?.owner {
        None => Ok(call.caller().owner.clone()),
        Some(owner) if call.caller().acts_for(&owner) => Ok(owner),
        Some(owner) => {
            Err(Refusal::new(Code::Forbidden, format!("only {owner} and root can use the schedules of {owner}")))
        }
    }
}

fn look_up(queries: &Queries, owner: &Owner, name: &str, caller: &Caller) -> Result<ScheduleView, Refusal> {
    Ok(view(queries, queries.schedule(owner, name)?, caller))
}

fn view(queries: &Queries, (schedule, firings): (&Schedule, &Firings), caller: &Caller) -> ScheduleView {
    let Schedule { name, overlap, catch_up, submission, spec, digest, .. } = schedule;
    ScheduleView {
        name: name.clone(),
        owner: submission.owner.clone(),
        schedule: spec.schedule.clone().unwrap_or_default(),
        timezone: spec.timezone.clone(),
        overlap: *overlap,
        catch_up: *catch_up,
        paused: firings.paused,
        pending: firings.pending,
        next: firings.next,
        runs: firings.runs.iter().rev().filter_map(|id| queries.job(*id)).map(|job| views::job(job, caller)).collect(),
        command: submission.tasks.first().map(|task| task.exec.command.clone()),
        tasks: submission.tasks.len(),
        digest: digest.to_string(),
    }
}
