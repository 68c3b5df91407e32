//! `duly run`: a prefix that makes a command take its turn, and otherwise changes as little as it can.

use std::{
    env,
    ffi::OsStr,
    fs,
    io::{self, ErrorKind, IsTerminal},
    os::unix::{ffi::OsStrExt, process::CommandExt},
    process::{Command, ExitCode},
    sync::mpsc,
    thread,
};

use anyhow::{Result, bail, ensure};

use super::why;
use crate::{
    cli::{
        args::{fields::TaskFlags, origin},
        client::{Client, Request, Response, attach, pipeline},
        is_closed_pipe, print_error,
        render::{describe, output::note},
    },
    model::{Duration, Id, Outcome, Raw, TaskSpec, WallTime, printable},
    protocol::api::{AttemptView, TaskView, Wait, Waited},
};

pub const EXAMPLES: &str = "\
Examples:
  duly run --cpus 4 -- make -j4 test
  pg_dump shop | duly run --within 1h -- xz -9 > shop.sql.xz

Exit status: the command's own, or 128 + its signal; 124 if it hit its cap, or work that it left was cut off; \
125 if duly failed; 126 if it could not start, and 127 if it was not found.";

const CAPPED: u8 = 124;
const OWN_FAILURE: u8 = 125;
const CANNOT_START: u8 = 126;
const NOT_FOUND: u8 = 127;
const SIGNALLED: u8 = 128;

pub fn main(task: TaskFlags, client: impl FnOnce() -> Result<Client>) -> ExitCode {
    let status = task.spec().and_then(|task| match env::var_os("DULY_TASK_ID") {
        Some(outer) if !outer.is_empty() => run_inside(task),
        _ => run(task, &client()?),
    });
    ExitCode::from(status.unwrap_or_else(|error| {
        if is_closed_pipe(&error) {
            return SIGNALLED + libc::SIGPIPE as u8;
        }
        print_error(&error);
        OWN_FAILURE
    }))
}

/// A task that queued behind its own reservation could wait for ever, so the command takes this process's place.
fn run_inside(task: TaskSpec) -> Result<u8> {
    ensure!(task.stdin.is_none(), "inside a task, pipe the input in, in place of --stdin");
    if task.cap.is_some() || task.locks.is_some() || task.needs.is_some() || task.after.is_some() {
        note!("duly: inside a task this runs at once, under that task's cap and with its locks and resources");
    }
    let words = task.command.expect("run takes a command").argv().into_owned();
    let mut command = Command::new(words[0].as_os_str());
    command.args(words[1..].iter().map(|word| word.as_os_str()));
    if let Some(cwd) = task.cwd.as_ref().map(Raw::as_os_str) {
        command.current_dir(cwd).envs(fs::canonicalize(cwd).map(|folder| ("PWD", folder)));
    }
    command.envs(task.env.iter().flat_map(|env| env.variables()).map(|(name, value)| (name, OsStr::from_bytes(value))));
    let error = command.exec();
    note!("duly: cannot start {:?}: {error}", words[0].lossy());
    Ok(if error.kind() == ErrorKind::NotFound { NOT_FOUND } else { CANNOT_START })
}

enum Progress {
    /// All the output of this attempt has been written.
    Relayed(u32),
    Ended(Box<TaskView>),
    Failed(anyhow::Error),
}

fn run(mut task: TaskSpec, client: &Client) -> Result<u8> {
    origin::complete_task(&mut task)?;
    let submission = Request::post("/v1/tasks").json(&TaskSpec { attached: Some(true), ..task }).within_limit()?;
    client.socket()?;
    // Repeating the submission is safe: nobody attaches to a task whose answer was lost, so that task never runs.
    let mut tries = 0;
    let request = || {
        tries += 1;
        Ok(submission.clone())
    };
    let (is_new, answer) = client.persist(request, |response| Ok((response.is_created(), response.whole()?)))?;
    let TaskView { id, submitted_at, attempts, .. } = answer.parse()?;
    // Only the client that is attached from the start gets all of a task's output.
    let is_ours = is_new || (tries > 1 && attempts.iter().all(|attempt| attempt.outcome.is_none()));
    ensure!(is_ours, "task {id} has this key already, so nothing was run; see `duly show {id}` and `duly logs {id}`");

    let (sender, progress) = mpsc::channel();
    thread::spawn({
        let (client, sender) = (client.clone(), sender.clone());
        move || {
            let error = loop {
                let relayed = attach::relay(&client, id, |number| drop(sender.send(Progress::Relayed(number))));
                if let Err(error) = relayed.and_then(|()| fetch(&client, id, submitted_at)) {
                    break error;
                }
            };
            sender.send(Progress::Failed(error))
        }
    });
    thread::spawn({
        let client = client.clone();
        move || {
            sender.send(
                end_of(&client, id, submitted_at).map_or_else(Progress::Failed, |task| Progress::Ended(task.into())),
            )
        }
    });

    let (mut relayed, mut ended) = (0, None);
    loop {
        match progress.recv()? {
            Progress::Relayed(number) => {
                relayed = number;
                // Only a daemon knows the result, so start it again if it was stopped meanwhile.
                let _ = client.socket();
            }
            Progress::Ended(task) => ended = Some(task),
            Progress::Failed(error) => return Err(error),
        }
        if let Some(task) = ended.as_ref().filter(|task| task.attempts.iter().all(|run| is_relayed(run, relayed))) {
            return status(task);
        }
    }
}

