//! Questions about the present state. What they answer may not be committed yet.

use roaring::RoaringTreemap;

use super::{
    intake::schedules::{Recurring, Schedules},
    planner::{Backlog, Forecast, NodeStatus},
    state::{Lifecycle, tasks::JobEntry},
};
use crate::model::{
    Cause, Counts, Dependency, Drained, Duration, Firings, Id, Job, Now, Owner, Progress, Queue, Reason, Refusal,
    Schedule, Selection, State, Submission, WallTime,
};

pub struct Queries<'a> {
    pub(super) lifecycle: &'a Lifecycle,
    pub(super) schedules: &'a Schedules,
    pub drained: &'a Drained,
    pub storage: super::Storage,
    pub now: Now,
}

/// What the scheduler knows of a task that the store may not: stored progress lags in `state` and `queue`.
#[derive(Clone, Debug)]
pub struct TaskStatus {
    pub id: Id,
    pub owner: Owner,
    pub progress: Progress,
    pub start_by: Option<WallTime>,
    pub paused_at: Option<WallTime>,
}

#[derive(Clone, Debug)]
pub struct JobStatus {
    pub job: Job,
    pub counts: Counts,
    pub ended: Option<WallTime>,
}

impl<'a> Queries<'a> {
    pub fn task(&self, id: Id) -> Option<TaskStatus> {
        let entry = self.lifecycle.tasks.get(id)?;
        let progress = entry.progress;
        let counting_from = match progress.state {
            State::Queued | State::Paused | State::Running => Some(progress.since),
            State::Waiting if self.lifecycle.graph.obstacles(id).open == 0 => {
                Some(self.lifecycle.timers.at(id).map_or(progress.since, |at| self.now.steady_of(at)))
            }
            _ => None,
        };
        let start_by =
            counting_from.zip(entry.requirements.within).map(|(from, within)| from + within - progress.delay);
        let paused_at = (progress.state == State::Paused).then_some(progress.since);
        let [start_by, paused_at] = [start_by, paused_at].map(|time| Some(self.now.wall_of(time?)));
        Some(TaskStatus { id, owner: entry.owner.clone(), progress, start_by, paused_at })
    }

    pub fn job(&self, id: Id) -> Option<JobStatus> {
        self.lifecycle.tasks.job(id).map(|entry| self.job_status(entry))
    }

    /// The newest first, from just below `before`.
    pub fn jobs(&self, before: Option<Id>) -> impl Iterator<Item = JobStatus> {
        let entries = self.lifecycle.tasks.jobs.range(..before.unwrap_or(Id(u64::MAX))).rev();
        entries.filter(|(_, entry)| !entry.filling).map(|(_, entry)| self.job_status(entry))
    }

    fn job_status(&self, entry: &JobEntry) -> JobStatus {
        let ended = entry.ended().map(|time| self.now.wall_of(time));
        JobStatus { job: entry.job.clone(), counts: entry.counts, ended }
    }

