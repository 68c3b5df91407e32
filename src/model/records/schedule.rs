//! Jobs that are submitted at cron times.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::model::{
    At, Cron, Digest, Footprint, Id, JobSpec, MAX_MEMORY, Overlap, Owner, Refusal, Size, Submission, Target, WallTime,
    catch_panic, check_memory,
};

/// A valid schedule, ready to fire.
#[derive(Clone, Debug)]
pub struct Schedule {
    pub name: String,
    pub cron: Cron,
    pub overlap: Overlap,
    pub catch_up: bool,
    pub submission: Submission,
    /// As it was written, which is also how it is stored.
    pub spec: Arc<JobSpec>,
    /// Of `spec`.
    pub digest: Digest,
}

impl Schedule {
    pub fn new(owner: Owner, spec: Arc<JobSpec>) -> Result<Self, Refusal> {
        catch_panic(|| Self::validate(owner, spec)).map_err(Refusal::invalid)?
    }

    /// For as long as the schedule exists, the daemon holds its job both as written and as validated.
    pub fn memory(&self) -> Size {
        self.submission.footprint.memory.scaled(2.0)
    }

    /// The job for a run that starts now. A time of day in a task's `at` is in the schedule's zone.
    pub fn submission_at(&self, now: WallTime) -> Submission {
        let mut submission = self.submission.clone();
        for (index, task) in self.submission.tasks.iter().enumerate() {
            if let Some(At::Clock(time)) = task.at {
                Arc::make_mut(&mut submission.tasks)[index].at = self.cron.next_time_of_day(time, now).map(At::Exact);
            }
        }
        submission
    }

    fn validate(owner: Owner, spec: Arc<JobSpec>) -> Result<Self, Refusal> {
        // The job is also copied to be validated, and is stored whole as one record.
        let Footprint { memory, stored, .. } = Footprint::of(&spec.defaults, &spec.tasks, MAX_MEMORY);
        check_memory("the schedule", memory.scaled(2.0) + stored.scaled(8.0), MAX_MEMORY)?;
        let name = spec.name.clone().ok_or_else(|| Refusal::invalid("a job with a `schedule` needs a `name`"))?;
        let times = spec.schedule.as_deref().ok_or_else(|| Refusal::invalid("the job has no `schedule`"))?;
        let cron = Cron::parse(times, spec.timezone.as_deref()).map_err(Refusal::invalid)?;
        let submission = Submission::job(owner, JobSpec::clone(&spec), true)?;
        if !submission.keys.is_empty() {
            return Err(Refusal::invalid(
                "a schedule cannot have a `key`: every firing after the first would match it",
            ));
        }
        for (index, task) in submission.tasks.iter().enumerate() {
            let fault = if matches!(task.at, Some(At::Exact(_))) {
                "has a date for `at`; in a schedule, give a delay such as 10m"
            } else if task.after.iter().any(|(target, _)| matches!(target, Target::Earlier(_))) {
                "depends on an id; in a schedule, tasks depend on each other by name"
            } else if task.exec.attached {
                "is `attached`, but nothing attaches to a schedule's tasks"
            } else {
                continue;
            };
            return Err(Refusal::invalid(format!("{} {fault}", submission.label(index))).at(index));
        }
        let (overlap, catch_up) = (spec.overlap.unwrap_or_default(), spec.catch_up.unwrap_or(true));
        Ok(Self { name, cron, overlap, catch_up, submission, digest: spec.digest(), spec })
    }
}

/// Where a schedule stands.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Firings {
    /// Missing once it will never fire again.
    pub next: Option<WallTime>,
    /// The cron time that it last fired for.
    pub last: Option<WallTime>,
    pub paused: bool,
    /// A firing waits for the last run to finish.
    pub pending: bool,
    /// Its latest jobs, the newest last.
    pub runs: Vec<Id>,
}
