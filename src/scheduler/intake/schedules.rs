//! Schedules: when each fires, and what a firing does while the last run is unfinished.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use crate::{
    model::{
        Change, Code, Duration, Firings, Id, JobSpec, MAX_MEMORY, Notice, Now, Overlap, Owner, Refusal, Schedule, Size,
        SteadyTime, Submission, Topic, WallTime, suggestion,
    },
    scheduler::{output::Action, state::Lifecycle},
};

const FIRINGS_PER_PASS: usize = 256;
const RUNS_REMEMBERED: usize = 10;
/// A firing made later than this counts as missed.
const PUNCTUAL: Duration = Duration::MINUTE;
/// As in cron, a clock set back by less repeats no fixed time, and one set back by more is taken as corrected.
const CORRECTION: Duration = Duration::seconds(3 * 3_600);
/// A clock set back by less repeats no firing at all. A new leader's clock may be this far behind the last one's.
const SKEW: Duration = Duration::seconds(15 * 60);

pub struct Recurring {
    pub schedule: Schedule,
    pub firings: Firings,
}

#[derive(Default)]
pub struct Schedules {
    pub schedules: BTreeMap<Owner, BTreeMap<String, Recurring>>,
    due: BTreeSet<(WallTime, Owner, String)>,
    /// What each owner's schedules take together. They stay in memory, so that is limited.
    memory: BTreeMap<Owner, Size>,
    /// In the store, but no longer valid here, as when a time zone is gone.
    broken: BTreeSet<(Owner, String)>,
    /// The latest wall time seen, by which a clock set back is noticed.
    latest: WallTime,
}

impl Schedules {
    pub fn restore(&mut self, owner: Owner, spec: Arc<JobSpec>, firings: Firings, lifecycle: &mut Lifecycle, now: Now) {
        let name = spec.name.clone().unwrap_or_default();
        match Schedule::new(owner.clone(), spec) {
            Ok(schedule) => self.insert(Recurring { schedule, firings }),
            // It stays in the store, and is tried again at the next start.
            Err(fault) => {
                notify(&owner, &name, Topic::Refused, format!("cannot fire: {fault}"), lifecycle, now);
                self.broken.insert((owner, name));
            }
        }
    }

    /// A firing whose job is among the `dropped` is made again.
    pub fn restored(&mut self, dropped: &[Id], lifecycle: &mut Lifecycle, now: Now) {
        for (owner, name) in self.names() {
            let _ = self.change(&owner, &name, lifecycle, |recurring, lifecycle| {
                let firings = &mut recurring.firings;
                firings.pending |= firings.runs.pop_if(|run| dropped.contains(run)).is_some();
                lifecycle.ended_runs.extend(firings.pending.then(|| (owner.clone(), name.clone())));
                recurring.rewind(now);
            });
        }
    }

    pub fn find(&self, owner: &Owner, name: &str) -> Option<&Recurring> {
        self.schedules.get(owner)?.get(name)
    }

    pub fn get(&self, owner: &Owner, name: &str) -> Result<&Recurring, Refusal> {
        self.find(owner, name).ok_or_else(|| {
            let hint = suggestion(name, self.schedules.get(owner).into_iter().flatten().map(|(name, _)| name.as_str()));
            Refusal::new(Code::NotFound, format!("there is no schedule {name:?}{hint}"))
        })
    }

    pub fn put(&mut self, schedule: Schedule, lifecycle: &mut Lifecycle, now: Now) -> Result<bool, Refusal> {
        let (owner, name) = (schedule.submission.owner.clone(), schedule.name.clone());
        let replaced = self.find(&owner, &name).map_or(Size::ZERO, |old| old.schedule.memory());
        if self.memory.get(&owner).copied().unwrap_or_default() - replaced + schedule.memory() > MAX_MEMORY {
            let message = format!("one owner's schedules would take more memory than the limit of {MAX_MEMORY}");
            return Err(Refusal::new(Code::TooMany, message));
        }
        let old = self.take(&owner, &name);
        self.broken.remove(&(owner.clone(), name.clone()));
        let times = |spec: &JobSpec| (spec.schedule.clone(), spec.timezone.clone());
        let mut firings = old.as_ref().map(|old| old.firings.clone()).unwrap_or_default();
        if !firings.paused && old.as_ref().is_none_or(|old| times(&old.schedule.spec) != times(&schedule.spec)) {
            firings.next = schedule.cron.next_after(now.wall);
        }
        lifecycle.out.change(Change::Schedule(owner.clone(), schedule.spec.clone()));
        lifecycle.out.change(Change::Firings(owner, name, firings.clone()));
        self.insert(Recurring { schedule, firings });
        Ok(old.is_none())
    }

