//! `duly logs`.

use std::io::{self, Write};

use anyhow::Result;

use super::{
    client::{Client, Request, code},
    describe, ls, output,
};
use crate::{
    model::{Code, Id},
    protocol::{
        api::{ListQuery, LogQuery},
        runner::LogFormat,
    },
};

pub const EXAMPLES: &str = "\
Examples:
  duly logs -f 7
  duly logs 7 --stdout > result.csv";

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

pub fn main(Options { id, follow, attempt, stdout, stderr }: Options, client: &Client) -> Result<()> {
    let format = match (stdout, stderr) {
        (true, _) => LogFormat::Stdout,
        (_, true) => LogFormat::Stderr,
        _ => LogFormat::Merged,
    };
    let query = LogQuery { attempt, format, follow };
    let log = |id: Id| client.send(&Request::get(format!("/v1/tasks/{id}/log")).query(&query));
    let mut out = output::unbuffered(io::stdout())?;
    match log(id) {
        Err(error) if code(&error) == Some(Code::IsJob) => {}
        response => return response?.copy_to(&mut out).map(drop),
    }
    ls::each_page(client, ListQuery { job: Some(id), ..ListQuery::default() }, |_, page| {
        let has_log = |attempts: usize| attempts >= attempt.unwrap_or(1) as usize;
        for task in page.tasks.iter().filter(|task| has_log(task.attempts.len()) || follow && !task.state.has_ended()) {
            // One stream alone is data for another program, and gets nothing added.
            let merged = format == LogFormat::Merged;
            if merged {
                writeln!(out, "{} {}", console::style(format!("==> {}", task.id)).bold(), describe::title(task))?;
            }
            if log(task.id)?.copy_to(&mut out)?.is_some_and(|last| merged && last != b'\n') {
                writeln!(out)?;
            }
        }
        Ok(())
    })
}
