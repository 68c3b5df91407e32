//! Accepting or refusing submissions: keys, limits, budgets and dependencies on earlier tasks.

pub mod edit;
pub mod ids;
pub mod keys;
pub mod operations;
pub mod replacement;
pub mod retention;
pub mod schedules;
pub mod staging;

use std::{collections::VecDeque, ops::RangeInclusive};

use itertools::Itertools;

use self::{
    edit::overwrite,
    ids::Ids,
    keys::{Keys, is_kept},
    replacement::Replacement,
    staging::{Earlier, Staging},
};
use super::{
    CHUNK,
    output::{Accepted, Action, Ticket},
    state::{Lifecycle, cycles::find_dependent, delays::Delays},
};
use crate::model::{
    Change, Code, Id, Key, Now, Owner, Refusal, Selection, Settings, State, Submission, Successor, Target,
};

#[derive(Default)]
pub struct Intake {
    pub keys: Keys,
    ids: Ids,
    /// Large jobs, which take turns.
    stagings: VecDeque<Staging>,
    /// Jobs that a crash left unpublished, each with the records still to be removed.
    unpublished_jobs: Vec<(Id, RangeInclusive<u64>)>,
}

impl Intake {
    pub fn restore_last_id(&mut self, id: Id) {
        self.ids.last = id;
    }

    /// Part of recovery. Returns the jobs that are dropped.
    pub fn drop_unpublished(&mut self, lifecycle: &mut Lifecycle) -> Vec<Id> {
        let unpublished = lifecycle.tasks.jobs.values().filter(|entry| !entry.job.published);
        let unpublished = Vec::from_iter(unpublished.map(|entry| entry.job.clone()));
        self.unpublished_jobs = unpublished.iter().map(|job| (job.id, job.tasks())).collect();
        for (job, tasks) in self.unpublished_jobs.clone() {
            lifecycle.tasks.remove_job(job);
            for id in tasks.map(Id) {
                lifecycle.tasks.discard(id);
                lifecycle.graph.forget(id);
                lifecycle.timers.forget(id);
            }
        }
        unpublished.iter().for_each(|job| replacement::recover(job, &mut self.keys, lifecycle));
        let dropped: Vec<_> = self.unpublished_jobs.iter().map(|(job, _)| *job).collect();
        self.keys.revoke(&dropped, lifecycle);
        dropped
    }

    /// The ids that were given out and are no task's now, as inclusive ranges.
    pub fn gone(&self, lifecycle: &Lifecycle) -> Vec<(Id, Id)> {
        let kept = lifecycle.tasks.select(&Selection::default()).0 | &lifecycle.pinned;
        let edges = [0].into_iter().chain(&kept).chain([self.ids.last.0 + 1]).tuple_windows();
        edges
            .filter(|(before, after)| before + 1 < *after)
            .map(|(before, after)| (Id(before + 1), Id(after - 1)))
            .collect()
    }

    pub fn is_busy(&self) -> bool {
        !self.stagings.is_empty() || !self.unpublished_jobs.is_empty()
    }

    pub fn step(&mut self, lifecycle: &mut Lifecycle, now: Now) {
        if let Some(mut staging) = self.stagings.pop_front() {
            if staging.step(lifecycle, now) {
                lifecycle.pinned.clear();
                self.stagings.iter().for_each(|staging| staging.pin(lifecycle));
            } else {
                self.stagings.push_back(staging);
            }
        }
        if let Some((job, tasks)) = self.unpublished_jobs.last_mut() {
            lifecycle.out.changes.extend(tasks.take(CHUNK).map(|id| Change::RemoveTask(Id(id))));
            if RangeInclusive::is_empty(tasks) {
                lifecycle.out.change(Change::RemoveJob(*job));
                self.unpublished_jobs.pop();
            }
        }
    }