    pub fn remove(&mut self, owner: &Owner, name: &str, lifecycle: &mut Lifecycle) -> Result<(), Refusal> {
        if !self.broken.remove(&(owner.clone(), name.into())) {
            self.get(owner, name)?;
        }
        self.take(owner, name);
        lifecycle.out.change(Change::RemoveSchedule(owner.clone(), name.into()));
        Ok(())
    }

    /// What would have fired during a pause is not made up for.
    pub fn pause(
        &mut self,
        owner: &Owner,
        name: &str,
        paused: bool,
        lifecycle: &mut Lifecycle,
        now: Now,
    ) -> Result<(), Refusal> {
        self.change(owner, name, lifecycle, |Recurring { schedule, firings }, _| {
            if firings.paused != paused {
                let next = schedule.cron.next_after(now.wall).filter(|_| !paused);
                *firings = Firings { next, paused, pending: false, ..firings.clone() };
            }
        })
    }

    /// A firing by hand, which is refused where one by the clock would not start a run.
    pub fn run(
        &mut self,
        owner: &Owner,
        name: &str,
        lifecycle: &mut Lifecycle,
        now: Now,
        submit: impl Submit,
    ) -> Result<(), Refusal> {
        self.change(owner, name, lifecycle, |recurring, lifecycle| match recurring.in_the_way(lifecycle) {
            Some(job) => {
                let message = format!("the schedule's last run, job {job}, is unfinished, and its runs do not overlap");
                Err(Refusal::new(Code::Conflict, message))
            }
            None => recurring.submit(lifecycle, now, submit),
        })?
    }

    pub fn fire(&mut self, lifecycle: &mut Lifecycle, now: Now, mut submit: impl Submit) {
        if std::mem::replace(&mut self.latest, now.wall) > now.wall + Duration::SECOND {
            for (owner, name) in self.names() {
                let _ = self.change(&owner, &name, lifecycle, |recurring, _| recurring.rewind(now));
            }
        }
        for (owner, name) in std::mem::take(&mut lifecycle.ended_runs) {
            let waiting = self.schedules.get(&owner).and_then(|owned| owned.get(&name));
            if waiting.is_some_and(|recurring| recurring.firings.pending && recurring.in_the_way(lifecycle).is_none()) {
                let _ = self.change(&owner, &name, lifecycle, |recurring, lifecycle| {
                    recurring.start(lifecycle, now, &mut submit)
                });
            }
        }
        for _ in 0..FIRINGS_PER_PASS {
            let Some((due, owner, name)) = self.due.first().filter(|(due, ..)| *due <= now.wall).cloned() else {
                break;
            };
            let _ = self.change(&owner, &name, lifecycle, |recurring, lifecycle| {
                recurring.fire(due, lifecycle, now, &mut submit)
            });
        }
    }

    pub fn next_wake(&self, lifecycle: &Lifecycle, now: Now) -> Option<SteadyTime> {
        let due = self.due.first().map(|(due, ..)| now.steady_of(*due));
        if lifecycle.ended_runs.is_empty() { due } else { Some(now.steady) }
    }

    fn names(&self) -> Vec<(Owner, String)> {
        let all = self.schedules.iter().flat_map(|(owner, owned)| owned.keys().map(move |name| (owner, name)));
        all.map(|(owner, name)| (owner.clone(), name.clone())).collect()
    }

    /// Alters a schedule, and stores its firings if they changed.
    fn change<T>(
        &mut self,
        owner: &Owner,
        name: &str,
        lifecycle: &mut Lifecycle,
        alter: impl FnOnce(&mut Recurring, &mut Lifecycle) -> T,
    ) -> Result<T, Refusal> {
        let before = self.get(owner, name)?.firings.clone();
        let mut recurring = self.take(owner, name).expect("it was just found");
        let result = alter(&mut recurring, lifecycle);
        if recurring.firings != before {
            lifecycle.out.change(Change::Firings(owner.clone(), name.into(), recurring.firings.clone()));
        }
        self.insert(recurring);
        Ok(result)
    }

