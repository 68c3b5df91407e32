//! `duly why`.

use anyhow::Result;

use super::{
    ls,
    show::{Found, find},
};
use crate::{
    cli::{
        client::{Client, Request},
        render::{
            describe,
            output::{Format, joined, say},
        },
    },
    model::{Id, State, WallTime, printable},
    protocol::api::{JobView, ListQuery, TaskPage, TaskQuery, TaskView},
};

pub const EXAMPLES: &str = "\
Example:
  $ duly why 7
  Deferred: other work is using 93% of the CPUs (peak is above 80%).
  It starts when that drops, or moves to the urgent queue at 17:55. Its tolerance ends at 18:00.";

#[derive(Debug, clap::Args)]
pub struct Options {
    /// A task or a job
    id: Id,
    #[command(flatten)]
    format: Format,
}

pub fn main(Options { id, format }: Options, client: &Client) -> Result<()> {
    match find(client, id, &TaskQuery::default())? {
        Found::Task(answer) => format.print(&answer, |task| Ok(say!("{}", explain(&task, WallTime::now()))?)),
        Found::Job(answer) => format.print(&answer, |view| job(client, view)),
    }
}

/// A job is explained by the first of its tasks in each state that holds it up.
fn job(client: &Client, job: JobView) -> Result<()> {
    use State::*;
    say!("Job {}: {}.", job.id, job.tasks)?;
    // Tasks that wait for their siblings tell nothing new, unless nothing else is going on.
    let only_waiting = job.tasks.unfinished() == job.tasks[Waiting];
    let telling = [Failed, Held, Paused, Queued].into_iter().chain(only_waiting.then_some(Waiting));
    for state in telling.filter(|state| job.tasks[*state] > 0) {
        let query = ListQuery { job: Some(job.id), state: Some(state.to_string()), limit: Some(1), ..<_>::default() };
        for task in client.fetch::<TaskPage>(&ls::request(&query))?.tasks {
            // Only a task's own answer has a forecast.
            let task: TaskView = client.fetch(&Request::get(format!("/v1/tasks/{}", task.id)))?;
            say!("\nTask {}: {}\n{}", task.id, describe::title(&task), explain(&task, WallTime::now()))?;
        }
    }
    Ok(())
}

pub fn explain(task: &TaskView, now: WallTime) -> String {
    if let Some(reason) = &task.reason {
        return joined(reason.sentences(task.start_by, now).lines().map(printable), "\n");
    }
    let (id, state) = (task.id, task.state);
    let Some(attempt) = task.attempts.last() else {
        return if state.has_ended() {
            format!("It was {state} before it started.")
        } else {
            format!("It is {state}.")
        };
    };
    let ran = describe::run_time(attempt, now);
    match (state, describe::outcome(attempt), &attempt.message) {
        (State::Failed, _, Some(message)) => {
            format!("Failed: {}\n`duly retry {id}` runs it again.", printable(message))
        }
        (State::Failed, Some(outcome), _) => {
            format!(
                "Failed after {ran}: {outcome}.\n`duly logs {id}` shows its output; `duly retry {id}` runs it again."
            )
        }
        (State::Succeeded, ..) => format!("It succeeded, in {ran}."),
        (State::Cancelled, ..) => "It was cancelled.".into(),
        _ => format!("It is {state}, and started at {}.", attempt.started_at.brief(now)),
    }
}
