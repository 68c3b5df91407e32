//! `duly submit`.

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Result, ensure};

use super::{add::Submitting, schedule};
use crate::{
    cli::{
        args::{input, origin},
        client::{Answer, Client, Request},
    },
    model::{JobSpec, Refusal, document::JobFile},
};

pub const EXAMPLES: &str = "\
Examples:
  duly submit nightly.toml --wait
  ./make-tasks | duly submit -";

#[derive(Debug, clap::Args)]
pub struct Options {
    /// A job in TOML, JSON or JSON Lines, or - for standard input
    file: PathBuf,
    /// Idempotency key, in place of the file's
    #[arg(long)]
    key: Option<String>,
    #[command(flatten)]
    submitting: Submitting,
}

pub fn main(Options { file, key, submitting }: Options, client: &Client) -> Result<ExitCode> {
    let mut scheduled = false;
    let answer = with_job(&file, |job| {
        scheduled = job.schedule.is_some();
        ensure!(!(scheduled && submitting.wait), "this job has a `schedule`, so there is no end to --wait for");
        let mut job = JobSpec { key: key.or(job.key), ..job };
        origin::set_time_zone(&mut job, &client.address);
        submitting.send(client, Request::post("/v1/jobs").json(&job))
    })?;
    if scheduled {
        return schedule::announce(client, &answer, submitting.format).map(|()| ExitCode::SUCCESS);
    }
    submitting.conclude(client, &answer)
}

/// Reads a job as submitted from this folder and hands it to `send`, whose refusal gets the file and line at fault.
pub fn with_job(path: &Path, send: impl FnOnce(JobSpec) -> Result<Answer>) -> Result<Answer> {
    let (name, bytes) = (input::name(path), input::read(path)?);
    let file = JobFile::new(&name, &bytes).map_err(Refusal::invalid)?;
    let mut job = file.job().map_err(Refusal::invalid)?;
    origin::complete_job(&mut job)?;
    send(job).map_err(|error| error.downcast().map_or_else(|other| other, |refusal| file.locate(refusal).into()))
}
