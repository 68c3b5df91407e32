//! `duly show`.

use anyhow::Result;
use serde_json::Value;

use super::why;
use crate::{
    cli::{
        client::{Answer, Client, Request, code},
        render::{
            describe,
            output::{Format, Table, count, joined, note, say},
            overview::{RowLimit, overview},
        },
    },
    model::{Code, Counts, Id, Size, TaskSpec, WallTime, printable},
    protocol::api::{AttemptView, JobPlan, JobView, ListQuery, TaskQuery, TaskView},
};

pub const EXAMPLES: &str = "\
Examples:
  duly show 7
  duly show 7 --json | jq .attempts";

/// A larger job is shown without its graph, which takes time to fetch.
const LARGEST_GRAPH: u64 = 5000;
const WAVES_SHOWN: usize = 12;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// A task or a job
    id: Id,
    /// Show a task's environment and standard input too
    #[arg(long)]
    env: bool,
    #[command(flatten)]
    format: Format,
}

pub enum Found {
    Task(Answer),
    Job(Answer),
}

pub fn find(client: &Client, id: Id, query: &TaskQuery) -> Result<Found> {
    match client.call(&Request::get(format!("/v1/tasks/{id}")).query(query)) {
        Err(error) if code(&error) == Some(Code::IsJob) => {
            client.call(&Request::get(format!("/v1/jobs/{id}"))).map(Found::Job)
        }
        answer => answer.map(Found::Task),
    }
}

pub fn main(Options { id, env, format }: Options, client: &Client) -> Result<()> {
    match find(client, id, &TaskQuery { env })? {
        Found::Task(answer) => format.print(&answer, |view| task(view, WallTime::now())),
        Found::Job(answer) => format.print(&answer, |view| job(client, view, WallTime::now())),
    }
}

fn task(task: TaskView, now: WallTime) -> Result<()> {
    let job = joined(task.job.map(|job| format!(" of job {job}")), "");
    let late = if task.late { ", late" } else { "" };
    say!("{}{job}: {}{late}", console::style(format!("Task {}", task.id)).bold(), describe::state(task.state))?;
    if task.reason.is_some() {
        say!("{}", why::explain(&task, now))?;
    }
    say!()?;

    let mut facts = Table::default();
    task.name.iter().for_each(|name| facts.field("name", printable(name)));
    task.command.iter().for_each(|command| facts.field("command", command));
    facts.field("owner", printable(task.owner.as_str()));
    facts.field("queue", task.queue);
    facts.field("submitted", task.submitted_at.brief(now));
    let TaskSpec { env, base_env, at, umask, .. } = task.spec.clone();
    at.iter().for_each(|at| facts.field("at", at.resolve(task.submitted_at).brief(now)));
    // Most shells have a `ulimit` of their own, so it is shown only with the rest of the environment.
    let mut process_limits = task.spec.process_limits.as_deref().cloned().unwrap_or_default();
    process_limits.ulimit.take_if(|_| base_env.is_none());
    let process_limits = (process_limits != Default::default()).then(|| process_limits.into());
    let rest = TaskSpec {
        process_limits,
        name: None,
        command: None,
        env: None,
        base_env: None,
        at: None,
        umask: None,
        ..task.spec
    };
    for (field, value) in serde_json::to_value(rest)?.as_object().into_iter().flatten() {
        facts.field(field, printable(&plain(value)));
    }
    umask.filter(|umask| *umask != 0o022).iter().for_each(|umask| facts.field("umask", format!("{umask:03o}")));
    for (field, env) in [("env", env), ("base_env", base_env)] {
        for (index, (name, value)) in env.iter().flat_map(|env| env.variables()).enumerate() {
            let variable = format!("{name}={}", String::from_utf8_lossy(value));
            facts.field(if index == 0 { field } else { "" }, printable(&variable));
        }
    }
    facts.print()?;
    if !task.attempts.is_empty() {
        say!()?;
        attempts(&task.attempts, now)?;
    }
    Ok(())
}

/// A field as one would give it in a flag.
fn plain(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => joined(items.iter().map(plain), ", "),
        Value::Object(items) => joined(items.iter().map(|(name, value)| format!("{name}={}", plain(value))), ", "),
        other => other.to_string(),
    }
}