    /// Unless it is refused, the ticket is answered once the submission is all in.
    pub fn submit(
        &mut self,
        ticket: Option<Ticket>,
        submission: Submission,
        settings: &Settings,
        lifecycle: &mut Lifecycle,
        now: Now,
    ) -> Result<Id, Refusal> {
        let known = self.known_key(&submission, lifecycle, now)?;
        let replaceable = known.filter(|key| submission.replace && is_unstarted(key, &submission, lifecycle));
        match (known, replaceable) {
            (_, Some(key @ Key { size: None, .. })) => {
                overwrite(key.id, now, &submission, true, lifecycle, now)?;
                if lifecycle.tasks.state(key.id) == Some(State::Cancelled) {
                    lifecycle.revive(key.id, now);
                }
                let key = Key { fingerprint: submission.fingerprint, ..key };
                self.keys.insert(key);
                lifecycle.out.change(Change::Key(key));
                Ok(self.answer_matched(ticket, key, lifecycle))
            }
            (Some(key), None) if key.fingerprint == submission.fingerprint => {
                Ok(self.answer_matched(ticket, key, lifecycle))
            }
            (Some(key), None) => Err(key_conflict(key.id, submission.replace, lifecycle)),
            _ => self.accept(ticket, submission, replaceable.map(|key| key.id), settings, lifecycle, now),
        }
    }

    /// The first of a submission's keys that is in use. With `replace` it is one that stands for something that is
    /// still there, if any does, and only one thing can be replaced.
    fn known_key(&self, submission: &Submission, lifecycle: &Lifecycle, now: Now) -> Result<Option<Key>, Refusal> {
        let known = || submission.keys.iter().filter_map(|digest| self.keys.get(*digest, &lifecycle.tasks, now));
        if !submission.replace {
            return Ok(known().next());
        }
        let mut kept = known().filter(|key| is_kept(key, &lifecycle.tasks)).dedup_by(|one, other| one.id == other.id);
        match (kept.next(), kept.next()) {
            (Some(Key { id: one, .. }), Some(Key { id: other, .. })) => {
                let advice = "and only one can be replaced; remove the other, or use other keys";
                Err(Refusal::new(Code::Conflict, format!("the job's keys stand for {one} and {other}, {advice}")))
            }
            (first, _) => Ok(first.or_else(|| known().next())),
        }
    }

    fn answer_matched(&mut self, ticket: Option<Ticket>, Key { id, size, .. }: Key, lifecycle: &mut Lifecycle) -> Id {
        match self.stagings.iter_mut().find(|staging| staging.id == id) {
            Some(staging) => staging.tickets.extend(ticket.map(|ticket| (ticket, false))),
            None => {
                let answer = |ticket| Action::Submitted(ticket, Ok(Accepted { id, size, created: false }));
                lifecycle.out.actions.extend(ticket.map(answer));
            }
        }
        id
    }

    fn accept(
        &mut self,
        ticket: Option<Ticket>,
        submission: Submission,
        replaced: Option<Id>,
        settings: &Settings,
        lifecycle: &mut Lifecycle,
        now: Now,
    ) -> Result<Id, Refusal> {
        // What is imported was accepted once, and is held if it does not fit here.
        if submission.import.is_none() {
            self.check_limits(&submission, replaced, settings, lifecycle)?;
            check_fit(&submission, lifecycle)?;
        }
        let earlier = earlier(&submission, lifecycle, now)?;
        if let Some(old) = replaced
            && let Some(parent) = find_dependent(earlier.keys().copied(), old, lifecycle)
        {
            let advice = "as that is, or waits for, the job that it replaces";
            return Err(Refusal::invalid(format!("the job cannot depend on {parent}, {advice} ({old})")));
        }

        let id = self.ids.give_out(&submission);
        lifecycle.out.change(Change::LastId(self.ids.last));
        let mut staging = Staging::new(id, submission, earlier, lifecycle, now);
        let mut keys = Vec::from_iter((0..).map_while(|index| staging.key(index, now)));
        let is_shared = |key: &mut Key| self.keys.get(key.digest, &lifecycle.tasks, now).map(|old| old.id) == replaced;
        let shared = if replaced.is_some() { keys.extract_if(.., is_shared).collect() } else { Vec::new() };
        keys.iter().chain(&shared).for_each(|key| self.keys.insert(*key));
        if let Some(old) = replaced {
            staging.submission.keys = keys.iter().map(|key| key.digest).collect();
            let successor = Successor { id, fingerprint: staging.submission.fingerprint };
            staging.replacement = Some(Replacement::begin(old, successor, shared, lifecycle));
        }
        staging.tickets.extend(ticket.map(|ticket| (ticket, true)));
        if !staging.step(lifecycle, now) {
            staging.pin(lifecycle);
            self.stagings.push_back(staging);
        }
        Ok(id)
    }