    /// Of a task or a job.
    pub fn owner(&self, id: Id) -> Option<&'a Owner> {
        self.lifecycle.tasks.owner(id)
    }

    /// The tasks that match, and their number in each state. It takes microseconds for a million.
    pub fn select(&self, selection: &Selection) -> (RoaringTreemap, Counts) {
        self.lifecycle.tasks.select(selection)
    }

    pub fn counts(&self) -> Counts {
        self.lifecycle.tasks.counts
    }

    pub fn counts_in(&self, queue: Queue) -> Counts {
        Counts(State::ALL.map(|state| self.lifecycle.tasks.cell(queue, state).len()))
    }

    /// Everyone who has had a task since the daemon started.
    pub fn owners(&self) -> impl Iterator<Item = &'a Owner> + use<'a> {
        self.lifecycle.tasks.owners.keys()
    }

    pub fn unfinished(&self, owner: &Owner) -> u64 {
        self.lifecycle.tasks.owners.get(owner).map_or(0, |owned| owned.unfinished)
    }

    /// An owner's tasks, but for jobs and single tasks that had ended by `since`.
    pub fn counts_since(&self, owner: &Owner, since: WallTime) -> Counts {
        let tasks = &self.lifecycle.tasks;
        let unfinished = State::ALL.into_iter().filter(|state| !state.has_ended()).collect();
        let selection = Selection { owner: Some(owner.clone()), states: unfinished, ..Selection::default() };
        let (_, mut counts) = tasks.select(&selection);
        let open = tasks.jobs.iter().filter(|(_, entry)| entry.ended().is_none()).map(|(id, _)| *id);
        let recent = tasks.ended.range((self.now.steady_of(since), Id(0))..).map(|(_, id)| *id);
        for id in open.chain(recent).filter(|id| tasks.owner(*id) == Some(owner)) {
            for state in State::ALL.into_iter().filter(|state| state.has_ended()) {
                let alone = || u64::from(tasks.state(id) == Some(state));
                counts.0[state as usize] += tasks.job(id).map_or_else(alone, |entry| entry.counts[state]);
            }
        }
        counts
    }

    /// Why a task that has not finished is not running at full speed.
    pub fn explain(&self, id: Id) -> Option<Reason> {
        let Lifecycle { tasks, graph, timers, planner, .. } = self.lifecycle;
        let entry = tasks.get(id)?;
        let timed = |cause, until| Some(Reason { expected_start: Some(until), ..Reason::from(cause) });
        let cause = match entry.progress.state {
            State::Queued if self.storage.is_exhausted => Cause::DiskFull,
            State::Queued | State::Running | State::Paused => return planner.explain(id, self.now),
            State::Blocked | State::Cancelled if self.has_lost_dependency(id) => Cause::DependencyRemoved,
            State::Succeeded | State::Failed | State::Cancelled => return None,
            State::Held => match planner.fits(&entry.owner, &entry.requirements) {
                Ok(()) => Cause::Held,
                Err(detail) => Cause::Unfit { detail },
            },
            State::Blocked => Cause::Blocked { tasks: graph.blockers(id, tasks) },
            State::Waiting if graph.obstacles(id).open > 0 => {
                let (tasks, count) = graph.awaited(id, tasks);
                Cause::Dependencies { tasks, count }
            }
            State::Waiting => match (timers.at(id), self.now.wall_of(entry.progress.since)) {
                (Some(until), _) => return timed(Cause::At { until }, until),
                (None, until) if until > self.now.wall => return timed(Cause::Backoff { until }, until),
                _ => return None,
            },
        };
        Some(cause.into())
    }

    fn has_lost_dependency(&self, id: Id) -> bool {
        let Lifecycle { tasks, graph, .. } = self.lifecycle;
        let is_incomplete = |job| tasks.job(job).is_some_and(|entry| entry.job.incomplete);
        self.lifecycle.progress(id).has_lost_dependency()
            || graph.parents(id).iter().any(|edge| !edge.any && is_incomplete(edge.task))
    }

    pub fn dependencies(&self, id: Id) -> &'a [Dependency] {
        self.lifecycle.graph.parents(id)
    }

    /// Whether a task or a job is in the table, even in part.
    pub fn is_kept(&self, id: Id) -> bool {
        self.lifecycle.tasks.get(id).is_some() || self.lifecycle.tasks.jobs.contains_key(&id)
    }

    /// Takes out of these tasks those of jobs that are not whole: still coming in, or replaced and on their way out.
    pub fn without_partial_jobs(&self, mut tasks: RoaringTreemap) -> RoaringTreemap {
        let partial = self.lifecycle.tasks.jobs.values().filter(|entry| entry.filling || !entry.job.published);
        partial.for_each(|entry| _ = tasks.remove_range(entry.job.tasks()));
        tasks
    }

    /// For the running tasks and about `most` queued ones. Running it takes a while, and needs no scheduler.
    pub fn forecast(&self, most: usize) -> Forecast {
        self.lifecycle.planner.forecast(most, self.now)
    }

    /// For the start of a queued task, unless the `reason` that it waits for has no foreseeable end.
    pub fn forecast_of(&self, id: Id, reason: &Reason) -> Option<Forecast> {
        let is_foreseeable =
            !matches!(reason.cause, Cause::Drained | Cause::DiskFull | Cause::NoRunner | Cause::Measuring);
        self.lifecycle.planner.forecast_of(id, self.now).filter(|_| is_foreseeable)
    }

    /// The stated or learned run times of a submission's tasks in this range.
    pub fn estimates(&self, submission: &Submission, range: std::ops::Range<usize>) -> Vec<Option<Duration>> {
        let new_tasks = submission.tasks[range].iter();
        new_tasks
            .map(|new_task| {
                self.lifecycle.planner.expect(&submission.owner, &new_task.requirements, new_task.history_key).run
            })
            .collect()
    }

    pub fn nodes(&self) -> Vec<NodeStatus> {
        self.lifecycle.planner.nodes(self.now)
    }

    pub fn backlog(&self) -> Backlog {
        self.lifecycle.planner.backlog(self.now)
    }

    /// Whether load samples matter although nothing may be running.
    pub fn wants_load(&self) -> bool {
        self.lifecycle.planner.wants_load()
    }

    pub fn schedule(&self, owner: &Owner, name: &str) -> Result<(&'a Schedule, &'a Firings), Refusal> {
        self.schedules.get(owner, name).map(|Recurring { schedule, firings }| (schedule, firings))
    }

    /// Unlike `schedule`, it does not search for a name to suggest.
    pub fn has_schedule(&self, owner: &Owner, name: &str) -> bool {
        self.schedules.find(owner, name).is_some()
    }

    /// By owner and name.
    pub fn schedules(&self) -> impl Iterator<Item = (&'a Schedule, &'a Firings)> + use<'a> {
        let all = self.schedules.schedules.values().flat_map(|owned| owned.values());
        all.map(|Recurring { schedule, firings }| (schedule, firings))
    }
}
