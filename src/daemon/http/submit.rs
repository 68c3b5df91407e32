//! Submitting tasks and jobs.

use std::sync::Arc;

use super::{
    App, Origin,
    call::{self, Answer, Call, created_if, json},
    jobs, schedules, views,
};
use crate::{
    daemon::{
        event_loop::{Command, Submitted},
        process::service,
    },
    model::{Code, Id, JobSpec, Owner, Refusal, Schedule, Submission, TaskSpec},
    protocol::api::{self, SubmitQuery},
    scheduler::Accepted,
};

/// A job with more tasks than this is neither listed nor taken apart on the loop's thread.
pub const FEW: usize = 4096;

pub async fn task(mut call: Call) -> Answer {
    let (SubmitQuery { replace }, caller) = (call.query()?, call.caller().clone());
    let (owner, origin) = (caller.owner.clone(), call.origin());
    let submission = call.with_body(move |bytes| {
        let mut spec: TaskSpec = call::parse(bytes)?;
        pin_at_origin(&mut spec, origin.as_ref());
        if spec.notify.is_some() {
            notify_at_origin(&mut spec, origin.clone());
        }
        // Only the runner of the client's own machine can be handed its socket.
        if let Some(Origin { node, .. }) = origin.filter(|_| spec.attached == Some(true))
            && spec.node.replace(node.clone()).is_some_and(|asked| asked != node)
        {
            let advice = "for another node, use `duly add --node` and `duly logs -f`";
            return Err(Refusal::invalid(format!("an attached task runs where its client is, on {node}; {advice}")));
        }
        Submission::task(owner, spec, false)
    });
    let submission = Submission { replace, ..submission.await? };
    let submission = Submission { parent: parent(&call).await?, ..submission };
    let _reservation = call.app.storage.reserve(submission.stored_size(), 1).await?;
    let Submitted { accepted: Accepted { id, .. }, task } = send(&call.app, submission).await?;
    match task.map(|new| *new) {
        Some((mut task, status)) => {
            (task.exec.env, task.exec.base_env, task.exec.stdin) = (None, None, None);
            Ok(created_if(true, json(&views::task(task, Vec::new(), status, None, &caller))))
        }
        None => match views::tasks(&call, &[id], views::Detail::Listed).await?.0.pop() {
            Some(view) => call.large_json(view).await,
            None => Err(Refusal::new(
                Code::Conflict,
                format!("the key stands for {id}, which has been removed; a key is good for a day, so use another"),
            )),
        },
    }
}

/// The caller's running task that makes this submission and will wait for it, if there is one.
pub async fn parent(call: &Call) -> Result<Option<Id>, Refusal> {
    let Some(attempt) = call.waiter()? else { return Ok(None) };
    call.ask(move |core, caller| Ok(core.scheduler.running_task(attempt, &caller.owner))).await
}

/// A notify command may need the desktop or the mail server of the machine where it was given.
pub fn notify_at_origin(spec: &mut TaskSpec, origin: Option<Origin>) {
    spec.notify_node = spec.notify_node.take().or(origin.map(|origin| origin.node));
}

/// The numbers of CPUs mean something only on the machine where they were given.
fn pin_at_origin(spec: &mut TaskSpec, origin: Option<&Origin>) {
    if let Some((limits, origin)) = spec.process_limits.as_mut().filter(|limits| limits.affinity.is_some()).zip(origin)
    {
        Arc::make_mut(limits).affinity_node.get_or_insert(origin.node.clone());
    }
}

pub enum Document {
    Job(Box<Submission>),
    Schedule(Box<Schedule>),
}

/// The job in the body, validated.
pub async fn document(call: &mut Call, owner: Owner) -> Result<Document, Refusal> {
    let origin = call.origin();
    read_job(call, move |mut spec| {
        std::iter::once(&mut spec.defaults)
            .chain(&mut spec.tasks)
            .for_each(|task| pin_at_origin(task, origin.as_ref()));
        if spec.tasks.iter().chain([&spec.defaults]).any(|task| task.notify.is_some()) {
            notify_at_origin(&mut spec.defaults, origin);
        }
        match spec.schedule {
            Some(_) => Schedule::new(owner, spec.into()).map(|schedule| Document::Schedule(schedule.into())),
            None => Submission::job(owner, spec, false).map(|job| Document::Job(job.into())),
        }
    })
    .await
}

/// Makes something of the job in the body. In a job file, a refusal is given its line.
pub async fn read_job<T: Send + 'static>(
    call: &mut Call,
    make: impl FnOnce(JobSpec) -> Result<T, Refusal> + Send + 'static,
) -> Result<T, Refusal> {
    let is_file = call.has_toml();
    call.with_body(move |bytes| {
        if !is_file {
            return make(jobs::from_json(bytes)?);
        }
        let (file, job) = jobs::from_file(bytes)?;
        make(job).map_err(|refusal| file.locate(refusal))
    })
    .await
}

pub async fn job(mut call: Call) -> Answer {
    let (SubmitQuery { replace }, owner) = (call.query()?, call.caller().owner.clone());
    let submission = match document(&mut call, owner).await? {
        Document::Job(submission) => Submission { replace, parent: parent(&call).await?, ..*submission },
        Document::Schedule(schedule) => return schedules::put(call, *schedule).await,
    };
    let new_tasks = submission.tasks.clone();
    let _reservation = call.app.storage.reserve(submission.stored_size(), new_tasks.len()).await?;
    let submitted = send(&call.app, submission).await;
    if new_tasks.len() > FEW {
        tokio::task::spawn_blocking(|| {
            drop(new_tasks);
            service::return_memory();
        });
    }
    job_accepted(call, submitted?.accepted).await
}

pub async fn job_accepted(call: Call, Accepted { id, size, created }: Accepted) -> Answer {
    let tasks: Vec<_> = (1..=u64::from(size.unwrap_or(0))).map(|place| Id(id.0 + place)).collect();
    let (is_few, answer) = (tasks.len() <= FEW, api::Submitted::Job { id, tasks });
    Ok(created_if(created, if is_few { json(&answer) } else { call.large_json(answer).await? }))
}

/// The submission is sent at once, whether or not the answer is awaited.
pub fn send(app: &App, submission: Submission) -> impl Future<Output = Result<Submitted, Refusal>> + use<> {
    let submission = Box::new(submission);
    app.mailbox.request(|reply| Command::Submit { submission, reply })
}
