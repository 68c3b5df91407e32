//! `duly wait`, and `--wait` on a submission.

use std::{
    io::{self, IsTerminal},
    process::ExitCode,
    time::Instant,
};

use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};

use super::{
    ls,
    show::{Found, find},
    why,
};
use crate::{
    cli::{
        client::{Answer, Client, Request, Response, own_task},
        render::{
            describe, output,
            output::{Format, note},
        },
    },
    model::{Counts, Duration, Id, State, WallTime, printable},
    protocol::api::{ListQuery, TaskPage, TaskQuery, TaskView, Wait, Waited},
};

pub const EXAMPLES: &str = "\
Examples:
  duly wait 7 8 && echo 'both succeeded'
  duly wait --all --since 1h";

const REDRAW: Duration = Duration(250_000);
const FAILURES_SHOWN: usize = 5;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// Tasks and jobs
    #[arg(value_name = "ID", required_unless_present = "all")]
    ids: Vec<Id>,
    /// All of your tasks
    #[arg(long, short, conflicts_with = "ids")]
    all: bool,
    /// With --all: leave out tasks that ended longer ago than this
    #[arg(long, value_name = "DURATION", conflicts_with = "ids")]
    since: Option<Duration>,
    /// Fail after this long, and leave the tasks as they are
    #[arg(long, value_name = "DURATION")]
    timeout: Option<Duration>,
    #[command(flatten)]
    format: Format,
}

pub fn main(Options { ids, since, timeout, format, .. }: Options, client: &Client) -> Result<ExitCode> {
    // Fail at once if there is no daemon. From here on, a daemon that goes away is waited for.
    client.socket()?;
    let wait = Wait { ids, since: since.map(|duration| WallTime::now() - duration), timeout, pipes: None };
    let answer = watch(client, &wait)?;
    if format.json {
        output::json(&answer)?;
    }
    conclude(client, &wait.ids, answer.parse()?)
}

/// Waits for what has just been submitted.
pub fn report_on(client: &Client, id: Id) -> Result<ExitCode> {
    conclude(client, &[id], watch(client, &Wait { ids: vec![id], ..Wait::default() })?.parse()?)
}

/// Inside a task, lends its CPUs until `id` has ended or this process exits.
pub fn lend_meanwhile(client: &Client, id: Id) {
    if own_task().is_some() {
        // A wait with a timeout is not taken to hold up the task, which may be following a log on the side.
        let wait = Wait { ids: vec![id], timeout: Some(Duration::DAY), ..Wait::default() };
        let (client, request) = (client.clone(), Request::post("/v1/wait").json(&wait).awaited());
        std::thread::spawn(move || while client.persist(|| Ok(request.clone()), is_unfinished).unwrap_or(false) {});
    }
}

fn is_unfinished(response: Response) -> Result<bool> {
    Ok(!response.whole()?.parse::<Waited>()?.finished)
}

/// The daemon's last answer: the tasks have ended, or the time is up.
fn watch(client: &Client, wait: &Wait) -> Result<Answer> {
    const GRACE: Duration = Duration::SECOND;
    let started = Instant::now();
    let left = || wait.timeout.map(|timeout| timeout - started.elapsed().into());
    let template = ProgressStyle::with_template("{bar:24.green/dim} {pos}/{len} {elapsed:.dim}  {wide_msg}")?;
    let progress = ProgressBar::no_length().with_style(template.progress_chars("█·"));
    // The first answer is asked for at once, so that the bar starts right.
    let mut redraw = (!progress.is_hidden()).then_some(Duration::ZERO);
    loop {
        let request = || {
            let overdue = wait.timeout.is_some_and(|timeout| Duration::from(started.elapsed()) > timeout + GRACE);
            ensure!(!overdue, "the time is up, and the daemon is not running");
            let timeout = left().into_iter().chain(redraw).min();
            Ok(Request::post("/v1/wait").json(&Wait { timeout, ..wait.clone() }).awaited())
        };
        let answer = client.persist(request, Response::whole)?;
        let Waited { finished, tasks } = answer.parse()?;
        if finished || left() == Some(Duration::ZERO) {
            progress.finish_and_clear();
            return Ok(answer);
        }
        redraw = redraw.and(Some(REDRAW));
        progress.set_length(tasks.total());
        progress.set_position(tasks.total() - tasks.unfinished());
        progress.set_message(tasks.to_string());
    }
}

fn conclude(client: &Client, ids: &[Id], Waited { finished, tasks }: Waited) -> Result<ExitCode> {
    ensure!(finished, "the time is up: {tasks}");
    if tasks.all_succeeded() {
        if io::stderr().is_terminal() {
            note!("{tasks}");
        }
        return Ok(ExitCode::SUCCESS);
    }
    let failures = failures(client, ids, &tasks)?;
    for task in &failures {
        let explanation = why::explain(task, WallTime::now());
        let title = task.name.as_deref().map_or_else(|| describe::title(task), |name| printable(name).into());
        let cause = explanation.lines().next().unwrap_or_default();
        note!("Task {} ({}): {cause}", task.id, console::truncate_str(&title, 40, "…"));
    }
    let advice = failures.iter().find(|task| task.state == State::Failed).map(|task| {
        format!(" See `duly logs {}`; `duly retry {}` resumes from there.", task.id, task.job.unwrap_or(task.id))
    });
    note!("{tasks}.{}", advice.unwrap_or_default());
    Ok(ExitCode::FAILURE)
}

/// A few of the tasks that did not succeed, for the message.
fn failures(client: &Client, ids: &[Id], counts: &Counts) -> Result<Vec<TaskView>> {
    const IDS_ASKED: usize = 100;
    let list = |job| -> Result<Vec<TaskView>> {
        let limit = Some(FAILURES_SHOWN.min(counts[State::Failed].max(1) as usize));
        let user = ids.is_empty().then(|| nix::unistd::User::from_uid(nix::unistd::geteuid()).ok()?).flatten();
        let owner = user.map(|user| user.name);
        let query =
            ListQuery { job, owner, state: Some(State::Failed.to_string()), limit, reverse: true, ..<_>::default() };
        Ok(client.fetch::<TaskPage>(&ls::request(&query))?.tasks)
    };
    let mut tasks = if ids.is_empty() && counts[State::Failed] > 0 { list(None)? } else { Vec::new() };
    for id in ids.iter().take(IDS_ASKED) {
        match find(client, *id, &TaskQuery::default())? {
            Found::Task(answer) => tasks.push(answer.parse()?),
            Found::Job(_) => tasks.extend(list(Some(*id))?),
        }
    }
    Ok(tasks.into_iter().filter(|task| task.state != State::Succeeded).take(FAILURES_SHOWN).collect())
}
