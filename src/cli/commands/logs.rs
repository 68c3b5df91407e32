//! `duly logs`.

use std::{
    cell::Cell,
    io::{self, Write},
};

use anyhow::{Result, bail, ensure};

use super::{ls, wait, why};
use crate::{
    cli::{
        client::{Client, Lost, Request, Response, code},
        render::{describe, output, output::note},
    },
    model::{Code, Id, Outcome, WallTime},
    protocol::{
        api::{ATTEMPT_HEADER, ListQuery, LogQuery, TaskView},
        runner::LogFormat,
        stream,
        stream::Tag,
    },
};

pub const EXAMPLES: &str = "\
Examples:
  duly logs -f 7
  duly logs 7 --stdout > result.csv

Exit status: 1 if any of the output is missing from the log, once the rest has been printed.";

#[derive(Debug, clap::Args)]
pub struct Options {
    /// A task, or a job for the output of each of its tasks in turn
    id: Id,
    /// Wait for it to start, and go on until it ends
    #[arg(long, short)]
    follow: bool,
    /// This attempt [default: the latest]
    #[arg(long, value_name = "N")]
    attempt: Option<u32>,
    /// Only its standard output
    #[arg(long)]
    stdout: bool,
    /// Only its standard error
    #[arg(long, conflicts_with = "stdout")]
    stderr: bool,
}

pub fn main(options: Options, client: &Client) -> Result<()> {
    // Fail at once if there is no daemon. From here on, a daemon that goes away is waited for.
    client.socket()?;
    if options.follow {
        wait::lend_meanwhile(client, options.id);
    }
    let mut missing = 0;
    match print(client, options.id, &options, &mut missing) {
        Err(error) if code(&error) == Some(Code::IsJob) => job(client, &options, &mut missing),
        Ok(None) if options.attempt.is_none() => explain_silence(client, options.id),
        printed => printed.map(drop),
    }?;
    ensure!(missing == 0, "the output is incomplete: it was over `log_limit`, the disk was full, or the log is gone");
    Ok(())
}

fn job(client: &Client, options: &Options, missing: &mut u64) -> Result<()> {
    let has_log = |task: &&TaskView| {
        let mut numbers = task.attempts.iter().map(|attempt| attempt.number);
        numbers.any(|number| options.attempt.is_none_or(|wanted| wanted == number))
            || options.follow && !task.state.has_ended()
    };
    let mut out = output::unbuffered(io::stdout())?;
    ls::each_page(client, ListQuery { job: Some(options.id), ..ListQuery::default() }, |_, page| {
        for task in page.tasks.iter().filter(has_log) {
            if options.is_merged() {
                writeln!(out, "{} {}", console::style(format!("==> {}", task.id)).bold(), describe::title(task))?;
            }
            if print(client, task.id, options, missing)?.is_some_and(|last| options.is_merged() && last != b'\n') {
                writeln!(out)?;
            }
        }
        Ok(())
    })
}

impl Options {
    /// One stream alone is data for another program, and gets nothing added.
    fn is_merged(&self) -> bool {
        !self.stdout && !self.stderr
    }
}

/// A command that never ran is not to be taken for one that printed nothing.
fn explain_silence(client: &Client, id: Id) -> Result<()> {
    let task: TaskView = client.fetch(&Request::get(format!("/v1/tasks/{id}")))?;
    if task.attempts.last().is_none_or(|attempt| attempt.outcome == Some(Outcome::Spawn)) {
        note!("Task {id} has not run. {}", why::explain(&task, WallTime::now()));
    }
    Ok(())
}

/// Prints a task's log, adds its gaps to `missing` and gives its last byte. A followed log is taken up where it was if
/// the daemon restarts.
fn print(client: &Client, id: Id, options: &Options, missing: &mut u64) -> Result<Option<u8>> {
    let attempt = Cell::new(options.attempt);
    let request = || {
        let query = LogQuery { attempt: attempt.get(), format: LogFormat::Frames, follow: options.follow };
        Request::get(format!("/v1/tasks/{id}/log")).query(&query)
    };
    let mut out = output::unbuffered(io::stdout())?;
    // Places in the task's output count both streams and the gaps, so they hold as the log drops its middle.
    let (mut printed, mut last) = (0, None);
    let submitted_at = || anyhow::Ok(client.fetch::<TaskView>(&Request::get(format!("/v1/tasks/{id}")))?.submitted_at);
    let followed = options.follow.then(submitted_at).transpose()?;
    let mut copy = |mut response: Response| -> Result<()> {
        if followed.is_some() && followed != Some(submitted_at()?) {
            bail!("the daemon's store was replaced, and {id} is now another task");
        }
        attempt.set(response.header(ATTEMPT_HEADER).and_then(|number| number.parse().ok()));
        let (mut place, mut frames, mut text) = (0, Vec::new(), Vec::new());
        while let Some(chunk) = response.chunk()? {
            frames.extend_from_slice(&chunk);
            let mut used = 0;
            while let Some((tag, payload)) = stream::split(&frames[used..]) {
                used += stream::HEADER + payload.len();
                place += match tag {
                    Tag::Gap => u64::from_le_bytes(payload.try_into()?),
                    Tag::Stdout | Tag::Stderr => payload.len() as u64,
                    Tag::Stdin | Tag::End | Tag::Setup => 0,
                };
                let new = place.saturating_sub(printed);
                printed += new;
                *missing += if tag == Tag::Gap { new } else { 0 };
                match tag {
                    _ if new == 0 => {}
                    Tag::Gap if options.is_merged() => text.extend(stream::gap_line(new).bytes()),
                    Tag::Gap => note!("duly: {new} bytes are missing from the log of task {id}"),
                    Tag::Stdout if options.stderr => {}
                    Tag::Stderr if options.stdout => {}
                    _ => text.extend_from_slice(&payload[payload.len() - new as usize..]),
                }
            }
            frames.drain(..used);
            out.write_all(&text)?;
            last = text.last().copied().or(last);
            text.clear();
        }
        Ok(())
    };
    if options.follow {
        client.persist(|| Ok(request()), copy)?;
    } else {
        match copy(client.send(&request())?) {
            Err(error) if error.is::<Lost>() => bail!(
                "the log of task {id} broke off after {printed} bytes, because a daemon or its runner went away; try again"
            ),
            copied => copied?,
        }
    }
    Ok(last)
}
