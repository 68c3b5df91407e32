//! `duly add`.

use std::process::ExitCode;

use anyhow::Result;
use serde::Deserialize;

use super::{each, wait};
use crate::{
    cli::{
        args::{fields::TaskFlags, input, origin},
        client::{Answer, Client, Lost, Request},
        render::output::{Format, say},
    },
    model::Id,
    protocol::api::SubmitQuery,
};

pub const EXAMPLES: &str = "\
Examples:
  duly add --within 4h --cpus 2 --memory 4G --cap 30m -- ./backup.sh
  duly add --lock laptop -c 'make && make test'
  find . -name '*.wav' | duly add --each -- flac {}";

#[derive(Debug, clap::Args)]
pub struct Options {
    #[command(flatten)]
    task: TaskFlags,
    /// Make a job with a task for each line of input; the line replaces {}, or is appended, or with -c is $1
    #[arg(long, conflicts_with = "stdin_file")]
    each: bool,
    /// With --each: items end in NUL, as from find -print0
    #[arg(short = '0', long, requires = "each")]
    null: bool,
    #[command(flatten)]
    submitting: Submitting,
}

// What `add` and `submit` have in common.
#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Submitting {
    /// Overwrite what has the same key, if it has not started
    #[arg(long)]
    pub replace: bool,
    /// Wait for the end, and fail unless everything succeeds
    #[arg(long)]
    pub wait: bool,
    #[command(flatten)]
    pub format: Format,
}

pub fn main(options: Options, client: &Client) -> Result<ExitCode> {
    options.task.warn_of_stray_flag::<Options>();
    let mut task = options.task.spec()?;
    origin::complete_task(&mut task)?;
    let request = match options.each {
        true => Request::post("/v1/jobs").json(&each::job(task, &input::read("-".as_ref())?, options.null)?),
        false => Request::post("/v1/tasks").json(&task),
    };
    let answer = options.submitting.send(client, request)?;
    options.submitting.conclude(client, &answer)
}

impl Submitting {
    pub fn send(self, client: &Client, request: Request) -> Result<Answer> {
        let request =
            if self.replace { request.query(&SubmitQuery { replace: true }) } else { request }.within_limit()?;
        let request = if self.wait { request.awaited() } else { request };
        client.call(&request).map_err(|error| match error.is::<Lost>() {
            true => {
                error.context("this may or may not have been accepted (see `duly ls`; a key makes it safe to repeat)")
            }
            false => error,
        })
    }

    /// Prints the id of what was accepted, and waits for it if asked to.
    pub fn conclude(self, client: &Client, answer: &Answer) -> Result<ExitCode> {
        #[derive(Deserialize)]
        struct Accepted {
            id: Id,
        }
        let Accepted { id } = answer.parse()?;
        self.format.print(answer, |_: serde::de::IgnoredAny| Ok(say!("{id}")?))?;
        if self.wait { wait::report_on(client, id) } else { Ok(ExitCode::SUCCESS) }
    }
}