fn fetch(client: &Client, id: Id, submitted_at: WallTime) -> Result<TaskView> {
    let task: TaskView = client.persist(|| Ok(Request::get(format!("/v1/tasks/{id}"))), Response::whole)?.parse()?;
    ensure!(task.submitted_at == submitted_at, "the daemon's store was replaced, and {id} is now another task");
    Ok(task)
}

/// Waits for the task to end. Meanwhile it tells the daemon how the pipeline stands, if there is one, ever less often.
fn end_of(client: &Client, id: Id, submitted_at: WallTime) -> Result<TaskView> {
    const LONGEST_INTERVAL: Duration = Duration::seconds(30);
    let task = || fetch(client, id, submitted_at);
    // To someone who is watching, a task in the queue looks like a command that hangs.
    let mut should_explain = io::stderr().is_terminal();
    let (mut pipes, mut interval) = (pipeline::own_pipes(), Duration::SECOND);
    loop {
        let (written, timeout) = (attach::written(), (should_explain || pipes.is_some()).then_some(interval));
        let request =
            Request::post("/v1/wait").json(&Wait { ids: vec![id], timeout, since: None, pipes: pipes.clone() });
        if client.persist(|| Ok(request.clone()), Response::whole)?.parse::<Waited>()?.finished {
            return task();
        }
        if std::mem::take(&mut should_explain)
            && let task = task()?
            && task.attempts.is_empty()
        {
            note!("duly: task {id} has not started. {}", why::explain(&task, WallTime::now()));
        }
        if let Some(pipes) = &mut pipes {
            pipeline::trace_inputs(&mut pipes.inputs);
            pipes.is_input_empty = pipeline::is_input_empty();
            pipes.is_output_full = pipeline::is_output_full() && attach::written() == written;
        }
        interval = LONGEST_INTERVAL.min(interval + interval);
    }
}

/// Whether all of an attempt's output has been written. An attempt that never reached a runner sends no `End`.
fn is_relayed(attempt: &AttemptView, relayed: u32) -> bool {
    attempt.number <= relayed
        || attempt.output_bytes == 0 && matches!(attempt.outcome, Some(Outcome::Cancelled | Outcome::Lost))
}

fn status(task: &TaskView) -> Result<u8> {
    let Some(attempt @ AttemptView { outcome: Some(outcome), exit_code, signal, .. }) = task.attempts.last() else {
        bail!("task {} did not run. {}", task.id, why::explain(task, WallTime::now()));
    };
    let left_work = attempt.leftovers > 0 && attempt.message.is_some();
    if left_work || !matches!(outcome, Outcome::Success | Outcome::Exit | Outcome::Signal) {
        let message = attempt.message.as_deref().map(|message| printable(message).into());
        note!("duly: task {}: {}", task.id, message.or(describe::outcome(attempt)).unwrap_or_default());
    }
    let signalled = |usual| SIGNALLED + signal.unwrap_or(usual) as u8;
    Ok(match outcome {
        Outcome::Success => 0,
        Outcome::Exit | Outcome::Spawn => exit_code.map_or(OWN_FAILURE, |code| code as u8),
        Outcome::Signal | Outcome::Memory => signalled(libc::SIGKILL),
        Outcome::Cancelled | Outcome::Preempted => signalled(libc::SIGTERM),
        Outcome::Cap | Outcome::Leftovers => CAPPED,
        Outcome::Lost => OWN_FAILURE,
    })
}
