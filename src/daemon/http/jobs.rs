//! Showing and listing jobs, and turning job files into JSON and back.

use serde::{Deserialize, de::IgnoredAny};

use super::{
    call::{self, Answer, BODY, Call, JSON, PAGE_BYTES, json},
    tasks, views,
};
use crate::{
    model::{
        Code, Id, JobSpec, MAX_JOB_TASKS, MAX_MEMORY, Refusal, Size, Submission, check_memory,
        document::{self, JobFile},
        parsed_json_size, parsed_toml_size,
    },
    protocol::api::{JobPage, PageQuery},
    scheduler::{JobStatus, Queries},
};

pub fn status(queries: &Queries, id: Id) -> Result<JobStatus, Refusal> {
    queries.job(id).ok_or_else(|| match queries.task(id) {
        Some(_) => Refusal::new(Code::NotFound, format!("{id} is a task, not a job")),
        None => Refusal::no_such(id),
    })
}

pub async fn show(mut call: Call) -> Answer {
    let id = call.id().await?;
    Ok(json(&call.ask(move |core, caller| Ok(views::job(status(&core.queries(), id)?, caller))).await?))
}

pub async fn list(mut call: Call) -> Answer {
    let PageQuery { limit, cursor } = call.query()?;
    let (limit, cursor) = tasks::page(limit, cursor)?;
    call.reserve(PAGE_BYTES).await;
    let page = call.ask(move |core, caller| {
        let queries = core.queries();
        let mut older = queries.jobs(cursor);
        let jobs: Vec<_> = older.by_ref().take(limit).map(|job| views::job(job, caller)).collect();
        Ok(JobPage { next: older.next().and(jobs.last()).map(|job| job.id.to_string()), jobs })
    });
    let page = page.await?;
    call.large_json(page).await
}

/// A task of three bytes takes hundreds in memory, so a body that could hold too many is counted before it is read.
pub fn from_json(bytes: &[u8]) -> Result<JobSpec, Refusal> {
    #[derive(Deserialize)]
    struct Probe {
        tasks: Vec<IgnoredAny>,
    }
    if bytes.len() > MAX_JOB_TASKS * "{},".len() {
        let text = document::text(BODY, bytes).map_err(Refusal::invalid)?;
        let Probe { tasks } = document::json(BODY, 1, text).map_err(Refusal::invalid)?;
        Submission::check_size(tasks.len())?;
    }
    call::parse(bytes)
}

/// TOML cannot be counted without being read, so a job file has a lower limit.
pub fn from_file(bytes: &[u8]) -> Result<(JobFile<'_>, JobSpec), Refusal> {
    const LARGEST: Size = Size(4 << 20);
    if bytes.len() as u64 > LARGEST.0 || parsed_toml_size(bytes) > MAX_MEMORY {
        let limits = format!("{LARGEST}, or of {MAX_MEMORY} once read");
        let message = format!("the job file is over the limit of {limits}; send it as JSON, or with `duly submit`");
        return Err(Refusal::new(Code::TooLarge, message));
    }
    JobFile::new(BODY, bytes).and_then(|file| file.job().map(|job| (file, job))).map_err(Refusal::invalid)
}

pub async fn read_file(mut call: Call) -> Answer {
    let document = call.with_body(|bytes| Ok(call::line(&from_file(bytes)?.1))).await?;
    Ok(call.large(JSON, document))
}

pub async fn write_file(mut call: Call) -> Answer {
    let write = |job: JobSpec| {
        toml::to_string(&job).map_err(|error| Refusal::invalid(format!("TOML cannot hold this job: {error}")))
    };
    let file = call.with_body(move |bytes| {
        // The job, the writer's tables and the text all exist at once.
        check_memory("the job file", parsed_json_size(bytes).scaled(3.0), MAX_MEMORY)?;
        write(from_json(bytes)?)
    });
    let file = file.await?;
    Ok(call.large("application/toml", file.into()))
}