    fn insert(&mut self, recurring: Recurring) {
        let (owner, name) = (recurring.schedule.submission.owner.clone(), recurring.schedule.name.clone());
        self.due.extend(recurring.firings.next.map(|next| (next, owner.clone(), name.clone())));
        *self.memory.entry(owner.clone()).or_default() += recurring.schedule.memory();
        self.schedules.entry(owner).or_default().insert(name, recurring);
    }

    fn take(&mut self, owner: &Owner, name: &str) -> Option<Recurring> {
        let recurring = self.schedules.get_mut(owner)?.remove(name)?;
        *self.memory.get_mut(owner)? -= recurring.schedule.memory();
        recurring.firings.next.inspect(|next| _ = self.due.remove(&(*next, owner.clone(), name.into())));
        Some(recurring)
    }
}

/// Submits a schedule's job, and returns its id.
pub trait Submit: FnMut(Submission, &mut Lifecycle) -> Result<Id, Refusal> {}
impl<F: FnMut(Submission, &mut Lifecycle) -> Result<Id, Refusal>> Submit for F {}

impl Recurring {
    fn fire(&mut self, due: WallTime, lifecycle: &mut Lifecycle, now: Now, submit: impl Submit) {
        let cron = &self.schedule.cron;
        let is_on_time = cron.following(due, now.wall - PUNCTUAL).is_some_and(|latest| latest <= now.wall);
        let missed = now.wall - due > PUNCTUAL && !is_on_time;
        (self.firings.last, self.firings.next) = (Some(due), cron.following(due, now.wall));
        let when = due.brief(now.wall);
        let (topic, detail) = match self.in_the_way(lifecycle) {
            _ if missed && !self.schedule.catch_up => {
                (Topic::Skipped, format!("missed its firing at {when}, and does not catch up"))
            }
            None => return self.start(lifecycle, now, submit),
            Some(job) if self.schedule.overlap == Overlap::Skip => {
                (Topic::Skipped, format!("skipped its firing at {when}: job {job} is unfinished"))
            }
            Some(job) if self.firings.pending => {
                (Topic::Merged, format!("merged its firing at {when} into the one that waits for job {job}"))
            }
            Some(_) => return self.firings.pending = true,
        };
        notify(&self.schedule.submission.owner, &self.schedule.name, topic, detail, lifecycle, now);
    }

    fn start(&mut self, lifecycle: &mut Lifecycle, now: Now, submit: impl Submit) {
        self.firings.pending = false;
        if let Err(refusal) = self.submit(lifecycle, now, submit) {
            let detail = format!("could not submit its job: {refusal}");
            notify(&self.schedule.submission.owner, &self.schedule.name, Topic::Refused, detail, lifecycle, now);
        }
    }

    fn submit(&mut self, lifecycle: &mut Lifecycle, now: Now, mut submit: impl Submit) -> Result<(), Refusal> {
        let runs = &mut self.firings.runs;
        runs.push(submit(self.schedule.submission_at(now.wall), lifecycle)?);
        runs.drain(..runs.len().saturating_sub(RUNS_REMEMBERED));
        Ok(())
    }

    /// An unfinished run that a new one may not overlap.
    fn in_the_way(&self, lifecycle: &Lifecycle) -> Option<Id> {
        let is_open = |run: &Id| lifecycle.tasks.jobs.get(run).is_some_and(|entry| entry.ended().is_none());
        self.firings.runs.iter().copied().rfind(is_open).filter(|_| self.schedule.overlap != Overlap::Allow)
    }

    /// Brings the next firing forward if the clock has been set back.
    fn rewind(&mut self, now: Now) {
        let Self { schedule: Schedule { cron, .. }, firings } = self;
        let limit = if cron.is_fixed_time() { CORRECTION } else { SKEW };
        let recent = firings.last.filter(|last| *last - now.wall < limit);
        let soonest = cron.next_after(now.wall.max(recent.unwrap_or_default()));
        firings.next = firings.next.map(|next| soonest.map_or(next, |soonest| next.min(soonest)));
    }
}

fn notify(owner: &Owner, name: &str, topic: Topic, detail: String, lifecycle: &mut Lifecycle, now: Now) {
    let (owner, schedule) = (owner.clone(), Some(name.into()));
    lifecycle
        .out
        .act(Action::Notify(Notice { at: now.wall, owner, topic, task: None, job: None, schedule, detail }.into()));
}