fn attempts(attempts: &[AttemptView], now: WallTime) -> Result<()> {
    let mut table = Table::new(&["ATTEMPT", "NODE", "STARTED", "RAN", "CPU", "MEMORY", "OUTPUT", "OUTCOME"]);
    for attempt in attempts {
        table.row([
            attempt.number.to_string(),
            joined(Some(&attempt.node).filter(|node| **node != crate::model::Node::local()), ""),
            attempt.started_at.brief(now),
            describe::run_time(attempt, now).to_string(),
            joined(attempt.cpu_seconds.map(describe::seconds), ""),
            joined(attempt.peak_memory_bytes.map(Size), ""),
            joined(attempt.outcome.map(|_| Size(attempt.output_bytes)), ""),
            describe::outcome(attempt).unwrap_or_default(),
        ]);
    }
    table.print()?;
    for AttemptView { number, message, leftovers, dropped_bytes, before_edit, .. } in attempts {
        if let Some(ran) = before_edit {
            let folder = joined(ran.cwd.as_ref().map(|cwd| format!(" in {}", printable(&cwd.lossy()))), "");
            say!("Attempt {number}: before an edit, it ran `{}`{folder}.", ran.command)?;
        }
        if let Some(message) = message {
            say!("Attempt {number}: {}", printable(message))?;
        }
        if *leftovers > 0 {
            say!("Attempt {number}: {leftovers} of its processes outlived the first.")?;
        }
        if *dropped_bytes > 0 {
            say!("Attempt {number}: the log leaves out {} of its output.", Size(*dropped_bytes))?;
        }
    }
    Ok(())
}

fn job(client: &Client, job: JobView, now: WallTime) -> Result<()> {
    let name = joined(job.name.as_deref().map(|name| format!(" {}", printable(name))), "");
    say!("{}: {}", console::style(format!("Job {}{name}", job.id)).bold(), describe::state(job.state))?;
    let ended = job.finished_at.map(|end| format!(", and ended {} later", (end - job.submitted_at).rounded()));
    say!("Submitted by {} at {}{}.\n", job.owner, job.submitted_at.brief(now), joined(ended, ""))?;

    let mut progress = Table::new(&[]);
    let mut line = |label: String, counts: &Counts| {
        progress.row([label, describe::bar(counts, 20), counts.to_string()]);
    };
    let waves = waves(client, &job)?;
    // Where there are many, the waves that are done make room for those in progress.
    let done = waves.iter().take_while(|wave| wave.all_succeeded()).count();
    let first = done.saturating_sub(1).min(waves.len().saturating_sub(WAVES_SHOWN));
    let shown: Vec<_> = waves.iter().enumerate().skip(first).take(WAVES_SHOWN).filter(|_| waves.len() > 1).collect();
    for (index, wave) in &shown {
        line(format!("wave {}/{}", index + 1, waves.len()), wave);
    }
    line(count(job.tasks.total(), "task"), &job.tasks);
    progress.print()?;
    say!()?;

    let query = ListQuery { job: Some(job.id), ..ListQuery::default() };
    let (mut tasks, _) = overview(client, &query, RowLimit::for_terminal(shown.len() + 5), None)?;
    let complete = tasks.len() as u64 >= job.tasks.total();
    if complete {
        tasks.sort_by_key(|task| task.id);
    }
    tasks.iter_mut().for_each(|task| task.job = None);
    describe::table(&tasks, now).print()?;
    if !complete {
        note!("{} shown; `duly ls --job {} --all` lists them all.", tasks.len(), job.id);
    }
    Ok(())
}

/// Where each wave of the graph stands; nothing if the job is too large, or someone else's.
fn waves(client: &Client, job: &JobView) -> Result<Vec<Counts>> {
    if job.tasks.total() > LARGEST_GRAPH {
        return Ok(Vec::new());
    }
    let JobPlan { plan, states, .. } = match client.fetch(&Request::get(format!("/v1/jobs/{}/plan", job.id))) {
        Err(error) if code(&error) == Some(Code::Forbidden) => return Ok(Vec::new()),
        plan => plan?,
    };
    let first = plan.tasks.iter().map(|task| task.wave).min().unwrap_or(0);
    let mut waves = vec![Counts::default(); plan.waves.len()];
    for (task, state) in plan.tasks.iter().zip(states) {
        waves[(task.wave - first) as usize].0[state as usize] += 1;
    }
    Ok(waves)
}
