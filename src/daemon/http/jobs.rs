//! Showing and listing jobs, and turning job files into JSON and back.

use super::{
    call::{self, Answer, BODY, Call, JSON, PAGE_BYTES, json},
    tasks, views,
};
use crate::{
    model::{Code, Id, JobSpec, Refusal, document::JobFile},
    protocol::api::{JobPage, PageQuery},
    scheduler::{JobStanding, Survey},
};

pub fn standing(survey: &Survey, id: Id) -> Result<JobStanding, Refusal> {
    survey.job(id).ok_or_else(|| match survey.task(id) {
        Some(_) => Refusal::new(Code::NotFound, format!("{id} is a task, not a job")),
        None => Refusal::no_such(id),
    })
}

pub async fn show(mut call: Call) -> Answer {
    let id = call.id().await?;
    Ok(json(&call.ask(move |core, caller| Ok(views::job(standing(&core.survey(), id)?, caller))).await?))
}

pub async fn list(mut call: Call) -> Answer {
    let PageQuery { limit, cursor } = call.query()?;
    let (limit, cursor) = tasks::page(limit, cursor)?;
    call.reserve(PAGE_BYTES).await;
    let page = call.ask(move |core, caller| {
        let survey = core.survey();
        let mut older = survey.jobs(cursor);
        let jobs: Vec<_> = older.by_ref().take(limit).map(|job| views::job(job, caller)).collect();
        Ok(JobPage { next: older.next().and(jobs.last()).map(|job| job.id.to_string()), jobs })
    });
    let page = page.await?;
    call.large_json(page).await
}

pub async fn read_file(mut call: Call) -> Answer {
    let read = |bytes: &[u8]| JobFile::new(BODY, bytes).and_then(|file| file.job()).map_err(Refusal::invalid);
    let document = call.digest(move |bytes| Ok(call::line(&read(bytes)?))).await?;
    Ok(call.large(JSON, document))
}

pub async fn write_file(mut call: Call) -> Answer {
    let write = |job: JobSpec| {
        toml::to_string(&job).map_err(|error| Refusal::invalid(format!("TOML cannot hold this job: {error}")))
    };
    let file = call.digest(move |bytes| write(call::parse(bytes)?)).await?;
    Ok(call.large("application/toml", file.into()))
}
