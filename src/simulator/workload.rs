//! Reading a workload: submissions and changes in outside load, each with its time.

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::model::{Cpus, Duration, Owner, Size, Submission, Usage, document};

/// A hundred years.
const MOST_SECONDS: f64 = 3.2e9;

pub struct WorkloadItem {
    pub line: usize,
    pub arrival: Duration,
    pub event: Event,
}

pub enum Event {
    /// With the run time of each task.
    Submission(Box<Submission>, Vec<Duration>),
    /// What other programs use on each node from now on.
    Load(Usage),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct LoadLine {
    load: OutsideLoad,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default, expecting = "a load such as {\"cpus\": 6, \"memory\": \"4G\"}")]
struct OutsideLoad {
    cpus: Cpus,
    memory: Size,
}

/// In order of arrival, and otherwise as written.
pub fn parse(file: &str, bytes: &[u8]) -> Result<Vec<WorkloadItem>, String> {
    let lines = document::lines(document::text(file, bytes)?);
    let mut entries = lines.map(|(line, text)| entry(file, line, text)).collect::<Result<Vec<_>, _>>()?;
    if entries.is_empty() {
        return Err(format!("{file}: the workload is empty"));
    }
    entries.sort_by_key(|entry| entry.arrival);
    Ok(entries)
}

/// Takes out the fields that only a workload has, and reads the rest as the daemon would.
fn entry(file: &str, line: usize, text: &str) -> Result<WorkloadItem, String> {
    let here = |fault: String| format!("{file}:{line}: {fault}");
    let mut fields: Map<String, Value> = document::json(file, line, text)?;
    let arrival = seconds(&mut fields, "arrival").map_err(here)?;
    let arrival = arrival.ok_or_else(|| here("`arrival` is missing: the seconds from the start".into()))?;
    if fields.contains_key("load") {
        let LoadLine { load } = document::json(file, line, &Value::Object(fields).to_string())?;
        return Ok(WorkloadItem { line, arrival, event: Event::Load(Usage { cpus: load.cpus, memory: load.memory }) });
    }
    let owner: Owner = match fields.remove("owner") {
        None => "user".into(),
        Some(Value::String(name)) => name.as_str().into(),
        Some(other) => return Err(here(format!("`owner` is a name in quotes, not {other}"))),
    };
    let is_job = fields.contains_key("tasks");
    let runtimes =
        if is_job { job_runtimes(&mut fields) } else { seconds(&mut fields, "runtime").map(|one| vec![one]) };
    let (runtimes, rest) = (runtimes.map_err(here)?, Value::Object(fields).to_string());
    let submission = match is_job {
        true => Submission::job(owner, document::json(file, line, &rest)?, false),
        false => Submission::task(owner, document::json(file, line, &rest)?, false),
    };
    let submission = submission.map_err(|refusal| here(refusal.message))?;
    let stated = |(index, runtime): (usize, Option<Duration>)| {
        runtime.ok_or_else(|| here(format!("{} has no `runtime`: the seconds that it takes", submission.label(index))))
    };
    let runtimes = runtimes.into_iter().enumerate().map(stated).collect::<Result<_, _>>()?;
    Ok(WorkloadItem { line, arrival, event: Event::Submission(submission.into(), runtimes) })
}

fn job_runtimes(job: &mut Map<String, Value>) -> Result<Vec<Option<Duration>>, String> {
    let runtime = |task: &mut Value| task.as_object_mut().map_or(Ok(None), |task| seconds(task, "runtime"));
    let default = job.get_mut("defaults").map(runtime).transpose()?.flatten();
    let tasks = job.get_mut("tasks").and_then(Value::as_array_mut).into_iter().flatten();
    tasks.map(|task| Ok(runtime(task)?.or(default))).collect()
}

fn seconds(fields: &mut Map<String, Value>, name: &str) -> Result<Option<Duration>, String> {
    let read = |value: Value| match value.as_f64() {
        Some(seconds) if (0.0..=MOST_SECONDS).contains(&seconds) => Ok(Duration::from_seconds(seconds)),
        _ => Err(format!("`{name}` is a number of seconds, from 0 to a hundred years, not {value}")),
    };
    fields.remove(name).map(read).transpose()
}