    fn check_limits(
        &self,
        submission: &Submission,
        replaced: Option<Id>,
        settings: &Settings,
        lifecycle: &Lifecycle,
    ) -> Result<(), Refusal> {
        let owner = &submission.owner;
        let leaving = replaced.and_then(|job| lifecycle.tasks.job(job)).map_or(0, |entry| entry.counts.unfinished());
        let coming = |whose: Option<&Owner>| {
            let staged = self.stagings.iter().filter(|staging| whose.is_none_or(|o| *o == staging.submission.owner));
            staged.map(Staging::outstanding).sum::<u64>() + submission.tasks.len() as u64
        };
        let refusal = |total, limit: String| {
            let message = format!("this would make {total} unfinished tasks, over the limit of {limit}");
            Err(Refusal::new(Code::TooMany, message))
        };
        let total = lifecycle.tasks.counts.unfinished() + coming(None) - leaving;
        let own = lifecycle.tasks.owners.get(owner).map_or(0, |owned| owned.unfinished) + coming(Some(owner)) - leaving;
        // One owner who fills the queue must not lock the others out.
        if total > settings.max_tasks && own > settings.max_tasks / 100 {
            return refusal(total, format!("{} (`max_tasks`)", settings.max_tasks));
        }
        match settings.tier(owner).max_tasks {
            Some(limit) if own > limit => refusal(own, format!("{limit} (`max_tasks` in the tier of {owner})")),
            _ => Ok(()),
        }
    }
}

fn is_unstarted(key: &Key, submission: &Submission, lifecycle: &Lifecycle) -> bool {
    let fresh = |id| lifecycle.tasks.get(id).map(|entry| entry.progress.attempts == 0);
    match lifecycle.tasks.job(key.id) {
        Some(entry) => submission.job.is_some() && entry.job.tasks().all(|id| fresh(Id(id)) != Some(false)),
        None => submission.job.is_none() && fresh(key.id) == Some(true),
    }
}

fn key_conflict(id: Id, replace: bool, lifecycle: &Lifecycle) -> Refusal {
    let advice = match replace {
        true if lifecycle.tasks.jobs.get(&id).is_some_and(|entry| entry.filling) => {
            "it is still being stored, so try again"
        }
        true => "it can no longer be replaced, so use another key",
        false => "use another key, or --replace if it has not started",
    };
    let message = format!("the key stands for {id}, which has another command, stdin, cwd or env; {advice}");
    Refusal::new(Code::Conflict, message)
}

pub fn check_fit(submission: &Submission, lifecycle: &Lifecycle) -> Result<(), Refusal> {
    submission.requirements.iter().try_for_each(|(requirements, index)| {
        let refusal = |fault| Refusal::new(Code::Unfit, format!("{} {fault}", submission.label(*index))).at(*index);
        lifecycle.planner.fits(&submission.owner, requirements).map_err(refusal)
    })
}

fn earlier(submission: &Submission, lifecycle: &Lifecycle, now: Now) -> Result<Earlier, Refusal> {
    let (mut earlier, mut delays) = (Earlier::new(), Delays::new(lifecycle, now.steady));
    let new_tasks = submission.tasks.iter().enumerate().dedup_by(|(_, one), (_, other)| one.after == other.after);
    for (index, new_task) in new_tasks {
        for &(target, any) in new_task.after.iter() {
            let Target::Earlier(id) = target else { continue };
            check_dependency(id, any, submission, index, lifecycle)?;
            earlier.entry(id).or_insert_with(|| delays.of(id));
        }
    }
    Ok(earlier)
}

/// Whether the submission's task at `index` may wait for `id`.
pub fn check_dependency(
    id: Id,
    any: bool,
    submission: &Submission,
    index: usize,
    lifecycle: &Lifecycle,
) -> Result<(), Refusal> {
    let is_incomplete = || lifecycle.tasks.job(id).is_some_and(|entry| entry.job.incomplete);
    let (code, fault) = match lifecycle.tasks.owner(id) {
        None => (Code::NotFound, "and there is no such task or job".into()),
        // It would pass its tolerance on, and so change another's task.
        Some(owner) if *owner != submission.owner => (Code::Forbidden, format!("which is {owner}'s")),
        Some(_) if lifecycle.replaced.contains(id.0) => (Code::NotFound, "which is being replaced by a new job".into()),
        Some(_) if !any && submission.import.is_none() && is_incomplete() => {
            let fault = "which can never succeed, as one of its tasks was removed before it had; name the other tasks";
            (Code::NotFound, fault.into())
        }
        Some(_) => return Ok(()),
    };
    Err(Refusal::new(code, format!("{} depends on {id}, {fault}", submission.label(index))).at(index))
}
